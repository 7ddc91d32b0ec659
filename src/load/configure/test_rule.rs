//! Turns a test of a `rule()` into a command, as `test_rule` in WORKSPACE says.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, bail};
use regex::Regex;

use super::in_attribute;
use crate::graph::{Attr, Kind, Target, Type, Value};
use crate::label::Label;
use crate::load::link::Linker;
use crate::spec::{TestRule, words};
use crate::suggest;

static FIELD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{\{|\}\}|\{(\w+)\}").expect("it is valid"));

/// Fills texts in from one test, and gathers the labels that they come to name.
struct Filler<'a, 'l> {
    linker: &'a mut Linker<'l>,
    test: &'a Target,
    used: Vec<Label>,
}

impl Linker<'_> {
    pub(super) fn use_test_rule(&mut self, test: &mut Target, rule: &TestRule) -> Result<()> {
        let mut filler = Filler { linker: self, test, used: Vec::new() };
        let mut fill = || {
            let program = filler.program(&rule.command[0])?;
            let args =
                rule.command[1..].iter().map(|word| filler.arguments(word)).collect::<Result<Vec<_>>>()?;
            let env = rule
                .env
                .iter()
                .map(|(name, value)| Ok((name.as_str().into(), filler.text(value, false)?.into())));
            let env = env.collect::<Result<Arc<[_]>>>()?;
            rule.data.iter().try_for_each(|name| filler.words(name).map(drop))?;
            anyhow::Ok((program, args.concat(), env))
        };
        let (program, args, env) = fill().map_err(|error| match error.is::<crate::spec::Obstacle>() {
            true => error,
            false => error.context(format!("in test_rule(name = \"{}\")", filler.test.kind_name())),
        })?;
        let used = Value::Labels(filler.used.into());
        let own = [
            (Attr::Command, Value::Texts([program.into()].into())),
            (Attr::Args, Value::Texts(args.into_iter().map(Arc::from).collect())),
            (Attr::Env, Value::Dict(env)),
            (Attr::Data, Value::Labels([].into()).joined(used)),
        ];
        for (attr, value) in own {
            let given = test.get(attr).map(|given| self.resolve(given, false)).transpose();
            let given = given.map_err(|error| in_attribute(test, attr.name(), error))?;
            test.set(attr, value.joined(given.unwrap_or(Value::None)));
        }
        test.retain(|attr, _| !matches!(attr, Attr::Srcs | Attr::Deps));
        test.kind = Kind::ShTest;
        test.more_mut().others.clear();
        Ok(())
    }
}

impl Filler<'_, '_> {
    fn value(&mut self, name: &str) -> Result<Value> {
        let declared = self.test.class().into_iter().flat_map(|class| &class.attrs).map(|attr| &*attr.name);
        let common =
            self.test.kind.attributes().filter(|attr| attr.is_bazels()).map(|attr| -> &str { attr.name() });
        let known: Vec<&str> = declared.chain(common).chain(["name"]).collect();
        let value = match self.test.attribute(name) {
            Some(value) => {
                self.linker.resolve(value, false).map_err(|error| in_attribute(self.test, name, error))?
            }
            None if name == "name" => Value::Text(self.test.label.name().into()),
            None if known.contains(&name) || self.test.class().is_some_and(|class| class.is_open) => {
                Value::None
            }
            None => return Err(suggest::unknown("attribute", name, known)),
        };
        let is_output = self
            .test
            .class()
            .and_then(|class| class.declared(name))
            .is_some_and(|attr| matches!(attr.takes, Type::Output | Type::Outputs));
        match &value {
            Value::Labels(_) if is_output => {
                bail!("\"{name}\" is an output, which only the rule's implementation makes")
            }
            Value::Labels(labels) => self.used.extend(labels.iter().cloned()),
            _ => {}
        }
        Ok(value)
    }

    /// An attribute's items, each as an entry of `args` that is `quoted`, or as a value of `env`.
    fn items(&mut self, name: &str, quoted: bool) -> Result<Vec<String>> {
        // A rule's strings may hold `$(location)`, as `args` may.
        let text = |text: &str| {
            if quoted && !text.contains("$(") {
                words::quote(text).replace('$', "$$")
            } else if text.contains("$(") {
                text.to_owned()
            } else {
                text.replace('$', "$$")
            }
        };
        let word = |value: &Value| {
            value
                .word()
                .map(|word| text(&word))
                .with_context(|| format!("\"{name}\" is no text, number, label or list of those"))
        };
        match self.value(name)? {
            Value::None => Ok(Vec::new()),
            Value::Labels(labels) => Ok(labels.iter().map(|label| format!("$(rootpaths {label})")).collect()),
            Value::Texts(texts) => Ok(texts.iter().map(|item| text(item)).collect()),
            Value::List(values) => values.iter().map(word).collect(),
            single => Ok(vec![word(&single)?]),
        }
    }

    fn words(&mut self, name: &str) -> Result<Vec<String>> {
        self.items(name, true)
    }

    /// A word that is only `{attribute}` gives as many arguments as that has items.
    fn arguments(&mut self, word: &str) -> Result<Vec<String>> {
        match sole_field(word) {
            Some(name) => self.words(name),
            None => Ok(vec![self.text(word, true)?]),
        }
    }

    /// The items of a list are joined by spaces, and stay in the one word.
    fn text(&mut self, template: &str, quoted: bool) -> Result<String> {
        let literal = |text: &str| {
            if quoted && !text.is_empty() {
                format!("'{}'", text.replace('\'', "'\\''"))
            } else {
                text.to_owned()
            }
        };
        let (mut filled, mut done) = (String::new(), 0);
        for field in FIELD.captures_iter(template) {
            let whole = field.get_match();
            filled += &literal(&template[done..whole.start()]);
            filled += &match field.get(1) {
                Some(name) => self.items(name.as_str(), quoted)?.join(&literal(" ")),
                None => whole.as_str()[..1].to_owned(),
            };
            done = whole.end();
        }
        Ok(filled + &literal(&template[done..]) + if quoted { "''" } else { "" })
    }

    /// A label, or a program on PATH.
    fn program(&mut self, word: &str) -> Result<String> {
        if word.starts_with("//") || word.starts_with('@') {
            self.used.push(Label::parse(word, "", &self.linker.workspace.settings.own_names)?);
            return Ok(word.to_owned());
        }
        match sole_field(word).map(|name| self.value(name)).transpose()? {
            Some(Value::Labels(labels)) if labels.len() == 1 => Ok(labels[0].to_string()),
            Some(Value::Labels(_) | Value::None) => {
                bail!("{word} starts the command, so it must be exactly one label")
            }
            _ => self.text(word, false),
        }
    }
}

fn sole_field(word: &str) -> Option<&str> {
    FIELD
        .captures(word)
        .filter(|field| field.get_match().len() == word.len())?
        .get(1)
        .map(|name| name.as_str())
}
