//! Keeps or drops tests by tag, size and backend.

use std::sync::Arc;

use regex::Regex;

use super::Size;
use crate::label::Label;

/// Names to look for, and names after a `-` to avoid.
#[derive(Clone, Debug, Default)]
pub struct Signed {
    pub wanted: Vec<String>,
    pub unwanted: Vec<String>,
}

impl Signed {
    pub fn new<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> Signed {
        let mut signed = Signed::default();
        for name in names {
            let name = name.as_ref();
            match name.strip_prefix('-') {
                Some(name) => signed.unwanted.push(name.to_owned()),
                // To Bazel, a bare `manual` is never something to look for.
                None if name.is_empty() || name == "manual" => {}
                None => signed.wanted.push(name.strip_prefix('+').unwrap_or(name).to_owned()),
            }
        }
        signed
    }

    /// The command line's rule: any one wanted name is enough.
    pub fn admits_any(&self, has: impl Fn(&str) -> bool) -> bool {
        (self.wanted.is_empty() || self.wanted.iter().any(|name| has(name)))
            && !self.unwanted.iter().any(|name| has(name))
    }

    /// A `test_suite`'s rule: every wanted name must be there.
    pub fn admits_all(&self, has: impl Fn(&str) -> bool) -> bool {
        self.wanted.iter().all(|name| has(name)) && !self.unwanted.iter().any(|name| has(name))
    }
}

/// To a filter, a test's size is one more tag.
pub fn has_tag(tags: &[Arc<str>], size: Size, name: &str) -> bool {
    size.name() == name || tags.iter().any(|tag| &**tag == name)
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// A test must pass each of these: the command line's, and its lane's.
    pub tags: Vec<Signed>,
    pub sizes: Signed,
    /// A test that has no backend is not affected.
    pub backends: Vec<String>,
    /// To be found in the label.
    pub name: Option<Regex>,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        let is_open = |signed: &Signed| signed.wanted.is_empty() && signed.unwanted.is_empty();
        self.tags.iter().chain([&self.sizes]).all(is_open) && self.backends.is_empty() && self.name.is_none()
    }

    pub fn admits<'a>(
        &self,
        label: &Label,
        tags: &[Arc<str>],
        size: Size,
        backend: impl FnOnce() -> Option<&'a str>,
    ) -> bool {
        self.tags.iter().all(|filter| filter.admits_any(|name| has_tag(tags, size, name)))
            && self.name.as_ref().is_none_or(|name| name.is_match(label.as_str()))
            && self.sizes.admits_any(|name| size.name() == name)
            && (self.backends.is_empty()
                || backend().is_none_or(|name| self.backends.iter().any(|wanted| wanted == name)))
    }
}
