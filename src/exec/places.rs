//! The places that Bazel's test variables name, and what a test has left in them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{ActionErrand, Role};
use crate::event::{Ending, Lapse};
use crate::file;
use crate::spec::words;

/// These stand for what only a remote worker knows.
pub const REMOTE_ROOT: &str = "/\u{1}root\u{1}";
pub const REMOTE_TMP: &str = "/\u{1}tmp\u{1}";
pub const REMOTE_PYTHON: &str = "\u{1}python\u{1}";

pub struct Places {
    pub runfiles: PathBuf,
    /// The working folder.
    pub home: PathBuf,
    pub tmp: PathBuf,
    pub outputs: PathBuf,
    /// Holds the files by which a test tells how it went, which are the next three.
    pub notes: PathBuf,
    pub xml: PathBuf,
    pub premature_exit: PathBuf,
    pub shard_status: PathBuf,
}

impl Places {
    /// What is kept of a test lies in `kept`, and all else in `scratch`.
    pub fn new(scratch: &Path, kept: &Path, workspace: &str) -> Places {
        let (runfiles, notes) = (scratch.join("runfiles"), kept.join("notes"));
        Places {
            home: runfiles.join(workspace),
            runfiles,
            tmp: scratch.join("tmp"),
            outputs: kept.join("outputs"),
            xml: notes.join("test.xml"),
            premature_exit: notes.join("premature-exit"),
            shard_status: notes.join("shard-status"),
            notes,
        }
    }

    /// Moves a test's report and outputs beside `stem`. `touched` says whether the notes and the outputs may have changed.
    pub fn collect(
        &self,
        errand: &ActionErrand,
        stem: &Path,
        touched: [bool; 2],
        ending: &mut Ending,
    ) -> Result<()> {
        let [noted, has_written] = touched.map(|touched| touched && errand.role == Role::Test);
        if noted && self.premature_exit.exists() {
            ending.lapse = Some(Lapse::PrematureExit);
        } else if errand.role == Role::Test && errand.shard.is_some() && !self.shard_status.exists() {
            ending.lapse = Some(Lapse::ShardingIgnored);
        }
        let xml = Some(&self.xml).filter(|xml| noted && xml.is_file());
        ending.xml = xml.map(|xml| keep(xml, stem.with_added_extension("xml"))).transpose()?;
        if has_written && fs::read_dir(&self.outputs).is_ok_and(|mut names| names.next().is_some()) {
            ending.outputs = Some(keep(&self.outputs, stem.with_added_extension("outputs"))?);
        }
        Ok(())
    }
}

pub fn keep(made: &Path, place: PathBuf) -> Result<PathBuf> {
    file::move_to(made, &place).with_context(|| format!("cannot keep {}", place.display()))?;
    Ok(place)
}

/// `text` as one word for a shell, which fills in what a remote worker knows.
pub fn shell_word(text: &str) -> String {
    if text == REMOTE_PYTHON {
        return "\"${RULEGEN_PYTHON:-python3}\"".to_owned();
    } else if text == REMOTE_TMP {
        return "\"$own_tmp\"".to_owned();
    }
    text.split(REMOTE_ROOT).map(words::quote).collect::<Vec<_>>().join("\"$RULEGEN_ROOT\"")
}
