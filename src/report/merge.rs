//! Adds the results of several runs up to one matrix, and says whether they are whole.

use std::collections::{BTreeMap, BTreeSet};

use super::{Results, counted};
use crate::event::{Code, Outcome, Record};
use crate::judge;
use crate::label::Label;
use crate::spec::{Promises, Status, words};

pub struct Merge<'a> {
    pub runs: &'a [Results],
    /// Sorted by label.
    pub tests: Vec<Merged<'a>>,
    /// The tests that ran nowhere and are not excluded, each with the reasons.
    pub never_run: Vec<(&'a Label, String)>,
    pub changes: Vec<(Change, Vec<&'a Label>)>,
    /// Why it is not green, beyond its failed tests.
    pub problems: Vec<String>,
    pub code: Code,
}

/// One test in all runs.
pub struct Merged<'a> {
    /// The worst of its outcomes.
    pub deciding: &'a Outcome,
    /// Each with the number of its run.
    pub all: Vec<(usize, &'a Outcome)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Fails,
    Passes,
    StoppedRunning,
}

impl Change {
    pub fn title(self) -> &'static str {
        ["Newly failing", "Newly passing", "Stopped running"][self as usize]
    }
}

impl Merged<'_> {
    fn has_run(&self) -> bool {
        self.all.iter().any(|(_, outcome)| outcome.has_run())
    }

    fn has_run_whole(&self) -> bool {
        self.all.iter().any(|(_, outcome)| outcome.has_run() && !outcome.filtered)
    }
}

fn by_label(runs: &[Results]) -> Vec<Merged<'_>> {
    let mut all: Vec<(usize, &Outcome)> =
        runs.iter().enumerate().flat_map(|(at, run)| run.tests.iter().map(move |test| (at, test))).collect();
    all.sort_by_key(|(_, test)| &test.label);
    // One machine's expected failure must not hide another's unexpected pass.
    let badness = |test: &&Outcome| (!test.status.is_green(), test.status, test.excluded, !test.filtered);
    all.chunk_by(|a, b| a.1.label == b.1.label)
        .filter_map(|same| {
            Some(Merged {
                deciding: same.iter().map(|(_, test)| *test).max_by_key(badness)?,
                all: same.to_vec(),
            })
        })
        .collect()
}

impl<'a> Merge<'a> {
    /// The report of one run, whose verdict stands.
    pub fn of_one(run: &'a Results, code: Code) -> Merge<'a> {
        let runs = std::slice::from_ref(run);
        Merge {
            runs,
            tests: by_label(runs),
            never_run: Vec::new(),
            changes: Vec::new(),
            problems: run.problems.clone(),
            code,
        }
    }

    /// `lanes` must all be there. By default those are all of WORKSPACE, if any run was for a lane.
    pub fn new(runs: &'a [Results], lanes: &[String]) -> Merge<'a> {
        let tests = by_label(runs);
        let mut merge = Merge {
            runs,
            never_run: never_run(runs, &tests),
            tests,
            changes: Vec::new(),
            problems: Vec::new(),
            code: Code::Success,
        };
        merge.check_lanes(lanes);
        merge.check_revisions();
        let mut by_lane: BTreeMap<Option<&str>, Vec<&Results>> = BTreeMap::new();
        runs.iter()
            .filter(|run| run.shard.is_some())
            .for_each(|run| by_lane.entry(run.lane.as_deref()).or_default().push(run));
        for (lane, shards) in by_lane {
            let of_lane = lane.map(|name| format!("lane {name}: ")).unwrap_or_default();
            merge
                .problems
                .extend(problems_of_shards(&shards).into_iter().map(|problem| of_lane.clone() + &problem));
        }
        // That one machine had nothing to run is no fault of the whole.
        for (at, run) in runs
            .iter()
            .enumerate()
            .filter(|(_, run)| ![Code::Success as u8, Code::NothingRan as u8].contains(&run.exit_code))
        {
            let title = merge.title(at);
            merge.problems.extend(run.problems.iter().map(|problem| format!("{title}: {problem}")));
            if run.problems.is_empty() && run.tests.iter().all(|test| test.status.is_green()) {
                merge.problems.push(format!("{title}: it exited with {}", run.exit_code));
            }
        }
        if !merge.problems.is_empty() || merge.tests.iter().any(|test| !test.deciding.status.is_green()) {
            merge.code = Code::TestsFailed;
        } else if !merge.tests.iter().any(Merged::has_run) {
            merge.problems.push("no test ran anywhere".to_owned());
            merge.code = Code::NothingRan;
        }
        merge
    }

    pub fn fail_if_never_run(&mut self) {
        for at in (0..self.runs.len()).filter(|at| self.runs[*at].part_of.is_some()) {
            let problem =
                "it ran only a part of what was emitted; give its folder, which says what is lacking";
            self.problems.push(format!("{}: {problem}", self.title(at)));
            self.code = Code::TestsFailed;
        }
        if !self.never_run.is_empty() {
            self.problems.push(format!("{} ran nowhere", counted(self.never_run.len(), "test")));
            self.code = Code::TestsFailed;
        }
    }

    pub fn compare_with(&mut self, baseline: &'a [Results]) {
        let before: BTreeMap<&Label, Merged> =
            by_label(baseline).into_iter().map(|test| (&test.deciding.label, test)).collect();
        let was = |test: &Merged| before.get(&test.deciding.label).map(|before| before.deciding.status);
        let having = |has: &dyn Fn(&Merged) -> bool| {
            self.tests.iter().filter(|test| has(test)).map(|test| &test.deciding.label).collect()
        };
        let fails =
            having(&|test| test.deciding.status.is_trouble() && !was(test).is_some_and(Status::is_trouble));
        let passes = having(&|test| {
            test.deciding.status.is_pass() && test.has_run_whole() && !was(test).is_some_and(Status::is_pass)
        });
        let running: BTreeSet<&Label> =
            self.tests.iter().filter(|test| test.has_run_whole()).map(|test| &test.deciding.label).collect();
        let stopped = before
            .iter()
            .filter(|(label, test)| test.has_run_whole() && !running.contains(*label))
            .map(|(label, _)| *label);
        self.changes = vec![
            (Change::Fails, fails),
            (Change::Passes, passes),
            (Change::StoppedRunning, stopped.collect()),
        ];
    }

    fn check_lanes(&mut self, given: &[String]) {
        let declared =
            self.runs.iter().filter(|run| run.lane.is_some() && given.is_empty()).flat_map(|run| &run.lanes);
        let wanted: BTreeSet<&String> = declared.chain(given).collect();
        let missing =
            wanted.into_iter().filter(|lane| self.runs.iter().all(|run| run.lane.as_ref() != Some(lane)));
        self.problems.extend(missing.map(|lane| format!("the results of the lane {lane} are missing")));
    }

    fn check_revisions(&mut self) {
        let revisions: BTreeMap<&str, usize> = self
            .runs
            .iter()
            .enumerate()
            .map(|(at, run)| (run.revision.as_deref().unwrap_or("an unknown one"), at))
            .collect();
        if revisions.len() > 1 {
            let each: Vec<String> =
                revisions.iter().map(|(revision, at)| format!("{revision} ({})", self.title(*at))).collect();
            self.problems.push(format!("the results are of mixed revisions: {}", each.join(", ")));
        }
    }

    /// What a run is called in a report.
    pub fn title(&self, run: usize) -> String {
        self.runs[run].title().unwrap_or_else(|| format!("run {}", run + 1))
    }

    pub fn count(&self, status: Status) -> usize {
        self.tests.iter().filter(|test| test.deciding.status == status).count()
    }

    /// The command that runs a test again, less its label.
    pub fn command(&self, run: usize) -> String {
        let (flags, variables): (Vec<&str>, _) =
            self.runs[run].flags.iter().map(String::as_str).partition(|word| word.starts_with('-'));
        let start = if variables.is_empty() { &[][..] } else { &["env"] };
        words::join([start, &variables, &["rulegen", "run"], &flags].concat())
    }

    /// A results file with each test once, from which the runs can be read again.
    pub fn results(&self) -> Results {
        let mut merged = Results::empty();
        (merged.exit_code, merged.problems) = (self.code as u8, self.problems.clone());
        merged.revision = self
            .runs
            .first()
            .and_then(|run| run.revision.clone())
            .filter(|first| self.runs.iter().all(|run| run.revision.as_ref() == Some(first)));
        merged.tests = self.brief_outcomes();
        merged.runs = self.runs.to_vec();
        merged
    }

    /// The deciding outcome of each test, without its evidence.
    pub fn brief_outcomes(&self) -> Vec<Outcome> {
        self.tests
            .iter()
            .map(|test| Outcome { output: None, cases: Vec::new(), ..test.deciding.clone() })
            .collect()
    }
}

fn problems_of_shards(shards: &[&Results]) -> Vec<String> {
    let counts: BTreeSet<usize> = shards.iter().filter_map(|run| Some(run.shard?.count)).collect();
    let present: BTreeSet<usize> = shards.iter().filter_map(|run| Some(run.shard?.index)).collect();
    let count = counts.first().copied().unwrap_or(0);
    if counts.len() > 1 {
        return vec!["the shards do not agree on how many they are".to_owned()];
    } else if shards.iter().any(|run| run.dealt != shards[0].dealt) {
        return vec!["the shards were dealt from different selections, so tests may be lacking".to_owned()];
    } else if present.len() < count {
        let missing = (1..=count).filter(|index| !present.contains(index));
        return missing
            .take(20)
            .map(|index| format!("the results of shard {index}/{count} are missing"))
            .collect();
    }
    let Some(promises) = &shards[0].promises else { return Vec::new() };
    let outcomes = shards.iter().flat_map(|run| run.tests.iter().chain(&run.helpers)).cloned().collect();
    let mut record = Record { outcomes, ..Record::default() };
    let problems = judge::untested(&record, &Promises { min_passed: 0, ..promises.clone() });
    // A filtered test has reached its device, but it is not a whole test that has passed.
    record.outcomes.retain(|outcome| !outcome.filtered);
    let count = Promises { min_passed: promises.min_passed, ..Promises::default() };
    [problems, judge::untested(&record, &count)].concat()
}

fn why_not_run(outcome: &Outcome) -> &str {
    if outcome.has_run() { "only the cases that a filter selects have run" } else { &outcome.reason }
}

fn never_run<'a>(runs: &'a [Results], tests: &[Merged<'a>]) -> Vec<(&'a Label, String)> {
    let reasons = |test: &Merged| {
        Vec::from_iter(test.all.iter().map(|(_, outcome)| why_not_run(outcome)).collect::<BTreeSet<_>>())
            .join("; ")
    };
    let idle = tests
        .iter()
        .filter(|test| !test.has_run_whole() && test.all.iter().all(|(_, outcome)| !outcome.excluded));
    let mut found: BTreeMap<&Label, String> =
        idle.map(|test| (&test.deciding.label, reasons(test))).collect();
    let unselected = runs
        .iter()
        .flat_map(|run| &run.left_out)
        .filter(|label| tests.binary_search_by_key(label, |test| &test.deciding.label).is_err());
    found.extend(unselected.map(|label| (label, "every run's filters leave it out".to_owned())));
    found.into_iter().collect()
}
