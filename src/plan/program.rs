//! Works out what a test or a binary starts.

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::files::outputs_of;
use super::{Program, ProgramKind};
use crate::graph::{Attr, Graph, Kind, Target};
use crate::label;
use crate::load::Layout;
use crate::suggest;

/// What pytest reads from the folders above a test file, unasked.
const PYTEST_FILES: [&str; 8] = [
    "conftest.py",
    "__init__.py",
    "pytest.toml",
    "pytest.ini",
    ".pytest.ini",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
];

pub fn program_of(graph: &Graph, target: &Target) -> Result<Program> {
    if target.kind.is_python() {
        let pytest = target.get(Attr::Runner).is_some();
        return Ok(Program {
            kind: if pytest { ProgramKind::Pytest } else { ProgramKind::Python },
            path: main_of(graph, target)?,
            imports: imports_of(graph, target)?,
            params: target.text(Attr::Params).filter(|_| pytest).map(str::to_owned),
        });
    }
    let mut files = Vec::new();
    for source in target.labels(Attr::Srcs) {
        files.extend(outputs_of(graph, source)?);
    }
    match files.as_slice() {
        [super::Input::Launcher { program, .. }] => Ok(program.clone()),
        [file] => {
            let path = file.path().to_owned();
            Ok(Program { kind: ProgramKind::Executable, path, imports: Vec::new(), params: None })
        }
        _ => Err(target.error(format!("\"srcs\" must be exactly one file, and is {}", files.len())).into()),
    }
}

fn main_of(graph: &Graph, target: &Target) -> Result<String> {
    let sources = target.labels(Attr::Srcs);
    let wanted = match target.labels(Attr::Main) {
        [main] if sources.contains(main) && !graph.actual(main).kind.is_rule() => {
            return Ok(graph.actual(main).label.path());
        }
        [main] if sources.contains(main) => {
            outputs_of(graph, main)?.first().map(|file| file.path().to_owned()).unwrap_or_default()
        }
        [main] => main.name().to_owned(),
        _ => format!("{}.py", target.label.name()),
    };
    let mut paths = Vec::new();
    for source in sources {
        paths.extend(outputs_of(graph, source)?.iter().map(|file| file.path().to_owned()));
    }
    let beside = label::join(target.label.package(), &wanted);
    let ends_so = |path: &&String| format!("/{path}").ends_with(&format!("/{wanted}"));
    let found = paths.iter().find(|path| **path == beside).or_else(|| paths.iter().find(ends_so));
    Ok(found.cloned().ok_or_else(|| {
        let hint = suggest::hint(&wanted, sources.iter().map(|source| source.name()));
        target.error(format!("its main file \"{wanted}\" is not in \"srcs\"; \"main\" names it{hint}"))
    })?)
}

fn imports_of(graph: &Graph, program: &Target) -> Result<Vec<String>> {
    let mut imports = Vec::new();
    let mut seen = FxHashSet::default();
    let mut open = vec![program];
    while let Some(target) = open.pop() {
        for import in target.texts(Attr::Imports) {
            let folder = descend(target.label.package(), import);
            let folder =
                folder.ok_or_else(|| target.error(format!("the import {import:?} leaves the workspace")))?;
            if !imports.contains(&folder) {
                imports.push(folder);
            }
        }
        let deps = target.labels(Attr::Deps).iter().rev().map(|dep| graph.actual(dep));
        open.extend(deps.filter(|dep| dep.kind != Kind::SourceFile && seen.insert(&dep.label)));
    }
    Ok(imports)
}

fn descend(package: &str, relative: &str) -> Option<String> {
    let mut parts: Vec<&str> = package.split('/').filter(|part| !part.is_empty()).collect();
    for part in relative.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." {
            parts.pop()?;
        } else {
            parts.push(part);
        }
    }
    (!relative.starts_with('/')).then(|| parts.join("/"))
}

/// The files that pytest would read for a test file in `folder`.
pub fn pytest_files(layout: &Layout, folder: &str) -> Vec<String> {
    let folders = [folder].into_iter().chain(label::ancestors(folder));
    (folders.filter(|folder| layout.root.join(folder).is_dir()))
        .inspect(|folder| layout.consult(folder))
        .flat_map(|folder| PYTEST_FILES.map(|name| label::join(folder, name)))
        .filter(|path| layout.is_file(path))
        .collect()
}
