//! Collects the targets of one package while its BUILD file runs.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context as _, Result, bail};
use rustc_hash::FxHashSet;

use super::Layout;
use super::arguments::{self, Call};
use super::context::Context;
use super::glob::Listings;
use super::language::Unknown;
use super::needs::NeedsReader;
use super::values::Values;
use crate::graph::{Attr, Kind, LONG_LIST, Package, RuleClass, Target, Type, UnloadedCall, Value};
use crate::label::{self, Label};
use crate::spec::{Obstacle, Settings};

type Input<'v> = starlark::values::Value<'v>;

pub struct Duplicate(pub Label);

#[derive(Default)]
pub struct PackageBuilder {
    pub package: Package,
    /// The names that globs have found, which are known to be files of this package.
    pub globbed: FxHashSet<String>,
    pub listings: Listings,
    /// Fail with this message where this target is declared.
    pub trap: Option<(Label, String)>,
    pub duplicate: Option<Duplicate>,
    /// The suites that have asked for their entries of the expectations file.
    pub suites: Vec<Label>,
    /// Whether its loads reach a missing repository.
    pub is_guarded: bool,
    /// The calls that went to one, each with the name that it was given, and whether it only gave a value.
    pub unloaded: Vec<(Option<String>, UnloadedCall, Arc<AtomicBool>)>,
    /// How many targets there were when the first finalizer began.
    pub finalizing: Option<usize>,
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
        self.values.convert(kind, input, &self.package.name, &settings.own_names)
    }

    pub fn begin_finalizing(&mut self) {
        self.finalizing.get_or_insert(self.package.targets.len());
    }

    /// The targets that a macro can see. No finalizer sees what finalizers declare.
    pub fn visible(&self) -> &[Target] {
        &self.package.targets[..self.finalizing.unwrap_or(self.package.targets.len())]
    }

    pub fn add_rule<'v>(
        &mut self,
        kind: Kind,
        class: Option<&Arc<RuleClass>>,
        arguments: &[(&'v str, Input<'v>)],
        Context { settings, expectations, .. }: &Context,
    ) -> Result<()> {
        let name = arguments.iter().find(|(key, _)| *key == "name").map(|(_, name)| *name);
        if let Some(unknown) = name.and_then(Unknown::from_value) {
            // Whatever else has a name that nobody knows cannot be used either.
            return if kind.is_test() || kind == Kind::TestSuite {
                Err(unknown.refusal("the name of a test"))
            } else {
                Ok(())
            };
        }
        let name = name
            .and_then(Input::unpack_str)
            .with_context(|| format!("{} needs a \"name\" that is a string", kind.name()))?;
        let call = Call { kind, class, package: &self.package.name, own_names: &settings.own_names };
        let mut target = call.target(name, arguments, &mut self.values)?;
        match arguments::check(&target).and_then(|()| self.needs.read(&target, settings)) {
            Ok(needs) => target.needs = needs,
            Err(error) if is_bazels_business(&target, &error, settings) => {
                target.more_mut().obstacle =
                    Some(Obstacle::Undeclared(format!("{}: {error:#}", target.label)));
            }
            Err(error) => return Err(error.context(target.label.to_string())),
        }
        if kind.is_test() {
            target.expect = expectations.of_test(&target).with_context(|| target.label.to_string())?;
        }
        let has_outputs = kind == Kind::Genrule || class.is_some();
        let outputs = if has_outputs {
            arguments::outputs(&target).with_context(|| target.label.to_string())?
        } else {
            Vec::new()
        };
        let generator = || [(Attr::Generator, Value::Labels([target.label.clone()].into()))].into();
        let outputs: Vec<Target> =
            outputs.into_iter().map(|out| Target::new(out, Kind::GeneratedFile, generator())).collect();
        [target].into_iter().chain(outputs).try_for_each(|target| self.add(target))
    }

    pub fn export(&mut self, label: &Label, visibility: Value) -> Result<()> {
        if label.package() != self.name() {
            bail!("cannot export {label}: it is not a file of this package");
        }
        let known = self.package.index.get(label).map(|at| self.package.targets[*at as usize].kind);
        if known == Some(Kind::SourceFile) {
            return Ok(());
        }
        self.add(Target::new(label.clone(), Kind::SourceFile, [(Attr::Visibility, visibility)].into()))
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

    /// Adds a target for each call that went to a missing repository, and a file for each name of
    /// this package that is used and not declared.
    pub fn finish(mut self, layout: &Layout) -> Result<Package> {
        let calls = std::mem::take(&mut self.unloaded)
            .into_iter()
            .filter(|(.., is_used)| !is_used.load(Ordering::Relaxed));
        for (number, (name, call, _)) in calls.enumerate() {
            let own = name
                .and_then(|name| Label::new(self.name(), &name).ok())
                .filter(|label| !self.package.index.contains_key(label));
            let label =
                own.map_or_else(|| Label::new(self.name(), &format!("{}#{}", call.symbol, number + 1)), Ok)?;
            self.add(Target::unloaded(label, call))?;
        }
        let Package { name, targets, index, .. } = &mut self.package;
        let mut files = Vec::new();
        let (mut used, mut long_lists) = (Vec::new(), FxHashSet::default());
        for value in targets.iter().flat_map(Target::naming_values) {
            if !matches!(value, Value::Labels(labels) if labels.len() >= LONG_LIST && !long_lists.insert(labels.as_ptr()))
            {
                value.collect_labels(&mut used);
            }
        }
        for label in used {
            if !index.contains_key(label) && label.package() == name {
                index.insert(label.clone(), (targets.len() + files.len()) as u32);
                files.push(Target::new(label.clone(), Kind::SourceFile, Box::default()));
            }
        }
        targets.append(&mut files);
        let folder = label::folder(name);
        for target in targets.iter_mut().filter(|target| target.kind == Kind::SourceFile) {
            let exists = || {
                let path = target.label.path();
                let nested = label::parent(&path) != folder;
                layout.locate(&path).exists() && !(nested && layout.package_of(&path) != Some(&folder))
            };
            if !self.globbed.contains(target.label.name()) && !exists() {
                target.kind = Kind::Missing;
            }
        }
        Ok(self.package)
    }
}

/// Bazel lists a target that it could not run, and knows nothing of drivers. So in a project of
/// Bazel's such a fault stops only that target, unless it is a slip in one of rulegen's names.
fn is_bazels_business(target: &Target, error: &anyhow::Error, settings: &Settings) -> bool {
    settings.is_bazels && !target.uses_rulegen() && !format!("{error:#}").contains("did you mean")
}
