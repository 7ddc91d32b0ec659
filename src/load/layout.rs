//! Where a workspace's root and its packages are.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use walkdir::WalkDir;

use crate::label::{self, Label};
use crate::spec::Repositories;
use crate::{file, suggest};

pub const OUTPUT_FOLDER: &str = "rulegen-out";

/// A file that marks its folder as rulegen's output, wherever `--out` put it.
pub const OUTPUT_MARKER: &str = ".rulegen-out";

pub const ROOT_FILES: [&str; 4] = ["WORKSPACE.rulegen", "WORKSPACE", "WORKSPACE.bazel", "MODULE.bazel"];
const BUILD_FILES: [&str; 3] = ["BUILD.rulegen", "BUILD.bazel", "BUILD"];

/// Paths are relative to the root, whose own is empty. Another repository's start with `external/NAME`.
pub struct Layout {
    pub root: PathBuf,
    /// The folder that the command was typed in.
    pub cwd: String,
    ignored: Vec<String>,
    /// Set once the files at the root have been read.
    mounts: OnceLock<Mounts>,
    consulted: Mutex<BTreeSet<String>>,
}

struct Mounts {
    present: Repositories,
    /// Those that are declared, and whose folder is missing or empty.
    absent: Repositories,
    /// Folders that hold none of this workspace's packages.
    nested: Vec<String>,
    /// Files that are declared and lie nowhere, by their paths.
    texts: BTreeMap<String, String>,
}

impl Layout {
    pub fn root_above(inside: &Path) -> Option<&Path> {
        inside.ancestors().find(|folder| ROOT_FILES.iter().any(|name| folder.join(name).is_file()))
    }

    pub fn find(inside: &Path) -> Result<Layout> {
        let Some(root) = Layout::root_above(inside) else {
            bail!(
                "{} is not in a workspace: neither it nor a folder above it has any of {}. \
                 `rulegen init` makes one",
                inside.display(),
                ROOT_FILES.join(", ")
            );
        };
        inside.to_str().with_context(|| format!("the path {inside:?} is not UTF-8"))?;
        let mut layout = Layout {
            root: root.to_owned(),
            cwd: inside.strip_prefix(root)?.to_string_lossy().into_owned(),
            ignored: Vec::new(),
            mounts: OnceLock::new(),
            consulted: Mutex::new([String::new()].into()),
        };
        if layout.is_file(".bazelignore") {
            let text = layout.read(".bazelignore")?;
            let lines = text.lines().map(|line| line.trim().trim_start_matches("./").trim_end_matches('/'));
            let folders = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
            layout.ignored = folders.map(str::to_owned).collect();
        }
        Ok(layout)
    }

    /// Makes the repositories that are there part of the workspace, and returns them.
    pub fn mount(
        &self,
        repositories: Repositories,
        nested: Vec<String>,
        texts: BTreeMap<String, String>,
    ) -> Repositories {
        let is_there = |(_, path): &(String, PathBuf)| {
            self.root.join(path).read_dir().is_ok_and(|mut names| names.next().is_some())
        };
        let (present, absent) = repositories.0.into_iter().partition(is_there);
        let nested = nested.into_iter().filter(|folder| !matches!(folder.as_str(), "" | ".")).collect();
        self.mounts
            .get_or_init(|| Mounts {
                present: Repositories(present),
                absent: Repositories(absent),
                nested,
                texts,
            })
            .present
            .clone()
    }

    /// If the repository of `label` is not on this machine, says so, and how to supply it.
    pub fn absence(&self, label: &Label) -> Option<String> {
        let (name, mounts) = (label.repository()?, self.mounts.get());
        let supply = format!("--override_repository={name}=PATH");
        match mounts.and_then(|mounts| mounts.absent.0.get(name)) {
            _ if mounts.is_some_and(|mounts| mounts.present.0.contains_key(name)) => None,
            Some(path) => Some(format!(
                "the folder {} of @{name} is missing or empty; check it out, or supply it with {supply}",
                path.display()
            )),
            None => Some(format!(
                "@{name} is missing; supply it with local_repository(name = \"{name}\", path = \"...\") in WORKSPACE.rulegen, or with {supply}"
            )),
        }
    }

    /// Where a path really leads, from the root.
    pub fn real(&self, path: &str) -> PathBuf {
        self.mounts.get().map_or_else(|| path.into(), |mounts| mounts.present.locate(Path::new(""), path))
    }

    pub fn locate(&self, path: &str) -> PathBuf {
        self.mounts
            .get()
            .map_or_else(|| self.root.join(path), |mounts| mounts.present.locate(&self.root, path))
    }

    pub fn read(&self, path: &str) -> Result<String> {
        if let Some(text) = self.declared_text(path) {
            return Ok(text.clone());
        }
        self.consult(path);
        // As in Bazel, a line break in a string is "\n" however the file ends its lines.
        Ok(file::read_text(&self.locate(path))?.replace("\r\n", "\n").replace('\r', "\n"))
    }

    /// Notes that a change to this file, or to the names in this folder, can change the result.
    pub fn consult(&self, path: &str) {
        self.consulted
            .lock()
            .expect("nothing panics under this lock")
            .insert(self.real(path).to_string_lossy().into_owned());
    }

    pub fn consulted(&self) -> BTreeSet<String> {
        self.consulted.lock().expect("nothing panics under this lock").clone()
    }

    pub fn is_file(&self, path: &str) -> bool {
        self.locate(path).is_file() || self.declared_text(path).is_some()
    }

    fn declared_text(&self, path: &str) -> Option<&String> {
        self.mounts.get()?.texts.get(path)
    }

    pub fn build_file(&self, package: &str) -> Option<String> {
        self.build_files(package).find(|path| self.is_file(path) && !self.is_emitted(path))
    }

    /// The paths that a package's file could have.
    pub fn build_files(&self, package: &str) -> impl Iterator<Item = String> {
        BUILD_FILES.iter().map(|name| label::join(&label::folder(package), name))
    }

    /// Whether `emit --in-place` wrote this file. It is no definition, even after its source has gone.
    pub fn is_emitted(&self, path: &str) -> bool {
        path.ends_with("BUILD.bazel")
            && file::is_generated(&self.locate(path))
            && !self.root.join(OUTPUT_MARKER).exists()
    }

    pub fn is_package(&self, folder: &str) -> bool {
        let is_hidden = || label::ancestors(folder).chain([folder]).any(|folder| self.is_hidden(folder));
        match label::split(folder).0 {
            Some(name) => {
                self.mounts.get().is_some_and(|mounts| mounts.present.0.contains_key(name))
                    && self.build_file(folder).is_some()
            }
            None => self.build_file(folder).is_some() && !is_hidden(),
        }
    }

    /// The package that a file belongs to.
    pub fn package_of<'a>(&self, path: &'a str) -> Option<&'a str> {
        label::ancestors(path).find(|folder| self.build_file(folder).is_some())
    }

    pub fn require_package(&self, package: &str) -> Result<()> {
        let written = label::written(package);
        if self.build_file(package).is_none() {
            let hint = self.hint_for_folder(package);
            bail!("no such package {written}: it has no BUILD.rulegen, BUILD.bazel or BUILD{hint}");
        } else if !self.is_package(package) {
            bail!(
                "no such package {written}: it is in .bazelignore, in another repository or in rulegen's output"
            );
        }
        Ok(())
    }

    fn hint_for_folder(&self, folder: &str) -> String {
        let mut packages = Vec::new();
        let _ = self.walk_packages("", &mut |package| packages.push(package.to_owned()));
        let folders = packages.iter().flat_map(|p| label::ancestors(p).chain([p.as_str()]));
        let others = folders.filter(|other| *other != folder && !other.is_empty());
        suggest::nearest(folder, others).map(|near| format!("; did you mean //{near}?")).unwrap_or_default()
    }

    /// The names in a folder, for suggestions.
    pub fn names_in(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.locate(folder)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    /// It is an error if there is none in or below `folder`.
    pub fn visit_packages(&self, folder: &str, found: &mut dyn FnMut(&str)) -> Result<()> {
        let (visible, mut any) =
            (!label::ancestors(folder).chain([folder]).any(|f| self.is_hidden(f)), false);
        if visible && self.root.join(folder).is_dir() {
            self.walk_packages(folder, &mut |package| {
                any = true;
                found(package);
            })?;
        }
        ensure!(any, "no package in or below //{folder}{}", self.hint_for_folder(folder));
        Ok(())
    }

    fn walk_packages(&self, folder: &str, found: &mut dyn FnMut(&str)) -> Result<()> {
        self.walk(folder, |path, is_folder| {
            let is_build_file = || BUILD_FILES.contains(&path.rsplit('/').next().unwrap_or(path));
            if !is_folder && is_build_file() && !self.is_emitted(path) {
                found(label::parent(path));
            }
            true
        })
    }

    /// Calls `visit` with the path of everything below `folder`, and whether that is a folder. It
    /// enters a folder if `visit` says so. Links are followed; broken and looping ones are left out.
    pub fn walk(&self, folder: &str, mut visit: impl FnMut(&str, bool) -> bool) -> Result<()> {
        self.consult(folder);
        let start = self.locate(folder).join("");
        let about = || format!("cannot search //{folder} (list a folder in .bazelignore to leave it out)");
        let start_length = start.as_os_str().len();
        let mut entries = WalkDir::new(&start).min_depth(1).follow_links(true).into_iter();
        let mut links = file::LinkCount::default();
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) if error.loop_ancestor().is_some() => continue,
                Err(error) if error.path().is_some_and(|path| !path.exists()) => continue,
                Err(error) => return Err(error).with_context(about),
            };
            links.note(&entry).with_context(about)?;
            let path = &label::join(folder, &entry.path().to_string_lossy()[start_length..]);
            if !entry.file_type().is_dir() {
                visit(path, false);
            } else if !self.is_hidden(path) && visit(path, true) {
                self.consult(path);
            } else {
                entries.skip_current_dir();
            }
        }
        Ok(())
    }

    /// Whether a folder, and all below it, holds nothing of the workspace.
    fn is_hidden(&self, folder: &str) -> bool {
        let name = folder.rsplit('/').next().unwrap_or(folder);
        let path = self.locate(folder);
        name == OUTPUT_FOLDER
            || name == ".git"
            || self
                .ignored
                .iter()
                .chain(self.mounts.get().into_iter().flat_map(|mounts| &mounts.nested))
                .any(|ignored| ignored == folder)
            || (name == folder && name.starts_with("bazel-") && path.is_symlink())
            || (!folder.is_empty() && path.join(OUTPUT_MARKER).exists())
    }
}
