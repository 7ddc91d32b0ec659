//! Labels and target patterns.
//!
//! A label is held as its canonical text, so that printing, hashing and sorting cost nothing more.

mod pattern;

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

pub use pattern::{Pattern, Scope};

/// `//package:name`, or `@repository//package:name`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Label(Arc<str>);

impl Label {
    /// The target `name` of a package in the main repository.
    pub fn new(package: &str, name: &str) -> Result<Label> {
        check_name(name)?;
        Ok(Label(["//", package, ":", name].concat().into()))
    }

    /// Reads a label as it is written in `package` of the workspace called `workspace`.
    pub fn parse(text: &str, package: &str, workspace: &str) -> Result<Label> {
        let (repository, rest) = match text.strip_prefix('@') {
            None => ("", text),
            Some(after) => {
                let after = after.strip_prefix('@').unwrap_or(after);
                match after.find("//") {
                    Some(at) => after.split_at(at),
                    None => return Label::parse(&format!("@{after}//:{after}"), package, workspace),
                }
            }
        };
        let Some(absolute) = rest.strip_prefix("//") else {
            if text.rfind(':').is_some_and(|at| at > 0) {
                bail!("invalid label \"{text}\": one that names a package starts with \"//\"");
            }
            return Label::new(package, text.strip_prefix(':').unwrap_or(text));
        };
        let (package, name) =
            absolute.split_once(':').unwrap_or((absolute, absolute.rsplit('/').next().unwrap_or_default()));
        check_package(package)?;
        let label = Label::new(package, name)?;
        if repository.is_empty() || repository == workspace {
            return Ok(label);
        }
        if let Some(bad) = repository.chars().find(|c| "@:/\\".contains(*c) || c.is_control()) {
            bail!("invalid label \"{text}\": a repository's name cannot hold {bad:?}");
        }
        Ok(Label(format!("@{repository}{label}").into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The repository, unless it is the main one.
    pub fn repository(&self) -> Option<&str> {
        self.0.strip_prefix('@')?.split('/').next()
    }

    pub fn package(&self) -> &str {
        self.parts().0
    }

    pub fn name(&self) -> &str {
        self.parts().1
    }

    /// Where a file of this name lies, from the root of its repository.
    pub fn path(&self) -> String {
        let (package, name) = self.parts();
        join(package, name)
    }

    fn parts(&self) -> (&str, &str) {
        let bytes = self.0.as_bytes();
        let find = |byte| bytes.iter().position(|b| *b == byte).expect("a canonical label");
        let colon = find(b':');
        (&self.0[find(b'/') + 2..colon], &self.0[colon + 1..])
    }
}

/// Joins two workspace-relative paths, of which the root's is empty.
pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() || name.is_empty() {
        return [folder, name].concat();
    }
    [folder, "/", name].concat()
}

/// The folder that holds a workspace-relative path.
pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// The folders that hold `path`, nearest first, ending with the root.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| parent(path))).skip(1)
}

fn check_name(name: &str) -> Result<()> {
    match flaw(name) {
        Some(flaw) => bail!("invalid target name {name:?}: {flaw}"),
        None => Ok(()),
    }
}

pub fn check_package(package: &str) -> Result<()> {
    match flaw(package).filter(|_| !package.is_empty()) {
        Some(flaw) => bail!("invalid package name {package:?}: {flaw}"),
        None => Ok(()),
    }
}

fn flaw(path: &str) -> Option<&'static str> {
    // Not `any`: without an early exit, the compiler checks many bytes at once.
    let illegal = |b: u8| (b == b':') | (b == b'\\') | (b < b' ') | (b == 0x7f);
    if path.bytes().fold(false, |found, b| found | illegal(b)) {
        Some("it cannot hold \":\", \"\\\" or a control character")
    } else if path.split('/').any(|part| matches!(part, "" | "." | "..")) {
        Some("no part between slashes can be empty, \".\" or \"..\"")
    } else {
        None
    }
}

impl TryFrom<String> for Label {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Label> {
        Label::parse(&text, "", "")
    }
}

impl Borrow<str> for Label {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_canonical_label() {
        for (text, canonical) in [
            ("a.py", "//here:a.py"),
            (":d/a b", "//here:d/a b"),
            ("//x/y", "//x/y:y"),
            ("//:z", "//:z"),
            ("@ws//x:y", "//x:y"),
            ("@@//x:y", "//x:y"),
            ("@other", "@other//:other"),
            ("@other//x", "@other//x:x"),
        ] {
            assert_eq!(Label::parse(text, "here", "ws").unwrap().as_str(), canonical);
        }
    }

    #[test]
    fn a_label_that_parses_stays_inside_the_workspace_and_reads_back() {
        let pieces = ["//", "/", ":", "@", ".", "..", "a", "é", " ", "\\", "\n"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut parsed = 0;
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..7)).map(|_| random.choice(pieces).unwrap()).collect();
            let Ok(label) = Label::parse(&text, "p", "ws") else { continue };
            parsed += 1;
            assert!(label.path().split('/').all(|part| !["", ".", ".."].contains(&part)));
            assert_eq!(Label::parse(label.as_str(), "q", "ws").unwrap(), label, "{text:?}");
        }
        assert!(parsed > 1000);
    }
}
