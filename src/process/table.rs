//! What the kernel says of other processes.

use std::fs;

use serde::{Deserialize, Serialize};

/// Ids are used again, so only the start time tells one process from a later one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub name: String,
    started: u64,
}

impl Process {
    /// With its parent's id, and whether it has ended and only waits to be reaped.
    pub(super) fn read(pid: u32) -> Option<(Process, u32, bool)> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // "pid (name) state parent ...", where the name can hold any byte.
        let stat = String::from_utf8_lossy(&stat);
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<&str> = fields.split(' ').collect();
        let process = Process { pid, name: name.to_owned(), started: fields.get(19)?.parse().ok()? };
        Some((process, fields[1].parse().ok()?, fields[0] == "Z"))
    }

    /// Those of this process, nearest first.
    pub fn ancestors() -> impl Iterator<Item = Process> {
        let parent = Process::read(std::os::unix::process::parent_id());
        std::iter::successors(parent, |(_, parent, _)| Process::read(*parent)).map(|(process, ..)| process)
    }

    pub fn is_alive(&self) -> bool {
        Process::read(self.pid).is_some_and(|(now, _, has_ended)| now == *self && !has_ended)
    }
}
