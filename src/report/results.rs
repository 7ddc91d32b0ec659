//! The results file. It holds all that the reports need, since they may be made on another machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{evidence, secrets};
use crate::device::Device;
use crate::event::{Code, Outcome, Record, Retirement, Verdict};
use crate::label::Label;
use crate::plan::{Setting, StepsFile};
use crate::run::StepRun;
use crate::spec::{Extent, Portion, Promises, Shard};
use crate::{file, filters};

const VERSION: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Results {
    version: u32,
    pub exit_code: u8,
    pub problems: Vec<String>,
    #[serde(default)]
    pub lane: Option<String>,
    #[serde(default)]
    pub shard: Option<Shard>,
    #[serde(default)]
    pub revision: Option<String>,
    /// A digest of the tests of all shards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dealt: Option<String>,
    /// Every lane of WORKSPACE.
    #[serde(default)]
    pub lanes: Vec<String>,
    /// What the shards of a run have to keep together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub promises: Option<Promises>,
    /// The arguments of `rulegen run` that one of its tests needs to run the same way again.
    #[serde(default)]
    pub flags: Vec<String>,
    pub devices: Vec<Device>,
    pub retired: Vec<Retirement>,
    pub tests: Vec<Outcome>,
    /// Genrules, and references that were not selected.
    pub helpers: Vec<Outcome>,
    /// The tests that the patterns name and a filter has dropped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<Label>,
    /// The steps file of which ninja or CTest has run only a part. The rest is left out too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part_of: Option<PathBuf>,
    /// If this is a merge, what went into it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<Results>,
}

/// What a results file says of a run beside how it went.
pub struct Circumstances<'a> {
    pub setting: &'a Setting,
    pub promises: &'a Promises,
    pub portion: Portion,
    pub revision: Option<String>,
    pub flags: Vec<String>,
}

impl Results {
    pub fn empty() -> Results {
        Results { version: VERSION, ..Results::default() }
    }

    /// Of a run that could not be made.
    pub fn of_failure(code: Code, error: &anyhow::Error, lane: Option<String>) -> Results {
        let problems = vec![secrets::without_secrets(&format!("{error:#}"))];
        Results { exit_code: code as u8, problems, lane, ..Results::empty() }
    }

    pub fn new(mut record: Record, verdict: &Verdict, devices: &[Device], about: Circumstances) -> Results {
        evidence::gather(&mut record.outcomes);
        let (tests, helpers) = record.outcomes.into_iter().partition(Outcome::is_test);
        let (shard, dealt) = about.portion.shard.unzip();
        Results {
            exit_code: verdict.code as u8,
            problems: verdict.problems.iter().map(|problem| secrets::without_secrets(problem)).collect(),
            lane: about.setting.lane.clone(),
            shard,
            revision: about.revision,
            dealt,
            lanes: BTreeMap::keys(&about.setting.lanes).cloned().collect(),
            promises: (about.promises.extent == Extent::Shard)
                .then(|| Promises { extent: Extent::Whole, ..about.promises.clone() }),
            flags: about.flags.iter().map(|flag| secrets::without_secrets(flag)).collect(),
            devices: devices.to_vec(),
            retired: record.retired,
            tests,
            helpers,
            left_out: about.portion.left_out,
            ..Results::empty()
        }
    }

    /// `path` itself, or the results file in a folder that was emitted for ninja or CTest.
    pub fn file_at(path: &Path) -> PathBuf {
        if path.is_dir() { StepRun::results_in(path) } else { path.to_owned() }
    }

    pub fn is_a_merge(path: &Path) -> bool {
        #[derive(Deserialize)]
        struct Merged {
            runs: Vec<serde::de::IgnoredAny>,
        }
        file::read_json_data(path).is_ok_and(|Merged { runs }| !runs.is_empty())
    }

    /// The runs whose results are at `path`.
    pub fn read(path: &Path) -> Result<Vec<Results>> {
        let path = Results::file_at(path);
        let mut results: Results = file::read_json_data(&path).context("cannot use these results")?;
        let version = results.version;
        ensure!(
            version == VERSION,
            "{} has format version {version}, and this rulegen reads version {VERSION}",
            path.display()
        );
        let steps =
            results.part_of.as_ref().map(|name| StepsFile::open(&path.with_file_name("..").join(name)));
        if let Some(Ok(labels)) = steps.map(|steps| steps?.tests()) {
            (results.left_out, results.part_of) = (labels, None);
        }
        let mut runs = if results.runs.is_empty() { vec![results] } else { results.runs };
        runs.iter_mut().for_each(Results::mark_filtered_by_flags);
        Ok(runs)
    }

    /// In a file of version 1, `flags` may be all that shows a filter.
    fn mark_filtered_by_flags(&mut self) {
        let values = |flag| self.flags.iter().filter_map(move |given| given.strip_prefix(flag));
        let is_filtered = values("--test_filter=").any(|filter| !filter.is_empty())
            || filters::arguments_select_cases(values("--test_arg="));
        let attempted = self.tests.iter_mut().filter(|test| !test.attempts.is_empty());
        attempted.for_each(|test| test.filtered |= is_filtered);
    }

    pub fn json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }

    /// "h100, shard 1/2"
    pub fn title(&self) -> Option<String> {
        let parts: Vec<String> =
            self.lane.clone().into_iter().chain(self.shard.map(|shard| format!("shard {shard}"))).collect();
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}
