//! `attr`, which declares the attributes of a rule or a symbolic macro.

use anyhow::Context as _;
use starlark::environment::GlobalsBuilder;
use starlark::eval::{Arguments, Evaluator};
use starlark::values::dict::DictRef;
use starlark::values::{StarlarkValue, Value, starlark_value};

use super::label::calling_file;
use super::{Given, Unknown};
use crate::graph::{self, Declared, Type};
use crate::load::context::Context;
use crate::load::values::Values;

const TYPES: [(&str, Type); 17] = [
    ("bool", Type::Bool),
    ("dormant_label", Type::Label),
    ("dormant_label_list", Type::Labels),
    ("int", Type::Any),
    ("int_list", Type::Any),
    ("label", Type::Label),
    ("label_keyed_string_dict", Type::ByLabel),
    ("label_list", Type::Labels),
    ("label_list_dict", Type::Any),
    ("license", Type::Texts),
    ("output", Type::Output),
    ("output_list", Type::Outputs),
    ("string", Type::Text),
    ("string_dict", Type::Dict),
    ("string_keyed_label_dict", Type::Any),
    ("string_list", Type::Texts),
    ("string_list_dict", Type::Any),
];

simple! { AttrFunction { name: &'static str, takes: Type, } }
simple! { Attribute { declared: Declared, } }

shown!(AttrFunction, |this| format!("attr.{}", this.name));
shown!(Attribute, |_this| "<attribute>");

pub fn globals(builder: &mut GlobalsBuilder) {
    builder.namespace("attr", |attr| {
        TYPES.into_iter().for_each(|(name, takes)| attr.set(name, AttrFunction { name, takes }))
    });
}

impl AttrFunction {
    /// What an attribute holds when neither its rule nor its target says.
    fn empty(&self) -> Option<graph::Value> {
        Some(match (self.name, self.takes) {
            (_, Type::Label | Type::Output) => return None,
            ("bool", _) => graph::Value::Bool(false),
            ("int", _) => graph::Value::Int(0),
            ("string", _) => graph::Value::Text("".into()),
            (_, Type::Labels | Type::Outputs) => graph::Value::Labels([].into()),
            (name, _) if name.ends_with("dict") => graph::Value::Map([].into()),
            _ => graph::Value::List([].into()),
        })
    }
}

#[starlark_value(type = "function")]
impl<'v> StarlarkValue<'v> for AttrFunction {
    fn invoke(
        &self,
        _: Value<'v>,
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        let given = Given::of(args, eval)?;
        let default = match given.get("default") {
            None => self.empty(),
            Some(late) if late.get_type() == "function" || super::Inert::from_value(late).is_some() => {
                Some(graph::Value::Unknown("Bazel works out its default only in the analysis phase".into()))
            }
            Some(default) => {
                let (file, own) = (calling_file(eval)?, &Context::of(eval).settings.own_names);
                Some(
                    Values::default()
                        .convert(self.takes, default, file.package(), own)
                        .context("in \"default\"")?,
                )
            }
        };
        let declared = Declared {
            default,
            mandatory: given.is("mandatory"),
            executable: given.is("executable"),
            configurable: given.get("configurable").is_none_or(Value::to_bool)
                && !matches!(self.takes, Type::Output | Type::Outputs),
            ..Declared::new("", self.takes)
        };
        Ok(eval.heap().alloc(Attribute { declared }))
    }
}

#[starlark_value(type = "Attribute")]
impl<'v> StarlarkValue<'v> for Attribute {}

/// Lays a definition's `attrs` over `declared`. Returns whether some are unknown.
pub fn declare(attrs: Option<Value>, declared: &mut Vec<Declared>) -> anyhow::Result<bool> {
    let Some(attrs) = attrs else { return Ok(false) };
    if Unknown::from_value(attrs).is_some() {
        return Ok(true);
    }
    for (name, attribute) in DictRef::from_value(attrs).context("\"attrs\" must be a dict")?.iter() {
        let Some(name) = name.unpack_str() else { return Ok(true) };
        declared.retain(|inherited| &*inherited.name != name);
        declared.extend(match Attribute::from_value(attribute) {
            Some(attribute) => Some(Declared { name: name.into(), ..attribute.declared.clone() }),
            None if attribute.is_none() => None,
            None if Unknown::from_value(attribute).is_some() => Some(Declared::new(name, Type::Any)),
            None => anyhow::bail!(
                "the attribute \"{name}\" must be made by attr, and is a {}",
                attribute.get_type()
            ),
        });
    }
    Ok(false)
}
