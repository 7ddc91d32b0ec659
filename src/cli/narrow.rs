//! The flags that keep a part of what the patterns and the filters have selected.

use std::path::{Path, PathBuf};

use super::{Blame, Result, fail};
use crate::event::Code;
use crate::graph::TargetId;
use crate::label::Label;
use crate::load::{OUTPUT_FOLDER, Selection, Workspace};
use crate::plan::{ActionId, Plan};
use crate::run::Failures;
use crate::spec::{Extent, Portion, Shard};

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Selection")]
pub struct Narrow {
    /// Keep the tests that went wrong when they last ran
    #[arg(long)]
    pub last_failed: bool,
    /// Keep the tests that depend on a file which differs from this git revision
    #[arg(long, value_name = "REV")]
    changed_since: Option<String>,
    /// Keep part I of N. The parts are complete and disjoint
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// The folder that holds rulegen-out, if it is not the workspace root.
    #[arg(skip)]
    pub beside: Option<PathBuf>,
    /// What `--test_env` sets, which may be `PYTHONPATH`.
    #[arg(skip)]
    pub test_env: Vec<(String, String)>,
}

impl Narrow {
    pub fn failures(&self, root: &Path) -> Result<Failures> {
        Failures::read(&self.beside.as_deref().unwrap_or(root).join(OUTPUT_FOLDER)).blame(Code::Machine)
    }

    pub fn apply(&self, workspace: &Workspace, selection: &mut Selection) -> Result<()> {
        if self.extent().is_whole() {
            return Ok(());
        }
        let mut tests: Vec<TargetId> = selection.tests().collect();
        let Selection { graph, rules, portion } = selection;

        if let Some(revision) = &self.changed_since {
            workspace.link(graph, tests.clone())?;
            super::changed::keep_affected(workspace, graph, revision, &self.test_env, &mut tests)?;
        }
        let graph = &*graph;
        portion.shard = self
            .shard
            .map(|shard| (shard, shard.deal(&mut tests, |id| (graph[*id].backend(), &graph[*id].label))));
        // After the deal, since the failures differ from one shard's run to the next.
        if self.last_failed {
            let failures = self.failures(&workspace.layout.root)?;
            tests.retain(|id| failures.has(&graph[*id].label));
        }
        tests.sort_unstable();
        rules.retain(|id| !graph[*id].kind.is_test() || tests.binary_search(id).is_ok());
        Ok(())
    }

    pub fn apply_to_plan(
        &self,
        plan: &Plan,
        root: &Path,
        tests: &mut Vec<ActionId>,
        portion: &mut Portion,
    ) -> Result<()> {
        if self.changed_since.is_some() {
            return fail(Code::Usage, "--changed-since needs the definitions, which a plan does not have");
        } else if self.shard.is_some() && plan.setting.shard.is_some() {
            return fail(Code::Usage, "this plan is one shard already");
        }
        let describe = |id: &ActionId| -> (_, &Label) {
            (plan.actions[*id].test().and_then(|test| test.backend.as_deref()), &plan.actions[*id].label)
        };
        portion.shard =
            self.shard.map(|shard| (shard, shard.deal(tests, describe))).or(plan.setting.shard.clone());
        if self.last_failed {
            let failures = self.failures(root)?;
            tests.retain(|id| failures.has(&plan.actions[*id].label));
        }
        Ok(())
    }

    pub fn extent(&self) -> Extent {
        match self.shard {
            _ if self.last_failed || self.changed_since.is_some() => Extent::Some,
            Some(_) => Extent::Shard,
            None => Extent::Whole,
        }
    }

    /// The flags again.
    pub fn flags(&self) -> Vec<String> {
        let since = self.changed_since.as_ref().map(|revision| format!("--changed-since={revision}"));
        let shard = self.shard.map(|shard| format!("--shard={shard}"));
        [self.last_failed.then(|| "--last-failed".to_owned()), since, shard].into_iter().flatten().collect()
    }
}
