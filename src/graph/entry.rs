//! An entry of a suite's `exclude`, `include`, `known_failing`, `overrides` or `checks`, with what it matches.

use std::fmt;

use crate::device::Facts;
use crate::label::Label;

/// Only `explain` and `audit` have these noted.
#[derive(Debug)]
pub struct Entry {
    pub suite: Label,
    pub section: String,
    /// Its line in the expectations file, or else the attribute that holds it.
    pub origin: String,
    pub text: String,
    /// Those that it matches if their device has the facts `device`.
    pub tests: Vec<Label>,
    pub device: Facts,
    /// Whether it could match more in a run that picks other backends.
    pub is_open: bool,
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Entry { suite, section, origin, text, .. } = self;
        write!(f, "{section} of {suite}: {text}")?;
        if origin != section { write!(f, " (from {origin})") } else { Ok(()) }
    }
}
