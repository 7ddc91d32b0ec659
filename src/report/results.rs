//! The results file.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::device::Device;
use crate::event::{Outcome, Record, Retirement, Verdict};
use crate::file;

#[derive(Serialize)]
struct Results<'a> {
    version: u32,
    exit_code: u8,
    problems: &'a [String],
    devices: &'a [Device],
    retired: &'a [Retirement],
    tests: Vec<&'a Outcome>,
    genrules: Vec<&'a Outcome>,
}

pub fn write_results(path: &Path, record: &Record, verdict: &Verdict, devices: &[Device]) -> Result<()> {
    let (genrules, tests) = record.outcomes.iter().partition(|outcome| outcome.genrule);
    let (exit_code, problems) = (verdict.code as u8, &verdict.problems);
    let results =
        Results { version: 1, exit_code, problems, devices, retired: &record.retired, tests, genrules };
    let mut json = serde_json::to_vec_pretty(&results)?;
    json.push(b'\n');
    // A link, a pipe or a device is written to, and not replaced.
    if path.symlink_metadata().is_ok_and(|meta| !meta.is_file()) {
        return std::fs::write(path, json).with_context(|| format!("cannot write {}", path.display()));
    }
    file::replace(path, &json)
}
