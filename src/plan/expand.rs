//! Expands `$(...)` in a test's arguments and environment, and in a genrule's command.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};

use super::Input;
use super::files::outputs_of;
use super::text::{self, ARCH, COMPILED, DEVICE, OUTPUTS, RUNFILES_HOME, Text, fixture_variable};
use crate::graph::{Attr, Graph, Kind, Target};
use crate::label::{self, Label};
use crate::spec::{Obstacle, Settings, param_text, words};
use crate::suggest;

/// Where a genrule finds generated files, and writes its own.
pub const BIN_DIR: &str = "rulegen-bin";

const LOCATIONS: [&str; 4] = ["location", "execpath", "rootpath", "rlocationpath"];
const OF_A_TEST: [&str; 3] = ["BACKEND", "SRC", "PARAM"];
/// Known only when the test starts.
const GAPS: [&str; 5] = [DEVICE, ARCH, OUTPUTS, COMPILED, "FIXTURE"];
const OF_A_GENRULE: [&str; 7] = ["SRCS", "OUTS", "@", "<", "^", "@D", "RULEDIR"];
const CPU: &str = if cfg!(target_arch = "x86_64") { "k8" } else { std::env::consts::ARCH };
const OF_THE_BUILD: [(&str, &str); 4] =
    [("TARGET_CPU", CPU), ("BINDIR", BIN_DIR), ("GENDIR", BIN_DIR), ("COMPILATION_MODE", "fastbuild")];

pub struct Expander<'a> {
    pub graph: &'a Graph,
    pub target: &'a Target,
    pub settings: &'a Settings,
    pub defines: &'a BTreeMap<String, String>,
    /// The names of the fixtures that the target uses.
    pub fixtures: &'a [String],
}

/// Whether a test's arguments or environment hold a variable that Bazel does not have.
pub fn uses_own_variables(test: &Target) -> bool {
    let mut found = false;
    let texts = test.texts(Attr::Args).iter().chain(test.dict(Attr::Env).iter().map(|(_, value)| value));
    for text in texts.filter(|text| text.contains('$')) {
        let _ = substitute(text, |name, _| {
            found |= OF_A_TEST.contains(&name) || GAPS.contains(&name);
            Ok(String::new())
        });
    }
    found
}

/// Replaces `$$`, `$x`, `$(name)` and `$(name operand)`.
fn substitute(text: &str, mut value: impl FnMut(&str, &str) -> Result<String>) -> Result<String> {
    let mut result = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        result += before;
        let Some(first) = after.chars().next() else { bail!("it ends in \"$\"; write $$ for a literal one") };
        let (inside, after) = match first {
            '(' => after[1..].split_once(')').context("a \"$(\" is never closed")?,
            _ => after.split_at(first.len_utf8()),
        };
        let (name, operand) = inside.split_once(' ').unwrap_or((inside, ""));
        result += &if first == '$' { "$".to_owned() } else { value(name, operand.trim())? };
        rest = after;
    }
    Ok(result + rest)
}

impl Expander<'_> {
    /// Each entry is expanded, and then split into words.
    pub fn args<S: AsRef<str>>(&self, args: &[S]) -> Result<Vec<Text>> {
        let mut words = Vec::new();
        for arg in args.iter().map(AsRef::as_ref) {
            let expanded = self.expand(arg, true);
            let split = expanded.and_then(|expanded| words::split(&expanded, &mut words));
            split.with_context(|| format!("in the argument {arg:?}"))?;
        }
        Ok(words.into_iter().map(Text::from_fenced).collect())
    }

    /// A label that the target must list, since only then are its files there.
    pub fn declared(&self, text: &str) -> Result<Label> {
        let label = Label::parse(text, self.target.label.package(), &self.settings.own_names)?;
        if !self.target.references().any(|(_, used)| *used == label) {
            bail!("{label} is not in this target's data");
        }
        Ok(label)
    }

    /// Expands one word, which is not split.
    pub fn word(&self, word: &str) -> Result<Text> {
        Ok(Text::from_fenced(self.expand(word, false).with_context(|| format!("in {word:?}"))?))
    }

    pub fn variable(&self, name: &str, value: &str) -> Result<(String, Text)> {
        Ok((name.to_owned(), self.word(value).with_context(|| format!("in the variable {name}"))?))
    }

    pub fn script(&self, cmd: &str) -> Result<String> {
        self.expand(cmd, true).context("in \"cmd\"")
    }

    /// With `quoted`, a path with a space in it stays one word.
    fn expand(&self, text: &str, quoted: bool) -> Result<String> {
        substitute(text, |name, operand| {
            let values = self.values(name, operand)?;
            // As in Bazel, `$@`, `$(SRCS)` and their kin are left for the command to quote.
            let bare =
                OF_A_GENRULE.contains(&name) || GAPS.contains(&name) || self.defines.contains_key(name);
            Ok(if quoted && !bare { words::join(values) } else { values.join(" ") })
        })
    }

    fn values(&self, name: &str, operand: &str) -> Result<Vec<String>> {
        let genrule = self.target.kind == Kind::Genrule;
        let singular = name.strip_suffix('s').unwrap_or(name);
        if LOCATIONS.contains(&singular) {
            let paths = self.location(singular, operand)?;
            if singular == name && paths.len() != 1 {
                bail!("$({name} {operand}) stands for {} files; use $({name}s {operand})", paths.len());
            }
            return Ok(paths);
        } else if let Some((_, value)) = OF_THE_BUILD.iter().find(|(known, _)| *known == name) {
            return Ok(vec![(*value).to_owned()]);
        } else if genrule && OF_A_GENRULE.contains(&name) {
            return self.of_genrule(name);
        } else if !genrule && OF_A_TEST.contains(&name) {
            return Ok(vec![self.of_test(name, operand)?]);
        } else if !genrule && GAPS.contains(&name) {
            return Ok(vec![text::fenced(&self.gap(name, operand)?)]);
        }
        if let Some(value) = self.defines.get(name) {
            return Ok(vec![value.clone()]);
        } else if self.settings.is_bazels && !self.target.uses_rulegen() {
            let problem = format!(
                "{} uses $({name}), which Bazel would take from a toolchain; say --define {name}=VALUE",
                self.target.label
            );
            return Err(Obstacle::Undeclared(problem).into());
        }
        let own = if genrule { OF_A_GENRULE.to_vec() } else { [&OF_A_TEST[..], &GAPS].concat() };
        let known = own.into_iter().chain(LOCATIONS).filter(|known| known.len() > 2);
        bail!("unknown variable $({name}) (write $$ for a literal \"$\"){}", suggest::hint(name, known))
    }

    fn gap(&self, name: &str, operand: &str) -> Result<String> {
        let fixture = operand.rsplit(':').next().unwrap_or_default();
        match name {
            COMPILED if self.target.texts(Attr::Compile).is_empty() => {
                bail!("$(COMPILED) needs a \"compile\" step")
            }
            "FIXTURE" if self.fixtures.iter().any(|known| known == fixture) => Ok(fixture_variable(fixture)),
            "FIXTURE" => Err(suggest::unknown("fixture of this target", fixture, self.fixtures)),
            _ => Ok(name.to_owned()),
        }
    }

    pub fn of_test(&self, name: &str, axis: &str) -> Result<String> {
        match name {
            "BACKEND" => Ok(self.target.backend().context("this test has no backend")?.to_owned()),
            "SRC" => {
                let source = self.target.source().context("this test has no source")?;
                let files = outputs_of(self.graph, source)?;
                let file = files.first().context("its source is no file")?;
                Ok(self
                    .in_runfiles(file)
                    .filter(|_| axis.is_empty())
                    .unwrap_or_else(|| file.path().to_owned()))
            }
            _ => {
                let params = self.target.text(Attr::Params).unwrap_or("{}");
                let params: serde_json::Map<_, _> = serde_json::from_str(params)?;
                let value = params.get(axis).map(param_text);
                value.ok_or_else(|| suggest::unknown("parameter", axis, params.keys()))
            }
        }
    }

    fn of_genrule(&self, name: &str) -> Result<Vec<String>> {
        let paths = |attr| -> Result<Vec<String>> {
            let mut paths = Vec::new();
            for label in self.target.labels(attr) {
                paths.extend(outputs_of(self.graph, label)?.iter().map(exec_path));
            }
            Ok(paths)
        };
        let outs = || self.target.labels(Attr::Outs).iter().map(|out| label::join(BIN_DIR, &out.path()));
        let one = |paths: Vec<String>, attr| match paths.len() {
            1 => Ok(paths),
            count => {
                Err(anyhow::anyhow!("${name} needs exactly one file in \"{attr}\", and there are {count}"))
            }
        };
        match (name, outs().collect::<Vec<_>>()) {
            ("SRCS" | "^", _) => paths(Attr::Srcs),
            ("<", _) => one(paths(Attr::Srcs)?, "srcs"),
            ("OUTS", outs) => Ok(outs),
            ("@", outs) => one(outs, "outs"),
            ("@D", outs) if outs.len() == 1 => Ok(vec![label::parent(&outs[0]).to_owned()]),
            _ => Ok(vec![label::join(BIN_DIR, &label::folder(self.target.label.package()))]),
        }
    }

    /// For a test that starts in the workspace root: the path of a file that is not there.
    fn in_runfiles(&self, file: &Input) -> Option<String> {
        let is_in_checkout =
            matches!(file, Input::Source(path) if self.settings.repositories.split(path).is_none());
        (!self.target.is_hermetic() && !is_in_checkout)
            .then(|| format!("{}/{}", text::fenced(RUNFILES_HOME), file.path()))
    }

    fn location(&self, function: &str, operand: &str) -> Result<Vec<String>> {
        let label = Label::parse(operand, self.target.label.package(), &self.settings.own_names)?;
        let used = self.target.references().map(|(_, label)| label);
        let declared: Vec<&Label> = used.chain(self.target.labels(Attr::Outs)).collect();
        if !declared.contains(&&label) {
            let hint = suggest::hint(label.as_str(), declared.iter().map(|label| label.as_str()));
            let place =
                if self.target.kind == Kind::Genrule { "srcs, tools or outs" } else { "srcs, deps or data" };
            bail!("$({function} {operand}): {label} is not in this target's {place}{hint}");
        }
        let path = |file: &Input| match (function, self.settings.repositories.split(file.path())) {
            ("location" | "execpath", _) if self.target.kind == Kind::Genrule => callable(exec_path(file)),
            ("rlocationpath", Some((repository, path))) => label::join(repository, path),
            ("rlocationpath", None) => label::join(self.settings.workspace_name(), file.path()),
            _ if let Some(path) = self.in_runfiles(file) => path,
            ("rootpath", Some((repository, path))) => format!("../{repository}/{path}"),
            _ => callable(file.path().to_owned()),
        };
        let mut paths: Vec<String> = outputs_of(self.graph, &label)?.iter().map(path).collect();
        paths.sort();
        paths.dedup();
        Ok(paths)
    }
}

fn exec_path(file: &Input) -> String {
    match file {
        Input::Generated(path) => label::join(BIN_DIR, path),
        _ => file.path().to_owned(),
    }
}

/// A bare name would be looked up on PATH.
fn callable(path: String) -> String {
    if path.contains('/') { path } else { format!("./{path}") }
}
