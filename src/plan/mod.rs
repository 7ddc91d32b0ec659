//! The plan: actions that can run with no Starlark, on any machine that has the sources.
//!
//! It holds nothing of the host that made it: no device, no absolute path, no inherited variable.
//! Paths are relative to the workspace root, and an action sees each of its files at that path.

mod expand;
mod files;
mod lower;
mod program;
mod select;
mod steps;
mod stored;
mod text;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::device::Needs;
use crate::graph::Texts;
use crate::label::Label;
use crate::spec::{DeviceOverride, Drivers, Lane, Promises, Size};

pub use expand::{BIN_DIR, uses_own_variables};
pub use lower::lower;
pub use program::pytest_files;
pub use steps::{BazelTest, Line, Step, StepsFile, StepsHeader};
pub use stored::VERSION;
pub use text::{Text, Variables};

/// A place in [`Plan::actions`].
pub type ActionId = usize;
/// A place in [`Plan::file_sets`].
pub type SetId = usize;

#[derive(Debug, Default)]
pub struct Plan {
    pub setting: Setting,
    /// Each stands once, however many actions read it.
    pub file_sets: Vec<Vec<Input>>,
    /// An action stands after those that it waits for.
    pub actions: Vec<Action>,
    pub suites: BTreeMap<Label, Vec<ActionId>>,
}

/// What a plan needs of WORKSPACE and of the command that made it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Setting {
    pub workspace: String,
    pub drivers: Drivers,
    pub lanes: BTreeMap<String, Lane>,
    pub promises: Promises,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// A file or folder of the workspace.
    Source(String),
    /// An output of a genrule.
    Generated(String),
    /// A script that starts a `_binary` target.
    Launcher { path: String, program: Program },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Action {
    pub label: Label,
    pub inputs: Vec<SetId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<ActionId>,
    pub work: Work,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Genrule(Genrule),
    Test(Test),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Genrule {
    /// A bash script that writes each of `outs` below [`BIN_DIR`].
    pub script: String,
    pub outs: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Test {
    pub program: Program,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub args: Arc<[Text]>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: Arc<BTreeMap<String, Text>>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub tags: Texts,
    pub size: Size,
    pub timeout_s: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub flaky: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shards: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<Arc<str>>,
    /// With none, the test gets no device, and none is hidden from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs: Option<Arc<Needs>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<DeviceOverride<Text>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Program {
    pub kind: ProgramKind,
    pub path: String,
    /// Folders for Python's module path.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub imports: Vec<String>,
    /// For pytest: the test's parameters, as a JSON object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub params: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProgramKind {
    Executable,
    Python,
    Pytest,
}

impl Action {
    pub fn test(&self) -> Option<&Test> {
        match &self.work {
            Work::Test(test) => Some(test),
            Work::Genrule(_) => None,
        }
    }
}

impl Test {
    /// The drivers that must be asked before this test can be placed.
    pub fn drivers_to_probe(&self) -> Vec<crate::device::Driver> {
        let Some(needs) = self.needs.as_deref().filter(|needs| needs.count > 0) else {
            return Vec::new();
        };
        let conditions = self.overrides.iter().map(|entry| &entry.when);
        conditions.flat_map(|facts| needs.informants(facts)).chain(needs.drivers_to_probe()).collect()
    }
}

impl Input {
    pub fn path(&self) -> &str {
        match self {
            Input::Source(path) | Input::Generated(path) | Input::Launcher { path, .. } => path,
        }
    }
}

impl Plan {
    pub fn tests(&self) -> impl Iterator<Item = (ActionId, &Test)> {
        self.actions.iter().enumerate().filter_map(|(id, action)| Some((id, action.test()?)))
    }
}
