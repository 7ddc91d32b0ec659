//! Both ends of the conversation with a worker: a line of JSON each way for each job.

use std::cell::Cell;
use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Child;

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;
use rustix::process::Pid;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attempt::Bench;
use super::{Errand, Job, Setup};
use crate::event::Ending;
use crate::plan::{Input, SetId};
use crate::process;

/// The hidden subcommand that calls [`serve`].
pub const WORKER_COMMAND: &str = "worker";

pub struct Worker {
    child: Child,
    socket: BufReader<UnixStream>,
    known_sets: FxHashSet<SetId>,
    cancelled: Cell<bool>,
}

impl Worker {
    pub fn start(setup: &Setup) -> Result<Worker> {
        let (ours, theirs) = UnixStream::pair()?;
        // In a group of its own, it is out of reach of Ctrl-C, and of whatever kills the run's group.
        let mut command = process::own_command(WORKER_COMMAND);
        let child = command.stdin(OwnedFd::from(theirs)).process_group(0).spawn()?;
        send(&ours, setup)?;
        Ok(Worker {
            child,
            socket: BufReader::new(ours),
            known_sets: FxHashSet::default(),
            cancelled: Cell::new(false),
        })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// If the worker has died, that shows when its ending is awaited.
    pub fn submit(&mut self, mut job: Job, file_sets: &[Vec<Input>]) {
        if let Errand::Action(errand) = &mut job.errand {
            let unseen = errand.action.inputs.iter().filter(|set| self.known_sets.insert(**set));
            errand.sets = unseen.map(|set| (*set, file_sets[*set].clone())).collect();
        }
        if send(self.socket.get_ref(), &job).is_err() {
            self.abandon();
        }
    }

    /// Blocks unless the worker is readable. `None` means that it has died.
    pub fn ending(&mut self) -> Option<Ending> {
        receive(&mut self.socket).ok()?
    }

    /// Asks the job to end. The worker reports that, and exits.
    pub fn cancel(&self) {
        self.cancelled.set(true);
        let _ = self.socket.get_ref().shutdown(Shutdown::Write);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.get()
    }

    /// Has the job killed at once. The worker exits without a word.
    pub fn abandon(&self) {
        let _ = self.socket.get_ref().shutdown(Shutdown::Both);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.abandon();
        let _ = self.child.wait();
    }
}

impl AsFd for Worker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.get_ref().as_fd()
    }
}

/// Does the jobs that arrive on standard input, until that closes.
pub fn serve() -> Result<()> {
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let mut jobs = BufReader::new(&socket);
    let setup = receive(&mut jobs)?.context("a worker is started by `rulegen run`")?;
    let mut bench = Bench::new(setup)?;
    while let Ok(Some(job)) = receive(&mut jobs) {
        if send(&socket, &bench.attempt(job, socket.as_fd())).is_err() || bench.is_spent() {
            break;
        }
    }
    Ok(())
}

fn send(mut socket: &UnixStream, message: &impl Serialize) -> Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(socket.write_all(&line)?)
}

fn receive<T: DeserializeOwned>(socket: &mut impl BufRead) -> Result<Option<T>> {
    let mut line = String::new();
    Ok(match socket.read_line(&mut line)? {
        0 => None,
        _ => Some(serde_json::from_str(&line)?),
    })
}
