//! Reads a trace in Chrome's JSON format.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;

use super::trace::{Mark, Slice, Trace};
use crate::file;

#[derive(Deserialize)]
struct Object {
    #[serde(rename = "traceEvents")]
    events: Vec<Event>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    ph: String,
    name: String,
    cat: String,
    /// Microseconds, as a number or as text.
    ts: Value,
    dur: Value,
    pid: Value,
    tid: Value,
    id: Value,
    id2: Value,
    args: Value,
}

pub fn read(path: &Path) -> Result<Trace> {
    let text = file::read_data(path)?;
    let events: Vec<Event> = match text.trim() {
        // The format lets a writer leave the array open.
        open if open.starts_with('[') && !open.ends_with(']') => {
            serde_json::from_str(&format!("{}]", open.trim_end_matches(',')))?
        }
        array if array.starts_with('[') => serde_json::from_str(array)?,
        object => serde_json::from_str::<Object>(object)?.events,
    };
    let (mut marks, mut counters) = (FxHashMap::<String, Vec<Mark>>::default(), BTreeMap::<_, f64>::new());
    for Event { ph, name, cat, ts, dur, pid, tid, id, id2, args } in events {
        let slice =
            |duration| Some(Slice { name: name.as_str().into(), categories: cat.as_str().into(), duration });
        let begins = match ph.as_str() {
            "B" | "b" => slice(None),
            "X" => slice(Some(nanos(&dur))),
            "i" | "I" | "n" => slice(Some(0)),
            "E" | "e" => None,
            "C" => {
                for (series, value) in args.as_object().into_iter().flatten() {
                    *counters.entry((format!("{name} {series}"), pid.to_string())).or_default() +=
                        number(value);
                }
                continue;
            }
            _ => continue,
        };
        let track = if ["b", "e", "n"].contains(&ph.as_str()) {
            format!("{pid} {cat} {id} {id2}")
        } else {
            format!("{pid} {tid}")
        };
        marks.entry(track).or_default().push(Mark { nanos: nanos(&ts), begins });
    }
    let counters = counters.into_iter().map(|((name, _), sum)| (name, sum)).collect();
    Ok(Trace { marks: marks.into_values().collect(), counters })
}

fn number(value: &Value) -> f64 {
    value.as_f64().or_else(|| value.as_str()?.parse().ok()).unwrap_or(0.0)
}

/// Microseconds since 1970 have more digits than a float can multiply exactly.
fn nanos(micros: &Value) -> i64 {
    let micros = number(micros);
    (micros.trunc() as i64).saturating_mul(1000).saturating_add((micros.fract() * 1000.0).round() as i64)
}
