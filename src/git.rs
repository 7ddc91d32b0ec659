//! Asks git for the revision of a workspace, and for what has changed since another.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

fn git(folder: &Path, args: &[&str]) -> Result<Vec<u8>> {
    let output = Command::new("git").args(args).current_dir(folder).stdin(Stdio::null()).output();
    let output = output.context("cannot start git")?;
    ensure!(output.status.success(), "git {}: {}", args[0], String::from_utf8_lossy(&output.stderr).trim());
    Ok(output.stdout)
}

fn commit(folder: &Path, revision: &str) -> Result<String> {
    let id = git(folder, &["rev-parse", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")])?;
    Ok(String::from_utf8(id)?.trim().to_owned())
}

/// `RULEGEN_REVISION`, or else the commit that is checked out, with a digest of any changes to it.
pub fn revision(root: &Path) -> Option<String> {
    let of_checkout = || {
        let id = commit(root, "HEAD").ok()?;
        let changes =
            git(root, &["diff-index", "--patch", "--full-index", "--no-ext-diff", "HEAD", "--"]).ok()?;
        Some(if changes.is_empty() {
            id
        } else {
            format!("dirty{}-{id}", &blake3::hash(&changes).to_hex()[..6])
        })
    };
    std::env::var("RULEGEN_REVISION").ok().filter(|given| !given.is_empty()).or_else(of_checkout)
}

/// The absolute paths of all files of the repository that differ from `revision`, or are new and not ignored.
pub fn changed_since(root: &Path, revision: &str) -> Result<Vec<PathBuf>> {
    let top = git(root, &["rev-parse", "--show-toplevel"])?;
    let top = Path::new(OsStr::from_bytes(top.strip_suffix(b"\n").unwrap_or(&top)));
    let commit = commit(top, revision).with_context(|| format!("there is no revision {revision:?}"))?;
    let differing = git(top, &["diff", "--name-only", "--no-renames", "--no-ext-diff", "-z", &commit, "--"])?;
    let new = git(top, &["ls-files", "--others", "--exclude-standard", "-z"])?;
    let names = differing.split(|byte| *byte == 0).chain(new.split(|byte| *byte == 0));
    Ok(names.filter(|name| !name.is_empty()).map(|name| top.join(OsStr::from_bytes(name))).collect())
}
