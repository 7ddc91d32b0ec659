//! Runs the actions of a plan: decide, place, attempt, judge.
//!
//! One thread owns all state, and waits in `poll` for its workers. A step under ninja, CTest or
//! Bazel is a run of one action, through the same code.

mod begin;
mod clean;
mod failures;
mod folder;
mod history;
mod jobs;
mod journal;
mod ledger;
mod pool;
mod resources;
mod scheduler;
mod servers;
mod session;

mod step;
mod tally;

use std::path::PathBuf;

use regex::Regex;

use crate::cache::Store;
use crate::event::Outcome;
use crate::exec::Setup;
use crate::label::Label;
use crate::spec::Fleet;

pub use begin::{Stale, begin};
pub use clean::remove_output_folder;
pub use failures::Failures;
pub use folder::{RunFolder, make_output_folder};
pub use history::History;
pub use session::{Run, execute};
pub use step::StepRun;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub setup: Setup,
    /// By default, one for each core, and at least one more than there are devices.
    pub jobs: Option<usize>,
    pub fail_fast: bool,
    pub run_excluded: bool,
    pub no_fixture_cache: bool,
    pub tests_per_device: Option<usize>,
    /// In seconds: for all tests, or for each of Bazel's four timeouts. 0 leaves one as it is.
    pub timeouts_s: Vec<u32>,
    pub runs: Vec<PerTest>,
    pub attempts: Vec<PerTest>,
    pub logs: PathBuf,
    pub cache: Option<Store>,
    pub fleet: Option<Fleet>,
    /// How many jobs each of its pools has at a time.
    pub in_flight: usize,
    /// Whether `preload` is heeded, which gains nothing for one step of another runner.
    pub preloads: bool,
    /// The values of the variables that `--test_env` names and does not set.
    pub inherited: Vec<Option<std::ffi::OsString>>,
    /// The files that the run will write its reports to, which are no test's inputs.
    pub reports: Vec<PathBuf>,
    /// The outcome of the one test's reference, if another step has run that.
    pub reference: Option<Outcome>,
    /// A folder through which the steps of one run tell each other of sick devices.
    pub retired: Option<PathBuf>,
}

/// A number for the tests whose label matches, as in Bazel's `--runs_per_test=REGEX@N`.
#[derive(Clone, Debug)]
pub struct PerTest {
    pub labels: Option<Regex>,
    /// `None` is the default.
    pub count: Option<u32>,
}

/// The last entry that matches decides.
fn count_for(entries: &[PerTest], label: &Label) -> Option<u32> {
    let matches =
        |entry: &&PerTest| entry.labels.as_ref().is_none_or(|labels| labels.is_match(label.as_str()));
    entries.iter().rfind(matches)?.count
}
