//! Temporary folders whose paths are short enough to hold a socket.
//!
//! A socket's path has at most 107 bytes, so these cannot lie in the run's folder. A link named
//! `tmp` in a scratch folder leads to each, by which it is found even after its worker was killed.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::file;

const LINK: &str = "tmp";
const PREFIX: &str = "rulegen-";

/// The longest `$TMPDIR` of the caller's that is used.
const LONGEST_BASE: usize = 24;

/// The temporary folder that belongs to `scratch`, which is made if there is none.
pub fn tmp_of(scratch: &Path) -> Result<PathBuf> {
    let link = scratch.join(LINK);
    if let Ok(folder) = link.canonicalize() {
        return Ok(folder);
    }
    fs::create_dir_all(scratch)?;
    file::remove(&link)?;
    let given =
        std::env::temp_dir().canonicalize().ok().filter(|base| base.as_os_str().len() <= LONGEST_BASE);
    let mut bases = given.into_iter().chain(["/tmp", "/var/tmp"].map(PathBuf::from));
    let private = fs::Permissions::from_mode(0o700);
    let make =
        |base| tempfile::Builder::new().prefix(PREFIX).permissions(private.clone()).tempdir_in(base).ok();
    match bases.find_map(make) {
        Some(folder) => symlink(folder.path(), &link).map(|()| _ = folder.keep())?,
        // In a read-only container, a long path is better than none.
        None => fs::create_dir(&link)?,
    }
    Ok(link.canonicalize()?)
}

/// Removes `scratch`, with its temporary folder and those of the folders in it.
pub fn remove_scratch(scratch: &Path) {
    let inside = file::entries_in(scratch).filter(|path| path.is_dir() && !path.is_symlink());
    for folder in inside.chain([scratch.to_owned()]).filter(|_| !scratch.is_symlink()) {
        let is_ours =
            |tmp: &PathBuf| tmp.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX));
        let _ = fs::read_link(folder.join(LINK)).ok().filter(is_ours).map(|tmp| file::remove(&tmp));
    }
    let _ = file::remove(scratch);
}
