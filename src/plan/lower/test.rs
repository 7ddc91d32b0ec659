//! Lowers what tests and fixtures have in common: a program, with its arguments and limits.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use serde::Deserialize;

use crate::device::Facts;
use crate::graph::{Attr, Graph, Target, Texts, Value};
use crate::load::Workspace;
use crate::plan::expand::Expander;
use crate::plan::{Invocation, Program, ProgramKind, Test, Text, commands};
use crate::spec::{DeviceOverride, Size, param_text};

/// Knows nothing of the plan, so that several can work side by side.
pub struct TestMaker<'a> {
    workspace: &'a Workspace,
    graph: &'a Graph,
    backends: FxHashMap<&'a str, Arc<str>>,
    // Not `Arc::default()`, whose one counter all threads would fight over.
    no_texts: Texts,
    no_args: Arc<[Text]>,
    no_variables: Arc<BTreeMap<String, Text>>,
    // These two are keyed by the address of an attribute's shared value.
    args: FxHashMap<usize, Arc<[Text]>>,
    envs: FxHashMap<usize, Arc<BTreeMap<String, Text>>>,
}

impl<'a> TestMaker<'a> {
    pub fn new(workspace: &'a Workspace, graph: &'a Graph) -> TestMaker<'a> {
        let (backends, no_variables, args, envs) = Default::default();
        let (no_texts, no_args) = (Vec::new().into(), Vec::new().into());
        TestMaker { workspace, graph, backends, no_texts, no_args, no_variables, args, envs }
    }

    pub fn expander<'b>(&self, target: &'b Target, fixtures: &'b [String]) -> Expander<'b>
    where
        'a: 'b,
    {
        let Workspace { settings, options, .. } = self.workspace;
        Expander { graph: self.graph, target, settings, defines: &options.defines, fixtures }
    }

    /// All of a test but what refers to other actions. `fixtures` are the names of those that it uses.
    pub fn test(&mut self, target: &'a Target, fixtures: &[String]) -> Result<Test> {
        let expander = self.expander(target, fixtures);
        let (args, env) = (target.texts(Attr::Args), target.dict(Attr::Env));
        // Without "$(", a value means the same in every test that has it.
        let shared = |text: &str| !text.contains("$(");
        let args = remembered(&mut self.args, args.as_ptr() as usize, || {
            Ok((expander.args(args)?.into(), args.iter().all(|arg| shared(arg))))
        })?;
        let env = remembered(&mut self.envs, env.as_ptr() as usize, || {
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
            ..self.outline(target)
        })
    }

    /// What selects and places the test, with nothing to run.
    pub fn outline(&mut self, target: &'a Target) -> Test {
        let texts = |attr| {
            if let Some(Value::Texts(texts)) = target.get(attr) {
                texts.clone()
            } else {
                self.no_texts.clone()
            }
        };
        Test {
            program: Program::new(ProgramKind::Command, String::new()),
            args: self.no_args.clone(),
            env: self.no_variables.clone(),
            tags: texts(Attr::Tags),
            size: target.size(),
            timeout_s: target.timeout_s(),
            flaky: target.is(Attr::Flaky),
            hermetic: target.is_hermetic(),
            genrule_needs: Vec::new(),
            local: target.is(Attr::Local)
                || target.tags().iter().any(|tag| matches!(&**tag, "local" | "no-remote" | "no-remote-exec")),
            shards: None,
            backend: target
                .backend()
                .map(|name| self.backends.entry(name).or_insert_with(|| name.into()).clone()),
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
                    target.backend().is_some() && !target.label.name().contains(crate::label::BEFORE_BACKEND)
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
