//! The end of a run: a table by backend, why tests were skipped, and what went wrong.

use std::collections::{BTreeMap, BTreeSet};

use console::style;

use super::lines::{colour, device_title, heading, outcome_line, retirement_line};
use super::table::table;
use super::{Merge, counted, inert};
use crate::event::{Code, Outcome, Record, Verdict};
use crate::spec::Status;

pub const COLUMNS: [Status; 9] = [
    Status::Passed,
    Status::Flaky,
    Status::Xfailed,
    Status::Failed,
    Status::Xpassed,
    Status::Timeout,
    Status::Error,
    Status::Cancelled,
    Status::Skipped,
];
const MOST_LISTED: usize = 50;
const MOST_REASONS: usize = 10;

/// "3 passed, 1 failed"
pub fn counts(count: impl Fn(Status) -> usize) -> String {
    let shown = COLUMNS.iter().filter(|status| count(**status) > 0 || **status == Status::Passed);
    shown.map(|status| format!("{} {}", count(*status), status.name())).collect::<Vec<_>>().join(", ")
}

/// " (2 cached, 1 filtered)", or nothing.
pub fn remarks<'a>(tests: impl Iterator<Item = &'a Outcome> + Clone) -> String {
    let cached = (tests.clone().filter(|test| test.cached).count(), "cached");
    let filtered = (tests.filter(|test| test.filtered).count(), "filtered");
    let shown = [cached, filtered].into_iter().filter(|(count, _)| *count > 0);
    let parts: Vec<String> = shown.map(|(count, word)| format!("{count} {word}")).collect();
    if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) }
}

pub fn summary(record: &Record, verdict: &Verdict, seconds: Option<f64>) -> String {
    let tests = record.tests();
    let count = |status| tests.clone().filter(|test| test.status == status).count();
    let mut text = format!("{}\n", style("─".repeat(12)).dim());
    if tests.clone().next().is_some() {
        text += &by_backend(record, &count);
        text += "\n";
    }
    let mut reasons: BTreeMap<&str, usize> = BTreeMap::new();
    for test in tests.clone().filter(|test| test.status == Status::Skipped) {
        *reasons.entry(&test.reason).or_default() += 1;
    }
    let mut reasons: Vec<_> = reasons.into_iter().collect();
    reasons.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    for (reason, count) in reasons.iter().take(MOST_REASONS) {
        text += &format!("{} {}: {}\n", heading("Skipped").yellow(), counted(*count, "test"), inert(reason));
    }
    let notable = |outcome: &&Outcome| outcome.status == Status::Flaky || outcome.status.is_trouble();
    let notable: Vec<&Outcome> = record.outcomes.iter().filter(notable).collect();
    text.extend(notable.iter().take(MOST_LISTED).map(|outcome| outcome_line(outcome)));
    if notable.len() > MOST_LISTED {
        text += &format!("{:12} and {} more\n", "", notable.len() - MOST_LISTED);
    }
    text.extend(record.retired.iter().map(retirement_line));
    for test in tests.clone().filter(|test| test.excluded && test.status.is_pass()) {
        text += &format!(
            "{} {} is excluded, and now passes\n",
            heading("Now passes").green(),
            inert(test.label.as_str())
        );
    }
    let remarks = remarks(tests.clone());
    let title =
        if verdict.code == Code::Success { heading("Summary").green() } else { heading("Summary").red() };
    let time = seconds.map(|seconds| format!("[{seconds:>8.3}s] ")).unwrap_or_default();
    text +=
        &format!("{title} {time}{}: {}{remarks}\n", counted(tests.clone().count(), "test"), counts(count));
    for problem in &verdict.problems {
        text += &format!("{} {}\n", heading("Error").red(), inert(problem));
    }
    text
}

/// The runs, what ran nowhere and what has changed, and then the summary of all as of one run.
pub fn merge_summary(merge: &Merge) -> String {
    let run = |(at, run): (usize, &super::Results)| {
        let count = |status| run.tests.iter().filter(|test| test.status == status).count();
        vec![
            inert(&merge.title(at)),
            inert(run.revision.as_deref().unwrap_or_default()).chars().take(12).collect(),
            counts(count),
        ]
    };
    let mut text = table(&merge.runs.iter().enumerate().map(run).collect::<Vec<_>>(), "  ", 0..0);
    let mut list = |title: &str, lines: Vec<String>| {
        text += &super::section(&format!("{title} ({})", lines.len()), lines)
    };
    list("Ran nowhere", merge.never_run.iter().map(|(label, why)| format!("{label}: {why}")).collect());
    merge
        .changes
        .iter()
        .for_each(|(change, labels)| list(change.title(), labels.iter().map(ToString::to_string).collect()));

    let retired = merge.runs.iter().flat_map(|run| run.retired.clone()).collect();
    let record = Record { outcomes: merge.brief_outcomes(), retired, interrupted: false };
    text + &summary(&record, &Verdict { code: merge.code, problems: merge.problems.clone() }, None)
}

fn by_backend(record: &Record, count: &dyn Fn(Status) -> usize) -> String {
    let always = [Status::Passed, Status::Failed, Status::Skipped];
    let columns: Vec<Status> =
        COLUMNS.into_iter().filter(|status| always.contains(status) || count(*status) > 0).collect();
    let mut backends: BTreeMap<&str, Vec<&Outcome>> = BTreeMap::new();
    for test in record.tests() {
        backends.entry(test.backend.as_deref().unwrap_or("(none)")).or_default().push(test);
    }
    let names = ["backend"].into_iter().chain(columns.iter().map(|status| status.name())).chain(["devices"]);
    let mut rows = vec![names.map(|name| style(name).bold().to_string()).collect::<Vec<_>>()];
    for (backend, tests) in backends {
        let cell = |status: &Status| match tests.iter().filter(|test| test.status == *status).count() {
            0 => style(0).dim().to_string(),
            count => colour(*status).apply_to(count).to_string(),
        };
        let named = tests.iter().flat_map(|test| test.devices.iter().map(|name| (name, test.software)));
        let devices =
            named.collect::<BTreeSet<_>>().into_iter().map(|(name, software)| device_title(name, software));
        let devices = devices.collect::<Vec<_>>().join(", ");
        rows.push([inert(backend)].into_iter().chain(columns.iter().map(cell)).chain([devices]).collect());
    }
    table(&rows, "  ", 1..columns.len() + 1)
}
