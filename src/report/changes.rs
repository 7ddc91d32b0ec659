//! What `--changed-since` says of the files that it found.

use std::path::{Path, PathBuf};

use super::{counted, inert};

const MOST_NAMED: usize = 3;

pub const UNKNOWN_IMPORTS: &str =
    "note: Python failed when asked where it imports from, so every test is affected\n";

fn shown(root: &Path, file: &Path) -> String {
    inert(&file.strip_prefix(root).unwrap_or(file).to_string_lossy())
}

pub fn unowned_changes(root: &Path, files: &[PathBuf]) -> String {
    let names: Vec<String> = files.iter().take(MOST_NAMED).map(|file| shown(root, file)).collect();
    let (verb, more) = (
        if files.len() == 1 { "belongs" } else { "belong" },
        if files.len() > MOST_NAMED { ", ..." } else { "" },
    );
    match files.len() {
        0 => String::new(),
        count => format!(
            "note: {} {verb} to no test: {}{more}\n",
            counted(count, "changed file"),
            names.join(", ")
        ),
    }
}

pub fn editable_change(root: &Path, file: &Path) -> String {
    let file = shown(root, file);
    format!(
        "note: {file} has changed, and Python can import it or what is built from it, so every test is affected\n"
    )
}
