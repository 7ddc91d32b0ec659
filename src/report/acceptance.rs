//! Brings the expectations file in line with results, and leaves the rest of it as it was written.

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde_json::{Map, Value as Json};
use toml_edit::{ArrayOfTables, DocumentMut, Item, RawString, Table, value};

use super::Results;
use crate::device::{Device, Fact};
use crate::event::{Attempt, Outcome};
use crate::load::expectations::{KNOWN_FAILING, keys_of, with_condition};
use crate::spec::{Failure, KnownFailure, Stage, Status, texts};

/// An entry's place, its keys other than `test`, and what those mean.
type Entry = (usize, Map<String, Json>, KnownFailure);

pub struct Acceptance {
    document: DocumentMut,
    entries: Vec<Option<Table>>,
    /// For each label, the entries that name it.
    by_test: FxHashMap<String, Vec<usize>>,
    crlf: bool,
    pub added: usize,
    pub removed: usize,
    /// What is still not as expected, and why it was not accepted.
    pub left: Vec<String>,
}

impl Acceptance {
    pub fn new(text: &str) -> Result<Acceptance> {
        let mut document: DocumentMut = text.replace("\r\n", "\n").parse()?;
        let tables =
            document.get_mut(KNOWN_FAILING).and_then(Item::as_array_of_tables_mut).map(std::mem::take);
        let (entries, by_test, crlf) = (Vec::new(), FxHashMap::default(), text.contains("\r\n"));
        let mut acceptance =
            Acceptance { document, entries, by_test, crlf, added: 0, removed: 0, left: Vec::new() };
        tables.into_iter().flatten().try_for_each(|table| acceptance.push(table))?;
        Ok(acceptance)
    }

    fn push(&mut self, table: Table) -> Result<()> {
        for label in keys_of(&table)?.get("test").map(texts).unwrap_or_default() {
            self.by_test.entry(label).or_default().push(self.entries.len());
        }
        self.entries.push(Some(table));
        Ok(())
    }

    pub fn take(&mut self, results: &Results) -> Result<()> {
        for test in &results.tests {
            let devices = |attempt: &Attempt| attempt.facts_among(&results.devices);
            let deciding = test
                .attempts
                .iter()
                .filter(|attempt| attempt.status == test.status || attempt.status.is_failure());
            match test.status {
                Status::Failed | Status::Timeout => {
                    deciding
                        .into_iter()
                        .try_for_each(|attempt| self.add(test, attempt, &devices(attempt)))?;
                }
                Status::Xpassed if test.filtered => {
                    self.left.push(format!(
                        "{} passes under a filter; run all of it to remove its entry",
                        test.label
                    ));
                }
                Status::Xpassed => {
                    let before = self.removed;
                    deciding
                        .into_iter()
                        .try_for_each(|attempt| self.remove(test, attempt, &devices(attempt)))?;
                    if self.removed == before {
                        let why = "passes, but its entry is in a BUILD file, or is for more than this test on these devices";
                        self.left.push(format!("{} {why}", test.label));
                    }
                }
                Status::Error => self
                    .left
                    .push(format!("{} is an error, which is never accepted: {}", test.label, test.reason)),
                _ => {}
            }
        }
        Ok(())
    }

    /// The entries that name `test`.
    fn entries_of(&self, test: &Outcome) -> Result<Vec<Entry>> {
        let places = self.by_test.get(test.label.as_str()).into_iter().flatten();
        let read = |(at, table): (usize, &Table)| {
            let mut keys = keys_of(table)?;
            let named = keys.remove("test").as_ref().map(texts).unwrap_or_default();
            let known = KnownFailure::parse(with_condition(keys.clone(), KNOWN_FAILING, false)?)?;
            Ok(named.iter().any(|label| label == test.label.as_str()).then_some((at, keys, known)))
        };
        let tables = places.filter_map(|at| Some((*at, self.entries[*at].as_ref()?)));
        tables.map(read).filter_map(Result::transpose).collect()
    }

    fn add(&mut self, test: &Outcome, attempt: &Attempt, devices: &[&Device]) -> Result<()> {
        let Some(failure) = attempt.failure else {
            self.left.push(format!(
                "{} did not get as far as its work, which is never accepted: {}",
                test.label, attempt.reason
            ));
            return Ok(());
        };
        let covers =
            |known: &KnownFailure| known.applies(attempt.stage, devices) && known.outcome.contains(&failure);
        if let Some(message) = &attempt.missing_message {
            self.left.push(format!("{} no longer fails with {message:?}", test.label));
            return Ok(());
        } else if self.entries_of(test)?.iter().any(|(.., known)| covers(known)) {
            return Ok(());
        }
        let mut table = Table::new();
        table["test"] = value(test.label.as_str());
        if let Some((key, facts)) = telling_facts(devices) {
            table[key] =
                if let [one] = facts[..] { value(one) } else { value(toml_edit::Array::from_iter(facts)) };
        }
        if attempt.stage == Stage::Compile {
            table["stage"] = value("compile");
        }
        if failure != Failure::Fail {
            table["outcome"] = value(if failure == Failure::Crash { "crash" } else { "timeout" });
        }
        self.added += 1;
        self.push(table)
    }

    /// Takes `test` out of an entry only if that says nothing of it on other devices than these.
    fn remove(&mut self, test: &Outcome, attempt: &Attempt, devices: &[&Device]) -> Result<()> {
        let is_only_here = |keys: &Map<String, Json>| {
            let is_named = |(key, facts): &(&str, Vec<&str>)| {
                keys.get(*key).is_some_and(|given| texts(given).iter().all(|f| facts.contains(&&**f)))
            };
            telling_facts(devices).iter().all(is_named)
        };
        // A test that passes has also compiled.
        let is_stale = |known: &KnownFailure| {
            known.strict
                && known.when.hold_on(devices)
                && (known.stage == Stage::Compile || attempt.failure.is_none())
        };
        for (at, ..) in self
            .entries_of(test)?
            .into_iter()
            .filter(|(_, keys, known)| is_stale(known) && is_only_here(keys))
        {
            self.removed += 1;
            let labels = self.entries[at].as_mut().and_then(|table| table["test"].as_array_mut());
            match labels.filter(|labels| labels.len() > 1) {
                Some(labels) => remove_keeping_comments(labels, test.label.as_str()),
                None => self.drop_entry(at),
            }
        }
        Ok(())
    }

    /// Its comments stay where it stood.
    fn drop_entry(&mut self, at: usize) {
        let Some(table) = self.entries[at].take() else { return };
        let mut around = vec![raw(table.decor().prefix()), raw(table.decor().suffix())];
        for (key, item) in &table {
            around.push(raw(table.key(key).and_then(|key| key.leaf_decor().prefix())));
            let inner = item.as_array().into_iter().flat_map(|items| {
                items
                    .iter()
                    .flat_map(|item| [item.decor().prefix(), item.decor().suffix()].map(raw))
                    .chain([raw(Some(items.trailing()))])
            });
            around.extend(inner.chain([raw(item.as_value().and_then(|value| value.decor().suffix()))]));
        }
        let comments: String = around
            .iter()
            .flat_map(|text| text.lines())
            .map(str::trim)
            .filter(|line| line.starts_with('#'))
            .flat_map(|line| [line, "\n"])
            .collect();
        let others = self
            .document
            .iter_mut()
            .filter_map(|(_, item)| item.as_array_of_tables_mut())
            .flat_map(|tables| tables.iter_mut());
        let place = |table: &Table| table.position().unwrap_or(isize::MAX);
        let later = self.entries[at..]
            .iter_mut()
            .flatten()
            .chain(others.filter(|other| place(other) > place(&table)));
        match later.min_by_key(|next| place(next)) {
            Some(next) => {
                let prefix = next.decor().prefix().and_then(|prefix| prefix.as_str()).unwrap_or("\n");
                let prefix = if at == 0 && comments.is_empty() {
                    prefix.trim_start().to_owned()
                } else {
                    comments + prefix
                };
                next.decor_mut().set_prefix(prefix);
            }
            None => self.document.set_trailing(comments + &raw(Some(self.document.trailing()))),
        }
    }

    pub fn text(&self) -> String {
        let mut document = self.document.clone();
        let mut tables: Vec<Table> = self.entries.iter().flatten().cloned().collect();
        // Comments at the end, such as those of a file with no entry yet, stay above the new entries.
        let trailing = raw(Some(self.document.trailing()));
        if let Some(first_new) = tables.iter().position(|table| table.position().is_none())
            && !trailing.trim().is_empty()
        {
            let decor = tables[first_new].decor_mut();
            let prefix = decor.prefix().and_then(RawString::as_str).unwrap_or("\n");
            decor.set_prefix(format!("{}\n{prefix}", trailing.trim_end()));
            document.set_trailing("");
            // Otherwise they would follow the last known failure, which may not be the last entry.
            tables[first_new..].iter_mut().for_each(|table| table.set_position(Some(isize::MAX)));
        }
        document[KNOWN_FAILING] = Item::ArrayOfTables(ArrayOfTables::from_iter(tables));
        if self.crlf { document.to_string().replace('\n', "\r\n") } else { document.to_string() }
    }
}

fn raw(text: Option<&RawString>) -> String {
    text.and_then(RawString::as_str).unwrap_or_default().to_owned()
}

/// The one fact that best tells these devices from others: the architecture, or else the vendor.
fn telling_facts<'a>(devices: &[&'a Device]) -> Option<(&'static str, Vec<&'a str>)> {
    let all = |fact: Fact, of: fn(&'a Device) -> Option<&'a str>| {
        let values: std::collections::BTreeSet<&str> =
            devices.iter().map(|device| of(device)).collect::<Option<_>>()?;
        (!values.is_empty()).then(|| (fact.key(), values.into_iter().collect()))
    };
    all(Fact::Arch, |device| device.arch.as_deref())
        .or_else(|| all(Fact::Vendor, |device| device.vendor.as_deref()))
}

/// A comment in a list belongs to the item after it, or to the end.
fn remove_keeping_comments(labels: &mut toml_edit::Array, label: &str) {
    let Some(at) = labels.iter().position(|item| item.as_str() == Some(label)) else { return };
    let prefix = |item: &toml_edit::Value| raw(item.decor().prefix());
    let item = labels.remove(at);
    let around = prefix(&item) + &raw(item.decor().suffix());
    let comments = Some(around).filter(|text| text.contains('#')).unwrap_or_default();
    match labels.get_mut(at) {
        Some(next) => {
            let joined = comments.trim_end().to_owned()
                + if comments.is_empty() || prefix(next).starts_with('\n') { "" } else { "\n" }
                + &prefix(next);
            next.decor_mut().set_prefix(joined);
        }
        None => {
            let end = labels.trailing().as_str().unwrap_or_default();
            labels.set_trailing(format!("{comments}{end}"));
        }
    }
}
