//! Counts the slices and sums the counters of a trace, whichever format it came in.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result};

use super::{chrome, perfetto};
use crate::spec::TraceCheck;
use crate::suggest;

pub struct Trace {
    /// By track, in the order of the file.
    pub marks: Vec<Vec<Mark>>,
    /// Each counter track's name, and the sum of its values.
    pub counters: Vec<(String, f64)>,
}

pub struct Mark {
    pub nanos: i64,
    /// `None` ends the innermost open slice.
    pub begins: Option<Slice>,
}

pub struct Slice {
    pub name: Rc<str>,
    /// Comma-separated.
    pub categories: Rc<str>,
    /// If it is known, no mark follows to end it.
    pub duration: Option<i64>,
}

pub fn objections(path: &Path, check: &TraceCheck) -> Result<Vec<String>> {
    let mut reader = BufReader::new(File::open(path)?);
    let start = reader.fill_buf()?;
    // A Perfetto trace starts with a line break, as JSON may, and soon has bytes that no text has.
    let is_perfetto = *start.first().context("it is empty")? == b'\n'
        && start.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
    let mut trace = match is_perfetto {
        true => perfetto::read(reader).context("it is no readable Perfetto trace")?,
        false => chrome::read(path).context("it is no readable Perfetto or Chrome trace")?,
    };
    let counts = trace.count(&check.categories);
    let within = if check.categories.is_empty() {
        String::new()
    } else {
        format!(" in {}", check.categories.join(" or "))
    };
    let mut objections = Vec::new();
    if check.labels.is_empty()
        && counts.is_empty()
        && (check.counter_names.is_empty() || !check.categories.is_empty())
    {
        objections.push(format!("it has no slice{within}"));
    }
    for (at, label) in check.labels.iter().enumerate() {
        let (wanted, depth, by_depth) =
            (check.counts.get(at), check.depths.get(at), counts.get(label.as_str()));
        let at_depth =
            by_depth.into_iter().flatten().filter(|(own, _)| depth.is_none_or(|depth| depth == *own));
        let count: u64 = at_depth.map(|(_, count)| count).sum();
        if wanted.map_or(count == 0, |wanted| count != *wanted) {
            let there = match by_depth {
                None => suggest::hint(label, counts.keys()),
                Some(all) => format!("; its counts by depth are {all:?}"),
            };
            let depth = depth.map(|depth| format!(" at depth {depth}")).unwrap_or_default();
            let wanted = wanted.map_or("at least 1".to_owned(), u64::to_string);
            objections.push(format!("{label:?} occurs {count} times{depth}{within}, not {wanted}{there}"));
        }
    }
    for part in &check.counter_names {
        let sums: Vec<f64> =
            trace.counters.iter().filter(|(name, _)| name.contains(part)).map(|(_, sum)| *sum).collect();
        if sums.is_empty() {
            objections.push(format!("no counter track has {part:?} in its name"));
        } else if !sums.iter().any(|sum| *sum > 0.0) {
            objections.push(format!("the values of the counter {part:?} do not add up to more than 0"));
        }
    }
    Ok(objections)
}

impl Trace {
    /// For each name, how many slices have each depth. Depths count from 0, over all categories.
    fn count(&mut self, categories: &[String]) -> BTreeMap<Rc<str>, BTreeMap<usize, u64>> {
        let mut counts: BTreeMap<Rc<str>, BTreeMap<usize, u64>> = BTreeMap::new();
        for marks in &mut self.marks {
            marks.sort_by_key(|mark| mark.nanos);
            // Slices of known length are often written as they end, so the inner one comes first.
            let length = |mark: &Mark| mark.begins.as_ref().and_then(|slice| slice.duration);
            for together in
                marks.chunk_by_mut(|a, b| a.nanos == b.nanos && length(a).is_some() && length(b).is_some())
            {
                together.sort_by_key(|mark| std::cmp::Reverse(length(mark)));
            }
            let mut open: Vec<Option<i64>> = Vec::new();
            for Mark { nanos, begins } in marks.iter() {
                while open.pop_if(|end| end.is_some_and(|end| end <= *nanos)).is_some() {}
                let Some(slice) = begins else {
                    open.truncate(open.iter().rposition(Option::is_none).unwrap_or(open.len()));
                    continue;
                };
                let is_kept = |wanted: &String| {
                    **wanted == *slice.categories || slice.categories.split(',').any(|own| own == wanted)
                };
                if categories.is_empty() || categories.iter().any(is_kept) {
                    *counts.entry(slice.name.clone()).or_default().entry(open.len()).or_default() += 1;
                }
                open.push(slice.duration.map(|duration| nanos.saturating_add(duration)));
            }
        }
        counts
    }
}
