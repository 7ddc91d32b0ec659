//! Adds the attempts of an action's shards and runs up to its outcome.

use crate::device::{Device, Driver};
use crate::event::{Attempt, Fault, Outcome};
use crate::plan::Action;
use crate::spec::Status;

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

    pub fn add_attempt(&mut self, attempt: Attempt, devices: &[&Device], drivers: &[Driver]) {
        let outcome = &mut self.outcome;
        outcome.duration_s += attempt.duration_s;
        for device in devices {
            outcome.software |= device.software;
            if !outcome.devices.contains(&device.name) {
                outcome.devices.push(device.name.clone());
            }
            if outcome.drivers.is_empty() {
                outcome.drivers.extend(drivers.iter().filter(|d| device.drivers.contains_key(d)).cloned());
            }
        }
        outcome.attempts.push(attempt);
    }

    /// Ends a task with its last attempt.
    pub fn settle(&mut self, task: &Task, status: Status, reason: String) {
        let first = self.attempts_of(task).next().filter(|_| task.attempts > 1);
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
            _ => (status, reason, self.attempts_of(task).last().and_then(|last| last.log.clone())),
        };
        self.tasks_left -= 1;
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

    fn attempts_of(&self, task: &Task) -> impl Iterator<Item = &Attempt> {
        let place = (task.shard + 1, task.run + 1);
        let earlier = if task.attempts > 1 { 0 } else { self.outcome.attempts.len().saturating_sub(1) };
        self.outcome.attempts[earlier..].iter().filter(move |attempt| (attempt.shard, attempt.run) == place)
    }

    pub fn blame(&mut self, fault: Fault) {
        self.outcome.fault = Some(fault);
    }

    pub fn is_complete(&self) -> bool {
        self.tasks_left == 0
    }

    pub fn into_outcome(self) -> Outcome {
        self.outcome
    }
}
