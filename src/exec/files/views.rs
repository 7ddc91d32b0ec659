//! Gives each job its own view of the shared fixtures that it uses: a tree with copies of their files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use walkdir::WalkDir;

use super::copy::Damage;
use super::tree::Tree;
use super::{Content, Files};
use crate::file;

/// In a fixture's folder, beside `out`: the views that its set-up had. Its variables can name those.
pub const USES: &str = "uses";

/// What belongs to a fixture but is not a part of it: its temporary folder, its views and their copies.
pub fn work_folder_of(fixture: &Path) -> PathBuf {
    fixture.with_added_extension("work")
}

/// By the folder of each view.
#[derive(Default)]
pub struct Views {
    all: BTreeMap<PathBuf, (Tree, Files)>,
    current: Vec<PathBuf>,
}

impl Views {
    /// Brings the view of each of `fixtures` up to date. Returns each path of a fixture with the path that replaces it.
    ///
    /// A set-up's views lie in its own `folder`, so that they last as long as what it makes.
    pub fn show(
        &mut self,
        fixtures: &[PathBuf],
        folder: Option<&Path>,
        may_share: bool,
    ) -> Result<Vec<(String, String)>> {
        self.all.retain(|view, _| view.exists());
        self.current.clear();
        let mut moves = Vec::new();
        for fixture in fixtures {
            let work = work_folder_of(fixture);
            let view = match folder {
                Some(folder) => folder.join(USES).join(fixture.file_name().unwrap_or_default()),
                None => work.join(format!("w{}", std::process::id())),
            };
            if !self.all.contains_key(&view) {
                let tree = Tree::new(view.clone(), "", work.join("copies"));
                self.all.insert(view.clone(), (tree, files_of(fixture, &view)?));
            }
            let text = |folder: &Path, part| folder.join(part).to_string_lossy().into_owned();
            moves.extend(["out", USES].map(|part| (text(fixture, part), text(&view, part))));
            self.current.push(view);
        }
        self.shown().try_for_each(|(tree, files)| tree.show(&[(0, files.clone())], may_share))?;
        Ok(moves)
    }

    pub fn inspect(&mut self) -> Option<Damage> {
        self.shown().filter_map(|(tree, _)| tree.inspect()).min()
    }

    pub fn shared_ids(&self) -> impl Iterator<Item = (u64, u64)> {
        self.all.values().flat_map(|(tree, _)| tree.shared_ids())
    }

    fn shown(&mut self) -> impl Iterator<Item = &mut (Tree, Files)> {
        self.all.iter_mut().filter(|(view, _)| self.current.contains(view)).map(|(_, shown)| shown)
    }
}

/// Whether the variables that a set-up has written lead its tests to the views that it had.
pub fn names_its_views(fixture: &Path) -> bool {
    let env =
        Some(fixture.join("env")).filter(|env| env.is_file()).and_then(|env| file::read_text(&env).ok());
    env.is_some_and(|env| env.contains(&*fixture.join(USES).to_string_lossy()))
}

/// Links stay links, since a fixture may be a virtual environment or may point at a data set.
fn files_of(fixture: &Path, view: &Path) -> Result<Files> {
    let mut files = Vec::new();
    for part in ["out"].into_iter().chain(names_its_views(fixture).then_some(USES)) {
        let mut entries = WalkDir::new(fixture.join(part)).follow_root_links(false).into_iter();
        while let Some(entry) = entries.next().transpose()? {
            let path = entry.path();
            let content = if entry.path_is_symlink() {
                Content::Link(target_in_view(path, fixture, view)?)
            } else if !entry.file_type().is_dir() {
                Content::File(path.to_owned())
            } else if file::is_mount_point(path) {
                entries.skip_current_dir();
                Content::Link(path.to_owned())
            } else if fs::read_dir(path)?.next().is_none() {
                Content::EmptyFolder
            } else {
                continue;
            };
            files.push((path.strip_prefix(fixture)?.to_string_lossy().into_owned(), Arc::new(content)));
        }
    }
    Ok(files.into())
}

/// `detach` has made every link that leads out of the fixture absolute.
fn target_in_view(link: &Path, fixture: &Path, view: &Path) -> Result<PathBuf> {
    let target = fs::read_link(link)?;
    Ok(target.strip_prefix(fixture).map(|inside| view.join(inside)).unwrap_or(target.clone()))
}
