//! The forms in which ninja, CTest and Bazel hand one action to `rulegen exec`.
//!
//! A steps file is a plan with one JSON value to a line, where lines refer to each other by their
//! byte offsets. So a step reads only its own lines, and no argument passes through a shell.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::stored::{check_version, root_from};
use super::{Action, Input, Plan, Setting, visit_sets};
use crate::device::Needs;
use crate::label::Label;

use crate::spec::Drivers;
use crate::{file, limits};

/// The first line.
#[derive(Serialize, Deserialize)]
pub struct StepsHeader {
    pub comment: String,
    pub version: u32,
    /// The workspace root, from the folder of the file.
    pub root: PathBuf,
    pub setting: Setting,
    pub cache: bool,
    /// For CTest, which cannot regenerate its files: the arguments that emit them, from their folder.
    pub emitted_by: Vec<String>,
    pub backends: BTreeSet<String>,
    /// How many tests there are.
    pub tests: usize,
}

/// Every line but the first and those of file sets.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line<A = Action> {
    Step(Step<A>),
    /// The offsets of the steps that one verdict is about.
    Group(Vec<usize>),
}

#[derive(Serialize, Deserialize)]
pub struct Step<A = Action> {
    /// It refers to file sets and to other actions by their offsets.
    pub action: A,
    /// A genrule is left out where none of these can be met.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wanted_by: Vec<Needs>,
}

/// Bazel provides a test's files, and expands and passes its arguments where it can.
#[derive(Serialize, Deserialize)]
pub struct BazelTest {
    pub version: u32,
    /// The test is the last.
    pub actions: Vec<Action>,
    #[serde(default, skip_serializing_if = "no_drivers")]
    pub drivers: Drivers,
}

fn no_drivers(drivers: &Drivers) -> bool {
    drivers.0.is_empty()
}

impl BazelTest {
    /// The variable that holds it, as JSON.
    pub const VARIABLE: &str = "RULEGEN_TEST";

    pub fn parse(json: &str) -> Result<BazelTest> {
        let test: BazelTest = serde_json::from_str(json)?;
        check_version(test.version)?;
        Ok(test)
    }
}

pub struct StepsFile {
    /// Its `root` has been resolved.
    pub header: StepsHeader,
    pub folder: PathBuf,
    reader: BufReader<File>,
}

impl StepsFile {
    pub fn open(path: &Path) -> Result<StepsFile> {
        let open = || {
            ensure!(path.metadata()?.is_file(), "it is no plain file");
            let mut reader = BufReader::new(file::open_up_to(path, limits::DATA_FILE)?);
            let mut header: StepsHeader = read_line(&mut reader, 0)?;
            check_version(header.version)?;
            header.root = root_from(path, &header.root)?;
            let folder = path.canonicalize()?.with_file_name("");
            anyhow::Ok(StepsFile { header, folder, reader })
        };
        open().with_context(|| format!("cannot use {}; emit it again", path.display()))
    }

    pub fn step(&mut self, at: usize) -> Result<Step> {
        match read_line::<Line>(&mut self.reader, at)? {
            Line::Step(step) => Ok(step),
            Line::Group(_) => anyhow::bail!("there is no step at offset {at}"),
        }
    }

    /// The actions of the group, or the one step, at an offset.
    pub fn group(&mut self, at: usize) -> Result<Vec<Action>> {
        match read_line::<Line>(&mut self.reader, at)? {
            Line::Step(step) => Ok(vec![step.action]),
            Line::Group(members) => members.into_iter().map(|at| Ok(self.step(at)?.action)).collect(),
        }
    }

    /// The labels of all tests that are not always excluded.
    pub fn tests(mut self) -> Result<Vec<Label>> {
        self.reader.rewind()?;
        let mut labels = Vec::new();
        for line in self.reader.lines().skip(1) {
            // A file set is a list.
            let Some(line) = Some(line?).filter(|line| line.starts_with('{')) else { continue };
            if let Line::Step(step) = serde_json::from_str::<Line>(&line)?
                && step.action.is_step()
                && step.action.test().is_some_and(|test| !test.is_always_excluded())
            {
                labels.push(step.action.label);
            }
        }
        Ok(labels)
    }

    /// A plan of that action, after its fixtures and its reference.
    pub fn plan_of(&mut self, action: &Action) -> Result<Plan> {
        let actions = action.clone().alone(|at| Ok(self.step(at)?.action))?;
        let roots: Vec<usize> = actions.iter().flat_map(|action| &action.inputs).copied().collect();
        let mut sets = BTreeMap::new();
        visit_sets(&roots, |at| {
            read_line(&mut self.reader, at).inspect(|set: &Vec<Input>| _ = sets.insert(at, set.clone()))
        })?;
        let offsets: Vec<usize> = sets.keys().copied().collect();
        let number = |at| offsets.partition_point(|before| *before < at);
        let actions = actions.iter().map(|action| action.renumbered(number, |id| id).into_owned()).collect();
        let renumbered = |input: Input| input.set().map_or(input, |at| Input::Set(number(at)));
        let file_sets = sets.into_values().map(|set| set.into_iter().map(renumbered).collect()).collect();
        let plan = Plan { file_sets, setting: self.header.setting.clone(), actions, ..Plan::default() };
        plan.check_sets().map(|()| plan)
    }
}

fn read_line<T: DeserializeOwned>(reader: &mut BufReader<File>, at: usize) -> Result<T> {
    let mut line = String::new();
    reader.seek(SeekFrom::Start(at as u64))?;
    reader.read_line(&mut line)?;
    serde_json::from_str(&line).with_context(|| format!("the steps file is damaged at offset {at}"))
}
