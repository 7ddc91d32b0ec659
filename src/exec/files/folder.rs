//! A folder that tells, for the price of one `stat`, whether anything in it was added or removed.
//!
//! That lets a worker give each test clean folders without making them anew.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};

use crate::file;

pub struct Folder {
    pub path: PathBuf,
    /// A modification time long past, which any change replaces. Each folder has its own, since
    /// `cp -a` carries one folder's time to another.
    seal: i64,
}

impl Folder {
    /// The folder is not made yet, and so does not count as intact.
    pub fn at(path: PathBuf) -> Folder {
        static NEXT: AtomicI64 = AtomicI64::new(1_000_000_000);
        Folder { path, seal: NEXT.fetch_add(2, Ordering::Relaxed) }
    }

    pub fn is_intact(&self) -> bool {
        fs::symlink_metadata(&self.path).is_ok_and(|meta| is_usable(&meta) && meta.mtime() == self.seal)
    }

    pub fn seal(&self) -> io::Result<()> {
        let time = Timespec { tv_sec: self.seal, tv_nsec: 0 };
        let times = Timestamps { last_access: time, last_modification: time };
        Ok(utimensat(CWD, &self.path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Leaves it existing, and holding only the names that `keep` accepts.
    pub fn clear(&self, mut keep: impl FnMut(&Path) -> bool) -> io::Result<()> {
        if !fs::symlink_metadata(&self.path).is_ok_and(|meta| is_usable(&meta))
            || file::is_mount_point(&self.path)
        {
            file::remove(&self.path)?;
            return fs::create_dir_all(&self.path);
        }
        for entry in fs::read_dir(&self.path)? {
            let path = entry?.path();
            if !keep(&path) {
                file::remove(&path)?;
            }
        }
        Ok(())
    }

    /// Leaves it empty and sealed.
    pub fn renew(&self) -> io::Result<()> {
        self.clear(|_| false)?;
        self.seal()
    }
}

fn is_usable(meta: &fs::Metadata) -> bool {
    meta.is_dir() && meta.mode() & 0o700 == 0o700
}
