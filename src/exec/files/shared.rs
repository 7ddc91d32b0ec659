//! The copies that a run's workers share through hard links, and what is known of the files that are not copied.
//!
//! Workers are separate processes, so all state is in one folder. A copy is called `KEY.one` while
//! only the worker that made it has had it, and `KEY` once another has. `KEY` is a digest of the
//! original's `stat` fields, so a copy never stands for a later version.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::file::Stamp;

/// Grows by a byte whenever a copy is withdrawn.
const WITHDRAWALS: &str = "withdrawals";

pub struct SharedCopies {
    folder: PathBuf,
    /// The lock on the folder, while this worker is making copies.
    turn: Option<File>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Key(u128);

impl Key {
    pub fn of(what: impl std::fmt::Debug) -> Key {
        let digest = blake3::hash(format!("{what:?}").as_bytes());
        Key(u128::from_le_bytes(digest.as_bytes().as_chunks().0[0]))
    }
}

impl SharedCopies {
    pub fn new(folder: PathBuf) -> SharedCopies {
        SharedCopies { folder, turn: None }
    }

    fn names(&self, Key(key): Key) -> [PathBuf; 2] {
        [self.folder.join(format!("{key:x}.one")), self.folder.join(format!("{key:x}"))]
    }

    /// Puts a hard link to the copy at `place`. Returns whether there was a copy.
    fn join(&self, key: Key, place: &Path) -> bool {
        let [of_one, of_many] = self.names(key);
        fs::hard_link(&of_many, place).is_ok()
            || (fs::rename(of_one, &of_many).is_ok() && fs::hard_link(&of_many, place).is_ok())
    }

    /// Puts a hard link to the copy at `place`. If there is no copy yet, `make` must put one there.
    ///
    /// Workers take turns at that, so the disk holds a file once however many ask for it at a time.
    /// The turn lasts until [`SharedCopies::end_turn`].
    pub fn link(&mut self, key: Key, place: &Path, make: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        if self.join(key, place) {
            return Ok(());
        } else if self.turn.is_none() {
            fs::create_dir_all(&self.folder)?;
            self.turn.insert(File::open(&self.folder)?).lock()?;
            if self.join(key, place) {
                self.end_turn();
                return Ok(());
            }
        }
        make()?;
        // A file system without hard links leaves each worker its own copy.
        let _ = fs::hard_link(place, &self.names(key)[0]);
        Ok(())
    }

    pub fn end_turn(&mut self) {
        self.turn = None;
    }

    /// The path of the copy, if it is still the file with that id.
    pub fn find(&self, key: Key, id: (u64, u64)) -> Option<PathBuf> {
        self.names(key).into_iter().find(|path| Stamp::at(path).is_ok_and(|stamp| stamp.id == id))
    }

    /// Stops offering a copy that has been changed. Returns whether no other worker has had it.
    pub fn withdraw(&self, key: Key, id: (u64, u64)) -> bool {
        let remove =
            |path: &Path| Stamp::at(path).is_ok_and(|stamp| stamp.id == id) && fs::remove_file(path).is_ok();
        let [of_one, of_many] = self.names(key);
        if remove(&of_one) {
            return true;
        } else if remove(&of_many) {
            let count = File::options().create(true).append(true).open(self.folder.join(WITHDRAWALS));
            let _ = count.and_then(|mut count| count.write_all(b"."));
        }
        false
    }

    pub fn withdrawals(&self) -> u64 {
        self.folder.join(WITHDRAWALS).metadata().map_or(0, |meta| meta.len())
    }

    /// Whether a file that is not copied has the `version` that it had when the run first used it.
    pub fn is_first_version(&self, origin: &Path, Key(version): Key) -> io::Result<bool> {
        let (record, version) = (&self.names(Key::of(origin))[1], PathBuf::from(format!("{version:x}")));
        // A link gets its name and its text in one step.
        let note = || symlink(&version, record);
        match note().or_else(|_| fs::create_dir_all(&self.folder).and_then(|()| note())) {
            Ok(()) => Ok(true),
            Err(_) => Ok(fs::read_link(record)? == version),
        }
    }
}
