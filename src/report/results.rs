//! The results file.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::device::Device;
use crate::event::{Outcome, Record, Retirement, Verdict};
use crate::file;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Results {
    version: u32,
    exit_code: u8,
    problems: Vec<String>,
    pub devices: Vec<Device>,
    retired: Vec<Retirement>,
    pub tests: Vec<Outcome>,
    /// Genrules, and references that were not selected.
    helpers: Vec<Outcome>,
}

impl Results {
    pub fn new(record: Record, verdict: &Verdict, devices: &[Device]) -> Results {
        let (tests, helpers) = record.outcomes.into_iter().partition(Outcome::is_test);
        let (exit_code, problems) = (verdict.code as u8, verdict.problems.clone());
        Results {
            version: VERSION,
            exit_code,
            problems,
            devices: devices.to_vec(),
            retired: record.retired,
            tests,
            helpers,
        }
    }

    pub fn read(path: &Path) -> Result<Results> {
        let results: Results = file::read_json(path)?;
        let version = results.version;
        ensure!(
            version == VERSION,
            "{} has format version {version}, and this rulegen reads version {VERSION}",
            path.display()
        );
        Ok(results)
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let mut json = serde_json::to_vec_pretty(self)?;
        json.push(b'\n');
        // A link, a pipe or a device is written to, and not replaced.
        if path.symlink_metadata().is_ok_and(|meta| !meta.is_file()) {
            return std::fs::write(path, json).with_context(|| format!("cannot write {}", path.display()));
        }
        file::replace(path, &json)
    }
}
