//! The plan: actions that can run with no Starlark, on any machine that has the sources.
//!
//! It holds nothing of the host that made it: no device, no absolute path, no inherited variable.
//! Paths are relative to the workspace root, and an action sees each of its files at that path.

mod commands;
mod expand;
mod files;
mod lower;
mod program;
mod ruling;
mod select;
mod steps;
mod stored;
mod text;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::device::{Facts, Needs};
use crate::graph::Texts;
use crate::label::Label;
use crate::spec::{DeviceOverride, Drivers, Expectations, Lane, Promises, Size};

pub use expand::{BIN_DIR, uses_own_variables};
pub use lower::{lower, lower_program};
pub use program::{add_pytest_files, pytest_files};
pub use ruling::Ruling;
pub use steps::{BazelTest, Line, Step, StepsFile, StepsHeader};
pub use stored::VERSION;
pub use text::{ARCH, COMPILED, DEVICE, OUTPUTS, Text, Variables, fixture_variable};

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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<SetId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<ActionId>,
    pub work: Work,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Genrule(Genrule),
    Fixture(Box<Fixture>),
    Test(Box<Test>),
}

/// A fixture with one set of values for its axes. It runs only on behalf of a test.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fixture {
    pub setup: Test,
    /// Gets the arguments and the variables of the set-up.
    pub teardown: Option<Program>,
    pub cache: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Invocation {
    pub program: Program,
    pub args: Vec<Text>,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expect: Option<Arc<Expectations>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compile: Option<Box<Invocation>>,
    /// All that it uses, also through others, each after those that it uses itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fixtures: Vec<ActionId>,
    /// The inherited variables that it is known to read.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub env_inherit: Texts,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Program {
    pub kind: ProgramKind,
    #[serde(default, skip_serializing_if = "String::is_empty")]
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
    /// The first argument is the program: a path, or a name on PATH.
    Command,
}

impl Action {
    pub fn test(&self) -> Option<&Test> {
        match &self.work {
            Work::Test(test) => Some(test),
            _ => None,
        }
    }

    pub fn fixture(&self) -> Option<&Fixture> {
        if let Work::Fixture(fixture) = &self.work { Some(fixture) } else { None }
    }

    pub fn genrule(&self) -> Option<&Genrule> {
        if let Work::Genrule(genrule) = &self.work { Some(genrule) } else { None }
    }

    pub fn fixtures(&self) -> &[ActionId] {
        self.test().or(self.fixture().map(|fixture| &fixture.setup)).map_or(&[], |step| &step.fixtures)
    }

    /// This action with other numbers for the file sets and the actions that it refers to.
    pub fn renumbered(
        &self,
        set: impl FnMut(SetId) -> SetId,
        action: impl Fn(ActionId) -> ActionId,
    ) -> Action {
        let mut copy = Action { inputs: self.inputs.iter().copied().map(set).collect(), ..self.clone() };
        let fixtures = match &mut copy.work {
            Work::Genrule(_) => &mut [][..],
            Work::Fixture(fixture) => &mut fixture.setup.fixtures,
            Work::Test(test) => &mut test.fixtures,
        };
        fixtures.iter_mut().chain(&mut copy.after).for_each(|id| *id = action(*id));
        copy
    }

    /// Its `fixtures` and then itself, as the actions of a plan in which nothing is waited for.
    pub fn alone(&self, fixtures: impl IntoIterator<Item = Action>) -> Vec<Action> {
        let place = |id| self.fixtures().iter().position(|own| *own == id).unwrap_or_default();
        let free = |action: Action| Action { after: Vec::new(), ..action }.renumbered(|set| set, place);
        fixtures.into_iter().chain([self.clone()]).map(free).collect()
    }
}

impl Test {
    /// Every condition on the facts of its device, other than its needs.
    pub fn conditions(&self) -> impl Iterator<Item = &Facts> {
        let expected = self.expect.iter().flat_map(|expect| expect.conditions());
        self.overrides.iter().map(|entry| &entry.when).chain(expected)
    }

    pub fn is_always_excluded(&self) -> bool {
        self.expect.as_ref().is_some_and(|expect| expect.always_excluded().is_some())
    }
}

impl Program {
    pub fn new(kind: ProgramKind, path: String) -> Program {
        Program { kind, path, imports: Vec::new(), params: None }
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
