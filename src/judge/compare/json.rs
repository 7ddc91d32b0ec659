//! Compares two JSON documents: numbers within tolerance, and all else exactly.

use std::path::Path;

use anyhow::{Context, Result, bail};
use regex::{Captures, Regex};
use serde_json::Value;

use super::{Differences, excess_of_text};
use crate::file;
use crate::spec::Tolerance;

/// Starts a string that stands for a number which JSON has no form for.
const SPECIAL: &str = "\0number ";

pub fn compare(actual: &Path, wanted: &Path, tolerance: Tolerance) -> Result<()> {
    let mut differences = Differences::default();
    let (ours, theirs) = (read(actual)?, read(wanted).context("in the reference")?);
    walk(&ours, &theirs, &mut "$".to_owned(), tolerance, &mut differences)?;
    differences.verdict(tolerance)
}

/// Python writes NaN and Infinity as bare words.
fn read(path: &Path) -> Result<Value> {
    let quote = |found: &Captures| match found.get(1) {
        Some(word) => Value::from(format!("{SPECIAL}{}", word.as_str())).to_string(),
        None => found[0].to_owned(),
    };
    let text = file::read_data(path)?;
    Ok(serde_json::from_str(&Regex::new(r#""(?:[^"\\]|\\.)*"|(NaN|-?Infinity)"#)?.replace_all(&text, quote))?)
}

fn number(value: &Value) -> Option<String> {
    match value {
        Value::Number(number) => Some(number.to_string()),
        Value::String(text) => text.strip_prefix(SPECIAL).map(str::to_owned),
        _ => None,
    }
}

fn walk(
    ours: &Value,
    theirs: &Value,
    place: &mut String,
    tolerance: Tolerance,
    differences: &mut Differences,
) -> Result<()> {
    let length = place.len();
    match (ours, theirs) {
        (Value::Array(ours), Value::Array(theirs)) if ours.len() != theirs.len() => {
            bail!("{place} has {} items, and the reference has {}", ours.len(), theirs.len());
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            for (at, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
                *place += &format!("[{at}]");
                walk(ours, theirs, place, tolerance, differences)?;
                place.truncate(length);
            }
        }
        (Value::Object(ours), Value::Object(theirs)) => {
            if let Some(key) = ours.keys().find(|key| !theirs.contains_key(*key)) {
                bail!("{place}.{key} is extra");
            }
            for (key, theirs) in theirs {
                place.extend([".", key]);
                walk(
                    ours.get(key).with_context(|| format!("{place} is missing"))?,
                    theirs,
                    place,
                    tolerance,
                    differences,
                )?;
                place.truncate(length);
            }
        }
        _ => {
            differences.compared += 1;
            let excess = match number(ours).zip(number(theirs)) {
                Some((ours, theirs)) => excess_of_text(&ours, &theirs, tolerance),
                None => (ours != theirs).then_some(f64::INFINITY),
            };
            let shown = |value: &Value| {
                number(value).unwrap_or_else(|| value.to_string()).chars().take(100).collect::<String>()
            };
            excess
                .into_iter()
                .for_each(|excess| differences.note(excess, || (place.clone(), shown(ours), shown(theirs))));
        }
    }
    Ok(())
}
