//! Keeps a symbol from a missing repository from deciding anything in silence.
//!
//! The crate would take it as true, as unequal to any string and as no list. So where one has been
//! loaded, [`super::syntax`] sends branches, loops and operators through these hooks, and the
//! built-in functions are guarded. What depends on an unknown value is then unknown or an error.

use std::cmp::Ordering;

use starlark::environment::{Globals, GlobalsBuilder};
use starlark::eval::{Arguments, Evaluator};
use starlark::starlark_module;
use starlark::values::dict::DictRef;
use starlark::values::list::{AllocList, ListRef};
use starlark::values::none::NoneType;
use starlark::values::{FrozenValue, Heap, StarlarkValue, Value, starlark_value};

use super::syntax::{OPERATORS, operator_hook};
use super::unknown::Role;
use super::{Given, Sum, Unknown};
use crate::load::context::Context;
use crate::load::values::items;

/// How much of its arguments a built-in function looks at.
#[derive(Clone, Copy, Debug)]
pub enum Sight {
    Type,
    Length,
    Content,
}

simple! { Guard { function: FrozenValue, sight: Sight, } }
simple! { Operator { sign: &'static str, } }

shown!(Guard, |this| this.function.to_value().to_repr());
shown!(Operator, |this| this.sign);

/// The same names, with those functions guarded whose result an unknown argument would falsify.
pub fn guarded(plain: &'static Globals) -> Globals {
    let mut builder = GlobalsBuilder::new();
    for (name, function) in plain.iter() {
        let sight = match name {
            "dict" | "dir" | "getattr" | "hasattr" | "type" => Sight::Type,
            "bool" | "enumerate" | "len" | "reversed" | "zip" => Sight::Length,
            "abs" | "all" | "any" | "float" | "hash" | "int" | "max" | "min" | "range" | "repr" | "set"
            | "sorted" | "str" => Sight::Content,
            _ => {
                builder.set(name, function);
                continue;
            }
        };
        builder.set(name, Guard { function, sight });
    }
    builder.build()
}

#[starlark_value(type = "function")]
impl<'v> StarlarkValue<'v> for Guard {
    fn invoke(
        &self,
        _: Value<'v>,
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        let (given, heap) = (Given::of(args, eval)?, eval.heap());
        let mut positional = given.positional.iter().copied();
        let unknown = match self.sight {
            // The third is the default of `getattr`.
            Sight::Type => positional.take(2).find_map(Unknown::from_value),
            Sight::Length => positional.find_map(|value| Unknown::in_length(value, heap)),
            Sight::Content => {
                positional.chain(given.named.iter().map(|(_, value)| *value)).find_map(Unknown::within)
            }
        };
        match unknown {
            Some(unknown) => Ok(unknown.like(Role::Value, heap)),
            None => given.call(self.function.to_value(), eval),
        }
    }
}

#[starlark_value(type = "function")]
impl<'v> StarlarkValue<'v> for Operator {
    fn invoke(
        &self,
        _: Value<'v>,
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        let heap = eval.heap();
        let [left, right] = args.positional(heap)?;
        if matches!(self.sign, "+" | "|") && [left, right].iter().any(|side| Sum::from_value(*side).is_some())
        {
            // `dict | select` has no hook in the crate.
            return if self.sign == "|" {
                Sum::of([left], heap).bit_or(right, heap)
            } else {
                left.add(right, heap)
            };
        }
        match self.doubt(left, right, heap) {
            Some(_)
                if self.sign == "+"
                    && [left, right].iter().any(|side| ListRef::from_value(*side).is_some()) =>
            {
                Ok(heap.alloc(AllocList(left.iterate(heap)?.chain(right.iterate(heap)?).collect::<Vec<_>>())))
            }
            Some(unknown) => {
                // The result stands for the first alone.
                [left, right]
                    .into_iter()
                    .skip_while(|side| Unknown::within(*side).is_none())
                    .skip(1)
                    .for_each(Unknown::mark_used);
                Ok(unknown.like(Role::Value, heap))
            }
            None => self.apply(left, right, heap),
        }
    }
}

impl Operator {
    fn doubt<'v>(&self, left: Value<'v>, right: Value<'v>, heap: Heap<'v>) -> Option<&'v Unknown> {
        let inside = || Unknown::within(left).or_else(|| Unknown::within(right));
        Unknown::from_value(left).or(Unknown::from_value(right)).or_else(|| match self.sign {
            "+" | "|" | "*" => None,
            "in" | "not in" if right.is_in(left).is_ok_and(|found| found) => None,
            "in" | "not in" if DictRef::from_value(right).is_some() => {
                Unknown::within(left).or_else(|| Unknown::in_length(right, heap))
            }
            "==" | "!=" if left.get_type() != right.get_type() => None,
            _ => inside(),
        })
    }

    fn apply<'v>(&self, left: Value<'v>, right: Value<'v>, heap: Heap<'v>) -> starlark::Result<Value<'v>> {
        let ordered = |holds: fn(Ordering) -> bool| left.compare(right).map(holds);
        let truth = match self.sign {
            "+" => return left.add(right, heap),
            "-" => return left.sub(right, heap),
            "*" => return left.mul(right, heap),
            "/" => return left.div(right, heap),
            "//" => return left.floor_div(right, heap),
            "%" => return left.percent(right, heap),
            "|" => return left.bit_or(right, heap),
            "==" | "!=" => left.equals(right)? == (self.sign == "=="),
            "in" | "not in" => right.is_in(left)? == (self.sign == "in"),
            "<" => ordered(Ordering::is_lt)?,
            "<=" => ordered(Ordering::is_le)?,
            ">" => ordered(Ordering::is_gt)?,
            _ => ordered(Ordering::is_ge)?,
        };
        Ok(Value::new_bool(truth))
    }
}

/// What keeps it from being known whether `value` is true.
fn in_truth(value: Value<'_>) -> Option<&Unknown> {
    let any_number =
        |item: &Value<'_>| Unknown::from_value(*item).is_some_and(|item| item.role == Role::Items);
    let inside = items(value).filter(|items| items.iter().all(any_number)).and_then(<[_]>::first);
    Unknown::from_value(inside.copied().unwrap_or(value))
}

fn refuse<'v>(value: Value<'v>, unknown: Option<&Unknown>, what: &str) -> anyhow::Result<Value<'v>> {
    unknown.map_or(Ok(value), |unknown| Err(unknown.refusal(what)))
}

pub fn hooks(builder: &mut GlobalsBuilder) {
    OPERATORS.into_iter().for_each(|sign| builder.set(&operator_hook(sign), Operator { sign }));
    functions(builder);
}

#[starlark_module]
fn functions(builder: &mut GlobalsBuilder) {
    const _rulegen_: NoneType = NoneType;

    fn _rulegen_branch<'v>(value: Value<'v>, _end: NoneType) -> anyhow::Result<Value<'v>> {
        refuse(value, in_truth(value), "which branch is taken")
    }

    fn _rulegen_loop<'v>(value: Value<'v>, _end: NoneType, heap: Heap<'v>) -> anyhow::Result<Value<'v>> {
        refuse(value, Unknown::in_length(value, heap), "what the items are")
    }

    fn _rulegen_known<'v>(value: Value<'v>, _end: NoneType) -> anyhow::Result<Value<'v>> {
        refuse(value, Unknown::from_value(value), "this value")
    }

    fn _rulegen_whole<'v>(value: Value<'v>, _end: NoneType) -> anyhow::Result<Value<'v>> {
        refuse(value, Unknown::within(value), "this value")
    }

    /// What is indexed or sliced.
    fn _rulegen_indexed<'v>(value: Value<'v>, _end: NoneType, heap: Heap<'v>) -> anyhow::Result<Value<'v>> {
        Ok(Unknown::in_length(value, heap).map_or(value, |unknown| unknown.like(Role::Value, heap)))
    }

    /// The condition of a choice between values that call nothing. If it is unknown, either will do.
    fn _rulegen_fork<'v>(
        value: Value<'v>,
        _end: NoneType,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        Context::of(eval).fork.set(in_truth(value).cloned());
        Ok(value)
    }

    /// The result of such a choice.
    fn _rulegen_join<'v>(
        value: Value<'v>,
        _end: NoneType,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        Ok(Context::of(eval).fork.take().map_or(value, |unknown| unknown.like(Role::Value, eval.heap())))
    }

    /// The value of a statement, which nothing uses.
    fn _rulegen_drop<'v>(
        value: Value<'v>,
        _end: NoneType,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneType> {
        if let Some(result) = Unknown::within(value).filter(|unknown| unknown.role == Role::Result) {
            Unknown { is_used: Default::default(), ..result.clone() }.note_call(None, None, eval);
        }
        Ok(NoneType)
    }
}
