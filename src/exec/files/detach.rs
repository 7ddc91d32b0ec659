//! Makes what a job has written independent of the copies that it was given, which will change or go.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::files_at;
use crate::file;

/// In `made`, replaces by a copy each symbolic link into the `temporary` folders, and each hard link
/// to a file that `is_shared`. Any other link that leads out of `made` is made absolute.
pub fn detach(made: &Path, temporary: &[&Path], is_shared: &dyn Fn((u64, u64)) -> bool) -> Result<()> {
    let real = |path: &Path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    for entry in file::walk_one_mount(made).filter(|entry| !entry.file_type().is_dir()).collect::<Vec<_>>() {
        let path = entry.path();
        let detach_one = || {
            if !entry.path_is_symlink() {
                let meta = path.symlink_metadata()?;
                if meta.nlink() > 1 && is_shared((meta.dev(), meta.ino())) {
                    let copy = file::stage(path, &[""], false)?;
                    fs::copy(path, &copy)?;
                    copy.persist(path)?;
                }
                return Ok(());
            }
            let Ok(end) = path.canonicalize() else { return Ok(()) };
            let is_in = |folder: &Path| real(folder).is_some_and(|folder| end.starts_with(folder));
            let target = fs::read_link(path)?;
            // A link to a folder above itself cannot be copied.
            if is_in(made) || real(path).is_some_and(|link| link.starts_with(&end)) {
                return Ok(());
            } else if temporary.iter().any(|folder| is_in(folder)) {
                fs::remove_file(path)?;
                return copy(end, path);
            } else if target.is_relative() && !stays_inside(path, &target, made)
                || temporary.iter().any(|folder| target.starts_with(folder) && !target.starts_with(made))
            {
                fs::remove_file(path)?;
                symlink(end, path)?;
            }
            anyhow::Ok(())
        };
        detach_one().with_context(|| format!("cannot keep {}", path.display()))?;
    }
    Ok(())
}

/// Whether a relative link names something in `made`, such as another link.
fn stays_inside(link: &Path, target: &Path, made: &Path) -> bool {
    let folder = link.with_file_name(target).with_file_name("").canonicalize();
    folder.is_ok_and(|folder| made.canonicalize().is_ok_and(|made| folder.starts_with(made)))
}

fn copy(origin: PathBuf, place: &Path) -> Result<()> {
    if origin.is_dir() {
        fs::create_dir(place)?;
    }
    for (inside, origin) in files_at("", origin)?.into_iter().filter(|(_, origin)| origin.is_file()) {
        let place = if inside.is_empty() { place.to_owned() } else { place.join(inside) };
        fs::create_dir_all(place.with_file_name(""))?;
        fs::copy(origin, place)?;
    }
    Ok(())
}
