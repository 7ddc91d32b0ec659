//! From a raw ending to a status, and from a run's statuses to its verdict.
//!
//! This is the one definition of passing: every runner and every emitted format comes through it.

mod compare;
mod examine;
mod expected;
mod junit;
mod log;
mod python;
mod search;
mod verdict;

use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::event::{Ending, Lapse};
use crate::plan::{Program, ProgramKind};
use crate::process::Exit;
use crate::spec::Status;

pub use examine::{Dossier, EXAMINE_COMMAND, Reference};
pub use expected::{expect, failure_of};
pub use junit::cases;
use log::last_line;
pub use log::{last_words, ran_out_of_memory, tail};
pub use python::{only_defines_tests, source_only_defines_tests};
pub use verdict::{missing_devices, untested, verdict};

/// The exit code with which a test skips itself.
const SKIP: i32 = 77;

pub struct Judge {
    /// Where a program's source may be.
    folders: Vec<PathBuf>,
    runs_nothing: FxHashMap<String, bool>,
}

impl Judge {
    pub fn new(folders: Vec<PathBuf>) -> Judge {
        Judge { folders, runs_nothing: FxHashMap::default() }
    }

    /// The status and its reason. A step that cannot skip itself has no `program`. One that
    /// `names_cases` to run must have found some.
    pub fn judge(
        &mut self,
        program: Option<&Program>,
        names_cases: bool,
        ending: &Ending,
    ) -> (Status, String) {
        let pytest = program.is_some_and(|program| program.kind == ProgramKind::Pytest);
        let log = ending.log.as_deref();
        let said = |otherwise: &str| log.and_then(last_line).unwrap_or_else(|| otherwise.to_owned());
        match ending.exit.clone() {
            Err(reason) => (Status::Error, reason),
            Ok(Exit::Cancelled) => (Status::Cancelled, "the run was stopped".into()),
            Ok(Exit::TimedOut) => (Status::Timeout, "timed out".into()),
            Ok(exit @ (Exit::Unkillable | Exit::LogFull)) => (Status::Error, exit.to_string()),
            Ok(Exit::Code(0)) => self.judge_success(program, names_cases, ending),
            Ok(Exit::Code(SKIP)) if program.is_some() => {
                (Status::Skipped, format!("skipped itself: {}", said("it gave no reason")))
            }
            Ok(Exit::Code(5)) if pytest => (Status::Skipped, "pytest collected no test".into()),
            Ok(Exit::Code(3 | 4)) if pytest => {
                (Status::Error, format!("pytest could not run: {}", said("?")))
            }
            Ok(exit) => (Status::Failed, exit.to_string()),
        }
    }

    /// Exit code 0 is only a claim.
    fn judge_success(
        &mut self,
        program: Option<&Program>,
        names_cases: bool,
        ending: &Ending,
    ) -> (Status, String) {
        let python = program.filter(|program| program.kind == ProgramKind::Python);
        if let Some(Program { path, .. }) =
            python.filter(|p| ending.xml.is_none() && self.runs_nothing(&p.path))
        {
            let cure = "give it runner = \"pytest\", or call unittest.main()";
            return (Status::Error, format!("{path} defines tests and never runs them; {cure}"));
        }
        if let Some(lapse) = &ending.lapse {
            let reason = match lapse {
                Lapse::PrematureExit => "exited before its framework had finished".into(),
                Lapse::ShardingIgnored => "has shards, but did not touch TEST_SHARD_STATUS_FILE".into(),
                Lapse::MissingOutput(path) => format!("did not create {path}"),
            };
            return (Status::Failed, reason);
        }
        let objection = match (&ending.xml, program.map(|program| program.kind)) {
            (Some(xml), _) => junit::objection(xml, names_cases),
            (None, Some(ProgramKind::Pytest)) => {
                Some((Status::Error, "pytest ended without a report".into()))
            }
            (None, Some(ProgramKind::Python)) => ending
                .log
                .as_deref()
                .and_then(|log| log::unittest_objection(log).or_else(|| log::pytest_objection(log))),
            (None, _) => None,
        };
        objection.unwrap_or((Status::Passed, String::new()))
    }

    fn runs_nothing(&mut self, path: &str) -> bool {
        let source = || self.folders.iter().map(|folder| folder.join(path)).find(|file| Path::is_file(file));
        let known = self.runs_nothing.entry(path.to_owned());
        *known.or_insert_with(|| source().is_some_and(|source| only_defines_tests(&source)))
    }
}

/// A small output can stand for a huge one. Its time is the test's timeout's to limit.
fn reading<T>(output: &str, work: impl FnOnce() -> T) -> T {
    let caps = crate::process::Caps { memory: crate::limits::CHECK_MEMORY, seconds: None };
    crate::process::capped(format!("{output}: reading it"), caps, work)
}
