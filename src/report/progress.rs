//! The lines at the foot of a terminal that show what is running.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use console::{Term, style, truncate_str};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};

const MOST_SHOWN: usize = 8;

type Running = Arc<Mutex<BTreeMap<usize, (Instant, String)>>>;

pub struct Progress {
    bar: ProgressBar,
    running: Running,
}

impl Progress {
    /// `None` unless standard output is a terminal that can be drawn on.
    pub fn start(tests: usize) -> Option<Progress> {
        let target = Some(ProgressDrawTarget::stdout()).filter(|target| !target.is_hidden())?;
        let running = Running::default();
        let shown = running.clone();
        let template = "{prefix:>12.cyan.bold} [{elapsed_precise:>9}] {bar:20} {pos}/{len} {msg}{running}";
        let style = ProgressStyle::with_template(template).ok()?.with_key(
            "running",
            move |_: &ProgressState, out: &mut dyn std::fmt::Write| {
                let _ = out.write_str(&lines(&shown));
            },
        );
        let bar = ProgressBar::with_draw_target(Some(tests as u64), target)
            .with_style(style)
            .with_prefix("Running");
        bar.enable_steady_tick(Duration::from_millis(100));
        Some(Progress { bar, running })
    }

    pub fn started(&self, ticket: usize, what: String) {
        self.running.lock().map(|mut running| running.insert(ticket, (Instant::now(), what))).ok();
    }

    pub fn ended(&self, ticket: usize) {
        self.running.lock().map(|mut running| running.remove(&ticket)).ok();
    }

    pub fn finished_one(&self, counts: String) {
        self.bar.inc(1);
        self.bar.set_message(counts);
    }

    /// Prints above the live lines.
    pub fn above(&self, print: impl FnOnce()) {
        self.bar.suspend(print);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn lines(running: &Running) -> String {
    let Ok(running) = running.lock() else { return String::new() };
    let width = usize::from(Term::stdout().size().1).saturating_sub(1);
    let line = |(start, what): &(Instant, String)| {
        let line = format!("{:12} [{:>8.1}s] {what}", "", start.elapsed().as_secs_f64());
        format!("\n{}", style(truncate_str(&line, width, "…")).dim())
    };
    let more =
        running.len().checked_sub(MOST_SHOWN + 1).map(|more| format!("\n{:12} and {} more", "", more + 1));
    running.values().take(MOST_SHOWN).map(line).chain(more).collect()
}
