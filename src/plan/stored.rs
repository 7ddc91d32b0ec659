//! Reads a plan from a file, which may have been edited, cut short or made by another version.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::{Action, ActionId, Input, Plan, Setting, Work};
use crate::file;
use crate::label::{self, Label};
use crate::limits::SHARDS;
use crate::spec::Conduct;

pub const VERSION: u32 = 1;

#[derive(Deserialize)]
struct Stored {
    version: u32,
    /// The workspace root, from the folder of the file.
    root: PathBuf,
    setting: Setting,
    file_sets: Vec<Vec<Input>>,
    actions: Vec<Action>,
    suites: BTreeMap<Label, Vec<ActionId>>,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl Plan {
    /// The plan in the file at `path`, and its workspace root.
    pub fn read(path: &Path) -> Result<(Plan, PathBuf)> {
        let text = file::read_data(path)?;
        let read = || {
            let stored: Stored = serde_json::from_str(&text).or_else(|error| {
                serde_json::from_str(&text).map_or(Ok(()), |Versioned { version }| check_version(version))?;
                Err(anyhow::Error::from(error))
            })?;
            check_version(stored.version)?;
            let Stored { root, setting, file_sets, actions, suites, .. } = stored;
            let plan = Plan { setting, file_sets, actions, suites };
            plan.check()?;
            anyhow::Ok((plan, root_from(path, &root)?))
        };
        read().with_context(|| format!("cannot use the plan {}", path.display()))
    }

    pub(super) fn check_sets(&self) -> Result<()> {
        for (id, input) in
            self.file_sets.iter().enumerate().flat_map(|(id, set)| set.iter().map(move |input| (id, input)))
        {
            match input.set() {
                Some(inner) => ensure!(inner < id, "file set {id} holds what is no earlier set"),
                None => check_path(input.path())?,
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        let name = &self.setting.workspace;
        ensure!(!name.contains('/') && Label::new("", name).is_ok(), "invalid workspace name {name:?}");
        self.check_sets()?;
        for (id, action) in self.actions.iter().enumerate() {
            let label = &action.label;
            let is_genrule = |before: &ActionId| *before < id && self.actions[*before].genrule().is_some();
            let is_fixture = |used: &ActionId| *used < id && self.actions[*used].fixture().is_some();
            ensure!(action.fixtures().iter().all(is_fixture), "{label} uses what is no earlier fixture");
            ensure!(action.after.iter().all(is_genrule), "{label} waits for what is no earlier genrule");
            ensure!(
                action.inputs.iter().all(|set| *set < self.file_sets.len()),
                "{label} reads a file set that is not there"
            );
            Conduct::of(action.tags())?;
            match &action.work {
                Work::Genrule(genrule) => genrule.outs.iter().try_for_each(|out| check_path(out))?,
                Work::Fixture(_) => {}
                Work::Test(test) => {
                    ensure!(
                        !test.program.path.is_empty() || !test.args.is_empty() || test.obstacle.is_some(),
                        "{label} has no program"
                    );
                    let is_reference = |at: ActionId| {
                        at < id && self.actions[at].test().is_some_and(|own| own.reference().is_none())
                    };
                    ensure!(
                        test.reference().is_none_or(is_reference),
                        "the reference of {label} is no earlier test"
                    );
                    ensure!(
                        test.shards.is_none_or(|count| (1..=SHARDS).contains(&count)),
                        "{label} must have from 1 to {SHARDS} shards"
                    );
                }
            }
        }
        self.check_outputs()?;
        let is_test = |id: &ActionId| self.actions.get(*id).is_some_and(|action| action.test().is_some());
        ensure!(self.suites.values().flatten().all(is_test), "a suite lists what is no test");
        Ok(())
    }
}

pub fn check_version(version: u32) -> Result<()> {
    if version != VERSION {
        bail!("it has format version {version}, and this rulegen reads version {VERSION}");
    }
    Ok(())
}

/// Resolves the workspace root that an emitted file names.
pub fn root_from(file: &Path, root: &Path) -> Result<PathBuf> {
    let root = file.canonicalize()?.with_file_name("").join(root);
    root.canonicalize().with_context(|| {
        format!(
            "its workspace {} is not there; an emitted file moves only with its workspace",
            root.display()
        )
    })
}

fn check_path(path: &str) -> Result<()> {
    ensure!(
        !path.is_empty() && label::check_package(path).is_ok(),
        "{path:?} is not a path in the workspace"
    );
    Ok(())
}
