//! Fetches an action's result into a folder, which nothing that the server says can leave.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use rustc_hash::FxHashMap;

use super::api::{self, Digest};
use super::blobs::Store;
use super::merkle::digest_of;
use crate::exec::RESULT;

/// A tree can name one folder many times, and so be far larger than its message.
const MOST_ENTRIES: usize = 1_000_000;
const LARGEST_TREE: i64 = 256 << 20;

/// For each blob, the files that hold it, and whether each is executable.
type Wanted = FxHashMap<Digest, Vec<(PathBuf, bool)>>;

pub async fn result(store: &Store, result: &api::ActionResult, folder: &Path) -> Result<()> {
    let tree = result
        .output_directories
        .iter()
        .find(|output| output.path == RESULT)
        .and_then(|output| output.tree_digest.as_ref());
    let Some(tree) = tree else {
        let said = match result.stderr_digest.as_ref().filter(|digest| (1..4096).contains(&digest.size_bytes))
        {
            Some(digest) => whole(store, digest).await?,
            None => result.stderr_raw.clone(),
        };
        bail!(
            "its worker left no result, and exited with {}: {}",
            result.exit_code,
            String::from_utf8_lossy(&said).trim()
        );
    };
    ensure!(tree.size_bytes <= LARGEST_TREE, "the list of its outputs is over {LARGEST_TREE} bytes");
    let wanted = lay_out(&api::Tree::decode(&*whole(store, tree).await?)?, folder)?;
    let create = |(path, executable): &(PathBuf, bool)| {
        let mode = if *executable { 0o777 } else { 0o666 };
        File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(path)
            .with_context(|| format!("cannot write {}", path.display()))
    };
    let (mut small, mut large) = (Vec::new(), Vec::new());
    for (digest, places) in &wanted {
        match digest.size_bytes {
            0 => places.iter().try_for_each(|place| create(place).map(drop))?,
            _ if store.is_small(digest) => small.push(digest.clone()),
            _ => large.extend(places.iter().map(|place| (digest, place))),
        }
    }
    for batch in store.batches(small) {
        for (digest, data) in store.read_batch(batch).await? {
            wanted
                .get(&digest)
                .into_iter()
                .flatten()
                .try_for_each(|place| anyhow::Ok(create(place)?.write_all(&data)?))?;
        }
    }
    for (digest, place) in large {
        store.read(digest, &create(place)?).await?;
    }
    Ok(())
}

async fn whole(store: &Store, digest: &Digest) -> Result<Vec<u8>> {
    if store.is_small(digest) {
        return Ok(store.read_batch(vec![digest.clone()]).await?.remove(digest).unwrap_or_default());
    }
    let (mut file, mut bytes) = (tempfile::tempfile()?, Vec::new());
    store.read(digest, &file).await?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Makes the folders.
fn lay_out(tree: &api::Tree, folder: &Path) -> Result<Wanted> {
    let children: FxHashMap<Digest, &api::Directory> =
        tree.children.iter().map(|child| (digest_of(&child.encode_to_vec()), child)).collect();
    let (mut wanted, mut entries) = (Wanted::default(), 0);
    let mut open = vec![(tree.root.as_ref().context("its outputs have no root")?, folder.to_owned())];
    while let Some((directory, folder)) = open.pop() {
        let inside = |name: &str| {
            ensure!(
                !matches!(name, "" | "." | "..") && !name.contains(['/', '\0']),
                "the server calls an output {name:?}"
            );
            Ok(folder.join(name))
        };
        entries += directory.files.len() + directory.directories.len();
        ensure!(entries <= MOST_ENTRIES, "it has over {MOST_ENTRIES} outputs");
        // The action's script has put a copy in the place of each.
        if let Some(link) = directory.symlinks.first() {
            bail!("the server says that the output {:?} is a link", link.name);
        }
        fs::create_dir_all(&folder)?;
        for file in &directory.files {
            wanted
                .entry(file.digest.clone().context("an output has no digest")?)
                .or_default()
                .push((inside(&file.name)?, file.is_executable));
        }
        for node in &directory.directories {
            let child = node
                .digest
                .as_ref()
                .and_then(|digest| children.get(digest))
                .context("a folder of its outputs is missing")?;
            open.push((child, inside(&node.name)?));
        }
    }
    Ok(wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_and_no_link_leaves_the_folder() {
        let scratch = tempfile::tempdir().unwrap();
        let (folder, digest) = (scratch.path().join("a/b"), Some(digest_of(b"")));
        let lays_out = |root| {
            lay_out(&api::Tree { root: Some(root), children: vec![Default::default()] }, &folder).is_ok()
        };
        for name in ["..", "../x", "/x", "x/../../y", ".", "", "..x"] {
            let files =
                vec![api::FileNode { name: name.into(), digest: digest.clone(), ..Default::default() }];
            let directories = vec![api::DirectoryNode { name: name.into(), digest: digest.clone() }];
            assert_eq!(lays_out(api::Directory { files, ..Default::default() }), name == "..x");
            assert_eq!(lays_out(api::Directory { directories, ..Default::default() }), name == "..x");
        }
        let symlinks = vec![api::SymlinkNode { name: "l".into(), target: "..".into(), ..Default::default() }];
        assert!(!lays_out(api::Directory { symlinks, ..Default::default() }));
        assert_eq!(walkdir::WalkDir::new(&scratch).into_iter().count(), 4);
    }
}
