//! The workers of a run, started as they are needed.

use std::time::Duration;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;

use crate::event::Ending;
use crate::exec::{Job, Setup, Worker};
use crate::plan::Input;
use crate::process::{self, Exit, Signals};

/// `T` is what the run remembers of a job.
pub struct Pool<'a, T> {
    setup: &'a Setup,
    file_sets: &'a [Vec<Input>],
    idle: Vec<Worker>,
    busy: Vec<(Worker, T)>,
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

impl<'a, T> Pool<'a, T> {
    pub fn new(setup: &'a Setup, file_sets: &'a [Vec<Input>]) -> Result<Pool<'a, T>> {
        // If a worker is killed, its test becomes this process's to end.
        process::adopt_orphans()?;
        let (interrupts, strangers) = (Signals::interrupts()?, process::children());
        Ok(Pool {
            setup,
            file_sets,
            idle: Vec::new(),
            busy: Vec::new(),
            parked: Vec::new(),
            interrupts,
            strangers,
        })
    }

    /// With `server`, the job goes to that parked worker, and its end is the end of the server.
    pub fn submit(&mut self, server: Option<Pid>, job: Job, memo: T) -> Result<()> {
        let idle = server.and_then(|server| self.unpark(server)).or_else(|| self.idle.pop());
        let mut worker =
            idle.map_or_else(|| Worker::start(self.setup), Ok).context("cannot start a worker")?;
        worker.submit(job, self.file_sets);
        self.busy.push((worker, memo));
        Ok(())
    }

    pub fn running(&mut self) -> impl Iterator<Item = &mut T> {
        self.busy.iter_mut().map(|(_, memo)| memo)
    }

    pub fn is_idle(&self) -> bool {
        self.busy.is_empty()
    }

    pub fn cancel(&self, wanted: impl Fn(&T) -> bool) {
        self.busy.iter().filter(|(_, memo)| wanted(memo)).for_each(|(worker, _)| worker.cancel());
    }

    /// Ends a parked worker, and its server.
    pub fn dismiss(&mut self, server: Pid) {
        self.unpark(server).into_iter().for_each(|worker| self.bury(worker));
    }

    fn unpark(&mut self, server: Pid) -> Option<Worker> {
        let worker = self.parked.extract_if(.., |worker| worker.pid() == server).next()?;
        if worker.is_cancelled() {
            self.bury(worker);
            return None;
        }
        Some(worker)
    }

    pub fn abandon(&self) {
        self.busy.iter().for_each(|(worker, _)| worker.abandon());
    }

    /// Waits until a job ends or a signal comes, or else for `patience`.
    pub fn wait(&mut self, patience: Option<Duration>) -> News<T> {
        let workers = self.busy.iter().map(|(worker, _)| PollFd::new(worker, PollFlags::IN));
        let mut fds: Vec<PollFd> = workers.chain([PollFd::new(&self.interrupts, PollFlags::IN)]).collect();
        // Being interrupted by a signal is one more way to wake.
        let _ = poll(&mut fds, patience.and_then(|time| Timespec::try_from(time).ok()).as_ref());
        let mut ready: Vec<usize> = (0..fds.len()).filter(|at| !fds[*at].revents().is_empty()).collect();
        let interrupted = ready.pop_if(|at| *at == self.busy.len()).is_some();
        let interrupts = if interrupted { self.interrupts.take() } else { 0 };
        let mut ended = Vec::new();
        for at in ready.into_iter().rev() {
            let (mut worker, memo) = self.busy.swap_remove(at);
            let ending = worker.ending();
            match ending.as_ref().map(|ending| &ending.exit) {
                None => self.bury(worker),
                Some(Ok(Exit::Cancelled | Exit::Unkillable)) => drop(worker),
                _ if ending.as_ref().is_some_and(|ending| ending.server.is_some()) => {
                    self.parked.push(worker)
                }
                // One that was told to stop just as its job ended is about to exit.
                _ if worker.is_cancelled() => drop(worker),
                Some(_) => self.idle.push(worker),
            }
            ended.push((memo, ending.unwrap_or_else(|| Ending::lost("its worker process died".into()))));
        }
        News { ended, interrupts }
    }

    /// Ends what a dead worker has left running, before its devices are lent again.
    fn bury(&self, worker: Worker) {
        drop(worker);
        let living = self
            .idle
            .iter()
            .chain(&self.parked)
            .chain(self.busy.iter().map(|(worker, _)| worker))
            .map(Worker::pid);
        process::kill_children(&living.chain(self.strangers.iter().copied()).collect::<Vec<_>>());
    }
}

impl<T> Drop for Pool<'_, T> {
    /// All are told before any is waited for, so that they tidy up side by side.
    fn drop(&mut self) {
        self.idle.iter().for_each(Worker::abandon);
        self.abandon();
    }
}
