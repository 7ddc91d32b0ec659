//! Judges a test that has passed by what it left. Each check is a job that holds no device.

use std::path::PathBuf;

use super::Session;
use crate::device::{Device, Facts};
use crate::event::Attempt;
use crate::judge::{self, Dossier, EXAMINE_COMMAND, Reference};
use crate::plan::{Invocation, Judging, Program, ProgramKind, Text};
use crate::process::OWN_PROGRAM;
use crate::run::tally::{Checking, Task};
use crate::spec::{Failure, Stage, Status, Tolerance};

/// Of what the built-in checks print, this much goes into a test's reason.
const LONGEST_OBJECTIONS: u64 = 16 << 10;

impl<'a> Session<'a> {
    pub(super) fn facts_of(&self, attempt: &Attempt) -> Vec<&'a Device> {
        attempt.facts_among(&self.run.machine.devices)
    }

    /// Takes the attempt of a test, or of one of its checks. Returns the test's, once it has no
    /// check left; until then the task is queued again.
    pub(super) fn after_checks(&mut self, mut task: Task, ended: Attempt) -> Option<(Task, Attempt)> {
        let mut checking = match task.checking.take() {
            Some(mut checking) => {
                note(&mut checking, ended);
                checking
            }
            None => match self.action(task.action).test().and_then(|test| test.judging.as_ref()) {
                Some(judging) if task.stage == Stage::Test && ended.status == Status::Passed => {
                    Box::new(Checking { steps: self.steps(judging, &ended), attempt: ended })
                }
                _ => return Some((task, ended)),
            },
        };
        if checking.attempt.status == Status::Cancelled {
            checking.steps.clear();
        }
        if checking.steps.is_empty() {
            return Some((Task { stage: Stage::Test, ..task }, checking.attempt));
        }
        self.enqueue(Task { stage: Stage::Check, checking: Some(checking), ..task });
        None
    }

    /// The last runs first: all built-in checks in one process, and then each command.
    fn steps(&self, judging: &Judging, attempt: &Attempt) -> Vec<Invocation> {
        let devices = self.facts_of(attempt);
        let applies = |when: &Facts| when.hold_on(&devices);
        let commands = judging.commands.iter().rev().filter(|(when, _)| applies(when));
        let mut steps: Vec<Invocation> = commands.map(|(_, command)| command.clone()).collect();
        let examinations = judging.examinations.iter().filter(|(when, _)| applies(when));
        let reference = judging.comparison.as_ref().map(|comparison| Reference {
            outputs: self.reference_outputs(comparison.reference, attempt),
            tolerance: Tolerance::on(&comparison.tolerances, &devices),
        });
        let examinations: Vec<_> = examinations.map(|(_, examination)| examination.clone()).collect();
        if !examinations.is_empty() || reference.is_some() {
            let dossier = Dossier {
                log: attempt.log.clone(),
                outputs: attempt.outputs.clone(),
                examinations,
                reference,
            };
            let words =
                [OWN_PROGRAM.to_owned(), EXAMINE_COMMAND.to_owned(), serde_json::json!(dossier).to_string()];
            steps.push(Invocation {
                program: Program::new(ProgramKind::Command, String::new()),
                args: words.map(Text::Plain).into(),
            });
        }
        steps
    }

    fn reference_outputs(&self, reference: usize, own: &Attempt) -> Option<PathBuf> {
        let outcome = self.run.options.reference.as_ref().or(self.references.get(&reference))?;
        let passed = |attempt: &&Attempt| {
            attempt.shard == own.shard && matches!(attempt.status, Status::Passed | Status::Xpassed)
        };
        // Runs with one number have one seed.
        outcome.attempts.iter().filter(passed).min_by_key(|attempt| attempt.run != own.run)?.outputs.clone()
    }
}

/// Adds how the last step ended to the test's attempt.
fn note(Checking { attempt, steps }: &mut Checking, ended: Attempt) {
    let Some(Invocation { program, .. }) = steps.pop().filter(|_| ended.status != Status::Passed) else {
        return;
    };
    let log = ended.log.as_deref();

    let objection = match (program.kind, ended.failure) {
        _ if ended.status == Status::Cancelled => ended.reason,
        (ProgramKind::Command, Some(Failure::Fail)) => {
            let (said, _) = log.and_then(|log| judge::tail(log, LONGEST_OBJECTIONS).ok()).unwrap_or_default();
            said.lines().collect::<Vec<_>>().join("; ")
        }
        (ProgramKind::Command, _) => format!("its checks {}{}", ended.reason, judge::last_words(log)),
        _ => format!("check.command: {} {}{}", program.path, ended.reason, judge::last_words(log)),
    };
    attempt.reason =
        [std::mem::take(&mut attempt.reason), objection].join("; ").trim_start_matches("; ").to_owned();
    // A check that could not do its work has not shown the failure that an entry may expect.
    let is_covered = ended.failure == Some(Failure::Fail)
        && (attempt.status == Status::Passed || attempt.failure.is_some());
    (attempt.failure, attempt.checks_failed) = (is_covered.then_some(Failure::Fail), true);
    attempt.status =
        attempt.status.max(if ended.status == Status::Timeout { Status::Failed } else { ended.status });
}
