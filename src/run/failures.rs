//! The tests that went wrong when they last ran, for `--last-failed`.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};

use crate::event::Record;
use crate::file;
use crate::label::Label;

pub const FILE: &str = "failures.json";

#[derive(Default)]
pub struct Failures(BTreeSet<Label>);

impl Failures {
    pub fn read(output: &Path) -> Result<Failures> {
        let path = output.join(FILE);
        let labels = path.is_file().then(|| file::read_json_data(&path)).transpose();
        Ok(Failures(
            labels
                .context("the list of failed tests is damaged; a run without --last-failed starts a new one")?
                .unwrap_or_default(),
        ))
    }

    pub fn has(&self, label: &Label) -> bool {
        self.0.contains(label)
    }

    pub fn labels(&self) -> impl Iterator<Item = &Label> {
        self.0.iter()
    }

    /// A test stays listed until it has run well: being left out, filtered or cancelled mends nothing.
    pub fn update(output: &Path, record: &Record) -> Result<()> {
        // A test may have removed the folder, and another run may be ending too.
        std::fs::create_dir_all(output)?;
        let turn = File::open(output)?;
        turn.lock()?;
        let before = Failures::read(output);
        let (mut changed, Failures(mut labels)) = (before.is_err(), before.unwrap_or_default());
        for test in record.tests() {
            if test.status.is_trouble() {
                changed |= labels.insert(test.label.clone());
            } else if test.status.is_green()
                && !test.filtered
                && (test.has_run() || test.excluded || !test.attempts.is_empty())
            {
                changed |= labels.remove(&test.label);
            }
        }
        if changed { file::replace(&output.join(FILE), &serde_json::to_vec(&labels)?) } else { Ok(()) }
    }
}
