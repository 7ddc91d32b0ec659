//! A worker's runfiles tree: links to exactly the files that the current action declares.
//!
//! It is changed from one action's files to the next's, and not built anew. What a test left in
//! it is removed first, so no test can pass on the strength of an earlier one.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::folder::Folder;
use crate::plan::SetId;
use crate::{file, label};

#[derive(Debug, PartialEq)]
pub enum Content {
    Link(PathBuf),
    Script(String),
}

/// Each file's path in the tree, and what is there.
pub type Files = Arc<[(String, Arc<Content>)]>;

pub struct Tree {
    root: PathBuf,
    /// The folder that is there even when it is empty.
    home: String,
    present: Vec<(SetId, Files)>,
    /// By path from the root, so that a folder comes before those in it.
    folders: BTreeMap<String, Node>,
}

struct Node {
    folder: Folder,
    /// By name, with the number of present sets that hold each.
    files: FxHashMap<String, (Arc<Content>, usize)>,
    subfolders: FxHashSet<String>,
    changed: bool,
}

/// The file at `origin`, or the files in the folder there, each with the path that it gets when
/// `origin` is put at `path`. No folder is linked: a test would write through it to the sources.
pub fn files_at(path: &str, origin: PathBuf) -> Result<Vec<(String, PathBuf)>> {
    let meta = fs::metadata(&origin).with_context(|| format!("its input {path} is missing"))?;
    if !meta.is_dir() {
        return Ok(vec![(path.to_owned(), origin)]);
    }
    let place = |entry: walkdir::DirEntry| {
        Ok((label::join(path, &entry.path().strip_prefix(&origin)?.to_string_lossy()), entry.into_path()))
    };
    file::files_below(&origin)
        .with_context(|| format!("cannot read its input {path}"))?
        .into_iter()
        .map(place)
        .collect()
}

impl Tree {
    pub fn new(root: PathBuf, home: &str) -> Tree {
        Tree { root, home: home.to_owned(), present: Vec::new(), folders: BTreeMap::new() }
    }

    pub fn show(&mut self, wanted: &[(SetId, Files)]) -> Result<()> {
        self.change_to(wanted).or_else(|_| {
            // A file may be wanted where the last action had a folder.
            *self = Tree::new(self.root.clone(), &self.home);
            self.change_to(wanted).inspect_err(|_| *self = Tree::new(self.root.clone(), &self.home))
        })
    }

    fn change_to(&mut self, wanted: &[(SetId, Files)]) -> Result<()> {
        for node in self.folders.values_mut().filter(|node| !node.folder.is_intact()) {
            node.restore()?;
        }
        let ids = |sets: &[(SetId, Files)]| sets.iter().map(|(id, _)| *id).collect::<FxHashSet<_>>();
        let present = std::mem::replace(&mut self.present, wanted.to_vec());
        let (before, after) = (ids(&present), ids(wanted));
        self.node(&self.home.clone())?;
        // In this order, a file of both an old and a new set stays.
        for (_, files) in wanted.iter().filter(|(id, _)| !before.contains(id)) {
            for (path, content) in files.iter() {
                self.add(path, content).with_context(|| format!("cannot lay out its input {path}"))?;
            }
        }
        for (_, files) in present.iter().filter(|(id, _)| !after.contains(id)) {
            files.iter().try_for_each(|(path, _)| self.remove(path))?;
        }
        self.prune()?;
        for node in self.folders.values_mut().filter(|node| node.changed) {
            node.folder.seal()?;
            node.changed = false;
        }
        Ok(())
    }

    fn node(&mut self, path: &str) -> Result<&mut Node> {
        if !self.folders.contains_key(path) {
            if !path.is_empty() {
                let (parent, name) = split(path);
                let parent = self.node(parent)?;
                if parent.files.contains_key(name) {
                    bail!("{path} is both a file and a folder");
                }
                parent.subfolders.insert(name.to_owned());
                parent.changed = true;
            }
            let folder = Folder::at(if path.is_empty() { self.root.clone() } else { self.root.join(path) });
            fs::create_dir(&folder.path).or_else(|_| folder.clear(|_| false))?;
            let node =
                Node { folder, files: FxHashMap::default(), subfolders: FxHashSet::default(), changed: true };
            self.folders.insert(path.to_owned(), node);
        }
        self.folders.get_mut(path).context("the folder has just been added")
    }

    fn add(&mut self, path: &str, content: &Arc<Content>) -> Result<()> {
        let (folder, name) = split(path);
        let node = self.node(folder)?;
        match node.files.entry(name.to_owned()) {
            Entry::Occupied(there) if there.get().0 != *content => {
                bail!("two different inputs have that path")
            }
            Entry::Occupied(there) => there.into_mut().1 += 1,
            Entry::Vacant(free) => {
                create(&node.folder.path.join(name), content)?;
                free.insert((content.clone(), 1));
                node.changed = true;
            }
        }
        Ok(())
    }

    fn remove(&mut self, path: &str) -> Result<()> {
        let (folder, name) = split(path);
        let node = self.node(folder)?;
        let (_, holders) = node.files.get_mut(name).context("a present file is not known")?;
        *holders -= 1;
        if *holders == 0 {
            node.files.remove(name);
            node.changed = true;
            fs::remove_file(node.folder.path.join(name))?;
        }
        Ok(())
    }

    fn prune(&mut self) -> Result<()> {
        let is_empty = |node: &Node| node.files.is_empty() && node.subfolders.is_empty();
        let empty = self.folders.iter().filter(|(_, node)| is_empty(node));
        let mut open: Vec<String> = empty.map(|(path, _)| path.clone()).collect();
        while let Some(path) = open.pop() {
            if path != self.home
                && let Some(node) = self.folders.remove(&path)
            {
                fs::remove_dir(&node.folder.path)?;
                let (above, name) = split(&path);
                let parent = self.node(above)?;
                parent.subfolders.remove(name);
                parent.changed = true;
                open.extend(is_empty(parent).then(|| above.to_owned()));
            }
        }
        Ok(())
    }
}

impl Node {
    fn restore(&mut self) -> Result<()> {
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.folder.clear(|path| self.subfolders.contains(&name(path)) && !path.is_symlink())?;
        self.changed = true;
        self.files.iter().try_for_each(|(name, (content, _))| create(&self.folder.path.join(name), content))
    }
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

fn create(path: &Path, content: &Content) -> Result<()> {
    match content {
        Content::Link(origin) => symlink(origin, path)?,
        Content::Script(text) => {
            let mut file = fs::OpenOptions::new().write(true).create_new(true).mode(0o555).open(path)?;
            file.write_all(text.as_bytes())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use walkdir::WalkDir;

    use super::*;

    #[test]
    fn the_tree_holds_exactly_the_wanted_files_whatever_tests_do_to_it() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().join("runfiles");
        let paths = ["w/a", "w/d/a", "w/d/b", "w/d/e/a", "w/f/a", "w/f/g/h/a"];
        let mut random = fastrand::Rng::with_seed(3);
        let link = |path: &str| (path.to_owned(), Arc::new(Content::Link(Path::new("/origin").join(path))));
        let sets: Vec<(SetId, Files)> = (0..6)
            .map(|id| (id, paths.into_iter().filter(|_| random.u8(..3) == 0).map(link).collect()))
            .collect();
        let mut tree = Tree::new(root.clone(), "w");
        for _ in 0..500 {
            let wanted: Vec<_> = sets.iter().filter(|_| random.u8(..3) == 0).cloned().collect();
            tree.show(&wanted).unwrap();

            let mut expected = BTreeSet::from([String::new(), "w".to_owned()]);
            for (path, _) in wanted.iter().flat_map(|(_, files)| files.iter()) {
                assert_eq!(fs::read_link(root.join(path)).unwrap(), Path::new("/origin").join(path));
                expected.extend(label::ancestors(path).chain([&**path]).map(str::to_owned));
            }
            let relative = |path: &Path| path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
            let found: BTreeSet<String> =
                WalkDir::new(&root).into_iter().map(|e| relative(e.unwrap().path())).collect();
            assert_eq!(found, expected);

            let victim = root.join(random.choice(&found).unwrap());
            match random.u8(..4) {
                0 => file::remove(&victim).unwrap(),
                1 => drop(fs::create_dir_all(victim.join("junk/more"))),
                2 if victim != root => {
                    file::remove(&victim).unwrap();
                    symlink(scratch.path(), &victim).unwrap();
                }
                _ => {}
            }
        }
        assert!(fs::read_dir(scratch.path()).unwrap().count() <= 1);
    }
}
