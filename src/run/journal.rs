//! The record of one step under ninja or CTest: a line of JSON for each state, of which the last holds.
//!
//! Appending costs less than replacing a file, which makes some file systems wait for the disk.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

use crate::event::{Outcome, Record};
use crate::file;
use crate::plan::Action;
use crate::spec::Status;

pub struct Journal(File);

impl Journal {
    /// Waits until no other step has it.
    pub fn lock(path: &Path) -> Result<Journal> {
        fs::create_dir_all(path.with_file_name(""))?;
        let file = File::options().create(true).append(true).open(path)?;
        file.lock()?;
        Ok(Journal(file))
    }

    pub fn last<T: DeserializeOwned>(path: &Path) -> Result<T> {
        serde_json::from_str(file::read_text(path)?.lines().last().unwrap_or_default())
            .with_context(|| path.display().to_string())
    }

    /// Notes how `attempt` ends, or that it has not.
    pub fn around(&self, action: &Action, attempt: impl FnOnce() -> Result<Record>) -> Result<Record> {
        self.note(&Outcome::unattempted(action, Status::Error, "its step did not finish".into()))?;
        let record = attempt()?;
        record.outcomes.first().map(|outcome| self.note(outcome)).transpose()?;
        ensure!(
            self.0.metadata()?.nlink() > 0,
            "another run has begun in this folder, and has removed this one's records"
        );
        Ok(record)
    }

    fn note(&self, outcome: &Outcome) -> Result<()> {
        Ok((&self.0).write_all((serde_json::to_string(outcome)? + "\n").as_bytes())?)
    }
}
