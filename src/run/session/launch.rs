//! Gets what waits its job slots, devices and leases, and hands it to a worker.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Flight, Item, Session};
use crate::device::Device;
use crate::event::Event;
use crate::plan::ActionId;
use crate::run::jobs::Placement;
use crate::run::scheduler::Grant;
use crate::run::tally::Task;
use crate::spec::Stage;

/// A shorter wait is not worth a word.
const NOTABLE_WAIT: Duration = Duration::from_millis(250);

impl<'a> Session<'a> {
    pub(super) fn start_what_can(&mut self) -> Result<()> {
        loop {
            let (mut failure, mut refused) = (None, Vec::new());
            let (leases, fixtures) = (&mut self.resources.leases, &self.fixtures);
            let next = self.scheduler.next(|item, demand, options| {
                match leases.take(options, demand.count, &demand.locks) {
                    Ok(Ok(taken)) => Some(taken),
                    Ok(Err(held)) => {
                        refused.push((item.action(fixtures), held));
                        None
                    }
                    Err(error) => {
                        failure = Some(error);
                        None
                    }
                }
            });
            failure.map_or(Ok(()), Err)?;
            refused.into_iter().for_each(|(action, held)| self.note_wait(action, &held));
            let Some((item, grant)) = next else { return Ok(()) };
            let sick = |at: &usize| Some((*at, self.resources.retired_elsewhere(*at)?));
            let Some((device, retirement)) = grant.devices().iter().find_map(sick) else {
                self.launch(item, grant)?;
                continue;
            };
            self.scheduler.retire(device);
            self.record.retired.push(retirement);
            self.release(&grant);
            match item {
                Item::Task(task) => self.enqueue(task),
                Item::SetUp(id) | Item::TearDown(id) => self.requeue_set_up(id),
            }
        }
    }

    fn note_wait(&mut self, action: ActionId, held: &[usize]) {
        let since = self.waiting.entry(action).or_insert_with(|| Some(Instant::now()));
        if since.take_if(|since| since.elapsed() >= NOTABLE_WAIT).is_some() {
            for &at in held {
                let Some(holder) = self.resources.leases.holder(at) else { continue };
                let (label, resource) = (&self.action(action).label, &self.resources.names[at]);
                (self.report)(&Event::Waiting { label, resource, holder: &holder });
            }
        }
    }

    /// The devices that a job runs on: those of its grant, or those that a fixture's server keeps.
    fn places_of(&self, item: &Item, grant: &Grant) -> Vec<usize> {
        let (needs, kept) = match item {
            Item::Task(task) if task.stage != Stage::Test => return Vec::new(),
            Item::Task(task) if grant.site > 0 => return self.open[&task.action].demand.candidates.clone(),
            Item::SetUp(id) | Item::TearDown(id) if grant.site > 0 => {
                return self.fixtures[*id]
                    .remote
                    .iter()
                    .flat_map(|demand| demand.candidates.clone())
                    .collect();
            }
            Item::Task(task) => (self.action(task.action).needs(), self.fixtures.kept_by(&task.fixtures)),
            Item::SetUp(id) => (
                self.fixture(self.fixtures[*id].action).setup.needs.as_ref(),
                self.fixtures.kept_by(&self.fixtures.hosts_of(*id)),
            ),
            Item::TearDown(id) => {
                (self.fixture(self.fixtures[*id].action).setup.needs.as_ref(), self.fixtures.kept_by(&[*id]))
            }
        };
        let count = needs.map_or(0, |needs| needs.count);
        kept.map_or(grant, |(kept, _)| kept).devices().iter().copied().take(count).collect()
    }

    pub(super) fn devices_at(&self, places: &[usize]) -> Vec<&'a Device> {
        places.iter().map(|at| &self.run.machine.devices[*at]).collect()
    }

    /// The devices whose facts decide what applies to an item. For a compile step, which has none,
    /// that is one like all that the test can get.
    pub(super) fn deciding_devices(&self, item: &Item, places: &[usize]) -> Vec<&'a Device> {
        match item {
            Item::Task(task) if task.stage == Stage::Compile => {
                let candidates = &self.open[&task.action].demand.candidates;
                self.devices_at(&candidates[..candidates.len().min(1)])
            }
            Item::Task(Task { checking: Some(checking), .. }) => self.facts_of(&checking.attempt),
            _ => self.devices_at(places),
        }
    }

    fn launch(&mut self, item: Item, grant: Grant) -> Result<()> {
        let id = item.action(&self.fixtures);
        let action = self.action(id);
        self.resources.leases.sign(&grant.resources, action.label.as_str());
        let mut neighbours = Vec::new();
        let shares =
            |other: &&mut Flight| other.grant.devices().iter().any(|at| grant.devices().contains(at));
        for other in self.pool.running().filter(shares) {
            other.neighbours.push(id);
            neighbours.push(other.item.action(&self.fixtures));
        }
        let places = self.places_of(&item, &grant);
        let used = grant.resources.iter().chain(places.iter().filter(|at| !grant.resources.contains(at)));
        let placement = |fixtures: &[usize]| Placement {
            devices: self.devices_at(&places),
            deciding: self.deciding_devices(&item, &places),
            leases: used.clone().flat_map(|at| self.resources.keys[*at].clone()).collect(),
            fixtures: if grant.site > 0 {
                self.remote_env_of(fixtures)
            } else {
                self.fixtures.env_of(fixtures)
            },
            shared_fixtures: self.folders_to_copy(fixtures),
            own_copies: self.own_copies.contains(&id),
        };
        let mut job = match &item {
            Item::Task(task) => {
                self.jobs.task(action, task, &self.open[&id].tally, placement(&task.fixtures))
            }
            Item::SetUp(instance) => {
                let (uses, folder) = (&self.fixtures[*instance].uses, self.folder_of(*instance));
                std::fs::create_dir_all(folder.join("out"))?;
                self.jobs.fixture(action, false, &folder, placement(uses))
            }
            Item::TearDown(instance) => {
                let all = [&self.fixtures[*instance].uses[..], &[*instance]].concat();
                self.jobs.fixture(action, true, &self.folder_of(*instance), placement(&all))
            }
        };
        job.voyage = self.voyage(&item, grant.site, places.len(), placement);
        let server = if let Item::TearDown(id) = item { self.fixtures.server_of(id).take() } else { None };
        let needs = action.needs().cloned();
        let devices: Vec<String> = places.iter().map(|at| self.resources.names[*at].clone()).collect();
        (self.report)(&Event::Started { ticket: grant.ticket, label: &action.label, devices: &devices });
        let flight =
            Flight { item, grant, places, needs, stem: job.stem.clone(), neighbours, checking: None };
        self.pool.submit(server, job, flight)
    }

    pub(super) fn release(&mut self, grant: &Grant) {
        self.scheduler.release(grant);
        self.resources.leases.give_back(&grant.resources);
    }
}
