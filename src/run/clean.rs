//! Removes what rulegen has put into `rulegen-out`, and leaves whatever else is there.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::folder::{LATEST, MARKER, RUNS, is_in_use, lock_runs, numbered, remove_run};
use super::{StepRun, failures, history};
use crate::cache::Store;
use crate::load::OUTPUT_MARKER;
use crate::{exec, file};

/// A run's folder has the marker, or holds only what a run makes.
fn is_a_run(folder: &Path) -> bool {
    let is_made = |path: PathBuf| ["bin", "cases", "logs", "scratch"].iter().any(|name| path.ends_with(name));
    folder.is_dir() && (folder.join(MARKER).exists() || file::entries_in(folder).all(is_made))
}

/// Returns what is left because rulegen did not make it. If `output` is a link, only that goes.
/// Nothing goes while a run is using it.
pub fn remove_output_folder(output: &Path, is_a_report: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let _turn = lock_runs(output);
    let runs = numbered(output);
    ensure!(!runs.iter().any(|(_, run)| is_in_use(run)), "a run is using it");
    if output.is_symlink() {
        return Ok(fs::remove_file(output).map(|()| Vec::new())?);
    }
    let mut removals = Vec::new();
    for path in Vec::from_iter(file::entries_in(output)) {
        let is_named = |names: &[&str]| names.iter().any(|name| path.ends_with(name));
        if path.is_symlink() || !path.is_dir() {
            let is_own =
                is_named(&[failures::FILE, history::FILE]) || (path.is_symlink() && is_named(&[LATEST]));
            removals.extend((is_own || is_a_report(&path)).then(|| fs::remove_file(&path)));
        } else if path.join(OUTPUT_MARKER).exists() {
            exec::remove_scratch(&StepRun::scratch_in(&path));
            removals.push(file::remove(&path));
        } else if is_named(&["cache"]) {
            Store { folder: path.clone(), limit: 0 }.trim();
            let _ = fs::remove_dir(&path);
        } else if is_named(&[RUNS]) {
            let own = runs.iter().filter(|(_, run)| !run.is_symlink() && is_a_run(run));
            removals.extend(own.map(|(_, run)| remove_run(run)));
            let _ = fs::remove_dir(&path);
        }
    }
    removals.into_iter().collect::<Result<(), _>>()?;
    let ignore = output.join(".gitignore");
    let mut left: Vec<PathBuf> = file::entries_in(output).filter(|path| *path != ignore).collect();
    if left.is_empty() {
        file::remove(&ignore)?;
        // It may be a mount point.
        let _ = fs::remove_dir(output);
    }
    left.sort();
    Ok(left)
}
