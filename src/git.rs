//! Asks git for the revision of a workspace, and for what has changed since another.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

fn git(folder: &Path, args: &[&str]) -> Result<Vec<u8>> {
    let mut command = Command::new("git");
    // A git hook sets these for its own repository, and they would hide a submodule's.
    if folder.join(".git").exists() {
        command.env_remove("GIT_DIR").env_remove("GIT_INDEX_FILE").env_remove("GIT_WORK_TREE");
    }
    let output = command.args(args).current_dir(folder).stdin(Stdio::null()).output();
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
        let changes = git(
            root,
            &[
                "diff-index",
                "--patch",
                "--full-index",
                "--no-ext-diff",
                "--ignore-submodules=untracked",
                "HEAD",
                "--",
            ],
        )
        .ok()?;
        Some(if changes.is_empty() {
            id
        } else {
            format!("dirty{}-{id}", &blake3::hash(&changes).to_hex()[..6])
        })
    };
    std::env::var("RULEGEN_REVISION").ok().filter(|given| !given.is_empty()).or_else(of_checkout)
}

/// Absolute paths. A folder stands for all in it.
#[derive(Default)]
pub struct Changes {
    /// What differs from the revision, or is new and not ignored.
    pub changed: Vec<PathBuf>,
    /// What git does not compare: ignored files, and those marked `assume-unchanged` or `skip-worktree`.
    pub unknown: Vec<PathBuf>,
    /// The root of the repository.
    pub top: PathBuf,
    /// When the revision was committed, in seconds since 1970.
    pub committed: i64,
}

/// Of the whole repository that holds `root`, with its submodules.
pub fn changes_since(root: &Path, revision: &str) -> Result<Changes> {
    let top = git(root, &["rev-parse", "--show-toplevel"])?;
    let top = Path::new(OsStr::from_bytes(top.strip_suffix(b"\n").unwrap_or(&top)));
    let commit = commit(top, revision).with_context(|| format!("there is no revision {revision:?}"))?;
    let time = git(top, &["log", "-1", "--no-show-signature", "--format=%ct", &commit, "--"])?;
    let committed = String::from_utf8(time)?.trim().parse()?;
    let mut changes = Changes { top: top.to_owned(), committed, ..Changes::default() };
    changes.add(top, &commit).map(|()| changes)
}

impl Changes {
    fn add(&mut self, top: &Path, commit: &str) -> Result<()> {
        // A submodule is listed only if its commit differs. Its files are compared below.
        let commands: [&[&str]; 4] = [
            &[
                "diff",
                "--name-only",
                "--no-renames",
                "--no-ext-diff",
                "--ignore-submodules=dirty",
                "-z",
                commit,
                "--",
            ],
            &["ls-files", "--others", "--exclude-standard", "-z"],
            &["ls-files", "--others", "--ignored", "--exclude-standard", "--directory", "-z"],
            &["ls-files", "--stage", "-v", "-z"],
        ];
        let outputs: Vec<Vec<u8>> = commands.par_iter().map(|args| git(top, args)).collect::<Result<_>>()?;
        let entries = |at: usize| outputs[at].split(|byte| *byte == 0).filter(|entry| !entry.is_empty());
        let path = |name: &[u8]| top.join(OsStr::from_bytes(name.strip_suffix(b"/").unwrap_or(name)));
        self.changed.extend(entries(0).chain(entries(1)).map(path));
        // Python checks its bytecode against the sources.
        self.unknown.extend(entries(2).map(path).filter(|path| !path.ends_with("__pycache__")));
        // "H 100644 OBJECT 0\tNAME", where a small letter or an S marks a file that is not compared.
        for entry in entries(3) {
            let (is_unchecked, is_submodule) =
                (entry[0].is_ascii_lowercase() || entry[0] == b'S', entry[2..].starts_with(b"160000"));
            let name = entry.splitn(2, |byte| *byte == b'\t').nth(1).filter(|_| is_unchecked || is_submodule);
            match name.map(path) {
                Some(file) if is_unchecked => self.unknown.extend(file.exists().then_some(file)),
                Some(submodule) if submodule.join(".git").exists() => self.add(&submodule, "HEAD")?,
                _ => {}
            }
        }
        Ok(())
    }
}
