//! The plan: actions that can run with no Starlark, on any machine that has the sources.
//!
//! It holds nothing of the host that made it: no device, no absolute path, no inherited variable.
//! Paths are relative to the workspace root, and an action sees each of its files at that path.

mod commands;
mod expand;
mod files;
mod lower;
mod origins;
mod program;
mod renumber;
mod ruling;
mod select;
mod sets;
mod steps;
mod stored;
mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::device::{Facts, Needs};
use crate::graph::{TargetError, Texts};
use crate::label::{self, Label};
use crate::spec::{
    BuiltFile, DeviceOverride, Drivers, Examination, Expectations, Lane, Obstacle, Promises, RemotePool,
    RunfilesLibrary, Shard, Size, ToleranceEntry,
};

pub use expand::{BIN_DIR, uses_own_variables};
pub use lower::{lower, lower_program};
pub use origins::Origins;
pub use program::{add_pytest_files, pytest_candidates, pytest_files};
pub use ruling::Ruling;
pub use sets::visit_sets;
pub use steps::{BazelTest, Line, Step, StepsFile, StepsHeader};
pub use stored::VERSION;
pub use text::{ARCH, COMPILED, DEVICE, OUTPUTS, RUNFILES_HOME, Text, Variables, fixture_variable};

/// A place in [`Plan::actions`].
pub type ActionId = usize;
/// A place in [`Plan::file_sets`].
pub type SetId = usize;

#[derive(Debug, Default)]
pub struct Plan {
    pub setting: Setting,
    /// Each stands once, however many actions read it, and after the sets in it.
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<RemotePool>,
    #[serde(default, skip_serializing_if = "Origins::is_empty")]
    pub origins: Origins,
    /// The lane that it was made for, and the shard, with a digest of the tests of all shards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lane: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<(Shard, String)>,
    /// Only a bundle has one, since it leaves its repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The flags of `rulegen run` that load the same tests, after any variable that does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// A file or folder of the workspace.
    Source(String),
    /// An output of a genrule.
    Generated(String),
    /// What another tool has made. It is looked for only when an action needs it.
    Prebuilt {
        path: String,
        built: BuiltFile,
    },
    Library(RunfilesLibrary),
    /// A script that starts a `_binary` target.
    Launcher {
        path: String,
        program: Program,
    },
    /// All of an earlier file set.
    Set(SetId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Action<W = Work> {
    pub label: Label,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<SetId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<ActionId>,
    /// Whether it is a test that was not selected, and is here as the reference of others.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub helper: bool,
    pub work: W,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Genrule(Box<Genrule>),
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Genrule {
    /// A bash script that writes each of `outs` below [`BIN_DIR`].
    pub script: String,
    pub outs: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub never_cached: bool,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub tags: Texts,
    /// What its tags ask for. With none, it gets no device, and none is hidden from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs: Option<Arc<Needs>>,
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
    /// If it is not, it runs in the workspace root, and depends on every file.
    #[serde(default = "yes", skip_serializing_if = "Clone::clone")]
    pub hermetic: bool,
    /// Whether it runs on this machine even under `--remote`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub local: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shards: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<Arc<str>>,
    /// With none, the test gets no device, and none is hidden from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs: Option<Arc<Needs>>,
    /// The devices that its genrules need, and theirs in turn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub genrule_needs: Vec<Arc<Needs>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<DeviceOverride<Text>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expect: Option<Arc<Expectations>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compile: Option<Box<Invocation>>,
    /// Goes before the test's command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wrapper: Option<Box<Invocation>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judging: Option<Box<Judging>>,
    /// All that it uses, also through others, each after those that it uses itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fixtures: Vec<ActionId>,
    /// The inherited variables that it is known to read.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub env_inherit: Texts,
    /// Python modules to import once for many tests.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub preload: Texts,
    /// For reports: what it tests, unless its name says that, and its parameters as a JSON object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Label>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub params: Option<Arc<str>>,
    /// With one, the test has no program and is never attempted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<Box<Obstacle>>,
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

/// What must also hold once the test has passed, each where its device has certain facts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Judging {
    pub examinations: Vec<(Facts, Examination)>,
    pub commands: Vec<(Facts, Invocation)>,
    pub comparison: Option<Comparison>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Comparison {
    /// An earlier test, which this one waits for.
    pub reference: ActionId,
    pub tolerances: Vec<ToleranceEntry>,
}

fn yes() -> bool {
    true
}

impl Action {
    pub fn new(label: Label, work: Work) -> Action {
        Action { label, inputs: Vec::new(), after: Vec::new(), helper: false, work }
    }

    pub fn test(&self) -> Option<&Test> {
        match &self.work {
            Work::Test(test) => Some(test),
            _ => None,
        }
    }

    pub fn fixture(&self) -> Option<&Fixture> {
        if let Work::Fixture(fixture) = &self.work { Some(fixture) } else { None }
    }

    /// Whether another runner starts it. The others run only on behalf of a test.
    pub fn is_step(&self) -> bool {
        !self.helper && self.fixture().is_none()
    }

    pub fn genrule(&self) -> Option<&Genrule> {
        if let Work::Genrule(genrule) = &self.work { Some(genrule) } else { None }
    }

    pub fn test_or_set_up(&self) -> Option<&Test> {
        self.test().or(self.fixture().map(|fixture| &fixture.setup))
    }

    pub fn tags(&self) -> &[Arc<str>] {
        let of_genrule = self.genrule().map(|genrule| &genrule.tags);
        of_genrule.or(self.test_or_set_up().map(|step| &step.tags)).map_or(&[], |tags| tags)
    }

    pub fn needs(&self) -> Option<&Arc<Needs>> {
        self.genrule()
            .map(|genrule| &genrule.needs)
            .or(self.test_or_set_up().map(|step| &step.needs))?
            .as_ref()
    }

    pub fn fixtures(&self) -> &[ActionId] {
        self.test_or_set_up().map_or(&[], |step| &step.fixtures)
    }

    /// Its fixtures and its reference.
    pub fn used(&self) -> impl Iterator<Item = ActionId> {
        self.fixtures().iter().copied().chain(self.test().and_then(Test::reference))
    }
}

impl Test {
    /// Whether its own arguments ask for cases. One of several shards may still get none.
    pub fn names_gtest_cases(&self) -> bool {
        self.shards.is_none()
            && self
                .args
                .iter()
                .any(|arg| matches!(arg, Text::Plain(flag) if flag.starts_with("--gtest_filter=")))
    }

    /// Every condition on the facts of its device, other than its needs.
    pub fn conditions(&self) -> impl Iterator<Item = &Facts> {
        let expected = self.expect.iter().flat_map(|expect| expect.conditions());
        let judged = self.judging.iter().flat_map(|judging| {
            let tolerances = judging.comparison.iter().flat_map(|comparison| &comparison.tolerances);
            let examinations = judging.examinations.iter().map(|(when, _)| when);
            examinations
                .chain(judging.commands.iter().map(|(when, _)| when))
                .chain(tolerances.map(|entry| &entry.when))
        });
        self.overrides.iter().map(|entry| &entry.when).chain(expected).chain(judged)
    }

    /// Whether what it prints can change its status.
    pub fn has_its_log_checked(&self) -> bool {
        let reads_log = |judging: &Judging| {
            !judging.commands.is_empty()
                || judging.examinations.iter().any(|(_, check)| matches!(check, Examination::Output { .. }))
        };
        let mut known = self.expect.iter().flat_map(|expect| &expect.known_failing);
        self.judging.as_deref().is_some_and(reads_log) || known.any(|entry| entry.message.is_some())
    }

    pub fn reference(&self) -> Option<ActionId> {
        Some(self.judging.as_ref()?.comparison.as_ref()?.reference)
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
            Input::Source(path)
            | Input::Generated(path)
            | Input::Prebuilt { path, .. }
            | Input::Launcher { path, .. } => path,
            Input::Library(library) => library.folder(),
            Input::Set(_) => "",
        }
    }
}

impl Plan {
    /// The tests that were selected.
    pub fn tests(&self) -> impl Iterator<Item = (ActionId, &Test)> {
        let selected = self.actions.iter().enumerate().filter(|(_, action)| !action.helper);
        selected.filter_map(|(id, action)| Some((id, action.test()?)))
    }

    pub fn backends(&self) -> BTreeSet<&str> {
        let selected = self.actions.par_iter().filter(|action| !action.helper);
        let of_some = selected.filter_map(|action| action.test()?.backend.as_deref()).fold(
            BTreeSet::new,
            |mut names, name| {
                names.insert(name);
                names
            },
        );
        of_some.flatten_iter().collect()
    }

    /// An output inside another would be written through that, if that is made as a link.
    fn check_outputs(&self) -> Result<(), TargetError> {
        let genrules = self.actions.iter().filter_map(|action| Some((&action.label, action.genrule()?)));
        let makers: BTreeMap<&str, &Label> = genrules
            .flat_map(|(label, genrule)| genrule.outs.iter().map(move |out| (&**out, label)))
            .collect();
        for (out, label) in &makers {
            if let Some((above, other)) = label::ancestors(out).find_map(|above| makers.get_key_value(above))
            {
                return Err(TargetError {
                    label: Label::clone(label),
                    message: format!("its output {out} lies inside {above}, an output of {other}"),
                });
            }
        }
        Ok(())
    }
}
