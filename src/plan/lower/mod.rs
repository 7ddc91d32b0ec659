//! Turns selected targets into actions. What targets share is worked out once, and stays shared.

mod fixtures;
mod judging;
mod obstacles;
mod sets;
mod test;

use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::files::{Use, check_available};
use super::{Action, ActionId, Genrule, Origins, Plan, ProgramKind, SetId, Setting, Test, Work};
use crate::device::Needs;
use crate::graph::{Attr, Graph, Kind, Target, TargetError, TargetId, Value};
use crate::label;
use crate::load::{Selection, Workspace};
use crate::spec::{Conduct, Obstacle};
use test::TestMaker;

/// Few enough tests to stay in the processor's cache.
const BATCH: usize = 4096;

struct Lowering<'a> {
    workspace: &'a Workspace,
    graph: &'a Graph,
    maker: TestMaker<'a>,
    plan: Plan,
    known: Known<'a>,
}

#[derive(Default)]
struct Known<'a> {
    /// By target.
    actions: Vec<Option<ActionId>>,
    /// The targets that this machine's platform rules out, and all that depend on them.
    incompatible: FxHashMap<TargetId, &'a Obstacle>,
    fixtures: FxHashMap<fixtures::Key, ActionId>,
    /// For each file set, the genrules that make part of it.
    makers: Vec<Vec<ActionId>>,
    /// For each genrule, the devices that it and the genrules before it need, if any.
    genrule_needs: FxHashMap<ActionId, Vec<Arc<Needs>>>,
    rule_sets: FxHashMap<Use, Result<Option<SetId>, Obstacle>>,
    pytest_sets: FxHashMap<String, SetId>,
    /// By the address of an attribute's shared value.
    list_sets: FxHashMap<usize, Vec<SetId>>,
}

/// The plan for the selected tests, and for the genrules and fixtures that they need.
pub fn lower(workspace: &Workspace, selection: &Selection) -> Result<Plan> {
    let graph = &selection.graph;
    let mut lowering = Lowering::new(workspace, graph);
    // What is declared as a test and cannot be loaded must not leave a run green.
    let unloaded = selection.unloaded().filter(|(_, call)| call.is_test).map(|(id, _)| id);
    let tests: Vec<TargetId> = selection.tests().chain(unloaded).collect();
    let incompatible = lowering.known.incompatible.clone();
    let make =
        |tests: Option<&[TargetId]>| make_ahead(workspace, graph, &incompatible, tests.unwrap_or_default());
    lowering.plan.actions.reserve(selection.rules.len());
    // While one batch joins the plan, which must happen in order, the next is made.
    let (mut batches, mut made) = (tests.chunks(BATCH), Vec::new());
    loop {
        let add = |(test, made)| {
            lowering.action_from(test, made).map(|id| lowering.plan.actions[id].helper = false)
        };
        let (added, next) = rayon::join(|| made.into_iter().try_for_each(add), || make(batches.next()));
        added.map_err(|error| workspace.locate(error))?;
        made = next;
        if made.is_empty() {
            break;
        }
    }
    let Lowering { mut plan, known, .. } = lowering;
    plan.check_outputs().map_err(|error| workspace.locate(error.into()))?;
    let suite = |id: &TargetId| {
        let tests = graph.tests_of(*id).into_iter().filter_map(|id| known.actions[id.index()]);
        (graph[*id].label.clone(), sorted(tests.filter(|id| !plan.actions[*id].helper).collect()))
    };
    let suites = selection.rules.par_iter().filter(|id| graph[**id].kind == Kind::TestSuite);
    plan.suites = suites.map(suite).collect();
    Ok(plan)
}

/// Side by side, those of `tests` that use no other action. One that fails is lowered again in its turn.
fn make_ahead<'a>(
    workspace: &'a Workspace,
    graph: &'a Graph,
    incompatible: &FxHashMap<TargetId, &Obstacle>,
    tests: &[TargetId],
) -> Vec<(TargetId, Option<Box<Test>>)> {
    let make = |maker: &mut TestMaker<'a>, id: &TargetId| {
        let target = &graph[*id];
        let stands_alone =
            [Attr::Fixtures, Attr::Checks, Attr::Reference].iter().all(|attr| target.get(*attr).is_none());
        let is_free = stands_alone && !incompatible.contains_key(id) && check_available(target).is_ok();
        (*id, is_free.then(|| maker.test(target, &[]).ok().map(Box::new)).flatten())
    };
    tests.par_iter().with_min_len(256).map_init(|| TestMaker::new(workspace, graph), make).collect()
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

fn sorted(mut ids: Vec<usize>) -> Vec<usize> {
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
            maker: TestMaker::new(workspace, graph),
            plan: Plan { setting, ..Plan::default() },
            known: Known {
                actions: vec![None; graph.len()],
                incompatible: obstacles::incompatible(graph),
                ..Known::default()
            },
        }
    }

    fn action(&mut self, id: TargetId) -> Result<ActionId> {
        self.action_from(id, None)
    }

    fn action_from(&mut self, id: TargetId, made: Option<Box<Test>>) -> Result<ActionId> {
        if let Some(done) = self.known.actions[id.index()] {
            return Ok(done);
        }
        let target = &self.graph[id];
        let lowered = match (made, self.known.incompatible.get(&id)) {
            (_, Some(obstacle)) => Err(Obstacle::clone(obstacle).into()),
            // A prebuilt file would run it without the tags that its macro gives it.
            _ if target.call().is_some() => Err(obstacles::of_call(target)),
            (Some(test), _) => self.with_inputs(target, Work::Test(test)),
            (None, _) => self.lower(target),
        };
        let action = match lowered.map_err(anyhow::Error::downcast) {
            Ok(action) => action,
            Err(Ok(obstacle)) if target.kind != Kind::Genrule => self.stopped(target, obstacle),
            Err(error) => return Err(blame(target, error.map_or_else(|error| error, Into::into))),
        };
        self.known.actions[id.index()] = Some(self.plan.actions.len());
        self.plan.actions.push(action);
        Ok(self.plan.actions.len() - 1)
    }

    fn lower(&mut self, target: &'a Target) -> Result<Action> {
        check_available(target)?;
        if target.kind == Kind::Genrule {
            let cmd = target.text(Attr::CmdBash).or(target.text(Attr::Cmd)).unwrap_or_default();
            let outs = target.labels(Attr::Outs).iter().map(|out| out.path()).collect();
            let (tags, drivers) = (target.tags(), self.workspace.settings.drivers.names());
            let genrule = Genrule {
                script: self.maker.expander(target, &[]).script(cmd)?,
                outs,
                never_cached: Conduct::of(tags)?.never_cached,
                tags: tags.into(),
                needs: Needs::default().with_tags(tags.iter().map(|tag| &**tag), &drivers)?.map(Arc::new),
            };
            return self.with_inputs(target, Work::Genrule(Box::new(genrule)));
        }
        let fixtures = self.fixtures_of(target, target, &mut FxHashMap::default())?;
        let test = self.test(target, fixtures)?;
        self.with_inputs(target, Work::Test(Box::new(test)))
    }

    fn test(&mut self, target: &'a Target, fixtures: Vec<ActionId>) -> Result<Test> {
        let names: Vec<String> =
            fixtures.iter().map(|id| self.plan.actions[*id].label.name().to_owned()).collect();
        let test = self.maker.test(target, &names)?;
        Ok(Test { judging: self.judging(&self.maker.expander(target, &names))?, fixtures, ..test })
    }

    /// A test also waits for the genrules of its fixtures and its reference.
    fn with_inputs(&mut self, target: &Target, work: Work) -> Result<Action> {
        let mut action = Action::new(target.label.clone(), work);
        let mut inputs = Vec::new();
        if target.kind.is_other() {
            inputs.extend(self.rule_set((self.graph.linked(&target.label), false))?);
        } else {
            for attr in [Attr::Srcs, Attr::Deps, Attr::Data, Attr::Tools, Attr::Teardown] {
                let sets = self.sets_of(target.labels(attr))?;
                inputs.reserve_exact(sets.len());
                inputs.extend_from_slice(sets);
            }
        }
        if let Some(test) = action.test().filter(|test| test.program.kind == ProgramKind::Pytest) {
            inputs.push(self.pytest_set(label::parent(&test.program.path)));
        }
        let of_fixtures = action.used().flat_map(|id| &self.plan.actions[id].after);
        action.after = sorted(
            inputs.iter().flat_map(|set| &self.known.makers[*set]).chain(of_fixtures).copied().collect(),
        );
        action.inputs = sorted(inputs);
        if let Work::Test(test) = &mut action.work {
            test.genrule_needs = self.needs_of_genrules(&action.after);
        } else if action.genrule().is_some() {
            self.note_genrule_needs(&action);
        }
        Ok(action)
    }

    /// For the genrule that is the next to join the plan.
    fn note_genrule_needs(&mut self, genrule: &Action) {
        let mut all = self.needs_of_genrules(&genrule.after);
        all.extend(genrule.needs().filter(|needs| needs.count > 0 && !all.contains(needs)).cloned());
        self.known.genrule_needs.extend((!all.is_empty()).then_some((self.plan.actions.len(), all)));
    }

    fn needs_of_genrules(&self, genrules: &[ActionId]) -> Vec<Arc<Needs>> {
        let mut distinct = Vec::new();
        for needs in genrules.iter().filter_map(|id| self.known.genrule_needs.get(id)).flatten() {
            if !distinct.contains(needs) {
                distinct.push(needs.clone());
            }
        }
        distinct
    }
}
