//! An argument or a variable's value, with gaps for what is known only when the test starts.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// No definition can hold this character, so it can fence a gap while arguments are being split.
const FENCE: char = '\0';

pub const DEVICE: &str = "DEVICE";
pub const ARCH: &str = "ARCH";
pub const OUTPUTS: &str = "OUTPUTS";
pub const COMPILED: &str = "COMPILED";
/// `$TEST_SRCDIR/$TEST_WORKSPACE`, for a test that does not start there.
pub const RUNFILES_HOME: &str = "RUNFILES_HOME";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Text {
    Plain(String),
    /// One of the names above, or a fixture's variable.
    Gap {
        variable: String,
    },
    Joined(Vec<Text>),
}

/// What fills the gaps.
pub type Variables = BTreeMap<String, String>;

/// What stands for a variable until [`Text::from_fenced`] reads it.
pub fn fenced(variable: &str) -> String {
    format!("{FENCE}{variable}{FENCE}")
}

/// `RULEGEN_FIXTURE_GOLDEN`, for the fixture `golden`.
pub fn fixture_variable(name: &str) -> String {
    format!(
        "RULEGEN_FIXTURE_{}",
        name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
    )
}

impl Text {
    pub fn from_fenced(text: String) -> Text {
        if !text.contains(FENCE) {
            return Text::Plain(text);
        }
        let part = |(at, part): (usize, &str)| match at % 2 {
            0 => (!part.is_empty()).then(|| Text::Plain(part.to_owned())),
            _ => Some(Text::Gap { variable: part.to_owned() }),
        };
        Text::Joined(text.split(FENCE).enumerate().filter_map(part).collect())
    }

    pub fn uses(&self, name: &str) -> bool {
        match self {
            Text::Plain(_) => false,
            Text::Gap { variable } => variable == name,
            Text::Joined(parts) => parts.iter().any(|part| part.uses(name)),
        }
    }

    pub fn fill<'a>(&'a self, variables: &'a Variables) -> Cow<'a, str> {
        match self {
            Text::Plain(text) => text.into(),
            Text::Gap { variable } => variables.get(variable).map_or("", String::as_str).into(),
            Text::Joined(parts) => parts.iter().map(|part| part.fill(variables)).collect::<String>().into(),
        }
    }
}

impl std::fmt::Display for Text {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Text::Plain(text) => f.write_str(text),
            Text::Gap { variable } => write!(f, "$({variable})"),
            Text::Joined(parts) => parts.iter().try_for_each(|part| part.fmt(f)),
        }
    }
}
