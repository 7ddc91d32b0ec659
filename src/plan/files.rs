//! The files that a label stands for, and the files that come with it.

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::Input;
use super::program::program_of;
use crate::graph::{Attr, Graph, Kind, Target, TargetId};
use crate::label::Label;

/// What `$(locations LABEL)` lists.
pub fn outputs_of(graph: &Graph, label: &Label) -> Result<Vec<Input>> {
    let target = graph.actual(label);
    let mut files = own_files(graph, target)?;
    if matches!(target.kind, Kind::Filegroup | Kind::PyLibrary | Kind::ShLibrary) {
        for source in target.labels(Attr::Srcs) {
            files.extend(outputs_of(graph, source)?);
        }
    }
    let mut seen = FxHashSet::default();
    files.retain(|file| seen.insert(file.path().to_owned()));
    Ok(files)
}

/// Everything that must be there when `roots` are used, and the genrules that make part of it.
pub fn runfiles(graph: &Graph, roots: &[TargetId]) -> Result<(Vec<Input>, Vec<TargetId>)> {
    let (mut files, mut genrules) = (Vec::new(), Vec::new());
    let mut seen: FxHashSet<TargetId> = roots.iter().copied().collect();
    let mut open = roots.to_vec();
    while let Some(id) = open.pop() {
        let target = &graph[id];
        files.extend(own_files(graph, target)?);
        match target.kind {
            Kind::Genrule => genrules.push(id),
            Kind::GeneratedFile => genrules.extend(graph.dependencies(id)),
            _ => open.extend(graph.dependencies(id).filter(|used| seen.insert(*used))),
        }
    }
    files.sort();
    files.dedup();
    Ok((files, genrules))
}

fn own_files(graph: &Graph, target: &Target) -> Result<Vec<Input>> {
    let path = || target.label.path();
    Ok(match target.kind {
        Kind::SourceFile => vec![Input::Source(path())],
        Kind::GeneratedFile => vec![Input::Generated(path())],
        Kind::Genrule => target.labels(Attr::Outs).iter().map(|out| Input::Generated(out.path())).collect(),
        kind if kind.is_program() => {
            vec![Input::Launcher { path: path(), program: program_of(graph, target)? }]
        }
        _ => Vec::new(),
    })
}
