//! Both ends of the conversation with a worker: a line of JSON each way for each job.

use std::cell::Cell;
use std::io::{BufRead, BufReader, PipeReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, waitpid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attempt::Bench;
use super::{Errand, Job, Preload, Server, Setup};
use crate::event::Ending;
use crate::plan::{Plan, SetId};
use crate::process::{self, Zygote};

/// The hidden subcommand that calls [`serve`].
pub const WORKER_COMMAND: &str = "worker";

pub struct Worker {
    /// Through this, one that a server starts makes its id known.
    birth: Option<PipeReader>,
    pid: Cell<Option<Pid>>,
    /// What it has imported, and the server that did that.
    pub origin: Option<(Preload, Pid)>,
    socket: BufReader<UnixStream>,
    known_sets: FxHashSet<SetId>,
    cancelled: Cell<bool>,
}

impl Worker {
    fn new(socket: UnixStream) -> Worker {
        let (pid, known_sets, cancelled) = Default::default();
        Worker { birth: None, pid, origin: None, socket: BufReader::new(socket), known_sets, cancelled }
    }

    pub fn start(setup: &Setup) -> Result<Worker> {
        let (ours, theirs) = UnixStream::pair()?;
        // In a group of its own, it is out of reach of Ctrl-C, and of whatever kills the run's group.
        let mut command = process::own_command(WORKER_COMMAND);
        let worker = Worker::new(ours);
        worker
            .pid
            .set(Some(Pid::from_child(&command.stdin(OwnedFd::from(theirs)).process_group(0).spawn()?)));
        send(worker.socket.get_ref(), setup)?;
        Ok(worker)
    }

    /// It becomes a child of this process, which is a subreaper. Until then its first job waits in the socket.
    pub fn start_from(server: &Server, preload: &Preload, setup: &Setup) -> Result<Worker> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut worker = Worker::new(ours);
        (worker.birth, worker.origin) =
            (Some(server.ask_for_worker(theirs)?), Some((preload.clone(), server.pid())));
        // If the server has gone by now, that shows when the job's ending is awaited.
        let _ = send(worker.socket.get_ref(), setup);
        Ok(worker)
    }

    /// `None` while a server has yet to start it.
    pub fn pid(&self) -> Option<Pid> {
        if let Some(mut birth) = self
            .birth
            .as_ref()
            .filter(|birth| rustix::io::ioctl_fionread(birth).is_ok_and(|length| length > 0))
        {
            let mut bytes = [0; 4];
            self.pid.set(
                birth.read_exact(&mut bytes).ok().and_then(|()| Pid::from_raw(i32::from_ne_bytes(bytes))),
            );
        }
        self.pid.get()
    }

    /// If the worker has died, that shows when its ending is awaited.
    pub fn submit(&mut self, mut job: Job, plan: &Plan) {
        if let Errand::Action(errand) = &mut job.errand {
            let unseen = plan.sets_from(&errand.action.inputs, |set| self.known_sets.contains(&set));
            self.known_sets.extend(&unseen);
            errand.sets = unseen.into_iter().map(|set| (set, plan.file_sets[set][..].into())).collect();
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
        // That pipe closes when the worker has been adopted, or never will be.
        let mut birth: Vec<PollFd> =
            self.birth.iter().map(|birth| PollFd::new(birth, PollFlags::empty())).collect();
        while !birth.is_empty() && poll(&mut birth, None) == Err(Errno::INTR) {}
        while self
            .pid()
            .is_some_and(|pid| matches!(waitpid(Some(pid), WaitOptions::empty()), Err(Errno::INTR)))
        {}
    }
}

impl AsFd for Worker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.get_ref().as_fd()
    }
}

/// Does the jobs that arrive on standard input, until that closes. `zygote` may be its socket and its id.
pub fn serve(zygote: &[i32]) -> Result<()> {
    let zygote = if let [fd, pid] = *zygote { Some(Zygote::inherit(fd, pid)?) } else { None };
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let mut jobs = BufReader::new(&socket);
    let setup = receive(&mut jobs)?.context("a worker is started by `rulegen run`")?;
    let mut bench = Bench::new(setup, zygote)?;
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
