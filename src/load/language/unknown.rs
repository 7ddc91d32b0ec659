//! A symbol from a missing repository, and whatever is made of it.
//!
//! It can be passed on. [`super::guards`] keeps it from deciding anything.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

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
        /// Whether an attribute or another call has got it, or something made of it.
        is_used: Arc<AtomicBool>,
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Value,
    /// In a list, it stands for any number of items.
    Items,
    /// What a call returned that was given nothing like a name. If that is dropped, the call was made to declare something.
    Result,
    /// It equals every other, so that one look into a dict shows whether any key is unknown.
    Probe,
}

shown!(Unknown, |this| format!("<{}>", this.origin));

impl Unknown {
    pub fn new(symbol: &str, origin: String) -> Unknown {
        Unknown {
            symbol: symbol.to_owned(),
            origin: origin.into(),
            role: Role::Value,
            is_used: Arc::default(),
        }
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
            let probe = heap.alloc(Unknown { role: Role::Probe, ..Unknown::new("", String::new()) });
            dict.get(probe).ok()??;
            return dict.keys().find_map(Unknown::from_value);
        }
        let mut inside = items(value).into_iter().flatten().filter_map(|item| Unknown::from_value(*item));
        Unknown::from_value(value).or_else(|| inside.find(|unknown| unknown.role == Role::Items))
    }

    /// The first one anywhere in `value`.
    pub fn within(value: Value<'_>) -> Option<&Unknown> {
        Unknown::search(value, DEEPEST, |_| true)
    }

    pub fn mark_used(value: Value<'_>) {
        Unknown::search(value, DEEPEST, |unknown| {
            unknown.is_used.store(true, Ordering::Relaxed);
            false
        });
    }

    fn search(value: Value<'_>, depth: usize, is_wanted: fn(&Unknown) -> bool) -> Option<&Unknown> {
        if value.unpack_str().is_some() || depth == 0 {
            return None;
        }
        let below = |value| Unknown::search(value, depth - 1, is_wanted);
        let among = |values: &[_]| values.iter().copied().find_map(below);
        Unknown::from_value(value)
            .filter(|unknown| is_wanted(unknown))
            .or_else(|| among(items(value)?))
            .or_else(|| DictRef::from_value(value)?.iter().find_map(|(key, value)| among(&[key, value])))
            .or_else(|| Struct::from_value(value)?.fields.values().copied().find_map(below))
            .or_else(|| among(&Sum::from_value(value)?.terms))
            .or_else(|| {
                Choice::from_value(value)
                    .and_then(|choice| among(&choice.conditions).or_else(|| among(&choice.values)))
            })
    }

    /// Notes in the package that a call of this may have declared targets, unless its result gets used.
    pub fn note_call(&self, name: Option<&str>, given: Option<&Given>, eval: &Evaluator) {
        let given = |key| given.and_then(|given| given.get(key));
        let is_manual =
            given("tags").and_then(items).into_iter().flatten().any(|tag| tag.unpack_str() == Some("manual"));
        let is_for_tests =
            ["flaky", "shard_count", "size", "timeout"].into_iter().any(|key| given(key).is_some());
        let Ok(mut package) = Context::of(eval).package() else { return };
        let stack = eval.call_stack();
        let place = stack.frames.iter().find_map(|frame| frame.location.as_ref());
        let place = place.map(|at| format!("{}:{}", at.filename(), at.resolve_span().begin.line + 1));
        let rule = self.symbol.rsplit('.').next().unwrap_or_default();
        let says_test = |text: &str| ["test", "tests", "suite"].iter().any(|end| text.ends_with(end));
        let is_library = rule.ends_with("library") || rule.ends_with("binary");
        let is_test = !is_manual
            && !is_library
            && (rule.split('_').any(says_test) || name.is_some_and(says_test) || is_for_tests);
        let call = UnloadedCall {
            symbol: self.symbol.clone(),
            place: place.unwrap_or_default(),
            origin: self.origin.clone(),
            is_test,
        };
        package.unloaded.push((name.map(str::to_owned), call, self.is_used.clone()));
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
        given
            .positional
            .iter()
            .chain(given.named.iter().map(|(_, value)| value))
            .for_each(|value| Unknown::mark_used(*value));
        self.is_used.store(true, Ordering::Relaxed);
        let result = Unknown { is_used: Arc::default(), ..self.clone() };
        let first = given.positional.first().and_then(|first| first.unpack_str());
        match given.get("name") {
            _ if mutates => {}
            // This one counts whatever becomes of the result.
            Some(name) => Unknown { is_used: Arc::default(), ..self.clone() }.note_call(
                name.unpack_str(),
                Some(&given),
                eval,
            ),
            None if first.is_some() => result.note_call(first, Some(&given), eval),
            None => return Ok(result.like(Role::Result, eval.heap())),
        }
        Ok(result.like(Role::Value, eval.heap()))
    }

    fn get_attr(&self, field: &str, heap: Heap<'v>) -> Option<Value<'v>> {
        Some(heap.alloc(Unknown {
            symbol: format!("{}.{field}", self.symbol),
            role: Role::Value,
            ..self.clone()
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
