//! The ways that a test can end.

use serde::{Deserialize, Serialize};

/// In order of how much each says about a test of several shards or runs: the greatest wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Skipped,
    Passed,
    /// Failed, then passed on another attempt.
    Flaky,
    /// Known to fail, and passed.
    Xpassed,
    /// Known to fail, and failed. One shard that does so is enough.
    Xfailed,
    Cancelled,
    /// Could not be given a fair try.
    Error,
    Timeout,
    Failed,
}

impl Status {
    pub fn is_green(self) -> bool {
        self <= Status::Flaky || self == Status::Xfailed
    }

    /// Whether something is wrong that someone must look into.
    pub fn is_trouble(self) -> bool {
        !self.is_green() && self != Status::Cancelled
    }

    pub fn is_pass(self) -> bool {
        matches!(self, Status::Passed | Status::Flaky)
    }

    /// Whether the test ran and was found wanting.
    pub fn is_failure(self) -> bool {
        matches!(self, Status::Failed | Status::Timeout)
    }

    pub fn name(self) -> &'static str {
        match self {
            Status::Skipped => "skipped",
            Status::Passed => "passed",
            Status::Flaky => "flaky",
            Status::Xpassed => "xpassed",
            Status::Xfailed => "xfailed",
            Status::Cancelled => "cancelled",
            Status::Error => "error",
            Status::Timeout => "timeout",
            Status::Failed => "failed",
        }
    }
}
