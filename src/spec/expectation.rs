//! What is expected of a test other than a pass: that it fails, or that it is left out.

use anyhow::{Context, Result};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::device::{Device, Facts};
use crate::suggest;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Expectations {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub known_failing: Vec<KnownFailure>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub excluded: Vec<Exclusion>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KnownFailure {
    #[serde(skip_serializing_if = "Facts::is_empty")]
    pub when: Facts,
    pub reason: String,
    /// Whether a pass fails the run.
    pub strict: bool,
    pub stage: Stage,
    #[serde(deserialize_with = "one_or_more")]
    pub outcome: Vec<Failure>,
    /// A regex to be found in the log, or in what a check objects to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// Applies on a device that has the facts of `when`, and those of no entry of `unless`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Exclusion {
    #[serde(skip_serializing_if = "Facts::is_empty")]
    pub when: Facts,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unless: Vec<Facts>,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Compile,
    #[default]
    Test,
    /// What a check finds counts as the test failing, so only a task is ever at this stage.
    #[serde(skip)]
    Check,
}

/// How something that did start went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    Fail,
    Crash,
    Timeout,
}

impl Default for KnownFailure {
    fn default() -> KnownFailure {
        let (when, reason, outcome) = (Facts::default(), String::new(), vec![Failure::Fail]);
        KnownFailure { when, reason, strict: true, stage: Stage::Test, outcome, message: None }
    }
}

fn one_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Failure>, D::Error> {
    let list = match Value::deserialize(deserializer)? {
        Value::Array(list) => list,
        one => vec![one],
    };
    serde_json::from_value(Value::Array(list)).map_err(serde::de::Error::custom)
}

impl KnownFailure {
    /// The keys that an entry has beside those of its matcher.
    pub const KEYS: [&str; 5] = ["reason", "strict", "stage", "outcome", "message"];

    pub fn parse(entry: Value) -> Result<KnownFailure> {
        for (key, known) in [("stage", &["compile", "test"][..]), ("outcome", &["fail", "crash", "timeout"])]
        {
            if let Some(word) =
                entry.get(key).map(super::texts).into_iter().flatten().find(|w| !known.contains(&&**w))
            {
                return Err(suggest::unknown(key, &word, known));
            }
        }
        let known: KnownFailure = serde_json::from_value(entry)?;
        anyhow::ensure!(!known.outcome.is_empty(), "\"outcome\" is an empty list");
        known.message.as_deref().map(regex::bytes::Regex::new).transpose().context("in \"message\"")?;
        Ok(known)
    }

    pub fn applies(&self, stage: Stage, devices: &[&Device]) -> bool {
        self.stage == stage && self.when.hold_on(devices)
    }
}

impl Exclusion {
    pub fn is_unconditional(&self) -> bool {
        self.when.is_empty() && self.unless.is_empty()
    }

    pub fn applies(&self, devices: &[&Device]) -> bool {
        self.when.hold_on(devices) && !self.unless.iter().any(|facts| facts.hold_on(devices))
    }

    pub fn wording(&self) -> String {
        if self.reason.is_empty() { "excluded".to_owned() } else { format!("excluded: {}", self.reason) }
    }
}

impl Expectations {
    /// Why the test is left out on every machine, if it is.
    pub fn always_excluded(&self) -> Option<&Exclusion> {
        self.excluded.iter().find(|exclusion| exclusion.is_unconditional())
    }

    /// Every condition on a device.
    pub fn conditions(&self) -> impl Iterator<Item = &Facts> {
        let of_exclusions = self.excluded.iter().flat_map(|entry| entry.unless.iter().chain([&entry.when]));
        self.known_failing.iter().map(|entry| &entry.when).chain(of_exclusions)
    }
}
