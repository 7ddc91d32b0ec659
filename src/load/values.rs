//! Copies Starlark values into attribute values, sharing those that are equal, and back.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use starlark::values::Heap;
use starlark::values::dict::{AllocDict, DictRef};
use starlark::values::list::{AllocList, ListRef};
use starlark::values::tuple::TupleRef;

use super::language::{Choice, Depset, LabelValue, Sum, Unknown, label_text};
use crate::graph::{Select, Type, Value};
use crate::label::Label;

type Input<'v> = starlark::values::Value<'v>;

const DEEPEST: usize = 32;
/// No UTF-8 has this byte.
const END: u8 = 0xff;

/// The values of one package.
#[derive(Default)]
pub struct Values {
    /// By their type and the strings that each was made from, with [`END`] after each string.
    known: FxHashMap<Box<[u8]>, Value>,
    /// The last of those keys.
    key: Vec<u8>,
    texts: FxHashSet<Arc<str>>,
    depth: usize,
}

impl Values {
    /// Labels are read as in `package`, of a workspace that goes by the names `own`.
    pub fn convert(&mut self, kind: Type, input: Input, package: &str, own: &[String]) -> Result<Value> {
        if let Some(value) = self.selected(kind, input, package, own)? {
            return Ok(value);
        }
        self.plain(kind, input, package, own)
            .or_else(|error| unknown(kind, input, package, own)?.ok_or(error))
    }

    /// The value, if it is a `select` or a sum with one.
    fn selected(&mut self, kind: Type, input: Input, package: &str, own: &[String]) -> Result<Option<Value>> {
        if let Some(sum) = Sum::from_value(input) {
            let terms = sum
                .terms
                .iter()
                .map(|term| self.convert(kind, *term, package, own))
                .collect::<Result<Arc<[_]>>>()?;
            return Ok(Some(if let [only] = &*terms { only.clone() } else { Value::Sum(terms) }));
        } else if let Some(choice) = Choice::from_value(input) {
            Unknown::mark_used(input);
            if let Some(condition) =
                choice.conditions.iter().find_map(|condition| Unknown::from_value(*condition))
            {
                return Ok(Some(Value::Unknown(condition.origin.clone())));
            }
            let branch = |(condition, value): (&Input, &Input)| {
                let value =
                    if value.is_none() { Value::None } else { self.convert(kind, *value, package, own)? };
                Ok((Label::parse(string(*condition)?, package, own)?, value))
            };
            let branches = choice.conditions.iter().zip(&choice.values).map(branch).collect::<Result<_>>()?;
            return Ok(Some(Value::Select(Arc::new(Select {
                branches,
                no_match_error: choice.no_match_error.clone(),
            }))));
        }
        Ok(None)
    }

    fn any(&mut self, input: Input, package: &str, own: &[String]) -> Result<Value> {
        // Values that hold themselves have no end.
        if self.depth == DEEPEST {
            bail!("it is nested more than {DEEPEST} deep");
        }
        self.depth += 1;
        let mut inner = |value| self.convert(Type::Any, value, package, own);
        let value = match input.get_type() {
            "NoneType" => Ok(Value::None),
            "bool" => Ok(Value::Bool(input.to_bool())),
            "int" => self.plain(Type::Int, input, package, own),
            "string" => self.plain(Type::Text, input, package, own),
            _ => match (LabelValue::from_value(input), DictRef::from_value(input), items(input)) {
                (Some(value), ..) => Ok(Value::Labels([value.label.clone()].into())),
                (_, Some(dict), _) => dict
                    .iter()
                    .map(|(key, value)| Ok((inner(key)?, inner(value)?)))
                    .collect::<Result<_>>()
                    .map(Value::Map),
                (.., Some(items)) => items.iter().copied().map(inner).collect::<Result<_>>().map(Value::List),
                _ => Err(anyhow!("an attribute cannot hold the {} {}", input.get_type(), brief(input))),
            },
        };
        self.depth -= 1;
        value
    }

    fn plain(&mut self, kind: Type, input: Input, package: &str, workspace: &[String]) -> Result<Value> {
        let wrong = |wanted| anyhow!("expected {wanted}, got the {} {}", input.get_type(), brief(input));
        let key = &mut self.key;
        key.clear();
        key.push(kind as u8);
        let mut add = |text: &str| {
            key.extend_from_slice(text.as_bytes());
            key.push(END);
        };
        match kind {
            Type::Bool => {
                let number = input.unpack_i32().filter(|n| (0..=1).contains(n)).map(|n| n == 1);
                return input.unpack_bool().or(number).map(Value::Bool).ok_or_else(|| wrong("True or False"));
            }
            Type::Int => return input.unpack_i32().map(Value::Int).ok_or_else(|| wrong("a whole number")),
            Type::Any => return self.any(input, package, workspace),
            Type::ByLabel => {
                let entry = |(key, value)| {
                    Ok((
                        self.convert(Type::Label, key, package, workspace)?,
                        self.convert(Type::Any, value, package, workspace)?,
                    ))
                };
                let dict = DictRef::from_value(input).ok_or_else(|| wrong("a dict"))?;
                return dict.iter().map(entry).collect::<Result<_>>().map(Value::Map);
            }
            Type::TextOrInt if input.get_type() == "int" => add(&input.to_str()),
            Type::Text | Type::TextOrInt => add(input.unpack_str().ok_or_else(|| wrong("a string"))?),
            Type::Label | Type::Output => add(label_text(input).ok_or_else(|| wrong("a label"))?),
            Type::Json => add(&input.to_json()?),
            Type::Dict => {
                let dict = DictRef::from_value(input).ok_or_else(|| wrong("a dict of strings"))?;
                dict.iter()
                    .flat_map(|(key, value)| [key, value])
                    .try_for_each(|item| string(item).map(&mut add))?
            }
            Type::Texts | Type::Labels | Type::Outputs => {
                let items = items(input).ok_or_else(|| wrong("a list"))?;
                items.iter().try_for_each(|item| string(*item).map(&mut add))?
            }
        }
        self.known.get(&*self.key).cloned().map_or_else(|| self.of_key(kind, package, workspace), Ok)
    }

    fn of_key(&mut self, kind: Type, package: &str, workspace: &[String]) -> Result<Value> {
        let strings = self.key[1..]
            .split_inclusive(|byte| *byte == END)
            .map(|text| str::from_utf8(&text[..text.len() - 1]));
        let strings: Vec<&str> = strings.collect::<Result<_, _>>()?;
        if let Some(text) = strings.iter().find(|text| text.contains('\0')) {
            bail!("{text:?} holds a NUL character, which no program can be given");
        }
        let mut shared = |text: &str| {
            self.texts.get(text).cloned().unwrap_or_else(|| {
                let text = Arc::<str>::from(text);
                self.texts.insert(text.clone());
                text
            })
        };
        let value = match kind {
            Type::Label | Type::Labels | Type::Output | Type::Outputs => {
                Value::Labels(labels(&strings, package, workspace)?)
            }
            Type::Texts => Value::Texts(strings.into_iter().map(shared).collect()),
            Type::Dict => {
                Value::Dict(strings.chunks(2).map(|pair| (shared(pair[0]), shared(pair[1]))).collect())
            }
            _ => Value::Text(strings[0].into()),
        };
        self.known.insert(self.key[..].into(), value.clone());
        Ok(value)
    }
}

/// The value, if something in it is unknown.
fn unknown(kind: Type, input: Input, package: &str, own: &[String]) -> Result<Option<Value>> {
    Unknown::mark_used(input);
    let Some(first) = Unknown::within(input) else { return Ok(None) };
    let Some(items) = items(input).filter(|_| kind == Type::Labels) else {
        return Ok(Some(Value::Unknown(first.origin.clone())));
    };
    let known: Vec<&str> = items
        .iter()
        .filter(|item| Unknown::from_value(**item).is_none())
        .copied()
        .map(string)
        .collect::<Result<_>>()?;
    Ok(Some(Value::Sum(
        [Value::Labels(labels(&known, package, own)?), Value::Unknown(first.origin.clone())].into(),
    )))
}

fn labels(texts: &[&str], package: &str, workspace: &[String]) -> Result<Arc<[Label]>> {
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
        .or_else(|| Some(&Depset::from_value(input)?.items))
}

/// The value of an attribute of the type `kind`, with its labels as `label` gives them.
pub fn to_starlark<'v>(
    value: &Value,
    kind: Type,
    label: &dyn Fn(&Label) -> Input<'v>,
    heap: Heap<'v>,
) -> Input<'v> {
    let inner = |value| to_starlark(value, kind, label, heap);
    match value {
        Value::None => Input::new_none(),
        Value::Bool(truth) => Input::new_bool(*truth),
        Value::Int(number) => heap.alloc(*number),
        Value::Text(text) => heap.alloc(&**text),
        Value::Texts(texts) => heap.alloc(AllocList(texts.iter().map(|text| &**text))),
        Value::Dict(entries) => heap.alloc(AllocDict(entries.iter().map(|(key, value)| (&**key, &**value)))),
        Value::Labels(labels) if kind.is_list() => {
            heap.alloc(AllocList(labels.iter().map(label).collect::<Vec<_>>()))
        }
        Value::Labels(labels) => labels.first().map_or_else(Input::new_none, label),
        Value::List(values) => heap.alloc(AllocList(values.iter().map(inner).collect::<Vec<_>>())),
        Value::Map(entries) => {
            heap.alloc(AllocDict(entries.iter().map(|(key, value)| (inner(key), inner(value)))))
        }
        Value::Sum(terms) => Sum::of(terms.iter().map(inner), heap),
        Value::Select(select) => {
            let branches = select.branches.iter().map(|(condition, value)| (label(condition), inner(value)));
            Sum::select(branches, &select.no_match_error, heap)
        }
        Value::Unknown(origin) => heap.alloc(Unknown::new("an attribute", origin.to_string())),
    }
}

fn string(input: Input<'_>) -> Result<&str> {
    label_text(input)
        .ok_or_else(|| anyhow!("expected strings, got the {} {}", input.get_type(), brief(input)))
}

fn brief(input: Input) -> String {
    input.to_repr().chars().take(80).collect()
}
