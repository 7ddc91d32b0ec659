//! Compares what a test wrote with what its reference wrote.

mod arrays;
mod content;
mod elements;
mod header;
mod json;
mod small_floats;
mod text;
mod tiles;

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use self::content::Content;
use crate::file;
use crate::spec::Tolerance;

/// Both lists hold each file's name and path, sorted.
pub fn compare_folders(
    actual: &[(String, PathBuf)],
    wanted: &[(String, PathBuf)],
    tolerance: Tolerance,
) -> Vec<String> {
    let find =
        |files: &[(String, PathBuf)], name: &String| files.binary_search_by(|(own, _)| own.cmp(name)).ok();
    let extra = actual.iter().filter(|(name, _)| find(wanted, name).is_none());
    let compare = |(name, theirs): &(String, PathBuf)| match find(actual, name) {
        None => Some(format!("{name} is missing")),
        Some(at) => super::reading(name, || compare_files(&actual[at].1, theirs, tolerance))
            .err()
            .map(|error| format!("{name}: {error:#}")),
    };
    let mut objections: Vec<String> =
        wanted.iter().filter_map(compare).chain(extra.map(|(name, _)| format!("{name} is extra"))).collect();
    if objections.is_empty() && !tolerance.allow_empty {
        objections.extend(require_content(actual, tolerance).err().map(|error| format!("{error:#}")));
    }
    objections
}

/// The files match the reference's, so one side is enough. Reading stops at the first real value.
fn require_content(files: &[(String, PathBuf)], tolerance: Tolerance) -> Result<()> {
    const SHOWN: usize = 5;
    let mut findings = Vec::new();
    for (name, path) in files {
        let content = super::reading(name, || content::of_file(path, tolerance.void_dtype));
        let finding = match content.with_context(|| name.clone())? {
            Content::Words | Content::Numbers => return Ok(()),
            Content::Nothing => "has no values",
            Content::Nans => "has no number but NaN",
            Content::LikelyNans => "has raw bytes that look like NaN, and no void_dtype says what they are",
        };
        findings.push(format!("{name} {finding}"));
    }
    let why = match findings.len() {
        0 => "neither the test nor its reference wrote a file into TEST_UNDECLARED_OUTPUTS_DIR".to_owned(),
        1..=SHOWN => findings.join(", "),
        all => format!("{}, and so on for {} more", findings[..SHOWN].join(", "), all - SHOWN),
    };
    bail!("there is nothing to compare: {why}; if that is intended, set \"allow_empty\": True in compare")
}

enum Format {
    Npy,
    Npz,
    Json,
    Text,
    Bytes,
}

impl Format {
    fn of(path: &Path) -> Result<Format> {
        Ok(match path.extension().and_then(|extension| extension.to_str()) {
            Some("npy") => Format::Npy,
            Some("npz") => Format::Npz,
            Some("json") => Format::Json,
            _ if text::is_text(path)? => Format::Text,
            _ => Format::Bytes,
        })
    }
}

fn compare_files(actual: &Path, wanted: &Path, tolerance: Tolerance) -> Result<()> {
    match Format::of(wanted)? {
        Format::Npy => arrays::compare_npy(actual, wanted, tolerance),
        Format::Npz => arrays::compare_npz(actual, wanted, tolerance),
        Format::Json => compare_bytes(File::open(actual)?, File::open(wanted)?)
            .or_else(|_| json::compare(actual, wanted, tolerance)),
        Format::Text => text::compare(actual, wanted, tolerance),
        Format::Bytes => compare_bytes(File::open(actual)?, File::open(wanted)?),
    }
}

fn compare_bytes(actual: impl Read, wanted: impl Read) -> Result<()> {
    match file::first_difference(actual, wanted)? {
        Some(offset) => bail!("it differs from the reference at byte {offset}"),
        None => Ok(()),
    }
}

/// By how much a value is out of tolerance, as `numpy.isclose` with `equal_nan` has it. numpy
/// computes in the precision of the arrays, to which `round` rounds.
#[inline(always)]
fn excess(actual: f64, wanted: f64, tolerance: Tolerance, round: impl Fn(f64) -> f64) -> Option<f64> {
    let (distance, allowed) = (round(actual - wanted).abs(), allowance(wanted.abs(), tolerance, &round));
    let close = (distance <= allowed && wanted.is_finite())
        || actual == wanted
        || (actual.is_nan() && wanted.is_nan());
    (!close).then(|| beyond(distance, allowed))
}

/// How far a value may be from a reference of that size.
#[inline(always)]
fn allowance(size: f64, Tolerance { atol, rtol, .. }: Tolerance, round: impl Fn(f64) -> f64) -> f64 {
    round(round(atol) + round(round(rtol) * size))
}

/// A NaN or an infinity in the wrong place is the worst that there is.
fn beyond(distance: f64, allowed: f64) -> f64 {
    Some(distance - allowed).filter(|excess| !excess.is_nan()).unwrap_or(f64::INFINITY)
}

/// Two numbers in text. Integers on both sides must be equal.
fn excess_of_text(actual: &str, wanted: &str, tolerance: Tolerance) -> Option<f64> {
    let is_integer =
        |text: &str| text.trim_start_matches(['+', '-']).bytes().all(|byte| byte.is_ascii_digit());
    let Some((a, b)) = actual.parse::<f64>().ok().zip(wanted.parse::<f64>().ok()) else {
        return Some(f64::INFINITY);
    };
    if is_integer(actual) && is_integer(wanted) {
        let same =
            actual == wanted || actual.parse::<i128>().ok().is_some_and(|own| Ok(own) == wanted.parse());
        return (!same).then(|| (a - b).abs());
    }
    // What is too large for a float, such as a checksum with one "e", is no infinity.
    let overflows =
        |text: &str, value: f64| value.is_infinite() && text.ends_with(|c: char| c.is_ascii_digit());
    if overflows(actual, a) || overflows(wanted, b) {
        return (actual != wanted).then_some(f64::INFINITY);
    }
    excess(a, b, tolerance, |exact| exact)
}

/// Counts the values that differ, and keeps the worst.
#[derive(Default)]
struct Differences {
    compared: u64,
    count: u64,
    worst: Option<(f64, String)>,
}

impl Differences {
    fn note<T: Display>(&mut self, excess: f64, describe: impl FnOnce() -> (String, T, T)) {
        self.count += 1;
        if self.worst.as_ref().is_none_or(|(worst, _)| excess > *worst) {
            let (place, actual, wanted) = describe();
            self.worst = Some((excess, format!("{place}: {actual}, and the reference has {wanted}")));
        }
    }

    fn verdict(self, Tolerance { atol, rtol, .. }: Tolerance) -> Result<()> {
        let Differences { compared, count, worst: Some((_, worst)) } = self else { return Ok(()) };
        bail!("{count} of {compared} elements differ (atol={atol:?}, rtol={rtol:?}); the worst is at {worst}")
    }
}
