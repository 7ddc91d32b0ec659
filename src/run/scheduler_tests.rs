//! The scheduler on a fake clock.

use super::*;

const LOCKS: usize = 2;
const HOST_MEMORY: u64 = 10;

struct Simulation {
    scheduler: Scheduler<usize>,
    slots: usize,
    memories: Vec<Option<u64>>,
    tests_per_device: Option<usize>,
    tasks: Vec<(Demand, u64)>,
    starts: Vec<Option<u64>>,
    running: Vec<(u64, usize, Grant)>,
    now: u64,
}

impl Simulation {
    fn new(slots: usize, devices: &[Option<u64>], tests_per_device: Option<usize>) -> Simulation {
        let memories = [devices, &[None; LOCKS]].concat();
        let scheduler = Scheduler::new(vec![slots], HOST_MEMORY, &memories, tests_per_device);
        Simulation {
            scheduler,
            slots,
            memories,
            tests_per_device,
            tasks: vec![],
            starts: vec![],
            running: vec![],
            now: 0,
        }
    }

    fn add(&mut self, demand: Demand, duration: u64) -> usize {
        self.scheduler.push(&demand, duration, self.tasks.len());
        self.tasks.push((demand, duration));
        self.starts.push(None);
        self.tasks.len() - 1
    }

    /// Starts what can start, and moves the clock to the next ending. Returns whether there was one.
    fn tick(&mut self) -> bool {
        let lease = |_: &usize, demand: &Demand, options: &[usize]| {
            Some([&options[..demand.count], &demand.locks].concat())
        };
        while let Some((task, grant)) = self.scheduler.next(lease) {
            assert_eq!(self.starts[task].replace(self.now), None, "started twice");
            self.running.push((self.now + self.tasks[task].1, task, grant));
            self.check();
        }
        self.running.sort_by_key(|(end, ..)| Reverse(*end));
        let Some((end, _, grant)) = self.running.pop() else { return false };
        self.now = end;
        self.scheduler.release(&grant);
        true
    }

    fn check(&self) {
        let demands = || self.running.iter().map(|(_, task, grant)| (&self.tasks[*task].0, grant));
        assert!(demands().map(|(demand, _)| demand.slots.min(self.slots)).sum::<usize>() <= self.slots);
        assert!(demands().map(|(demand, _)| demand.host_memory.min(HOST_MEMORY)).sum::<u64>() <= HOST_MEMORY);
        assert!(self.running.len() == 1 || demands().all(|(demand, _)| !demand.exclusive));
        for (demand, grant) in demands() {
            let devices: std::collections::BTreeSet<_> = grant.devices().iter().collect();
            assert_eq!(devices.len(), demand.count);
            assert!(devices.iter().all(|device| demand.candidates.contains(device)));
        }
        for (at, memory) in self.memories.iter().enumerate() {
            let users: Vec<&Demand> =
                demands().filter(|(_, g)| g.resources.contains(&at)).map(|(d, _)| d).collect();
            if users.len() > 1 {
                assert!(at < self.memories.len() - LOCKS, "a lock is shared");
                assert!(users.iter().all(|user| !user.alone));
                assert!(
                    users.iter().filter_map(|user| user.memory).sum::<u64>() <= memory.unwrap_or(u64::MAX)
                );
                match self.tests_per_device {
                    Some(most) => assert!(users.len() <= most),
                    None => assert!(memory.is_some() && users.iter().all(|user| user.memory.is_some())),
                }
            }
        }
    }
}

fn on(count: usize, devices: usize) -> Demand {
    Demand { slots: 1, count, candidates: (0..devices).collect(), ..Demand::default() }
}

fn random_machine(random: &mut fastrand::Rng) -> (Simulation, usize) {
    let devices: Vec<_> =
        (0..random.usize(1..=5)).map(|_| random.choice([None, Some(8), Some(16)]).unwrap()).collect();
    let sharing = random.choice([None, None, Some(1), Some(3)]).unwrap();
    (Simulation::new(random.usize(1..=8), &devices, sharing), devices.len())
}

fn random_demand(random: &mut fastrand::Rng, devices: usize) -> Demand {
    let candidates: Vec<usize> = (0..devices).filter(|_| random.u8(..4) > 0).collect();
    Demand {
        site: 0,
        slots: random.choice([1, 1, 1, 2, 9]).unwrap(),
        host_memory: random.choice([0, 0, 0, 3, 6, 20]).unwrap(),
        exclusive: random.u8(..20) == 0,
        count: random.usize(0..=candidates.len()),
        candidates,
        memory: random.bool().then(|| random.u64(1..=8)),
        alone: random.u8(..8) == 0,
        locks: (devices..devices + LOCKS).filter(|_| random.u8(..8) == 0).collect(),
    }
}

#[test]
fn nothing_is_overbooked_and_everything_runs() {
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut simulation, devices) = random_machine(&mut random);
        let mut to_come = 40;
        loop {
            let arriving = random.usize(0..=to_come.min(10));
            to_come -= arriving;
            for _ in 0..arriving {
                simulation.add(random_demand(&mut random, devices), random.u64(1..20));
            }
            if !simulation.tick() && to_come == 0 {
                break;
            }
        }
        assert!(simulation.starts.iter().all(Option::is_some), "deadlock with seed {seed}");
    }
}

#[test]
fn an_endless_supply_of_small_tasks_does_not_starve_a_large_one() {
    const LONGEST: u64 = 10;
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut simulation, devices) = random_machine(&mut random);
        if devices == 1 {
            continue;
        }
        let count = random.usize(2..=devices);
        let mut large = None;
        for round in 0..200 {
            for _ in 0..3 {
                let small = Demand {
                    memory: random.bool().then(|| random.u64(1..=4)),
                    ..on(random.usize(..2), devices)
                };
                simulation.add(small, random.u64(1..=LONGEST));
            }
            simulation.tick();
            if round == 20 {
                large = Some((simulation.add(Demand { slots: 2, ..on(count, devices) }, 1), simulation.now));
            }
        }
        // It waits for the tasks on its devices, and then at most for those in its job slots.
        let (task, arrival) = large.unwrap();
        let start = simulation.starts[task].unwrap_or(u64::MAX);
        assert!(start <= arrival + 2 * LONGEST, "seed {seed}: arrived at {arrival}, started at {start}");
    }
}

#[test]
fn a_task_that_needs_devices_and_a_lock_is_not_starved_of_either() {
    let mut simulation = Simulation::new(6, &[None; 2], None);
    for _ in 0..20 {
        simulation.add(on(1, 2), 3);
        simulation.add(Demand { locks: vec![2], ..on(0, 0) }, 2);
    }
    simulation.tick();
    let large = simulation.add(Demand { locks: vec![2], ..on(2, 2) }, 1);
    while simulation.tick() {}
    assert_eq!(simulation.starts[large], Some(3));
}

#[test]
fn a_task_that_waits_for_a_device_holds_no_slot() {
    let mut simulation = Simulation::new(2, &[None], None);
    for _ in 0..3 {
        simulation.add(on(1, 1), 10);
    }
    let on_cpu = [(); 3].map(|()| simulation.add(on(0, 0), 1));
    while simulation.tick() {}
    assert_eq!(on_cpu.map(|task| simulation.starts[task].unwrap()), [0, 1, 2]);
}

#[test]
fn long_tasks_start_first_and_spare_devices_stay_busy() {
    let mut simulation = Simulation::new(8, &[None; 4], None);
    for (count, duration) in [(1, 1), (1, 1), (1, 8), (3, 5), (3, 5)] {
        simulation.add(on(count, 4), duration);
    }
    while simulation.tick() {}
    assert_eq!(simulation.starts, [8, 9, 0, 0, 5].map(Some));
    assert_eq!(simulation.now, 10);
}
