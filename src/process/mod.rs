//! Starts, watches and reaps one process tree.

mod answer;
mod cap;
mod memory;
mod output;
mod reap;
mod signals;
mod table;
mod watch;
mod zygote;

use std::os::unix::process::CommandExt;
use std::process::Command;

pub use answer::ask;
pub use cap::{Caps, Halt, capped, supervise};
pub use memory::memory_limit;
pub use output::print;
pub use reap::{adopt_orphans, children, kill_children};
pub use signals::{Signals, reset_inherited_signals};
pub use table::Process;
pub use watch::{Exit, Supervisor};
pub use zygote::{Zygote, send_fds};

/// This program, even if its file has been replaced since it started.
pub const OWN_PROGRAM: &str = "/proc/self/exe";

pub fn own_command(subcommand: &str) -> Command {
    let mut command = Command::new(OWN_PROGRAM);
    command.arg0("rulegen").arg(subcommand);
    command
}

/// Has the kernel kill the child when the thread that starts it ends. Starting is slower then.
pub fn die_with_parent(command: &mut Command) {
    let signal = Some(rustix::process::Signal::KILL);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe {
        command.pre_exec(move || Ok(rustix::process::set_parent_process_death_signal(signal)?));
    }
}

/// Asks for the shortest time slice, with which this thread, once woken, need not wait behind a
/// test while another core is idle. Children get the usual one. Linux before 6.12 ignores it.
pub fn wake_promptly() {
    const SLICE_NS: u64 = 100_000;
    // SAFETY: all zeros is a valid `sched_attr`, and each call is told its size.
    unsafe {
        let mut attr: libc::sched_attr = std::mem::zeroed();
        let is_known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, size_of_val(&attr), 0) == 0;
        // The flag would also take a raised priority from the children.
        if is_known && attr.sched_policy == libc::SCHED_OTHER as u32 && attr.sched_nice >= 0 {
            (attr.sched_runtime, attr.sched_flags) = (SLICE_NS, libc::SCHED_FLAG_RESET_ON_FORK as u64);
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0);
        }
    }
}

/// "SIGSEGV"
pub fn signal_name(signal: i32) -> String {
    let name = signal_hook::low_level::signal_name(signal);
    name.map_or_else(|| format!("signal {signal}"), str::to_owned)
}
