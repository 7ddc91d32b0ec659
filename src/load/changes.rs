//! Which targets a set of changed files can have changed.
//!
//! A test that is wrongly kept costs time, and one that is wrongly dropped makes a run falsely
//! green. So wherever it cannot be known, the test is kept.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use rustc_hash::FxHashSet;
use walkdir::WalkDir;

use super::{Glob, Workspace};
use crate::git;
use crate::graph::{Attr, Graph, Kind, Target, TargetId};
use crate::label::{self, Label};

/// Paths of the workspace. A folder, such as a submodule, stands for all in it.
struct Changed<'a> {
    files: BTreeSet<String>,
    /// The folders that hold any of those.
    folders: FxHashSet<String>,
    /// All that has changed, in the workspace or not.
    absolute: BTreeSet<&'a Path>,
}

impl Changed<'_> {
    fn touches(&self, path: &str) -> bool {
        self.folders.contains(path)
            || label::ancestors(path).chain([path]).any(|above| self.files.contains(above))
    }

    fn touches_absolute(&self, path: &Path) -> bool {
        self.absolute.range(path..).next().is_some_and(|file| file.starts_with(path))
            || path.ancestors().any(|above| self.absolute.contains(above))
    }
}

/// Where a path really is, and then each place that it leads to.
fn hops(path: PathBuf) -> impl Iterator<Item = PathBuf> {
    let place = |path: PathBuf| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    let next = move |link: &PathBuf| place(link.with_file_name(link.read_link().ok()?));
    let end = path.canonicalize().ok();
    std::iter::successors(place(path), next).take(40).chain(end)
}

/// What a set of changes has reached.
pub struct Affected {
    pub targets: FxHashSet<TargetId>,
    /// The changed files that no linked target declares, and that are no definitions.
    pub unowned: Vec<PathBuf>,
}

impl Workspace {
    /// The linked targets that depend on any of the `changes`, or on a definition among them. A file that
    /// git does not compare counts as changed where it is declared. `implicit` gives the files that a test
    /// reads without naming them.
    pub fn affected(
        &self,
        graph: &Graph,
        changes: &git::Changes,
        implicit: impl Fn(&Target) -> Vec<String> + Sync,
    ) -> Affected {
        let (files, all) = (&changes.changed, [&changes.changed[..], &changes.unknown].concat());
        let (known, changed) = (self.in_workspace(files), self.in_workspace(&all));
        let root_is_stale = self.root_files.iter().any(|path| {
            known.files.contains(path)
                || (self.is_changed(path, &changed) && self.layout.locate(path).exists())
        });
        let stale_files = self.modules.loaders_of(|path| self.is_changed(path, &changed));
        let is_stale = |package: &&str| {
            self.layout.build_files(package).any(|path| {
                stale_files.contains(&path)
                    || known.touches(&path)
                    || (changed.touches(&path) && self.layout.is_file(&path))
            }) || self.glob_has_changed(graph, package, &known)
        };
        let stale: FxHashSet<&str> = graph.packages().filter(is_stale).collect();
        let conditions_are_stale =
            graph.condition_packages.iter().any(|package| stale.contains(package.as_str()));
        let is_source = |id: &TargetId| matches!(graph[*id].kind, Kind::SourceFile | Kind::Missing);
        let of_tests: FxHashSet<String> = graph
            .ids()
            .filter(|id| is_source(id) && graph.users(*id).next().is_some())
            .map(|id| graph[id].label.path())
            .collect();
        // Nobody knows what a prebuilt file is made from.
        let may_be_built_in =
            files.len() > known.files.iter().filter(|path| of_tests.contains(*path)).count();
        let is_affected = |id: &TargetId| {
            let target = &graph[*id];
            if is_source(id) {
                return graph.users(*id).next().is_some() && self.is_changed(&target.label.path(), &changed);
            } else if target.kind == Kind::FileList {
                return false;
            }
            let names_a_change = || {
                let mut named = Vec::new();
                target.collect_written_labels(&mut named);
                named.iter().any(|label| changed.touches(&label.path()))
            };
            root_is_stale
                || (!target.is_hermetic() && !files.is_empty())
                || stale.contains(target.label.package())
                || (may_be_built_in && target.prebuilt().is_some())
                || target.obstacle().is_some()
                || (conditions_are_stale
                    && target.written().any(|(name, _, value)| {
                        value.is_deferred() || name == Attr::TargetCompatibleWith.name()
                    }))
                || (target.kind.is_other() && names_a_change())
                || implicit(target).iter().any(|path| changed.files.contains(path))
        };
        let mut open: Vec<TargetId> =
            graph.ids().collect::<Vec<_>>().into_par_iter().filter(is_affected).collect();
        let mut affected: FxHashSet<TargetId> = open.iter().copied().collect();
        let owners = open.iter().map(|id| &graph[*id]);
        let unowned = if owners.clone().any(|target| !target.is_hermetic()) {
            Vec::new()
        } else {
            let owned = owners.flat_map(|target| {
                let own = (!target.kind.is_rule()).then(|| target.label.path());
                implicit(target).into_iter().filter(|path| known.files.contains(path)).chain(own)
            });
            self.without(files, owned.chain(self.root_files.iter().cloned()))
        };
        while let Some(id) = open.pop() {
            open.extend(graph.users(id).filter(|user| affected.insert(*user)));
        }
        Affected { targets: affected, unowned }
    }

    /// `files`, less the definitions and whatever lies at the workspace paths `owned`.
    fn without(&self, files: &[PathBuf], owned: impl Iterator<Item = String>) -> Vec<PathBuf> {
        let definitions = self.layout.consulted().into_iter().map(|path| self.layout.root.join(path));
        let owned =
            owned.map(|path| self.layout.locate(&path)).chain(definitions.filter(|path| path.is_file()));
        let mut left: BTreeSet<&Path> = files.iter().map(PathBuf::as_path).collect();
        for path in owned {
            // Most are neither links nor folders, and need no more than this.
            if left.is_empty() || left.remove(&*path) {
                continue;
            }
            for real in hops(path) {
                let inside: Vec<&Path> =
                    left.range(&*real..).copied().take_while(|file| file.starts_with(&real)).collect();
                inside.into_iter().chain(real.ancestors()).for_each(|file| _ = left.remove(file));
            }
        }
        left.into_iter().map(Path::to_owned).collect()
    }

    fn in_workspace<'a>(&self, files: &'a [PathBuf]) -> Changed<'a> {
        let others = self.settings.repositories.0.keys().map(|name| label::join(label::EXTERNAL, name));
        let mut changed = BTreeSet::new();
        for mount in others.chain([String::new()]) {
            let Ok(folder) = self.layout.locate(&mount).canonicalize() else { continue };
            let inside = |file: &PathBuf| {
                file.strip_prefix(&folder)
                    .ok()
                    .map(Path::to_string_lossy)
                    .map(|path| label::join(&mount, &path))
            };
            changed.extend(files.iter().filter_map(inside));
            changed.extend(files.iter().any(|file| folder.starts_with(file)).then_some(mount));
        }
        Changed {
            folders: changed.iter().flat_map(|path| label::ancestors(path)).map(str::to_owned).collect(),
            files: changed,
            absolute: files.iter().map(PathBuf::as_path).collect(),
        }
    }

    /// Whether the path has changed, or what it leads to through links.
    fn is_changed(&self, path: &str, changed: &Changed) -> bool {
        let through_links = || {
            let mut inside = WalkDir::new(self.layout.locate(path)).follow_links(true).into_iter();
            // A link that has come to lead nowhere is an error of the walk.
            let mut count = crate::file::LinkCount::default();
            inside.any(|entry| {
                let link = match entry {
                    Ok(entry) if count.note(&entry).is_err() => return true,
                    Ok(entry) => (entry.depth() == 0 || entry.path_is_symlink()).then(|| entry.into_path()),
                    Err(error) => error.path().map(Path::to_owned),
                };
                link.into_iter().flat_map(hops).any(|real| changed.touches_absolute(&real))
            })
        };
        changed.touches(path) || through_links()
    }

    /// A file that a glob has found and a target uses is that target's business. Any other change
    /// to what a glob finds can have changed any target of the package.
    fn glob_has_changed(&self, graph: &Graph, package: &str, changed: &Changed) -> bool {
        let (folder, globs) = (label::folder(package), graph.globs(package));
        if globs.is_empty() || !changed.folders.contains(&*folder) {
            return false;
        }
        let globs: Vec<Glob> = globs.iter().filter_map(|pattern| Glob::parse(pattern).ok()).collect();
        let start = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        changed.files.range(start.clone()..).map_while(|path| path.strip_prefix(&start)).any(|name| {
            let is_used = || {
                Label::new(package, name)
                    .ok()
                    .and_then(|label| graph.find(&label))
                    .is_some_and(|id| graph[id].kind == Kind::SourceFile)
            };
            let moves_a_border = name.rsplit_once('/').is_some_and(|(below, file)| {
                file.starts_with("BUILD") && globs.iter().any(|glob| glob.enters(below))
            });
            moves_a_border || (globs.iter().any(|glob| glob.is_match(name)) && !is_used())
        })
    }
}
