//! An argument or a variable's value, with gaps for what is known only when the test starts.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// No definition can hold this character, so it can fence a gap while arguments are being split.
const FENCE: char = '\0';

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Text {
    Plain(String),
    Gap { variable: Variable },
    Joined(Vec<Text>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Variable {
    Device,
    Arch,
    Outputs,
}

/// What fills the gaps.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Variables {
    pub device: String,
    pub arch: String,
    pub outputs: String,
}

pub const GAPS: [(&str, Variable); 3] =
    [("DEVICE", Variable::Device), ("ARCH", Variable::Arch), ("OUTPUTS", Variable::Outputs)];

/// What stands for the variable `name` until [`Text::from_fenced`] reads it.
pub fn fenced(name: &str) -> String {
    format!("{FENCE}{name}{FENCE}")
}

impl Text {
    pub fn from_fenced(text: String) -> Text {
        if !text.contains(FENCE) {
            return Text::Plain(text);
        }
        let part = |(at, part): (usize, &str)| match GAPS.iter().find(|(name, _)| *name == part) {
            Some((_, variable)) if at % 2 == 1 => Some(Text::Gap { variable: *variable }),
            _ => (!part.is_empty()).then(|| Text::Plain(part.to_owned())),
        };
        Text::Joined(text.split(FENCE).enumerate().filter_map(part).collect())
    }

    pub fn fill<'a>(&'a self, variables: &'a Variables) -> Cow<'a, str> {
        match self {
            Text::Plain(text) => text.into(),
            Text::Gap { variable: Variable::Device } => (&variables.device).into(),
            Text::Gap { variable: Variable::Arch } => (&variables.arch).into(),
            Text::Gap { variable: Variable::Outputs } => (&variables.outputs).into(),
            Text::Joined(parts) => parts.iter().map(|part| part.fill(variables)).collect::<String>().into(),
        }
    }
}
