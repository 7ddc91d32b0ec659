//! Asks a command a question that it must answer within a deadline.

use std::io::{self, Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};

use super::{Exit, Signals, die_with_parent};
use crate::limits::{self, PROBE_ANSWER};

pub struct Answer {
    pub exit: Exit,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// Never waits for a process that it had to kill: one that hangs in a driver may not die.
pub fn ask(mut command: Command, deadline: Duration) -> io::Result<Answer> {
    // Files, where pipes would keep us waiting for a daemon that the command left behind.
    let in_memory = || rustix::fs::memfd_create("answer", rustix::fs::MemfdFlags::CLOEXEC);
    let [stdout, stderr] = [in_memory()?, in_memory()?].map(std::fs::File::from);
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    die_with_parent(command.process_group(0));
    let mut child = command.spawn()?;
    let pid = Pid::from_child(&child);
    let (ended, waiting) = mpsc::channel();
    std::thread::spawn(move || {
        let _ = process::waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
        let _ = ended.send(());
    });
    let start = Instant::now();
    let is_too_long =
        || [&stdout, &stderr].iter().any(|file| file.metadata().is_ok_and(|meta| meta.len() > PROBE_ANSWER));
    let cut_off = loop {
        if waiting.recv_timeout(Duration::from_millis(20)).is_ok() || is_too_long() {
            break None;
        } else if Signals::interrupt_has_come() {
            break Some(Exit::Cancelled);
        } else if start.elapsed() > deadline {
            break Some(Exit::TimedOut);
        }
    };
    let _ = process::kill_process_group(pid, Signal::KILL);
    if is_too_long() {
        return Err(io::Error::other(format!(
            "it prints more than the limit of {}",
            limits::shown(PROBE_ANSWER)
        )));
    }
    let ended =
        |status: ExitStatus| status.code().map_or(Exit::Signal(status.signal().unwrap_or(0)), Exit::Code);
    let exit = cut_off.map_or_else(|| child.wait().map(ended), Ok)?;
    let read = |mut file: std::fs::File| -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        file.rewind()?;
        file.take(PROBE_ANSWER).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    Ok(Answer { exit, stdout: read(stdout)?, stderr: read(stderr)? })
}
