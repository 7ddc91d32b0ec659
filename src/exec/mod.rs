//! Attempts one action at a time in a long-lived worker process.
//!
//! A process of its own for each job slot can adopt its test's orphans and know whose they are,
//! and can still end them after the run itself has been killed.

mod attempt;
mod command;
mod folder;
mod inputs;
mod places;
mod preload;
mod python;
mod shipment;
mod tree;
mod worker;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::plan::{Action, Origins, Setting, Variables};

pub use inputs::{Sets, origins_of};
pub use preload::{Preload, Server};
pub use python::interpreter;
pub use shipment::{Cargo, Escort, Packer, RESULT, SCRIPT, Voyage, unpack};
pub use tree::{Content, files_at};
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
    /// Whether Bazel has laid out the test's files, and set the variables about them.
    pub under_bazel: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub errand: Errand,
    /// Pins the devices, and wins over every other variable.
    pub pinning: BTreeMap<String, String>,
    /// The resources that the run has leased for this job.
    pub leases: Vec<String>,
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
        }
    }
}
