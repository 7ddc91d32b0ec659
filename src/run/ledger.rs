//! Shares the cores and the memory that tags ask for among the steps of a run under ninja or CTest.
//!
//! Each step is a process of its own. It writes what it needs into a file, and keeps that file locked
//! while it runs, so the entry of a step that was killed does not count.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use crate::spec::Conduct;
use crate::{file, process};

const RETRY: Duration = Duration::from_millis(10);

/// Waits until the step fits beside the others, or is alone. It has its share until the file is closed.
pub fn enter(ledger: &Path, conduct: &Conduct) -> Result<Option<File>> {
    let wanted = [conduct.cpus.unwrap_or(0) as u64, conduct.memory];
    if wanted == [0; 2] {
        return Ok(None);
    }
    let limits =
        [std::thread::available_parallelism().map_or(1, usize::from) as u64, process::memory_limit()];
    fs::create_dir_all(ledger)?;
    // One step waits at a time, so small ones cannot keep a large one out.
    let turn = File::open(ledger)?;
    turn.lock()?;
    let fits = |used: [u64; 2]| {
        (0..2).all(|at| wanted[at] == 0 || used[at] == 0 || used[at].saturating_add(wanted[at]) <= limits[at])
    };
    while !fits(in_use(ledger)?) {
        std::thread::sleep(RETRY);
    }
    let mut entry = File::create(ledger.join(std::process::id().to_string()))?;
    entry.lock()?;
    entry.write_all(&serde_json::to_vec(&wanted)?)?;
    Ok(Some(entry))
}

fn in_use(ledger: &Path) -> Result<[u64; 2]> {
    let mut sums = [0u64; 2];
    for entry in fs::read_dir(ledger)? {
        let path = entry?.path();
        if File::open(&path)?.try_lock().is_ok() {
            fs::remove_file(path)?;
        } else {
            let amounts: [u64; 2] = file::read_json(&path)?;
            sums = [0, 1].map(|at| sums[at].saturating_add(amounts[at]));
        }
    }
    Ok(sums)
}
