//! Why a test that is well defined does not run.

use std::fmt;

use serde::{Deserialize, Serialize};

/// It travels as an error, up to the test that it stops. Other tests still run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    /// `target_compatible_with` rules this machine out, so the test is skipped.
    Incompatible(String),
    /// rulegen has not been told something, so the test is an error. The text says what to declare.
    Undeclared(String),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Obstacle::Incompatible(reason) | Obstacle::Undeclared(reason)) = self;
        f.write_str(reason)
    }
}

impl std::error::Error for Obstacle {}
