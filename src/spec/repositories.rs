//! The other repositories that are on this machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::label::EXTERNAL;

/// Each one's folder, from the root of the workspace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Repositories(pub BTreeMap<String, PathBuf>);

impl Repositories {
    /// The repository that a path of the workspace leads into, and the rest of the path.
    pub fn split<'a>(&self, path: &'a str) -> Option<(&'a str, &'a str)> {
        let inside = path.strip_prefix(EXTERNAL)?.strip_prefix('/')?;
        Some(inside.split_once('/').unwrap_or((inside, ""))).filter(|(name, _)| self.0.contains_key(*name))
    }

    /// Where a path of the workspace at `root` really is.
    pub fn locate(&self, root: &Path, path: &str) -> PathBuf {
        match self.split(path) {
            Some((name, rest)) => root.join(&self.0[name]).join(rest),
            None => root.join(path),
        }
    }
}
