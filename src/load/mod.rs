//! Starlark in, graph out. No other module knows Starlark.
//!
//! No target remembers where it was declared. When one is at fault, its package is evaluated
//! again with a trap set, which costs nothing until then and gives the whole call stack.

mod arguments;
mod built_in;
mod changes;
mod configure;
mod context;
mod entries;
mod existing;
pub mod expectations;
mod glob;
mod language;
mod layout;
mod link;
mod modules;
mod natives;
mod needs;
mod options;
mod package;
mod primitives;
mod root;
mod values;

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result, anyhow};
use rustc_hash::FxHashSet;

use crate::graph::{Graph, Kind, Package, Target, TargetError, TargetId, UnloadedCall};
use crate::label::{Label, Pattern, Scope};
use crate::limits;
use crate::spec::{Filter, Portion, Settings};
use link::Linker;
use modules::Modules;
use package::{Duplicate, PackageBuilder};

pub use self::glob::Glob;
pub use changes::Affected;
pub use layout::{Layout, OUTPUT_FOLDER, OUTPUT_MARKER};
pub use options::Options;

pub struct Workspace {
    pub layout: Arc<Layout>,
    pub settings: Arc<Settings>,
    pub options: Options,
    /// The files on which every target depends, be they there or not.
    root_files: Vec<String>,
    modules: Modules,
}

struct PackageFailure {
    error: anyhow::Error,
    /// Whether the package's loads reach a missing repository.
    is_guarded: bool,
}

/// The targets that a command line means.
pub struct Selection {
    pub graph: Graph,
    /// Tests, suites and other rules, sorted by label.
    pub rules: Vec<TargetId>,
    pub portion: Portion,
}

impl Selection {
    /// The calls that went to missing repositories, and so may have declared more of them.
    pub fn unloaded(&self) -> impl Iterator<Item = (TargetId, &UnloadedCall)> {
        self.rules.iter().filter_map(|id| Some((*id, self.graph[*id].call()?)))
    }

    pub fn tests(&self) -> impl Iterator<Item = TargetId> {
        self.rules.iter().copied().filter(|id| self.graph[*id].kind.is_test())
    }
}

impl Workspace {
    /// Opens the workspace that holds the folder `inside`.
    pub fn open(inside: &Path, mut options: Options) -> Result<Workspace> {
        // An error without a source says that the pool is there already.
        if let Err(error) = rayon::ThreadPoolBuilder::new().stack_size(limits::STACK).build_global()
            && error.source().is_some()
        {
            return Err(error).context("cannot start a thread for each core (RAYON_NUM_THREADS sets fewer)");
        }
        modules::warm_up();
        let layout = Arc::new(Layout::find(inside)?);
        let settings = Arc::new(options.apply(root::evaluate(&layout, options.skips_inventories)?, &layout)?);
        let mut modules = Modules::new(&layout, &settings);
        modules.expectations = Arc::new(expectations::ExpectationsFile::read(&layout, &settings)?);
        modules.notes_entries = options.notes_entries;
        let fixed = layout::ROOT_FILES
            .into_iter()
            .chain([".bazelignore", settings.expectations_path()])
            .map(str::to_owned);
        let root_files =
            layout.consulted().into_iter().filter(|path| layout.is_file(path)).chain(fixed).collect();
        Ok(Workspace { modules, layout, settings, options, root_files })
    }

    /// Loads as well as it can while the list of cases at `path` is missing or stale: other lists may
    /// be missing too, and what is said of single cases is left out.
    pub fn prepare_to_discover(&mut self, path: String) {
        (self.modules.discovering, self.modules.expectations) = (Some(path), Arc::default());
    }

    /// The selection, with everything that its tests depend on linked.
    pub fn select(&self, patterns: &[Pattern], include_manual: bool, filter: &Filter) -> Result<Selection> {
        let mut selection = self.query(patterns, include_manual, filter)?;
        self.link_tests(&mut selection).map(|()| selection)
    }

    pub fn link_tests(&self, selection: &mut Selection) -> Result<()> {
        let tests = selection.tests().collect();
        self.link(&mut selection.graph, tests)
    }

    /// The selection, with no more loaded than it takes to know it.
    pub fn query(&self, patterns: &[Pattern], include_manual: bool, filter: &Filter) -> Result<Selection> {
        let select = || {
            let mut graph = Graph::default();
            let (packages, found) = self
                .packages(|load| patterns.iter().try_for_each(|pattern| self.find_packages(pattern, load)));
            found?;
            graph.reserve(packages.values().flatten().map(|package| package.targets.len()).sum());
            for (name, package) in packages {
                // A package that does not load can be taken away with a wildcard.
                let covers = |pattern: &&Pattern| {
                    pattern.scope.spans(&name)
                        || (!pattern.negative
                            && pattern.scope.label().is_some_and(|label| label.package() == name))
                };
                match package {
                    Ok(package) => graph.add(package),
                    Err(_) if patterns.iter().rfind(covers).is_some_and(|last| last.negative) => {}
                    Err(failure) => return Err(failure.error),
                }
            }
            let mut suites = Vec::new();
            for pattern in patterns {
                if let Scope::Target(label) = &pattern.scope {
                    link::resolve(self, &graph, label).map_err(|problem| anyhow!(problem))?;
                }
                let matching = graph.matching(pattern, include_manual);
                suites.extend(matching.into_iter().filter(|id| graph[*id].kind == Kind::TestSuite));
            }
            Linker::new(self, &mut graph).suites(suites)?;
            let (acyclic, all) =
                rayon::join(|| graph.check_edges(), || graph.select(patterns, include_manual));
            acyclic?;
            let (rules, dropped): (Vec<_>, Vec<_>) = all.into_iter().partition(|id| {
                let test = &graph[*id];
                filter.is_empty()
                    || !test.kind.is_test()
                    || filter.admits(&test.label, test.tags(), test.size(), || test.backend())
            });
            let wanted = dropped.into_iter().map(|id| &graph[id]).filter(|test| !test.is_always_excluded());
            let portion = Portion { shard: None, left_out: wanted.map(|test| test.label.clone()).collect() };
            Ok(Selection { graph, rules, portion })
        };
        select().map_err(|error| self.locate(error))
    }

    /// The one target `label`, with its tests if it is a suite. Here a file needs no rule that uses it.
    pub fn find(&self, label: &Label) -> Result<(Graph, TargetId)> {
        let mut graph = Graph::default();
        let id = match Linker::new(self, &mut graph).fetch(label) {
            Err(_) if self.settings.prebuilts.is_exact(label) => {
                graph.put(Target::new(label.clone(), Kind::Missing, Box::default()))
            }
            Err(_) if graph.has_package(label.package()) && self.layout.is_file(&label.path()) => {
                graph.put(Target::new(label.clone(), Kind::SourceFile, Box::default()))
            }
            found => found?,
        };
        if graph[id].kind == Kind::TestSuite {
            Linker::new(self, &mut graph).suites(vec![id]).map_err(|error| self.locate(error))?;
        }
        Ok((graph, id))
    }

    /// Loads and connects everything that `roots` depend on.
    pub fn link(&self, graph: &mut Graph, roots: Vec<TargetId>) -> Result<()> {
        let linked = Linker::new(self, graph).closure(roots);
        linked.and_then(|()| Ok(graph.check_edges()?)).map_err(|error| self.locate(error))
    }

    /// Looks for the faults that should stop a listing. Bazel lists a test whatever its dependencies
    /// are, and projects rely on that. So only rulegen's own tests are held to all of theirs.
    pub fn check_listed(&self, selection: &mut Selection) -> Result<()> {
        let (own, plain) = selection.tests().partition(|id| selection.graph[*id].uses_rulegen());
        Linker::new(self, &mut selection.graph).closure(own).map_err(|error| self.locate(error))?;
        let mut linker = Linker::new(self, &mut selection.graph);
        linker.stays_near = true;
        let linked = linker.closure(if self.settings.is_bazels { Vec::new() } else { plain });
        linked.and_then(|()| Ok(selection.graph.check_edges()?)).map_err(|error| self.locate(error))
    }

    /// Resolves the `select`s of `targets` where it can, and links nothing.
    pub fn configure(&self, graph: &mut Graph, targets: &[TargetId]) {
        let mut linker = Linker::new(self, graph);
        targets.iter().for_each(|id| drop(linker.configure(*id)));
    }

    /// `roots` and all of this workspace that they name, in any branch of a `select`.
    pub fn as_written(&self, graph: &mut Graph, roots: Vec<TargetId>) -> Result<Vec<TargetId>> {
        Linker::new(self, graph).as_written(roots).map_err(|error| self.locate(error))
    }

    /// Gives a [`TargetError`] its file, its line and the macro calls that led there.
    pub fn locate(&self, error: anyhow::Error) -> anyhow::Error {
        let Some(TargetError { label, .. }) = error.downcast_ref() else { return error };
        self.trap(label, error.to_string()).unwrap_or(error)
    }

    /// Where a target is declared, and the macro calls that led there.
    pub fn declaration(&self, label: &Label) -> Option<String> {
        Some(self.trap(label, "here".to_owned())?.to_string().strip_prefix("here\n")?.to_owned())
    }

    fn trap(&self, label: &Label, message: String) -> Option<anyhow::Error> {
        let mut builder = PackageBuilder::new(label.package());
        builder.trap = Some((label.clone(), message));
        self.modules.evaluate_package(builder).1.err()
    }

    fn find_packages(&self, pattern: &Pattern, found: &mut dyn FnMut(&str)) -> Result<()> {
        match &pattern.scope {
            // Even one with "-" is loaded: its suites take their tests away, wherever those are.
            Scope::Below(folder) => self
                .layout
                .visit_packages(folder, found)
                .or_else(|error| if pattern.negative { Ok(()) } else { Err(error) }),
            Scope::Target(label) | Scope::Package(label) => {
                self.layout.require_package(label.package()).map(|()| found(label.package()))
            }
        }
    }

    /// Evaluates packages side by side as soon as `find` names them.
    fn packages<T>(
        &self,
        find: impl FnOnce(&mut dyn FnMut(&str)) -> T,
    ) -> (BTreeMap<String, Result<Package, PackageFailure>>, T) {
        let (mut seen, (done, packages)) = (FxHashSet::default(), mpsc::channel());
        let targets = AtomicUsize::new(0);
        let load = |name: &str| {
            let is_within = |more| targets.fetch_add(more, Ordering::Relaxed) + more <= limits::TARGETS;
            let package = is_within(0).then(|| self.package(name)).transpose()?;
            package.filter(|package| is_within(package.targets.len())).ok_or_else(|| {
                let (file, limit) = (self.layout.build_file(name).unwrap_or_default(), limits::TARGETS);
                PackageFailure {
                    error: anyhow!("{file}: with its targets there are more than the limit of {limit}"),
                    is_guarded: false,
                }
            })
        };
        let outcome = rayon::in_place_scope(|scope| {
            find(&mut |name| {
                if seen.insert(name.to_owned()) {
                    let (name, done, load) = (name.to_owned(), &done, &load);
                    scope.spawn(move |_| drop(done.send((name.clone(), load(&name)))));
                }
            })
        });
        (packages.try_iter().collect(), outcome)
    }

    fn package(&self, name: &str) -> Result<Package, PackageFailure> {
        let (builder, outcome) = self.modules.evaluate_package(PackageBuilder::new(name));
        let is_guarded = builder.is_guarded;
        let package = match (outcome, &builder.duplicate) {
            (Ok(()), _) if self.options.notes_entries => builder.finish(&self.layout),
            (Ok(()), _) => {
                (self.modules.expectations.check_used(&builder.package, &builder.suites, &self.settings))
                    .and_then(|()| builder.finish(&self.layout))
            }
            (Err(error), None) => Err(error),
            (Err(error), Some(Duplicate(label))) => {
                let first = self.trap(label, format!("{label} is first declared here"));
                Err(anyhow!("{error}\n{}", first.map(|first| first.to_string()).unwrap_or_default()))
            }
        };
        package.map_err(|error| PackageFailure { error, is_guarded })
    }
}
