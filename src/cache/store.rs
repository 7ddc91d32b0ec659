//! A folder of entries, each a zip archive of one value and its files.
//!
//! An archive appears whole or not at all, and its checksums make a damaged one a miss. Nothing that
//! goes wrong here is an error: it only costs the time of running something again.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use walkdir::WalkDir;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::Key;
use crate::file;

const ENDING: &str = "rulegen-entry";

#[derive(Clone, Debug)]
pub struct Store {
    pub folder: PathBuf,
    /// In bytes.
    pub limit: u64,
}

impl Store {
    pub const DEFAULT_LIMIT: u64 = 10 << 30;

    fn path(&self, key: &Key) -> PathBuf {
        self.folder.join(format!("{key}.{ENDING}"))
    }

    /// The value under `key`. Its files are put where `places` says, in their order, once all have been checked.
    pub fn get<T: DeserializeOwned>(&self, key: &Key, places: impl FnOnce(&T) -> Vec<PathBuf>) -> Option<T> {
        let file = File::open(self.path(key)).ok()?;
        let _ = file.set_modified(SystemTime::now());
        let read = || {
            let (mut archive, mut json) = (ZipArchive::new(BufReader::new(&file))?, Vec::new());
            // Under the name of its key, so that an entry cannot stand for another.
            archive.by_name(&key.to_string())?.read_to_end(&mut json)?;
            let (listed, value): (Vec<(String, u32, u64)>, T) = serde_json::from_slice(&json)?;
            let places = places(&value);
            if let Some(first) = places.first() {
                let beside = first.parent().context("a place has a folder")?;
                fs::create_dir_all(beside)?;
                let unpacked = tempfile::tempdir_in(beside)?;
                archive.extract(unpacked.path())?;
                let parts: Vec<PathBuf> =
                    (0..places.len()).map(|at| unpacked.path().join(at.to_string())).collect();
                // An archive's checksums do not cover its names and modes.
                for (name, mode, size) in listed {
                    let meta = fs::symlink_metadata(unpacked.path().join(name))?;
                    ensure!(
                        meta.mode() & !0o7000 == mode && (meta.is_dir() || meta.len() == size),
                        "it is damaged"
                    );
                }
                parts.into_iter().zip(places).try_for_each(|(part, place)| file::move_to(&part, &place))?;
            }
            anyhow::Ok(value)
        };
        read().ok()
    }

    /// Each of `files` is a file or a folder.
    pub fn put(&self, key: &Key, value: &impl Serialize, files: &[PathBuf]) {
        let write = || {
            let (mut paths, mut listed) = (Vec::new(), Vec::new());
            for (at, top) in files.iter().enumerate() {
                for entry in WalkDir::new(top).follow_root_links(false) {
                    let path = entry?.into_path();
                    let meta = fs::symlink_metadata(&path)?;
                    // A link may lead into a run's own folders, and a pipe has no content.
                    ensure!(meta.is_file() || meta.is_dir(), "it is no regular file");
                    let inside = path.strip_prefix(top)?.to_str().context("a name is not UTF-8")?;
                    listed.push((
                        crate::label::join(&at.to_string(), inside),
                        meta.mode() & !0o7000,
                        meta.len(),
                    ));
                    paths.push((path, meta.is_dir()));
                }
            }
            let size: u64 = listed.iter().map(|(.., size)| size).sum();
            ensure!(size <= self.limit, "it is larger than the store");
            fs::create_dir_all(&self.folder)?;
            let draft = tempfile::Builder::new()
                .suffix(&format!(".{ENDING}"))
                .permissions(fs::Permissions::from_mode(0o666))
                .tempfile_in(&self.folder)?;
            let mut archive = ZipWriter::new(BufWriter::new(draft.as_file()));
            let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
            archive.start_file(key.to_string(), options)?;
            serde_json::to_writer(&mut archive, &(&listed, value))?;
            for ((name, mode, size), (path, is_folder)) in listed.into_iter().zip(paths) {
                let options = options.unix_permissions(mode).large_file(size >= u32::MAX.into());
                if is_folder {
                    archive.add_directory(name, options)?;
                } else {
                    archive.start_file(name, options)?;
                    io::copy(&mut File::open(path)?, &mut archive)?;
                }
            }
            archive.finish()?.into_inner().map_err(io::IntoInnerError::into_error)?;
            draft.persist(self.path(key))?;
            anyhow::Ok(())
        };
        let _ = write();
    }

    pub fn forget(&self, key: &Key) {
        let _ = fs::remove_file(self.path(key));
    }

    /// Removes the entries that were used longest ago, until the rest fit. No other file is touched.
    pub fn trim(&self) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let entries = entries.filter(|entry| entry.path().extension().is_some_and(|ending| ending == ENDING));
        let mut entries: Vec<_> =
            entries.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
        entries.sort_by_key(|(meta, _)| std::cmp::Reverse((meta.mtime(), meta.mtime_nsec())));
        let mut size = 0;
        for (meta, path) in entries {
            size += meta.len();
            if size > self.limit {
                let _ = fs::remove_file(path);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_entry_is_a_miss_or_is_still_right() {
        let scratch = tempfile::tempdir().unwrap();
        let (store, key) =
            (Store { folder: scratch.path().join("store"), limit: 1 << 20 }, blake3::hash(b"key"));
        let (made, place) = (scratch.path().join("made"), scratch.path().join("place"));
        file::replace(&made.join("inner/data"), b"the content").unwrap();
        store.put(&key, &"the value", &[made]);
        let get = || store.get(&key, |_: &String| vec![place.clone()]);
        assert_eq!(get().as_deref(), Some("the value"));

        let (whole, mut random, mut misses) =
            (fs::read(store.path(&key)).unwrap(), fastrand::Rng::with_seed(4), 0);
        for _ in 0..1500 {
            let (mut damaged, at) = (whole.clone(), random.usize(..whole.len()));
            if random.u8(..5) == 0 {
                damaged.truncate(at)
            } else {
                damaged[at] ^= 1 << random.u8(..8)
            }
            fs::write(store.path(&key), damaged).unwrap();
            file::remove(&place).unwrap();
            match get() {
                Some(value) => assert_eq!(
                    (&*value, &*fs::read(place.join("inner/data")).unwrap()),
                    ("the value", &b"the content"[..])
                ),
                None => misses += 1,
            }
        }
        assert!(misses > 500);
    }
}
