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
    Cancelled,
    /// Could not be given a fair try.
    Error,
    Timeout,
    Failed,
}

impl Status {
    pub fn is_green(self) -> bool {
        self <= Status::Flaky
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
            Status::Cancelled => "cancelled",
            Status::Error => "error",
            Status::Timeout => "timeout",
            Status::Failed => "failed",
        }
    }
}
