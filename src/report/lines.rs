//! The look of single lines, which the running report and the summary share.

use std::path::Path;

use console::{Style, StyledObject, style};

use super::inert;
use crate::event::{Outcome, Retirement};
use crate::spec::Status;

pub fn heading(word: &str) -> StyledObject<String> {
    style(format!("{word:>12}")).bold()
}

pub fn colour(status: Status) -> Style {
    match status {
        Status::Passed => Style::new().green(),
        Status::Skipped | Status::Xfailed | Status::Flaky | Status::Cancelled => Style::new().yellow(),
        Status::Xpassed | Status::Error | Status::Timeout | Status::Failed => Style::new().red(),
    }
}

pub fn outcome_line(outcome: &Outcome) -> String {
    let word = match outcome.status {
        _ if outcome.cached => "CACHED",
        Status::Passed if outcome.genrule => "BUILT",
        Status::Passed if outcome.helper => "REFERENCE",
        Status::Passed => "PASS",
        Status::Flaky => "FLAKY",
        Status::Xpassed => "XPASS",
        Status::Xfailed => "XFAIL",
        Status::Skipped => "SKIP",
        Status::Cancelled => "CANCELLED",
        Status::Error => "ERROR",
        Status::Timeout => "TIMEOUT",
        Status::Failed => "FAIL",
    };
    let time =
        if outcome.attempts.is_empty() { String::new() } else { format!("{:.3}s", outcome.duration_s) };
    let reason =
        if outcome.reason.is_empty() { String::new() } else { format!(": {}", inert(&outcome.reason)) };
    let word = colour(outcome.status).bold().apply_to(format!("{word:>12}"));
    format!(
        "{word} [{time:>9}] {}{}{reason}\n",
        inert(outcome.label.as_str()),
        on(&outcome.devices, outcome.software)
    )
}

pub fn retirement_line(Retirement { device, after, reason }: &Retirement) -> String {
    format!("{} {device}, after {after}: {}\n", heading("RETIRED").red(), inert(reason))
}

pub fn on(devices: &[String], software: bool) -> String {
    if devices.is_empty() {
        return String::new();
    }
    style(format!(" on {}", device_title(&devices.join(", "), software))).dim().to_string()
}

pub fn quoted(line: &str) -> String {
    format!("{} {line}\n", style("           │").dim())
}

pub fn log_line(log: &Path) -> String {
    format!("{} {}\n", style("        log:").dim(), log.display())
}

pub fn device_title(name: &str, software: bool) -> String {
    format!("{name}{}", if software { " (software)" } else { "" })
}
