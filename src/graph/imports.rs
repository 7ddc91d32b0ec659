//! The folders on a Python program's module path. Each library's are worked out once.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashSet;

use super::{Attr, Graph, Kind, Target, TargetError, TargetId, Texts};
use crate::label;
use crate::spec::RunfilesLibrary;

impl Graph {
    /// Those of a linked target, and then those of each of its `deps` in turn.
    pub fn imports(&self, target: &Target) -> Result<Vec<Arc<str>>, TargetError> {
        // As in Bazel, the root of each repository is on the module path.
        let root = target.label.repository().map(|name| match RunfilesLibrary::of(&target.label) {
            Some(_) => format!("../{name}"),
            None => label::join(label::EXTERNAL, name),
        });
        let mut folders = Vec::from_iter(root.map(Arc::from));
        for import in target.texts(Attr::Imports) {
            let folder = descend(&label::folder(target.label.package()), import);
            let leaves = || target.error(format!("the import {import:?} leaves the workspace"));
            folders.push(folder.ok_or_else(leaves)?.into());
        }
        for dep in target.labels(Attr::Deps).iter().map(|dep| self.behind_aliases(dep)) {
            if self[dep].kind != Kind::SourceFile {
                folders.extend_from_slice(self.remembered_imports(dep)?);
            }
        }
        let mut seen = FxHashSet::default();
        folders.retain(|folder| seen.insert(folder.clone()));
        Ok(folders)
    }

    fn remembered_imports(&self, id: TargetId) -> Result<&Texts, TargetError> {
        let cell =
            &self.derived.imports.get_or_init(|| self.ids().map(|_| OnceLock::new()).collect())[id.index()];
        cell.get()
            .map_or_else(|| self.imports(&self[id]).map(|folders| cell.get_or_init(|| folders.into())), Ok)
    }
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
