//! `--changed-since`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustc_hash::FxHashSet;

use super::{Blame, Result};
use crate::event::Code;
use crate::exec::Installation;
use crate::graph::{Attr, Graph, Target, TargetId};
use crate::load::{Affected, Workspace};
use crate::{git, label, plan, report};

/// Keeps those of the linked `tests` that a change since `revision` can affect.
pub fn keep_affected(
    workspace: &Workspace,
    graph: &Graph,
    revision: &str,
    test_env: &[(String, String)],
    tests: &mut Vec<TargetId>,
) -> Result<()> {
    let root = &workspace.layout.root;
    let (changes, python) =
        rayon::join(|| git::changes_since(root, revision), || Installation::ask(test_env));
    let changes = changes.context("--changed-since").blame(Code::Usage)?;
    let of_pytest = |test: &Target| match test.source().filter(|_| test.get(Attr::Runner).is_some()) {
        Some(source) => plan::pytest_candidates(label::parent(&source.path())).collect(),
        None => Vec::new(),
    };
    let Affected { targets, unowned } = workspace.affected(graph, &changes, of_pytest);

    // A project's root may be on Python's path, and its test files are not what the others import.
    let mut importable: FxHashSet<&PathBuf> =
        changes.changed.iter().filter(|file| python.can_import(file)).collect();
    if !importable.is_empty() {
        let sources = graph.ids().filter(|id| graph[*id].kind.is_test()).filter_map(|id| graph[id].source());
        sources.for_each(|source| _ = importable.remove(&workspace.layout.locate(&source.path())));
        importable.retain(|file| !is_a_definition(file));
    }
    // Nobody knows what an extension module that was built in place is made from.
    let is_extension =
        |file: &PathBuf| file.extension().is_some_and(|ending| ending == "so") && python.can_import(file);
    let may_be_built_in = unowned.first().filter(|_| changes.unknown.iter().any(is_extension));
    let outside = || python.changed_outside(&changes.top, changes.committed);
    let note = match importable.into_iter().min().or(may_be_built_in).cloned().or_else(outside) {
        // Any test can start Python.
        Some(file) => report::editable_change(root, &file),
        None if python.is_unknown => report::UNKNOWN_IMPORTS.to_owned(),
        None => {
            tests.retain(|id| targets.contains(id));
            report::unowned_changes(root, &unowned)
        }
    };
    let _ = std::io::stderr().write_all(note.as_bytes());
    Ok(())
}

fn is_a_definition(file: &Path) -> bool {
    file.file_stem().is_some_and(|stem| stem == "BUILD")
        || file.extension().is_some_and(|ending| ending == "bzl")
}
