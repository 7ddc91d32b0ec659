//! Bazel's four test sizes and the four timeouts that go with them.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::suggest;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Size {
    Small,
    #[default]
    Medium,
    Large,
    Enormous,
}

const ALL: [Size; 4] = [Size::Small, Size::Medium, Size::Large, Size::Enormous];
const NAMES: [&str; 4] = ["small", "medium", "large", "enormous"];
const TIMEOUT_WORDS: [&str; 4] = ["short", "moderate", "long", "eternal"];
const TIMEOUTS_S: [u32; 4] = [60, 300, 900, 3600];

impl Size {
    pub fn parse(name: &str) -> Result<Size> {
        find("size", name, NAMES)
    }

    /// The size whose timeout is called `word`.
    pub fn of_timeout_word(word: &str) -> Result<Size> {
        find("timeout", word, TIMEOUT_WORDS)
    }

    /// The smallest size whose timeout is at least `seconds`, or else the largest.
    pub fn of_timeout(seconds: u32) -> Size {
        ALL.into_iter().find(|size| size.timeout_s() >= seconds).unwrap_or(Size::Enormous)
    }

    pub fn name(self) -> &'static str {
        NAMES[self as usize]
    }

    pub fn timeout_s(self) -> u32 {
        TIMEOUTS_S[self as usize]
    }
}

fn find(what: &str, name: &str, names: [&str; 4]) -> Result<Size> {
    let at = names.iter().position(|known| *known == name);
    at.map(|at| ALL[at]).ok_or_else(|| suggest::unknown(what, name, names))
}
