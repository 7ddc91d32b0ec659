//! Attempts one action at a time in a long-lived worker process.
//!
//! A process of its own for each job slot can adopt its test's orphans and know whose they are,
//! and can still end them after the run itself has been killed.

mod attempt;
mod command;
mod files;
mod installation;
mod places;
mod port;
mod preload;
mod python;
mod shipment;
mod tmp;
mod worker;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::lease::Claim;
use crate::limits;
use crate::plan::{Action, Origins, Setting, Text, Variables, Work};

pub use command::THREADS;
pub use files::{Content, Sets, USES, files_at, origins_of, work_folder_of};
pub use installation::Installation;
pub use preload::{Preload, Server};
pub use shipment::{Cargo, Escort, Packer, RESULT, SCRIPT, Voyage, unpack};
pub use tmp::remove_scratch;
pub use worker::{WORKER_COMMAND, Worker, serve};

/// What is the same for every job of a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    pub root: PathBuf,
    /// Where the outputs of genrules are kept.
    pub generated: PathBuf,
    /// Each worker makes its own folder in this one.
    pub scratch: PathBuf,
    pub workspace: String,
    pub origins: Origins,
    pub test_args: Vec<String>,
    pub test_env: Vec<(String, String)>,
    pub test_filter: Option<String>,
    /// Shell text that goes before the test's command.
    pub run_under: Option<String>,
    /// Whether output also goes to standard output as it comes.
    pub stream: bool,
    /// In bytes, if it is not the default.
    pub max_log_size: Option<u64>,
    /// Whether `root` is in the runfiles folder that Bazel has made, and the environment is Bazel's.
    pub under_bazel: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub errand: Errand,
    /// Pins the devices, and wins over every other variable.
    pub pinning: BTreeMap<String, String>,
    /// The resources that the run has leased for this job.
    pub leases: Claim,
    pub timeout: Option<Duration>,
    /// The log, and whatever else is kept, get this path with an ending.
    pub stem: PathBuf,
    /// What the worker that takes it should have imported.
    #[serde(skip)]
    pub preload: Option<Preload>,
    #[serde(skip)]
    pub voyage: Option<Box<Voyage>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Errand {
    Action(Box<ActionErrand>),
    /// A health check, which starts in the workspace root.
    Command(Vec<String>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActionErrand {
    pub action: Action,
    /// Of the action's file sets and those in them, all that this worker has not seen.
    pub sets: Sets,
    pub role: Role,
    pub variables: Variables,
    /// From 0, if the test has shards.
    pub shard: Option<u32>,
    /// From 1, if the test is run more than once.
    pub run: Option<u32>,
    /// For a set-up or a teardown: the fixture's folder.
    pub fixture: Option<PathBuf>,
    /// The folders of the fixtures that it shares with other tests, of which it gets copies.
    pub shared_fixtures: Vec<PathBuf>,
    /// Whether it shares no copy of an input with another job.
    pub own_copies: bool,
}

/// What a program is run for. Only a test gets the command line's arguments, and has a test's duties.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Test,
    /// `makes` says whether it must create `$(COMPILED)`.
    Compile {
        makes: bool,
    },
    /// What it leaves running lives until the worker's next job has ended.
    SetUp,
    TearDown,
    Check,
}

impl Setup {
    /// For a run that keeps everything in `folder`.
    pub fn new(root: &Path, folder: &Path, setting: &Setting) -> Setup {
        let (generated, scratch) = (folder.join("bin"), folder.join("scratch"));
        Setup {
            root: root.to_owned(),
            generated,
            scratch,
            workspace: setting.workspace.clone(),
            origins: setting.origins.clone(),
            ..Setup::default()
        }
    }

    fn log_limit(&self) -> u64 {
        self.max_log_size.unwrap_or(limits::LOG)
    }
}

impl ActionErrand {
    pub fn new(action: Action, role: Role) -> ActionErrand {
        ActionErrand {
            action,
            sets: Sets::default(),
            role,
            variables: Variables::new(),
            shard: None,
            run: None,
            fixture: None,
            shared_fixtures: Vec::new(),
            own_copies: false,
        }
    }

    /// Replaces a path in the variables that its fixtures have given it.
    fn replace_path(&mut self, from: &str, to: &str) {
        self.variables.values_mut().for_each(|value| *value = value.replace(from, to));
        if let Work::Test(test) = &mut self.action.work {
            for value in Arc::make_mut(&mut test.env).values_mut() {
                if let Text::Plain(value) = value {
                    *value = value.replace(from, to);
                }
            }
        }
    }
}
