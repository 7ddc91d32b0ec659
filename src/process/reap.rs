//! Finds and ends every process that descends from this one.

use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::process::{self, Pid, Signal, WaitOptions};

use super::Process;

/// A process that is stuck in a device driver does not die, whatever it is sent.
const PATIENCE: Duration = Duration::from_secs(30);

/// From now on, a descendant whose parent ends becomes a child of this process, even after `setsid`.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

pub fn children() -> Vec<Pid> {
    let own = std::process::id();
    let child = |entry: fs::DirEntry| {
        let (process, parent, _) = Process::read(entry.file_name().to_str()?.parse().ok()?)?;
        (parent == own).then(|| Pid::from_raw(process.pid as i32))?
    };
    let has_children = process::waitid(
        process::WaitId::All,
        process::WaitIdOptions::EXITED | process::WaitIdOptions::NOHANG | process::WaitIdOptions::NOWAIT,
    );
    match has_children {
        Err(rustix::io::Errno::CHILD) => Vec::new(),
        _ => fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect(),
    }
}

/// Kills and reaps all children but `spared`, and the orphans that this leaves, until there are
/// none. Returns whether all of them went.
pub fn kill_children(spared: &[Pid]) -> bool {
    let start = Instant::now();
    loop {
        let mut doomed = children();
        doomed.retain(|child| !spared.contains(child));
        if doomed.is_empty() || start.elapsed() > PATIENCE {
            return doomed.is_empty();
        }
        for child in &doomed {
            // A child's id cannot be reused before it is reaped, so this hits no stranger.
            let _ = process::kill_process(*child, Signal::KILL);
        }
        thread::sleep((start.elapsed() / 4).clamp(Duration::from_micros(200), Duration::from_millis(100)));
        for child in doomed {
            let _ = process::waitpid(Some(child), WaitOptions::NOHANG);
        }
    }
}
