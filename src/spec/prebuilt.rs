//! Maps labels to the files that another tool has made.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use regex::Regex;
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
    patterns: Vec<(Regex, BuiltFile)>,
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
        let package = regex::escape(&label::written(any.package()));
        let deeper = below.map_or("", |_| if package.ends_with("//") { "[^:]*" } else { "(/[^:]*)?" });
        let name = regex::escape(if name == "all" { "*" } else { name }).replace("\\*", ".*");
        self.patterns.push((Regex::new(&format!("^{package}{deeper}:{name}$"))?, built));
        Ok(())
    }

    pub fn is_exact(&self, label: &Label) -> bool {
        self.exact.contains_key(label)
    }

    /// The label's own entry, or else the first pattern's. A pattern gives files only to what `is_built`.
    pub fn find(&self, label: &Label, is_built: bool) -> Option<BuiltFile> {
        let fits = |(pattern, built): &&(Regex, BuiltFile)| {
            (is_built || built.file.is_none()) && pattern.is_match(label.as_str())
        };
        let built =
            self.exact.get(label).or_else(|| self.patterns.iter().find(fits).map(|(_, built)| built))?;
        let package =
            Some(label::split(label.package()).1).filter(|folder| !folder.is_empty()).unwrap_or(".");
        let fill =
            |path: &String| path.replace(PACKAGE, package).replace(NAME, label.name()).replace("/./", "/");
        Some(BuiltFile { file: built.file.as_ref().map(fill), data: built.data.iter().map(fill).collect() })
    }

    /// The one folder that every relative path starts with, if there is one.
    pub fn build_folder(&self) -> Option<String> {
        let all = self.exact.values().chain(self.patterns.iter().map(|(_, built)| built));
        let paths = all.flat_map(|built| built.file.iter().chain(&built.data));
        let mut folders = paths
            .filter_map(|path| Some(path.trim_start_matches("./").split_once('/')?.0))
            .filter(|first| !first.is_empty());
        let first = folders.next().filter(|first| !first.contains(['{', '*']) && *first != "..")?;
        folders.all(|other| other == first).then(|| first.to_owned())
    }
}
