//! How large input may be. docs/limits.md states each of these.

/// Bytes of a file that people write: Starlark, an inventory, expectations, rules.
pub const WRITTEN_FILE: u64 = 64 << 20;
/// Bytes of a file that a program writes, and that is read whole: a plan, results, JSON outputs.
pub const DATA_FILE: u64 = 2 << 30;
/// Bytes of a test's XML report, which the run itself reads.
pub const XML_REPORT: u64 = 256 << 20;
/// Bytes and levels of the header of a `.npy` array.
pub const ARRAY_HEADER: u32 = 65_535;
pub const ARRAY_NESTING: usize = 12;
/// Bytes of an input that is copied where the file system has no reflinks.
pub const COPIED_INPUT: u64 = 256 << 20;
/// Bytes of a log, unless `--max-log-size` says otherwise.
pub const LOG: u64 = 1 << 30;
/// Bytes that a probe prints.
pub const PROBE_ANSWER: u64 = 16 << 20;

/// Levels of syntax, of loads, and of dependencies.
pub const NESTING: usize = 5_000;
/// Enough for code that recurses once for each of those levels.
pub const STACK: usize = 64 << 20;

/// These three are for evaluating one Starlark file or template. A step is a call or a turn of a loop.
pub const STEPS: u64 = 50_000_000;
pub const EVALUATION_MEMORY: u64 = 1 << 30;
pub const EVALUATION_SECONDS: u64 = 30;
/// For the whole process, while it evaluates files side by side.
pub const TOTAL_MEMORY: u64 = 8 << 30;
/// For checking or comparing one output.
pub const CHECK_MEMORY: u64 = 2 << 30;
/// Instructions of SQLite for one query.
pub const QUERY_STEPS: u64 = 1_000_000_000;

/// Of one test, as in Bazel.
pub const SHARDS: u32 = 50;
/// Of one inventory.
pub const DEVICES: usize = 1_024;
/// Of one XML report, the green cases and the others that go into the results.
pub const CASES: usize = 100_000;
/// Of one command.
pub const TARGETS: usize = 5_000_000;
/// Links to folders that one search follows. A few that lead to each other make endless paths.
pub const FOLDER_LINKS: usize = 50_000;

/// "64 MiB"
pub fn shown(bytes: u64) -> String {
    if bytes >= 1 << 30 { format!("{} GiB", bytes >> 30) } else { format!("{} MiB", bytes >> 20) }
}
