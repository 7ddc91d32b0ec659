//! Starlark in, graph out. No other module knows Starlark.
//!
//! No target remembers where it was declared. When one is at fault, its package is evaluated
//! again with a trap set, which costs nothing until then and gives the whole call stack.

mod context;
pub mod expectations;
mod glob;
mod label_value;
mod layout;
mod link;
mod modules;
mod natives;
mod needs;
mod package;
mod primitives;
mod settings;
mod values;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use rayon::prelude::*;

use crate::graph::{Graph, Kind, Package, TargetError, TargetId};
use crate::label::{Label, Pattern, Scope};
use crate::spec::{Filter, Settings};
use modules::Modules;
use package::{Duplicate, PackageBuilder};

pub use glob::Glob;
pub use layout::{Layout, OUTPUT_FOLDER, OUTPUT_MARKER};

/// Starlark's parser and compiler recurse once for each level of nesting.
pub const STACK_SIZE: usize = 256 << 20;

pub struct Workspace {
    pub layout: Arc<Layout>,
    pub settings: Arc<Settings>,
    modules: Modules,
}

/// The targets that a command line means, with everything that its tests depend on linked.
pub struct Selection {
    pub graph: Graph,
    /// Tests, suites and other rules, sorted by label.
    pub rules: Vec<TargetId>,
}

impl Selection {
    pub fn tests(&self) -> impl Iterator<Item = TargetId> {
        self.rules.iter().copied().filter(|id| self.graph[*id].kind.is_test())
    }
}

impl Workspace {
    /// Opens the workspace that holds the folder `inside`. Suites that name no backends get those
    /// of `picked` beside the default ones.
    pub fn open(inside: &Path, picked: &[String]) -> Result<Workspace> {
        // This fails only if the pool is there already.
        let _ = rayon::ThreadPoolBuilder::new().stack_size(STACK_SIZE).build_global();
        let layout = Arc::new(Layout::find(inside)?);
        let mut settings = settings::evaluate(&layout)?;
        for name in picked {
            if settings.backend(name).is_ok() && !settings.default_backends.contains(name) {
                settings.default_backends.push(name.clone());
            }
        }
        let settings = Arc::new(settings);
        let mut modules = Modules::new(&layout, &settings);
        modules.expectations = Arc::new(expectations::ExpectationsFile::read(&layout, &settings)?);
        Ok(Workspace { modules, layout, settings })
    }

    /// Loads as well as it can while the list of cases at `path` is missing or stale: other lists may
    /// be missing too, and what is said of single cases is left out.
    pub fn prepare_to_discover(&mut self, path: String) {
        (self.modules.discovering, self.modules.expectations) = (Some(path), Arc::default());
    }

    pub fn select(&self, patterns: &[Pattern], include_manual: bool, filter: &Filter) -> Result<Selection> {
        let select = || {
            let mut graph = Graph::default();
            let mut packages = Vec::new();
            for pattern in patterns {
                packages.extend(self.packages_for(pattern)?);
            }
            self.load(&mut graph, packages)?;
            let mut suites = Vec::new();
            for pattern in patterns {
                if let Scope::Target(label) = &pattern.scope {
                    link::resolve(self, &graph, label).map_err(|problem| anyhow!(problem))?;
                }
                let matching = graph.matching(pattern, include_manual);
                suites.extend(matching.into_iter().filter(|id| graph[*id].kind == Kind::TestSuite));
            }
            link::suites(self, &mut graph, suites)?;
            let rules = graph.select(patterns, include_manual, filter);
            let mut selection = Selection { graph, rules };
            let tests = selection.tests().collect();
            self.link(&mut selection.graph, tests)?;
            Ok(selection)
        };
        select().map_err(|error| self.locate(error))
    }

    /// The one target `label`, with its tests if it is a suite. Here a file needs no rule that uses it.
    pub fn find(&self, label: &Label) -> Result<(Graph, TargetId)> {
        self.layout.require_package(label.package())?;
        let mut package = self.package(label.package())?;
        if !package.index.contains_key(label) && self.layout.is_file(&label.path()) {
            package.index.insert(label.clone(), package.targets.len() as u32);
            package.targets.push(package::file(label.clone(), Kind::SourceFile, Box::default()));
        }
        let mut graph = Graph::default();
        graph.add(package);
        let id = link::resolve(self, &graph, label).map_err(|problem| anyhow!(problem))?;
        if graph[id].kind == Kind::TestSuite {
            link::suites(self, &mut graph, vec![id]).map_err(|error| self.locate(error))?;
        }
        Ok((graph, id))
    }

    /// Loads and connects everything that `roots` depend on.
    pub fn link(&self, graph: &mut Graph, roots: Vec<TargetId>) -> Result<()> {
        link::closure(self, graph, roots)?;
        Ok(graph.check_acyclic()?)
    }

    /// Gives a [`TargetError`] its file, its line and the macro calls that led there.
    pub fn locate(&self, error: anyhow::Error) -> anyhow::Error {
        let Some(TargetError { label, .. }) = error.downcast_ref() else { return error };
        self.trap(label, error.to_string()).unwrap_or(error)
    }

    fn trap(&self, label: &Label, message: String) -> Option<anyhow::Error> {
        let mut builder = PackageBuilder::new(label.package());
        builder.trap = Some((label.clone(), message));
        self.modules.evaluate_package(builder).1.err()
    }

    fn packages_for(&self, pattern: &Pattern) -> Result<Vec<String>> {
        match &pattern.scope {
            Scope::Below(_) if pattern.negative => Ok(Vec::new()),
            Scope::Below(folder) => self.layout.packages_below(folder),
            Scope::Target(label) | Scope::Package(label) => {
                self.layout.require_package(label.package())?;
                Ok(vec![label.package().to_owned()])
            }
        }
    }

    /// Evaluates the packages side by side, and adds them in an order that does not depend on timing.
    fn load(&self, graph: &mut Graph, mut packages: Vec<String>) -> Result<()> {
        packages.sort();
        packages.dedup();
        let loaded: Vec<Result<Package>> =
            packages.par_iter().with_max_len(1).map(|name| self.package(name)).collect();
        for package in loaded {
            graph.add(package?);
        }
        Ok(())
    }

    fn package(&self, name: &str) -> Result<Package> {
        let (builder, outcome) = self.modules.evaluate_package(PackageBuilder::new(name));
        match (outcome, &builder.duplicate) {
            (Ok(()), _) => {
                self.modules.expectations.check_used(&builder.package, &builder.suites, &self.settings)?;
                Ok(builder.finish(&self.layout))
            }
            (Err(error), None) => Err(error),
            (Err(error), Some(Duplicate(label))) => {
                let first = self.trap(label, format!("{label} is first declared here"));
                Err(anyhow!("{error}\n{}", first.map(|first| first.to_string()).unwrap_or_default()))
            }
        }
    }
}
