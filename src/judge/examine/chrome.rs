//! Reads a trace in Chrome's JSON format, and the bundles of such events in a Perfetto trace.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;

use super::packets::{ChromeBundle, text};
use super::phase::{Nesting, Phase, Role};
use super::trace::{Mark, Slice, Trace};
use crate::file;

#[derive(Deserialize)]
struct Object {
    #[serde(rename = "traceEvents")]
    events: Vec<Event>,
    #[serde(default, rename = "systemTraceEvents")]
    ftrace_text: Value,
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
    scope: Value,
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
        object => {
            let Object { events, ftrace_text } = serde_json::from_str(object)?;
            let has_slices = ftrace_text.as_str().is_some_and(|text| text.contains("tracing_mark_write"));
            ensure!(!has_slices, "rulegen cannot read the slices in its systemTraceEvents");
            events
        }
    };
    let mut recording = Recording::default();
    // Some writers end the array with an empty object.
    for event in events.into_iter().filter(|event| !event.ph.is_empty() || !event.name.is_empty()) {
        recording.add(event)?;
    }
    Ok(recording.finish())
}

#[derive(Default)]
pub struct Recording {
    marks: FxHashMap<String, Vec<Mark>>,
    /// By name and process.
    counters: BTreeMap<(String, String), f64>,
}

impl Recording {
    fn add(&mut self, Event { ph, name, cat, ts, dur, pid, tid, id, id2, scope, args }: Event) -> Result<()> {
        let Phase { role, nesting } = Phase::of(&ph).with_context(|| format!("the event {name:?}"))?;
        let slice =
            |duration| Some(Slice { name: name.as_str().into(), categories: cat.as_str().into(), duration });
        let begins = match role {
            Role::Begin => slice(None),
            Role::Complete => slice(Some(nanos(&dur))),
            Role::Instant => slice(Some(0)),
            Role::End => None,
            Role::Counter => {
                for (series, value) in args.as_object().into_iter().flatten() {
                    self.add_to_counter(&name, series, &pid, number(value));
                }
                return Ok(());
            }
            Role::Other => return Ok(()),
        };
        let track = match nesting {
            Nesting::Thread => format!("{pid} {tid}"),
            Nesting::IdAndCategory => format!("{pid} {cat} {id} {id2} {scope}"),
            Nesting::IdAndName => format!("{pid} {cat} {id} {id2} {scope} {name}"),
        };
        self.marks.entry(track).or_default().push(Mark { nanos: nanos(&ts), begins });
        Ok(())
    }

    pub fn add_to_counter(&mut self, name: &str, series: &str, pid: impl ToString, value: f64) {
        *self.counters.entry((format!("{name} {series}"), pid.to_string())).or_default() += value;
    }

    pub fn add_bundle(&mut self, bundle: &ChromeBundle) -> Result<()> {
        ensure!(bundle.json_text.is_empty(), "rulegen cannot read chrome_events.legacy_json_trace");
        ensure!(bundle.ftrace_text.is_empty(), "rulegen cannot read chrome_events.legacy_ftrace_output");
        let strings: FxHashMap<u32, &[u8]> =
            bundle.strings.iter().map(|entry| (entry.index, &entry.value[..])).collect();
        let string = |own: &[u8], index: Option<u32>| {
            let bytes = match index {
                Some(index) => {
                    strings.get(&index).with_context(|| format!("its string table has no entry {index}"))?
                }
                None => own,
            };
            anyhow::Ok(text(bytes).to_string())
        };
        for event in &bundle.events {
            let args = event.args.iter().map(|arg| {
                let value = arg.unsigned as f64 + arg.signed as f64 + arg.double;
                Ok((string(&arg.name, arg.name_index)?, Value::from(value)))
            });
            self.add(Event {
                ph: Phase::letter(event.phase),
                name: string(&event.name, event.name_index)?,
                cat: string(&event.categories, event.categories_index)?,
                ts: event.micros.into(),
                dur: event.duration_micros.into(),
                pid: event.pid.into(),
                tid: event.tid.into(),
                id: event.id.into(),
                id2: Value::Null,
                scope: string(&event.id_scope, None)?.into(),
                args: Value::Object(args.collect::<Result<_>>()?),
            })?;
        }
        Ok(())
    }

    pub fn finish(self) -> Trace {
        let counters = self.counters.into_iter().map(|((name, _), sum)| (name, sum)).collect();
        Trace { marks: self.marks.into_values().collect(), counters }
    }
}

fn number(value: &Value) -> f64 {
    value.as_f64().or_else(|| value.as_str()?.parse().ok()).unwrap_or(0.0)
}

/// Microseconds since 1970 have more digits than a float can multiply exactly.
fn nanos(micros: &Value) -> i64 {
    let micros = number(micros);
    (micros.trunc() as i64).saturating_mul(1000).saturating_add((micros.fract() * 1000.0).round() as i64)
}
