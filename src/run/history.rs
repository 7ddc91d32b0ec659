//! How long tests took before, so that long ones can start first. Losing it only costs time.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::event::Record;
use crate::file;
use crate::label::Label;
use crate::spec::Status;

pub const FILE: &str = "durations.json";

/// The order of quicker tests does not matter, and there can be very many.
const WORTH_KEEPING_MS: u64 = 50;

#[derive(Default)]
pub struct History {
    path: PathBuf,
    millis: BTreeMap<String, u64>,
}

impl History {
    pub fn read(output: &Path) -> History {
        let path = output.join(FILE);
        History {
            millis: path.is_file().then(|| file::read_json_data(&path).ok()).flatten().unwrap_or_default(),
            path,
        }
    }

    pub fn millis(&self, label: &Label) -> Option<u64> {
        self.millis.get(label.as_str()).copied()
    }

    pub fn update(mut self, record: &Record) {
        let mut changed = false;
        for test in record.tests().filter(|test| !test.filtered) {
            let whole = test.attempts.iter().filter(|attempt| attempt.status != Status::Cancelled);
            match whole.map(|attempt| (attempt.duration_s * 1000.0) as u64).max() {
                Some(millis) if millis >= WORTH_KEEPING_MS => {
                    self.millis.insert(test.label.to_string(), millis);
                    changed = true;
                }
                Some(_) => changed |= self.millis.remove(test.label.as_str()).is_some(),
                None => {}
            }
        }
        if changed && let Ok(json) = serde_json::to_vec(&self.millis) {
            let _ = file::replace(&self.path, &json);
        }
    }
}
