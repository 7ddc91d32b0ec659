//! Turns a job's files into an action: a Merkle tree in canonical order, and the blobs of all its parts.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use prost::Message;
use sha2::{Digest as _, Sha256};

use super::api::{self, Digest};
use crate::exec::{Cargo, Content, Job, RESULT, SCRIPT, Voyage};
use crate::memo::Memo;

/// The script keeps each step's time. This much is for all else that it does.
const SLACK: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub enum Blob {
    Bytes(Arc<[u8]>),
    File(PathBuf),
}

/// By hash and size.
pub type Blobs = BTreeMap<(String, i64), Blob>;

pub struct Action {
    pub digest: Digest,
    pub timeout: Duration,
    pub blobs: Blobs,
}

/// The digest of each file, by its device, inode, size and time of change.
#[derive(Default)]
pub struct Digests(Memo<[u64; 5], Digest>);

#[derive(Default)]
pub struct Hasher(Sha256, i64);

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
        self.1 += bytes.len() as i64;
    }

    pub fn finish(self) -> Digest {
        Digest { hash: hex::encode(self.0.finalize()), size_bytes: self.1 }
    }
}

pub fn digest_of(bytes: &[u8]) -> Digest {
    let mut hasher = Hasher::default();
    hasher.update(bytes);
    hasher.finish()
}

fn add(blobs: &mut Blobs, bytes: Vec<u8>) -> Digest {
    let digest = digest_of(&bytes);
    blobs.insert((digest.hash.clone(), digest.size_bytes), Blob::Bytes(bytes.into()));
    digest
}

impl Digests {
    pub fn action(&self, cargo: &Cargo, job: &Job, voyage: &Voyage) -> Result<Action> {
        let mut blobs = Blobs::new();
        let files: Vec<_> = cargo.iter().map(|(path, content)| (path.as_str(), &**content)).collect();
        let root = self.directory(&files, &mut blobs)?;
        let properties = voyage
            .properties
            .iter()
            .map(|(name, value)| api::platform::Property { name: name.clone(), value: value.clone() });
        let platform = Some(api::Platform { properties: properties.collect() });
        // A server of version 2.0 or 2.1 reads the older fields, and a newer one ignores them.
        #[allow(deprecated)]
        let command = api::Command {
            arguments: vec!["/bin/sh".into(), SCRIPT.into()],
            output_paths: vec![RESULT.into()],
            output_directories: vec![RESULT.into()],
            platform: platform.clone(),
            ..Default::default()
        };
        let escorts =
            voyage.escorts.iter().flat_map(|escort| [&escort.set_up].into_iter().chain(&escort.teardown));
        let timeout = escorts.chain([job]).filter_map(|job| job.timeout).sum::<Duration>() + SLACK;
        let action = api::Action {
            command_digest: Some(add(&mut blobs, command.encode_to_vec())),
            input_root_digest: Some(root),
            timeout: Some(bazel_remote_apis::google::protobuf::Duration {
                seconds: timeout.as_secs() as i64,
                nanos: 0,
            }),
            do_not_cache: voyage.cache.is_none(),
            // Without the cache, no server can take it for an action that it has seen.
            salt: voyage.cache.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string()).into_bytes(),
            platform,
        };
        Ok(Action { digest: add(&mut blobs, action.encode_to_vec()), timeout, blobs })
    }

    /// `files` are sorted by path, so those of one folder stand together.
    fn directory(&self, files: &[(&str, &Content)], blobs: &mut Blobs) -> Result<Digest> {
        let mut directory = api::Directory::default();
        let folder = |path: &str| path.find('/').map(|at| path[..at].to_owned());
        for group in files.chunk_by(|a, b| folder(a.0).is_some_and(|name| Some(name) == folder(b.0))) {
            let (path, content) = group[0];
            if let Some(name) = folder(path) {
                ensure!(
                    directory.files.iter().all(|file| file.name != name),
                    "its input {name} is both a file and a folder"
                );
                let inside: Vec<_> =
                    group.iter().map(|(path, content)| (&path[name.len() + 1..], *content)).collect();
                directory
                    .directories
                    .push(api::DirectoryNode { name, digest: Some(self.directory(&inside, blobs)?) });
                continue;
            }
            let (digest, is_executable) = match content {
                Content::Script(text) => (add(blobs, text.clone().into_bytes()), true),
                Content::Link(_) | Content::EmptyFolder => {
                    anyhow::bail!("only files can be sent, and {path} is none")
                }
                Content::File(origin) | Content::Program(origin) => {
                    let (digest, is_executable) =
                        self.file(origin).with_context(|| format!("cannot read {}", origin.display()))?;
                    blobs.insert((digest.hash.clone(), digest.size_bytes), Blob::File(origin.clone()));
                    (digest, is_executable)
                }
            };
            directory.files.push(api::FileNode {
                name: path.to_owned(),
                digest: Some(digest),
                is_executable,
                node_properties: None,
            });
        }
        // "a-b/x" comes before "a/x", and "a" before "a-b".
        directory.directories.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(add(blobs, directory.encode_to_vec()))
    }

    fn file(&self, path: &Path) -> Result<(Digest, bool)> {
        let meta = path.metadata()?;
        ensure!(meta.is_file(), "it is not a plain file");
        let hash = || {
            let (mut reader, mut hasher) =
                (BufReader::with_capacity(1 << 16, File::open(path)?), Hasher::default());
            while let chunk @ [_, ..] = reader.fill_buf()? {
                hasher.update(chunk);
                let length = chunk.len();
                reader.consume(length);
            }
            Ok(hasher.finish())
        };
        let key = [meta.dev(), meta.ino(), meta.len(), meta.ctime() as u64, meta.ctime_nsec() as u64];
        Ok((self.0.get(key, hash)?, meta.mode() & 0o111 != 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths_in(digest: &Digest, blobs: &Blobs) -> Vec<String> {
        let Blob::Bytes(bytes) = &blobs[&(digest.hash.clone(), digest.size_bytes)] else { unreachable!() };
        let directory = api::Directory::decode(&**bytes).unwrap();
        assert!(directory.files.is_sorted_by(|a, b| a.name < b.name));
        assert!(directory.directories.is_sorted_by(|a, b| a.name < b.name));
        let below = |node: &api::DirectoryNode| {
            paths_in(node.digest.as_ref().unwrap(), blobs)
                .iter()
                .map(|path| format!("{}/{path}", node.name))
                .collect::<Vec<_>>()
        };
        directory
            .directories
            .iter()
            .flat_map(below)
            .chain(directory.files.iter().map(|file| file.name.clone()))
            .collect()
    }

    #[test]
    fn any_tree_is_canonical_and_holds_its_files() {
        let (mut random, content) = (fastrand::Rng::with_seed(9), Content::Script(String::new()));
        for _ in 0..300 {
            let mut path = |_| {
                let folders: String = (0..random.usize(..3))
                    .map(|_| random.choice(["a/", "a-b/", "a.b/", "é/", "B/"]).unwrap())
                    .collect();
                folders + random.choice(["a.x", "a0", "a-"]).unwrap()
            };
            let paths: std::collections::BTreeSet<String> = (0..12).map(&mut path).collect();
            let (files, mut blobs): (Vec<_>, _) =
                (paths.iter().map(|path| (path.as_str(), &content)).collect(), Blobs::new());
            let mut found = paths_in(&Digests::default().directory(&files, &mut blobs).unwrap(), &blobs);
            found.sort();
            assert_eq!(found, Vec::from_iter(paths));
        }
    }
}
