//! Resolves labels to targets, loading the packages that they lead to.

use anyhow::Result;
use rayon::prelude::*;

use super::Workspace;
use crate::graph::{Attr, Graph, Kind, Target, TargetId};
use crate::label::{self, Label};
use crate::suggest;

/// Links `suites` and the suites in them, which is enough to know their tests.
pub fn suites(workspace: &Workspace, graph: &mut Graph, suites: Vec<TargetId>) -> Result<()> {
    link(workspace, graph, suites, |target| target.kind == Kind::TestSuite)
}

pub fn closure(workspace: &Workspace, graph: &mut Graph, roots: Vec<TargetId>) -> Result<()> {
    link(workspace, graph, roots, |target| target.kind != Kind::SourceFile)
}

/// Works in waves, so that the packages which one wave needs are loaded side by side.
fn link(
    workspace: &Workspace,
    graph: &mut Graph,
    mut wave: Vec<TargetId>,
    follow: fn(&Target) -> bool,
) -> Result<()> {
    let mut seen = Vec::new();
    while !wave.is_empty() {
        seen.resize(graph.len(), false);
        let is_linked = |id: TargetId| graph.dependencies(id).next().is_some();
        wave.retain(|id| !std::mem::replace(&mut seen[id.index()], true) && !is_linked(*id));
        let find_all = |graph: &Graph| -> Vec<Option<TargetId>> {
            let found = |id: &TargetId| graph[*id].references().map(|(_, label)| graph.find(label));
            wave.par_iter().flat_map_iter(found).collect()
        };
        let mut found = find_all(graph);
        if found.contains(&None) {
            let labels = wave.iter().flat_map(|id| graph[*id].references()).map(|(_, label)| label);
            let packages = labels.filter(|label| label.repository().is_none()).map(Label::package);
            let packages: rustc_hash::FxHashSet<&str> = packages.filter(|p| !graph.has_package(p)).collect();
            let packages = packages.into_iter().filter(|package| workspace.layout.is_package(package));
            let packages = packages.map(str::to_owned).collect();
            workspace.load(graph, packages)?;
            found = find_all(graph);
        }
        let mut found = found.into_iter();
        let mut edges = Vec::with_capacity(found.len());
        for &id in &wave {
            let target = &graph[id];
            for (attr, label) in target.references() {
                let used = found.next().flatten().filter(|used| graph[*used].kind != Kind::Missing);
                let used = used.map_or_else(|| resolve(workspace, graph, label), Ok);
                let used = used.and_then(|used| check_use(attr, &graph[used]).map(|()| used));
                let in_attribute = |problem| target.error(format!("in \"{}\": {problem}", attr.name()));
                edges.push((id, used.map_err(in_attribute)?));
            }
        }
        wave = edges.iter().map(|(_, used)| *used).filter(|used| follow(&graph[*used])).collect();
        for (user, used) in edges {
            graph.connect(user, used);
        }
    }
    Ok(())
}

fn check_use(attr: Attr, used: &Target) -> Result<(), String> {
    if attr == Attr::Tests && !used.kind.is_test() && used.kind != Kind::TestSuite {
        return Err(format!("{} is no test or test_suite but a {}", used.label, used.kind.name()));
    } else if (attr == Attr::Fixtures) != (used.kind == Kind::Fixture) && attr != Attr::Tests {
        return Err(format!(
            "{} is a {}; \"fixtures\" takes fixtures, and nothing else does",
            used.label,
            used.kind.name()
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
    } else if let Some(repository) = label.repository() {
        return Err(format!("{label} is in @{repository}, and only this workspace's targets can be used"));
    }
    layout.require_package(package).map_err(|error| error.to_string())?;
    if let Some(owner) = layout.package_of(&path).filter(|owner| *owner != package) {
        let name = &path[owner.len() + 1..];
        return Err(format!("{label} lies in another package; did you mean \"//{owner}:{name}\"?"));
    } else if layout.is_file(&path) {
        return Err(format!(
            "no such target {label}: the file is there, but //{package} needs exports_files([{name:?}])"
        ));
    }
    let targets = graph.members(package).map(|id| &graph[id]).filter(|t| t.kind != Kind::Missing);
    let files = layout.names_in(label::parent(&path)).into_iter();
    let files = files.map(|file| label::join(label::parent(name), &file));
    let known = targets.map(|target| target.label.name().to_owned()).chain(files).chain(["all".to_owned()]);
    let hint = suggest::hint(name, known.filter(|known| known != name));
    Err(format!("no such target or source file {label}{hint}"))
}
