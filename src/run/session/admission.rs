//! Decides which actions run, queues their tasks when they are ready, and closes them.

use super::{Item, Open, Run, Session, Settlement};
use crate::device::{Decision, Needs};
use crate::event::{Fault, Outcome};
use crate::exec::Setup;
use crate::filters;
use crate::plan::{ActionId, Ruling, Test};
use crate::run::count_for;
use crate::run::scheduler::Demand;
use crate::run::tally::{Tally, Task};
use crate::spec::{Conduct, Stage, Status};

const FLAKY_ATTEMPTS: u32 = 3;

/// One job slot, and of `candidates` the devices that `needs` asks for.
pub fn demand_for(needs: Option<&Needs>, candidates: Vec<usize>) -> Demand {
    let (count, memory) = needs.map_or((0, None), |needs| (needs.count, needs.memory.map(|size| size.0)));
    Demand { slots: 1, count, candidates, memory, ..Demand::default() }
}

/// `demand`, with the job slots and the memory that the action's tags ask for.
pub fn with_resources(demand: Demand, conduct: &Conduct) -> Demand {
    Demand { slots: conduct.slots(), host_memory: conduct.memory, ..demand }
}

/// Whether the command line or the caller's environment chooses among the test's cases.
fn is_filtered(test: &Test, Setup { test_filter, test_args, test_env, run_under, .. }: &Setup) -> bool {
    let inherited = test.env_inherit.iter().filter_map(|name| Some((&**name, std::env::var(&**name).ok()?)));
    let mut variables = test_env.iter().map(|(name, value)| (&**name, value.clone())).chain(inherited);
    test_filter.as_ref().is_some_and(|filter| !filter.is_empty())
        || filters::arguments_select_cases(test_args.iter().map(String::as_str))
        || run_under.as_deref().is_some_and(filters::prefix_selects_cases)
        || variables.any(|(name, value)| {
            !test.env.contains_key(name) && filters::variable_selects_cases(name, &value)
        })
}

impl Session<'_> {
    /// `roots` are in the order of the plan, so a reference that is one comes before its tests.
    pub(super) fn decide_all(&mut self, roots: &[ActionId]) {
        roots.iter().for_each(|id| self.decide(*id));
    }

    fn decide(&mut self, id: ActionId) {
        let Run { plan, machine, options, .. } = *self.run;
        let (action, test) = (self.action(id), self.action(id).test());
        let unattempted = |status, reason| Outcome::unattempted(action, status, reason);
        let ruling = test.map(|test| plan.ruling(test, machine, options.run_excluded));
        let of_genrule =
            || action.needs().map_or(Decision::Run(Vec::new()), |needs| machine.decide_at(needs, false));
        let outcome = match (self.stopped, ruling.unwrap_or_else(|| Ruling::Decided(of_genrule()))) {
            (Some(reason), _) => unattempted(Status::Cancelled, reason.to_owned()),
            (_, Ruling::Excluded(reason)) => {
                Outcome { excluded: true, ..unattempted(Status::Skipped, reason) }
            }
            (_, Ruling::Decided(Decision::Skip(reason))) => unattempted(Status::Skipped, reason),
            (_, Ruling::Undeclared(reason)) => unattempted(Status::Error, reason),
            (_, Ruling::Decided(Decision::Broken(reason))) => {
                Outcome { fault: Some(Fault::Machine), ..unattempted(Status::Error, reason) }
            }
            (_, Ruling::Decided(Decision::Run(candidates))) => {
                let conduct = Conduct::of(action.tags()).unwrap_or_default();
                let demand =
                    with_resources(demand_for(action.needs().map(|needs| &**needs), candidates), &conduct);
                let locks = conduct.groups.iter().map(|group| self.resources.group(group)).collect();
                let demand = Demand { exclusive: conduct.exclusive, locks, ..demand };
                let is_remote = test.is_some_and(|test| test.is_remote(machine));
                return self.admit(id, if is_remote { self.on_the_fleet(demand) } else { demand });
            }
        };
        self.finish(outcome);
    }

    fn admit(&mut self, id: ActionId, demand: Demand) {
        let (action, options) = (self.action(id), self.run.options);
        let mut tally = match action.test() {
            None => Tally::new(action, 1, 1),
            Some(test) => {
                let attempts = count_for(&options.attempts, &action.label);
                let attempts = attempts.unwrap_or(if test.flaky { FLAKY_ATTEMPTS } else { 1 });
                Tally::new(action, count_for(&options.runs, &action.label).unwrap_or(1), attempts)
            }
        };
        if action.test().is_some_and(|test| is_filtered(test, &options.setup)) {
            tally.mark_filtered();
        }
        self.count_fixture_users(id, tally.tasks(id).count(), &demand.candidates);
        let reference =
            action.test().and_then(|test| test.reference()).filter(|_| options.reference.is_none());
        let awaited: Vec<ActionId> = action.after.iter().copied().chain(reference).collect();
        self.open.insert(id, Open { demand, tally, blockers: awaited.len(), dependents: Vec::new() });
        for &before in &awaited {
            if !self.open.contains_key(&before) {
                // It can run here, or else this action could not.
                self.decide(before);
                if Some(before) == reference {
                    self.open_mut(before).tally.mark_helper();
                }
            }
            self.open_mut(before).dependents.push(id);
        }
        if awaited.is_empty() {
            self.ready.push(id);
        }
    }

    /// Nothing begins before all have been decided, since what is cached ends at once. Returns whether any was ready.
    pub(super) fn begin_the_ready(&mut self) -> bool {
        let ready = std::mem::take(&mut self.ready);
        ready.iter().for_each(|id| self.begin(*id));
        !ready.is_empty()
    }

    fn begin(&mut self, id: ActionId) {
        if let Some(outcome) = self.stopped.is_none().then(|| self.reuse(id)).flatten()
            && let Some(open) = self.open.remove(&id)
        {
            open.tally.tasks(id).for_each(|mut task| self.leave_fixtures(&mut task));
            return self.close(id, outcome, open.dependents);
        }
        for task in self.open[&id].tally.tasks(id) {
            if self.action(id).fixtures().is_empty() {
                self.restart(task)
            } else {
                self.await_admission(task)
            }
        }
    }

    /// Takes a task through all of its stages, from the first.
    pub(super) fn restart(&mut self, task: Task) {
        let compiles = self.action(task.action).test().is_some_and(|test| test.compile.is_some());
        self.gather_fixtures(Task { stage: if compiles { Stage::Compile } else { Stage::Test }, ..task });
    }

    /// Queues a task that has its fixtures for its next stage.
    pub(super) fn enqueue(&mut self, task: Task) {
        let action = self.action(task.action);
        // Tests wait for a genrule, so it goes first, and then what is halfway through its stages.
        // An unknown test is as long as its size says.
        let length = match action.test() {
            None => u64::MAX,
            Some(test)
                if task.stage == Stage::Check || (test.compile.is_some() && task.stage == Stage::Test) =>
            {
                u64::MAX - 1
            }
            Some(test) => self.run.history.millis(&action.label).unwrap_or(test.size as u64),
        };
        let demand = match task.stage {
            Stage::Compile | Stage::Check => Ok(demand_for(None, Vec::new())),
            Stage::Test => {
                let demand =
                    Demand { alone: task.crowded_by.is_some(), ..self.open[&task.action].demand.clone() };
                self.on_servers_devices(demand, &task.fixtures)
                    .and_then(|demand| self.check_escorts(demand, &task.fixtures))
            }
        };
        match demand {
            Ok(demand) => self.scheduler.push(&demand, length, Item::Task(task)),
            Err(settlement) => self.settle(task, settlement),
        }
    }

    /// Ends a task.
    pub(super) fn settle(&mut self, mut task: Task, Settlement { status, reason, log, fault }: Settlement) {
        self.leave_fixtures(&mut task);
        let tally = &mut self.open_mut(task.action).tally;
        tally.settle(&task, status, reason, log, fault);
        // Another shard may yet fail as it is known to.
        let mut is_trouble = status.is_trouble() && status != Status::Xpassed;
        if tally.is_complete()
            && let Some(open) = self.open.remove(&task.action)
        {
            let outcome = open.tally.into_outcome();
            is_trouble |= outcome.status.is_trouble();
            self.attempted.push((task.action, self.record.outcomes.len()));
            self.close(task.action, outcome, open.dependents);
        }
        if is_trouble && self.run.options.fail_fast {
            self.stop("--fail-fast stopped the run");
        }
    }

    fn close(&mut self, closed: ActionId, outcome: Outcome, dependents: Vec<ActionId>) {
        let failure = (!outcome.has_delivered() && !dependents.is_empty()).then(|| outcome.clone());
        if !outcome.genrule && !dependents.is_empty() {
            self.references.insert(closed, outcome.clone());
        }
        self.finish(outcome);
        for id in dependents {
            if let Some(failure) = &failure {
                let Some(open) = self.open.remove(&id) else { continue };
                open.tally.tasks(id).for_each(|mut task| self.leave_fixtures(&mut task));
                let helper = open.tally.into_outcome().helper;
                self.close(
                    id,
                    Outcome { helper, ..Outcome::blocked(self.action(id), failure) },
                    open.dependents,
                );
            } else if let Some(open) = self.open.get_mut(&id) {
                open.blockers -= 1;
                if open.blockers == 0 {
                    self.ready.push(id);
                }
            }
        }
    }
}
