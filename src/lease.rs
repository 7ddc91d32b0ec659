//! Who holds which device, across processes, workspaces and users.
//!
//! Everything is a `flock`, so the kernel frees what a killed process held. A resource has three
//! files, which are never removed:
//!
//! - `lease` is held by the run that has the resource, and names it.
//! - `busy` is held by the processes that use it, which can outlive a killed run.
//! - `queue` is held by the run that is next. Nobody else takes the resource meanwhile, so a run
//!   that frees and retakes it, or many that each want one device, cannot starve that run.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::file;

const LONGEST_NOTE: usize = 512;

/// One process's view of the resources that it may want.
pub struct Leases {
    resources: Vec<Resource>,
    /// The queues that this process stands in, once a request of this round has been refused.
    standing: Option<BTreeSet<usize>>,
    who: String,
}

struct Resource {
    key: String,
    lease: File,
    busy: File,
    queue: File,
    queued: bool,
    users: usize,
}

impl Leases {
    pub fn open(keys: &[String]) -> Result<Leases> {
        let open = |key: &String| {
            let [lease, busy, queue] = ["lease", "busy", "queue"].map(|role| open_lock(key, role));
            let key = key.clone();
            Ok(Resource { key, lease: lease?, busy: busy?, queue: queue?, queued: false, users: 0 })
        };
        let user =
            std::env::var("USER").unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw()));
        Ok(Leases {
            resources: keys.iter().map(open).collect::<Result<_>>()?,
            standing: None,
            who: format!("pid {} of {user}", std::process::id()),
        })
    }

    /// Takes all of `locks` and the first `count` of `options` that are free, or nothing.
    pub fn take(&mut self, options: &[usize], count: usize, locks: &[usize]) -> Result<Option<Vec<usize>>> {
        let mut taken = Vec::new();
        for (among, wanted) in [(options, count), (locks, count + locks.len())] {
            for &at in among {
                if taken.len() < wanted && self.resources[at].take()? {
                    taken.push(at);
                }
            }
            if taken.len() < wanted {
                self.give_back(&taken);
                self.queue_for([options, locks].concat())?;
                return Ok(None);
            }
        }
        Ok(Some(taken))
    }

    /// Joins queues in one order, and stops at the first that is taken: then no two processes can
    /// each hold a queue that the other waits for.
    fn queue_for(&mut self, mut wanted: Vec<usize>) -> Result<()> {
        if self.standing.is_some() {
            return Ok(());
        }
        wanted.sort_by_key(|at| &self.resources[*at].key);
        let standing = self.standing.insert(BTreeSet::new());
        for at in wanted {
            let resource = &mut self.resources[at];
            resource.queued = resource.queued || try_lock(&resource.queue)?;
            if !resource.queued {
                break;
            }
            standing.insert(at);
        }
        Ok(())
    }

    /// Ends a round of requests: leaves every queue that its first refused request does not need.
    /// Returns whether any was refused.
    pub fn end_round(&mut self) -> bool {
        let standing = self.standing.take();
        for (at, resource) in self.resources.iter_mut().enumerate() {
            if resource.queued && !standing.as_ref().is_some_and(|queues| queues.contains(&at)) {
                let _ = resource.queue.unlock();
                resource.queued = false;
            }
        }
        standing.is_some()
    }

    /// Tells whoever has to wait that `taken` are used by `label`.
    pub fn sign(&self, taken: &[usize], label: &str) {
        for &at in taken {
            let mut note = format!("{label} ({})\n", self.who).into_bytes();
            note.truncate(LONGEST_NOTE);
            let _ = self.resources[at].lease.write_all_at(&note, 0);
        }
    }

    pub fn give_back(&mut self, taken: &[usize]) {
        for &at in taken {
            let resource = &mut self.resources[at];
            resource.users -= 1;
            if resource.users == 0 {
                let _ = resource.lease.unlock();
            }
        }
    }

    /// Who has the resource, or had it last, unless that is this process.
    pub fn holder(&self, at: usize) -> Option<String> {
        let resource = Some(&self.resources[at]).filter(|resource| resource.users == 0)?;
        let mut note = [0; LONGEST_NOTE];
        let length = resource.lease.read_at(&mut note, 0).unwrap_or(0);
        let note = String::from_utf8_lossy(&note[..length]);
        let note = note.lines().next().unwrap_or("another process");
        Some(note.replace(char::is_control, "?")).filter(|note| !note.contains(&self.who))
    }
}

impl Resource {
    fn take(&mut self) -> Result<bool> {
        if !self.queued && !try_lock(&self.queue)? {
            return Ok(false);
        }
        let mut taken = self.users > 0;
        if !taken && try_lock(&self.lease)? {
            taken = try_lock(&self.busy)?;
            (if taken { &self.busy } else { &self.lease }).unlock()?;
        }
        if !self.queued {
            self.queue.unlock()?;
        }
        self.users += usize::from(taken);
        Ok(taken)
    }
}

/// Marks a leased resource as in use, for as long as this file or a child's copy of it is open.
pub fn occupy(key: &str) -> Result<File> {
    let busy = open_lock(key, "busy")?;
    busy.lock_shared()?;
    rustix::io::fcntl_setfd(&busy, rustix::io::FdFlags::empty())?;
    Ok(busy)
}

fn try_lock(file: &File) -> Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error).context("cannot lock a lease file"),
    }
}

/// The default folder is one that Bazel's sandbox shares with the host, which `/tmp` is not.
fn open_lock(key: &str, role: &str) -> Result<File> {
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
        fs::create_dir_all(folder)?;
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
