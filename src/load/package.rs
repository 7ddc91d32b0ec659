//! Collects the targets of one package while its BUILD file runs.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use rustc_hash::FxHashSet;

use super::Layout;
use super::expectations::ExpectationsFile;
use super::needs::NeedsReader;
use super::values::Values;
use crate::graph::{Attr, Kind, Package, Target, Type, Value};
use crate::label::{self, Label};
use crate::spec::{Settings, Size};
use crate::suggest;

type Input<'v> = starlark::values::Value<'v>;

const MOST_SHARDS: u32 = 50;

pub struct Duplicate(pub Label);

#[derive(Default)]
pub struct PackageBuilder {
    pub package: Package,
    /// The names that globs have found, which are known to be files of this package.
    pub globbed: FxHashSet<String>,
    /// Fail with this message where this target is declared.
    pub trap: Option<(Label, String)>,
    pub duplicate: Option<Duplicate>,
    /// The suites that have asked for their entries of the expectations file.
    pub suites: Vec<Label>,
    values: Values,
    needs: NeedsReader,
}

impl PackageBuilder {
    pub fn new(name: &str) -> PackageBuilder {
        let package = Package { name: name.to_owned(), ..Package::default() };
        PackageBuilder { package, ..PackageBuilder::default() }
    }

    pub fn name(&self) -> &str {
        &self.package.name
    }

    pub fn convert(&mut self, kind: Type, input: Input, settings: &Settings) -> Result<Value> {
        self.values.convert(kind, input, &self.package.name, settings.workspace_name())
    }

    pub fn add_rule<'v>(
        &mut self,
        kind: Kind,
        arguments: impl ExactSizeIterator<Item = (&'v str, Input<'v>)>,
        settings: &Settings,
        expectations: &ExpectationsFile,
    ) -> Result<()> {
        let mut name = None;
        let mut attrs = Vec::with_capacity(arguments.len());
        for (key, input) in arguments {
            if key == "name" {
                name = input.unpack_str();
                continue;
            }
            let Some(attr) = Attr::named(key).filter(|attr| kind.attributes().any(|a| a == *attr)) else {
                let hint = suggest::hint(key, kind.attributes().map(Attr::name).chain(["name"]));
                bail!("{} has no attribute \"{key}\"{hint}", kind.name());
            };
            if !input.is_none() {
                let value = self.convert(attr.takes(), input, settings);
                attrs.push((attr, value.with_context(|| format!("attribute \"{key}\" of {}", kind.name()))?));
            }
        }
        let name = name.with_context(|| format!("{} needs a \"name\" that is a string", kind.name()))?;
        let label = Label::new(self.name(), name)?;
        let mut target = Target { label, kind, attrs: attrs.into(), needs: None, expect: None };
        let checked = check(&target).and_then(|()| self.needs.read(&target, settings));
        target.needs = checked.with_context(|| target.label.to_string())?;
        if kind.is_test() {
            target.expect = expectations.of_test(&target).with_context(|| target.label.to_string())?;
        }
        let generator = || Value::Labels([target.label.clone()].into());
        let outputs: Vec<Target> = (target.labels(Attr::Outs).iter())
            .map(|out| file(out.clone(), Kind::GeneratedFile, [(Attr::Generator, generator())].into()))
            .collect();
        [target].into_iter().chain(outputs).try_for_each(|target| self.add(target))
    }

    pub fn export(&mut self, label: &Label, visibility: Value) -> Result<()> {
        if label.repository().is_some() || label.package() != self.name() {
            bail!("cannot export {label}: it is not a file of this package");
        }
        let known = self.package.index.get(label).map(|at| self.package.targets[*at as usize].kind);
        if known == Some(Kind::SourceFile) {
            return Ok(());
        }
        self.add(file(label.clone(), Kind::SourceFile, [(Attr::Visibility, visibility)].into()))
    }

    fn add(&mut self, target: Target) -> Result<()> {
        if let Some((_, message)) = self.trap.as_ref().filter(|(label, _)| *label == target.label) {
            bail!("{message}");
        }
        match self.package.index.entry(target.label.clone()) {
            Entry::Vacant(slot) => slot.insert(self.package.targets.len() as u32),
            Entry::Occupied(_) => {
                self.duplicate = Some(Duplicate(target.label.clone()));
                bail!("duplicate target {}", target.label);
            }
        };
        self.package.targets.push(target);
        Ok(())
    }

    /// Adds a file target for each name of this package that is used and not declared.
    pub fn finish(mut self, layout: &Layout) -> Package {
        let Package { name, targets, index, .. } = &mut self.package;
        let mut files = Vec::new();
        for (_, label) in targets.iter().flat_map(Target::references) {
            if !index.contains_key(label) && label.repository().is_none() && label.package() == name {
                index.insert(label.clone(), (targets.len() + files.len()) as u32);
                files.push(file(label.clone(), Kind::SourceFile, Box::default()));
            }
        }
        targets.append(&mut files);
        for target in targets.iter_mut().filter(|target| target.kind == Kind::SourceFile) {
            let exists = || {
                let path = target.label.path();
                let nested = label::parent(&path) != name;
                layout.root.join(&path).exists() && !(nested && layout.package_of(&path) != Some(name))
            };
            if !self.globbed.contains(target.label.name()) && !exists() {
                target.kind = Kind::Missing;
            }
        }
        self.package
    }
}

pub fn file(label: Label, kind: Kind, attrs: Box<[(Attr, Value)]>) -> Target {
    Target { label, kind, attrs, needs: None, expect: None }
}

/// The rules about values that their types do not cover.
fn check(target: &Target) -> Result<()> {
    for (attr, value) in &target.attrs {
        match (attr, value) {
            (Attr::Size, Value::Text(size)) => drop(Size::parse(size)?),
            (Attr::Timeout, Value::Text(word)) if target.exact_timeout_s().is_none_or(|s| s == 0) => {
                Size::of_timeout_word(word).context("a timeout is a word or a number of seconds")?;
            }
            (Attr::ShardCount, Value::Int(count)) if *count > MOST_SHARDS => {
                bail!("shard_count is {count}, and cannot be above {MOST_SHARDS}");
            }
            (Attr::Runner, Value::Text(runner)) if &**runner != "pytest" => {
                return Err(suggest::unknown("runner", runner, ["pytest"]));
            }
            (Attr::Env, Value::Dict(env)) => check_variables(env)?,
            _ => {}
        }
    }
    match target.kind {
        Kind::Alias if target.get(Attr::Actual).is_none() => bail!("an alias needs \"actual\""),
        Kind::Genrule => check_genrule(target),
        kind if (kind.is_program() || kind == Kind::Fixture) && target.labels(Attr::Srcs).is_empty() => {
            bail!("a {} needs \"srcs\"", kind.name())
        }
        _ => Ok(()),
    }
}

fn check_variables(env: &[(Arc<str>, Arc<str>)]) -> Result<()> {
    match env.iter().find(|(name, _)| name.is_empty() || name.contains('=')) {
        Some((name, _)) => bail!("{name:?} cannot be the name of an environment variable"),
        None => Ok(()),
    }
}

fn check_genrule(target: &Target) -> Result<()> {
    let outs = target.labels(Attr::Outs);
    if outs.is_empty() || target.get(Attr::Cmd).or(target.get(Attr::CmdBash)).is_none() {
        bail!("a genrule needs \"outs\" and \"cmd\"");
    }
    let foreign = |out: &&Label| out.repository().is_some() || out.package() != target.label.package();
    match outs.iter().find(foreign) {
        Some(out) => bail!("the output {out} is not in this package"),
        None => Ok(()),
    }
}
