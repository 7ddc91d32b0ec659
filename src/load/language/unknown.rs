//! A symbol from a missing repository, and whatever is made of it.
//!
//! It can be passed on. [`super::guards`] keeps it from deciding anything.

use std::sync::Arc;

use anyhow::anyhow;
use starlark::collections::StarlarkHasher;
use starlark::eval::{Arguments, Evaluator};
use starlark::values::dict::DictRef;
use starlark::values::{Heap, StarlarkValue, Value, starlark_value};

use super::{Choice, Given, Struct, Sum};
use crate::graph::UnloadedCall;
use crate::load::context::Context;
use crate::load::values::items;

/// A call of one of these changes a list or a dict, and declares nothing.
const MUTATORS: [&str; 8] = ["append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"];

/// Deeper than any attribute, and shallow enough for a list that holds itself.
const DEEPEST: usize = 12;

simple! {
    Unknown {
        symbol: String,
        /// Names the load, and says how to supply its repository.
        origin: Arc<str>,
        role: Role,
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Value,
    /// In a list, it stands for any number of items.
    Items,
    /// What a call with no `name` returned. If that is dropped, the call was made to declare something.
    Result,
    /// It equals every other, so that one look into a dict shows whether any key is unknown.
    Probe,
}

shown!(Unknown, |this| format!("<{}>", this.origin));

impl Unknown {
    pub fn new(symbol: &str, origin: String) -> Unknown {
        Unknown { symbol: symbol.to_owned(), origin: origin.into(), role: Role::Value }
    }

    pub fn like<'v>(&self, role: Role, heap: Heap<'v>) -> Value<'v> {
        heap.alloc(Unknown { role, ..self.clone() })
    }

    /// The error for letting it decide `what`.
    pub fn refusal(&self, what: &str) -> anyhow::Error {
        anyhow!("{what} cannot be known: {}", self.origin)
    }

    /// What keeps the length of `value` from being known.
    pub fn in_length<'v>(value: Value<'v>, heap: Heap<'v>) -> Option<&'v Unknown> {
        if let Some(dict) = DictRef::from_value(value) {
            let probe =
                heap.alloc(Unknown { symbol: String::new(), origin: Arc::default(), role: Role::Probe });
            dict.get(probe).ok()??;
            return dict.keys().find_map(Unknown::from_value);
        }
        let mut inside = items(value).into_iter().flatten().filter_map(|item| Unknown::from_value(*item));
        Unknown::from_value(value).or_else(|| inside.find(|unknown| unknown.role == Role::Items))
    }

    /// The first one anywhere in `value`.
    pub fn within(value: Value<'_>) -> Option<&Unknown> {
        Unknown::search(value, DEEPEST)
    }

    fn search(value: Value<'_>, depth: usize) -> Option<&Unknown> {
        if value.unpack_str().is_some() || depth == 0 {
            return None;
        }
        let below = |value| Unknown::search(value, depth - 1);
        let among = |values: &[_]| values.iter().copied().find_map(below);
        Unknown::from_value(value)
            .or_else(|| among(items(value)?))
            .or_else(|| DictRef::from_value(value)?.iter().find_map(|(key, value)| among(&[key, value])))
            .or_else(|| Struct::from_value(value)?.fields.values().copied().find_map(below))
            .or_else(|| among(&Sum::from_value(value)?.terms))
            .or_else(|| {
                Choice::from_value(value)
                    .and_then(|choice| among(&choice.conditions).or_else(|| among(&choice.values)))
            })
    }

    /// Notes in the package that a call of this may have declared targets.
    pub fn note_call(&self, name: Option<&str>, is_manual: bool, eval: &Evaluator) {
        let Ok(mut package) = Context::of(eval).package() else { return };
        let stack = eval.call_stack();
        let place = stack.frames.iter().find_map(|frame| frame.location.as_ref());
        let place = place.map(|at| format!("{}:{}", at.filename(), at.resolve_span().begin.line + 1));
        let rule = self.symbol.rsplit('.').next().unwrap_or_default();
        let says_test = |text: &str| ["test", "tests", "suite"].iter().any(|end| text.ends_with(end));
        let is_library = rule.ends_with("library") || rule.ends_with("binary");
        let is_test =
            !is_manual && !is_library && (rule.split('_').any(says_test) || name.is_some_and(says_test));
        let call = UnloadedCall {
            symbol: self.symbol.clone(),
            place: place.unwrap_or_default(),
            origin: self.origin.clone(),
            is_test,
        };
        package.unloaded.push((name.map(str::to_owned), call));
    }
}

#[starlark_value(type = "symbol of a missing repository")]
impl<'v> StarlarkValue<'v> for Unknown {
    fn invoke(
        &self,
        _: Value<'v>,
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        let given = Given::of(args, eval)?;
        let mutates = self.symbol.rsplit_once('.').is_some_and(|(_, method)| MUTATORS.contains(&method));
        let Some(name) = given.get("name").filter(|_| !mutates) else {
            return Ok(self.like(if mutates { Role::Value } else { Role::Result }, eval.heap()));
        };
        let tags = given.get("tags").and_then(items).unwrap_or_default();
        self.note_call(name.unpack_str(), tags.iter().any(|tag| tag.unpack_str() == Some("manual")), eval);
        Ok(self.like(Role::Value, eval.heap()))
    }

    fn get_attr(&self, field: &str, heap: Heap<'v>) -> Option<Value<'v>> {
        Some(heap.alloc(Unknown {
            symbol: format!("{}.{field}", self.symbol),
            origin: self.origin.clone(),
            role: Role::Value,
        }))
    }

    fn at(&self, _: Value<'v>, heap: Heap<'v>) -> starlark::Result<Value<'v>> {
        Ok(self.like(Role::Value, heap))
    }

    fn slice(
        &self,
        _: Option<Value<'v>>,
        _: Option<Value<'v>>,
        _: Option<Value<'v>>,
        heap: Heap<'v>,
    ) -> starlark::Result<Value<'v>> {
        Ok(self.like(Role::Value, heap))
    }

    fn set_at(&self, _: Value<'v>, _: Value<'v>) -> starlark::Result<()> {
        Ok(())
    }

    fn iterate_collect(&self, heap: Heap<'v>) -> starlark::Result<Vec<Value<'v>>> {
        Ok(vec![self.like(Role::Items, heap)])
    }

    fn length(&self) -> starlark::Result<i32> {
        Err(self.refusal("the number of items").into())
    }

    fn add(&self, _: Value<'v>, heap: Heap<'v>) -> Option<starlark::Result<Value<'v>>> {
        Some(Ok(self.like(Role::Value, heap)))
    }

    /// Only `+=` comes here. A list is left to extend itself, so that its other holders see the change.
    fn radd(&self, left: Value<'v>, heap: Heap<'v>) -> Option<starlark::Result<Value<'v>>> {
        (left.get_type() != "list").then(|| Ok(self.like(Role::Value, heap)))
    }

    fn bit_or(&self, _: Value<'v>, heap: Heap<'v>) -> starlark::Result<Value<'v>> {
        Ok(self.like(Role::Value, heap))
    }

    fn equals(&self, other: Value<'v>) -> starlark::Result<bool> {
        Ok(Unknown::from_value(other).is_some_and(|other| [self.role, other.role].contains(&Role::Probe)))
    }

    fn write_hash(&self, _: &mut StarlarkHasher) -> starlark::Result<()> {
        Ok(())
    }
}
