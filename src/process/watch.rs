//! Runs one command to its end, and leaves nothing of it behind.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use serde::{Deserialize, Serialize};

use super::{Signals, Zygote, adopt_orphans, kill_children, signal_name};

/// How long a process has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
    TimedOut,
    Cancelled,
    /// It printed more than its log takes.
    LogFull,
    /// Part of the tree outlived SIGKILL.
    Unkillable,
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Exit::Code(code) => write!(f, "exited with code {code}"),
            Exit::Signal(signal) => write!(f, "was killed by {}", signal_name(*signal)),
            Exit::TimedOut => f.write_str("timed out"),
            Exit::Cancelled => f.write_str("was cancelled"),
            Exit::LogFull => f.write_str("printed too much"),
            Exit::Unkillable => f.write_str("left a process that SIGKILL does not end"),
        }
    }
}

/// Takes every child of this process for the command's, so a process has at most one.
pub struct Supervisor {
    child_exits: Signals,
    interrupts: &'static Signals,
    buffer: Vec<u8>,
    /// The one child that is no command's.
    pub zygote: Option<Zygote>,
}

pub struct Running {
    leader: Pid,
    /// Whether what it leaves running may live on, if it succeeds.
    pub may_linger: bool,

    pub output: Option<PipeReader>,
    /// Keeps the pipe open, so that its end is not one more thing to wake up for.
    command: Option<Command>,
}

impl Supervisor {
    pub fn new() -> io::Result<Supervisor> {
        adopt_orphans()?;

        Ok(Supervisor {
            child_exits: Signals::child_exits()?,
            interrupts: Signals::interrupts()?,
            buffer: vec![0; 1 << 16],
            zygote: None,
        })
    }

    pub fn start(&self, mut command: Command) -> io::Result<Running> {
        let (output, input) = io::pipe()?;
        rustix::io::ioctl_fionbio(&output, true)?;
        command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input).process_group(0);
        Ok(Running {
            leader: Pid::from_child(&command.spawn()?),
            may_linger: false,
            output: Some(output),
            command: Some(command),
        })
    }

    /// Has the zygote start the command. If that fails, the zygote is given up.
    pub fn fork(
        &mut self,
        command: &Command,
        inherited: &[std::fs::File],
        note: &std::path::Path,
    ) -> Option<Running> {
        let zygote = self.zygote.as_mut()?;
        let (output, input) = io::pipe().ok()?;
        rustix::io::ioctl_fionbio(&output, true).ok()?;
        let Ok(leader) = zygote.fork(command, input.as_fd(), inherited, note) else {
            self.zygote = None;
            kill_children(&[]);
            return None;
        };
        Some(Running { leader, may_linger: false, output: Some(output), command: None })
    }

    /// Whether [`Supervisor::finish`] would stop a command now.
    pub fn is_told_to_stop(&self, control: BorrowedFd) -> bool {
        let mut fds = [PollFd::new(&self.interrupts, PollFlags::IN), PollFd::new(&control, PollFlags::IN)];
        poll(&mut fds, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// Gives the command's output to `sink` until it ends. If `sink` returns false or the other end of
    /// `control` stops writing, the command is asked to end; if that end is closed, it is killed at once.
    pub fn finish(
        &mut self,
        running: &mut Running,
        timeout: Option<Duration>,
        control: BorrowedFd,
        sink: &mut dyn FnMut(&[u8]) -> bool,
    ) -> Exit {
        let mut deadline = timeout.map(|timeout| Instant::now() + timeout);
        let (mut stopped, mut is_full) = (None, false);
        let exit = loop {
            let listen = if stopped.is_none() { PollFlags::IN } else { PollFlags::empty() };
            let mut fds = vec![
                PollFd::new(&self.child_exits, PollFlags::IN),
                PollFd::new(&self.interrupts, listen),
                PollFd::new(&control, listen),
            ];
            fds.extend(running.output.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
            let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            // Being interrupted by a signal is one more way to wake.
            let _ = poll(&mut fds, left.and_then(|left| Timespec::try_from(left).ok()).as_ref());
            let [exits, interrupts, control, output] =
                [0, 1, 2, 3].map(|at| fds.get(at).map_or(PollFlags::empty(), PollFd::revents));
            if !output.is_empty() {
                self.read(&mut running.output, &mut |bytes| is_full |= !sink(bytes));
            }
            if !exits.is_empty() {
                self.child_exits.take();
                if let Some(exit) = collect(running.leader, running.may_linger && stopped.is_none()) {
                    break stopped.unwrap_or(exit);
                }
            }
            let late = deadline.is_some_and(|at| Instant::now() >= at);
            if control.contains(PollFlags::HUP) || (late && stopped.is_some()) {
                let _ = process::kill_process_group(running.leader, Signal::KILL);
                break stopped.unwrap_or(Exit::Cancelled);
            }
            if stopped.is_none() && (late || is_full || !(control | interrupts).is_empty()) {
                stopped = Some(if late {
                    Exit::TimedOut
                } else if is_full {
                    Exit::LogFull
                } else {
                    Exit::Cancelled
                });
                let _ = process::kill_process_group(running.leader, Signal::TERM);
                deadline = Some(Instant::now() + GRACE);
            }
        };
        running.command = None;
        let lingers = running.may_linger && exit == Exit::Code(0);
        if !lingers && !kill_children(self.zygote.as_ref().map(|zygote| zygote.pid).as_slice()) {
            return Exit::Unkillable;
        }
        // A server may never stop writing, and a pipe holds less than this many reads.
        for _ in (0..32).take_while(|_| self.read(&mut running.output, &mut |bytes| _ = sink(bytes))) {}
        exit
    }

    /// Returns whether there was anything to read.
    fn read(&mut self, output: &mut Option<PipeReader>, sink: &mut dyn FnMut(&[u8])) -> bool {
        match output.as_mut().map(|pipe| pipe.read(&mut self.buffer)) {
            Some(Ok(0)) => *output = None,
            Some(Ok(length)) => {
                sink(&self.buffer[..length]);
                return true;
            }
            _ => {}
        }
        false
    }
}

/// Reaps the children that have ended. If the leader is one, kills the rest of its group, while
/// its id still cannot be anyone else's, and says how it ended.
fn collect(leader: Pid, may_linger: bool) -> Option<Exit> {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    if let Ok(Some(status)) = process::waitid(WaitId::Pid(leader), peek)
        && !(may_linger && status.exit_status() == Some(0))
    {
        let _ = process::kill_process_group(leader, Signal::KILL);
    }
    while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
        if pid == leader {
            let signal = status.terminating_signal().map(Exit::Signal);
            return status.exit_status().map(Exit::Code).or(signal);
        }
    }
    None
}
