//! A worker's hold on the resources that its run has leased, for as long as one job uses them.

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::RUN_ID;
use super::files::{Note, open_lock, try_lock};

/// A run that looks at a `busy` file locks it for a moment. Whoever keeps it locked must not hang the worker.
const LONGEST_EXCLUSIVE_LOCK: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(2);

/// The resources that a run has leased for one job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    keys: Vec<String>,
    run: String,
}

pub struct Occupation {
    claim: Claim,
    files: Vec<File>,
}

impl Claim {
    pub fn new(keys: Vec<String>) -> Claim {
        Claim { keys, run: RUN_ID.clone() }
    }

    /// Waits while a job of another run uses any of them, which it can if either run was stopped.
    /// Returns `None` once the job `is_cancelled`.
    pub fn occupy(&self, is_cancelled: impl Fn() -> bool) -> Result<Option<Occupation>> {
        loop {
            // All or none, so that two jobs cannot wait for each other.
            let files = self.keys.iter().map(|key| self.enter(key)).collect::<Result<Option<Vec<File>>>>()?;
            if let Some(files) = files {
                return Ok(Some(Occupation { claim: self.clone(), files }));
            } else if is_cancelled() {
                return Ok(None);
            }
            std::thread::sleep(RETRY);
        }
    }

    /// Only jobs of one run can be in a `busy` file together. The first writes that run's id into it.
    fn enter(&self, key: &str) -> Result<Option<File>> {
        let (busy, start) = (open_lock(key, "busy")?, Instant::now());
        let is_first = try_lock(&busy)?;
        if is_first {
            Note { run: self.run.clone(), ..Note::default() }.write(&busy);
        }
        // A file that this user cannot write to stays locked exclusively.
        if !is_first || Note::read(&busy).run == self.run {
            while let Err(refusal) = busy.try_lock_shared() {
                ensure!(start.elapsed() < LONGEST_EXCLUSIVE_LOCK, "cannot mark {key} as busy: {refusal}");
                std::thread::sleep(RETRY);
            }
            if Note::read(&busy).run != self.run {
                return Ok(None);
            }
        }
        rustix::io::fcntl_setfd(&busy, rustix::io::FdFlags::empty())?;
        Ok(Some(busy))
    }
}

impl Occupation {
    /// A test inherits these, so its devices stay taken while any part of it lives.
    pub fn files(&self) -> &[File] {
        &self.files
    }
}

impl Drop for Occupation {
    /// Lets other runs take the resources, should this job's run be stopped and so not give them back.
    fn drop(&mut self) {
        for lease in self.claim.keys.iter().filter_map(|key| open_lock(key, "lease").ok()) {
            let note = Note::read(&lease);
            if note.run == self.claim.run {
                Note { has_ended: true, ..note }.write(&lease);
            }
        }
    }
}
