//! Makes a target of the arguments of a rule's call, and checks them.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail};

use super::values::Values;
use crate::graph::{Attr, Kind, RuleClass, Target, Type, Value};
use crate::label::Label;
use crate::limits::SHARDS;
use crate::spec::Size;
use crate::suggest;

type Input<'v> = starlark::values::Value<'v>;

/// The call of one rule in one package.
pub struct Call<'a> {
    pub kind: Kind,
    pub class: Option<&'a Arc<RuleClass>>,
    pub package: &'a str,
    pub own_names: &'a [String],
}

impl Call<'_> {
    fn rule(&self) -> &str {
        self.class.map_or(self.kind.name(), |class| class.name())
    }

    /// The type of an attribute, and its [`Attr`] if it means to rulegen what that does.
    fn slot(&self, key: &str) -> Result<(Option<Attr>, Type)> {
        let is_defined = self.class.is_some_and(|class| class.file.is_some());
        let attr = Attr::named(key).filter(|attr| self.kind.has(*attr) && (!is_defined || attr.is_bazels()));
        match (self.class.and_then(|class| class.declared(key)), attr) {
            (Some(declared), _) => Ok((attr.filter(|attr| attr.takes() == declared.takes), declared.takes)),
            (None, Some(attr)) => Ok((Some(attr), attr.takes())),
            (None, None)
                if self.class.is_some_and(|class| class.is_open)
                    || self.kind.kept_attributes().any(|kept| kept == key) =>
            {
                Ok((None, Type::Any))
            }
            (None, None) => {
                let declared = self.class.iter().flat_map(|class| &class.attrs).map(|attr| &*attr.name);
                let known = self
                    .kind
                    .attributes()
                    .map(|attr| -> &str { attr.name() })
                    .chain(["name"])
                    .chain(declared);
                bail!(
                    "{} has no attribute \"{key}\"{}",
                    self.rule(),
                    suggest::hint(key, known.filter(|known| *known != key))
                )
            }
        }
    }

    pub fn target<'v>(
        &self,
        name: &str,
        arguments: &[(&'v str, Input<'v>)],
        values: &mut Values,
    ) -> Result<Target> {
        let (mut attrs, mut others) = (Vec::with_capacity(arguments.len()), Vec::new());
        for (key, input) in arguments.iter().filter(|(key, _)| *key != "name") {
            let (attr, takes) = self.slot(key)?;
            if input.is_none() {
                continue;
            }
            let value = values
                .convert(takes, *input, self.package, self.own_names)
                .and_then(|value| self.check_deferred(attr, value));
            let value = value.with_context(|| format!("attribute \"{key}\" of {}", self.rule()))?;
            match attr {
                Some(attr) => attrs.push((attr, value)),
                None => others.push((Arc::from(*key), takes, value)),
            }
        }
        let mut target = Target::new(Label::new(self.package, name)?, self.kind, attrs.into());
        if self.class.is_some() || !others.is_empty() {
            let more = target.more_mut();
            (more.class, more.others) = (self.class.cloned(), others);
        }
        let mut mandatory = self.class.iter().flat_map(|class| &class.attrs).filter(|attr| attr.mandatory);
        match mandatory.find(|attr| !target.written().any(|(name, ..)| name == &*attr.name)) {
            Some(attr) => bail!("{} needs \"{}\"", self.rule(), attr.name),
            None => Ok(target),
        }
    }

    /// What selects a test or gives it a device must be known now. Anything else can wait for a run.
    fn check_deferred(&self, attr: Option<Attr>, value: Value) -> Result<Value> {
        let Some(attr) = attr.filter(|attr| value.is_deferred() && !attr.is_configurable()) else {
            return Ok(value);
        };
        let is_selected = self.kind.is_test() || matches!(self.kind, Kind::TestSuite | Kind::Fixture);
        let decides =
            is_selected && (!attr.is_bazels() || [Attr::Tags, Attr::Size, Attr::Tests].contains(&attr));
        match value.unknown() {
            None => bail!("it cannot hold a select"),
            Some(origin) if decides => bail!("it cannot be known: {origin}"),
            Some(_) => Ok(value),
        }
    }
}

/// The labels that a rule declares beside its own.
pub fn outputs(rule: &Target) -> Result<Vec<Label>> {
    let mut outputs = Vec::new();
    for (_, _, value) in rule.written().filter(|(_, takes, _)| matches!(takes, Type::Output | Type::Outputs))
    {
        value.collect_labels(&mut outputs);
    }
    if let Some(out) = outputs.iter().find(|out| out.package() != rule.label.package()) {
        bail!("the output {out} is not in this package");
    }
    let implicit = rule
        .class()
        .into_iter()
        .flat_map(|class| &class.outputs)
        .map(|name| name.replace("%{name}", rule.label.name()));
    let implicit =
        implicit.filter(|name| !name.contains("%{")).map(|name| Label::new(rule.label.package(), &name));
    // Bazel lets a rule have an output of its own name.
    outputs
        .into_iter()
        .filter(|out| **out != rule.label || rule.kind == Kind::Genrule)
        .cloned()
        .map(Ok)
        .chain(implicit)
        .collect()
}

/// The rules about values that their types do not cover.
pub fn check(target: &Target) -> Result<()> {
    for (attr, value) in &target.attrs {
        match (attr, value) {
            (Attr::Size, Value::Text(size)) => drop(Size::parse(size)?),
            (Attr::Timeout, Value::Text(word)) if target.exact_timeout_s().is_none_or(|s| s == 0) => {
                Size::of_timeout_word(word).context("a timeout is a word or a number of seconds")?;
            }
            (Attr::ShardCount, Value::Int(count)) if *count > SHARDS as i32 => {
                bail!("shard_count is {count}, and cannot be above {SHARDS}");
            }
            // To Bazel, -1 means that a test has no shards.
            (attr, Value::Int(count)) if *count < -i32::from(*attr == Attr::ShardCount) => {
                bail!("\"{}\" must be a whole number, 0 or more", attr.name());
            }
            (Attr::Runner, Value::Text(runner)) if &**runner != "pytest" => {
                return Err(suggest::unknown("runner", runner, ["pytest"]));
            }
            (Attr::Preload, Value::Texts(modules)) => {
                let is_name =
                    |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_');
                if let Some(module) = modules.iter().find(|module| !module.split('.').all(is_name)) {
                    bail!("in \"preload\": {module:?} is not the name of a Python module");
                }
            }
            (Attr::Helper, Value::Bool(true)) if !target.is_manual() => {
                bail!("a helper runs only as the reference of other tests, so it must be tagged \"manual\"");
            }
            (Attr::Compare, _) if target.get(Attr::Reference).is_none() => {
                bail!("\"compare\" needs a \"reference\"; e2e_test_suite sets both");
            }
            (Attr::Env, Value::Dict(env)) => check_variables(env)?,
            _ => {}
        }
    }
    let lacks =
        |attr| target.get(attr).is_none_or(|value| !value.is_deferred() && target.labels(attr).is_empty());
    match target.kind {
        Kind::Alias if lacks(Attr::Actual) => bail!("an alias needs \"actual\""),
        Kind::Genrule
            if lacks(Attr::Outs) || target.get(Attr::Cmd).or(target.get(Attr::CmdBash)).is_none() =>
        {
            bail!("a genrule needs \"outs\" and \"cmd\"")
        }
        kind if (kind.is_program() || kind == Kind::Fixture) && !kind.is_other() && lacks(Attr::Srcs) => {
            bail!("a {} needs \"srcs\"", kind.name())
        }
        _ => Ok(()),
    }
}

fn check_variables(env: &[(Arc<str>, Arc<str>)]) -> Result<()> {
    match env.iter().find(|(name, _)| name.is_empty() || name.contains('=')) {
        Some((name, _)) => bail!("{name:?} cannot be the name of an environment variable"),
        None => Ok(()),
    }
}
