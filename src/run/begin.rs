//! Starts a run under ninja or CTest: removes the last run's folder, and refuses stale files.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::step::{FOLDER, StepRun};
use crate::plan::StepsFile;
use crate::process::{self, Process};
use crate::{exec, file};

const RUNNERS: [&str; 4] = ["ninja", "ctest", "n2", "samu"];
/// Names the ninja or CTest process whose run the folder holds.
const RUNNER_FILE: &str = "runner.json";
const CONTENTS: [&str; 8] =
    [RUNNER_FILE, "ledger", "logs", "probes", "records", "results.json", "retired", "scratch"];

fn own_runner() -> Option<Process> {
    Process::ancestors().find(|process| RUNNERS.iter().any(|name| process.name.starts_with(name)))
}

fn runner_of(folder: &Path) -> Option<Process> {
    file::read_json(&folder.join(RUNNER_FILE)).ok().flatten()
}

/// The emitted files no longer match the definitions.
#[derive(Debug)]
pub struct Stale(String);

impl std::fmt::Display for Stale {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// Begins a run if `--begin` `is_asked`, or if this ninja or CTest has not begun one yet: CTest skips the
/// `--begin` step when it starts in another folder. Returns whether it has begun a run.
pub fn begin(steps: &Path, is_asked: bool) -> Result<bool> {
    let output = std::path::absolute(steps)?.with_file_name("");
    let (folder, runner) = (output.join(FOLDER), own_runner());
    let has_begun = || !is_asked && (runner.is_none() || runner_of(&folder) == runner);
    if has_begun() {
        return Ok(false);
    }
    let turn = File::open(&output)?;
    turn.lock()?;
    if has_begun() {
        return Ok(false);
    }
    // Two runs would read each other's records.
    if let Some(Process { name, pid, .. }) =
        runner_of(&folder).filter(|before| Some(before) != runner.as_ref() && before.is_alive())
    {
        bail!(
            "{name} (pid {pid}) is running the tests of {}; wait for it, or emit into another --out",
            output.display()
        );
    }
    // The last run's results go even if this one cannot start.
    remove_last_run(&output).with_context(|| format!("cannot prepare {}", folder.display()))?;
    refuse_stale_files(steps, &output)?;
    fs::create_dir_all(folder.join("records"))?;
    file::replace(&folder.join(RUNNER_FILE), &serde_json::to_vec(&runner)?)?;
    ["rulegen-cache/bin", "rulegen-cache/entries"]
        .iter()
        .try_for_each(|inside| file::refuse_links(&output, inside))?;
    Ok(true)
}

fn remove_last_run(output: &Path) -> Result<()> {
    let folder = output.join(FOLDER);
    if !folder.is_symlink() {
        let is_known = |path: PathBuf| CONTENTS.iter().any(|name| path.ends_with(name));
        let is_ours =
            folder.join(RUNNER_FILE).symlink_metadata().is_ok() || file::entries_in(&folder).all(is_known);
        ensure!(is_ours, "rulegen did not make it; move it, or emit into another --out");
        exec::remove_scratch(&StepRun::scratch_in(output));
    }
    Ok(file::remove(&folder)?)
}

fn refuse_stale_files(steps: &Path, output: &Path) -> Result<()> {
    // A file that cannot be opened is refused, with the cause, by the caller.
    let arguments = StepsFile::open(steps).map(|steps| steps.header.emitted_by).unwrap_or_default();
    let Some(at) = arguments.iter().position(|word| word == "--") else { return Ok(()) };
    let mut check = std::process::Command::new(process::OWN_PROGRAM);
    check.arg0("rulegen").args(&arguments[..at]).arg("--check").args(&arguments[at..]).current_dir(output);
    let checked = check.output().context("cannot check whether the emitted files are stale")?;
    let again = crate::spec::words::join(
        ["rulegen", "-C", &output.join(&arguments[1]).canonicalize()?.to_string_lossy()]
            .into_iter()
            .chain(arguments[2..].iter().map(String::as_str)),
    );
    let cause = String::from_utf8_lossy(&checked.stderr);
    ensure!(
        checked.status.success(),
        Stale(format!(
            "the CTest files in {} are stale, so no test is run. Emit them again:\n  {again}\n{}",
            output.display(),
            cause.trim_end()
        ))
    );
    Ok(())
}
