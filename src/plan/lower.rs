//! Turns selected targets into actions. What targets share is worked out once, and stays shared.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::expand::Expander;
use super::files::runfiles;
use super::program::{program_of, pytest_files};
use super::{Action, ActionId, Genrule, Input, Plan, ProgramKind, SetId, Setting, Test, Text, Work};
use crate::device::Facts;
use crate::graph::{Attr, Graph, Kind, Target, TargetError, TargetId, Value};
use crate::label;
use crate::load::{Selection, Workspace};
use crate::spec::{DeviceOverride, Size, param_text};

struct Lowering<'a> {
    workspace: &'a Workspace,
    graph: &'a Graph,
    plan: Plan,
    actions: FxHashMap<TargetId, ActionId>,
    /// For each file set, the genrules that make part of it.
    makers: Vec<Vec<ActionId>>,
    rule_sets: FxHashMap<TargetId, SetId>,
    pytest_sets: FxHashMap<String, SetId>,
    backends: FxHashMap<&'a str, Arc<str>>,
    // These three are keyed by the address of an attribute's shared value.
    list_sets: FxHashMap<usize, Vec<SetId>>,
    args: FxHashMap<usize, Arc<[Text]>>,
    envs: FxHashMap<usize, Arc<BTreeMap<String, Text>>>,
}

/// The plan for the selected tests, and for the genrules that they need.
pub fn lower(workspace: &Workspace, selection: &Selection) -> Result<Plan> {
    let (settings, graph) = (&workspace.settings, &selection.graph);
    let setting = Setting {
        workspace: settings.workspace_name().to_owned(),
        drivers: settings.drivers.clone(),
        lanes: settings.lanes.clone(),
        ..Setting::default()
    };
    let mut lowering = Lowering {
        workspace,
        graph,
        plan: Plan { setting, ..Plan::default() },
        actions: FxHashMap::default(),
        makers: Vec::new(),
        rule_sets: FxHashMap::default(),
        pytest_sets: FxHashMap::default(),
        backends: FxHashMap::default(),
        list_sets: FxHashMap::default(),
        args: FxHashMap::default(),
        envs: FxHashMap::default(),
    };
    for test in selection.tests() {
        lowering.action(test).map_err(|error| workspace.locate(error))?;
    }
    for suite in selection.rules.iter().filter(|id| graph[**id].kind == Kind::TestSuite) {
        let tests = graph.tests_of(*suite);
        let mut tests: Vec<ActionId> =
            tests.iter().filter_map(|id| lowering.actions.get(id).copied()).collect();
        tests.sort_unstable();
        tests.dedup();
        lowering.plan.suites.insert(graph[*suite].label.clone(), tests);
    }
    Ok(lowering.plan)
}

impl<'a> Lowering<'a> {
    fn action(&mut self, id: TargetId) -> Result<ActionId> {
        if let Some(done) = self.actions.get(&id) {
            return Ok(*done);
        }
        let target = &self.graph[id];
        let action = self.lower(target).map_err(|error| match error.is::<TargetError>() {
            true => error,
            false => target.error(format!("{error:#}")).into(),
        })?;
        self.actions.insert(id, self.plan.actions.len());
        self.plan.actions.push(action);
        Ok(self.plan.actions.len() - 1)
    }

    fn lower(&mut self, target: &'a Target) -> Result<Action> {
        let workspace = self.workspace.settings.workspace_name();
        let expander = Expander { graph: self.graph, target, workspace };
        let mut inputs = Vec::new();
        for attr in [Attr::Srcs, Attr::Deps, Attr::Data, Attr::Tools] {
            inputs.extend_from_slice(self.sets_of(target.labels(attr))?);
        }
        let work = if target.kind == Kind::Genrule {
            let cmd = target.text(Attr::CmdBash).or(target.text(Attr::Cmd)).unwrap_or_default();
            let outs = target.labels(Attr::Outs).iter().map(|out| out.path()).collect();
            Work::Genrule(Genrule { script: expander.script(cmd)?, outs })
        } else {
            let test = self.test(&expander)?;
            if test.program.kind == ProgramKind::Pytest {
                inputs.push(self.pytest_set(label::parent(&test.program.path)));
            }
            Work::Test(test)
        };
        inputs.sort_unstable();
        inputs.dedup();
        let mut after: Vec<ActionId> = inputs.iter().flat_map(|set| &self.makers[*set]).copied().collect();
        after.sort_unstable();
        after.dedup();
        Ok(Action { label: target.label.clone(), inputs, after, work })
    }

    fn test(&mut self, expander: &Expander<'a>) -> Result<Test> {
        let target = expander.target;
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
        let backend = target.backend();
        Ok(Test {
            program: program_of(self.graph, target)?,
            args,
            env,
            tags: if let Some(Value::Texts(tags)) = target.get(Attr::Tags) {
                tags.clone()
            } else {
                Arc::default()
            },
            size: target.size(),
            timeout_s: target.timeout_s(),
            flaky: target.is(Attr::Flaky),
            shards: target.int(Attr::ShardCount).filter(|count| *count > 1),
            backend: backend.map(|name| self.backends.entry(name).or_insert_with(|| name.into()).clone()),
            needs: target.needs.clone(),
            overrides: device_overrides(expander).context("in an override for a device")?,
        })
    }

    /// One set for the files that `labels` name, and one for each rule, since others use that too.
    fn sets_of(&mut self, labels: &[label::Label]) -> Result<&[SetId]> {
        let address = labels.as_ptr() as usize;
        if labels.is_empty() {
            return Ok(&[]);
        } else if !self.list_sets.contains_key(&address) {
            let ids = labels.iter().map(|label| self.graph.linked(label));
            let (rules, files): (Vec<TargetId>, Vec<TargetId>) =
                ids.partition(|id| self.graph[*id].kind.is_rule());
            let mut sets = Vec::new();
            if !files.is_empty() {
                sets.push(self.set_for(&files)?);
            }
            for rule in rules {
                if !self.rule_sets.contains_key(&rule) {
                    let set = self.set_for(&[rule])?;
                    self.rule_sets.insert(rule, set);
                }
                sets.push(self.rule_sets[&rule]);
            }
            self.list_sets.insert(address, sets);
        }
        Ok(&self.list_sets[&address])
    }

    fn set_for(&mut self, roots: &[TargetId]) -> Result<SetId> {
        let (files, mut genrules) = runfiles(self.graph, roots)?;
        genrules.sort_by_key(|id| &self.graph[*id].label);
        genrules.dedup();
        let makers = genrules.into_iter().map(|id| self.action(id)).collect::<Result<_>>()?;
        Ok(self.add_set(files, makers))
    }

    fn pytest_set(&mut self, folder: &str) -> SetId {
        if !self.pytest_sets.contains_key(folder) {
            let files = pytest_files(&self.workspace.layout, folder);
            let set = self.add_set(files.into_iter().map(Input::Source).collect(), Vec::new());
            self.pytest_sets.insert(folder.to_owned(), set);
        }
        self.pytest_sets[folder]
    }

    fn add_set(&mut self, files: Vec<Input>, makers: Vec<ActionId>) -> SetId {
        self.plan.file_sets.push(files);
        self.makers.push(makers);
        self.makers.len() - 1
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
        env: BTreeMap<String, String>,
    }
    let Some(json) = expander.target.text(Attr::DeviceOverrides) else { return Ok(Vec::new()) };
    let seconds =
        |timeout: String| timeout.parse().or_else(|_| Size::of_timeout_word(&timeout).map(Size::timeout_s));
    let lower = |written: Written| {
        let env = written.env.iter().map(|(name, value)| expander.variable(name, value));
        Ok(DeviceOverride {
            timeout_s: written.timeout.as_ref().map(param_text).map(seconds).transpose()?,
            args: expander.args(&written.args)?,
            env: env.collect::<Result<_>>()?,
            when: written.when,
        })
    };
    serde_json::from_str::<Vec<Written>>(json)?.into_iter().map(lower).collect()
}
