//! The state of a run, and its loop.
//!
//! An action is admitted (`admission`), each of its tasks gets its fixtures (`fixtures`), is placed
//! and launched (`launch`), and is judged when it ends (`landing`, `checks`).

mod admission;
mod checks;
mod fixtures;
mod landing;
mod launch;
mod reuse;
mod voyage;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::jobs::Jobs;
use super::pool::{Pool, most_workers};
use super::resources::Resources;
use super::scheduler::{Demand, Grant, Scheduler};
use super::tally::{Tally, Task};
use super::{History, Options};
use crate::cache::Keys;
use crate::device::{Device, Machine, Needs};
use crate::event::{Attempt, Event, Fault, Outcome, Record};
use crate::judge::Judge;
use crate::plan::{Action, ActionId, Plan};
use crate::probe::Prober;
use crate::process::{self, Signals};
use crate::remote::Remote;
use crate::spec::{Conduct, Status};
use fixtures::{Fixtures, InstanceId};

/// How often a lease that another process holds is tried again.
const RETRY: Duration = Duration::from_millis(10);
const INTERRUPTED: &str = "the run was interrupted";

pub struct Run<'a> {
    pub plan: &'a Plan,
    pub prober: &'a Prober,
    /// What `prober` found for the drivers that the actions need.
    pub machine: &'a Machine,
    pub options: &'a Options,
    pub history: &'a History,
    /// The way to the fleet of `options`.
    pub remote: Option<&'a Remote>,
}

/// An action that is going to run.
struct Open {
    demand: Demand,
    tally: Tally,
    /// How many genrules it still waits for, and its reference.
    blockers: usize,
    dependents: Vec<ActionId>,
}

/// What waits for a job slot.
enum Item {
    Task(Task),
    SetUp(InstanceId),
    TearDown(InstanceId),
}

/// A job that a worker has.
struct Flight {
    item: Item,
    grant: Grant,
    /// The devices that it runs on.
    places: Vec<usize>,
    needs: Option<Arc<Needs>>,
    stem: PathBuf,
    /// The actions that have shared a device with it.
    neighbours: Vec<ActionId>,
    /// Once the job has been judged: that, and the device whose health is being checked.
    checking: Option<(Attempt, usize)>,
}

/// How a task ends.
#[derive(Clone)]
struct Settlement {
    status: Status,
    reason: String,
    log: Option<PathBuf>,
    fault: Option<Fault>,
}

struct Session<'a> {
    run: &'a Run<'a>,
    report: &'a mut dyn FnMut(&Event),
    open: FxHashMap<ActionId, Open>,
    scheduler: Scheduler<Item>,
    resources: Resources,
    fixtures: Fixtures,
    pool: Pool<'a, Flight>,
    jobs: Jobs<'a>,
    judge: Judge,
    record: Record,
    /// Why nothing more is started, but for teardowns.
    stopped: Option<&'static str>,
    /// After a second interrupt, not even those are.
    abandoned: bool,
    /// Since when each action has been refused a lease, until that has been reported.
    waiting: FxHashMap<ActionId, Option<Instant>>,
    /// The devices that await a health check, and what failed on each.
    suspects: FxHashMap<usize, ActionId>,
    /// The outcomes of the tests that others are compared with.
    references: FxHashMap<ActionId, Outcome>,
    /// Only with `--cache`.
    keys: Option<Keys<'a>>,
    /// The actions that have nothing more to wait for, and have not begun.
    ready: Vec<ActionId>,
    /// Those that have run, each with its place in the record.
    attempted: Vec<(ActionId, usize)>,
    /// The actions that share no copy of an input, since one that they had was written to.
    own_copies: FxHashSet<ActionId>,
}

/// Runs `roots`, and the genrules and fixtures of those that can run here.
pub fn execute(run: &Run, roots: &[ActionId], report: &mut dyn FnMut(&Event)) -> Result<Record> {
    let Run { plan, machine, options, prober, .. } = *run;
    let conducts: Vec<Conduct> =
        plan.actions.iter().map(|action| Conduct::of(action.tags())).collect::<Result<_>>()?;
    let host_memory =
        if conducts.iter().any(|conduct| conduct.memory > 0) { process::memory_limit() } else { 0 };
    let groups = conducts.into_iter().flat_map(|conduct| conduct.groups).collect();
    let resources = Resources::new(machine, prober.inventory.is_some(), groups, options.retired.clone())?;
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    let here = machine.devices.iter().filter(|device| device.site == 0).count();
    let slots = options.jobs.unwrap_or_else(|| cores().max(here + 1)).min(most_workers()?);
    let pools =
        std::iter::repeat_n(options.in_flight, options.fleet.as_ref().map_or(0, |fleet| fleet.sites()));
    let setup = &options.setup;
    let mut session = Session {
        run,
        report,
        open: FxHashMap::default(),
        scheduler: Scheduler::new(
            [slots].into_iter().chain(pools).collect(),
            host_memory,
            &resources.memories,
            options.tests_per_device,
        ),
        resources,
        fixtures: Fixtures::default(),
        pool: Pool::new(setup, plan, run.remote)?,
        jobs: Jobs { options, prober, pinning: plan.setting.drivers.pinning() },
        judge: Judge::new(vec![setup.generated.clone(), setup.root.clone()]),
        record: Record::default(),
        // It came during the probes, whose findings then mean nothing.
        stopped: Signals::interrupt_has_come().then_some(INTERRUPTED),
        abandoned: false,
        waiting: FxHashMap::default(),
        suspects: FxHashMap::default(),
        references: FxHashMap::default(),
        keys: options.cache.as_ref().map(|store| {
            let settings = format!("{:?}", (&options.timeouts_s, options.run_excluded, setup.max_log_size));
            Keys::new(plan, machine, setup, store, settings, &options.inherited, &options.reports)
        }),
        ready: Vec::new(),
        attempted: Vec::new(),
        own_copies: FxHashSet::default(),
    };
    session.record.interrupted = session.stopped.is_some();
    let devices: Vec<&Device> = machine.devices.iter().collect();
    (session.report)(&Event::Begun {
        tests: roots.len(),
        jobs: if machine.has_fleet { options.in_flight } else { slots },
        devices: &devices,
    });
    session.decide_all(roots);
    session.drive()?;
    session.record.interrupted |= Signals::interrupt_has_come();
    session.blame_failed_teardowns();
    session.keep_passes();
    session.record.outcomes.sort_by(|a, b| a.label.cmp(&b.label));
    Ok(session.record)
}

impl Item {
    fn action(&self, fixtures: &Fixtures) -> ActionId {
        match self {
            Item::Task(task) => task.action,
            Item::SetUp(instance) | Item::TearDown(instance) => fixtures[*instance].action,
        }
    }
}

impl Settlement {
    fn new(status: Status, reason: impl Into<String>) -> Settlement {
        Settlement { status, reason: reason.into(), log: None, fault: None }
    }
}

impl<'a> Session<'a> {
    fn drive(&mut self) -> Result<()> {
        loop {
            while self.begin_the_ready() || self.drop_the_hopeless() || self.admit_a_group(false) {}
            self.start_what_can()?;
            let refused = self.resources.leases.end_round();
            if self.pool.is_idle() && !refused {
                if self.scheduler.is_empty() && !self.fixtures.has_groups_waiting() {
                    return Ok(());
                }
                self.get_unstuck();
                continue;
            }
            let news = self.pool.wait(refused.then_some(RETRY))?;
            for _ in 0..news.interrupts {
                if std::mem::replace(&mut self.record.interrupted, true) {
                    self.abandoned = true;
                    self.pool.abandon();
                }
                self.stop(INTERRUPTED);
            }
            for (flight, ending) in news.ended {
                self.land(flight, ending)?;
            }
        }
    }

    fn stop(&mut self, reason: &'static str) {
        self.stopped.get_or_insert(reason);
        self.pool.cancel(|flight| !matches!(flight.item, Item::TearDown(_)));
    }

    /// Ends what waits and will never start. Returns whether there was any.
    fn drop_the_hopeless(&mut self) -> bool {
        let (items, settlement) = if let Some(reason) = self.stopped {
            let abandoned = self.abandoned;
            let items = self.scheduler.take_out(|item| abandoned || !matches!(item, Item::TearDown(_)));
            (items, Settlement::new(Status::Cancelled, reason))
        } else if let Some(retired) = self.record.retired.last() {
            let reason = format!("too few devices are left since {} was retired", retired.device);
            (
                self.scheduler.stranded(),
                Settlement { fault: Some(Fault::Machine), ..Settlement::new(Status::Error, reason) },
            )
        } else {
            return false;
        };
        let any = !items.is_empty();
        items.into_iter().for_each(|item| self.give_up(item, &settlement));
        any
    }

    /// Nothing runs and nothing can start, so what waits needs a device that a fixture's server
    /// keeps. The rest of that fixture's users must go first.
    fn get_unstuck(&mut self) {
        if !self.drop_the_hopeless() && !self.admit_a_group(true) && !self.lend_devices() {
            let settlement =
                Settlement::new(Status::Error, "the devices that it needs are kept by a fixture's server");
            let items = self.scheduler.take_out(|_| true);
            items.into_iter().for_each(|item| self.give_up(item, &settlement));
        }
    }

    /// Moves the set-ups that wait for a device to those of their tasks' servers.
    fn lend_devices(&mut self) -> bool {
        let mut lent = Vec::new();
        for item in self.scheduler.take_out(|item| matches!(item, Item::SetUp(_))) {
            if let Item::SetUp(id) = item {
                lent.push(self.fixtures.find_lender(id));
                self.requeue_set_up(id);
            }
        }
        lent.contains(&true)
    }

    fn give_up(&mut self, item: Item, settlement: &Settlement) {
        match item {
            Item::Task(task) => self.settle(task, settlement.clone()),
            Item::SetUp(instance) => self.fail_fixture(instance, settlement.clone()),
            Item::TearDown(instance) => self.remove_fixture(instance),
        }
    }

    fn action(&self, id: ActionId) -> &'a Action {
        &self.run.plan.actions[id]
    }

    fn open_mut(&mut self, id: ActionId) -> &mut Open {
        self.open.get_mut(&id).expect("an action is open until its last task ends")
    }

    fn finish(&mut self, outcome: Outcome) {
        (self.report)(&Event::Finished(&outcome));
        self.record.outcomes.push(outcome);
    }
}
