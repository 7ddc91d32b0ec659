//! Whether a condition of a `select` holds, by the host platform and `--define`.

use std::collections::BTreeSet;
use std::env::consts::ARCH;

use anyhow::{Result, bail};

use crate::graph::{Attr, Kind, Select, Target, Value};
use crate::label::{self, Label};
use crate::load::link::Linker;
use crate::spec::Obstacle;

/// Aliases and groups of conditions can refer to each other.
const DEEPEST: usize = 200;

/// What a condition that holds asks for, by which the more special of two is known.
type Terms = BTreeSet<String>;

fn undeclared(problem: String) -> anyhow::Error {
    Obstacle::Undeclared(problem).into()
}

/// The value that one of Bazel's own options has when no command line sets it.
fn option(name: &str) -> Option<&'static str> {
    match name {
        "cpu" | "host_cpu" => Some(if ARCH == "x86_64" { "k8" } else { ARCH }),
        "compilation_mode" => Some("fastbuild"),
        "dynamic_mode" => Some("default"),
        "stamp" | "collect_code_coverage" | "force_pic" => Some("false"),
        _ => None,
    }
}

fn truth(word: &str) -> Option<bool> {
    match word.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" => Some(true),
        "0" | "false" | "no" => Some(false),
        _ => None,
    }
}

/// The conditions that Bazel ships, which need no repository here.
fn of_the_host(condition: &Label) -> Option<bool> {
    let is_the_cpu = |name: &str| name == ARCH || (name, ARCH) == ("arm64", "aarch64");
    let name = condition.name();
    match label::split(condition.package()) {
        (Some("platforms"), _) | (Some("bazel_tools"), "platforms") => {
            Some(name == "linux" || is_the_cpu(name))
        }
        (Some("bazel_tools"), "src/conditions") => {
            Some(name == "linux" || name.strip_prefix("linux_").is_some_and(is_the_cpu))
        }
        _ => None,
    }
}

fn entries(setting: &Target, name: &str) -> Result<Vec<(String, String)>> {
    let word = |value: &Value| match (value.word(), value.unknown()) {
        (Some(word), _) => Ok(word),
        (None, Some(origin)) => Err(undeclared(format!("{} cannot be known: {origin}", setting.label))),
        (None, None) => bail!("\"{name}\" of {} must be a dict of strings", setting.label),
    };
    match setting.attribute(name) {
        Some(Value::Map(entries)) => {
            entries.iter().map(|(key, value)| Ok((word(key)?, word(value)?))).collect()
        }
        Some(other) => word(other).map(|_| Vec::new()),
        None => Ok(Vec::new()),
    }
}

impl Linker<'_> {
    /// The branch that holds. Of several, one must ask for all that the others do, or they must agree.
    pub(super) fn choose<'s>(&mut self, select: &'s Select) -> Result<&'s Value> {
        let (default, others): (Vec<_>, Vec<_>) =
            select.branches.iter().partition(|(condition, _)| condition.as_str() == Select::DEFAULT);
        let mut holding = Vec::new();
        for (condition, value) in &others {
            holding.extend(self.terms(condition)?.map(|terms| (terms, condition, value)));
        }
        let is_outdone = |terms: &Terms| {
            holding.iter().any(|(other, ..)| other.len() > terms.len() && other.is_superset(terms))
        };
        let best: Vec<_> = holding.iter().filter(|(terms, ..)| !is_outdone(terms)).collect();
        let list = |conditions: Vec<&Label>| {
            conditions.into_iter().map(Label::as_str).collect::<Vec<_>>().join(", ")
        };
        match (best.first(), default.first()) {
            (Some((.., value)), _) if best.iter().all(|(.., other)| other == value) => Ok(value),
            (Some(_), _) => {
                let conditions = list(best.iter().map(|(_, condition, _)| *condition).collect());
                Err(undeclared(format!(
                    "several branches of a select hold, and none is the most special: {conditions}"
                )))
            }
            (None, Some((_, value))) => Ok(value),
            (None, None) => {
                let (conditions, own) =
                    (list(others.iter().map(|(condition, _)| condition).collect()), &select.no_match_error);
                let own = if own.is_empty() { String::new() } else { format!(" ({own})") };
                Err(undeclared(format!(
                    "no branch of a select holds{own}; make one of {conditions} true with --define"
                )))
            }
        }
    }

    pub(super) fn holds(&mut self, condition: &Label) -> Result<bool> {
        Ok(self.terms(condition)?.is_some())
    }

    /// What a `label_flag` stands for.
    pub(super) fn label_flag(&self, flag: &Target) -> Result<Option<Value>> {
        let given = self
            .defined(flag.label.as_str())
            .map(|text| Label::parse(text, "", &self.workspace.settings.own_names));
        Ok(given
            .transpose()?
            .map(|label| Value::Labels([label].into()))
            .or_else(|| flag.attribute("build_setting_default").cloned()))
    }

    fn defined(&self, name: &str) -> Option<&str> {
        self.workspace.options.defines.get(name).map(String::as_str)
    }

    fn terms(&mut self, condition: &Label) -> Result<Option<Terms>> {
        if let Some(holds) =
            self.defined(condition.as_str()).and_then(truth).or_else(|| of_the_host(condition))
        {
            return Ok(holds.then(|| [condition.to_string()].into()));
        } else if condition.as_str() == Select::DEFAULT {
            return Ok(Some(Terms::new()));
        } else if let Some(known) = self.conditions.get(condition) {
            return Ok(known.clone());
        } else if self.depth == DEEPEST {
            bail!("the condition {condition} depends on itself");
        }
        self.depth += 1;
        let terms = self.declared(condition, "true|false").and_then(|target| self.terms_of(&target));
        self.depth -= 1;
        terms.inspect(|terms| drop(self.conditions.insert(condition.clone(), terms.clone())))
    }

    /// A condition or a flag. `values` are those that `--define` could give it instead.
    fn declared(&mut self, label: &Label, values: &str) -> Result<Target> {
        self.graph.condition_packages.insert(label.package().to_owned());
        let target = self.fetch(label).map(|id| self.graph[id].clone());
        let problem = match &target {
            Ok(target) => target.obstacle().filter(|_| target.kind == Kind::Unloaded),
            Err(error) => error.downcast_ref::<Obstacle>(),
        };
        match problem {
            Some(problem) => Err(undeclared(format!("{problem}. Or say --define '{label}={values}'"))),
            None => target,
        }
    }

    fn terms_of(&mut self, target: &Target) -> Result<Option<Terms>> {
        let first_label = |linker: &mut Self, target: &Target, name| match target
            .attribute(name)
            .map(|value| linker.resolve(value, false))
        {
            Some(Ok(Value::Labels(labels))) => Ok(labels.first().cloned()),
            other => other.transpose().map(|_| None),
        };
        match target.kind_name() {
            "alias" | "label_flag" | "label_setting" => {
                let actual = first_label(
                    self,
                    target,
                    if target.get(Attr::Actual).is_some() { "actual" } else { "build_setting_default" },
                )?;
                actual.map_or(Ok(None), |actual| self.terms(&actual))
            }
            "constraint_value" => {
                let Some(setting) = first_label(self, target, "constraint_setting")?
                    .filter(|setting| of_the_host(setting).is_none())
                else {
                    return Ok(None);
                };
                let setting = self.fetch(&setting).map(|id| self.graph[id].clone())?;
                let is_default =
                    first_label(self, &setting, "default_constraint_value")?.as_ref() == Some(&target.label);
                Ok(is_default.then(|| [target.label.to_string()].into()))
            }
            "config_setting" => self.terms_of_setting(target),
            kind => bail!("{} is a {kind}, and no config_setting or constraint_value", target.label),
        }
    }

    /// One term that is false settles it, whatever cannot be known of the others.
    fn terms_of_setting(&mut self, setting: &Target) -> Result<Option<Terms>> {
        let mut all: Vec<Result<Option<Terms>>> = Vec::new();
        let term =
            |holds: bool, name: &str, value: &str| holds.then(|| Terms::from([format!("{name}={value}")]));
        let mut defines = entries(setting, "define_values")?;
        for (name, value) in entries(setting, "values")? {
            match value.split_once('=').filter(|_| name == "define") {
                Some((name, value)) => defines.push((name.to_owned(), value.to_owned())),
                None => all.push(Ok(term(
                    option(&name).is_some_and(|own| is_same(own, &value)),
                    &format!("--{name}"),
                    &value,
                ))),
            }
        }
        all.extend(
            defines.iter().map(|(name, value)| Ok(term(self.defined(name) == Some(value), name, value))),
        );
        for (flag, value) in entries(setting, "flag_values")? {
            let flag = Label::parse(&flag, setting.label.package(), &self.workspace.settings.own_names)?;
            all.push(
                self.flag_values(&flag)
                    .map(|own| term(own.iter().any(|own| is_same(own, &value)), flag.as_str(), &value)),
            );
        }
        if let Some(Value::Labels(constraints)) =
            setting.attribute("constraint_values").map(|value| self.resolve(value, false)).transpose()?
        {
            all.extend(constraints.iter().map(|constraint| self.terms(constraint)));
        }
        if all.iter().any(|terms| matches!(terms, Ok(None))) {
            return Ok(None);
        }
        Ok(Some(all.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().flatten().collect()))
    }

    fn flag_values(&mut self, flag: &Label) -> Result<Vec<String>> {
        if let Some(given) = self.defined(flag.as_str()) {
            return Ok(given.split(',').chain([given]).map(str::to_owned).collect());
        }
        let target = self.declared(flag, "VALUE")?;
        match (target.labels(Attr::Actual), target.attribute("build_setting_default")) {
            ([actual], _) if actual != flag && self.depth < DEEPEST => {
                self.depth += 1;
                let values = self.flag_values(actual);
                self.depth -= 1;
                values
            }
            (_, Some(Value::List(values))) => Ok(values.iter().filter_map(Value::word).collect()),
            (_, default) => default.and_then(Value::word).map(|word| vec![word]).ok_or_else(|| {
                undeclared(format!("the value of {flag} is known only to Bazel; say --define '{flag}=VALUE'"))
            }),
        }
    }
}

/// Bazel reads a flag's value by its type, so a truth value has several spellings.
fn is_same(own: &str, wanted: &str) -> bool {
    own == wanted
        || (["true", "false"]
            .iter()
            .any(|word| own.eq_ignore_ascii_case(word) || wanted.eq_ignore_ascii_case(word))
            && truth(own) == truth(wanted))
}
