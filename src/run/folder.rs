//! A folder for each run, so that two at once, or one after a killed one, share nothing.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::file;
use crate::load::OUTPUT_FOLDER;

const RUNS_KEPT: usize = 5;

pub struct RunFolder {
    pub path: PathBuf,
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

/// If it is a link, only that goes. Nothing goes while a run is using it.
pub fn remove_output_folder(output: &Path) -> Result<()> {
    let turn = File::open(output.join("runs"));
    turn.iter().try_for_each(File::lock)?;
    let runs = fs::read_dir(output.join("runs")).into_iter().flatten().flatten();
    let is_in_use = runs.filter_map(|run| File::open(run.path()).ok()).any(|run| run.try_lock().is_err());
    anyhow::ensure!(!is_in_use, "a run is using it");
    Ok(file::remove(output)?)
}

impl RunFolder {
    /// Makes `runs/NUMBER`, points `latest` at it, and removes the oldest runs.
    pub fn new(output: &Path) -> Result<RunFolder> {
        file::refuse_links(output, "runs")?;
        let runs = output.join("runs");
        let make = || {
            fs::create_dir_all(&runs)?;
            let turn = File::open(&runs)?;
            turn.lock()?;
            let names = fs::read_dir(&runs)?.flatten().map(|entry| entry.file_name());
            let mut numbers: Vec<u64> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
            numbers.sort_unstable();
            let number = numbers.last().map_or(1, |last| last + 1);
            let path = runs.join(number.to_string());
            fs::create_dir(&path)?;
            let in_use = File::open(&path)?;
            in_use.lock()?;
            let latest = output.join("latest");
            let _ = fs::remove_file(&latest);
            let _ = std::os::unix::fs::symlink(format!("runs/{number}"), latest);
            for old in numbers.iter().rev().skip(RUNS_KEPT - 1).map(|old| runs.join(old.to_string())) {
                if File::open(&old).is_ok_and(|folder| folder.try_lock().is_ok()) {
                    let _ = file::remove(&old);
                }
            }
            std::io::Result::Ok(RunFolder { path, _in_use: in_use })
        };
        make().with_context(|| format!("cannot make a folder for this run in {}", runs.display()))
    }
}
