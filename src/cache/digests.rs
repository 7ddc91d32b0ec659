//! The digests of files' contents, each worked out once.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use blake3::Hash;

use super::Store;
use crate::file::Stamp;

/// Remembering the digest of a smaller file costs more than reading it again.
const LARGE: u64 = 1 << 20;

/// A file that has just changed could change again and keep its times.
const SETTLED: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Digest {
    path: PathBuf,
    stamp: Stamp,
    /// Of the content, and of whether it can be executed.
    pub hash: Hash,
}

impl Digest {
    pub fn of(path: &Path, store: &Store) -> Result<Digest> {
        let meta = fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
        anyhow::ensure!(meta.is_file(), "{} is no regular file", path.display());
        let stamp = Stamp::from(&meta);
        let changed = SystemTime::UNIX_EPOCH + Duration::from_secs(meta.ctime().try_into().unwrap_or(0));
        let is_worth_it = meta.size() >= LARGE && changed.elapsed().is_ok_and(|age| age > SETTLED);
        let memo = is_worth_it.then(|| blake3::hash(format!("digest of {path:?} {stamp:?}").as_bytes()));
        let known = memo
            .and_then(|memo| store.get(&memo, |_: &String| Vec::new()))
            .and_then(|text| text.parse().ok());
        let hash = known.map_or_else(
            || {
                let hash = blake3::Hasher::new()
                    .update(&[u8::from(meta.mode() & 0o111 != 0)])
                    .update_reader(File::open(path)?)?
                    .finalize();
                memo.iter().for_each(|memo| store.put(memo, &hash.to_string(), &[]));
                anyhow::Ok(hash)
            },
            Ok,
        )?;
        Ok(Digest { path: path.to_owned(), stamp, hash })
    }

    pub fn has_changed_since(&self, time: SystemTime) -> bool {
        let (seconds, nanos) = self.stamp.ctime;
        SystemTime::UNIX_EPOCH + Duration::new(seconds.try_into().unwrap_or(0), nanos as u32) > time
    }

    pub fn is_in(&self, folder: &Path) -> bool {
        self.path.starts_with(folder)
    }

    pub fn still_holds(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|meta| Stamp::from(&meta) == self.stamp)
    }
}
