//! The workers of a run, started as they are needed.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Resource};

use super::servers::Servers;
use crate::event::Ending;
use crate::exec::{Job, Sets, Setup, Worker};
use crate::plan::Plan;
use crate::process::{self, Signals};
use crate::remote::{Remote, Tether};
use rustc_hash::FxHashMap;

/// `T` is what the run remembers of a job.
pub struct Pool<'a, T> {
    setup: &'a Setup,
    plan: &'a Plan,
    idle: Vec<Worker>,
    /// With a copy of the job, until a server is known to have started that worker.
    busy: Vec<(Worker, T, Option<Job>)>,
    servers: Servers,
    remote: Option<&'a Remote>,
    /// The jobs on the fleet by their numbers, the last of those, and the file sets that any has had.
    away: FxHashMap<usize, (Tether, T)>,
    number: usize,
    shared_sets: Sets,
    /// Jobs that have ended without a worker.
    refused: Vec<(T, Ending)>,
    /// Each keeps a fixture's server alive.
    parked: Vec<Worker>,
    interrupts: &'static Signals,
    /// Children that this process had before the run, from a shell that `exec`ed it.
    strangers: Vec<Pid>,
}

pub struct News<T> {
    pub ended: Vec<(T, Ending)>,
    pub interrupts: usize,
}

/// How many the limit on open files has room for. Some must stay free: a log that cannot be opened cannot be judged.
pub fn most_workers() -> Result<usize> {
    const SPARE: usize = 12;
    const EACH: usize = 3;
    let limit =
        rustix::process::getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    let needed = std::fs::read_dir("/proc/self/fd").map_or(limit, Iterator::count) + SPARE + EACH;
    ensure!(
        limit >= needed,
        "the limit of {limit} open files is too low for this run; raise it to {needed} or more with ulimit -n"
    );
    Ok((limit - needed) / EACH + 1)
}

impl<'a, T> Pool<'a, T> {
    pub fn new(setup: &'a Setup, plan: &'a Plan, remote: Option<&'a Remote>) -> Result<Pool<'a, T>> {
        // If a worker is killed, its test becomes this process's to end.
        process::adopt_orphans()?;
        process::wake_promptly();
        let (interrupts, strangers) = (Signals::interrupts()?, process::children());
        Ok(Pool {
            setup,
            plan,
            idle: Vec::new(),
            busy: Vec::new(),
            servers: Servers::default(),
            remote,
            away: FxHashMap::default(),
            number: 0,
            shared_sets: Sets::default(),
            refused: Vec::new(),
            parked: Vec::new(),
            interrupts,
            strangers,
        })
    }

    /// With `server`, the job goes to that parked worker, and its end is the end of the server.
    pub fn submit(&mut self, server: Option<Pid>, mut job: Job, memo: T) -> Result<()> {
        if let Some(remote) = self.remote.filter(|_| job.voyage.is_some()) {
            let mut shared = |set| {
                (
                    set,
                    self.shared_sets
                        .entry(set)
                        .or_insert_with(|| self.plan.file_sets[set][..].into())
                        .clone(),
                )
            };
            job.add_sets(&mut |roots| {
                self.plan.sets_from(roots, |_| false).into_iter().map(&mut shared).collect()
            });
            self.number += 1;
            self.away.insert(self.number, (remote.submit(self.number, job), memo));
            return Ok(());
        }
        let fits =
            |worker: &Worker| worker.origin.as_ref().map(|(preload, _)| preload) == job.preload.as_ref();
        let mut found = server
            .and_then(|server| self.unpark(server))
            .or_else(|| self.idle.iter().rposition(fits).map(|at| self.idle.remove(at)));
        let mut copy = None;
        if let Some(preload) = job.preload.as_ref().filter(|_| found.is_none()) {
            // Those that have imported something else would pile up.
            if self.idle.len() > self.busy.len() + 2 {
                self.idle.remove(0);
            }
            found = self.servers.start_worker(preload, &job, self.setup);
            copy = found.is_some().then(|| job.clone());
            if let Some(ending) = self.servers.refusal(preload) {
                self.refused.push((memo, ending));
                return Ok(());
            }
        }
        let plain =
            || self.idle.iter().rposition(|worker| worker.origin.is_none()).map(|at| self.idle.remove(at));
        let mut worker = found
            .or_else(plain)
            .map_or_else(|| Worker::start(self.setup), Ok)
            .context("cannot start a worker")?;
        worker.submit(job, self.plan);
        self.busy.push((worker, memo, copy));
        Ok(())
    }

    pub fn running(&mut self) -> impl Iterator<Item = &mut T> {
        self.busy.iter_mut().map(|(_, memo, _)| memo)
    }

    pub fn is_idle(&self) -> bool {
        self.busy.is_empty() && self.refused.is_empty() && self.away.is_empty()
    }

    pub fn cancel(&self, wanted: impl Fn(&T) -> bool) {
        self.servers.kill();
        self.away.values().filter(|(_, memo)| wanted(memo)).for_each(|(tether, _)| tether.cancel());
        self.busy.iter().filter(|(_, memo, _)| wanted(memo)).for_each(|(worker, ..)| worker.cancel());
    }

    /// Ends a parked worker, and its server.
    pub fn dismiss(&mut self, server: Pid) {
        self.unpark(server).into_iter().for_each(|worker| self.bury(worker));
    }

    fn unpark(&mut self, server: Pid) -> Option<Worker> {
        let worker = self.parked.extract_if(.., |worker| worker.pid() == Some(server)).next()?;
        if worker.is_cancelled() {
            self.bury(worker);
            return None;
        }
        Some(worker)
    }

    pub fn abandon(&self) {
        self.away.values().for_each(|(tether, _)| tether.cancel());
        self.busy.iter().for_each(|(worker, ..)| worker.abandon());
    }

    /// Waits until a job ends or a signal comes, or else for `patience`.
    pub fn wait(&mut self, patience: Option<Duration>) -> Result<News<T>> {
        let mut ended = std::mem::take(&mut self.refused);
        let patience = if ended.is_empty() { patience } else { Some(Duration::ZERO) };
        let workers = self.busy.iter().map(|(worker, ..)| PollFd::new(worker, PollFlags::IN));
        let mut fds: Vec<PollFd> = workers.chain([PollFd::new(&self.interrupts, PollFlags::IN)]).collect();
        fds.extend(self.remote.map(|remote| PollFd::new(remote, PollFlags::IN)));
        // Being interrupted by a signal is one more way to wake.
        let _ = poll(&mut fds, patience.and_then(|time| Timespec::try_from(time).ok()).as_ref());
        let mut ready: Vec<usize> = (0..fds.len()).filter(|at| !fds[*at].revents().is_empty()).collect();
        let remote = self.remote.filter(|_| ready.pop_if(|at| *at == self.busy.len() + 1).is_some());
        for (number, ending) in remote.map(Remote::endings).unwrap_or_default() {
            ended.extend(self.away.remove(&number).map(|(_, memo)| (memo, ending)));
        }
        let interrupted = ready.pop_if(|at| *at == self.busy.len()).is_some();
        let interrupts = if interrupted { self.interrupts.take() } else { 0 };
        let mut unborn = Vec::new();
        for at in ready.into_iter().rev() {
            let (mut worker, memo, copy) = self.busy.swap_remove(at);
            let ending = worker.ending();
            if let Some(((preload, server), job)) =
                worker.origin.as_ref().zip(copy).filter(|_| worker.pid().is_none() && !worker.is_cancelled())
            {
                self.servers.note_end(preload, *server);
                unborn.push((job, memo));
                continue;
            }
            match &ending {
                None => self.bury(worker),
                Some(Ending { is_last: true, .. }) => drop(worker),
                Some(Ending { server: Some(_), .. }) => self.parked.push(worker),
                // One that was told to stop just as its job ended is about to exit.
                _ if worker.is_cancelled() => drop(worker),
                Some(_) => self.idle.push(worker),
            }
            ended.push((memo, ending.unwrap_or_else(|| Ending::lost("its worker process died".into()))));
        }
        unborn.into_iter().try_for_each(|(job, memo)| self.submit(None, job, memo))?;
        Ok(News { ended, interrupts })
    }

    /// Ends what a dead worker has left running, before its devices are lent again.
    fn bury(&self, worker: Worker) {
        drop(worker);
        let living = self
            .idle
            .iter()
            .chain(&self.parked)
            .chain(self.busy.iter().map(|(worker, ..)| worker))
            .filter_map(Worker::pid)
            .chain(self.servers.pids());
        process::kill_children(&living.chain(self.strangers.iter().copied()).collect::<Vec<_>>());
    }
}

impl<T> Drop for Pool<'_, T> {
    /// All are told before any is waited for, so that they tidy up side by side.
    fn drop(&mut self) {
        self.servers.kill();
        self.idle.iter().for_each(Worker::abandon);
        self.abandon();
    }
}
