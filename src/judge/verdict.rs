//! Decides whether a whole run is green.

use crate::device::{Decision, Machine, Needs};
use crate::event::{Code, Fault, Outcome, Record, Verdict};
use crate::spec::{Promises, Stage, Status};

pub fn verdict(record: &Record, promises: &Promises, machine: &Machine) -> Verdict {
    if record.interrupted {
        return Verdict { code: Code::Interrupted, problems: vec!["the run was interrupted".into()] };
    }
    let any = |test: fn(&Outcome) -> bool| record.outcomes.iter().any(test);
    let mut machine = machine.clone();
    machine.devices.retain(|device| record.retired.iter().all(|retired| retired.device != device.name));
    let mut problems = missing_devices(promises, &machine);
    // A test that `--fail-fast` cancelled, or whose genrule, compile step or reference failed, says nothing about the machine.
    let cut_short = any(|outcome| {
        let did_not_compile =
            outcome.status.is_failure() && outcome.attempts.iter().all(|a| a.stage == Stage::Compile);
        outcome.status == Status::Cancelled
            || outcome.fault == Some(Fault::Genrule)
            || did_not_compile
            || (outcome.helper && outcome.status.is_trouble())
    });
    if problems.is_empty() && !cut_short {
        problems = untested(record, promises);
    }
    let faults = record.outcomes.iter().filter(|outcome| outcome.fault == Some(Fault::Machine));
    for fault in faults {
        if !problems.contains(&fault.reason) {
            problems.push(fault.reason.clone());
        }
    }
    let code = if !problems.is_empty() {
        Code::Machine
    } else if any(|outcome| {
        outcome.genrule && !outcome.status.is_green() && outcome.status != Status::Cancelled
    }) || any(|outcome| outcome.fault == Some(Fault::Genrule))
    {
        Code::Definitions
    } else if any(|outcome| !outcome.helper && !outcome.status.is_green()) {
        Code::TestsFailed
    } else if !record.tests().any(|test| test.status != Status::Skipped) {
        let why = if record.tests().next().is_none() { "none was selected" } else { "all were skipped" };
        problems.push(format!("no test ran: {why}"));
        Code::NothingRan
    } else {
        Code::Success
    };
    Verdict { code, problems }
}

pub fn missing_devices(promises: &Promises, machine: &Machine) -> Vec<String> {
    let missing = |needs: &Needs| match machine.decide(needs) {
        Decision::Run(_) => None,
        Decision::Skip(reason) | Decision::Broken(reason) => Some(reason),
    };
    let required = promises.required.iter().filter_map(|requirement| {
        Some(format!("{requirement} is required: {}", missing(&requirement.needs())?))
    });
    let offered = promises.offered.iter().filter_map(missing);
    let offered = offered.map(|reason| format!("this machine offers less than its lane: {reason}"));
    required.chain(offered).collect()
}

/// A skip, an error, an expected failure or a cached pass tests nothing.
pub fn untested(record: &Record, promises: &Promises) -> Vec<String> {
    let reached_its_device =
        |test: &&Outcome| test.attempts.iter().any(|attempt| attempt.stage == Stage::Test);
    let judged = || {
        record.tests().filter(reached_its_device).filter(|t| {
            !t.cached && (t.status.is_pass() || t.status.is_failure() || t.status == Status::Xpassed)
        })
    };
    let is_owed = |concerns: &dyn Fn(&Outcome) -> bool| {
        promises.extent.is_whole() || record.tests().any(|test| !test.excluded && concerns(test))
    };
    let mut problems = Vec::new();
    for requirement in &promises.required {
        let on_it = |test: &Outcome| {
            test.drivers.contains(&requirement.driver) && (requirement.software || !test.software)
        };
        if is_owed(&on_it) && !judged().any(on_it) {
            problems.push(format!("{requirement} is required, but no test got a verdict on it"));
        }
    }
    let of_lane = |test: &Outcome| {
        let is_offered = |needs: &Needs| {
            needs.drivers.iter().all(|driver| test.drivers.is_empty() || test.drivers.contains(driver))
                && !(needs.hardware && test.software)
        };
        !test.devices.is_empty() && promises.offered.iter().any(is_offered)
    };
    if !promises.offered.is_empty() && promises.extent.is_whole() && !judged().any(of_lane) {
        problems.push("no test got a verdict on any device of the lane".to_owned());
    }
    for backend in &promises.backends {
        let on_it = |test: &&Outcome| test.backend.as_ref() == Some(backend);
        if is_owed(&|test| on_it(&test)) && !judged().any(|test| on_it(&test)) {
            let why = record.tests().find(on_it).map_or("none has that backend", |test| &test.reason);
            problems
                .push(format!("the backend {backend} was asked for, but no test got a verdict on it: {why}"));
        }
    }
    // Failures make the run red by themselves, and are not the machine's fault.
    let (passed, wanted) = (judged().filter(|test| test.status.is_pass()).count(), promises.min_passed);
    if judged().count() < wanted && promises.extent.is_whole() {
        problems.push(format!("the lane wants {wanted} tests to pass, and {passed} did"));
    }
    problems
}
