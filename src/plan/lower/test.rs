//! Lowers what tests and fixtures have in common: a program, with its arguments and limits.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::Lowering;
use crate::device::Facts;
use crate::graph::{Attr, Target, Value};
use crate::plan::expand::Expander;
use crate::plan::{ActionId, Invocation, Program, ProgramKind, Test, Text, commands};
use crate::spec::{DeviceOverride, Size, param_text};

impl<'a> Lowering<'a> {
    pub fn test(&mut self, target: &'a Target, fixtures: Vec<ActionId>) -> Result<Test> {
        let names: Vec<String> =
            fixtures.iter().map(|id| self.plan.actions[*id].label.name().to_owned()).collect();
        let expander = self.expander(target, &names);
        let (args, env) = (target.texts(Attr::Args), target.dict(Attr::Env));
        // Without "$(", a value means the same in every test that has it.
        let shared = |text: &str| !text.contains("$(");
        let args = remembered(&mut self.known.args, args.as_ptr() as usize, || {
            Ok((expander.args(args)?.into(), args.iter().all(|arg| shared(arg))))
        })?;
        let env = remembered(&mut self.known.envs, env.as_ptr() as usize, || {
            let variables = env.iter().map(|(name, value)| expander.variable(name, value));
            Ok((Arc::new(variables.collect::<Result<_>>()?), env.iter().all(|(_, value)| shared(value))))
        })?;
        let Invocation { program, args: leading } = commands::command(&expander)?;
        Ok(Test {
            program,
            args: if leading.is_empty() {
                args
            } else {
                leading.into_iter().chain(args.iter().cloned()).collect()
            },
            env,
            shards: target.int(Attr::ShardCount).filter(|count| *count > 1),
            overrides: device_overrides(&expander).context("in an override for a device")?,
            compile: commands::compile(&expander)?.map(Box::new),
            wrapper: commands::wrapper(&expander)?.map(Box::new),
            judging: self.judging(&expander)?,
            fixtures,
            ..self.outline(target)
        })
    }

    /// What selects and places the test, with nothing to run.
    pub fn outline(&mut self, target: &'a Target) -> Test {
        let texts = |attr| {
            if let Some(Value::Texts(texts)) = target.get(attr) { texts.clone() } else { Arc::default() }
        };
        Test {
            program: Program::new(ProgramKind::Command, String::new()),
            args: Arc::default(),
            env: self.known.no_variables.clone(),
            tags: texts(Attr::Tags),
            size: target.size(),
            timeout_s: target.timeout_s(),
            flaky: target.is(Attr::Flaky),
            local: target.is(Attr::Local)
                || target.tags().iter().any(|tag| matches!(&**tag, "local" | "no-remote" | "no-remote-exec")),
            shards: None,
            backend: target
                .backend()
                .map(|name| self.known.backends.entry(name).or_insert_with(|| name.into()).clone()),
            needs: target.needs.clone(),
            overrides: Vec::new(),
            expect: target.expect.clone(),
            compile: None,
            wrapper: None,
            judging: None,
            fixtures: Vec::new(),
            env_inherit: texts(Attr::EnvInherit),
            source: target
                .source()
                .filter(|_| {
                    target.backend().is_some() && !target.label.name().contains("__target_backends__")
                })
                .cloned(),
            params: if let Some(Value::Text(params)) = target.get(Attr::Params) {
                Some(params.clone())
            } else {
                None
            },
            preload: texts(Attr::Preload),
            obstacle: None,
        }
    }
}

/// `make` also says whether its value can be used again.
fn remembered<T: Clone>(
    known: &mut FxHashMap<usize, T>,
    address: usize,
    make: impl FnOnce() -> Result<(T, bool)>,
) -> Result<T> {
    if let Some(value) = known.get(&address) {
        return Ok(value.clone());
    }
    let (value, reusable) = make()?;
    if reusable {
        known.insert(address, value.clone());
    }
    Ok(value)
}

fn device_overrides(expander: &Expander) -> Result<Vec<DeviceOverride<Text>>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Written {
        when: Facts,
        timeout: Option<serde_json::Value>,
        #[serde(default)]
        args: Vec<String>,
        #[serde(default)]
        compile: Vec<String>,
        #[serde(default)]
        env: BTreeMap<String, String>,
    }
    let Some(json) = expander.target.text(Attr::DeviceOverrides) else { return Ok(Vec::new()) };
    let seconds =
        |timeout: String| timeout.parse().or_else(|_| Size::of_timeout_word(&timeout).map(Size::timeout_s));
    let lower = |written: Written| {
        let env = written.env.iter().map(|(name, value)| expander.variable(name, value));
        let compile: Vec<Text> =
            written.compile.iter().map(|word| expander.word(word)).collect::<Result<_>>()?;
        commands::check_deviceless(&compile)?;
        Ok(DeviceOverride {
            compile,
            timeout_s: written.timeout.as_ref().map(param_text).map(seconds).transpose()?,
            args: expander.args(&written.args)?,
            env: env.collect::<Result<_>>()?,
            when: written.when,
        })
    };
    serde_json::from_str::<Vec<Written>>(json)?.into_iter().map(lower).collect()
}
