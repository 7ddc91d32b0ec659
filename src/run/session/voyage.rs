//! Chooses the pool for what runs on the fleet, and says what has to go with it.

use super::fixtures::InstanceId;
use super::{Item, Session, Settlement};
use crate::device::{Needs, Pinning};
use crate::exec::{Escort, Voyage};
use crate::run::jobs::Placement;
use crate::run::scheduler::Demand;
use crate::spec::{Conduct, Status};

impl Session<'_> {
    /// `demand` for the first pool that has enough of its candidates. Those that stay are its devices.
    pub(super) fn on_the_fleet(&self, demand: Demand) -> Demand {
        let Some(fleet) = &self.run.options.fleet else { return demand };
        let site_of = |at: &usize| self.run.machine.devices[*at].site;
        let mut pools = demand.candidates.chunk_by(|a, b| site_of(a) == site_of(b));
        let candidates = pools.find_map(|pool| pool.get(..demand.count)).unwrap_or_default().to_vec();
        let site = candidates.first().map_or(fleet.cpu_site(), site_of);
        Demand { site, slots: 1, host_memory: 0, count: 0, candidates, memory: None, ..demand }
    }

    /// A fixture's server must be where its test is, and so must all that uses the server.
    fn needs_escort(&self, id: InstanceId) -> bool {
        let mut all = self.fixtures[id].uses.iter().chain([&id]).map(|id| &self.fixtures[*id]);
        all.any(|instance| instance.server.is_some() || instance.lingered)
    }

    /// Refuses a remote task whose fixture's server needs devices that its own worker does not have.
    pub(super) fn check_escorts(
        &self,
        demand: Demand,
        fixtures: &[InstanceId],
    ) -> Result<Demand, Settlement> {
        let fits = |own: &Demand| own.site == demand.site && own.candidates.len() <= demand.candidates.len();
        let is_astray =
            |id: &InstanceId| self.needs_escort(*id) && !self.fixtures[*id].remote.as_ref().is_none_or(fits);
        if fixtures.iter().any(is_astray) {
            return Err(Settlement::new(
                Status::Error,
                "its fixture's server needs devices that its own worker would not have",
            ));
        }
        Ok(demand)
    }

    /// `placement` puts a step on the item's own devices.
    pub(super) fn voyage<'p>(
        &self,
        item: &Item,
        site: usize,
        count: usize,
        placement: impl Fn(&[InstanceId]) -> Placement<'p>,
    ) -> Option<Box<Voyage>> {
        let options = self.run.options;
        let pool = options.fleet.as_ref().filter(|_| site > 0)?.pool(site);
        let masks = self
            .jobs
            .pinning
            .env(&Needs::no_device(), &[])
            .into_keys()
            .filter(|name| count > 0 && Pinning::is_mask(name))
            .collect();
        let mut voyage = Voyage { properties: pool.properties_for(count), masks, ..Voyage::default() };
        let fixtures = match item {
            Item::Task(task) => {
                let action = self.action(task.action);
                let test = action.test()?;
                voyage.folders.extend(test.compile.as_ref().map(|_| self.jobs.compiled_folder(action, task)));
                // Whoever asks for another attempt, or for several runs, wants to see them.
                let may_cache = options.cache.is_some()
                    && task.attempts == 0
                    && self.open[&task.action].tally.runs == 1
                    && test.tags.iter().all(|tag| &**tag != "no-remote-cache")
                    && Conduct::of(&test.tags).is_ok_and(|conduct| !conduct.never_cached);
                voyage.cache = pool.identity().filter(|_| may_cache);
                &task.fixtures
            }
            Item::SetUp(id) => {
                voyage.makes = Some(self.folder_of(*id));
                &self.fixtures[*id].uses
            }
            Item::TearDown(id) => {
                voyage.folders.push(self.folder_of(*id));
                &self.fixtures[*id].uses
            }
        };
        voyage.folders.extend(fixtures.iter().map(|id| self.folder_of(*id)));
        for &id in fixtures.iter().filter(|id| self.needs_escort(**id)) {
            let (instance, folder) = (&self.fixtures[id], self.folder_of(id));
            let job = |teardown: bool| {
                let fixtures = [&instance.uses[..], &[id][..usize::from(teardown)]].concat();
                self.jobs.fixture(self.action(instance.action), teardown, &folder, placement(&fixtures))
            };
            let teardown = self.fixture(instance.action).teardown.as_ref().map(|_| job(true));
            voyage.escorts.push(Escort { set_up: job(false), teardown, folder });
        }
        Some(Box::new(voyage))
    }

    /// The variables that fixtures give a remote job. An escort writes its own on the worker.
    pub(super) fn remote_env_of(&self, fixtures: &[InstanceId]) -> crate::plan::Variables {
        let own = |id: &InstanceId| {
            let mut env = self.fixtures.env_of(&[*id]);
            env.retain(|name, _| !self.needs_escort(*id) || name.starts_with("RULEGEN_FIXTURE_"));
            env
        };
        fixtures.iter().flat_map(own).collect()
    }

    /// A set-up that needs devices goes where its first test does.
    pub(super) fn sets_up_remotely(&self, id: InstanceId) -> bool {
        let first = self.fixtures[id].waiters.first().and_then(|task| self.open.get(&task.action));
        self.fixture(self.fixtures[id].action).setup.device_needs().is_some()
            && first.is_some_and(|open| open.demand.site > 0)
    }
}
