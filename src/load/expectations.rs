//! The expectations file, and the `known_failing` and `excluded` attributes that it adds to.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, bail};
use serde_json::{Map, Value as Json};
use toml_edit::{Document, Item, Table};

use super::Layout;
use crate::device::{Driver, Fact, Facts};
use crate::graph::{Attr, Kind, Package, Target};
use crate::label::Label;
use crate::spec::{Exclusion, Expectations, KnownFailure, Settings, Stage, texts};
use crate::suggest;

pub const KNOWN_FAILING: &str = "known_failing";
const SECTIONS: [&str; 2] = [KNOWN_FAILING, "exclude"];

/// Entries by the label of the test or the suite that they are about.
#[derive(Default)]
pub struct ExpectationsFile(BTreeMap<Label, Vec<Entry>>);

#[derive(Clone)]
pub struct Entry {
    pub section: &'static str,
    /// "FILE:LINE"
    pub origin: String,
    pub of_suite: bool,
    /// All but `test` or `suite`.
    pub keys: Map<String, Json>,
}

/// A table's keys and values, as a BUILD file would give them.
pub fn keys_of(table: &Table) -> Result<Map<String, Json>> {
    fn plain(value: &toml_edit::Value) -> Option<Json> {
        use toml_edit::Value::{Array, Boolean, Float, Integer, String};
        match value {
            String(text) => Some(text.value().as_str().into()),
            Integer(number) => Some((*number.value()).into()),
            Float(number) => Some((*number.value()).into()),
            Boolean(truth) => Some((*truth.value()).into()),
            Array(items) => items.iter().map(plain).collect(),
            _ => None,
        }
    }
    let entry = |(key, item): (&str, &Item)| {
        let value = item.as_value().and_then(plain);
        Ok((
            key.to_owned(),
            value.with_context(|| format!("\"{key}\" must be a string, a number, a boolean or a list"))?,
        ))
    };
    table.iter().map(entry).collect()
}

/// An entry about single tests, with its conditions on the device gathered under "when".
pub fn with_condition(mut keys: Map<String, Json>, section: &str, check_facts: bool) -> Result<Json> {
    let mut when = Facts::default();
    for fact in Fact::MATCHABLE {
        if let Some(any_of) = keys.remove(fact.key()).as_ref().map(texts) {
            any_of.iter().filter(|_| check_facts).try_for_each(|value| fact.check(value))?;
            when.require(fact, any_of);
        }
    }
    let own = if section == KNOWN_FAILING { &KnownFailure::KEYS[..] } else { &["reason"] };
    if let Some(key) = keys.keys().find(|key| !own.contains(&key.as_str())) {
        return Err(suggest::unknown(
            "key beside \"test\"",
            key,
            [own, &Fact::MATCHABLE.map(Fact::key)].concat(),
        ));
    }
    keys.insert("when".into(), serde_json::to_value(when)?);
    Ok(keys.into())
}

impl ExpectationsFile {
    pub fn read(layout: &Layout, settings: &Settings) -> Result<ExpectationsFile> {
        let (path, mut file) = (settings.expectations_path(), ExpectationsFile::default());
        if !layout.is_file(path) {
            let nearest = crate::label::ancestors(path).find(|folder| layout.root.join(folder).is_dir());
            layout.consult(nearest.unwrap_or_default());
            return Ok(file);
        }
        let text = layout.read(path)?;
        let breaks: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
        for (section, item) in Document::parse(&*text).with_context(|| path.to_owned())?.iter() {
            let known = SECTIONS.into_iter().find(|known| *known == section);
            let section = known
                .ok_or_else(|| suggest::unknown("section", section, SECTIONS))
                .with_context(|| path.to_owned())?;
            let tables = item
                .as_array_of_tables()
                .with_context(|| format!("{path}: start each entry with [[{section}]]"))?;
            for table in tables {
                let start = table.span().map_or(0, |span| span.start);
                let origin = format!("{path}:{}", breaks.partition_point(|at| *at < start) + 1);
                file.add(table, section, &origin).context(origin)?;
            }
        }
        Ok(file)
    }

    fn add(&mut self, table: &Table, section: &'static str, origin: &str) -> Result<()> {
        let mut keys = keys_of(table)?;
        let (labels, of_suite) = match (keys.remove("test"), keys.remove("suite")) {
            (Some(tests), None) => (texts(&tests), false),
            (None, Some(suites)) => (texts(&suites), true),
            _ => bail!("an entry needs either \"test\" or \"suite\""),
        };
        for label in labels {
            let entry = Entry { section, origin: origin.to_owned(), of_suite, keys: keys.clone() };
            self.0.entry(Label::parse(&label, "", &[])?).or_default().push(entry);
        }
        Ok(())
    }

    pub fn about(&self, label: &Label) -> &[Entry] {
        self.0.get(label).map_or(&[], Vec::as_slice)
    }

    pub fn of_test(&self, test: &Target) -> Result<Option<Arc<Expectations>>> {
        let list = |attr| test.text(attr).map_or(Ok(Vec::new()), serde_json::from_str::<Vec<Json>>);
        let mut all = Expectations::default();
        let mut add = |section, entry: Json| {
            if section == KNOWN_FAILING {
                let known = KnownFailure::parse(entry)?;
                if known.stage == Stage::Compile && test.texts(Attr::Compile).is_empty() {
                    bail!("its stage is \"compile\", and the test has no compile step");
                }
                all.known_failing.push(known);
            } else {
                all.excluded.push(serde_json::from_value::<Exclusion>(entry)?);
            }
            anyhow::Ok(())
        };
        for (section, attr) in SECTIONS.into_iter().zip([Attr::KnownFailing, Attr::Excluded]) {
            list(attr)?
                .into_iter()
                .try_for_each(|entry| add(section, entry))
                .with_context(|| format!("in {section}"))?;
        }
        for Entry { section, origin, keys, .. } in
            self.about(&test.label).iter().filter(|entry| !entry.of_suite)
        {
            let built_in = test.needs.iter().flat_map(|needs| &needs.drivers).all(Driver::is_gpu);
            let entry = with_condition(keys.clone(), section, built_in);
            entry.and_then(|entry| add(section, entry)).with_context(|| origin.clone())?;
        }
        Ok((all != Expectations::default()).then(|| Arc::new(all)))
    }

    pub fn labels(&self) -> impl Iterator<Item = &Label> {
        self.0.keys()
    }

    /// Refuses an entry about a test or a suite that its package does not have.
    pub fn check_used(&self, package: &Package, suites: &[Label], settings: &Settings) -> Result<()> {
        let start = format!("//{}:", package.name);
        let from = (std::ops::Bound::Included(start.as_str()), std::ops::Bound::Unbounded);
        let tests = || package.targets.iter().filter(|target| target.kind.is_test()).map(|test| &test.label);
        for (label, entries) in
            self.0.range::<str, _>(from).take_while(|(label, _)| label.as_str().starts_with(&start))
        {
            let kind = package.index.get(label).map(|at| package.targets[*at as usize].kind);
            let is_unused = |entry: &&Entry| {
                if entry.of_suite { !suites.contains(label) } else { !is_test(label, kind, settings) }
            };
            if let Some(Entry { origin, of_suite, .. }) = entries.iter().find(is_unused) {
                let (what, hint) = match of_suite {
                    true => {
                        ("e2e_test_suite", suggest::hint(label.as_str(), suites.iter().map(Label::as_str)))
                    }
                    false => ("test", suggest::hint(label.as_str(), tests().map(Label::as_str))),
                };
                return Err(anyhow!("{origin}: there is no {what} {label}{hint}"));
            }
        }
        Ok(())
    }
}

/// Whether a label, whose target is of this kind, is a test now or in a run that picks its backend.
pub fn is_test(label: &Label, kind: Option<Kind>, settings: &Settings) -> bool {
    let is_picked = |(_, backend): (&str, &str)| {
        !settings.default_backends.is_empty()
            && !settings.default_backends.iter().any(|default| default == backend)
            && settings.backend(backend).is_ok()
    };
    kind.is_some_and(Kind::is_test)
        || label.name().rsplit_once(crate::label::BEFORE_BACKEND).is_some_and(is_picked)
}

impl std::fmt::Display for Entry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {} (from {})", self.section, Json::from(self.keys.clone()), self.origin)
    }
}
