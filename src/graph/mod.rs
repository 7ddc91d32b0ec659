//! The targets of the packages that have been loaded, and which depends on which.
//!
//! The graph grows on demand: a package's targets are added together, and a target gets its edges
//! only when something selected reaches it. So a fault in an unused target stops nothing.

mod class;
mod entry;
mod imports;
mod schema;
mod select;
mod target;
mod value;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::OnceLock;

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::Dfs;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::label::Label;
use crate::limits::NESTING;

pub use class::{Declared, RuleClass};
pub use entry::Entry;
pub use schema::{Attr, Kind, Type};
pub use target::{Target, UnloadedCall};
pub use value::{Select, Texts, Value};

pub type TargetId = NodeIndex;

/// From this length, a list of labels is looked at once for all targets that have it.
pub const LONG_LIST: usize = 16;

/// What one BUILD file declares.
#[derive(Debug, Default)]
pub struct Package {
    pub name: String,
    pub targets: Vec<Target>,
    /// Each label's place in `targets`.
    pub index: FxHashMap<Label, u32>,
    pub default_visibility: Option<Texts>,
    /// The patterns that its globs include.
    pub globs: Vec<String>,
    pub entries: Vec<Entry>,
}

#[derive(Default)]
pub struct Graph {
    targets: DiGraph<Target, ()>,
    packages: FxHashMap<String, Members>,
    /// The numbers of each package's targets.
    ranges: BTreeMap<String, Range<usize>>,
    /// The targets that no loaded package declares.
    strays: FxHashMap<Label, TargetId>,
    /// The packages that were looked into to resolve a `select`.
    pub condition_packages: rustc_hash::FxHashSet<String>,
    derived: Derived,
}

/// Worked out when it is first asked for, and forgotten when any target changes.
#[derive(Default)]
struct Derived {
    tagged: OnceLock<select::Tagged>,
    /// By target.
    imports: OnceLock<Box<[OnceLock<Texts>]>>,
}

struct Members {
    first: usize,
    /// Its targets have moved into the graph.
    package: Package,
}

/// A fault in one target's definition. `load` can say where that is.
#[derive(Debug)]
pub struct TargetError {
    pub label: Label,
    pub message: String,
}

impl Graph {
    pub fn reserve(&mut self, targets: usize) {
        self.targets.reserve_nodes(targets);
    }

    pub fn add(&mut self, mut package: Package) {
        let (first, targets) = (self.targets.node_count(), std::mem::take(&mut package.targets));
        self.derived = Derived::default();
        self.ranges.insert(package.name.clone(), first..first + targets.len());
        self.packages.insert(package.name.clone(), Members { first, package });
        for target in targets {
            self.targets.add_node(target);
        }
    }

    /// Adds a target outside of its package, or in the place of one with that label.
    pub fn put(&mut self, target: Target) -> TargetId {
        self.derived = Derived::default();
        if let Some(id) = self.find(&target.label) {
            self.targets[id] = target;
            return id;
        }
        let label = target.label.clone();
        *self.strays.entry(label).or_insert(self.targets.add_node(target))
    }

    /// Adds a [`Kind::FileList`] of one or more `files`.
    pub fn add_file_list(&mut self, files: &[TargetId]) -> TargetId {
        self.derived = Derived::default();
        let list =
            self.targets.add_node(Target::new(self[files[0]].label.clone(), Kind::FileList, Box::default()));
        self.connect(files.iter().map(|file| (list, *file)).collect());
        list
    }

    /// Each is a user, and what that depends on.
    pub fn connect(&mut self, edges: Vec<(TargetId, TargetId)>) {
        self.targets.reserve_edges(edges.len());
        edges.into_iter().for_each(|(user, used)| _ = self.targets.add_edge(user, used, ()));
    }

    /// Drops it on all cores.
    pub fn free(self) {
        let (nodes, _) = self.targets.into_nodes_edges();
        rayon::join(|| nodes.into_par_iter().for_each(drop), || self.packages.into_par_iter().for_each(drop));
    }

    pub fn len(&self) -> usize {
        self.targets.node_count()
    }

    pub fn has_package(&self, package: &str) -> bool {
        self.packages.contains_key(package)
    }

    pub fn default_visibility(&self, package: &str) -> Option<&Texts> {
        self.packages.get(package)?.package.default_visibility.as_ref()
    }

    pub fn packages(&self) -> impl Iterator<Item = &str> {
        self.packages.keys().map(String::as_str)
    }

    pub fn globs(&self, package: &str) -> &[String] {
        self.packages.get(package).map_or(&[], |members| &members.package.globs)
    }

    /// By package, and then as they were declared.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        let mut packages: Vec<&Package> = self.packages.values().map(|members| &members.package).collect();
        packages.sort_by_key(|package| &package.name);
        packages.into_iter().flat_map(|package| &package.entries)
    }

    pub fn find(&self, label: &Label) -> Option<TargetId> {
        let member = |members: &Members| {
            Some(NodeIndex::new(members.first + *members.package.index.get(label)? as usize))
        };
        self.packages.get(label.package()).and_then(member).or_else(|| self.strays.get(label).copied())
    }

    /// The target behind a label that a linked target holds.
    pub fn linked(&self, label: &Label) -> TargetId {
        self.find(label).expect("linking has resolved this label")
    }

    /// The same, through any aliases.
    pub fn actual(&self, label: &Label) -> &Target {
        &self[self.behind_aliases(label)]
    }

    fn behind_aliases(&self, label: &Label) -> TargetId {
        let mut id = self.linked(label);
        while let [actual] = self[id].labels(Attr::Actual) {
            id = self.linked(actual);
        }
        id
    }

    /// A package's targets, in the order of their declaration.
    pub fn members(&self, package: &str) -> impl Iterator<Item = TargetId> + use<> {
        self.ranges.get(package).cloned().unwrap_or_default().map(NodeIndex::new)
    }

    pub fn ids(&self) -> impl Iterator<Item = TargetId> + use<> {
        self.targets.node_indices()
    }

    /// With the files of a [`Kind::FileList`] in its place.
    pub fn dependencies(&self, id: TargetId) -> impl Iterator<Item = TargetId> {
        self.targets.neighbors(id).flat_map(|used| {
            let files = (self[used].kind == Kind::FileList).then(|| self.targets.neighbors(used));
            files.is_none().then_some(used).into_iter().chain(files.into_iter().flatten())
        })
    }

    /// The linked targets that depend on this one directly, or the lists through which they do.
    pub fn users(&self, id: TargetId) -> impl Iterator<Item = TargetId> {
        self.targets.neighbors_directed(id, petgraph::Incoming)
    }

    /// `roots` and everything that they depend on, sorted by label.
    pub fn closure(&self, roots: &[TargetId]) -> Vec<TargetId> {
        let mut walk = Dfs::empty(&self.targets);
        walk.stack.extend(roots);
        let mut found: Vec<TargetId> = std::iter::from_fn(|| walk.next(&self.targets))
            .filter(|id| self[*id].kind != Kind::FileList)
            .collect();
        self.sort(&mut found);
        found
    }

    pub fn sort(&self, ids: &mut [TargetId]) {
        let label = |id: &TargetId| &self[*id].label;
        // The labels of one package stand together, and are much cheaper to sort apart.
        let mut runs: Vec<&mut [TargetId]> =
            ids.par_chunk_by_mut(|a, b| label(a).package() == label(b).package()).collect();
        runs.par_iter_mut().for_each(|run| run.sort_by_key(label));
        runs.sort_by_key(|run| label(&run[0]));
        let is_done = runs.windows(2).all(|pair| pair[0].last().map(label) <= pair[1].first().map(label));
        let joined: Vec<TargetId> = runs.iter().flat_map(|run| run.iter().copied()).collect();
        ids.copy_from_slice(&joined);
        if !is_done {
            ids.par_sort_by_key(label);
        }
    }

    /// Refuses a cycle, and a chain that is too long to follow.
    pub fn check_edges(&self) -> Result<(), TargetError> {
        let edges = self.targets.raw_edges();
        let (mut is_used, mut uses) = (vec![false; self.len()], vec![false; self.len()]);
        edges
            .iter()
            .for_each(|edge| (uses[edge.source().index()], is_used[edge.target().index()]) = (true, true));
        // Most graphs have no path of three edges, which this shows much sooner than a sort.
        if !edges.iter().any(|edge| is_used[edge.source().index()] && uses[edge.target().index()]) {
            return Ok(());
        }
        let cycle = match petgraph::algo::toposort(&self.targets, None) {
            Ok(order) => return self.check_depth(&order),
            Err(cycle) => cycle,
        };
        let start = cycle.node_id();
        let way_back = |from| petgraph::algo::astar(&self.targets, from, |id| id == start, |_| 1, |_| 0);
        let (_, path) = self.dependencies(start).find_map(way_back).unwrap_or_default();
        let labels: Vec<&str> = [start].iter().chain(&path).map(|id| self[*id].label.as_str()).collect();
        Err(self[start].error(format!("dependency cycle: {}", labels.join(" -> "))))
    }

    /// In `order`, each target stands before those that it depends on.
    fn check_depth(&self, order: &[TargetId]) -> Result<(), TargetError> {
        let mut depths = vec![0u16; self.len()];
        for id in order.iter().rev() {
            let depth = self.targets.neighbors(*id).map(|used| depths[used.index()] + 1).max().unwrap_or(0);
            if usize::from(depth) > NESTING {
                return Err(self[*id]
                    .error(format!("its chain of dependencies is longer than the limit of {NESTING}")));
            }
            depths[id.index()] = depth;
        }
        Ok(())
    }
}

impl std::ops::Index<TargetId> for Graph {
    type Output = Target;

    fn index(&self, id: TargetId) -> &Target {
        &self.targets[id]
    }
}

impl std::ops::IndexMut<TargetId> for Graph {
    fn index_mut(&mut self, id: TargetId) -> &mut Target {
        self.derived = Derived::default();
        &mut self.targets[id]
    }
}

impl fmt::Display for TargetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.label, self.message)
    }
}

impl std::error::Error for TargetError {}
