//! Who holds which device, across processes, workspaces and users.
//!
//! Everything is a `flock`, so the kernel frees what a killed process held. A resource has three
//! files, which are never removed:
//!
//! - `lease` is held by the run that has the resource, and names it.
//! - `busy` is held by the processes that use it, which can outlive a killed run. It alone keeps
//!   the jobs of two runs apart, so a lease can be taken from a run that is stopped.
//! - `queue` is held by the run that is next. Nobody else takes the resource meanwhile, so a run
//!   that frees and retakes it, or many that each want one device, cannot starve that run.

mod files;
mod occupy;

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;

use files::{Note, open_lock, try_lock};
pub use occupy::{Claim, Occupation};

/// A run that is next says so at every try, and one whose job has ended gives its lease back at
/// once. One that does neither for this long is stopped, as by Ctrl-Z, and is passed.
const SILENCE: Duration = Duration::from_secs(2);

/// Process ids are not unique among containers.
static RUN_ID: LazyLock<String> = LazyLock::new(|| uuid::Uuid::new_v4().simple().to_string());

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
    /// While it has users: false if it was taken from a stopped run, which still has the `lease` file locked.
    has_lease: bool,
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
            write_note(&lock.queue, format!("a test that is next in line ({})", self.who));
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
        for lock in taken.iter().flat_map(|at| &self.resources[*at]).filter(|lock| lock.has_lease) {
            write_note(&lock.lease, format!("{label} ({})", self.who));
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
        let text = Some(Note::read(file).text).filter(|text| !text.is_empty());
        Some(text.as_deref().unwrap_or("another process").replace(char::is_control, "?"))
    }
}

impl Lock {
    fn open(key: &str) -> Result<Lock> {
        let [lease, busy, queue] = ["lease", "busy", "queue"].map(|role| open_lock(key, role));
        Ok(Lock {
            key: key.to_owned(),
            lease: lease?,
            busy: busy?,
            queue: queue?,
            queued: false,
            users: 0,
            has_lease: false,
        })
    }

    fn take(&mut self) -> Result<bool> {
        // Their owner can remove the files, as systemd does at a logout. Nobody would see a lock on those.
        let is_removed = |file: &File| file.metadata().is_ok_and(|meta| meta.nlink() == 0);
        if self.users == 0 && [&self.lease, &self.busy, &self.queue].into_iter().any(is_removed) {
            *self = Lock::open(&self.key)?;
        }
        let passing = !self.queued && try_lock(&self.queue)?;
        if !self.queued && !passing && !is_silent(&self.queue) {
            return Ok(false);
        }
        let mut taken = self.users > 0;
        if !taken {
            self.has_lease = try_lock(&self.lease)?;
            if self.has_lease || (is_silent(&self.lease) && Note::read(&self.lease).has_ended) {
                taken = try_lock(&self.busy)?;
                (if taken { &self.busy } else { &self.lease }).unlock()?;
            }
        }
        if passing {
            self.queue.unlock()?;
        }
        self.users += usize::from(taken);
        Ok(taken)
    }

    fn give_back(&mut self) {
        self.users -= 1;
        if self.users == 0 && self.has_lease {
            Note { has_ended: false, ..Note::read(&self.lease) }.write(&self.lease);
            let _ = self.lease.unlock();
        }
    }
}

fn write_note(file: &File, text: String) {
    Note { text, run: RUN_ID.clone(), has_ended: false }.write(file);
}

fn is_silent(file: &File) -> bool {
    let written = file.metadata().and_then(|meta| meta.modified());
    written.is_ok_and(|at| at.elapsed().unwrap_or(Duration::MAX) > SILENCE)
}
