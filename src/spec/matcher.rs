//! Picks cells of a suite by backend, source, parameters and the device that they get.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use regex::RegexSet;
use regex_automata::MatchKind;
use regex_automata::util::prefilter::Prefilter;
use regex_automata::util::syntax;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Settings;
use crate::device::{Driver, Fact, Facts};
use crate::suggest;

/// One test of a suite, as a matcher sees it.
#[derive(Debug)]
pub struct Cell<'a> {
    pub backend: &'a str,
    pub driver: Driver,
    pub src: &'a str,
    pub stem: &'a str,
    /// Each axis, its id, and its value as text.
    pub axes: Vec<(&'a str, &'a str, &'a str)>,
}

#[derive(Debug, Default)]
pub struct Matcher {
    keys: Vec<(String, Vec<String>)>,
    name: Option<RegexSet>,
    /// Finds the texts with one of which every match of `name` starts.
    starts: Option<Prefilter>,
    /// The part that can only be evaluated once the test has its device.
    pub device: Facts,
}

/// Settings that apply to a test when its device has certain facts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeviceOverride<Text> {
    pub when: Facts,
    pub timeout_s: Option<u32>,
    pub args: Vec<Text>,
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    pub compile: Vec<Text>,
    pub env: BTreeMap<String, Text>,
}

impl Cell<'_> {
    /// The spellings under which `key` matches this cell.
    fn values(&self, key: &str) -> [&str; 2] {
        match key {
            "backend" => [self.backend; 2],
            "driver" => [self.driver.as_str(); 2],
            "src" => [self.src; 2],
            _ => {
                let axis = self.axes.iter().find(|(axis, ..)| *axis == key);
                axis.map_or([""; 2], |(_, id, value)| [id, value])
            }
        }
    }
}

/// The cells of one suite, and the values that a matcher can ask of them.
pub struct Cells<'a> {
    pub cells: Vec<Cell<'a>>,
    /// For each key and value, the places of the cells that have it.
    values: BTreeMap<&'a str, BTreeMap<&'a str, Vec<usize>>>,
    /// The stems and ids of all cells in a row, and where each cell's end.
    names: OnceCell<(String, Vec<usize>)>,
    only_built_in: bool,
    settings: &'a Settings,
    /// Whether the suite can also have other backends, in a run that picks them.
    any_backend: bool,
}

impl<'a> Cells<'a> {
    pub fn new(cells: Vec<Cell<'a>>, settings: &'a Settings, any_backend: bool) -> Cells<'a> {
        let mut values: BTreeMap<&str, BTreeMap<&str, Vec<usize>>> = BTreeMap::new();
        for (at, cell) in cells.iter().enumerate() {
            let of_axes = cell.axes.iter().flat_map(|&(axis, id, text)| {
                [(axis, id)].into_iter().chain((id != text).then_some((axis, text)))
            });
            for (key, value) in of_axes.chain([("backend", cell.backend), ("src", cell.src)]) {
                values.entry(key).or_default().entry(value).or_default().push(at);
            }
        }
        let only_built_in = cells.iter().all(|cell| cell.driver.is_cpu() || cell.driver.is_gpu());
        Cells { cells, values, names: OnceCell::new(), only_built_in, settings, any_backend }
    }

    /// The places of the cells that match. Only those with its rarest value are looked at.
    pub fn matching(&self, matcher: &Matcher) -> Vec<usize> {
        let having = |(key, any_of): &(String, Vec<String>)| {
            let known = self.values.get(key.as_str())?;
            Some(any_of.iter().filter_map(|value| known.get(value.as_str())).collect::<Vec<_>>())
        };
        let rarest = matcher
            .keys
            .iter()
            .filter_map(having)
            .min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>());
        let mut places: Vec<usize> = rarest.map_or_else(
            || {
                matcher
                    .starts
                    .as_ref()
                    .map_or_else(|| (0..self.cells.len()).collect(), |starts| self.with_any(starts))
            },
            |lists| lists.into_iter().flatten().copied().collect(),
        );
        places.retain(|at| matcher.matches(&self.cells[*at]));
        places.sort_unstable();
        places.dedup();
        places
    }

    /// The places of at least those cells whose stem or ids hold one of `texts`.
    fn with_any(&self, texts: &Prefilter) -> Vec<usize> {
        let (names, ends) = self.names.get_or_init(|| {
            let mut names = String::new();
            let ends = self
                .cells
                .iter()
                .map(|cell| {
                    names.extend(cell.axes.iter().map(|(_, id, _)| *id).chain([cell.stem, "\n"]));
                    names.len()
                })
                .collect();
            (names, ends)
        });
        let next = |from: usize| {
            let found = texts.find(names.as_bytes(), (from..names.len()).into())?;
            Some(ends.partition_point(|end| *end <= found.start))
        };
        std::iter::successors(next(0), |at| next(ends[*at])).collect()
    }
}

impl Matcher {
    /// Refuses a key or value that no cell has: it would match nothing, for ever.
    /// `beside` are the keys that the entry may have for another purpose.
    pub fn parse(entry: &Value, beside: &[&str], suite: &Cells) -> Result<Matcher> {
        let entry = match entry {
            Value::Object(entry) => entry.clone(),
            Value::String(_) | Value::Array(_) => [("backend".into(), entry.clone())].into_iter().collect(),
            other => bail!("a matcher is a backend's name or a dict, not {other}"),
        };
        let mut keys = [&["name", "driver"], beside, &Fact::MATCHABLE.map(Fact::key)].concat();
        keys.extend(suite.values.keys());
        let mut matcher = Matcher::default();
        for (key, value) in entry.into_iter().filter(|(key, _)| !beside.contains(&key.as_str())) {
            let mut any_of = texts(&value);
            if !keys.contains(&key.as_str()) {
                return Err(suggest::unknown("matcher key", &key, keys));
            } else if let Some(fact) = Fact::MATCHABLE.into_iter().find(|fact| fact.key() == key) {
                any_of.iter().filter(|_| suite.only_built_in).try_for_each(|value| fact.check(value))?;
                matcher.device.require(fact, any_of);
            } else if key == "name" {
                matcher.name = Some(RegexSet::new(&any_of).context("matcher key \"name\"")?);
                matcher.starts =
                    Prefilter::from_hirs_prefix(MatchKind::LeftmostFirst, &syntax::parse_many(&any_of)?);
            } else {
                for value in &mut any_of {
                    if key == "driver" {
                        *value = suite.settings.drivers.named(value)?.to_string();
                    } else if key == "backend" && suite.any_backend {
                        suite.settings.backend(value)?;
                    } else if let known = &suite.values[key.as_str()]
                        && !known.contains_key(value.as_str())
                    {
                        return Err(suggest::unknown(&format!("{key} of this suite"), value, known.keys()));
                    }
                }
                matcher.keys.push((key, any_of));
            }
        }
        Ok(matcher)
    }

    /// Whether it names a backend or a driver that the suite has only in a run that picks it.
    pub fn awaits_a_backend(&self, suite: &Cells) -> bool {
        let named = self.keys.iter().filter(|(key, _)| ["backend", "driver"].contains(&key.as_str()));
        let mut named = named.flat_map(|(key, any_of)| any_of.iter().map(move |value| (key, value)));
        suite.any_backend
            && named.any(|(key, value)| suite.cells.iter().all(|cell| cell.values(key)[0] != value))
    }

    /// Whether `cell` matches, provided that its device meets [`Matcher::device`].
    fn matches(&self, cell: &Cell) -> bool {
        let has = |(key, any_of): &(String, Vec<String>)| {
            any_of.iter().any(|value| cell.values(key).contains(&value.as_str()))
        };
        let named = |name: &RegexSet| {
            name.is_match(cell.stem) || cell.axes.iter().any(|(_, id, _)| name.is_match(id))
        };
        self.keys.iter().all(has)
            && self.name.as_ref().is_none_or(named)
            && (self.device.is_empty() || !cell.driver.is_cpu())
    }
}

/// One value or a list of them, each as text.
pub fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::Array(values) => values.iter().map(param_text).collect(),
        value => vec![param_text(value)],
    }
}

/// A parameter's value as a test receives it: a string as it is, and a list or dict as JSON.
pub fn param_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Bool(truth) => if *truth { "True" } else { "False" }.to_owned(),
        Value::Null => "None".to_owned(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_entry_is_refused_or_picks_the_cells_that_have_all_of_its_keys() {
        let (mut random, settings) = (fastrand::Rng::with_seed(8), Settings::default());
        let rows: Vec<[&str; 3]> = (0..40)
            .map(|_| {
                [["cuda", "hip"], ["a.py", "b.py"], ["1", "x"]].map(|values| random.choice(values).unwrap())
            })
            .collect();
        let cell = |&[backend, src, n]: &[&'static str; 3]| Cell {
            backend,
            driver: Driver::new(backend),
            src,
            stem: &src[..1],
            axes: vec![("n", n, n)],
        };
        let suite = Cells::new(rows.iter().map(cell).collect(), &settings, false);
        let values = json!(["cuda", "hip", "a.py", "b.py", 1, "x", "(", "", null, {"a": 1}, [[]], ">=sm_80", 1.5, "^a$", "b|x", "xa", "(?i)A", "x?", "\\bb"]);
        let (keys, mut picked) =
            (["backend", "src", "n", "driver", "name", "arch", "vendor", "driver_version", "é"], 0);
        for _ in 0..8000 {
            let mut entry = serde_json::Map::new();
            for _ in 0..random.usize(..3) {
                let any_of: Vec<Value> =
                    (0..random.usize(..3)).map(|_| values[random.usize(..19)].clone()).collect();
                entry.insert(
                    random.choice(keys).unwrap().into(),
                    if any_of.len() == 1 { any_of[0].clone() } else { any_of.into() },
                );
            }
            let Ok(matcher) = Matcher::parse(&entry.clone().into(), &[], &suite) else { continue };
            let has = |&[backend, src, n]: &[&str; 3], key: &str, value: &str| match key {
                "backend" | "driver" => value == backend,
                "src" => value == src,
                "n" => value == n,
                _ => [&src[..1], n].iter().any(|part| regex::Regex::new(value).unwrap().is_match(part)),
            };
            let of_cells = || entry.iter().filter(|(key, _)| keys[..5].contains(&key.as_str()));
            let fits = |at: &usize| {
                of_cells().all(|(key, any_of)| texts(any_of).iter().any(|value| has(&rows[*at], key, value)))
            };
            let wanted: Vec<usize> = (0..rows.len()).filter(fits).collect();
            assert_eq!(suite.matching(&matcher), wanted, "{entry:?}");
            picked += usize::from((1..rows.len()).contains(&wanted.len()));
        }
        assert!(picked > 50);
    }
}
