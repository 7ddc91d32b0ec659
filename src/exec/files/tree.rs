//! A folder with copies of exactly the files that the current job declares.
//!
//! It is changed from one job's files to the next's, and not built anew. What a job has added or
//! changed is undone first, so no test can pass on the strength of an earlier one.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::copy::{Copier, Damage, OWN_BYTES, Placed, Way};
use super::folder::Folder;
use super::{Content, Files};
use crate::file::{self, Stamp};
use crate::label;
use crate::plan::SetId;

/// The files of a larger set are all shared, which leaves the room for copies to small sets.
pub const SMALL_SET: usize = 256;

pub struct Tree {
    root: PathBuf,
    /// The folder that is there even when it is empty.
    home: String,
    present: Vec<(SetId, Files)>,
    /// By path from the root, so that a folder comes before those in it.
    folders: BTreeMap<String, Node>,
    copier: Copier,
    /// How many shared copies had been withdrawn when this tree last looked at its own.
    withdrawals: u64,
}

struct Node {
    folder: Folder,
    /// By name.
    files: FxHashMap<String, Input>,
    subfolders: FxHashSet<String>,
    changed: bool,
}

struct Input {
    content: Arc<Content>,
    /// The number of present sets that hold it, and the length of the first.
    holders: usize,
    set_length: usize,
    /// `None` if it has to be put in place.
    placed: Option<Placed>,
    /// Whether nothing can be in its place yet.
    is_new: bool,
}

impl Tree {
    /// `shared` is the folder of the copies that it has in common with other trees.
    pub fn new(root: PathBuf, home: &str, shared: PathBuf) -> Tree {
        let (present, folders) = Default::default();
        Tree { root, home: home.to_owned(), present, folders, copier: Copier::new(shared), withdrawals: 0 }
    }

    /// Unless it `may_share`, it has no copy in common with another tree.
    pub fn show(&mut self, wanted: &[(SetId, Files)], may_share: bool) -> Result<()> {
        let mut attempt = || {
            let shown = self.change_to(wanted, may_share);
            self.copier.shared.end_turn();
            let _ = self.copier.remove_spare();
            shown.inspect_err(|_| (self.present, self.folders) = Default::default())
        };
        // A file may be wanted where the last job had a folder.
        attempt().or_else(|_| attempt())
    }

    /// How many files `show` would add, and how many it would remove.
    pub fn distance_to(&self, wanted: &[(SetId, Files)]) -> (usize, usize) {
        let (before, after) = (ids(&self.present), ids(wanted));
        let has = |path: &str| {
            let (folder, name) = split(path);
            self.folders.get(folder).is_some_and(|node| node.files.contains_key(name))
        };
        let new = wanted.iter().filter(|(id, _)| !before.contains(id)).flat_map(|(_, files)| files.iter());
        let (kept, added): (Vec<_>, Vec<_>) = new.partition(|(path, _)| has(path));
        let old = self.present.iter().filter(|(id, _)| !after.contains(id)).map(|(_, files)| files.len());
        (added.len(), old.sum::<usize>().saturating_sub(kept.len()))
    }

    /// The worst change that the last job, or one beside it, has made to an input that they share.
    pub fn inspect(&mut self) -> Option<Damage> {
        let mut worst = Vec::new();
        for (folder, node) in &mut self.folders {
            for (name, input) in &mut node.files {
                let shared = input.placed.filter(|placed| !matches!(placed.way, Way::Own(_)));
                let Some((placed, origin)) = shared.zip(input.content.origin()) else { continue };
                let path = || label::join(folder.strip_prefix(&self.home).unwrap_or(folder), name);
                let (left, damage) = self.copier.inspect(placed, origin, &node.folder.path.join(name), &path);
                input.placed = left;
                worst.extend(damage);
            }
        }
        worst.into_iter().min()
    }

    /// The ids of the files that it has in common with other trees.
    pub fn shared_ids(&self) -> impl Iterator<Item = (u64, u64)> {
        let placed = self.inputs().filter_map(|input| input.placed);
        placed.filter(|placed| matches!(placed.way, Way::Shared(_))).map(|placed| placed.stamp.id)
    }

    fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.folders.values().flat_map(|node| node.files.values())
    }

    fn change_to(&mut self, wanted: &[(SetId, Files)], may_share: bool) -> Result<()> {
        for node in self.folders.values_mut().filter(|node| !node.folder.is_intact()) {
            node.remove_strays()?;
        }
        let present = std::mem::replace(&mut self.present, wanted.to_vec());
        let (before, after) = (ids(&present), ids(wanted));
        self.node(&self.home.clone())?;
        // In this order, a file of both an old and a new set stays.
        for (_, files) in wanted.iter().filter(|(id, _)| !before.contains(id)) {
            for (path, content) in files.iter() {
                self.add(path, content, files.len())
                    .with_context(|| format!("cannot lay out its input {path}"))?;
            }
        }
        for (_, files) in present.iter().filter(|(id, _)| !after.contains(id)) {
            files.iter().try_for_each(|(path, _)| self.remove(path))?;
        }
        if self.shared_ids().next().is_some()
            && let withdrawals = self.copier.shared.withdrawals()
            && std::mem::replace(&mut self.withdrawals, withdrawals) != withdrawals
        {
            self.inspect();
        }
        self.place_all(may_share)?;
        self.copier.remove_spare()?;
        self.prune()?;
        for node in self.folders.values_mut().filter(|node| node.changed) {
            node.folder.seal()?;
            node.changed = false;
        }
        Ok(())
    }

    /// Puts in place what is new, and what a job has changed.
    fn place_all(&mut self, may_share: bool) -> Result<()> {
        let (mut room, mut missing) = (OWN_BYTES, Vec::new());
        for (path, Node { folder, files, changed, .. }) in &mut self.folders {
            for (name, input) in files {
                let is_untouched = |stamp| Stamp::at(&folder.path.join(name)).is_ok_and(|now| now == stamp);
                match input.placed {
                    Some(Placed { way: Way::Own(bytes), stamp }) if is_untouched(stamp) => {
                        room = room.saturating_sub(bytes)
                    }
                    // `inspect` has looked at these.
                    Some(Placed { way: Way::Shared(_), .. }) if may_share => {}
                    Some(Placed { way: Way::Uncopied(_), .. }) => {}
                    _ => {
                        *changed = true;
                        missing.push((path, folder.path.join(name), name, input));
                    }
                }
            }
        }
        missing.sort_by_key(|(.., input)| input.set_length);
        for (folder, place, name, input) in missing {
            let room_for_it = if input.set_length <= SMALL_SET { room } else { 0 };
            if !std::mem::take(&mut input.is_new) {
                file::remove(&place)?;
            }
            let placed = self.copier.place(&input.content, &place, room_for_it, may_share);
            let placed =
                placed.with_context(|| format!("cannot lay out its input {}", label::join(folder, name)))?;
            if let Way::Own(bytes) = input.placed.insert(placed).way {
                room -= bytes;
            }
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

    fn add(&mut self, path: &str, content: &Arc<Content>, set_length: usize) -> Result<()> {
        let (folder, name) = split(path);
        let node = self.node(folder)?;
        if node.subfolders.contains(name) {
            bail!("{path} is both a file and a folder");
        }
        match node.files.entry(name.to_owned()) {
            Entry::Occupied(there) if !there.get().content.is_same_as(content) => {
                bail!("two different inputs have that path")
            }
            Entry::Occupied(there) => {
                let input = there.into_mut();
                input.holders += 1;
                if matches!(**content, Content::Program(_)) && input.content != *content {
                    (input.content, input.placed) = (content.clone(), None);
                }
            }
            Entry::Vacant(free) => {
                free.insert(Input {
                    content: content.clone(),
                    holders: 1,
                    set_length,
                    placed: None,
                    is_new: true,
                });
            }
        }
        Ok(())
    }

    fn remove(&mut self, path: &str) -> Result<()> {
        let (folder, name) = split(path);
        let node = self.node(folder)?;
        let input = node.files.get_mut(name).context("a present file is not known")?;
        input.holders -= 1;
        if input.holders == 0 {
            let placed = node.files.remove(name).and_then(|input| input.placed);
            node.changed = true;
            let place = node.folder.path.join(name);
            self.copier.discard(place, placed)?;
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
    /// Removes what a job has added to the folder.
    fn remove_strays(&mut self) -> Result<()> {
        let mut found = FxHashSet::default();
        self.folder.clear(|path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            (self.subfolders.contains(&name) && !path.is_symlink())
                || (self.files.contains_key(&name) && found.insert(name))
        })?;
        self.files
            .iter_mut()
            .filter(|(name, _)| !found.contains(*name))
            .for_each(|(_, input)| input.placed = None);
        self.changed = true;
        Ok(())
    }
}

fn ids(sets: &[(SetId, Files)]) -> FxHashSet<SetId> {
    sets.iter().map(|(id, _)| *id).collect()
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}
