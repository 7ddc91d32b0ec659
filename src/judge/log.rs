//! Reads the end of a log, however long that is.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::spec::Status;

/// The last `limit` bytes, and whether there are more before them.
pub fn tail(log: &Path, limit: u64) -> io::Result<(String, bool)> {
    let mut file = File::open(log)?;
    let start = file.metadata()?.len().saturating_sub(limit);
    file.seek(SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes)?;
    Ok((String::from_utf8_lossy(&bytes).into_owned(), start > 0))
}

pub fn last_line(log: &Path) -> Option<String> {
    let (text, _) = tail(log, 4096).ok()?;
    Some(text.trim().lines().last()?.trim().chars().take(200).collect())
}

/// Whether the log ends as those of CUDA, HIP, Vulkan and their frameworks do when memory runs out.
pub fn ran_out_of_memory(log: &Path) -> bool {
    const SIGNS: [&str; 7] = [
        "outofmemory",
        "outofdevicememory",
        "outofgpumemory",
        "errormemoryallocation",
        "statusallocfailed",
        "resourceexhausted",
        "oomwhenallocating",
    ];
    let (mut text, _) = tail(log, 1 << 20).unwrap_or_default();
    text.retain(|c| !" _-".contains(c));
    text.make_ascii_lowercase();
    SIGNS.iter().any(|sign| text.contains(sign))
}

/// unittest writes no XML, and exits with 0 when it ran nothing, or when `exit=False` hides a failure.
pub fn unittest_objection(log: &Path) -> Option<(Status, String)> {
    static SUMMARY: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"(?m-u)^Ran (\d+) tests? in [\d.]+s\n\n(OK|FAILED|NO TESTS RAN)(?: \((?:skipped=(\d+)\))?)?";
        Regex::new(pattern).expect("a valid pattern")
    });
    let (text, _) = tail(log, 1 << 16).ok().filter(|(text, _)| text.contains("Ran "))?;
    let summaries: Vec<_> = SUMMARY.captures_iter(&text).collect();
    // With several, this is a test of tests, whose own exit code knows best.
    let [summary] = summaries.as_slice() else { return None };
    match (&summary[1], &summary[2], summary.get(3).map(|skipped| skipped.as_str())) {
        (_, "FAILED", _) => Some((Status::Failed, "exited with 0, but unittest says that it failed".into())),
        ("0", ..) => Some((Status::Skipped, "unittest ran no test".into())),
        (all, _, Some(skipped)) if all == skipped => {
            Some((Status::Skipped, "every case skipped itself".into()))
        }
        _ => None,
    }
}
