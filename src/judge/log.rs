//! Reads what a log says about how its test went, however long it is.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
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
    Some(console::strip_ansi_codes(&text).trim().lines().last()?.trim().chars().take(200).collect())
}

/// The last line as the end of a reason: ": LINE", or nothing.
pub fn last_words(log: Option<&Path>) -> String {
    log.and_then(last_line).map(|line| format!(": {line}")).unwrap_or_default()
}

/// Whether a line matches. The source that pytest lists with a failure is not something that was said.
pub fn has_message(log: &Path, pattern: &regex::bytes::Regex) -> io::Result<bool> {
    let (mut reader, mut line, mut in_listing) = (BufReader::new(File::open(log)?), Vec::new(), false);
    let mut in_failures = false;
    while reader.by_ref().take(1 << 24).read_until(b'\n', &mut line)? > 0 {
        let text = line.trim_ascii_end();
        if text.starts_with(b"=") && text.ends_with(b"=") {
            in_failures =
                text.split(|byte| *byte == b' ').any(|word| word == b"FAILURES" || word == b"ERRORS");
            in_listing = false;
        } else if in_failures && text.first() == text.last() && matches!(text.first(), Some(b'_' | b'-')) {
            in_listing = text[0] == b'_';
        }
        let said =
            if in_listing { text.strip_prefix(b"E ").map(<[u8]>::trim_ascii_start) } else { Some(text) };
        if said.is_some_and(|said| pattern.is_match(said)) {
            return Ok(true);
        }
        line.clear();
    }
    Ok(false)
}

/// Whether Python, argparse or unittest gave up before any test began.
pub fn python_never_began(log: &Path) -> bool {
    static REFUSAL: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?m)^(\S*python\S*: (No module named|can't open file|Error while finding module)|ERROR: setUp(Class|Module) |\S.*: error: (unrecognized arguments|the following arguments are required):)";
        Regex::new(pattern).expect("a valid pattern")
    });
    let (text, _) = tail(log, 1 << 16).unwrap_or_default();
    let after_traceback =
        text.rsplit_once("  File \"").filter(|_| !text.contains("\nRan ")).map(|(_, rest)| rest);
    let exception = after_traceback.and_then(|rest| rest.lines().skip(1).find(|line| !line.starts_with(' ')));
    let cannot_load = |line: &str| {
        ["ModuleNotFoundError:", "ImportError:", "SyntaxError:", "IndentationError:"]
            .iter()
            .any(|name| line.starts_with(name))
            || line.contains("cannot open shared object file")
    };
    exception.is_some_and(cannot_load) || REFUSAL.is_match(&text)
}

/// Whether the log ends as those of CUDA, HIP, Vulkan and their frameworks do when memory runs out.
pub fn ran_out_of_memory(log: &Path) -> bool {
    static SIGN: LazyLock<Regex> = LazyLock::new(|| {
        let words = "out of (device |gpu |host )?memory|(cuda|vk)_error_out_of_(device_)?memory|(hiperror)?outof(gpu)?memory(error|exception)?\
            |cudaerrormemoryallocation|[a-z]+_status_alloc_failed|resource_exhausted|oom when allocating";
        Regex::new(&format!(r"(?i-u)\b({words})\b")).expect("a valid pattern")
    });
    // A framework's line about a case that passed, or that is starting, may hold such words in its name.
    let is_progress =
        |line: &&str| ["OK ]", "[ RUN", "PASSED", "... ok"].iter().any(|mark| line.contains(mark));
    let (text, _) = tail(log, 1 << 18).unwrap_or_default();
    text.lines().filter(|line| !is_progress(line)).any(|line| SIGN.is_match(line))
}

/// unittest writes no XML, and exits with 0 when it ran nothing, or when `exit=False` hides a failure.
pub fn unittest_objection(log: &Path) -> Option<(Status, String)> {
    static SUMMARY: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?m-u)^Ran (\d+) tests? in [\d.]+s\n\n(OK|FAILED|NO TESTS RAN)(?: \((?:skipped=(\d+))?(?:, )?(?:expected failures=(\d+))?)?";
        Regex::new(pattern).expect("a valid pattern")
    });
    let (text, _) = tail(log, 1 << 16).ok().filter(|(text, _)| text.contains("Ran "))?;
    let text = console::strip_ansi_codes(&text);
    let summaries: Vec<_> = SUMMARY.captures_iter(&text).collect();
    // With several, this is a test of tests, whose own exit code knows best.
    let [summary] = summaries.as_slice() else { return None };
    let [all, skipped, expected] =
        [1, 3, 4].map(|at| summary.get(at).and_then(|n| n.as_str().parse().ok()).unwrap_or(0u64));
    // Each skipped subtest counts as skipped, so the sums cannot show that nothing passed.
    let is_marks = |line: &str| line.contains('.') && line.chars().all(|c| ".sx".contains(c));
    let has_pass = || text.lines().any(|line| is_marks(line) || line.ends_with("... ok"));
    match &summary[2] {
        "FAILED" => Some((Status::Failed, "exited with 0, but unittest says that it failed".into())),
        _ if all == 0 => Some((Status::Skipped, "unittest ran no test".into())),
        _ if has_pass() => None,
        _ if all == skipped => Some((Status::Skipped, "every case skipped itself".into())),
        _ if all == skipped + expected => {
            Some((Status::Skipped, "every case was skipped or expected to fail".into()))
        }
        _ => None,
    }
}

/// A script that calls `pytest.main` and drops its result exits with 0, whatever its last line says.
pub fn pytest_objection(log: &Path) -> Option<(Status, String)> {
    static SUMMARY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)^(?:=+ )?(no tests ran|\d+ [a-z]+(?:, \d+ [a-z ]+)*) in [\d.]+s")
            .expect("a valid pattern")
    });
    let line = last_line(log).filter(|line| line.contains(" in "))?;
    let counts = SUMMARY.captures(&line)?.get(1)?.as_str();
    let has = |words: &[&str]| counts.split([' ', ',']).any(|word| words.contains(&word));
    if has(&["failed", "error", "errors"]) {
        return Some((Status::Failed, format!("exited with 0, but pytest says: {counts}")));
    }
    let ran_nothing = !has(&["passed", "xpassed"]) && has(&["ran", "skipped", "xfailed", "deselected"]);
    ran_nothing.then(|| (Status::Skipped, format!("pytest says: {counts}")))
}
