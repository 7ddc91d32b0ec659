//! Target patterns, as typed on the command line.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::Bound;

use anyhow::{Result, bail};

use super::{Label, ancestors, check_package, join};

#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    /// Whether it takes its targets away from what earlier patterns selected.
    pub negative: bool,
    pub scope: Scope,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    Target(Label),
    /// `//package:all`. A target that is really called `all` takes its place.
    Package(Label),
    /// `//folder/...`
    Below(String),
}

impl Pattern {
    /// `//...`
    pub fn everything() -> Pattern {
        Pattern { negative: false, scope: Scope::Below(String::new()) }
    }

    /// Reads a pattern typed in the workspace's folder `cwd`. The workspace goes by the names `own`.
    pub fn parse(
        text: &str,
        cwd: &str,
        own: &[String],
        is_package: impl Fn(&str) -> bool,
    ) -> Result<Pattern> {
        let (negative, text) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
        let repository = text.strip_prefix('@').map(|rest| rest.trim_start_matches('@'));
        let text = match repository.map(|rest| rest.split_at(rest.find("//").unwrap_or(rest.len()))) {
            None => text,
            Some((name, rest))
                if !rest.is_empty() && (name.is_empty() || own.iter().any(|own| own == name)) =>
            {
                rest
            }
            Some(_) => {
                bail!("\"{text}\" is in another repository; only this workspace's tests can be selected")
            }
        };
        let (path, name) = text.split_once(':').map_or((text, None), |(p, n)| (p, Some(n)));
        let absolute = path.strip_prefix("//");
        let path = match absolute {
            Some(path) => path.to_owned(),
            None => join(cwd, path.strip_prefix("./").unwrap_or(path).trim_end_matches('/')),
        };
        let wildcard = matches!(name, Some("all" | "*" | "all-targets"));
        let scope = if let Some(folder) = format!("/{path}").strip_suffix("/...") {
            if name.is_some() && !wildcard {
                bail!("invalid pattern \"{text}\": only \":all\" can follow \"...\"");
            }
            let folder = folder.strip_prefix('/').unwrap_or(folder);
            check_package(folder)?;
            Scope::Below(folder.to_owned())
        } else {
            check_package(&path)?;
            match name {
                Some(name) if wildcard => Scope::Package(Label::new(&path, name)?),
                Some(name) => Scope::Target(Label::new(&path, name)?),
                None => Scope::Target(label_at(&path, absolute.is_some(), is_package)?),
            }
        };
        Ok(Pattern { negative, scope })
    }
}

/// A relative path that is not a package names a target of the nearest package above it.
fn label_at(path: &str, absolute: bool, is_package: impl Fn(&str) -> bool) -> Result<Label> {
    if !absolute
        && !is_package(path)
        && let Some(package) = ancestors(path).find(|folder| is_package(folder))
    {
        return Label::new(package, path[package.len()..].trim_start_matches('/'));
    }
    Label::parse(&format!("//{path}"), "", &[])
}

impl Scope {
    /// Whether this is a wildcard over `package`.
    pub fn spans(&self, package: &str) -> bool {
        match self {
            Scope::Target(_) => false,
            Scope::Package(label) => label.package() == package,
            Scope::Below(_) if super::split(package).0.is_some() => false,
            Scope::Below(folder) => package == folder || ancestors(package).any(|above| above == folder),
        }
    }

    /// What `by_package` has for the packages that this spans, without a look at the others.
    pub fn spanned<'a, K: Borrow<str> + Ord, V>(
        &'a self,
        by_package: &'a BTreeMap<K, V>,
    ) -> impl Iterator<Item = &'a V> {
        let (start, most) = match self {
            Scope::Target(_) => ("", 0),
            Scope::Package(label) => (label.package(), 1),
            Scope::Below(folder) => (folder.as_str(), usize::MAX),
        };
        let near = by_package.range::<str, _>((Bound::Included(start), Bound::Unbounded)).take(most);
        let near = near.map(|(package, value)| (package.borrow(), value));
        near.take_while(move |(package, _)| package.starts_with(start))
            .filter(|(package, _)| self.spans(package))
            .map(|(_, value)| value)
    }

    /// The one target that this names, if there is a target of that name.
    pub fn label(&self) -> Option<&Label> {
        match self {
            Scope::Target(label) | Scope::Package(label) => Some(label),
            Scope::Below(_) => None,
        }
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let sign = if self.negative { "-" } else { "" };
        match &self.scope {
            Scope::Target(label) | Scope::Package(label) => write!(f, "{sign}{label}"),
            Scope::Below(folder) => write!(f, "{sign}//{}", join(folder, "...")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_packages_that_are_looked_up_are_those_that_a_scope_spans() {
        let names = ["", "@r//", "@r//a", "a", "a b", "a-b", "a/b", "a/b/c", "a/bc", "a0", "ab", "b"];
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let packages: BTreeMap<_, _> =
                names.into_iter().filter(|_| random.bool()).map(|name| (name, name)).collect();
            for name in names {
                let label = Label::new(name, "all").unwrap();
                for scope in [Scope::Below(name.into()), Scope::Package(label.clone()), Scope::Target(label)]
                {
                    let wanted = packages.values().filter(|package| scope.spans(package));
                    assert!(scope.spanned(&packages).eq(wanted), "{scope:?} in {packages:?}");
                }
            }
        }
    }

    #[test]
    fn a_pattern_that_parses_stays_inside_the_workspace_and_reads_back() {
        let pieces =
            ["//", "/", ":", "@", "-", ".", "..", "...", "all", "*", "a", "ws", "é", " ", "\\", "\0"];
        let (mut random, own, mut parsed) = (fastrand::Rng::with_seed(6), ["ws".to_owned()], 0);
        for _ in 0..50_000 {
            let text: String = (0..random.usize(..7)).map(|_| random.choice(pieces).unwrap()).collect();
            let cwd = random.choice(["", "a", "a/é"]).unwrap();
            let Ok(pattern) = Pattern::parse(&text, cwd, &own, |folder| folder.len() < 2) else { continue };
            parsed += 1;
            let path = match &pattern.scope {
                Scope::Below(folder) => folder.clone(),
                Scope::Target(label) | Scope::Package(label) => label.path(),
            };
            assert!(check_package(&path).is_ok(), "{text:?}");
            let again = Pattern::parse(&pattern.to_string(), "b", &own, |_| false).unwrap();
            // A target that is called `all` and the wildcard are one pattern.
            assert_eq!(
                (again.to_string(), again.scope.label()),
                (pattern.to_string(), pattern.scope.label()),
                "{text:?} in {cwd:?}"
            );
        }
        assert!(parsed > 1000);
    }
}
