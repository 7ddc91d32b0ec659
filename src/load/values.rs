//! Copies Starlark values into attribute values, sharing those that are equal.

use std::hash::BuildHasher;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use starlark::values::dict::DictRef;
use starlark::values::list::ListRef;
use starlark::values::tuple::TupleRef;

use super::label_value::label_text;
use crate::graph::{Texts, Type, Value};
use crate::label::Label;

type Input<'v> = starlark::values::Value<'v>;

/// The values of one package.
#[derive(Default)]
pub struct Values {
    /// By the hash of the strings that each was made from, which are kept to tell a collision.
    known: FxHashMap<u64, (Type, Texts, Value)>,
}

impl Values {
    pub fn convert(&mut self, kind: Type, input: Input, package: &str, workspace: &str) -> Result<Value> {
        let wrong = |wanted| anyhow!("expected {wanted}, got the {} {}", input.get_type(), brief(input));
        let owned;
        let strings: Vec<&str> = match kind {
            Type::Bool => {
                let number = input.unpack_i32().filter(|n| (0..=1).contains(n)).map(|n| n == 1);
                return input.unpack_bool().or(number).map(Value::Bool).ok_or_else(|| wrong("True or False"));
            }
            Type::Int => {
                let number = input.unpack_i32().and_then(|number| number.try_into().ok());
                return number.map(Value::Int).ok_or_else(|| wrong("a whole number, 0 or more"));
            }
            Type::TextOrInt if input.get_type() == "int" => {
                owned = input.to_str();
                vec![&owned]
            }
            Type::Text | Type::TextOrInt => vec![input.unpack_str().ok_or_else(|| wrong("a string"))?],
            Type::Label => vec![label_text(input).ok_or_else(|| wrong("a label"))?],
            Type::Json => {
                owned = input.to_json()?;
                vec![&owned]
            }
            Type::Dict => {
                let dict = DictRef::from_value(input).ok_or_else(|| wrong("a dict of strings"))?;
                dict.iter().flat_map(|(key, value)| [key, value]).map(string).collect::<Result<_>>()?
            }
            Type::Texts | Type::Labels | Type::Outputs => {
                let items = items(input).ok_or_else(|| wrong("a list"))?;
                items.iter().copied().map(string).collect::<Result<_>>()?
            }
        };
        let hash = FxBuildHasher.hash_one((kind, &strings));
        if let Some((known_kind, source, value)) = self.known.get(&hash)
            && *known_kind == kind
            && source.iter().map(|text| &**text).eq(strings.iter().copied())
        {
            return Ok(value.clone());
        }
        if let Some(text) = strings.iter().find(|text| text.contains('\0')) {
            bail!("{text:?} holds a NUL character, which no program can be given");
        }
        let source: Texts = strings.iter().copied().map(Arc::from).collect();
        let value = match kind {
            Type::Label | Type::Labels | Type::Outputs => {
                Value::Labels(labels(&strings, package, workspace)?)
            }
            Type::Texts => Value::Texts(source.clone()),
            Type::Dict => Value::Dict(source.chunks(2).map(|p| (p[0].clone(), p[1].clone())).collect()),
            _ => Value::Text(source[0].clone()),
        };
        self.known.insert(hash, (kind, source, value.clone()));
        Ok(value)
    }
}

fn labels(texts: &[&str], package: &str, workspace: &str) -> Result<Arc<[Label]>> {
    let labels: Arc<[Label]> =
        texts.iter().map(|text| Label::parse(text, package, workspace)).collect::<Result<_>>()?;
    let mut seen = FxHashSet::with_capacity_and_hasher(labels.len(), FxBuildHasher);
    if let Some(twice) = labels.iter().find(|label| !seen.insert(*label)) {
        bail!("{twice} is listed twice");
    }
    drop(seen);
    Ok(labels)
}

pub fn items<'v>(input: Input<'v>) -> Option<&'v [Input<'v>]> {
    let list = ListRef::from_value(input).map(ListRef::content);
    list.or_else(|| TupleRef::from_value(input).map(TupleRef::content))
}

fn string(input: Input<'_>) -> Result<&str> {
    label_text(input)
        .ok_or_else(|| anyhow!("expected strings, got the {} {}", input.get_type(), brief(input)))
}

fn brief(input: Input) -> String {
    input.to_repr().chars().take(80).collect()
}
