//! Chooses the tests of a run, from the definitions or from a plan.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::cli::flags::Select;
use crate::cli::{Blame, Result, fail};
use crate::emit::PLAN_FILE;
use crate::event::Code;
use crate::plan::{ActionId, Input, Plan};
use crate::spec::Portion;
use crate::suggest;

/// The tests to run, and the plan that has them.
pub struct Chosen {
    pub plan: Plan,
    pub root: PathBuf,
    pub tests: Vec<ActionId>,
    pub portion: Portion,
    /// The files and folders that loading has read, from the root.
    definitions: BTreeSet<String>,
}

impl Chosen {
    /// The definitions, and the declared files and folders.
    pub fn inputs(&self) -> impl Iterator<Item = PathBuf> {
        let (origins, root) = (&self.plan.setting.origins, &self.root);
        let declared = self.plan.file_sets.iter().flatten().flat_map(move |input| match input {
            Input::Source(path) => vec![origins.source(root, path)],
            Input::Prebuilt { path, built } => {
                origins.built_files(root, path, built).into_iter().flatten().map(|(_, file)| file).collect()
            }
            _ => Vec::new(),
        });
        self.definitions.iter().map(|path| root.join(path)).filter(|path| path.is_file()).chain(declared)
    }
}

/// `--plan` takes the file or its folder.
pub fn plan_file(path: &Path) -> PathBuf {
    if path.is_dir() { path.join(PLAN_FILE) } else { path.to_owned() }
}

pub fn from_definitions(select: &Select) -> Result<Chosen> {
    let workspace = select.workspace()?;
    let selection = select.apply(&workspace, false)?;
    let plan = select.lower(&workspace, &selection)?;
    let tests = plan.tests().map(|(id, _)| id).collect();
    let (root, definitions) = (workspace.layout.root.clone(), workspace.layout.consulted());
    Ok(Chosen { plan, root, tests, portion: selection.portion, definitions })
}

pub fn from_file(path: &Path, select: &Select) -> Result<Chosen> {
    if select.loading.has_defines() {
        return fail(
            Code::Usage,
            "a plan has its selects resolved, so --define belongs to the command that makes it",
        );
    }
    let (mut plan, root) = Plan::read(&plan_file(path))?;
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
    Ok(Chosen { plan, root, tests, portion, definitions: BTreeSet::new() })
}
