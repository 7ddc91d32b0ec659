//! The value of an attribute.

use std::sync::Arc;

use crate::label::Label;

pub type Texts = Arc<[Arc<str>]>;

/// Equal values of one package share their memory, so the tests of a suite cost little each.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    None,
    Bool(bool),
    Int(i32),
    Text(Arc<str>),
    Texts(Texts),
    Dict(Arc<[(Arc<str>, Arc<str>)]>),
    Labels(Arc<[Label]>),
    List(Arc<[Value]>),
    Map(Arc<[(Value, Value)]>),
    /// Lists, strings or dicts that are joined once all of them are known.
    Sum(Arc<[Value]>),
    Select(Arc<Select>),
    /// What only a missing repository could say. The text names the load, and how to supply it.
    Unknown(Arc<str>),
}

#[derive(Debug, PartialEq)]
pub struct Select {
    pub branches: Vec<(Label, Value)>,
    pub no_match_error: String,
}

impl Value {
    /// Whether it has to be resolved before it can be read.
    pub fn is_deferred(&self) -> bool {
        matches!(self, Value::Sum(_) | Value::Select(_) | Value::Unknown(_))
    }

    /// The origin of the first part that is unknown, outside of any `select`.
    pub fn unknown(&self) -> Option<&Arc<str>> {
        match self {
            Value::Unknown(origin) => Some(origin),
            Value::Sum(terms) => terms.iter().find_map(Value::unknown),
            _ => None,
        }
    }

    pub fn collect_labels<'a>(&'a self, found: &mut Vec<&'a Label>) {
        match self {
            Value::Labels(labels) => found.extend(labels.iter()),
            Value::Sum(values) | Value::List(values) => {
                values.iter().for_each(|value| value.collect_labels(found))
            }
            Value::Map(entries) => entries
                .iter()
                .flat_map(|(key, value)| [key, value])
                .for_each(|value| value.collect_labels(found)),
            Value::Select(select) => {
                for (condition, value) in &select.branches {
                    found.extend(Some(condition).filter(|condition| condition.as_str() != Select::DEFAULT));
                    value.collect_labels(found);
                }
            }
            _ => {}
        }
    }

    /// `self + other`, of two plain values of one attribute. No label stands twice in the result.
    pub fn joined(self, other: Value) -> Value {
        fn both<T: Clone>(first: &[T], second: &[T]) -> Arc<[T]> {
            first.iter().chain(second).cloned().collect()
        }
        match (self, other) {
            (Value::Text(first), Value::Text(second)) => Value::Text([first, second].concat().into()),
            (Value::Texts(first), Value::Texts(second)) => Value::Texts(both(&first, &second)),
            (Value::List(first), Value::List(second)) => Value::List(both(&first, &second)),
            (Value::Dict(first), Value::Dict(second)) => Value::Dict(both(&first, &second)),
            (Value::Map(first), Value::Map(second)) => Value::Map(both(&first, &second)),
            (Value::Labels(first), Value::Labels(second)) => {
                let mut seen = rustc_hash::FxHashSet::default();
                Value::Labels(
                    first.iter().chain(second.iter()).filter(|label| seen.insert(*label)).cloned().collect(),
                )
            }
            (value, Value::None) | (_, value) => value,
        }
    }

    /// A text, a number or a truth value as Bazel spells it on a command line.
    pub fn word(&self) -> Option<String> {
        match self {
            Value::Text(text) => Some(text.to_string()),
            Value::Int(number) => Some(number.to_string()),
            Value::Bool(truth) => Some(truth.to_string()),
            Value::Labels(labels) => labels.first().map(Label::to_string),
            _ => None,
        }
    }
}

impl Select {
    pub const DEFAULT: &str = "//conditions:default";
}
