//! The preloading interpreters of a run.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use rustix::process::Pid;

use crate::event::Ending;
use crate::exec::{Job, Preload, Server, Setup, Worker};

/// Each can hold gigabytes. The workers that one has started outlive it.
const MOST_SERVERS: usize = 8;

/// After so many with the same imports have died, their tests start as they would without `preload`.
const MOST_DEATHS: usize = 3;

#[derive(Default)]
pub struct Servers {
    living: VecDeque<(Preload, Server)>,
    refusals: FxHashMap<Preload, Ending>,
    deaths: FxHashMap<Preload, usize>,
}

impl Servers {
    pub fn refusal(&self, preload: &Preload) -> Option<Ending> {
        self.refusals.get(preload).cloned()
    }

    /// `None` if the job has to go to an ordinary worker.
    pub fn start_worker(&mut self, preload: &Preload, job: &Job, setup: &Setup) -> Option<Worker> {
        while self.deaths.get(preload) < Some(&MOST_DEATHS) && !self.refusals.contains_key(preload) {
            if self.living.iter().all(|(own, _)| own != preload) {
                let server =
                    Server::start(preload, job.timeout.map_or(0, |time| time.as_secs()), &job.stem, setup)
                        .ok()?;
                self.living.push_front((preload.clone(), server));
                self.living.truncate(MOST_SERVERS);
            }
            let (_, server) = self.living.iter().find(|(own, _)| own == preload)?;
            match Worker::start_from(server, preload, setup) {
                Ok(worker) => return Some(worker),
                Err(_) => self.note_end(preload, server.pid()),
            }
        }
        None
    }

    /// The server with this id has not started a worker that it was asked for.
    pub fn note_end(&mut self, preload: &Preload, pid: Pid) {
        let Some(at) = self.living.iter().position(|(_, server)| server.pid() == pid) else { return };
        match self.living.remove(at).and_then(|(_, server)| server.refusal()) {
            Some(ending) => drop(self.refusals.insert(preload.clone(), ending)),
            None => *self.deaths.entry(preload.clone()).or_default() += 1,
        }
    }

    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        self.living.iter().map(|(_, server)| server.pid())
    }

    /// No job then waits for an import.
    pub fn kill(&self) {
        self.living.iter().for_each(|(_, server)| server.kill());
    }
}
