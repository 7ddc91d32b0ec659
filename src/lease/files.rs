//! Opens, locks, reads and writes the files of a lease.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::file;

const LONGEST_LINE: usize = 400;

/// What a lease file says. The bytes after these lines are left from longer notes.
#[derive(Default)]
pub struct Note {
    /// For whoever has to wait.
    pub text: String,
    /// The id of the run that wrote it.
    pub run: String,
    /// Whether that run's last job on the resource has ended.
    pub has_ended: bool,
}

impl Note {
    pub fn read(file: &File) -> Note {
        let mut bytes = [0; 2 * LONGEST_LINE];
        let length = file.read_at(&mut bytes, 0).unwrap_or(0);
        let text = String::from_utf8_lossy(&bytes[..length]);
        let mut lines = text.lines().map(str::to_owned);
        let [text, run, state] = [(); 3].map(|()| lines.next().unwrap_or_default());
        Note { text, run, has_ended: state == "ended" }
    }

    pub fn write(&self, file: &File) {
        let text = &self.text[..self.text.floor_char_boundary(LONGEST_LINE)];
        let state = if self.has_ended { "ended" } else { "" };
        let _ = file.write_all_at(format!("{text}\n{}\n{state}\n", self.run).as_bytes(), 0);
    }
}

pub fn try_lock(file: &File) -> Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error).context("cannot lock a lease file"),
    }
}

/// The default folder is one that Bazel's sandbox shares with the host, which `/tmp` is not.
pub fn open_lock(key: &str, role: &str) -> Result<File> {
    let folder = std::env::var_os("RULEGEN_LEASE_DIR").filter(|folder| !folder.is_empty());
    let folder = folder.map_or_else(|| PathBuf::from("/dev/shm"), PathBuf::from);
    let path = folder.join(format!("rulegen-{}.{role}", file::name_for(key)));
    let open = || {
        let file = open_or_create(&folder, &path)?;
        // Anyone can write in the folder, so the name may have been made to stand for another file.
        let meta = file.metadata()?;
        if !meta.is_file() || meta.nlink() > 1 {
            bail!("it is not a plain file with one name");
        }
        Ok(file)
    };
    open()
        .with_context(|| format!("cannot use the lease file {} (RULEGEN_LEASE_DIR moves it)", path.display()))
}

fn open_or_create(folder: &Path, path: &Path) -> io::Result<File> {
    // No O_CREAT: in a sticky folder the kernel refuses it on another user's file.
    let open = |write| {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        OpenOptions::new().read(true).write(write).custom_flags(flags).open(path)
    };
    if let Err(error) = fs::symlink_metadata(path)
        && error.kind() == io::ErrorKind::NotFound
    {
        // It gets its name only once everyone may use it.
        if !folder.exists() {
            fs::create_dir_all(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o1777))?;
        }
        let fresh = tempfile::Builder::new().prefix(".rulegen-tmp").tempfile_in(folder)?;
        fresh.as_file().set_permissions(Permissions::from_mode(0o666))?;
        match fresh.persist_noclobber(path) {
            Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => return Err(lost.error),
            _ => {}
        }
    }
    // Locking needs no right to write; only the holder's note does.
    open(true).or_else(|_| open(false))
}
