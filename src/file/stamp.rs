//! Tells whether a file has changed without reading it.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The `stat` fields that are used to detect a change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    /// The device and the inode number.
    pub id: (u64, u64),
    pub size: u64,
    pub mode: u32,
    /// Seconds and nanoseconds.
    pub mtime: (i64, i64),
    pub ctime: (i64, i64),
}

impl From<&Metadata> for Stamp {
    fn from(meta: &Metadata) -> Stamp {
        Stamp {
            id: (meta.dev(), meta.ino()),
            size: meta.size(),
            mode: meta.mode(),
            mtime: (meta.mtime(), meta.mtime_nsec()),
            ctime: (meta.ctime(), meta.ctime_nsec()),
        }
    }
}

impl Stamp {
    /// A link is not followed.
    pub fn at(path: &Path) -> io::Result<Stamp> {
        path.symlink_metadata().map(|meta| Stamp::from(&meta))
    }

    /// Whether nothing differs but the `ctime`, which a new hard link changes too.
    pub fn matches_but_for_ctime(&self, other: &Stamp) -> bool {
        *self == Stamp { ctime: self.ctime, ..*other }
    }
}
