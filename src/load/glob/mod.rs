//! Bazel's `glob`.

mod listings;

use anyhow::{Result, bail};

use super::Layout;
use crate::label;
use listings::Entry;
pub use listings::Listings;

pub struct Glob<'a>(Vec<&'a str>);

#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Files,
    FilesAndFolders,
    /// The nearest packages below.
    Packages,
}

/// The folders of the workspace that match, without those inside them.
pub fn folders(layout: &Layout, patterns: &[&str]) -> Result<Vec<String>> {
    let globs: Vec<Glob> = patterns.iter().copied().map(Glob::parse).collect::<Result<_>>()?;
    let mut found = Vec::new();
    layout.walk("", |path, is_folder| {
        let is_match = is_folder && globs.iter().any(|glob| glob.is_match(path));
        found.extend(is_match.then(|| path.to_owned()));
        !is_match
    })?;
    Ok(found)
}

/// The sorted paths, relative to the folder `package`, that match any of `include` and none of `exclude`.
pub fn glob(
    layout: &Layout,
    listings: &mut Listings,
    package: &str,
    include: &[&str],
    exclude: &[&str],
    kind: Wanted,
) -> Result<Vec<String>> {
    let include: Vec<Glob> = include.iter().copied().map(Glob::parse).collect::<Result<_>>()?;
    // Bazel takes an excluded `head**/*tail` as a start and an end, so that also excludes dotfiles.
    let ends = exclude.iter().filter_map(|pattern| pattern.split_once("**/*"));
    let ends: Vec<_> = ends.filter(|(head, tail)| !head.contains('*') && !tail.contains('*')).collect();
    let exclude: Vec<Glob> = exclude.iter().copied().map(Glob::parse).collect::<Result<_>>()?;
    let prefix = if package.is_empty() { 0 } else { package.len() + 1 };
    let mut found = Vec::new();
    for glob in &include {
        listings.candidates(layout, package, &glob.0, &mut |path, entry| {
            let relative = &path[prefix..];
            let parts: Vec<&str> = relative.split('/').collect();
            let fits = |glob: &Glob| matches(&glob.0, &parts, false);
            let is_wanted = fits(glob)
                && !exclude.iter().any(fits)
                && !ends.iter().any(|(head, tail)| relative.starts_with(head) && relative.ends_with(tail))
                && match entry {
                    Entry::File => kind != Wanted::Packages && !layout.is_emitted(path),
                    Entry::Folder => kind == Wanted::FilesAndFolders,
                    Entry::Package => kind == Wanted::Packages,
                };
            found.extend(is_wanted.then(|| relative.to_owned()));
        })?;
    }
    found.sort();
    found.dedup();
    Ok(found)
}

impl<'a> Glob<'a> {
    pub fn is_match(&self, path: &str) -> bool {
        matches(&self.0, &path.split('/').collect::<Vec<_>>(), false)
    }

    /// Whether something in this folder could match.
    pub fn enters(&self, folder: &str) -> bool {
        matches(&self.0, &folder.split('/').collect::<Vec<_>>(), true)
    }

    pub fn parse(pattern: &'a str) -> Result<Glob<'a>> {
        let mut parts: Vec<&str> = pattern.split('/').collect();
        let flaw = if parts.iter().any(|part| matches!(*part, "" | "." | "..")) {
            "it must be relative to the package, with no empty, \".\" or \"..\" part"
        } else if parts.iter().any(|part| part.contains("**") && *part != "**") {
            "\"**\" must stand alone between slashes"
        } else if pattern.contains('?') {
            "\"*\" and \"**\" are the only wildcards"
        } else {
            parts.dedup_by(|a, b| *a == "**" && *b == "**");
            return Ok(Glob(parts));
        };
        bail!("invalid glob pattern {pattern:?}: {flaw}")
    }
}

/// With `below`, whether something in the folder `path` could match.
fn matches(pattern: &[&str], path: &[&str], below: bool) -> bool {
    let fits =
        |parts: &[&str], names: &[&str]| parts.iter().zip(names).all(|(part, name)| part_matches(part, name));
    let mut runs = pattern.split(|part| *part == "**");
    let (first, last) = (runs.next().unwrap_or_default(), runs.next_back());
    let Some(last) = last.filter(|_| !below) else {
        let has_room =
            if below { last.is_some() || path.len() < first.len() } else { path.len() == first.len() };
        return has_room && fits(first, path);
    };
    let Some(middle) = path.len().checked_sub(last.len()).and_then(|end| path.get(first.len()..end)) else {
        return false;
    };
    // The earliest place for each run between two "**" leaves the most room for the others.
    let after = |rest: &'_ [&str], run: &[&str]| {
        rest.windows(run.len()).position(|names| fits(run, names)).map(|at| at + run.len())
    };
    fits(first, path)
        && fits(last, &path[path.len() - last.len()..])
        && runs.try_fold(middle, |rest, run| Some(&rest[after(rest, run)?..])).is_some()
}

fn part_matches(part: &str, name: &str) -> bool {
    if part != "*" && name.starts_with('.') && !part.starts_with('.') {
        return false;
    }
    label::fits_stars(part, name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_matches_what_its_regex_does_and_enters_the_folders_of_its_matches() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut matched = 0;
        for _ in 0..300 {
            let parts: Vec<&str> = (0..random.usize(1..6))
                .map(|_| random.choice(["a", "b", "*", "a*b", "**", "**"]).unwrap())
                .collect();
            let part = |part: &&str| {
                if *part == "**" { "([^/]+/)*".to_owned() } else { part.replace('*', "[^/]*") + "/" }
            };
            let regex =
                regex::Regex::new(&format!("^{}$", parts.iter().map(part).collect::<String>())).unwrap();
            let pattern = parts.join("/");
            let glob = Glob::parse(&pattern).unwrap();
            for _ in 0..50 {
                let names: Vec<&str> = (0..random.usize(1..7))
                    .map(|_| random.choice(["a", "b", "ab", "aab"]).unwrap())
                    .collect();
                let path = names.join("/");
                assert_eq!(glob.is_match(&path), regex.is_match(&format!("{path}/")), "{pattern} {path}");
                if glob.is_match(&path) {
                    matched += 1;
                    assert!(
                        (1..names.len()).all(|end| glob.enters(&names[..end].join("/"))),
                        "{pattern} {path}"
                    );
                }
            }
        }
        assert!(matched > 1000);
    }
}
