//! Bazel's runfiles libraries, which rulegen has its own of.

use serde::{Deserialize, Serialize};

use crate::label::Label;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunfilesLibrary {
    Bash,
    BazelsPython,
    RulesPython,
}

impl RunfilesLibrary {
    pub fn of(label: &Label) -> Option<RunfilesLibrary> {
        match label.as_str().strip_suffix("/runfiles:runfiles")? {
            "@bazel_tools//tools/bash" | "@rules_shell//shell" => Some(RunfilesLibrary::Bash),
            "@bazel_tools//tools/python" => Some(RunfilesLibrary::BazelsPython),
            "@rules_python//python" => Some(RunfilesLibrary::RulesPython),
            _ => None,
        }
    }

    /// Where programs look for it, from the root of their runfiles.
    pub fn folder(self) -> &'static str {
        [
            "bazel_tools/tools/bash/runfiles",
            "bazel_tools/tools/python/runfiles",
            "rules_python/python/runfiles",
        ][self as usize]
    }
}
