//! Starlark's `Label`.

use std::fmt;
use std::hash::Hash;

use allocative::Allocative;
use starlark::collections::StarlarkHasher;
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::values::{
    Heap, NoSerialize, ProvidesStaticType, StarlarkPagable, StarlarkValue, Value, ValueLike, starlark_value,
};
use starlark::{starlark_module, starlark_simple_value};

use super::context::Context;
use crate::label::{self, Label};

/// The text is canonical, so it means the same in whichever package it is used.
#[derive(Debug, ProvidesStaticType, NoSerialize, StarlarkPagable, Allocative)]
pub struct LabelValue {
    pub text: String,
}

starlark_simple_value!(LabelValue);

impl fmt::Display for LabelValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[starlark_value(type = "Label")]
impl<'v> StarlarkValue<'v> for LabelValue {
    fn get_attr(&self, attribute: &str, heap: Heap<'v>) -> Option<Value<'v>> {
        let label = Label::parse(&self.text, "", "").ok()?;
        Some(heap.alloc(match attribute {
            "name" => label.name(),
            "package" => label.package(),
            "repo_name" | "workspace_name" => label.repository().unwrap_or_default(),
            _ => return None,
        }))
    }

    fn equals(&self, other: Value<'v>) -> starlark::Result<bool> {
        Ok(other.downcast_ref::<LabelValue>().is_some_and(|other| other.text == self.text))
    }

    fn write_hash(&self, hasher: &mut StarlarkHasher) -> starlark::Result<()> {
        self.text.hash(hasher);
        Ok(())
    }
}

/// The text of a string or a `Label`.
pub fn label_text(value: Value<'_>) -> Option<&str> {
    value.unpack_str().or_else(|| value.downcast_ref::<LabelValue>().map(|label| label.text.as_str()))
}

#[starlark_module]
pub fn globals(builder: &mut GlobalsBuilder) {
    /// Resolves a label against the package of the file in which this call is written.
    #[allow(non_snake_case)]
    fn Label<'v>(input: Value<'v>, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<LabelValue> {
        let Some(text) = label_text(input) else {
            anyhow::bail!("Label() takes a string, not {}", input.get_type());
        };
        let context = Context::of(eval);
        let place = eval.call_stack_top_location();
        let file = place.as_ref().map_or("", |place| place.filename());
        let package = context.layout.package_of(file).unwrap_or(label::parent(file));
        let label = Label::parse(text, package, context.settings.workspace_name())?;
        Ok(LabelValue { text: label.to_string() })
    }
}
