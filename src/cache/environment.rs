//! The parts of a key that come from the machine: the inherited variables, and what Python can import.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rayon::prelude::*;
use walkdir::{DirEntry, WalkDir};

use super::Store;
use super::digests::Digest;
use crate::device::CALLER_MASKS;
use crate::exec::Installation;
use crate::file;
use crate::load::{OUTPUT_FOLDER, OUTPUT_MARKER};

/// Every inherited variable is in the key but these, which differ between shells, logins and CI jobs.
/// One that ends in `_` stands for all that start with it.
const LEFT_OUT: &str = "_ COLORFGBG COLORTERM COLUMNS HOSTNAME LINES LS_COLORS OLDPWD PS1 PWD SHLVL STY TERM TERM_ TMPDIR \
    TMUX TMUX_PANE WINDOW WINDOWID ALACRITTY_ GNOME_TERMINAL_ ITERM_ KITTY_ KONSOLE_ VSCODE_ WEZTERM_ WT_ ZELLIJ_ \
    DBUS_SESSION_BUS_ADDRESS INVOCATION_ID JOURNAL_STREAM SSH_ SYSTEMD_EXEC_PID WSL_INTEROP XDG_SESSION_ID \
    CTEST_ MAKEFLAGS MAKELEVEL MFLAGS \
    ACTIONS_ BUILDKITE_ CIRCLE_ CI_ GITHUB_ GITLAB_ RUNNER_ SLURM_ \
    BUILD_DISPLAY_NAME BUILD_ID BUILD_NUMBER BUILD_TAG BUILD_URL EXECUTOR_NUMBER GIT_BRANCH GIT_COMMIT GIT_PREVIOUS_ \
    HUDSON_ JENKINS_ RUN_ARTIFACTS_DISPLAY_URL RUN_CHANGES_DISPLAY_URL RUN_DISPLAY_URL RUN_TESTS_DISPLAY_URL \
    RULEGEN RULEGEN_BACKENDS RULEGEN_DEVICES_FILE RULEGEN_DEVICE_LIMIT RULEGEN_LEASE_DIR RULEGEN_OUTPUT_DIR \
    RULEGEN_PROBE_TIMEOUT RULEGEN_REVISION";

/// The masks are left out too: they choose devices, whose facts are in the key.
pub fn variables() -> BTreeMap<OsString, OsString> {
    let is_left_out = |name: &str| {
        let matches = |entry: &str| {
            name == entry || (entry.len() > 1 && entry.ends_with('_') && name.starts_with(entry))
        };
        LEFT_OUT.split_whitespace().any(matches) || CALLER_MASKS.contains(&name)
    };
    std::env::vars_os().filter(|(name, _)| !is_left_out(&name.to_string_lossy())).collect()
}

/// Names or relative paths, so that a key survives a move of the checkout, each with its file's digest if it has one.
pub type Listing = Vec<(String, Option<Digest>)>;

/// The interpreter, pip's list of the files of each package, and the content of what is imported from its source.
pub fn python(test_env: &[(String, String)], reports: &[PathBuf], store: &Store) -> Result<Listing> {
    let python = Installation::ask(test_env);
    ensure!(!python.is_unknown, "Python does not say what it can import");
    let mut installed: Vec<PathBuf> = python
        .installed
        .iter()
        .flat_map(|folder| file::entries_in(folder))
        .filter(|path| !path.ends_with("__pycache__"))
        .collect();
    installed.sort();
    let describe = |path: &PathBuf| {
        // A module or a `.pth` file may have been put there by hand.
        let is_loose = path.parent().is_some_and(|folder| !folder.join("os.py").exists()) && path.is_file();
        let file = if is_loose || python.program.as_ref() == Some(path) {
            path.clone()
        } else {
            path.join("RECORD")
        };
        (path.file_name().unwrap_or_default().to_string_lossy().into_owned(), Digest::of(&file, store).ok())
    };
    let mut listing: Listing = python.program.iter().chain(&installed).map(describe).collect();
    for source in python.sources() {
        listing.extend(files_in(&source, source.parent().unwrap_or(&source), reports, store)?);
    }
    Ok(listing)
}

/// All files in and below `top`, by their paths from `base`, but for `reports` and what tools keep there for themselves.
pub fn files_in(top: &Path, base: &Path, reports: &[PathBuf], store: &Store) -> Result<Listing> {
    let is_wanted = |entry: &DirEntry| {
        let (name, path) = (entry.file_name(), entry.path());
        let belongs_to_a_tool = || {
            [".git", ".pytest_cache", "__pycache__", OUTPUT_FOLDER].iter().any(|own| name == *own)
                || (entry.path_is_symlink() && name.to_string_lossy().starts_with("bazel-"))
                || [OUTPUT_MARKER, "pyvenv.cfg"]
                    .iter()
                    .any(|marker| path.join(marker).exists() && path != base)
                || store.folder.canonicalize().is_ok_and(|cache| cache == path)
        };
        if entry.file_type().is_dir() {
            !belongs_to_a_tool()
        } else {
            !reports.iter().any(|report| report == path)
        }
    };
    let (mut paths, mut links) = (Vec::new(), file::LinkCount::default());
    for entry in WalkDir::new(top).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_wanted)
    {
        match entry {
            Ok(entry) => {
                links.note(&entry)?;
                paths.extend(entry.file_type().is_file().then(|| entry.into_path()));
            }
            Err(error)
                if error.loop_ancestor().is_some() || error.path().is_some_and(|path| !path.exists()) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let describe = |path: &PathBuf| {
        Ok((path.strip_prefix(base)?.to_string_lossy().into_owned(), Some(Digest::of(path, store)?)))
    };
    paths.par_iter().with_min_len(4).map(describe).collect()
}
