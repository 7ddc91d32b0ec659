//! The folders that one package's globs have read. A package can have a glob for each of thousands of tests.

use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::part_matches;
use crate::file::LinkCount;
use crate::label;
use crate::load::Layout;

#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    File,
    Folder,
    Package,
}

/// Paths are from the root of the workspace.
#[derive(Default)]
pub struct Listings {
    /// The sorted paths in each folder, and whether each is a folder.
    shallow: FxHashMap<String, Arc<[(String, bool)]>>,
    /// All below each folder, as far as the nearest packages.
    deep: FxHashMap<String, Vec<(String, Entry)>>,
}

impl Listings {
    /// Gives `found` all that the parts of a pattern can match in the folder `package`, and perhaps more.
    pub fn candidates(
        &mut self,
        layout: &Layout,
        package: &str,
        parts: &[&str],
        found: &mut dyn FnMut(&str, Entry),
    ) -> Result<()> {
        let (mut open, mut links) = (vec![(package.to_owned(), parts)], LinkCount::default());
        while let Some((folder, [part, rest @ ..])) = open.pop() {
            if *part == "**" {
                self.below(layout, package, folder)?.iter().for_each(|(path, entry)| found(path, *entry));
                continue;
            }
            let (paths, start) = (self.inside(layout, &folder)?, label::join(&folder, part));
            let start = &start[..start.len() - part.len() + part.find('*').unwrap_or(part.len())];
            let near = paths[paths.partition_point(|(path, _)| **path < *start)..].iter();
            for (path, is_folder) in near.take_while(|(path, _)| path.starts_with(start)) {
                if !part_matches(part, path.rsplit('/').next().unwrap_or(path)) {
                    continue;
                }
                let entry = classify(layout, path, *is_folder);
                found(path, entry);
                if entry == Entry::Folder && !rest.is_empty() && !is_loop(layout, package, path) {
                    let place = layout.locate(path);
                    if place.is_symlink() {
                        links.add(&place)?;
                    }
                    open.push((path.clone(), rest));
                }
            }
        }
        Ok(())
    }

    fn inside(&mut self, layout: &Layout, folder: &str) -> Result<Arc<[(String, bool)]>> {
        if !self.shallow.contains_key(folder) {
            let mut paths = Vec::new();
            layout.walk(folder, |path, is_folder| {
                paths.push((path.to_owned(), is_folder));
                false
            })?;
            paths.sort_unstable();
            self.shallow.insert(folder.to_owned(), paths.into());
        }
        Ok(self.shallow[folder].clone())
    }

    fn below(&mut self, layout: &Layout, package: &str, folder: String) -> Result<&[(String, Entry)]> {
        if !self.deep.contains_key(&folder) {
            let mut paths = Vec::new();
            layout.walk(&folder, |path, is_folder| {
                let entry = classify(layout, path, is_folder);
                paths.push((path.to_owned(), entry));
                entry == Entry::Folder && !is_loop(layout, package, path)
            })?;
            self.deep.insert(folder.clone(), paths);
        }
        Ok(&self.deep[&folder])
    }
}

fn classify(layout: &Layout, path: &str, is_folder: bool) -> Entry {
    if !is_folder {
        Entry::File
    } else if layout.build_file(path).is_some() {
        // Its files become ours if its BUILD file goes.
        layout.consult(path);
        Entry::Package
    } else {
        Entry::Folder
    }
}

/// Whether it is a link to a folder above itself in `package`.
fn is_loop(layout: &Layout, package: &str, path: &str) -> bool {
    let real = |path| layout.locate(path).canonicalize().ok();
    let mut above = label::ancestors(path).take_while(|above| above.len() >= package.len());
    layout.locate(path).is_symlink() && above.any(|above| real(above) == real(path))
}
