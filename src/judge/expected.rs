//! Holds an attempt against the test's known failures. This is the one place that does.

use regex::bytes::Regex;

use super::junit::failed_on_setup;
use super::log::{has_message, python_never_began};
use crate::device::Device;
use crate::event::{Attempt, Ending, Lapse};
use crate::plan::{Program, ProgramKind};
use crate::process::Exit;
use crate::spec::{Failure, KnownFailure, Status};

/// How an attempt that has failed did so. `None` means that it did not get as far as its work,
/// which no entry covers.
pub fn failure_of(program: &Program, ending: &Ending) -> Option<Failure> {
    // A shell passes on SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGKILL and SIGSEGV as these.
    const BY_SIGNAL: [i32; 7] = [132, 133, 134, 135, 136, 137, 139];
    let never_began = || {
        ending.log.as_deref().is_some_and(python_never_began)
            || ending.xml.as_deref().is_some_and(failed_on_setup)
    };
    match (ending.exit.as_ref().ok()?, &ending.lapse) {
        (Exit::TimedOut, _) => Some(Failure::Timeout),
        (Exit::Signal(_), _) | (Exit::Code(0), Some(Lapse::PrematureExit)) => Some(Failure::Crash),
        (Exit::Code(code), _) if BY_SIGNAL.contains(code) => Some(Failure::Crash),
        // The shell and the dynamic loader say so when a program or a library is missing.
        (Exit::Code(126 | 127), _) | (Exit::Code(0), Some(Lapse::ShardingIgnored)) => None,
        (Exit::Code(2), _) if program.kind == ProgramKind::Pytest => None,
        (Exit::Code(_), _) if never_began() => None,
        _ => Some(Failure::Fail),
    }
}

/// Makes a covered failure `xfailed` and a pass `xpassed`, or says why a failure is not covered.
pub fn expect(attempt: &mut Attempt, entries: &[KnownFailure], devices: &[&Device]) {
    let mut entries = entries.iter().filter(|entry| entry.applies(attempt.stage, devices));
    if entries.clone().next().is_none() {
        return;
    }
    let because = |entry: &KnownFailure| {
        if entry.reason.is_empty() { String::new() } else { format!(": {}", entry.reason) }
    };
    if attempt.status == Status::Passed {
        if let Some(entry) = entries.find(|entry| entry.strict) {
            (attempt.status, attempt.reason) =
                (Status::Xpassed, format!("passed, but is known to fail{}", because(entry)));
        }
    } else if attempt.status.is_failure() {
        let ends_so =
            |entry: &KnownFailure| attempt.failure.is_some_and(|failure| entry.outcome.contains(&failure));
        let says_so =
            |entry: &KnownFailure| entry.message.as_ref().is_none_or(|message| says(attempt, message));
        if let Some(entry) = entries.clone().find(|entry| ends_so(entry) && says_so(entry)) {
            (attempt.status, attempt.reason) = (Status::Xfailed, format!("known to fail{}", because(entry)));
            return;
        }
        attempt.missing_message =
            entries.find(|entry| ends_so(entry)).and_then(|entry| entry.message.clone());
        attempt.reason += &match (attempt.failure, &attempt.missing_message) {
            (None, _) => "; it could not start, which known_failing never covers".to_owned(),
            (_, Some(message)) => {
                format!("; it is known to fail with {message:?}, which is not in its log")
            }
            _ => "; it is known to fail, but with another \"outcome\"".to_owned(),
        };
    }
}

fn says(attempt: &Attempt, pattern: &str) -> bool {
    Regex::new(pattern).is_ok_and(|pattern| {
        (attempt.checks_failed && pattern.is_match(attempt.reason.as_bytes()))
            || attempt.log.as_deref().is_some_and(|log| has_message(log, &pattern).unwrap_or(false))
    })
}
