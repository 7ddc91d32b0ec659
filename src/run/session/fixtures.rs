//! The lives of fixtures: made when the first task needs one, and removed when the last has ended.
//!
//! Tasks that use the same shared fixtures form a group, and only a few groups are under way at a
//! time. That keeps the number of live fixtures small, however many a run has.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use rustix::process::Pid;

use super::admission::demand_for;
use super::{Item, Session, Settlement};
use crate::device::Decision;
use crate::event::{Attempt, Event};
use crate::file;
use crate::plan::{ActionId, Fixture, fixture_variable};
use crate::run::scheduler::{Demand, Grant};
use crate::run::tally::Task;
use crate::spec::Status;

pub type InstanceId = usize;

#[derive(Default)]
pub struct Fixtures {
    instances: Vec<Instance>,
    shared: FxHashMap<ActionId, InstanceId>,
    /// A set-up that has failed is not tried again.
    failed: FxHashMap<ActionId, Settlement>,
    /// By their shared fixtures, and a number of its own for a task that also has fresh ones.
    waiting: BTreeMap<(Vec<ActionId>, usize), Vec<Task>>,
    /// For each group that is under way, how many of its tasks have not ended.
    active: FxHashMap<usize, usize>,
    numbers: usize,
    failed_teardowns: Vec<(ActionId, Settlement)>,
}

#[derive(Default)]
pub struct Instance {
    pub action: ActionId,
    state: State,
    /// The instances of the fixtures that this one uses.
    pub uses: Vec<InstanceId>,
    /// Where on the fleet it is made, if it is, and whether that left processes running.
    pub remote: Option<Demand>,
    pub lingered: bool,
    /// The tasks that have it or are still to get it, and the live instances that use it.
    users: usize,
    /// How many tasks of the run use it.
    all_users: usize,
    /// The devices on which a server of its could serve its tests.
    suitable: Vec<usize>,
    /// The server on whose devices its set-up runs, since there are no others.
    pub lender: Option<InstanceId>,
    last_user: ActionId,
    pub waiters: Vec<Task>,
    /// What its users get: its folder, and the variables that its set-up wrote.
    env: BTreeMap<String, String>,
    /// The worker under which the set-up left processes running.
    pub server: Option<Pid>,
    /// The devices that those keep, and the lock by which its users take turns on them.
    pub kept: Option<(Grant, usize)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Unmade,
    Queued,
    /// Its set-up has ended, well or not.
    Made,
}

impl std::ops::Index<InstanceId> for Fixtures {
    type Output = Instance;

    fn index(&self, id: InstanceId) -> &Instance {
        &self.instances[id]
    }
}

impl Fixtures {
    pub fn has_groups_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// The variables that `instances` give their users.
    pub fn env_of(&self, instances: &[InstanceId]) -> BTreeMap<String, String> {
        instances.iter().flat_map(|id| self[*id].env.clone()).collect()
    }

    pub fn kept_by(&self, instances: &[InstanceId]) -> Option<&(Grant, usize)> {
        instances.iter().find_map(|id| self[*id].kept.as_ref())
    }

    /// The instances on whose servers' devices a set-up would run.
    pub fn hosts_of(&self, id: InstanceId) -> Vec<InstanceId> {
        self[id].uses.iter().copied().chain(self[id].lender).collect()
    }

    /// Has a set-up borrow from a server that one of its waiting tasks holds. Returns whether it newly does.
    pub fn find_lender(&mut self, id: InstanceId) -> bool {
        let mut held = self[id].waiters.iter().flat_map(|task| &task.fixtures);
        let lender = held.find(|held| self[**held].kept.is_some()).copied();
        std::mem::replace(&mut self.instances[id].lender, lender).is_none() && lender.is_some()
    }

    pub fn note_lingering(&mut self, id: InstanceId) {
        self.instances[id].lingered = true;
    }

    pub fn server_of(&mut self, id: InstanceId) -> &mut Option<Pid> {
        &mut self.instances[id].server
    }

    fn add(&mut self, action: ActionId) -> InstanceId {
        self.instances.push(Instance { action, ..Instance::default() });
        self.instances.len() - 1
    }
}

/// Keeps the devices that are also in `wanted`, if at least `fewest` are.
fn narrow(devices: &mut Vec<usize>, wanted: &[usize], fewest: usize) {
    if devices.iter().filter(|at| wanted.contains(at)).count() >= fewest {
        devices.retain(|at| wanted.contains(at));
    }
}

impl<'a> Session<'a> {
    pub(super) fn fixture(&self, id: ActionId) -> &'a Fixture {
        self.action(id).fixture().expect("a plan's fixtures have been checked")
    }

    pub(super) fn is_shared(&self, id: ActionId) -> bool {
        self.fixture(id).cache && !self.run.options.no_fixture_cache
    }

    /// The folder `out` that a set-up fills, and the file `env` beside it, are in this one.
    pub(super) fn folder_of(&self, id: InstanceId) -> PathBuf {
        self.run.options.setup.scratch.join(format!("fixture{}-{id}", std::process::id()))
    }

    /// Every user is counted before any starts, so that a shared fixture is made only once.
    pub(super) fn count_fixture_users(&mut self, test: ActionId, tasks: usize, candidates: &[usize]) {
        for &fixture in self.action(test).fixtures() {
            if self.is_shared(fixture) {
                let id =
                    self.fixtures.shared.get(&fixture).copied().unwrap_or_else(|| self.fixtures.add(fixture));
                self.fixtures.shared.insert(fixture, id);
                let instance = &mut self.fixtures.instances[id];
                (instance.users, instance.all_users) = (instance.users + tasks, instance.all_users + tasks);
                if instance.suitable.is_empty() {
                    instance.suitable = candidates.to_vec();
                }
                narrow(&mut instance.suitable, candidates, 1);
            }
        }
    }

    pub(super) fn await_admission(&mut self, task: Task) {
        let all = self.action(task.action).fixtures();
        let mut shared: Vec<ActionId> = all.iter().copied().filter(|id| self.is_shared(*id)).collect();
        // Groups go in this order, so the fixture with the most values, and the fewest users, is the soonest done with.
        shared.sort_by_key(|id| self.fixtures[self.fixtures.shared[id]].all_users);
        self.fixtures.numbers += 1;
        let own = if shared.len() < all.len() { self.fixtures.numbers } else { 0 };
        self.fixtures.waiting.entry((shared, own)).or_default().push(task);
    }

    /// Lets the next group begin, if that makes no new fixture or few groups are under way.
    pub(super) fn admit_a_group(&mut self, anyway: bool) -> bool {
        let Some(((shared, own), tasks)) = self.fixtures.waiting.first_key_value() else { return false };
        let is_begun = |id: &ActionId| self.fixtures[self.fixtures.shared[id]].state != State::Unmade;
        let demand = &self.open[&tasks[0].action].demand;
        let most = self.scheduler.slots(demand.site).min(if demand.count > 0 {
            demand.candidates.len() + 1
        } else {
            usize::MAX
        });
        let is_free = (*own == 0 && shared.iter().all(is_begun)) || self.stopped.is_some();
        if !anyway && !is_free && self.fixtures.active.len() >= most {
            return false;
        }
        let tasks = self.fixtures.waiting.pop_first().map(|(_, tasks)| tasks).unwrap_or_default();
        self.fixtures.numbers += 1;
        let group = self.fixtures.numbers;
        self.fixtures.active.insert(group, tasks.len());
        tasks.into_iter().for_each(|task| self.restart(Task { group: Some(group), ..task }));
        true
    }

    /// Gets the task its next fixture, until it has all and can be queued.
    pub(super) fn gather_fixtures(&mut self, mut task: Task) {
        let all = self.action(task.action).fixtures();
        for &fixture in &all[task.fixtures.len()..] {
            if let Some(reason) = self.stopped {
                return self.settle(task, Settlement::new(Status::Cancelled, reason));
            } else if let Some(settlement) = all.iter().find_map(|id| self.fixtures.failed.get(id)) {
                return self.settle(task, settlement.clone());
            }
            let id = self.fixtures.shared.get(&fixture).copied().unwrap_or_else(|| {
                let id = self.fixtures.add(fixture);
                let instance = &mut self.fixtures.instances[id];
                (instance.users, instance.suitable) = (1, self.open[&task.action].demand.candidates.clone());
                id
            });
            task.fixtures.push(id);
            let state = self.fixtures[id].state;
            if state != State::Made {
                let is_used = |held: &InstanceId| {
                    self.action(fixture).fixtures().contains(&self.fixtures[*held].action)
                };
                let uses = task.fixtures.iter().copied().filter(is_used).collect();
                self.fixtures.instances[id].waiters.push(task);
                if state == State::Unmade {
                    self.queue_set_up(id, uses);
                }
                return;
            }
        }
        self.enqueue(task);
    }

    fn queue_set_up(&mut self, id: InstanceId, uses: Vec<InstanceId>) {
        uses.iter().for_each(|used| self.fixtures.instances[*used].users += 1);
        let instance = &mut self.fixtures.instances[id];
        (instance.state, instance.uses) = (State::Queued, uses);
        if self.reuse_fixture(id) && self.read_env(id).is_ok() {
            self.fixtures.instances[id].state = State::Made;
            return self.wake_waiters(id);
        }
        self.requeue_set_up(id);
    }

    fn wake_waiters(&mut self, id: InstanceId) {
        let waiters = std::mem::take(&mut self.fixtures.instances[id].waiters);
        waiters.into_iter().for_each(|task| self.gather_fixtures(task));
    }

    pub(super) fn requeue_set_up(&mut self, id: InstanceId) {
        let needs = self.fixture(self.fixtures[id].action).setup.needs.as_deref();
        let is_remote = self.sets_up_remotely(id);
        let mut candidates = match needs.map(|needs| self.run.machine.decide_at(needs, is_remote)) {
            Some(Decision::Run(candidates)) => candidates,
            _ => Vec::new(),
        };
        let hosts = self.fixtures.hosts_of(id);
        if self.fixtures.kept_by(&hosts).is_none() {
            narrow(&mut candidates, &self.fixtures[id].suitable, needs.map_or(0, |needs| needs.count));
        }
        let mut demand = Demand { alone: true, ..demand_for(needs, candidates) };
        if is_remote {
            demand = self.on_the_fleet(demand);
            self.fixtures.instances[id].remote = Some(demand.clone());
        }
        match self.on_servers_devices(demand, &hosts) {
            Ok(demand) => self.scheduler.push(&demand, u64::MAX - 1, Item::SetUp(id)),
            Err(settlement) => self.fail_fixture(id, settlement),
        }
    }

    /// What uses a server that keeps devices runs on those, in turn. If it waited for others, two
    /// steps could each keep one and wait for ever.
    pub(super) fn on_servers_devices(
        &self,
        mut demand: Demand,
        uses: &[InstanceId],
    ) -> Result<Demand, Settlement> {
        let Some((grant, turn)) = self.fixtures.kept_by(uses).filter(|_| demand.count > 0) else {
            return Ok(demand);
        };
        if grant.devices < demand.count || !grant.devices().iter().all(|at| demand.candidates.contains(at)) {
            return Err(Settlement::new(
                Status::Error,
                "it must run on the devices of its fixture's server, which do not meet its needs",
            ));
        }
        demand.locks.push(*turn);
        Ok(Demand { count: 0, candidates: Vec::new(), memory: None, ..demand })
    }

    pub(super) fn set_up_ended(&mut self, id: InstanceId, mut grant: Grant, attempt: Attempt) {
        if self.fixtures[id].server.is_some() && grant.devices > 0 {
            self.scheduler.release_slots(&mut grant);
            self.scheduler.add_lock();
            self.fixtures.instances[id].kept = Some((grant, self.resources.add_private_lock()));
        } else {
            self.release(&grant);
        }
        // A server on borrowed devices needs their lease to last.
        if let Some(lender) = self.fixtures[id].lender.filter(|_| self.fixtures[id].server.is_some()) {
            self.fixtures.instances[lender].users += 1;
            self.fixtures.instances[id].uses.push(lender);
        }
        self.fixtures.instances[id].state = State::Made;
        let label = &self.action(self.fixtures[id].action).label;
        let (status, reason) = match (attempt.status, self.read_env(id)) {
            (Status::Passed, Ok(())) => {
                self.keep_fixture(id);
                return self.wake_waiters(id);
            }
            (Status::Cancelled, _) => (Status::Cancelled, attempt.reason),
            (Status::Skipped, _) => (Status::Skipped, format!("the fixture {label} {}", attempt.reason)),
            (Status::Passed, Err(error)) => (Status::Error, format!("the fixture {label} failed: {error:#}")),
            _ => (Status::Error, format!("the fixture {label} failed: {}", attempt.reason)),
        };
        self.fail_fixture(id, Settlement { log: attempt.log, ..Settlement::new(status, reason) });
    }

    fn read_env(&mut self, id: InstanceId) -> Result<()> {
        let (folder, name) = (self.folder_of(id), self.action(self.fixtures[id].action).label.name());
        let env = &mut self.fixtures.instances[id].env;
        env.insert(fixture_variable(name), folder.join("out").to_string_lossy().into_owned());
        let text =
            if folder.join("env").exists() { file::read_text(&folder.join("env"))? } else { String::new() };
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            let variable = line.split_once('=').filter(|(name, _)| !name.is_empty() && !name.contains(' '));
            let (name, value) =
                variable.with_context(|| format!("{line:?} in RULEGEN_FIXTURE_ENV is not NAME=VALUE"))?;
            env.insert(name.to_owned(), value.to_owned());
        }
        Ok(())
    }

    pub(super) fn fail_fixture(&mut self, id: InstanceId, settlement: Settlement) {
        let instance = &mut self.fixtures.instances[id];
        self.fixtures.failed.insert(instance.action, settlement.clone());
        std::mem::take(&mut instance.waiters)
            .into_iter()
            .for_each(|task| self.settle(task, settlement.clone()));
    }

    /// A retry gets fresh fixtures again. It stays a user of the shared ones.
    pub(super) fn leave_fresh_fixtures(&mut self, task: &mut Task) {
        for id in std::mem::take(&mut task.fixtures) {
            if !self.is_shared(self.fixtures[id].action) {
                self.leave(id, task.action);
            }
        }
    }

    pub(super) fn leave_fixtures(&mut self, task: &mut Task) {
        self.leave_fresh_fixtures(task);
        for fixture in self.action(task.action).fixtures() {
            if let Some(&id) = self.fixtures.shared.get(fixture) {
                self.leave(id, task.action);
            }
        }
        if let Some(group) = task.group
            && let Some(left) = self.fixtures.active.get_mut(&group)
        {
            *left -= 1;
            if *left == 0 {
                self.fixtures.active.remove(&group);
            }
        }
    }

    fn leave(&mut self, id: InstanceId, test: ActionId) {
        let instance = &mut self.fixtures.instances[id];
        (instance.users, instance.last_user) = (instance.users - 1, test);
        // A remote server has ended with its set-up, and its process ids may be others' by now.
        let is_up = instance.state == State::Made && !instance.lingered;
        if instance.users > 0 {
            return;
        } else if is_up && self.fixture(self.fixtures[id].action).teardown.is_some() {
            let demand = self.fixtures[id].remote.clone().unwrap_or_else(|| demand_for(None, Vec::new()));
            return self.scheduler.push(&demand, u64::MAX, Item::TearDown(id));
        }
        self.remove_fixture(id);
    }

    pub(super) fn teardown_ended(&mut self, id: InstanceId, attempt: Attempt) {
        let Instance { action, last_user, .. } = self.fixtures[id];
        // After a failed set-up, a teardown may well find nothing to take down.
        if attempt.status.is_trouble() && !self.fixtures.failed.contains_key(&action) {
            let reason = format!("the teardown of {} failed: {}", self.action(action).label, attempt.reason);
            (self.report)(&Event::TeardownFailed { reason: &reason, log: attempt.log.as_deref() });
            self.fixtures
                .failed_teardowns
                .push((last_user, Settlement { log: attempt.log, ..Settlement::new(Status::Error, reason) }));
        }
        self.remove_fixture(id);
    }

    pub(super) fn remove_fixture(&mut self, id: InstanceId) {
        let instance = &mut self.fixtures.instances[id];
        let (server, kept, test) = (instance.server.take(), instance.kept.take(), instance.last_user);
        let uses = std::mem::take(&mut instance.uses);
        server.into_iter().for_each(|server| self.pool.dismiss(server));
        kept.into_iter().for_each(|(grant, _)| self.release(&grant));
        let _ = file::remove(&self.folder_of(id));
        uses.into_iter().for_each(|used| self.leave(used, test));
    }

    /// As in pytest, a failed teardown is an error of the last test that used the fixture.
    pub(super) fn blame_failed_teardowns(&mut self) {
        for (test, Settlement { status, reason, log, .. }) in
            std::mem::take(&mut self.fixtures.failed_teardowns)
        {
            let label = &self.action(test).label;
            let mut outcomes = self.record.outcomes.iter_mut();
            if let Some(outcome) =
                outcomes.find(|outcome| outcome.label == *label && !outcome.status.is_trouble())
            {
                (outcome.status, outcome.reason, outcome.log) = (status, reason, log);
            }
        }
    }
}
