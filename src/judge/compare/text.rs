//! Compares two texts: numbers within tolerance, and all else but the spaces around them exactly.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, bail};
use regex::bytes::Regex;

use super::{Differences, excess_of_text};
use crate::spec::Tolerance;

/// Digits inside a word, such as a hash or "x86", are no number.
pub static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)[-+]?(?:(?:\b\d+\.\d*|\B\.\d+|\b\d+)e[-+]?\d+\b|\b\d+\.\d*|\B\.\d+|\b(?:\d+|nan|inf|infinity)\b)").expect("a valid pattern")
});

pub fn is_text(path: &Path) -> Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(1 << 16).read_to_end(&mut start)?;
    // The last character may have been cut in two.
    Ok(!start.contains(&0) && str::from_utf8(&start).err().is_none_or(|error| error.error_len().is_none()))
}

pub fn compare(actual: &Path, wanted: &Path, tolerance: Tolerance) -> Result<()> {
    let (mut actual, mut wanted) = (BufReader::new(File::open(actual)?), BufReader::new(File::open(wanted)?));
    let (mut ours, mut theirs, mut differences) = (Vec::new(), Vec::new(), Differences::default());
    for line in 1.. {
        ours.clear();
        theirs.clear();
        if actual.read_until(b'\n', &mut ours)? + wanted.read_until(b'\n', &mut theirs)? == 0 {
            break;
        }
        if ours == theirs {
            differences.compared += NUMBER.find_iter(&ours).count() as u64;
            continue;
        } else if ours.is_empty() || theirs.is_empty() || !words(&ours).eq(words(&theirs)) {
            let [ours, theirs] = [&ours, &theirs]
                .map(|line| String::from_utf8_lossy(&line[..line.len().min(100)]).into_owned());
            bail!("line {line} is {ours:?}, and the reference has {theirs:?}");
        }
        for (at, (a, b)) in NUMBER.find_iter(&ours).zip(NUMBER.find_iter(&theirs)).enumerate() {
            let (a, b) = (String::from_utf8_lossy(a.as_bytes()), String::from_utf8_lossy(b.as_bytes()));
            differences.compared += 1;
            if let Some(excess) = excess_of_text(&a, &b, tolerance) {
                differences.note(excess, || (format!("line {line}, number {}", at + 1), a, b));
            }
        }
    }
    differences.verdict(tolerance)
}

/// What stands between the numbers. Tables pad their numbers to a width.
fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let has_numbers = NUMBER.is_match(line);
    NUMBER.split(line).map(move |between| if has_numbers { between.trim_ascii() } else { between })
}
