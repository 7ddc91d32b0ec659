//! Labels and target patterns.
//!
//! A label is held as its canonical text, so that printing, hashing and sorting cost nothing more.

mod pattern;

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

pub use pattern::{Pattern, Scope};

/// `//package:name`, or `@repository//package:name`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Label(Arc<str>);

/// Among the paths of the workspace, another repository's files lie in a folder of this one.
pub const EXTERNAL: &str = "external";

/// In the name of a suite's test, its backend follows this.
pub const BEFORE_BACKEND: &str = "__target_backends__";

impl Label {
    /// The target `name` of `package`, which is a folder of the workspace or `@repository//folder`.
    pub fn new(package: &str, name: &str) -> Result<Label> {
        check_name(name)?;
        let start = if split(package).0.is_some() { "" } else { "//" };
        Ok(Label([start, package, ":", name].concat().into()))
    }

    /// Reads a label as it is written in `package`, in a workspace that goes by the names `own`.
    pub fn parse(text: &str, package: &str, own: &[String]) -> Result<Label> {
        let (repository, rest) = match text.strip_prefix('@') {
            None => (split(package).0.unwrap_or_default(), text),
            Some(after) => {
                let after = after.strip_prefix('@').unwrap_or(after);
                match after.find("//") {
                    Some(at) => after.split_at(at),
                    None => return Label::parse(&format!("@{after}//:{after}"), package, own),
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
        // Bazel has these two packages in every repository.
        let is_special = !text.starts_with('@') && matches!(package, "conditions" | "visibility");
        if repository.is_empty() || is_special || own.iter().any(|name| name == repository) {
            return Ok(label);
        }
        check_repository(repository).with_context(|| format!("invalid label \"{text}\""))?;
        Ok(Label(format!("@{repository}{label}").into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The repository, unless it is the main one.
    pub fn repository(&self) -> Option<&str> {
        self.0.strip_prefix('@')?.split('/').next()
    }

    /// A folder of the workspace, or `@repository//folder`.
    pub fn package(&self) -> &str {
        self.parts().0
    }

    pub fn name(&self) -> &str {
        self.parts().1
    }

    /// Where a file of this name lies, from the root of the workspace.
    pub fn path(&self) -> String {
        let (package, name) = self.parts();
        join(&folder(package), name)
    }

    fn parts(&self) -> (&str, &str) {
        let colon = self.0.bytes().position(|byte| byte == b':').expect("a canonical label");
        let start = if self.0.starts_with('@') { 0 } else { 2 };
        (&self.0[start..colon], &self.0[colon + 1..])
    }
}

/// A package's repository, unless that is the main one, and its folder in that.
pub fn split(package: &str) -> (Option<&str>, &str) {
    match package.strip_prefix('@').and_then(|rest| rest.split_once("//")) {
        Some((repository, folder)) => (Some(repository), folder),
        None => (None, package),
    }
}

/// Where a package lies, from the root of the workspace.
pub fn folder(package: &str) -> Cow<'_, str> {
    match split(package) {
        (None, folder) => folder.into(),
        (Some(repository), folder) => join(&join(EXTERNAL, repository), folder).into(),
    }
}

/// A package as it is written in a label.
pub fn written(package: &str) -> String {
    if split(package).0.is_some() { package.to_owned() } else { format!("//{package}") }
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

/// Whether `name` is `pattern` with any text in the place of each `*`.
pub fn fits_stars(pattern: &str, name: &str) -> bool {
    let Some((before, last)) = pattern.rsplit_once('*') else { return pattern == name };
    let mut pieces = before.split('*');
    let rest = name.strip_prefix(pieces.next().unwrap_or_default()).and_then(|n| n.strip_suffix(last));
    rest.and_then(|rest| pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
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

pub fn check_repository(name: &str) -> Result<()> {
    if flaw(name).is_some() || name.contains(['@', '/']) {
        bail!("{name:?} cannot be the name of a repository");
    }
    Ok(())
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
        Label::parse(&text, "", &[])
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
            assert_eq!(Label::parse(text, "here", &["ws".into()]).unwrap().as_str(), canonical);
        }
    }

    #[test]
    fn a_label_in_another_repository_stays_in_that() {
        let parse = |text| Label::parse(text, "@r//p", &["ws".into()]).unwrap();
        assert_eq!(parse(":a").as_str(), "@r//p:a");
        assert_eq!(parse("//q").path(), "external/r/q/q");
        assert_eq!(parse("@ws//q").as_str(), "//q:q");
        assert_eq!(parse("//conditions:default").repository(), None);
    }

    #[test]
    fn a_label_that_parses_stays_inside_the_workspace_and_reads_back() {
        let pieces = ["//", "/", ":", "@", ".", "..", "a", "é", " ", "\\", "\n"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut parsed = 0;
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..7)).map(|_| random.choice(pieces).unwrap()).collect();
            let Ok(label) = Label::parse(&text, "p", &["ws".into()]) else { continue };
            parsed += 1;
            assert!(label.path().split('/').all(|part| !["", ".", ".."].contains(&part)));
            assert_eq!(Label::parse(label.as_str(), "q", &["ws".into()]).unwrap(), label, "{text:?}");
        }
        assert!(parsed > 1000);
    }
}
