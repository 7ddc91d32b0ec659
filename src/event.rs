//! What happens in a run, as values. Reports read nothing else.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::device::{Device, Driver};
use crate::label::Label;
use crate::plan::Action;
use crate::process::Exit;
use crate::spec::{Failure, Stage, Status};

#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Event<'a> {
    Begun {
        tests: usize,
        jobs: usize,
        devices: &'a [&'a Device],
    },
    /// A job, known by `ticket` until it ends.
    Started {
        ticket: usize,
        label: &'a Label,
        devices: &'a [String],
    },
    Ended {
        ticket: usize,
    },
    Retried {
        label: &'a Label,
        attempt: &'a Attempt,
    },
    /// An attempt does not count, and is made again.
    Repeated {
        label: &'a Label,
        reason: &'a str,
    },
    TeardownFailed {
        reason: &'a str,
        log: Option<&'a Path>,
    },
    /// Another process has what the test needs.
    Waiting {
        label: &'a Label,
        resource: &'a str,
        holder: &'a str,
    },
    Retired(&'a Retirement),
    Finished(&'a Outcome),
}

/// How an attempt ended, before anyone has judged it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ending {
    /// An error means that rulegen could not start it, or lost part of what it did.
    pub exit: Result<Exit, String>,
    pub duration_s: f64,
    pub log: Option<PathBuf>,
    pub xml: Option<PathBuf>,
    pub outputs: Option<PathBuf>,
    pub lapse: Option<Lapse>,
    pub interference: Option<Interference>,
    /// The worker's process id, if a fixture's set-up has left processes running under it.
    pub server: Option<i32>,
    /// Whether the worker takes no more jobs.
    pub is_last: bool,
    #[serde(skip)]
    pub remote: Option<Remoteness>,
}

/// A change to an input that other jobs have too. The ending's `exit` names the file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Interference {
    /// The job can be repeated with copies of its own.
    ChangedSharedCopy,
    ChangedOriginal,
}

/// What only an ending on a fleet has.
#[derive(Clone, Debug)]
pub struct Remoteness {
    pub worker: String,
    pub cached: bool,
    /// Whether it left processes running, which have been ended.
    pub lingers: bool,
}

/// A duty that an action did not do, whatever its exit code.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Lapse {
    PrematureExit,
    ShardingIgnored,
    MissingOutput(String),
}

/// One start of one shard of one run of an action.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    /// These three count from 1.
    pub shard: u32,
    pub run: u32,
    pub attempt: u32,
    /// The last that it reached.
    pub stage: Stage,
    pub status: Status,
    pub reason: String,
    /// How it went wrong, if it did and had got as far as its work.
    pub failure: Option<Failure>,
    /// Whether the test itself had passed, and `reason` is what its checks object to.
    pub checks_failed: bool,
    /// The `message` of a known failure that would have covered it, had its log had that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing_message: Option<String>,
    pub duration_s: f64,
    /// When its last stage began and ended, in milliseconds since 1970.
    #[serde(default)]
    pub span: Option<[u64; 2]>,
    pub devices: Vec<String>,
    /// The remote worker that it ran on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    /// Whether that was in an earlier run, and a server has kept the result.
    #[serde(skip)]
    pub cached: bool,
    /// The devices whose facts its expectations were held against. A compile step has those of the test.
    pub facts_from: Vec<String>,
    /// An attempt that prints nothing has no log.
    pub log: Option<PathBuf>,
    pub outputs: Option<PathBuf>,
    pub xml: Option<PathBuf>,
}

/// The result of a test, or of a genrule.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub label: Label,
    pub status: Status,
    pub reason: String,
    pub backend: Option<String>,
    /// The drivers that the test was for, or that it got its devices through.
    pub drivers: Vec<Driver>,
    pub devices: Vec<String>,
    /// Whether it ran on a software device.
    pub software: bool,
    pub duration_s: f64,
    pub cached: bool,
    /// Whether `exclude` or `include` leaves it out. With `--run-excluded` it has still been tried.
    pub excluded: bool,
    /// Whether the caller chose among its cases, so that a pass does not stand for the whole test.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub filtered: bool,
    /// The log of the attempt that decided the status.
    pub log: Option<PathBuf>,
    pub attempts: Vec<Attempt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub genrule: bool,
    /// Whether it was not selected, and ran as the reference of others.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub helper: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Label>,
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    pub params: serde_json::Map<String, serde_json::Value>,
    /// The end of `log`, and the cases of the test's XML reports. Only a results file has these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cases: Vec<Case>,
}

/// One case of a test's own XML report.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Case {
    pub class: String,
    pub name: String,
    /// `passed`, `skipped`, `failed` or `error`.
    pub status: Status,
    pub duration_s: f64,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub details: String,
}

/// What is to blame for an `error`, when it is not the test.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Machine,
    Genrule,
}

/// A device that failed its health check, and gets no more tests.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Retirement {
    pub device: String,
    /// The test after which it was found sick.
    pub after: Label,
    pub reason: String,
}

/// The exit codes, which are Bazel's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Success = 0,
    Definitions = 1,
    Usage = 2,
    TestsFailed = 3,
    NothingRan = 4,
    Interrupted = 8,
    Machine = 36,
    /// How one step tells CTest that its test was skipped.
    Skipped = 77,
    /// Only of a built-in check. As a program that cannot start, which no known failure covers.
    CannotCheck = 126,
}

/// All that a run did.
#[derive(Debug, Default)]
pub struct Record {
    /// Sorted by label.
    pub outcomes: Vec<Outcome>,
    pub retired: Vec<Retirement>,
    pub interrupted: bool,
}

#[derive(Debug)]
pub struct Verdict {
    pub code: Code,
    /// Why the run is not green, beyond its failed tests.
    pub problems: Vec<String>,
}

impl Attempt {
    /// Those of `devices` that `facts_from` names.
    pub fn facts_among<'a>(&self, devices: &'a [Device]) -> Vec<&'a Device> {
        devices.iter().filter(|device| self.facts_from.contains(&device.name)).collect()
    }
}

impl Ending {
    pub fn lost(reason: String) -> Ending {
        Ending {
            exit: Err(reason),
            duration_s: 0.0,
            log: None,
            xml: None,
            outputs: None,
            lapse: None,
            interference: None,
            server: None,
            is_last: false,
            remote: None,
        }
    }
}

impl Outcome {
    /// The outcome of an action that has had no attempt.
    pub fn unattempted(action: &Action, status: Status, reason: String) -> Outcome {
        let test = action.test();
        let needs = test.and_then(|test| test.needs.as_deref());
        Outcome {
            label: action.label.clone(),
            status,
            reason,
            backend: test.and_then(|test| test.backend.as_deref()).map(str::to_owned),
            drivers: needs.into_iter().flat_map(|needs| needs.drivers.clone()).collect(),
            devices: Vec::new(),
            software: false,
            duration_s: 0.0,
            cached: false,
            excluded: false,
            filtered: false,
            log: None,
            attempts: Vec::new(),
            fault: None,
            genrule: test.is_none(),
            helper: action.helper,
            source: test.and_then(|test| test.source.clone()),
            params: test
                .and_then(|test| serde_json::from_str(test.params.as_ref()?).ok())
                .unwrap_or_default(),
            output: None,
            cases: Vec::new(),
        }
    }

    /// Whether the test was really tried, now or when it was cached.
    pub fn has_run(&self) -> bool {
        !matches!(self.status, Status::Skipped | Status::Cancelled | Status::Error)
    }

    pub fn is_test(&self) -> bool {
        !self.genrule && !self.helper
    }

    /// Whether what waits for this genrule or reference can have its outputs.
    pub fn has_delivered(&self) -> bool {
        self.status.is_pass() || self.status == Status::Xpassed
    }

    /// The outcome of an action whose genrule or reference has not delivered.
    pub fn blocked(action: &Action, by: &Outcome) -> Outcome {
        let Outcome { label, reason, fault, .. } = by;
        let (status, reason, fault) = match by.status {
            status if status == Status::Cancelled || fault.is_some() => (status, reason.clone(), *fault),
            Status::Skipped if by.genrule => {
                (Status::Skipped, format!("the genrule {label} is skipped: {reason}"), None)
            }
            _ if by.genrule => {
                (Status::Error, format!("the genrule {label} failed: {reason}"), Some(Fault::Genrule))
            }
            Status::Skipped => (Status::Skipped, format!("its reference is skipped: {reason}"), None),
            _ => (Status::Error, format!("its reference {label} failed: {reason}"), None),
        };
        Outcome { fault, log: by.log.clone(), ..Outcome::unattempted(action, status, reason) }
    }
}

impl Record {
    pub fn tests(&self) -> impl Iterator<Item = &Outcome> + Clone {
        self.outcomes.iter().filter(|outcome| outcome.is_test())
    }
}
