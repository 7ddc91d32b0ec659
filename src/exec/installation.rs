//! What the caller's Python can import, beside the files that a test declares.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde::Deserialize;
use walkdir::{DirEntry, WalkDir};

use super::python::interpreter;
use crate::file::Stamp;

#[derive(Default, Deserialize)]
pub struct Installation {
    /// `None` if there is no Python.
    pub program: Option<PathBuf>,
    /// The standard library, and the folders that pip installs into.
    pub installed: Vec<PathBuf>,
    /// The rest of its path: what `.pth` files and `PYTHONPATH` add.
    pub folders: Vec<PathBuf>,
    /// The packages and modules of editable installs that have an import hook.
    pub packages: Vec<PathBuf>,
    /// Whether there is a Python that has not answered.
    #[serde(skip)]
    pub is_unknown: bool,
}

impl Installation {
    /// `test_env` may set `PYTHONPATH`.
    pub fn ask(test_env: &[(String, String)]) -> Installation {
        let Ok(python) = interpreter() else { return Installation::default() };
        ask(&python, test_env).unwrap_or(Installation { is_unknown: true, ..Installation::default() })
    }

    /// Whether the file or folder at an absolute path is, holds or lies in something that is imported from its source.
    pub fn can_import(&self, path: &Path) -> bool {
        let is_in = |folder: &PathBuf| match path.strip_prefix(folder).map(|inside| inside.iter().next()) {
            Ok(Some(name)) => can_be_imported(&folder.join(name)),
            _ => folder.starts_with(path),
        };
        self.folders.iter().any(is_in)
            || self.packages.iter().any(|package| path.starts_with(package) || package.starts_with(path))
    }

    /// The packages and modules that are imported from their sources.
    pub fn sources(&self) -> Vec<PathBuf> {
        let inside = |folder: &PathBuf| match folder.read_dir() {
            Ok(entries) => {
                entries.flatten().map(|entry| entry.path()).filter(|path| can_be_imported(path)).collect()
            }
            // A zip file.
            Err(_) => vec![folder.clone()],
        };
        let mut all: Vec<PathBuf> =
            self.folders.iter().flat_map(inside).chain(self.packages.clone()).collect();
        all.sort();
        all.dedup();
        all
    }

    /// A file or folder of those sources that is not in `checkout`, and has changed since `time`.
    pub fn changed_outside(&self, checkout: &Path, time: i64) -> Option<PathBuf> {
        let is_wanted = |entry: &DirEntry| {
            !entry.path().starts_with(checkout)
                && ![".git", "__pycache__"].iter().any(|name| entry.file_name() == *name)
        };
        let mut all = self.sources().into_iter().flat_map(|source| {
            WalkDir::new(source).follow_links(true).into_iter().filter_entry(is_wanted).flatten()
        });
        all.find(|entry| entry.path().metadata().is_ok_and(|meta| Stamp::from(&meta).ctime.0 >= time))
            .map(DirEntry::into_path)
    }
}

/// Whether an entry of a folder on Python's path is a module or a package. One that is gone may have been.
fn can_be_imported(entry: &Path) -> bool {
    let name = entry.file_name().unwrap_or_default().to_string_lossy();
    let is_identifier = name.chars().all(|c| c.is_alphanumeric() || c == '_');
    (is_identifier && !entry.is_file()) || [".py", ".pyc", ".so"].iter().any(|ending| name.ends_with(ending))
}

fn ask(python: &Path, test_env: &[(String, String)]) -> Result<Installation> {
    let given = test_env.iter().rfind(|(name, _)| name == "PYTHONPATH").map(|(_, value)| value.into());
    let path = given.or_else(|| std::env::var_os("PYTHONPATH")).unwrap_or_default();
    // A relative entry leads into a test's own files.
    let path = std::env::join_paths(std::env::split_paths(&path).filter(|folder| folder.is_absolute()))?;
    let mut command = Command::new(python);
    command.args(["-c", include_str!("installation.py")]).env("PYTHONPATH", path).current_dir("/");
    let output = command.stdin(Stdio::null()).stderr(Stdio::null()).output()?;
    // A `.pth` file may print too.
    let text = String::from_utf8_lossy(&output.stdout);
    Ok(serde_json::from_str(
        text.lines().rfind(|line| line.starts_with("{\"program\"")).context("no answer")?,
    )?)
}
