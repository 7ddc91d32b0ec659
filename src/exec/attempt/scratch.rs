//! A worker's folders, which it makes as new for each job.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::exec::Setup;
use crate::exec::files::{Damage, Files, Folder, Trees, Views, detach};
use crate::exec::places::Places;
use crate::exec::tmp::{remove_scratch, tmp_of};
use crate::file;
use crate::plan::SetId;

pub struct Scratch {
    pub path: PathBuf,
    pub tmp: Folder,
    pub outputs: Folder,
    /// Holds the files by which a test tells how it went.
    pub notes: Folder,
    pub views: Views,
    trees: Trees,
}

impl Scratch {
    /// `number` tells a worker's folders apart, if it has had to leave one.
    pub fn new(setup: &Setup, number: u32) -> Result<(Scratch, Places)> {
        let ending = if number == 0 { String::new() } else { format!("-{number}") };
        let path = setup.scratch.join(format!("w{}{ending}", std::process::id()));
        let tmp = tmp_of(&path).with_context(|| format!("cannot prepare {}", path.display()))?;
        let places = Places { tmp, ..Places::new(&path, &path, &setup.workspace) };
        let [tmp, outputs, notes] =
            [&places.tmp, &places.outputs, &places.notes].map(|path| Folder::at(path.clone()));
        let trees = Trees::new(places.runfiles.clone(), &setup.workspace, setup.scratch.join("copies"));
        Ok((Scratch { path, tmp, outputs, notes, views: Views::default(), trees }, places))
    }

    pub fn prepare(&mut self, files: &[(SetId, Files)], may_share: bool) -> Result<()> {
        for folder in [&self.tmp, &self.outputs, &self.notes].into_iter().filter(|folder| !folder.is_intact())
        {
            if self.path.is_symlink() {
                file::remove(&self.path)?;
            }
            folder.renew().with_context(|| format!("cannot prepare {}", folder.path.display()))?;
        }
        self.trees.show(files, may_share)
    }

    pub fn inspect(&mut self) -> Option<Damage> {
        self.trees.current.inspect().into_iter().chain(self.views.inspect()).min()
    }

    /// Makes `made` independent of these folders, and of `also`.
    pub fn detach(&self, made: &Path, also: Option<&Path>) -> Result<()> {
        let temporary: Vec<&Path> = [&*self.path, &self.tmp.path].into_iter().chain(also).collect();
        let shared: std::cell::LazyCell<rustc_hash::FxHashSet<_>, _> = std::cell::LazyCell::new(|| {
            self.trees.current.shared_ids().chain(self.views.shared_ids()).collect()
        });
        detach(made, &temporary, &|id| shared.contains(&id))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // A test may have removed the link to it.
        let _ = file::remove(&self.tmp.path);
        remove_scratch(&self.path);
    }
}
