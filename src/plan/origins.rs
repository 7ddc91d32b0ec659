//! Where the files of a plan are on this machine.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::spec::{BuiltFile, Repositories};

/// Paths start at the root of the workspace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Origins {
    pub repositories: Repositories,
    /// `--prebuilt-root`
    pub prebuilt_root: Option<PathBuf>,
    /// The folder that the paths of all prebuilt files start with, if they do.
    pub build_folder: Option<String>,
    /// The name in MODULE.bazel, by which Bazel's runfiles libraries may ask for the workspace.
    pub module: Option<String>,
}

impl Origins {
    pub fn is_empty(&self) -> bool {
        *self == Origins::default()
    }

    pub fn source(&self, root: &Path, path: &str) -> PathBuf {
        self.repositories.locate(root, path)
    }

    /// The folder in which a prebuilt path starts, and the rest of it. The prebuilt root is either
    /// what holds the build folder, or that folder itself.
    fn start<'a>(&self, root: &Path, path: &'a str) -> (PathBuf, &'a str) {
        let Some(moved) = &self.prebuilt_root else { return (root.to_owned(), path) };
        let base = root.join(moved);
        let folder = self.build_folder.as_deref().filter(|folder| !base.join(folder).is_dir());
        let inside =
            folder.and_then(|folder| path.trim_start_matches("./").strip_prefix(folder)?.strip_prefix('/'));
        (base, inside.unwrap_or(path))
    }

    /// Where a prebuilt file should be. Only a name with no slash may be on PATH instead.
    pub fn built_file(&self, root: &Path, file: &str) -> PathBuf {
        let (base, rest) = self.start(root, file);
        let on_path = || which::which(file).ok().filter(|_| !file.contains('/'));
        Some(base.join(rest))
            .filter(|path| path.is_file())
            .or_else(on_path)
            .unwrap_or_else(|| base.join(rest))
    }

    /// The file that stands at `path` for a label, and then its data, each with the path that an action sees.
    pub fn built_files(&self, root: &Path, path: &str, built: &BuiltFile) -> Result<Vec<(String, PathBuf)>> {
        let Some(file) = &built.file else { return Ok(Vec::new()) };
        let origin = self.built_file(root, file);
        let nor_on_path = if file.contains('/') { "" } else { ", nor on PATH" };
        ensure!(
            origin.exists(),
            "the prebuilt file of {path} is not at {}{nor_on_path}; build it, or give --prebuilt-root",
            origin.display()
        );
        let mut files = vec![(path.to_owned(), origin)];
        for pattern in &built.data {
            let (base, rest) = self.start(root, pattern);
            let whole = Path::new(&glob::Pattern::escape(&base.to_string_lossy())).join(rest);
            let found = glob::glob(&whole.to_string_lossy())?.collect::<Result<Vec<_>, _>>();
            let found = found.with_context(|| format!("cannot search for {pattern}"))?;
            ensure!(
                !found.is_empty() || pattern.contains('*'),
                "{}, which comes with the prebuilt {path}, is missing",
                base.join(rest).display()
            );
            for origin in found {
                let seen = Path::new(&pattern[..pattern.len() - rest.len()])
                    .join(origin.strip_prefix(&base).unwrap_or(&origin));
                let parts = seen.components().filter(|part| matches!(part, Component::Normal(_)));
                files.push((parts.collect::<PathBuf>().to_string_lossy().into_owned(), origin));
            }
        }
        Ok(files)
    }
}
