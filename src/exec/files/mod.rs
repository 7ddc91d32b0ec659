//! Gives each job copies of its inputs, so that nothing it does reaches a source file or another job.
//!
//! `inputs` finds the files, `tree` keeps a folder equal to a list of them, and `copy` decides how
//! each gets there. Small inputs are copied for each worker. Others are copied once for the run, and
//! the workers have hard links to that copy (`shared`). If one is written to, the jobs that had it
//! run again with copies of their own.

mod copy;
mod detach;
mod folder;
mod inputs;
mod shared;
mod tree;
mod trees;
mod views;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::{file, label};

pub use copy::Damage;
pub use detach::detach;
pub use folder::Folder;
pub use inputs::{Locator, Sets, all_inputs, bazel_runfiles, origins_of};
pub use trees::Trees;
pub use views::{USES, Views, names_its_views, work_folder_of};

#[derive(Debug, PartialEq)]
pub enum Content {
    /// The file at that path.
    File(PathBuf),
    /// The same for a prebuilt program, which may look for its own files beside itself.
    Program(PathBuf),
    Script(String),
    Link(PathBuf),
    EmptyFolder,
}

/// Each file's path in the tree, and what is there.
pub type Files = Arc<[(String, Arc<Content>)]>;

impl Content {
    pub fn origin(&self) -> Option<&Path> {
        if let Content::File(origin) | Content::Program(origin) = self { Some(origin) } else { None }
    }

    pub fn is_same_as(&self, other: &Content) -> bool {
        self == other || (self.origin().is_some() && self.origin() == other.origin())
    }
}

/// The file at `origin`, or the files in the folder there, each with the path that it gets when
/// `origin` is put at `path`.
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
