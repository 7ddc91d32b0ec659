//! Removes folders that tests have had, and never enters a mount point: a test may have mounted a
//! data set there, and failed before it could unmount it.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, chmodat, openat, renameat, unlinkat};
use rustix::io::Errno;
use walkdir::{DirEntry, WalkDir};

/// Each level holds an open file. A deeper folder is moved to the top, and removed from there.
const DEEPEST: usize = 4;

/// Removes a file, link or folder if it is there, even one that a test made read-only. All that can
/// be removed is, and the error is about the first thing that cannot.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(meta) if meta.is_dir() => {
            let mut removal = Removal { top: path, moved: Vec::new(), failure: None };
            removal.folder(CWD, path, 0);
            removal.failure.map_or(Ok(()), Err)
        }
        _ => fs::remove_file(path),
    }
}

/// Unlike a comparison of device numbers, this also finds a bind mount of the same file system.
pub fn is_mount_point(folder: &Path) -> bool {
    // "." can never be renamed, but the kernel first checks that both names are on one mount.
    rustix::fs::rename(folder.join("."), folder.join("../.")) == Err(Errno::XDEV)
}

/// `top` and all below it that can be read, without following links or entering mount points.
pub fn walk_one_mount(top: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    let is_here = |entry: &DirEntry| !entry.file_type().is_dir() || !is_mount_point(entry.path());
    WalkDir::new(top).follow_root_links(false).into_iter().filter_entry(is_here).flatten()
}

struct Removal<'a> {
    top: &'a Path,
    /// The folders that have been moved to the top.
    moved: Vec<PathBuf>,
    failure: Option<io::Error>,
}

impl Removal<'_> {
    fn folder(&mut self, parent: BorrowedFd, name: &Path, depth: usize) {
        let remove = || unlinkat(parent, name, AtFlags::REMOVEDIR);
        // A mount point gives EBUSY, whether it is empty or not.
        let removed = match remove() {
            Err(Errno::NOTEMPTY | Errno::EXIST) => {
                let _ = chmodat(parent, name, Mode::RWXU, AtFlags::empty());
                if depth > DEEPEST {
                    let place = self.top.join(format!("{:x}", fastrand::u128(..)));
                    renameat(parent, name, CWD, &place).map(|()| self.moved.push(place))
                } else {
                    self.contents(parent, name, depth).and_then(|()| remove())
                }
            }
            removed => removed,
        };
        self.note(name, removed);
    }

    fn contents(&mut self, parent: BorrowedFd, name: &Path, depth: usize) -> rustix::io::Result<()> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut folder = Dir::new(openat(parent, name, flags, Mode::empty())?)?;
        let entries = folder.by_ref().collect::<Result<Vec<_>, _>>()?;
        let folder = folder.fd()?;
        for entry in entries.iter().filter(|entry| ![c".", c".."].contains(&entry.file_name())) {
            let name = Path::new(OsStr::from_bytes(entry.file_name().to_bytes()));
            let is_folder = entry.file_type() == FileType::Directory;
            match if is_folder { Err(Errno::ISDIR) } else { unlinkat(folder, name, AtFlags::empty()) } {
                Err(Errno::ISDIR) => self.folder(folder.as_fd(), name, depth + 1),
                removed => self.note(name, removed),
            }
        }
        while depth == 0
            && let Some(moved) = self.moved.pop()
        {
            self.folder(CWD, &moved, 1);
        }
        Ok(())
    }

    fn note(&mut self, name: &Path, removed: rustix::io::Result<()>) {
        let failure = match removed {
            Ok(()) | Err(Errno::NOENT) => return,
            Err(Errno::BUSY) => io::Error::other(format!("{name:?} is a mount point; unmount it")),
            Err(error) => error.into(),
        };
        self.failure.get_or_insert(failure);
    }
}
