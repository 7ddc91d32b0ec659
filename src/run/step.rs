//! One run under ninja or CTest, which is many processes that share a folder.
//!
//! `begin` empties the folder, each step leaves a record there, and the verdict reads them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::journal::Journal;
use super::{History, Options, Run, execute, ledger};
use crate::cache::Store;
use crate::device::Decision;
use crate::event::{Event, Outcome, Record};
use crate::exec::{self, Setup};
use crate::file;
use crate::plan::{Action, Ruling, Step, StepsFile};
use crate::probe::Prober;
use crate::spec::{Conduct, Status};

pub const FOLDER: &str = "rulegen-run";

pub struct StepRun {
    pub steps: StepsFile,
    /// Lasts for one run.
    pub folder: PathBuf,
    /// Lasts from run to run.
    cache: PathBuf,
    /// If there are any, the tests of other backends are skipped.
    pub backends: Vec<String>,
}

impl StepRun {
    pub fn open(path: &Path, backends: Vec<String>) -> Result<StepRun> {
        let steps = StepsFile::open(path)?;
        let (folder, cache) = (steps.folder.join(FOLDER), steps.folder.join("rulegen-cache"));

        Ok(StepRun { steps, folder, cache, backends })
    }

    pub fn results_in(emitted: &Path) -> PathBuf {
        emitted.join(FOLDER).join("results.json")
    }

    pub fn scratch_in(emitted: &Path) -> PathBuf {
        emitted.join(FOLDER).join("scratch")
    }

    /// Removes the copies of inputs, unless a step is still running.
    pub fn tidy(&self) {
        if let Ok(company) = File::open(&self.folder)
            && company.try_lock().is_ok()
        {
            exec::remove_scratch(&StepRun::scratch_in(&self.steps.folder));
        }
    }

    /// Runs the step at an offset, unless what it waits for has failed or its last success stands.
    pub fn step(&mut self, at: usize, prober: &Prober, report: &mut dyn FnMut(&Event)) -> Result<Record> {
        let step = self.steps.step(at)?;
        let journal = Journal::lock(&self.record_of(&step.action))?;
        let backend = step.action.test().and_then(|test| test.backend.as_deref());
        let is_off =
            |backend: &&str| !self.backends.is_empty() && !self.backends.iter().any(|on| on == backend);
        // A test that is compared with this one has had it run already.
        if fs::remove_file(self.record_of(&step.action).with_extension("early")).is_ok() {
            return alone(report, self.outcome_of(&step.action));
        }
        let off = backend.filter(is_off);
        journal.around(&step.action, || match off {
            Some(backend) => {
                let reason = format!("RULEGEN_BACKENDS does not name {backend}");
                alone(report, Outcome::unattempted(&step.action, Status::Skipped, reason))
            }
            None => self.attempt(&step, prober, report),
        })
    }

    /// A reference is run by whichever step first needs it.
    fn reference(&mut self, at: usize, prober: &Prober, report: &mut dyn FnMut(&Event)) -> Result<Outcome> {
        let step = self.steps.step(at)?;
        let path = self.record_of(&step.action);
        let journal = Journal::lock(&path)?;
        let known = Journal::last::<Outcome>(&path).ok();
        if known
            .as_ref()
            .is_none_or(|outcome| outcome.status == Status::Skipped && outcome.attempts.is_empty())
        {
            journal.around(&step.action, || self.attempt(&step, prober, report))?;
            known.map_or_else(|| fs::write(path.with_extension("early"), ""), |_| Ok(()))?;
        }
        Ok(self.outcome_of(&step.action))
    }

    fn attempt(&mut self, step: &Step, prober: &Prober, report: &mut dyn FnMut(&Event)) -> Result<Record> {
        let Step { action, wanted_by } = step;
        let skipped = |reason: &str| Outcome::unattempted(action, Status::Skipped, reason.to_owned());

        let (plan, mut options) = (self.steps.plan_of(action)?, self.options());
        let (root, test) = (plan.actions.len() - 1, plan.actions.last().and_then(Action::test));
        let wanted_drivers = wanted_by
            .iter()
            .chain(action.needs().map(|needs| &**needs))
            .flat_map(|needs| needs.drivers_to_probe());
        let drivers = test.map_or_else(|| wanted_drivers.collect(), |test| plan.drivers_to_probe(test));
        let machine = prober.survey(drivers.into_iter().collect());
        let can_run = |needs| matches!(machine.decide(needs), Decision::Run(_));
        let runnable = match test.map(|test| plan.ruling(test, &machine, false)) {
            Some(ruling) => matches!(ruling, Ruling::Decided(Decision::Run(_))),
            None if wanted_by.iter().any(can_run) => true,
            None => return alone(report, skipped("no test that needs it can run here")),
        };
        for before in action.after.iter().filter(|_| runnable) {
            let genrule = self.steps.step(*before)?.action;
            let genrule = self.outcome_of(&genrule);
            if !genrule.status.is_pass() {
                return alone(report, Outcome::blocked(action, &genrule));
            }
        }

        let conduct = Conduct::of(action.tags())?;
        if let Some(at) = action.test().and_then(|test| test.reference()).filter(|_| runnable) {
            let reference = self.reference(at, prober, report)?;
            if !reference.has_delivered() {
                return alone(report, Outcome::blocked(action, &reference));
            }
            options.reference = Some(reference);
        }

        let company = File::open(&self.folder)?;
        if conduct.exclusive && runnable {
            company.lock()?
        } else {
            company.lock_shared()?
        }
        let _share = runnable.then(|| ledger::enter(&self.folder.join("ledger"), &conduct)).transpose()?;
        let run = Run {
            plan: &plan,
            prober,
            machine: &machine,
            options: &options,
            history: &History::default(),
            remote: None,
        };
        execute(&run, &[root], report)
    }

    /// Where passes are kept, if the steps were emitted with `--cache`.
    pub fn store(&self) -> Option<Store> {
        self.steps
            .header
            .cache
            .then(|| Store { folder: self.cache.join("entries"), limit: Store::DEFAULT_LIMIT })
    }

    fn options(&self) -> Options {
        let header = &self.steps.header;
        let setup = Setup {
            generated: self.cache.join("bin"),
            ..Setup::new(&header.root, &self.folder, &header.setting)
        };
        let (logs, retired) = (self.folder.join("logs"), Some(self.folder.join("retired")));
        Options { setup, jobs: Some(1), logs, retired, cache: self.store(), ..Options::default() }
    }

    /// The records of the group or step at an offset, or else of every step that has run.
    pub fn collect(&mut self, at: Option<usize>) -> Result<Record> {
        let mut outcomes: Vec<Outcome> = match at {
            Some(at) => self.steps.group(at)?.iter().map(|action| self.outcome_of(action)).collect(),
            None => read_all(&self.folder.join("records"))?,
        };
        outcomes.sort_by(|a, b| a.label.cmp(&b.label));
        Ok(Record { outcomes, retired: read_all(&self.folder.join("retired"))?, interrupted: false })
    }

    fn outcome_of(&self, action: &Action) -> Outcome {
        Journal::last(&self.record_of(action)).unwrap_or_else(|error| {
            Outcome::unattempted(action, Status::Error, format!("its step left no result: {error:#}"))
        })
    }

    fn record_of(&self, action: &Action) -> PathBuf {
        self.folder.join("records").join(file_name(action))
    }
}

/// The record of a step that starts nothing.
fn alone(report: &mut dyn FnMut(&Event), outcome: Outcome) -> Result<Record> {
    report(&Event::Finished(&outcome));
    Ok(Record { outcomes: vec![outcome], ..Record::default() })
}

fn file_name(action: &Action) -> String {
    file::name_for(action.label.as_str()) + ".json"
}

fn read_all<T: serde::de::DeserializeOwned>(folder: &Path) -> Result<Vec<T>> {
    let paths = file::entries_in(folder);
    paths
        .filter(|path| path.extension().is_some_and(|e| e == "json"))
        // A step that has only just begun.
        .filter(|path| path.metadata().is_ok_and(|meta| meta.len() > 0))
        .map(|path| Journal::last(&path))
        .collect()
}
