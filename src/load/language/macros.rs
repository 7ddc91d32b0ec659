//! `macro`: Bazel 8's symbolic macros, whose arguments are typed and which may wait for the end of the package.

use anyhow::{Context as _, anyhow};
use starlark::environment::GlobalsBuilder;
use starlark::eval::{Arguments, Evaluator};
use starlark::values::dict::{AllocDict, DictRef};
use starlark::values::list::AllocList;
use starlark::values::tuple::TupleRef;
use starlark::values::{ProvidesStaticType, StarlarkValue, Value, ValueLike, starlark_value};
use starlark::{starlark_complex_value, starlark_module};

use super::rules::Shape;
use super::{Given, LabelValue, Sum, Unknown, attributes};
use crate::graph::{Declared, Kind, Select, Type};
use crate::load::context::Context;
use crate::load::values::to_starlark;
use crate::suggest;

simple! { Signature { attrs: Vec<Declared>, is_open: bool, is_finalizer: bool, } }

holder! { Macro MacroGen { signature: V, implementation: V, } }

shown!(Signature, |_this| "<macro>");
shown!([V] MacroGen<V>, |_this| "<macro>");

#[starlark_value(type = "macro signature")]
impl<'v> StarlarkValue<'v> for Signature {}

impl Signature {
    /// What `inherit_attrs` gives. An inherited attribute's default is `None`.
    fn inherited(from: Value) -> anyhow::Result<(Vec<Declared>, bool)> {
        let of_kind = |kind: Kind, skipped: &[&str]| {
            let typed = kind.attributes().filter(|attr| attr.is_bazels() && !skipped.contains(&attr.name()));
            let typed = typed.map(|attr| Declared {
                configurable: attr.is_configurable(),
                ..Declared::new(attr.name(), attr.takes())
            });
            let kept = kind.kept_attributes().filter(|name| !name.starts_with("generator_"));
            typed
                .chain(kept.map(|name| Declared { configurable: false, ..Declared::new(name, Type::Any) }))
                .collect::<Vec<_>>()
        };
        let (mut attrs, is_open) = if let Some(other) =
            Macro::from_value(from).and_then(|other| Signature::from_value(other.signature))
        {
            (other.attrs.clone(), other.is_open)
        } else if let Some(Shape { kind, class }) = Shape::of(from) {
            let Some(class) = class else { return Ok((of_kind(*kind, &["visibility"]), false)) };
            let mut attrs = of_kind(
                *kind,
                if class.is_open { &[] } else { &["srcs", "deps", "data", "env", "env_inherit"] },
            );
            attrs.retain(|common| class.declared(&common.name).is_none());
            (attrs.into_iter().chain(class.attrs.iter().cloned()).collect(), class.is_open)
        } else if from.unpack_str() == Some("common") || Unknown::from_value(from).is_some() {
            (of_kind(Kind::SourceFile, &[]), from.unpack_str().is_none())
        } else {
            anyhow::bail!("inherit_attrs takes a rule, a macro or \"common\"");
        };
        attrs.retain(|attr| !attr.name.starts_with('_') && &*attr.name != "visibility");
        attrs.iter_mut().for_each(|attr| attr.default = None);
        Ok((attrs, is_open))
    }

    /// The arguments of the implementation: labels are resolved, and what is configurable is a `select`.
    fn arguments<'v>(
        &'v self,
        given: &Given<'v>,
        eval: &Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Vec<(&'v str, Value<'v>)>> {
        let (context, heap) = (Context::of(eval), eval.heap());
        let as_label =
            |label: &crate::label::Label| heap.alloc(LabelValue::new(label.clone(), &context.settings));
        let is_declared = |name: &str| {
            ["name", "visibility"].contains(&name) || self.attrs.iter().any(|attr| &*attr.name == name)
        };
        let mut named: Vec<_> = given.named.iter().copied().filter(|(name, _)| !is_declared(name)).collect();
        if let Some((name, _)) = named.first().filter(|_| !self.is_open) {
            return Err(suggest::unknown(
                "attribute of this macro",
                name,
                self.attrs.iter().map(|attr| &*attr.name),
            ));
        }
        named.push(("name", given.get("name").context("a macro needs a \"name\"")?));
        named.push(("visibility", given.get("visibility").unwrap_or_else(|| heap.alloc(AllocList::EMPTY))));
        for Declared { name, takes, default, mandatory, configurable, .. } in &self.attrs {
            let value = match given.get(name) {
                Some(input) if Unknown::within(input).is_some() => input,
                Some(input) => {
                    let value = context.package()?.convert(*takes, input, &context.settings);
                    to_starlark(
                        &value.with_context(|| format!("attribute \"{name}\""))?,
                        *takes,
                        &as_label,
                        heap,
                    )
                }
                None if *mandatory => anyhow::bail!("this macro needs the attribute \"{name}\""),
                None => default
                    .as_ref()
                    .map_or_else(Value::new_none, |default| to_starlark(default, *takes, &as_label, heap)),
            };
            let is_plain = *configurable && !value.is_none() && Sum::from_value(value).is_none();
            let only_branch = [(heap.alloc(Select::DEFAULT), value)].into_iter();
            named.push((name, if is_plain { Sum::select(only_branch, "", heap) } else { value }));
        }
        Ok(named)
    }
}

#[starlark_value(type = "macro")]
impl<'v, V: ValueLike<'v>> StarlarkValue<'v> for MacroGen<V>
where
    Self: ProvidesStaticType<'v>,
{
    fn invoke(
        &self,
        _: Value<'v>,
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        args.no_positional_args(eval.heap())?;
        let signature = Signature::from_value(self.signature.to_value()).expect("a macro has a signature");
        let (named, implementation) =
            (signature.arguments(&Given::of(args, eval)?, eval)?, self.implementation.to_value());
        if !signature.is_finalizer || Context::of(eval).package()?.finalizing.is_some() {
            return eval.eval_function(implementation, &[], &named);
        }
        // The module keeps the chain of waiting calls from the garbage collector.
        let earlier = eval.module().extra_value().unwrap_or_else(Value::new_none);
        eval.module().set_extra_value(eval.heap().alloc((earlier, implementation, AllocDict(named))));
        Ok(Value::new_none())
    }
}

/// Calls the macros that have waited for the end of the BUILD file, in their order.
pub fn run_finalizers(eval: &mut Evaluator) -> starlark::Result<()> {
    let mut waiting = Vec::new();
    let mut chain = eval.module().extra_value();
    while let Some(&[earlier, implementation, named]) =
        chain.and_then(TupleRef::from_value).map(TupleRef::content)
    {
        waiting.push((implementation, named));
        chain = Some(earlier);
    }
    for (implementation, named) in waiting.into_iter().rev() {
        Context::of(eval).package()?.begin_finalizing();
        let named =
            DictRef::from_value(named).ok_or_else(|| anyhow!("a finalizer has lost its arguments"))?;
        let named: Vec<_> =
            named.iter().filter_map(|(name, value)| Some((name.unpack_str()?, value))).collect();
        eval.eval_function(implementation, &[], &named)?;
    }
    Ok(())
}

#[starlark_module]
pub fn globals(builder: &mut GlobalsBuilder) {
    fn r#macro<'v>(
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Macro<'v>> {
        let given = Given::of(args, eval)?;
        let implementation = given.get("implementation").or(given.positional.first().copied());
        let (mut attrs, inherits_any) =
            given.get("inherit_attrs").map(Signature::inherited).transpose()?.unwrap_or_default();
        let is_open = attributes::declare(given.get("attrs"), &mut attrs)? || inherits_any;
        Ok(Macro {
            signature: eval.heap().alloc(Signature { attrs, is_open, is_finalizer: given.is("finalizer") }),
            implementation: implementation.context("a macro needs an implementation")?,
        })
    }
}
