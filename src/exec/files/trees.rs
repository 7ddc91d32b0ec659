//! A worker's runfiles tree, and the others that it has set aside.
//!
//! When tests with many files alternate with tests that have few, it is cheaper to keep a tree for
//! each kind than to change one. Only the current tree is at the path that jobs see.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::Files;
use super::tree::{SMALL_SET, Tree};
use crate::plan::SetId;

const MOST_SET_ASIDE: usize = 3;

pub struct Trees {
    pub current: Tree,
    set_aside: Vec<Tree>,
    root: PathBuf,
    home: String,
    shared: PathBuf,
}

impl Trees {
    pub fn new(root: PathBuf, home: &str, shared: PathBuf) -> Trees {
        let current = Tree::new(root.clone(), home, shared.clone());
        Trees { current, set_aside: Vec::new(), root, home: home.to_owned(), shared }
    }

    pub fn show(&mut self, wanted: &[(SetId, Files)], may_share: bool) -> Result<()> {
        let work = |tree: &Tree| {
            let (added, removed) = tree.distance_to(wanted);
            added + removed
        };
        let new_tree = wanted.iter().map(|(_, files)| files.len()).sum::<usize>() + SMALL_SET;
        let others = self
            .set_aside
            .iter()
            .map(work)
            .chain((self.set_aside.len() < MOST_SET_ASIDE).then_some(new_tree));
        let best = others.enumerate().min_by_key(|(_, work)| *work);
        if let Some((at, _)) = best.filter(|(_, other)| *other < work(&self.current)) {
            self.switch_to(at);
        }
        self.current.show(wanted, may_share)
    }

    /// A tree that cannot be moved is found out by its folders' seals, and is laid out again.
    fn switch_to(&mut self, at: usize) {
        if at == self.set_aside.len() {
            self.set_aside.push(Tree::new(self.root.clone(), &self.home, self.shared.clone()));
        }
        let [place, spare] =
            [at.to_string(), "spare".to_owned()].map(|name| self.root.with_added_extension(name));
        for (from, to) in [(&self.root, &spare), (&place, &self.root), (&spare, &place)] {
            let _ = fs::rename(from, to);
        }
        std::mem::swap(&mut self.current, &mut self.set_aside[at]);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::os::unix::fs::{PermissionsExt, symlink};
    use std::path::Path;
    use std::sync::Arc;

    use walkdir::WalkDir;

    use super::*;
    use crate::exec::files::Content;
    use crate::{file, label};

    fn misuse(victim: &Path, root: &Path, random: &mut fastrand::Rng) {
        let time = victim.metadata().and_then(|meta| meta.modified());
        match random.u8(..8) {
            0 => file::remove(victim).unwrap(),
            1 => drop(fs::create_dir_all(victim.join("junk/more"))),
            2 if victim != root => file::remove(victim).and_then(|()| symlink("/", victim)).unwrap(),
            3 => drop(fs::write(victim, "changed")),
            4 => drop(fs::write(victim, "changed").and_then(|()| fs::remove_file(victim))),
            5 if victim.is_file() => fs::set_permissions(victim, fs::Permissions::from_mode(0o755)).unwrap(),
            6 if victim.is_file() => {
                // Long enough for a coarse clock to give a new ctime.
                std::thread::sleep(std::time::Duration::from_millis(11));
                fs::write(victim, fs::read_to_string(victim).unwrap().to_uppercase()).unwrap();
                fs::File::open(victim).unwrap().set_modified(time.unwrap()).unwrap();
            }
            _ => {}
        }
    }

    #[test]
    fn each_job_gets_exactly_its_files_whatever_the_jobs_before_it_did() {
        let scratch = tempfile::tempdir().unwrap();
        let mut random = fastrand::Rng::with_seed(3);
        let source = |path: &str| {
            let origin = scratch.path().join("sources").join(path);
            if !origin.exists() {
                file::replace(&origin, path.as_bytes()).unwrap();
            }
            (path.to_owned(), Arc::new(Content::File(origin)))
        };
        let paths = ["w/a", "w/d/a", "w/d/b", "w/d/e/a", "w/f/a", "w/f/g/h/a"];
        let mut sets: Vec<(SetId, Files)> = (0..6)
            .map(|id| (id, paths.into_iter().filter(|_| random.u8(..3) == 0).map(source).collect()))
            .collect();
        sets.push((6, (0..SMALL_SET + 20).map(|at| source(&format!("w/d/many{at}"))).collect()));
        let roots = ["one", "two"].map(|worker| scratch.path().join(worker).join("runfiles"));
        let mut workers = roots.clone().map(|root| Trees::new(root, "w", scratch.path().join("shared")));
        let mut damages = 0;
        for _ in 0..400 {
            let at = random.usize(..2);
            let (trees, root) = (&mut workers[at], &roots[at]);
            let wanted: Vec<_> = sets.iter().filter(|_| random.u8(..3) == 0).cloned().collect();
            let may_share = random.u8(..20) > 0;
            trees.show(&wanted, may_share).unwrap();

            let mut expected = BTreeSet::from([String::new(), "w".to_owned()]);
            for (path, _) in wanted.iter().flat_map(|(_, files)| files.iter()) {
                assert_eq!(fs::read_to_string(root.join(path)).unwrap(), *path);
                assert!(!file::is_executable(&root.join(path)));
                expected.extend(label::ancestors(path).chain([&**path]).map(str::to_owned));
            }
            let relative = |path: &Path| path.strip_prefix(root).unwrap().to_str().unwrap().to_owned();
            let found: BTreeSet<String> =
                WalkDir::new(root).into_iter().map(|e| relative(e.unwrap().path())).collect();
            assert_eq!(found, expected);

            misuse(&root.join(random.choice(&found).unwrap()), root, &mut random);
            let damage = trees.current.inspect();
            assert!(may_share || damage.is_none());
            damages += usize::from(damage.is_some());
        }
        assert!(damages > 10 && workers.iter().all(|trees| !trees.set_aside.is_empty()));
        for (path, content) in sets.iter().flat_map(|(_, files)| files.iter()) {
            assert_eq!(fs::read_to_string(content.origin().unwrap()).unwrap(), *path);
        }
    }
}
