//! How much memory the processes of a run can have.

use std::fs;
use std::path::Path;

/// In bytes: the machine's, or the lowest limit of a control group that this process is in, as under Docker or Slurm.
pub fn memory_limit() -> u64 {
    let machine = rustix::system::sysinfo();
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = groups.lines().filter_map(|line| {
        let (mount, file, group) = match line.split_once(':')?.1.split_once(":/")? {
            ("", group) => ("/sys/fs/cgroup", "memory.max", group),
            ("memory", group) => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => return None,
        };
        let limit = |group: &Path| {
            fs::read_to_string(Path::new(mount).join(group).join(file)).ok()?.trim().parse().ok()
        };
        Path::new(group).ancestors().filter_map(limit).min()
    });
    limits.fold(machine.totalram as u64 * u64::from(machine.mem_unit), u64::min)
}
