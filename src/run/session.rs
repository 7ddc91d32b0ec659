//! The loop of a run, which owns its state.

use std::time::{Duration, Instant};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::jobs::Jobs;
use super::pool::Pool;
use super::resources::Resources;
use super::scheduler::{Demand, Grant, Scheduler};
use super::tally::{Tally, Task};
use super::{History, Options, count_for};
use crate::device::{Decision, Device, Machine, Needs};
use crate::event::{Attempt, Ending, Event, Fault, Outcome, Record, Retirement};
use crate::judge::{self, Judge};
use crate::plan::{ActionId, Plan};
use crate::probe::Prober;
use crate::process::Exit;
use crate::spec::{Conduct, Status};

/// How often a lease that another process holds is tried again.
const RETRY: Duration = Duration::from_millis(10);
/// A shorter wait is not worth a word.
const NOTABLE_WAIT: Duration = Duration::from_millis(250);
const FLAKY_ATTEMPTS: u32 = 3;

pub struct Run<'a> {
    pub plan: &'a Plan,
    pub prober: &'a Prober,
    /// What `prober` found for the drivers that the actions need.
    pub machine: &'a Machine,
    pub options: &'a Options,
    pub history: &'a History,
}

/// An action that is going to run.
struct Open {
    demand: Demand,
    tally: Tally,
    /// How many genrules it still waits for.
    blockers: usize,
    dependents: Vec<ActionId>,
}

/// A job that a worker has.
struct Flight {
    task: Task,
    grant: Grant,
    /// The actions that have shared a device with it.
    neighbours: Vec<ActionId>,
    /// Once the attempt has been judged: that, and the device whose health is being checked.
    checking: Option<(Attempt, usize)>,
}

struct Session<'a> {
    run: &'a Run<'a>,
    report: &'a mut dyn FnMut(&Event),
    open: FxHashMap<ActionId, Open>,
    scheduler: Scheduler<Task>,
    resources: Resources,
    pool: Pool<'a, Flight>,
    jobs: Jobs<'a>,
    judge: Judge,
    record: Record,
    /// Why nothing more is started.
    stopped: Option<&'static str>,
    /// Since when each action has been refused a lease, until that has been reported.
    waiting: FxHashMap<ActionId, Option<Instant>>,
}

/// Runs `roots`, and before them the genrules that those which can run here need.
pub fn execute(run: &Run, roots: &[ActionId], report: &mut dyn FnMut(&Event)) -> Result<Record> {
    let Run { plan, machine, options, prober, .. } = *run;
    let tags = |id: &ActionId| plan.actions[*id].test().map_or(&[][..], |test| &test.tags);
    let conducts: Vec<Conduct> = roots.iter().map(|id| Conduct::of(tags(id))).collect::<Result<_>>()?;
    let groups = conducts.iter().flat_map(|conduct| conduct.groups.clone()).collect();
    let resources = Resources::new(machine, groups, options.retired.clone())?;
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    let slots = options.jobs.unwrap_or_else(|| cores().max(machine.devices.len() + 1));
    let setup = &options.setup;
    let mut session = Session {
        run,
        report,
        open: FxHashMap::default(),
        scheduler: Scheduler::new(slots, &resources.memories, options.tests_per_device),
        resources,
        pool: Pool::new(setup, &plan.file_sets)?,
        jobs: Jobs { options, prober, pinning: plan.setting.drivers.pinning() },
        judge: Judge::new(vec![setup.generated.clone(), setup.root.clone()]),
        record: Record::default(),
        stopped: None,
        waiting: FxHashMap::default(),
    };
    let devices: Vec<&Device> = machine.devices.iter().collect();
    (session.report)(&Event::Begun { tests: roots.len(), jobs: slots, devices: &devices });
    session.decide(roots, conducts);
    session.drive()?;
    session.record.outcomes.sort_by(|a, b| a.label.cmp(&b.label));
    Ok(session.record)
}

impl<'a> Session<'a> {
    fn decide(&mut self, roots: &[ActionId], conducts: Vec<Conduct>) {
        let Run { plan, machine, .. } = *self.run;
        let mut decisions: FxHashMap<&Needs, Decision> = FxHashMap::default();
        for (&id, conduct) in roots.iter().zip(conducts) {
            let action = &plan.actions[id];
            let locks = conduct.groups.iter().map(|group| self.resources.group(group)).collect();
            let mut demand =
                Demand { slots: conduct.slots, exclusive: conduct.exclusive, locks, ..Demand::default() };
            if let Some(needs) = action.test().and_then(|test| test.needs.as_deref()) {
                match decisions.entry(needs).or_insert_with(|| machine.decide(needs)).clone() {
                    Decision::Run(candidates) => {
                        demand = Demand {
                            candidates,
                            count: needs.count,
                            memory: needs.memory.map(|m| m.0),
                            ..demand
                        };
                    }
                    Decision::Skip(reason) => {
                        self.finish(Outcome::unattempted(action, Status::Skipped, reason));
                        continue;
                    }
                    Decision::Broken(reason) => {
                        let outcome = Outcome::unattempted(action, Status::Error, reason);
                        self.finish(Outcome { fault: Some(Fault::Machine), ..outcome });
                        continue;
                    }
                }
            }
            self.admit(id, demand);
        }
    }

    fn admit(&mut self, id: ActionId, demand: Demand) {
        let Run { plan, options, .. } = *self.run;
        let action = &plan.actions[id];
        let tally = match action.test() {
            None => Tally::new(action, 1, 1),
            Some(test) => {
                let attempts = count_for(&options.attempts, &action.label);
                let attempts = attempts.unwrap_or(if test.flaky { FLAKY_ATTEMPTS } else { 1 });
                Tally::new(action, count_for(&options.runs, &action.label).unwrap_or(1), attempts)
            }
        };
        self.open.insert(id, Open { demand, tally, blockers: action.after.len(), dependents: Vec::new() });
        for &before in &action.after {
            if !self.open.contains_key(&before) {
                self.admit(before, Demand { slots: 1, ..Demand::default() });
            }
            self.open_mut(before).dependents.push(id);
        }
        if action.after.is_empty() {
            self.enqueue_all(id);
        }
    }

    fn open_mut(&mut self, id: ActionId) -> &mut Open {
        self.open.get_mut(&id).expect("an action is open until its last task ends")
    }

    fn enqueue_all(&mut self, action: ActionId) {
        let Tally { runs, shards, .. } = self.open[&action].tally;
        for (run, shard) in (0..runs).flat_map(|run| (0..shards).map(move |shard| (run, shard))) {
            self.enqueue(Task { action, run, shard, ..Task::default() });
        }
    }

    fn enqueue(&mut self, task: Task) {
        let action = &self.run.plan.actions[task.action];
        // Tests wait for a genrule, so it goes first. An unknown test is as long as its size says.
        let length = action
            .test()
            .map_or(u64::MAX, |test| self.run.history.millis(&action.label).unwrap_or(test.size as u64));
        let demand = &self.open[&task.action].demand;
        match task.crowded_by {
            Some(_) => self.scheduler.push(&Demand { alone: true, ..demand.clone() }, length, task),
            None => self.scheduler.push(demand, length, task),
        }
    }

    fn drive(&mut self) -> Result<()> {
        loop {
            self.start_what_can()?;
            self.drop_the_hopeless();
            let refused = self.resources.leases.end_round();
            if self.pool.is_idle() && self.scheduler.is_empty() {
                return Ok(());
            }
            let news = self.pool.wait((refused || self.pool.is_idle()).then_some(RETRY));
            for _ in 0..news.interrupts {
                if std::mem::replace(&mut self.record.interrupted, true) {
                    self.pool.abandon();
                }
                self.stop("the run was interrupted");
            }
            for (flight, ending) in news.ended {
                self.land(flight, ending)?;
            }
        }
    }

    fn stop(&mut self, reason: &'static str) {
        self.stopped.get_or_insert(reason);
        self.pool.cancel();
    }

    fn drop_the_hopeless(&mut self) {
        if let Some(reason) = self.stopped {
            for task in self.scheduler.drain() {
                self.settle(&task, Status::Cancelled, reason.to_owned());
            }
        } else if let Some(Retirement { device, .. }) = self.record.retired.last().cloned() {
            for task in self.scheduler.stranded() {
                self.open_mut(task.action).tally.blame(Fault::Machine);
                self.settle(
                    &task,
                    Status::Error,
                    format!("too few devices are left since {device} was retired"),
                );
            }
        }
    }

    fn start_what_can(&mut self) -> Result<()> {
        while self.stopped.is_none() {
            let (mut failure, mut refused) = (None, Vec::new());
            let leases = &mut self.resources.leases;
            let next = self.scheduler.next(|task, demand, options| {
                let taken = leases.take(options, demand.count, &demand.locks).unwrap_or_else(|error| {
                    failure = Some(error);
                    None
                });
                refused.extend(taken.is_none().then(|| (task.action, [options, &demand.locks].concat())));
                taken
            });
            failure.map_or(Ok(()), Err)?;
            refused.into_iter().for_each(|(action, wanted)| self.note_wait(action, &wanted));
            let Some((task, grant)) = next else { break };
            let sick = |at: &usize| Some((*at, self.resources.retired_elsewhere(*at)?));
            if let Some((device, retirement)) = grant.devices().iter().find_map(sick) {
                self.scheduler.retire(device);
                self.record.retired.push(retirement);
                self.release(&grant);
                self.enqueue(task);
            } else {
                self.launch(task, grant)?;
            }
        }
        Ok(())
    }

    fn note_wait(&mut self, action: ActionId, wanted: &[usize]) {
        let since = self.waiting.entry(action).or_insert_with(|| Some(Instant::now()));
        if since.take_if(|since| since.elapsed() >= NOTABLE_WAIT).is_some() {
            for &at in wanted {
                let Some(holder) = self.resources.leases.holder(at) else { continue };
                let (label, resource) = (&self.run.plan.actions[action].label, &self.resources.names[at]);
                (self.report)(&Event::Waiting { label, resource, holder: &holder });
            }
        }
    }

    fn devices(&self, grant: &Grant) -> Vec<&'a Device> {
        grant.devices().iter().map(|at| &self.run.machine.devices[*at]).collect()
    }

    fn names(&self, grant: &Grant) -> Vec<String> {
        grant.devices().iter().map(|at| self.resources.names[*at].clone()).collect()
    }

    fn launch(&mut self, task: Task, grant: Grant) -> Result<()> {
        let action = &self.run.plan.actions[task.action];
        self.resources.leases.sign(&grant.resources, action.label.as_str());
        let mut neighbours = Vec::new();
        for other in self
            .pool
            .running()
            .filter(|other| other.grant.devices().iter().any(|at| grant.devices().contains(at)))
        {
            other.neighbours.push(task.action);
            neighbours.push(other.task.action);
        }
        let leases = grant.resources.iter().map(|at| self.resources.keys[*at].clone()).collect();
        let job =
            self.jobs.attempt(action, &task, &self.open[&task.action].tally, &self.devices(&grant), leases);
        let (ticket, devices) = (grant.ticket, self.names(&grant));
        self.pool.submit(job, Flight { task, grant, neighbours, checking: None })?;
        (self.report)(&Event::Started { ticket, label: &action.label, devices: &devices });
        Ok(())
    }

    /// A job has ended: an attempt, or a health check that followed one.
    fn land(&mut self, mut flight: Flight, ending: Ending) -> Result<()> {
        let action = &self.run.plan.actions[flight.task.action];
        let (attempt, unchecked) = match flight.checking.take() {
            Some((attempt, at)) => {
                if self.stopped.is_none() && ending.exit != Ok(Exit::Code(0)) {
                    let how =
                        ending.exit.map_or_else(|error| format!("failed: {error}"), |exit| exit.to_string());
                    let said =
                        ending.log.as_deref().and_then(judge::last_line).map(|line| format!(": {line}"));
                    self.retire(&flight, at, format!("its health check {how}{}", said.unwrap_or_default()))?;
                }
                (attempt, at + 1)
            }
            None => {
                if ending.exit == Ok(Exit::Unkillable) {
                    (0..flight.grant.devices).try_for_each(|at| {
                        self.retire(&flight, at, format!("the test {}", Exit::Unkillable))
                    })?;
                }
                (self.judged(&flight, ending), 0)
            }
        };
        if attempt.status.is_failure() && self.stopped.is_none() && !self.was_crowded(&flight, &attempt) {
            for (at, &device) in flight.grant.devices().iter().enumerate().skip(unchecked) {
                let (tally, key) =
                    (&self.open[&flight.task.action].tally, self.resources.keys[device].clone());
                if let Some(job) = self.jobs.health_check(
                    action,
                    &flight.task,
                    tally,
                    &self.run.machine.devices[device],
                    key,
                ) {
                    return self.pool.submit(job, Flight { checking: Some((attempt, at)), ..flight });
                }
            }
        }
        self.conclude(flight, attempt);
        Ok(())
    }

    fn judged(&mut self, Flight { task, grant, .. }: &Flight, ending: Ending) -> Attempt {
        let program = self.run.plan.actions[task.action].test().map(|test| &test.program);
        let (status, reason) = match (self.judge.judge(program, &ending), self.stopped) {
            ((Status::Cancelled, _), Some(reason)) => (Status::Cancelled, reason.to_owned()),
            ((Status::Error, _), Some(reason)) if ending.exit.is_err() => {
                (Status::Cancelled, reason.to_owned())
            }
            (judged, _) => judged,
        };
        let Ending { duration_s, log, xml, outputs, .. } = ending;
        let (shard, run, attempt) = (task.shard + 1, task.run + 1, task.attempts + 1);
        Attempt {
            shard,
            run,
            attempt,
            status,
            reason,
            duration_s,
            devices: self.names(grant),
            log,
            outputs,
            xml,
        }
    }

    fn was_crowded(&self, flight: &Flight, attempt: &Attempt) -> bool {
        !flight.neighbours.is_empty()
            && attempt.status == Status::Failed
            && attempt.log.as_deref().is_some_and(judge::ran_out_of_memory)
    }

    fn retire(&mut self, flight: &Flight, at: usize, reason: String) -> Result<()> {
        let device = flight.grant.devices()[at];
        if self.scheduler.retire(device) {
            let after = self.run.plan.actions[flight.task.action].label.clone();
            let retirement = Retirement { device: self.resources.names[device].clone(), after, reason };
            self.resources.publish(device, &retirement)?;
            (self.report)(&Event::Retired(&retirement));
            self.record.retired.push(retirement);
        }
        Ok(())
    }

    fn release(&mut self, grant: &Grant) {
        self.scheduler.release(grant);
        self.resources.leases.give_back(&grant.resources);
    }

    /// Frees an attempt's devices, and either tries again or settles its task.
    fn conclude(&mut self, flight: Flight, attempt: Attempt) {
        let actions = &self.run.plan.actions;
        let crowded = self.was_crowded(&flight, &attempt);
        let Flight { mut task, grant, neighbours, .. } = flight;
        self.release(&grant);
        task.attempts += 1;
        if crowded {
            let others: std::collections::BTreeSet<&str> =
                neighbours.iter().map(|id| actions[*id].label.as_str()).collect();
            task.crowded_by = Some(others.into_iter().take(3).collect::<Vec<_>>().join(", "));
        }
        // The attempt that was crowded out is not counted against the test.
        let allowed = self.open[&task.action].tally.most_attempts + u32::from(task.crowded_by.is_some());
        let retried = attempt.status.is_failure() && task.attempts < allowed && self.stopped.is_none();
        let action = &actions[task.action];
        (self.report)(&Event::Ended {
            ticket: grant.ticket,
            label: &action.label,
            attempt: &attempt,
            retried,
        });
        let (status, reason, devices) = (attempt.status, attempt.reason.clone(), self.devices(&grant));
        let drivers = action.test().and_then(|test| test.needs.as_ref()).map(|needs| needs.usable_drivers());
        self.open_mut(task.action).tally.add_attempt(attempt, &devices, &drivers.unwrap_or_default());
        if retried { self.enqueue(task) } else { self.settle(&task, status, reason) }
    }

    fn settle(&mut self, task: &Task, status: Status, reason: String) {
        if self.run.options.fail_fast && !status.is_green() {
            self.stop("--fail-fast stopped the run");
        }
        let tally = &mut self.open_mut(task.action).tally;
        tally.settle(task, status, reason);
        if tally.is_complete()
            && let Some(open) = self.open.remove(&task.action)
        {
            self.close(open.tally.into_outcome(), open.dependents);
        }
    }

    fn close(&mut self, outcome: Outcome, dependents: Vec<ActionId>) {
        let failure = (!outcome.status.is_pass() && !dependents.is_empty()).then(|| outcome.clone());
        self.finish(outcome);
        for id in dependents {
            if let Some(failure) = &failure {
                let Some(open) = self.open.remove(&id) else { continue };
                self.close(Outcome::blocked(&self.run.plan.actions[id], failure), open.dependents);
            } else if let Some(open) = self.open.get_mut(&id) {
                open.blockers -= 1;
                if open.blockers == 0 {
                    self.enqueue_all(id);
                }
            }
        }
    }

    fn finish(&mut self, outcome: Outcome) {
        (self.report)(&Event::Finished(&outcome));
        self.record.outcomes.push(outcome);
    }
}
