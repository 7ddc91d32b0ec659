//! Reads the text that users write, and replaces files so that no reader sees half of one.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use tempfile::TempPath;

/// Reads UTF-8, or what a byte-order mark announces.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let valid = text.split('\u{fffd}').next().unwrap_or_default();
        let line = valid.matches('\n').count() + 1;
        anyhow::bail!("{}:{line}: not valid UTF-8; save the file as UTF-8", path.display());
    }
    Ok(text.into_owned())
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?).with_context(|| path.display().to_string())
}

/// Writes `bytes` beside `path`, ready to be renamed over it.
pub fn stage(path: &Path, bytes: &[u8], executable: bool) -> Result<TempPath> {
    let write = || -> io::Result<TempPath> {
        let folder = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new()
            .prefix(".rulegen-tmp")
            .permissions(Permissions::from_mode(if executable { 0o777 } else { 0o666 }))
            .tempfile_in(folder)?;
        file.write_all(bytes)?;
        Ok(file.into_temp_path())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    stage(path, bytes, false)?.persist(path).with_context(|| format!("cannot write {}", path.display()))
}

pub fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
}

/// Removes a file, link or folder if it is there, even one that a test made read-only.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(meta) if meta.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
            fs::read_dir(path)?.try_for_each(|entry| remove(&entry?.path()))?;
            fs::remove_dir(path)
        }),
        _ => fs::remove_file(path),
    }
}

/// A file name that stands for `text` and nothing else, and needs no quoting.
pub fn name_for(text: &str) -> String {
    const ESCAPED: percent_encoding::AsciiSet =
        percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    const LONGEST: usize = 160;
    let name = percent_encoding::utf8_percent_encode(text, &ESCAPED).to_string();
    if name.len() <= LONGEST {
        return name;
    }
    format!("{}+{}", &name[..LONGEST], &blake3::hash(text.as_bytes()).to_hex()[..16])
}
