//! The paths that flags name, and whether a folder may take output.

use std::path::{Component, Path, PathBuf};

use anyhow::Context;

use super::{Blame, Result, fail};
use crate::event::Code;
use crate::label::Pattern;
use crate::load::{OUTPUT_FOLDER, OUTPUT_MARKER, Options, Workspace};
use crate::spec::Filter;

/// An absolute path without links, even if its last parts are not there yet.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path).blame(Code::Usage)?.components() {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    Ok(resolved)
}

pub fn relative(path: &Path, from: &Path) -> Result<String> {
    let path = pathdiff::diff_paths(path, from).unwrap_or_else(|| path.to_owned());
    let text = path.to_str().with_context(|| format!("the path {path:?} is not UTF-8")).blame(Code::Usage)?;
    Ok(if text.is_empty() { "." } else { text }.to_owned())
}

/// An output folder is hidden from every later load, so it must hold nothing of the workspace.
pub fn check_folder(folder: &Path, root: &Path) -> Result<()> {
    let is_new = || folder.read_dir().map_or(true, |mut names| names.next().is_none());
    let is_output = |inside: &Path| inside.starts_with(OUTPUT_FOLDER) || folder.join(OUTPUT_MARKER).exists();
    let inside = folder.strip_prefix(root).ok().filter(|inside| !is_new() && !is_output(inside));
    if root.starts_with(folder)
        || inside.map(|inside| holds_definitions(root, inside)).transpose()? == Some(true)
    {
        let message = "holds packages or sources of the workspace; give --out a folder of its own";
        return fail(Code::Usage, format!("{} {message}", folder.display()));
    }
    Ok(())
}

/// Loads the whole workspace, and apart, so that the output does not come to depend on all of it.
fn holds_definitions(root: &Path, folder: &Path) -> Result<bool> {
    let workspace = Workspace::open(root, Options::default())?;
    let graph = workspace.query(&[Pattern::everything()], true, &Filter::default())?.graph;
    let read = workspace.layout.consulted().into_iter().filter(|path| workspace.layout.is_file(path));
    Ok(graph
        .ids()
        .map(|id| graph[id].label.path())
        .chain(read)
        .any(|path| Path::new(&path).starts_with(folder)))
}
