//! Decides which task starts next, and on which devices. It does no I/O and has no clock.
//!
//! A task gets its job slots and all of its resources together or not at all, so one that waits
//! holds nothing. Tasks with equal demands share a queue, so thousands that wait for one GPU cost
//! no more to pass over than one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Demand {
    /// Whose job slots it takes: 0 is this machine, and any other a remote pool.
    pub site: usize,
    pub slots: usize,
    /// Bytes of this machine's memory.
    pub host_memory: u64,
    /// Takes every slot, and starts only when nothing else can.
    pub exclusive: bool,
    /// Any `count` of the `candidates`.
    pub count: usize,
    pub candidates: Vec<usize>,
    /// Bytes on each device.
    pub memory: Option<u64>,
    /// Shares its devices with nobody, whatever it declares.
    pub alone: bool,
    /// Resources that it needs all of, and to itself.
    pub locks: Vec<usize>,
}

#[derive(Debug)]
pub struct Grant {
    /// Counts up from 1.
    pub ticket: usize,
    /// The devices, and then the locks.
    pub resources: Vec<usize>,
    pub devices: usize,
    pub site: usize,
    slots: usize,
    host_memory: u64,
}

pub struct Scheduler<T> {
    /// These two are by site.
    slots: Vec<usize>,
    free_slots: Vec<usize>,
    host_memory: u64,
    free_host_memory: u64,
    tests_per_device: Option<usize>,
    resources: Vec<Resource>,
    queues: Vec<Queue<T>>,
    queue_of: FxHashMap<Demand, usize>,
    arrivals: usize,
    tickets: usize,
}

/// The longest first, and then by arrival.
type Place = (Reverse<u64>, usize);

struct Queue<T> {
    demand: Demand,
    tasks: BTreeMap<Place, T>,
}

#[derive(Default)]
struct Resource {
    memory: Option<u64>,
    tenants: Vec<Tenant>,
    /// Takes no new tenant for now.
    closed: bool,
    retired: bool,
}

struct Tenant {
    ticket: usize,
    memory: Option<u64>,
    alone: bool,
}

impl<T> Scheduler<T> {
    /// There is one resource for each entry of `memories`.
    pub fn new(
        slots: Vec<usize>,
        host_memory: u64,
        memories: &[Option<u64>],
        tests_per_device: Option<usize>,
    ) -> Scheduler<T> {
        Scheduler {
            free_slots: slots.clone(),
            slots,
            host_memory,
            free_host_memory: host_memory,
            tests_per_device,
            resources: memories.iter().map(|&memory| Resource { memory, ..Resource::default() }).collect(),
            queues: Vec::new(),
            queue_of: FxHashMap::default(),
            arrivals: 0,
            tickets: 0,
        }
    }

    /// `length` is how long the task is expected to take, in any one unit.
    pub fn push(&mut self, demand: &Demand, length: u64, task: T) {
        let at = self.queue_of.get(demand).copied().unwrap_or_else(|| {
            self.queue_of.insert(demand.clone(), self.queues.len());
            self.queues.push(Queue { demand: demand.clone(), tasks: BTreeMap::new() });
            self.queues.len() - 1
        });
        self.arrivals += 1;
        self.queues[at].tasks.insert((Reverse(length), self.arrivals), task);
    }

    /// The next task that can start. Other processes have a say too: `lease` is offered the
    /// devices that the task could have here, best first, and returns the resources that it got.
    pub fn next(
        &mut self,
        mut lease: impl FnMut(&T, &Demand, &[usize]) -> Option<Vec<usize>>,
    ) -> Option<(T, Grant)> {
        // Many-device tasks go first, while all is free. Then those on one, to keep devices busy.
        let rank = |(at, Queue { demand, tasks }): (usize, &Queue<T>)| {
            let (length, arrival) = *tasks.keys().next()?;
            Some((demand.exclusive, Reverse(demand.count), length, Reverse(demand.slots), arrival, at))
        };
        let mut order: Vec<_> = self.queues.iter().enumerate().filter_map(rank).collect();
        order.sort_unstable();
        let mut reserved = vec![false; self.resources.len()];
        let mut full = vec![false; self.slots.len()];
        let mut lacks_memory = false;
        for (.., at) in order {
            let Queue { demand, tasks } = &self.queues[at];
            if full[demand.site] {
                continue;
            }
            let open = |at: &usize| !reserved[*at] && self.admits(&self.resources[*at], demand);
            let mut options: Vec<usize> = demand.candidates.iter().copied().filter(open).collect();
            let unlocked =
                demand.locks.iter().all(|at| !reserved[*at] && self.resources[*at].tenants.is_empty());
            if options.len() >= demand.count && unlocked {
                let all = self.slots[demand.site];
                let slots = if demand.exclusive { all } else { demand.slots.min(all) };
                if slots > self.free_slots[demand.site] {
                    // Smaller tasks would take the slots as fast as they come free.
                    full[demand.site] = true;
                    continue;
                }
                // The same holds for memory, but tasks that ask for none can go on.
                lacks_memory |= demand.host_memory.min(self.host_memory) > self.free_host_memory;
                if lacks_memory && demand.host_memory > 0 {
                    continue;
                }
                options.sort_by_key(|at| self.resources[*at].tenants.len());
                if let Some(resources) = lease(tasks.values().next()?, demand, &options) {
                    return self.start(at, resources, slots);
                }
            }
            // Devices are not kept idle for a task that still waits for a lock.
            if unlocked {
                self.reserve(demand, &mut reserved);
            }
            demand.locks.iter().for_each(|at| reserved[*at] = true);
        }
        None
    }

    fn admits(&self, resource: &Resource, demand: &Demand) -> bool {
        let tenants = &resource.tenants;
        if resource.retired || resource.closed || tenants.is_empty() {
            return !resource.retired && !resource.closed;
        }
        let sizes = || tenants.iter().map(|tenant| tenant.memory).chain([demand.memory]);
        let fits = resource.memory.map(|all| sizes().flatten().map(u128::from).sum::<u128>() <= all.into());
        !demand.alone
            && !tenants.iter().any(|tenant| tenant.alone)
            && match self.tests_per_device {
                Some(most) => tenants.len() < most && fits != Some(false),
                None => sizes().all(|size| size.is_some()) && fits == Some(true),
            }
    }

    /// Keeps later tasks off the devices that a waiting one will get, so that it is not starved.
    /// Those are the last of the first `count` to come free, if tasks end in the order they began;
    /// a device that is free sooner can do other work meanwhile.
    fn reserve(&self, demand: &Demand, reserved: &mut [bool]) {
        let usable = |at: &usize| !reserved[*at] && !self.resources[*at].retired;
        let busy_until =
            |at: usize| (self.resources[at].tenants.last().map_or(0, |tenant| tenant.ticket), at);
        let mut devices: Vec<_> = demand.candidates.iter().copied().filter(usable).map(busy_until).collect();
        devices.sort_unstable();
        let ready = devices.iter().take(demand.count).next_back().map_or(0, |(ticket, _)| *ticket);
        for (_, at) in devices.iter().rev().filter(|(ticket, _)| *ticket <= ready).take(demand.count) {
            reserved[*at] = true;
        }
    }

    fn start(&mut self, queue: usize, resources: Vec<usize>, slots: usize) -> Option<(T, Grant)> {
        let Queue { demand, tasks } = &mut self.queues[queue];
        let (_, task) = tasks.pop_first()?;
        self.tickets += 1;
        self.free_slots[demand.site] -= slots;
        let host_memory = demand.host_memory.min(self.host_memory);
        self.free_host_memory -= host_memory;
        for at in &resources {
            let tenant = Tenant { ticket: self.tickets, memory: demand.memory, alone: demand.alone };
            self.resources[*at].tenants.push(tenant);
        }
        Some((
            task,
            Grant {
                ticket: self.tickets,
                resources,
                devices: demand.count,
                site: demand.site,
                slots,
                host_memory,
            },
        ))
    }

    pub fn release(&mut self, grant: &Grant) {
        self.free_slots[grant.site] += grant.slots;
        self.free_host_memory += grant.host_memory;
        for at in &grant.resources {
            self.resources[*at].tenants.retain(|tenant| tenant.ticket != grant.ticket);
        }
    }

    /// Gives back the job slots and the memory, and keeps the resources.
    pub fn release_slots(&mut self, grant: &mut Grant) {
        self.free_slots[grant.site] += std::mem::take(&mut grant.slots);
        self.free_host_memory += std::mem::take(&mut grant.host_memory);
    }

    pub fn set_closed(&mut self, device: usize, closed: bool) {
        self.resources[device].closed = closed;
    }

    pub fn tenants(&self, device: usize) -> usize {
        self.resources[device].tenants.len()
    }

    pub fn slots(&self, site: usize) -> usize {
        self.slots[site]
    }

    /// Returns whether the device was still in service.
    pub fn retire(&mut self, device: usize) -> bool {
        !std::mem::replace(&mut self.resources[device].retired, true)
    }

    /// Takes out the tasks for which too few devices are left.
    pub fn stranded(&mut self) -> Vec<T> {
        let resources = &self.resources;
        let left = |demand: &Demand| demand.candidates.iter().filter(|at| !resources[**at].retired).count();
        let hopeless = self.queues.iter_mut().filter(|queue| left(&queue.demand) < queue.demand.count);
        hopeless.flat_map(|queue| std::mem::take(&mut queue.tasks).into_values()).collect()
    }

    pub fn take_out(&mut self, wanted: impl Fn(&T) -> bool) -> Vec<T> {
        let queues = self.queues.iter_mut();
        queues
            .flat_map(|queue| queue.tasks.extract_if(.., |_, task| wanted(task)).map(|(_, task)| task))
            .collect()
    }

    /// One more resource, which has the next number.
    pub fn add_lock(&mut self) {
        self.resources.push(Resource::default());
    }

    pub fn is_empty(&self) -> bool {
        self.queues.iter().all(|queue| queue.tasks.is_empty())
    }
}

impl Grant {
    pub fn devices(&self) -> &[usize] {
        &self.resources[..self.devices]
    }
}

#[cfg(test)]
#[path = "scheduler_tests.rs"]
mod tests;
