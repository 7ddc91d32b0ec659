//! One rule or file, with its attributes as they were written.

use std::sync::Arc;

use super::{Attr, Kind, TargetError};
use crate::device::Needs;
use crate::label::Label;
use crate::spec::{Expectations, Size};

pub type Texts = Arc<[Arc<str>]>;
pub type Dict = Arc<[(Arc<str>, Arc<str>)]>;

/// Equal values of one package share their memory, so the tests of a suite cost little each.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Bool(bool),
    Int(u32),
    Text(Arc<str>),
    Texts(Texts),
    Dict(Dict),
    Labels(Arc<[Label]>),
}

#[derive(Debug)]
pub struct Target {
    pub label: Label,
    pub kind: Kind,
    pub attrs: Box<[(Attr, Value)]>,
    /// What a test's tags and attributes ask of devices, if they say anything.
    pub needs: Option<Arc<Needs>>,
    /// From its attributes and from the expectations file.
    pub expect: Option<Arc<Expectations>>,
}

impl Target {
    pub fn get(&self, attr: Attr) -> Option<&Value> {
        self.attrs.iter().find(|(name, _)| *name == attr).map(|(_, value)| value)
    }

    pub fn is(&self, attr: Attr) -> bool {
        self.get(attr) == Some(&Value::Bool(true))
    }

    pub fn int(&self, attr: Attr) -> Option<u32> {
        if let Value::Int(number) = self.get(attr)? { Some(*number) } else { None }
    }

    pub fn text(&self, attr: Attr) -> Option<&str> {
        if let Value::Text(text) = self.get(attr)? { Some(text) } else { None }
    }

    pub fn texts(&self, attr: Attr) -> &[Arc<str>] {
        if let Some(Value::Texts(texts)) = self.get(attr) { texts } else { &[] }
    }

    pub fn dict(&self, attr: Attr) -> &[(Arc<str>, Arc<str>)] {
        if let Some(Value::Dict(dict)) = self.get(attr) { dict } else { &[] }
    }

    pub fn labels(&self, attr: Attr) -> &[Label] {
        if let Some(Value::Labels(labels)) = self.get(attr) { labels } else { &[] }
    }

    /// Every label that this target depends on, with the attribute that holds it.
    pub fn references(&self) -> impl Iterator<Item = (Attr, &Label)> {
        self.attrs.iter().flat_map(|(attr, value)| {
            let labels = match value {
                // `main` only points at one of `srcs`.
                Value::Labels(labels) if !matches!(attr, Attr::Outs | Attr::Main) => &**labels,
                _ => &[],
            };
            labels.iter().map(|label| (*attr, label))
        })
    }

    pub fn tags(&self) -> &[Arc<str>] {
        self.texts(Attr::Tags)
    }

    pub fn is_manual(&self) -> bool {
        self.tags().iter().any(|tag| &**tag == "manual")
    }

    pub fn size(&self) -> Size {
        self.text(Attr::Size).and_then(|size| Size::parse(size).ok()).unwrap_or_default()
    }

    /// A timeout that is given in seconds, which Bazel has no way to state.
    pub fn exact_timeout_s(&self) -> Option<u32> {
        self.text(Attr::Timeout)?.parse().ok()
    }

    pub fn timeout_s(&self) -> u32 {
        let word = || self.text(Attr::Timeout).and_then(|word| Size::of_timeout_word(word).ok());
        self.exact_timeout_s().unwrap_or_else(|| word().unwrap_or(self.size()).timeout_s())
    }

    /// A macro that does not set `backend` shows it in the test's arguments or its driver tag.
    pub fn backend(&self) -> Option<&str> {
        let after = |attr, prefix| self.texts(attr).iter().find_map(|text| text.strip_prefix(prefix));
        let named = |driver| after(Attr::Args, "--target_backends=").unwrap_or(driver);
        self.text(Attr::Backend).or_else(|| after(Attr::Tags, "driver=").map(named))
    }

    /// The file or target that a test runs.
    pub fn source(&self) -> Option<&Label> {
        self.labels(Attr::Main).first().or(self.labels(Attr::Srcs).first())
    }

    pub fn error(&self, message: impl Into<String>) -> TargetError {
        TargetError { label: self.label.clone(), message: message.into() }
    }
}
