//! Turns selected targets into actions. What targets share is worked out once, and stays shared.

mod fixtures;
mod judging;
mod obstacles;
mod sets;
mod test;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::expand::Expander;
use super::files::check_available;
use super::{Action, ActionId, Genrule, Origins, Plan, ProgramKind, SetId, Setting, Test, Text, Work};
use crate::graph::{Attr, Graph, Kind, Target, TargetError, TargetId, Value};
use crate::label;
use crate::load::{Selection, Workspace};
use crate::spec::{Conduct, Obstacle};

struct Lowering<'a> {
    workspace: &'a Workspace,
    graph: &'a Graph,
    plan: Plan,
    known: Known<'a>,
}

#[derive(Default)]
struct Known<'a> {
    actions: FxHashMap<TargetId, ActionId>,
    /// The targets that this machine's platform rules out, and all that depend on them.
    incompatible: FxHashMap<TargetId, &'a Obstacle>,
    fixtures: FxHashMap<fixtures::Key, ActionId>,
    /// For each file set, the genrules that make part of it.
    makers: Vec<Vec<ActionId>>,
    rule_sets: FxHashMap<TargetId, SetId>,
    pytest_sets: FxHashMap<String, SetId>,
    backends: FxHashMap<&'a str, Arc<str>>,
    no_variables: Arc<BTreeMap<String, Text>>,
    // These three are keyed by the address of an attribute's shared value.
    list_sets: FxHashMap<usize, Vec<SetId>>,
    args: FxHashMap<usize, Arc<[Text]>>,
    envs: FxHashMap<usize, Arc<BTreeMap<String, Text>>>,
}

/// The plan for the selected tests, and for the genrules and fixtures that they need.
pub fn lower(workspace: &Workspace, selection: &Selection) -> Result<Plan> {
    let graph = &selection.graph;
    let mut lowering = Lowering::new(workspace, graph);
    lowering.plan.actions.reserve(selection.rules.len());
    lowering.known.actions.reserve(selection.rules.len());
    // What is declared as a test and cannot be loaded must not leave a run green.
    let unloaded = selection.unloaded().filter(|(_, call)| call.is_test).map(|(id, _)| id);
    for test in selection.tests().chain(unloaded) {
        let id = lowering.action(test).map_err(|error| workspace.locate(error))?;
        lowering.plan.actions[id].helper = false;
    }
    for suite in selection.rules.iter().filter(|id| graph[**id].kind == Kind::TestSuite) {
        let tests = graph.tests_of(*suite);
        let tests = sorted(
            tests
                .iter()
                .filter_map(|id| lowering.known.actions.get(id).copied())
                .filter(|id| !lowering.plan.actions[*id].helper),
        );
        lowering.plan.suites.insert(graph[*suite].label.clone(), tests);
    }
    Ok(lowering.plan)
}

/// A plan whose last action runs a linked test, binary or file as a test.
pub fn lower_program(workspace: &Workspace, graph: &Graph, id: TargetId) -> Result<Plan> {
    let target = &graph[id];
    let own = || Value::Labels([target.label.clone()].into());
    let kind = if target.label.name().ends_with(".py") { Kind::PyTest } else { Kind::ShTest };
    let attrs = [(Attr::Srcs, own()), (Attr::Main, own())].into();
    let around = Target::new(target.label.clone(), kind, attrs);
    let program = if target.kind.is_program() { target } else { &around };
    let mut lowering = Lowering::new(workspace, graph);
    let action = lowering.lower(program).map_err(|error| workspace.locate(blame(program, error)))?;
    lowering.plan.actions.push(action);
    Ok(lowering.plan)
}

fn sorted(ids: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut ids: Vec<usize> = ids.into_iter().collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// An error that names no target yet is `target`'s.
fn blame(target: &Target, error: anyhow::Error) -> anyhow::Error {
    if error.is::<TargetError>() || error.is::<Obstacle>() {
        error
    } else {
        target.error(format!("{error:#}")).into()
    }
}

impl<'a> Lowering<'a> {
    fn new(workspace: &'a Workspace, graph: &'a Graph) -> Lowering<'a> {
        let settings = &workspace.settings;
        let setting = Setting {
            workspace: settings.workspace_name().to_owned(),
            drivers: settings.drivers.clone(),
            lanes: settings.lanes.clone(),
            pools: settings.pools.clone(),
            origins: Origins {
                repositories: settings.repositories.clone(),
                prebuilt_root: None,
                build_folder: settings.prebuilts.build_folder(),
                module: settings.module.clone().map(|(name, _)| name).filter(|name| !name.is_empty()),
            },
            ..Setting::default()
        };
        Lowering {
            workspace,
            graph,
            plan: Plan { setting, ..Plan::default() },
            known: Known { incompatible: obstacles::incompatible(graph), ..Known::default() },
        }
    }

    fn action(&mut self, id: TargetId) -> Result<ActionId> {
        if let Some(done) = self.known.actions.get(&id) {
            return Ok(*done);
        }
        let target = &self.graph[id];
        let lowered = match self.known.incompatible.get(&id) {
            Some(obstacle) => Err(Obstacle::clone(obstacle).into()),
            // A prebuilt file would run it without the tags that its macro gives it.
            None if target.call().is_some() => Err(obstacles::of_call(target)),
            None => self.lower(target),
        };
        let action = match lowered.map_err(anyhow::Error::downcast) {
            Ok(action) => action,
            Err(Ok(obstacle)) if target.kind != Kind::Genrule => self.stopped(target, obstacle),
            Err(error) => return Err(blame(target, error.map_or_else(|error| error, Into::into))),
        };
        self.known.actions.insert(id, self.plan.actions.len());
        self.plan.actions.push(action);
        Ok(self.plan.actions.len() - 1)
    }

    fn lower(&mut self, target: &'a Target) -> Result<Action> {
        check_available(target)?;
        if target.kind == Kind::Genrule {
            let cmd = target.text(Attr::CmdBash).or(target.text(Attr::Cmd)).unwrap_or_default();
            let outs = target.labels(Attr::Outs).iter().map(|out| out.path()).collect();
            let never_cached = Conduct::of(target.tags()).is_ok_and(|conduct| conduct.never_cached);
            let genrule = Genrule { script: self.expander(target, &[]).script(cmd)?, outs, never_cached };
            return self.with_inputs(target, Work::Genrule(genrule));
        }
        let fixtures = self.fixtures_of(target, target)?;
        let test = self.test(target, fixtures)?;
        self.with_inputs(target, Work::Test(Box::new(test)))
    }

    fn expander<'b>(&self, target: &'b Target, fixtures: &'b [String]) -> Expander<'b>
    where
        'a: 'b,
    {
        Expander {
            graph: self.graph,
            target,
            settings: &self.workspace.settings,
            defines: &self.workspace.options.defines,
            fixtures,
        }
    }

    /// A test also waits for the genrules of its fixtures and its reference.
    fn with_inputs(&mut self, target: &Target, work: Work) -> Result<Action> {
        let mut action = Action {
            label: target.label.clone(),
            inputs: Vec::new(),
            after: Vec::new(),
            helper: false,
            work,
        };
        let mut inputs = Vec::new();
        if target.kind.is_other() {
            inputs.push(self.rule_set(self.graph.linked(&target.label))?);
        } else {
            for attr in [Attr::Srcs, Attr::Deps, Attr::Data, Attr::Tools, Attr::Teardown] {
                inputs.extend_from_slice(self.sets_of(target.labels(attr))?);
            }
        }
        if let Some(test) = action.test().filter(|test| test.program.kind == ProgramKind::Pytest) {
            inputs.push(self.pytest_set(label::parent(&test.program.path)));
        }
        let used = action.fixtures().iter().copied().chain(action.test().and_then(Test::reference));
        let of_fixtures = used.flat_map(|id| &self.plan.actions[id].after);
        action.after =
            sorted(inputs.iter().flat_map(|set| &self.known.makers[*set]).chain(of_fixtures).copied());
        action.inputs = sorted(inputs);
        Ok(action)
    }
}
