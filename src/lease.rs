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
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::file;

const LONGEST_NOTE: usize = 512;

/// A run that is next says so at every try. One that has fallen silent, as after Ctrl-Z, is passed.
const SILENCE: Duration = Duration::from_secs(2);

const PATIENCE: Duration = Duration::from_secs(10);

/// One process's view of the resources that it may want.
pub struct Leases {
    /// A device has a lock for each name that another process may know it by.
    resources: Vec<Vec<Lock>>,
    /// The queues that this process stands in, once a request of this round has been refused.
    standing: Option<BTreeSet<String>>,
    who: String,
}

struct Lock {
    key: String,
    lease: File,
    busy: File,
    queue: File,
    queued: bool,
    users: usize,
}

impl Leases {
    pub fn open(keys: &[Vec<String>]) -> Result<Leases> {
        let user =
            std::env::var("USER").unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw()));
        Ok(Leases {
            resources: keys
                .iter()
                .map(|keys| keys.iter().map(|key| Lock::open(key)).collect())
                .collect::<Result<_>>()?,
            standing: None,
            who: format!("pid {} of {user}", std::process::id()),
        })
    }

    /// Takes the first `count` of `options` that are free and all of `locks`, or else nothing.
    /// An `Err` inside holds the resources that it had to wait for.
    pub fn take(
        &mut self,
        options: &[usize],
        count: usize,
        locks: &[usize],
    ) -> Result<Result<Vec<usize>, Vec<usize>>> {
        let mut taken = Vec::new();
        // Locks come first, so that no device is kept idle for a test that could not use it yet.
        for (among, wanted) in [(locks, locks.len()), (options, locks.len() + count)] {
            for &at in among {
                if taken.len() < wanted && self.take_one(at)? {
                    taken.push(at);
                }
            }
            if taken.len() < wanted {
                self.give_back(&taken);
                self.queue_for(among)?;
                return Ok(Err(among.iter().copied().filter(|at| !taken.contains(at)).collect()));
            }
        }
        taken.rotate_left(locks.len());
        Ok(Ok(taken))
    }

    /// One more resource, which no other process can hold.
    pub fn add_unshared(&mut self) {
        self.resources.push(Vec::new());
    }

    fn take_one(&mut self, at: usize) -> Result<bool> {
        let locks = &mut self.resources[at];
        for next in 0..locks.len() {
            if !locks[next].take()? {
                locks[..next].iter_mut().for_each(Lock::give_back);
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Joins queues in one order, and stops at the first that is taken: then no two processes can
    /// each hold a queue that the other waits for.
    fn queue_for(&mut self, wanted: &[usize]) -> Result<()> {
        if self.standing.is_some() {
            return Ok(());
        }
        let resources = self.resources.iter_mut().enumerate().filter(|(at, _)| wanted.contains(at));
        let mut locks: Vec<&mut Lock> = resources.flat_map(|(_, locks)| locks).collect();
        locks.sort_by(|a, b| a.key.cmp(&b.key));
        let standing = self.standing.insert(BTreeSet::new());
        for lock in locks {
            lock.queued = lock.queued || try_lock(&lock.queue)?;
            if !lock.queued {
                break;
            }
            write_note(&lock.queue, &format!("a test that is next in line ({})", self.who));
            standing.insert(lock.key.clone());
        }
        Ok(())
    }

    /// Ends a round of requests: leaves every queue that its first refused request does not need.
    /// Returns whether any was refused.
    pub fn end_round(&mut self) -> bool {
        let standing = self.standing.take();
        for lock in self.resources.iter_mut().flatten() {
            if lock.queued && !standing.as_ref().is_some_and(|queues| queues.contains(&lock.key)) {
                let _ = lock.queue.unlock();
                lock.queued = false;
            }
        }
        standing.is_some()
    }

    /// Tells whoever has to wait that `taken` are used by `label`.
    pub fn sign(&self, taken: &[usize], label: &str) {
        for lock in taken.iter().flat_map(|at| &self.resources[*at]) {
            write_note(&lock.lease, &format!("{label} ({})", self.who));
        }
    }

    pub fn give_back(&mut self, taken: &[usize]) {
        taken.iter().for_each(|at| self.resources[*at].iter_mut().for_each(Lock::give_back));
    }

    /// The other process that has the resource, or else the one that is next.
    pub fn holder(&self, at: usize) -> Option<String> {
        let is_held = |file: &File| !try_lock(file).unwrap_or(false) || file.unlock().is_err();
        let locks = || self.resources[at].iter();
        let in_use = locks().filter(|lock| lock.users == 0 && (is_held(&lock.lease) || is_held(&lock.busy)));
        let claimed = locks().filter(|lock| !lock.queued && is_held(&lock.queue));
        let file = in_use.map(|lock| &lock.lease).chain(claimed.map(|lock| &lock.queue)).next()?;
        let mut note = [0; LONGEST_NOTE];
        let length = file.read_at(&mut note, 0).unwrap_or(0);
        let note = String::from_utf8_lossy(&note[..length]);
        Some(note.lines().next().unwrap_or("another process").replace(char::is_control, "?"))
    }
}

impl Lock {
    fn open(key: &str) -> Result<Lock> {
        let [lease, busy, queue] = ["lease", "busy", "queue"].map(|role| open_lock(key, role));
        Ok(Lock { key: key.to_owned(), lease: lease?, busy: busy?, queue: queue?, queued: false, users: 0 })
    }

    fn take(&mut self) -> Result<bool> {
        // Their owner can remove the files, as systemd does at a logout. Nobody would see a lock on those.
        let is_removed = |file: &File| file.metadata().is_ok_and(|meta| meta.nlink() == 0);
        if self.users == 0 && [&self.lease, &self.busy, &self.queue].into_iter().any(is_removed) {
            *self = Lock::open(&self.key)?;
        }
        let passing = !self.queued && try_lock(&self.queue)?;
        let is_silent = || {
            self.queue
                .metadata()
                .and_then(|m| m.modified())
                .is_ok_and(|at| at.elapsed().unwrap_or(Duration::MAX) > SILENCE)
        };
        if !self.queued && !passing && !is_silent() {
            return Ok(false);
        }
        let mut taken = self.users > 0;
        if !taken && try_lock(&self.lease)? {
            taken = try_lock(&self.busy)?;
            (if taken { &self.busy } else { &self.lease }).unlock()?;
        }
        if passing {
            self.queue.unlock()?;
        }
        self.users += usize::from(taken);
        Ok(taken)
    }

    fn give_back(&mut self) {
        self.users -= 1;
        if self.users == 0 {
            let _ = self.lease.unlock();
        }
    }
}

fn write_note(file: &File, note: &str) {
    let mut line = format!("{note}\n").into_bytes();
    line.truncate(LONGEST_NOTE);
    let _ = file.write_all_at(&line, 0);
}

/// Marks a leased resource as in use, for as long as this file or a child's copy of it is open.
pub fn occupy(key: &str) -> Result<File> {
    let busy = open_lock(key, "busy")?;
    // A run that looks at the file has it for a moment. Whoever keeps it must not hang the worker.
    let start = Instant::now();
    while let Err(refusal) = busy.try_lock_shared() {
        ensure!(start.elapsed() < PATIENCE, "cannot mark {key} as busy: {refusal}");
        std::thread::sleep(Duration::from_millis(1));
    }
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
