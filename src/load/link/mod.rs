//! Resolves labels to targets, loading the packages that they lead to.

mod lists;

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{PackageFailure, Workspace};
use crate::graph::{Attr, Graph, Kind, Target, TargetId, UnloadedCall};
use crate::label::{self, Label};
use crate::spec::{Obstacle, RunfilesLibrary};
use crate::suggest;
use lists::SharedList;

pub struct Linker<'a> {
    pub workspace: &'a Workspace,
    pub graph: &'a mut Graph,
    failed: FxHashMap<String, PackageFailure>,
    /// Whether labels that lead nowhere are passed over, but for those in `srcs` of the same package.
    pub stays_near: bool,
    /// The label that each file of a `prebuilt` pattern has been given to.
    pub built: FxHashMap<String, Label>,
    /// For each condition that has been looked at, what it asks for if it holds.
    pub conditions: FxHashMap<Label, Option<BTreeSet<String>>>,
    /// How many conditions are being looked at, one inside the other.
    pub depth: usize,
    /// By the address of each list.
    shared: FxHashMap<usize, SharedList>,
}

impl<'a> Linker<'a> {
    pub fn new(workspace: &'a Workspace, graph: &'a mut Graph) -> Linker<'a> {
        let (failed, built, conditions, shared) = Default::default();
        Linker { workspace, graph, failed, built, conditions, shared, depth: 0, stays_near: false }
    }

    /// Links `suites` and the suites in them, which is enough to know their tests.
    pub fn suites(&mut self, suites: Vec<TargetId>) -> Result<()> {
        self.link(suites, |target| target.kind == Kind::TestSuite)
    }

    pub fn closure(&mut self, roots: Vec<TargetId>) -> Result<()> {
        let prebuilts = &self.workspace.settings.prebuilts;
        self.link(roots, |target| target.kind != Kind::SourceFile || prebuilts.is_exact(&target.label))
    }

    /// Works in waves, so that the packages which one wave needs are loaded side by side.
    fn link(&mut self, mut wave: Vec<TargetId>, follow: impl Fn(&Target) -> bool) -> Result<()> {
        let mut seen = Vec::new();
        while !wave.is_empty() {
            seen.resize(self.graph.len(), false);
            let is_linked = |id: TargetId| self.graph.dependencies(id).next().is_some();
            wave.retain(|id| !std::mem::replace(&mut seen[id.index()], true) && !is_linked(*id));
            self.configure_all(&wave)?;
            self.share_long_lists(&wave);
            let mut found = self.find_all(&wave);
            let unknown = found.iter().flatten().filter_map(|(.., used)| used.as_ref().err());
            let packages: FxHashSet<&str> = unknown.map(Label::package).collect();
            if !packages.is_empty() && !self.stays_near {
                self.load(packages.into_iter().map(str::to_owned).collect());
                found = self.find_all(&wave);
            }
            let mut edges = Vec::with_capacity(found.iter().map(Vec::len).sum());
            for (id, attr, found) in found.into_iter().flatten() {
                let used = match found {
                    Ok(used) if self.graph[used].kind != Kind::Missing => used,
                    Ok(used) if !self.stays_near || attr == Attr::Srcs => {
                        self.stand_in(id, attr, self.graph[used].label.clone())?
                    }
                    Err(label) if !self.stays_near => self.stand_in(id, attr, label)?,
                    _ => continue,
                };
                check_use(attr, &self.graph[used]).map_err(|problem| self.in_attribute(id, attr, problem))?;
                edges.push((id, used));
            }
            wave = edges.iter().map(|(_, used)| *used).filter(|used| follow(&self.graph[*used])).collect();
            self.graph.connect(edges);
        }
        Ok(())
    }

    fn in_attribute(&self, user: TargetId, attr: Attr, problem: String) -> anyhow::Error {
        self.graph[user].error(format!("in \"{}\": {problem}", attr.name())).into()
    }

    /// A package that fails is remembered. Whether that matters depends on who needs it.
    fn load(&mut self, mut packages: Vec<String>) {
        let layout = &self.workspace.layout;
        packages.retain(|name| {
            !self.graph.has_package(name) && !self.failed.contains_key(name) && layout.is_package(name)
        });
        for (name, package) in self.workspace.packages(|load| packages.iter().for_each(|name| load(name))).0 {
            match package {
                Ok(package) => self.graph.add(package),
                Err(failure) => drop(self.failed.insert(name, failure)),
            }
        }
    }

    /// The target that `label` names. The error is an [`Obstacle`] if a missing repository is to blame.
    pub fn fetch(&mut self, label: &Label) -> Result<TargetId> {
        self.load(vec![label.package().to_owned()]);
        let undeclared = |problem| anyhow::Error::from(Obstacle::Undeclared(problem));
        match self.failed.get(label.package()) {
            Some(PackageFailure { error, is_guarded: true }) => {
                Err(undeclared(format!("cannot load the package of {label}: {error:#}")))
            }
            Some(PackageFailure { error, .. }) => Err(anyhow!("{error:#}")),
            None => resolve(self.workspace, self.graph, label).map_err(|problem| {
                let is_in_doubt =
                    self.workspace.layout.absence(label).is_some() || first_call(self.graph, label).is_some();
                if is_in_doubt { undeclared(problem) } else { anyhow!(problem) }
            }),
        }
    }

    /// What takes the place of a target that `user` names and no package has.
    fn stand_in(&mut self, user: TargetId, attr: Attr, label: Label) -> Result<TargetId> {
        let error = match self.fetch(&label) {
            Ok(id) => return Ok(id),
            Err(error) => error,
        };
        let prebuilts = &self.workspace.settings.prebuilts;
        // A name with a dot is more likely a misspelt file than a program that a pattern covers.
        let is_built =
            prebuilts.find(&label, !label.name().contains('.') || label.repository().is_some()).is_some();
        let is_compiled_in = self.graph[user].kind.is_other() && attr == Attr::Deps;
        // Bazel runs the other tests, and a file may be missing only because it has to be downloaded.
        let is_bazels_business = self.workspace.settings.is_bazels
            && !self.graph[user].uses_rulegen()
            && !self.failed.contains_key(label.package());
        let stand_in = match first_call(self.graph, &label) {
            _ if RunfilesLibrary::of(&label).is_some() && !is_built => {
                Target::new(label, Kind::Unloaded, Box::default())
            }
            Some(call) if attr == Attr::Tests => {
                Target::unloaded(label, UnloadedCall { is_test: true, ..call.clone() })
            }
            _ if !matches!(attr, Attr::Tests | Attr::Fixtures)
                && (is_built || is_compiled_in || is_bazels_business || error.is::<Obstacle>()) =>
            {
                let mut target = Target::new(label.clone(), Kind::Unloaded, Box::default());
                let advice =
                    format!("{error:#}. Or name its file with prebuilt(label = \"{label}\", path = \"...\")");
                target.more_mut().obstacle = Some(Obstacle::Undeclared(advice));
                target
            }
            _ if self.failed.contains_key(label.package()) => return Err(anyhow!("{error:#}")),
            _ => return Err(self.in_attribute(user, attr, error.to_string())),
        };
        Ok(self.graph.put(stand_in))
    }

    /// `roots`, and every target of this workspace that they name, in any branch of a `select`.
    pub fn as_written(&mut self, mut open: Vec<TargetId>) -> Result<Vec<TargetId>> {
        let mut found = vec![false; self.graph.len()];
        open.iter().for_each(|id| found[id.index()] = true);
        while !open.is_empty() {
            self.configure_all(&open)?;
            let named =
                open.par_iter().flat_map_iter(|id| self.named_by(*id).into_iter().map(|named| (*id, named)));
            let named: Vec<_> = named.collect();
            open.clear();
            for (id, named) in named {
                // What stands in a branch that is not taken, or in a compiler's input, is Bazel's to miss.
                let used = match named {
                    Ok(used) => Some(used),
                    Err(label) => {
                        let attr = self.graph[id]
                            .references()
                            .find(|(_, needed)| **needed == label)
                            .map(|(attr, _)| attr);
                        attr.map(|attr| self.stand_in(id, attr, label.clone()))
                            .transpose()?
                            .or_else(|| self.fetch(&label).ok())
                    }
                };
                found.resize(self.graph.len(), false);
                open.extend(used.filter(|used| !std::mem::replace(&mut found[used.index()], true)));
            }
        }
        Ok(self.graph.ids().zip(found).filter(|(_, is_found)| *is_found).map(|(id, _)| id).collect())
    }

    /// Each is a target, or the label of one that is not in the graph.
    fn named_by(&self, id: TargetId) -> Vec<Result<TargetId, Label>> {
        let (target, mut named) = (&self.graph[id], Vec::new());
        target.collect_written_labels(&mut named);
        let defaults =
            target.class().filter(|_| target.kind.is_other()).into_iter().flat_map(|class| &class.attrs);
        defaults
            .filter_map(|attr| attr.default.as_ref())
            .for_each(|default| default.collect_labels(&mut named));
        let groups = target.texts(Attr::Visibility).iter().chain(
            self.graph.default_visibility(target.label.package()).into_iter().flat_map(|all| all.iter()),
        );
        let groups = groups.filter(|text| !text.starts_with("//visibility:") && !text.ends_with("__"));
        let groups: Vec<Label> = groups
            .filter_map(|text| {
                Label::parse(text, target.label.package(), &self.workspace.settings.own_names).ok()
            })
            .collect();
        let find = |label: &Label| {
            self.graph
                .find(label)
                .filter(|id| self.graph[*id].kind != Kind::Missing)
                .ok_or_else(|| label.clone())
        };
        named.into_iter().chain(&groups).filter(|label| label.repository().is_none()).map(find).collect()
    }
}

/// A call in the package of `label` that went to a missing repository, and so may have declared it.
fn first_call<'a>(graph: &'a Graph, label: &Label) -> Option<&'a UnloadedCall> {
    let unloaded =
        || graph.members(label.package()).map(|id| &graph[id]).filter(|target| target.call().is_some());
    unloaded().find(|target| label.name().contains(target.label.name())).or_else(|| unloaded().next())?.call()
}

fn check_use(attr: Attr, used: &Target) -> Result<(), String> {
    if attr == Attr::Tests && !used.kind.is_test() && used.kind != Kind::TestSuite && used.call().is_none() {
        return Err(format!("{} is no test or test_suite but a {}", used.label, used.kind_name()));
    } else if (attr == Attr::Fixtures) != (used.kind == Kind::Fixture) && attr != Attr::Tests {
        return Err(format!(
            "{} is a {}; \"fixtures\" takes fixtures, and nothing else does",
            used.label,
            used.kind_name()
        ));
    }
    Ok(())
}

/// The target that `label` names, or why there is none.
pub fn resolve(workspace: &Workspace, graph: &Graph, label: &Label) -> Result<TargetId, String> {
    let layout = &workspace.layout;
    let (package, name, path) = (label.package(), label.name(), label.path());
    if let Some(id) = graph.find(label).filter(|id| graph[*id].kind != Kind::Missing) {
        return Ok(id);
    } else if let Some(absence) = layout.absence(label) {
        return Err(format!("{label} is needed, and {absence}"));
    }
    layout.require_package(package).map_err(|error| error.to_string())?;
    if let Some(owner) = layout.package_of(&path).filter(|owner| *owner != label::folder(package)) {
        let name = &path[owner.len() + 1..];
        return Err(format!("{label} lies in another package; did you mean \"//{owner}:{name}\"?"));
    } else if layout.is_file(&path) {
        let package = label::written(package);
        return Err(format!(
            "no such target {label}: the file is there, but {package} needs exports_files([{name:?}])"
        ));
    } else if let Some(UnloadedCall { place, symbol, origin, .. }) = first_call(graph, label) {
        return Err(format!("no such target {label}, unless {symbol} declares it at {place}: {origin}"));
    }
    let targets = graph.members(package).map(|id| &graph[id]).filter(|t| t.kind != Kind::Missing);
    let files = layout.names_in(label::parent(&path)).into_iter();
    let files = files.map(|file| label::join(label::parent(name), &file));
    let known = targets.map(|target| target.label.name().to_owned()).chain(files).chain(["all".to_owned()]);
    let hint = suggest::hint(name, known.filter(|known| known != name));
    Err(format!("no such target or source file {label}{hint}"))
}
