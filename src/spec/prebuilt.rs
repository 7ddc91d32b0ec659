//! Maps labels to the files that another tool has made.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::label::{self, Label};

const NAME: &str = "{name}";
const PACKAGE: &str = "{package}";

/// Relative paths start at the prebuilt root.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BuiltFile {
    /// One with no slash may be on PATH. With none, the machine has what the label stands for installed.
    pub file: Option<String>,
    /// Glob patterns of the files that come with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub data: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Prebuilts {
    exact: BTreeMap<Label, BuiltFile>,
    patterns: Vec<BuiltPattern>,
    /// The places in `patterns` of those that start with each package.
    by_package: BTreeMap<String, Vec<usize>>,
}

#[derive(Clone, Debug)]
struct BuiltPattern {
    /// Whether it spans the packages below its own.
    goes_deeper: bool,
    name: String,
    built: BuiltFile,
}

impl Prebuilts {
    /// `target` is a label or a pattern, in a workspace that goes by the names `own`.
    pub fn add(&mut self, target: &str, built: BuiltFile, own: &[String]) -> Result<()> {
        for path in built.file.iter().chain(&built.data) {
            let rest = path.replace(NAME, "").replace(PACKAGE, "");
            ensure!(!path.is_empty(), "a path cannot be empty");
            ensure!(!rest.contains('{'), "in {path:?}: the only placeholders are {NAME} and {PACKAGE}");
        }
        let (start, name) = target.rsplit_once(':').unwrap_or((target, "*"));
        let below = start
            .strip_suffix("...")
            .map(|folder| folder.strip_suffix('/').filter(|f| !f.ends_with('/')).unwrap_or(folder));
        if below.is_none() && (start == target || !(name == "all" || name.contains('*'))) {
            let label = Label::parse(target, "", own)?;
            ensure!(self.exact.insert(label, built).is_none(), "{target} is declared twice");
            return Ok(());
        }
        if let Some(file) = &built.file {
            ensure!(
                file.contains(NAME),
                "{target} is a pattern, so its path needs {NAME}; or all its tests would run one program"
            );
        }
        let any = Label::parse(&format!("{}:_", below.unwrap_or(start)), "", own)?;
        let name = if name == "all" { "*" } else { name }.to_owned();
        self.by_package.entry(any.package().to_owned()).or_default().push(self.patterns.len());
        self.patterns.push(BuiltPattern { goes_deeper: below.is_some(), name, built });
        Ok(())
    }

    pub fn is_exact(&self, label: &Label) -> bool {
        self.exact.contains_key(label)
    }

    /// The label's own entry, or else the first pattern's. A pattern gives files only to what `is_built`.
    pub fn find(&self, label: &Label, is_built: bool) -> Option<BuiltFile> {
        let built = self.exact.get(label).or_else(|| self.first_pattern(label, is_built))?;
        let package =
            Some(label::split(label.package()).1).filter(|folder| !folder.is_empty()).unwrap_or(".");
        let fill =
            |path: &String| path.replace(PACKAGE, package).replace(NAME, label.name()).replace("/./", "/");
        Some(BuiltFile { file: built.file.as_ref().map(fill), data: built.data.iter().map(fill).collect() })
    }

    fn first_pattern(&self, label: &Label, is_built: bool) -> Option<&BuiltFile> {
        let package = (!self.patterns.is_empty()).then(|| label.package())?;
        let folder = label::split(package).1;
        let first_from = |start: &str| {
            let fits = |at: &usize| {
                let BuiltPattern { goes_deeper, name, built } = &self.patterns[*at];
                (*goes_deeper || start == folder)
                    && (is_built || built.file.is_none())
                    && label::fits_stars(name, label.name())
            };
            self.by_package
                .get(&package[..package.len() - folder.len() + start.len()])?
                .iter()
                .copied()
                .find(fits)
        };
        label::ancestors(folder)
            .chain([folder])
            .filter_map(first_from)
            .min()
            .map(|at| &self.patterns[at].built)
    }

    /// The one folder that every relative path starts with, if there is one.
    pub fn build_folder(&self) -> Option<String> {
        let all = self.exact.values().chain(self.patterns.iter().map(|pattern| &pattern.built));
        let paths = all.flat_map(|built| built.file.iter().chain(&built.data));
        let mut folders = paths
            .filter_map(|path| Some(path.trim_start_matches("./").split_once('/')?.0))
            .filter(|first| !first.is_empty());
        let first = folders.next().filter(|first| !first.contains(['{', '*']) && *first != "..")?;
        folders.all(|other| other == first).then(|| first.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_gets_the_first_pattern_whose_regex_it_matches() {
        let patterns = [
            ("//...", "//.*"),
            ("//a/...", "//a[/:].*"),
            ("//a/b/...:t*", "//a/b(/.*)?:t.*"),
            ("//a:all", "//a:.*"),
            ("//:*[x]", r"//:.*\[x\]"),
            ("//ab:**t**", "//ab:.*t.*"),
            ("@r//...", "@r//.*"),
            ("@r//a:t*", "@r//a:t.*"),
        ];
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..100 {
            let chosen: Vec<_> = (0..4).map(|_| random.choice(patterns).unwrap()).collect();
            let mut prebuilts = Prebuilts::default();
            for (at, (pattern, _)) in chosen.iter().enumerate() {
                prebuilts.add(pattern, BuiltFile { file: None, data: vec![at.to_string()] }, &[]).unwrap();
            }
            let regexes = regex::RegexSet::new(chosen.iter().map(|(_, regex)| format!("^{regex}$"))).unwrap();
            for package in ["", "a", "ab", "a/b", "a/b/c", "a/bc", "@r//", "@r//a", "@r//a/b", "@s//a"] {
                for label in ["t", "u", "d/t", "x", "[x]"].map(|name| Label::new(package, name).unwrap()) {
                    let wanted = regexes.matches(label.as_str()).iter().next().map(|at| vec![at.to_string()]);
                    assert_eq!(
                        prebuilts.find(&label, true).map(|built| built.data),
                        wanted,
                        "{label} {chosen:?}"
                    );
                }
            }
        }
    }
}
