//! Adds the attempts of an action's shards and runs up to its outcome.

use std::path::PathBuf;

use crate::device::{Device, Driver};
use crate::event::{Attempt, Fault, Outcome};
use crate::plan::{Action, Invocation};
use crate::spec::{Stage, Status};

/// One shard of one run of an action.
#[derive(Clone, Debug, Default)]
pub struct Task {
    pub action: usize,
    /// These two count from 0.
    pub shard: u32,
    pub run: u32,
    /// How many attempts have ended.
    pub attempts: u32,
    /// Set once it has run out of memory beside others: who those were.
    pub crowded_by: Option<String>,
    pub stage: Stage,
    /// What its compile step took, and whether that passed although it is known to fail.
    pub compile_s: f64,
    pub stale_entry: Option<String>,
    pub checking: Option<Box<Checking>>,
    /// The instances of its fixtures that it has got so far, and the group that it was admitted with.
    pub fixtures: Vec<usize>,
    pub group: Option<usize>,
}

/// An attempt that has passed, and the checks that it has yet to go through, the next one last.
#[derive(Clone, Debug)]
pub struct Checking {
    pub attempt: Attempt,
    pub steps: Vec<Invocation>,
}

pub struct Tally {
    pub shards: u32,
    pub runs: u32,
    pub most_attempts: u32,
    tasks_left: u64,
    outcome: Outcome,
    decided: bool,
}

impl Tally {
    pub fn new(action: &Action, runs: u32, most_attempts: u32) -> Tally {
        let shards = action.test().and_then(|test| test.shards).unwrap_or(1);
        let outcome = Outcome::unattempted(action, Status::Skipped, String::new());
        Tally {
            shards,
            runs,
            most_attempts,
            tasks_left: u64::from(shards) * u64::from(runs),
            outcome,
            decided: false,
        }
    }

    pub fn tasks(&self, action: usize) -> impl Iterator<Item = Task> + use<> {
        let shards = self.shards;
        (0..self.runs)
            .flat_map(move |run| (0..shards).map(move |shard| Task { action, run, shard, ..Task::default() }))
    }

    pub fn add_attempt(&mut self, attempt: Attempt, devices: &[&Device], drivers: &[Driver]) {
        let outcome = &mut self.outcome;
        outcome.duration_s += attempt.duration_s;
        outcome.cached |= attempt.cached;
        for device in devices {
            outcome.software |= device.software;
            if !outcome.devices.contains(&device.name) {
                outcome.devices.push(device.name.clone());
            }
            // A test for any GPU shows which driver it used only if its device has just one.
            let through: Vec<&Driver> = drivers.iter().filter(|d| device.drivers.contains_key(d)).collect();
            if let ([], [only]) = (outcome.drivers.as_slice(), through.as_slice()) {
                outcome.drivers.push(Driver::clone(only));
            }
        }
        outcome.attempts.push(attempt);
    }

    /// Ends a task.
    pub fn settle(
        &mut self,
        task: &Task,
        status: Status,
        reason: String,
        log: Option<PathBuf>,
        fault: Option<Fault>,
    ) {
        let is_own = |attempt: &&Attempt| (attempt.shard, attempt.run) == (task.shard + 1, task.run + 1);
        let was_retried = task.attempts > 1 || (task.attempts == 1 && status == Status::Cancelled);
        let first = self
            .outcome
            .attempts
            .iter()
            .take_while(|_| was_retried)
            .find(is_own)
            .filter(|first| first.status.is_failure());
        let (status, reason, log) = match (first, &task.crowded_by) {
            (Some(first), crowd) if status == Status::Passed => {
                let reason = match crowd {
                    Some(others) => format!("ran out of memory beside {others}, and passed alone"),
                    None => format!("passed on attempt {}; the first {}", task.attempts, first.reason),
                };
                (Status::Flaky, reason, first.log.clone())
            }
            // A second attempt that proves nothing does not undo a failure.
            (Some(first), _) if matches!(status, Status::Skipped | Status::Cancelled) => {
                (first.status, first.reason.clone(), first.log.clone())
            }
            _ => (status, reason, log),
        };
        self.tasks_left -= 1;
        self.outcome.fault = self.outcome.fault.or(fault);
        if status > self.outcome.status || !self.decided {
            let part = |what, at: u32, of: u32| {
                if of > 1 && !reason.is_empty() {
                    format!("{what} {} of {of}: ", at + 1)
                } else {
                    String::new()
                }
            };
            self.outcome.reason =
                part("run", task.run, self.runs) + &part("shard", task.shard, self.shards) + &reason;
            (self.outcome.status, self.outcome.log, self.decided) = (status, log, true);
        }
    }

    pub fn mark_helper(&mut self) {
        self.outcome.helper = true;
    }

    pub fn is_helper(&self) -> bool {
        self.outcome.helper
    }

    pub fn mark_filtered(&mut self) {
        self.outcome.filtered = true;
    }

    pub fn mark_excluded(&mut self) {
        self.outcome.excluded = true;
    }

    pub fn is_complete(&self) -> bool {
        self.tasks_left == 0
    }

    pub fn into_outcome(self) -> Outcome {
        self.outcome
    }
}
