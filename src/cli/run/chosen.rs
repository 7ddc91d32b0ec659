//! Chooses the tests of a run, from the definitions or from a plan.

use std::path::{Path, PathBuf};

use crate::cli::flags::Select;
use crate::cli::{Blame, Result, fail};
use crate::emit::PLAN_FILE;
use crate::event::Code;
use crate::plan::{ActionId, Plan};
use crate::spec::Portion;
use crate::suggest;

/// The tests to run, and the plan that has them.
pub struct Chosen {
    pub plan: Plan,
    pub root: PathBuf,
    pub tests: Vec<ActionId>,
    pub portion: Portion,
}

pub fn from_definitions(select: &Select) -> Result<Chosen> {
    let workspace = select.workspace()?;
    let selection = select.apply(&workspace, false)?;
    let plan = select.lower(&workspace, &selection)?;
    let tests = plan.tests().map(|(id, _)| id).collect();
    Ok(Chosen { plan, root: workspace.layout.root.clone(), tests, portion: selection.portion })
}

pub fn from_file(path: &Path, select: &Select) -> Result<Chosen> {
    if select.loading.has_defines() {
        return fail(
            Code::Usage,
            "a plan has its selects resolved, so --define belongs to the command that makes it",
        );
    }
    let (mut plan, root) = Plan::read(&if path.is_dir() { path.join(PLAN_FILE) } else { path.to_owned() })?;
    select.loading.relocate(&mut plan.setting.origins, &root)?;
    plan.setting.lane = select.lane.clone().or(plan.setting.lane.take());
    let here = std::env::current_dir().blame(Code::Machine)?;
    let cwd = here.strip_prefix(&root).ok().and_then(Path::to_str).unwrap_or_default();
    let is_package = |folder: &str| plan.actions.iter().any(|action| action.label.package() == folder);
    let patterns = select.patterns(cwd, std::slice::from_ref(&plan.setting.workspace), is_package)?;
    let backends = plan.backends();
    select
        .check_backends(backends.iter().copied(), |name| Err(suggest::unknown("backend", name, &backends)))?;
    let (mut tests, dropped) = plan.select(&patterns, &select.filter(&plan.setting.lanes)?)?;
    let dropped = dropped
        .into_iter()
        .map(|id| &plan.actions[id])
        .filter(|action| action.test().is_some_and(|test| !test.is_always_excluded()));
    let mut portion = Portion { shard: None, left_out: dropped.map(|action| action.label.clone()).collect() };
    select.narrow.apply_to_plan(&plan, &root, &mut tests, &mut portion)?;
    Ok(Chosen { plan, root, tests, portion })
}
