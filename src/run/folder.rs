//! A folder for each run, so that two at once, or one after a killed one, share nothing.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::event::Record;
use crate::load::OUTPUT_FOLDER;
use crate::{exec, file};

/// A run is kept if it is one of the last few, or else if it is recent and fits the budget.
const ALWAYS_KEPT: usize = 5;
const RECENT: Duration = Duration::from_secs(24 * 60 * 60);
const BUDGET: u64 = 5 << 30;
/// What a run counts for at least, which limits their number.
const SMALLEST_RUN: u64 = 1 << 20;

pub const RUNS: &str = "runs";
pub const LATEST: &str = "latest";
/// Shows that rulegen made a folder. It is empty until the run has ended, and then holds a [`Summary`].
pub const MARKER: &str = ".rulegen-run";

#[derive(Serialize, Deserialize)]
struct Summary {
    ran_tests: bool,
    log_bytes: u64,
}

pub struct RunFolder {
    pub path: PathBuf,
    output: PathBuf,
    ran_tests: bool,
    /// Keeps other runs from removing the folder.
    _in_use: File,
}

/// `rulegen-out`, which git ignores.
pub fn make_output_folder(root: &Path) -> Result<PathBuf> {
    let output = root.join(OUTPUT_FOLDER);
    let ignore = output.join(".gitignore");
    if !ignore.exists() {
        file::replace(&ignore, b"*\n")?;
    }
    Ok(output)
}

/// Keeps other processes from adding or removing a run.
pub fn lock_runs(output: &Path) -> io::Result<File> {
    let runs = File::open(output.join(RUNS))?;
    runs.lock().map(|()| runs)
}

/// All in `runs` that has a number for its name, the highest first.
pub fn numbered(output: &Path) -> Vec<(u64, PathBuf)> {
    let entries = file::entries_in(&output.join(RUNS));
    let mut all: Vec<(u64, PathBuf)> =
        entries.filter_map(|path| Some((path.file_name()?.to_str()?.parse().ok()?, path))).collect();
    all.sort_unstable_by(|a, b| b.cmp(a));
    all
}

pub fn is_in_use(run: &Path) -> bool {
    File::open(run).is_ok_and(|folder| folder.try_lock().is_err())
}

/// The folders that rulegen made, the newest first.
fn runs_in(output: &Path) -> impl Iterator<Item = PathBuf> {
    numbered(output)
        .into_iter()
        .map(|(_, run)| run)
        .filter(|run| !run.is_symlink() && run.join(MARKER).exists())
}

fn summary_of(run: &Path) -> Option<Summary> {
    file::read_json(&run.join(MARKER)).ok()
}

/// Removes the copies of the run's inputs, which a killed run leaves, and writes its summary.
fn close(run: &Path, ran_tests: bool) {
    exec::remove_scratch(&run.join("scratch"));
    let sizes =
        file::walk_one_mount(&run.join("logs")).filter_map(|entry| entry.path().symlink_metadata().ok());
    let summary = Summary { ran_tests, log_bytes: sizes.map(|meta| meta.blocks() * 512).sum() };
    let _ = serde_json::to_vec(&summary).map(|json| fs::write(run.join(MARKER), json));
}

/// Does `change` without making the run look more recent.
fn keeping_time(run: &Path, change: impl FnOnce()) {
    let time = run.metadata().and_then(|meta| meta.modified());
    change();
    let _ = time.and_then(|time| File::open(run)?.set_modified(time));
}

/// If a mount point keeps a part of it, that is marked again, to be removed another time.
pub fn remove_run(run: &Path) -> io::Result<()> {
    exec::remove_scratch(&run.join("scratch"));
    file::remove(run).inspect_err(|_| _ = File::create(run.join(MARKER)))
}

impl RunFolder {
    /// Makes `runs/NUMBER`, and points `latest` at it.
    pub fn new(output: &Path) -> Result<RunFolder> {
        file::refuse_links(output, RUNS)?;
        let runs = output.join(RUNS);
        let make = || {
            fs::create_dir_all(&runs)?;
            let _turn = lock_runs(output)?;
            let is_open = |run: &PathBuf| run.join(MARKER).metadata().is_ok_and(|meta| meta.len() == 0);
            for killed in runs_in(output).filter(|run| is_open(run) && !is_in_use(run)) {
                keeping_time(&killed, || close(&killed, true));
            }
            let number = numbered(output).first().map_or(1, |(last, _)| last.saturating_add(1));
            let path = runs.join(number.to_string());
            fs::create_dir(&path)?;
            File::create(path.join(MARKER))?;
            let in_use = File::open(&path)?;
            in_use.lock()?;
            let folder = RunFolder { path, output: output.to_owned(), ran_tests: false, _in_use: in_use };
            folder.point_latest_at(Some(&folder.path));
            io::Result::Ok(folder)
        };
        make().with_context(|| format!("cannot make a folder for this run in {}", runs.display()))
    }

    /// Only a run in which a test has run makes older ones go.
    pub fn note(&mut self, record: &Record) {
        self.ran_tests = record.tests().any(|test| !test.attempts.is_empty());
    }

    fn point_latest_at(&self, run: Option<&Path>) {
        let latest = self.output.join(LATEST);
        if latest.is_symlink() {
            let _ = fs::remove_file(&latest);
        }
        let _ = run.and_then(Path::file_name).map(|number| symlink(Path::new(RUNS).join(number), latest));
    }

    fn remove_old_runs(&self) {
        let (mut newer, mut bytes) = (0, 0);
        for run in runs_in(&self.output) {
            let Some(Summary { ran_tests, log_bytes }) = summary_of(&run) else { continue };
            let is_one_of_the_last = newer < ALWAYS_KEPT;
            newer += usize::from(ran_tests);
            if is_one_of_the_last || is_in_use(&run) {
                continue;
            }
            let age = run.metadata().and_then(|meta| meta.modified()).map(|time| time.elapsed());
            let size = log_bytes.max(SMALLEST_RUN);
            if matches!(age, Ok(Ok(age)) if age > RECENT) || bytes + size > BUDGET {
                let _ = remove_run(&run);
                continue;
            }
            bytes += size;
            if run.join("bin").exists() {
                keeping_time(&run, || _ = file::remove(&run.join("bin")));
            }
        }
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        close(&self.path, self.ran_tests);
        let Ok(_turn) = lock_runs(&self.output) else { return };
        if self.ran_tests {
            return self.remove_old_runs();
        } else if !self.path.join("logs").exists() {
            let _ = remove_run(&self.path);
        }
        let with_tests = runs_in(&self.output).find(|run| summary_of(run).is_none_or(|run| run.ran_tests));
        self.point_latest_at(with_tests.or_else(|| runs_in(&self.output).next()).as_deref());
    }
}
