//! A line for each test as it ends: under live progress on a terminal, and plain anywhere else.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::lines::{heading, log_line, on, outcome_line, quoted, retirement_line};
use super::progress::Progress;
use super::summary::{counts, summary};
use super::{counted, inert};
use crate::event::{Attempt, Event, Outcome, Record, Verdict};
use crate::process::{self, Signals};
use crate::spec::Status;
use crate::{filters, judge};

/// How much of a failed test's output is shown.
const TAIL_BYTES: u64 = 32 << 10;
const TAIL_LINES: usize = 200;
/// Of a test's failed shards and runs.
const MOST_LOGS: usize = 3;
const MOST_SKIPS: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum TestOutput {
    /// Only the path of a failed test's log
    Summary,
    /// The end of a failed test's log
    #[default]
    Errors,
    /// Every test's whole log
    All,
    /// Output as it comes, one test at a time
    Streamed,
}

pub struct Terminal {
    output: TestOutput,
    /// Whether this is one step of another program's run, which has its own opening and progress.
    step: bool,
    progress: Option<Progress>,
    counts: BTreeMap<Status, usize>,
    shown: HashSet<PathBuf>,
    start: Instant,
}

impl Terminal {
    pub fn new(output: TestOutput) -> Terminal {
        Terminal {
            output,
            step: false,
            progress: None,
            counts: BTreeMap::new(),
            shown: HashSet::new(),
            start: Instant::now(),
        }
    }

    pub fn for_step(output: TestOutput) -> Terminal {
        Terminal { step: true, ..Terminal::new(output) }
    }

    pub fn show(&mut self, event: &Event) {
        match event {
            Event::Begun { .. } if self.step => {}
            Event::Begun { tests, jobs, devices } => {
                let names: Vec<String> = devices.iter().map(|device| device.title()).collect();
                let with =
                    if names.is_empty() { String::new() } else { format!(", with {}", names.join(", ")) };
                self.print(&format!(
                    "{} {}, {jobs} at a time{with}\n",
                    heading("Starting").green(),
                    counted(*tests, "test")
                ));
                self.progress =
                    (self.output != TestOutput::Streamed).then(|| Progress::start(*tests)).flatten();
            }
            Event::Started { ticket, label, devices } => {
                if let Some(progress) = &self.progress {
                    progress.started(*ticket, format!("{label}{}", on(devices, false)));
                } else if self.output == TestOutput::Streamed && !self.step {
                    self.print(&format!(
                        "{} [{:9}] {label}{}\n",
                        heading("START").cyan(),
                        "",
                        on(devices, false)
                    ));
                }
            }
            Event::Ended { ticket } => self.progress.iter().for_each(|progress| progress.ended(*ticket)),
            Event::Retried { label, attempt: Attempt { duration_s, attempt, reason, .. } } => {
                let title = heading("RETRY").magenta();
                self.print(&format!(
                    "{title} [{duration_s:>8.3}s] {label}: attempt {attempt} {}\n",
                    inert(reason)
                ));
            }
            Event::Repeated { label, reason } => {
                self.print(&format!(
                    "{} [{:9}] {label}: {}\n",
                    heading("REPEAT").magenta(),
                    "",
                    inert(reason)
                ));
            }
            Event::TeardownFailed { reason, log } => {
                self.print(&format!("{} [{:9}] {}\n", heading("ERROR").red(), "", inert(reason)));
                log.iter().for_each(|log| self.print_tail(log));
            }
            Event::Waiting { label, resource, holder } => {
                self.print(&format!(
                    "{} [{:9}] {label} waits for {resource}, held by {holder}\n",
                    heading("WAIT").cyan(),
                    ""
                ));
            }
            Event::Retired(retirement) => self.print(&retirement_line(retirement)),
            Event::Finished(outcome) => self.finished(outcome),
        }
    }

    /// Says which inherited variables the tests do not get. They do get those of `given`.
    pub fn note_dropped_variables(&self, given: &[(String, String)]) {
        let mut cleaned = filters::cleaned_environment();
        cleaned.retain(|name, _| given.iter().all(|(own, _)| own != name));
        let dropped: Vec<String> = cleaned.into_values().map(|cleaned| inert(&cleaned.dropped)).collect();
        if !dropped.is_empty() {
            self.print(&format!(
                "{} {}, which could make tests run or check less. To pass a variable on, name it in {}env_inherit.\n",
                heading("Dropped").yellow(),
                dropped.join(", "),
                if self.step { "" } else { "--test_env or " }
            ));
        }
    }

    pub fn close(mut self, record: &Record, verdict: &Verdict) {
        self.progress = None;
        self.print(&summary(record, verdict, (!self.step).then(|| self.start.elapsed().as_secs_f64())));
    }

    fn finished(&mut self, outcome: &Outcome) {
        if outcome.is_test() {
            *self.counts.entry(outcome.status).or_default() += 1;
            if let Some(progress) = &self.progress {
                progress.finished_one(counts(|status| self.counts.get(&status).copied().unwrap_or(0)));
            }
        }
        if outcome.status == Status::Cancelled && outcome.attempts.is_empty() && !self.step {
            return;
        }
        if outcome.status == Status::Skipped
            && let Some(skipped) = self.counts.get(&Status::Skipped).filter(|count| **count > MOST_SKIPS)
        {
            if *skipped == MOST_SKIPS + 1 {
                self.print(&format!(
                    "{} [{:9}] and more, which the summary counts by reason\n",
                    heading("SKIP").yellow(),
                    ""
                ));
            }
            return;
        }
        self.print(&outcome_line(outcome));
        let failed = outcome.status > Status::Cancelled;
        let failures = outcome.attempts.iter().rev().filter(|attempt| attempt.status > Status::Cancelled);
        let mut places = std::collections::BTreeSet::new();
        // Of each failed shard or run, the last attempt.
        let failures = failures.filter(|a| places.insert((a.shard, a.run)));
        let mut logs: Vec<&Path> =
            failures.take(MOST_LOGS).filter_map(|attempt| attempt.log.as_deref()).collect();
        logs.reverse();
        match self.output {
            TestOutput::All => {
                let logs = outcome.attempts.iter().filter_map(|attempt| attempt.log.as_deref());
                logs.for_each(|log| self.print_whole(log));
            }
            TestOutput::Streamed if self.step => {}
            TestOutput::Errors if failed => {
                // The log of a genrule or a fixture that failed is that of many tests.
                for log in if logs.is_empty() { outcome.log.as_deref().into_iter().collect() } else { logs } {
                    if self.shown.insert(log.to_owned()) {
                        self.print_tail(log)
                    } else {
                        self.print(&log_line(log))
                    }
                }
            }
            _ if failed || outcome.status == Status::Flaky => {
                outcome.log.iter().for_each(|log| self.print(&log_line(log)))
            }
            _ => {}
        }
    }

    fn print_tail(&self, log: &Path) {
        let (text, cut) = judge::tail(log, TAIL_BYTES).unwrap_or_else(|error| (error.to_string(), false));
        let text = inert(&text);
        let lines: Vec<&str> = text.trim_end().lines().collect();
        let skipped = lines.len().saturating_sub(TAIL_LINES);
        let notice = (cut || skipped > 0).then_some("[the log has more above this]");
        let quoted: String = notice.into_iter().chain(lines[skipped..].iter().copied()).map(quoted).collect();
        self.print(&(quoted + &log_line(log)));
    }

    fn print_whole(&self, log: &Path) {
        let Ok(mut file) = File::open(log).map(BufReader::new) else { return };
        let (mut line, mut text) = (Vec::new(), String::new());
        while file.by_ref().take(TAIL_BYTES).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            text.extend(inert(&String::from_utf8_lossy(&line)).lines().map(quoted));
            line.clear();
            if text.len() as u64 > TAIL_BYTES {
                self.print(&std::mem::take(&mut text));
                if Signals::interrupt_has_come() {
                    break;
                }
            }
        }
        self.print(&(text + &log_line(log)));
    }

    /// A closed pipe is no reason to stop the tests, whose exit code still counts.
    fn print(&self, text: &str) {
        let print = || process::print(text.as_bytes(), None);
        match &self.progress {
            Some(progress) => progress.above(print),
            None => print(),
        }
    }
}
