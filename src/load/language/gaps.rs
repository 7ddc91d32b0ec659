//! The built-in functions of which Bazel's take more, or give other results, than the crate's.

use anyhow::{anyhow, bail};
use serde::Serialize;
use serde_json::Value as Json;
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::float::StarlarkFloat;
use starlark::values::none::{NoneOr, NoneType};
use starlark::values::tuple::UnpackTuple;
use starlark::values::{Heap, Value, ValueLike};

use super::label::label_of_file;
use super::unknown::Role;
use super::{LabelValue, Unknown};
use crate::load::context::Context;

fn joined<'v>(values: impl IntoIterator<Item = Value<'v>>, sep: &str) -> String {
    values.into_iter().map(Value::to_str).collect::<Vec<_>>().join(sep)
}

/// The text of a float or a function, of which macros make the names of targets.
fn as_bazel_prints(value: Value, eval: &Evaluator) -> Option<String> {
    match value.get_type() {
        "float" => {
            let number = value.downcast_ref::<StarlarkFloat>()?.0;
            let scientific = format!("{number:e}");
            let (digits, exponent) = scientific.split_once('e')?;
            Some(match exponent.parse::<i32>().ok()? {
                -4..17 if number.fract() == 0.0 => format!("{number:.1}"),
                -4..17 => number.to_string(),
                exponent => format!("{digits}e{exponent:+03}"),
            })
        }
        "function" => {
            let text = value.to_str();
            let (file, name) = text.rsplit_once('.').filter(|(file, _)| file.ends_with(".bzl"))?;
            Some(format!("<function {name} from {}>", label_of_file(file, eval).ok()?))
        }
        _ => None,
    }
}

/// serde_json keeps an object's keys sorted, as Bazel does.
fn indented(json: &Json, prefix: &str, indent: &str) -> anyhow::Result<String> {
    let mut text = Vec::new();
    let formatter = serde_json::ser::PrettyFormatter::with_indent(indent.as_bytes());
    json.serialize(&mut serde_json::Serializer::with_formatter(&mut text, formatter))?;
    Ok(String::from_utf8(text)?.replace('\n', &format!("\n{prefix}")))
}

fn encoded<'v>(
    value: Value<'v>,
    heap: Heap<'v>,
    write: impl FnOnce(&Json) -> anyhow::Result<String>,
) -> anyhow::Result<Value<'v>> {
    match Unknown::within(value) {
        Some(unknown) => Ok(unknown.like(Role::Value, heap)),
        None => Ok(heap.alloc(write(&serde_json::from_str(&value.to_json()?)?)?)),
    }
}

pub fn globals(builder: &mut GlobalsBuilder) {
    functions(builder);
    builder.namespace("json", json);
}

#[starlark_module]
fn functions(builder: &mut GlobalsBuilder) {
    fn str<'v>(
        #[starlark(require = pos)] value: Value<'v>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let text = || as_bazel_prints(value, eval).unwrap_or_else(|| value.to_str());
        Ok(if value.unpack_str().is_some() { value } else { eval.heap().alloc(text()) })
    }

    fn repr<'v>(
        #[starlark(require = pos)] value: Value<'v>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<String> {
        let of_label =
            LabelValue::from_value(value).map(|value| format!("Label({:?})", value.label.as_str()));
        Ok(of_label.or_else(|| as_bazel_prints(value, eval)).unwrap_or_else(|| value.to_repr()))
    }

    fn fail<'v>(
        #[starlark(args)] values: UnpackTuple<Value<'v>>,
        #[starlark(require = named, default = NoneOr::None)] msg: NoneOr<Value<'v>>,
        #[starlark(require = named, default = NoneOr::None)] attr: NoneOr<&str>,
        #[starlark(require = named, default = " ")] sep: &str,
    ) -> anyhow::Result<NoneType> {
        let about = attr.into_option().map(|name| format!("attribute {name}: ")).unwrap_or_default();
        bail!("fail: {about}{}", joined(msg.into_option().into_iter().chain(values), sep))
    }

    fn print<'v>(
        #[starlark(args)] values: UnpackTuple<Value<'v>>,
        #[starlark(require = named, default = " ")] sep: &str,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneType> {
        Context::of(eval).print(&joined(values, sep));
        Ok(NoneType)
    }
}

#[starlark_module]
fn json(builder: &mut GlobalsBuilder) {
    fn encode<'v>(#[starlark(require = pos)] value: Value<'v>, heap: Heap<'v>) -> anyhow::Result<Value<'v>> {
        encoded(value, heap, |json| Ok(json.to_string()))
    }

    fn encode_indent<'v>(
        #[starlark(require = pos)] value: Value<'v>,
        #[starlark(require = named, default = "")] prefix: &str,
        #[starlark(require = named, default = "\t")] indent: &str,
        heap: Heap<'v>,
    ) -> anyhow::Result<Value<'v>> {
        encoded(value, heap, |json| indented(json, prefix, indent))
    }

    fn indent(
        #[starlark(require = pos)] text: &str,
        #[starlark(require = named, default = "")] prefix: &str,
        #[starlark(require = named, default = "\t")] indent: &str,
    ) -> anyhow::Result<String> {
        indented(&serde_json::from_str(text)?, prefix, indent)
    }

    fn decode<'v>(
        #[starlark(require = pos)] text: Value<'v>,
        default: Option<Value<'v>>,
        heap: Heap<'v>,
    ) -> anyhow::Result<Value<'v>> {
        if Unknown::from_value(text).is_some() {
            return Ok(text);
        }
        let text = text
            .unpack_str()
            .ok_or_else(|| anyhow!("json.decode takes a string, not a {}", text.get_type()))?;
        serde_json::from_str::<Json>(text)
            .map(|json| heap.alloc(json))
            .or_else(|error| default.ok_or(error.into()))
    }
}
