//! Starlark's `Label`.

use std::cmp::Ordering;
use std::hash::Hash;

use anyhow::Context as _;
use starlark::collections::StarlarkHasher;
use starlark::environment::{GlobalsBuilder, Methods, MethodsBuilder};
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::{Heap, StarlarkValue, Value, ValueError, ValueLike, starlark_value};

use super::Unknown;
use crate::label::{self, EXTERNAL, Label};
use crate::load::context::Context;
use crate::spec::Settings;

simple! {
    LabelValue {
        label: Label,
        /// What `str` puts before a label of this workspace.
        prefix: &'static str,
    }
}

// The crate's `%s` and `format` take a value's repr. So that is the label's text, and `repr` adds the rest.
shown!(LabelValue, |this| [
    if this.label.repository().is_none() { this.prefix } else { "" },
    this.label.as_str()
]
.concat());

impl LabelValue {
    pub fn new(label: Label, settings: &Settings) -> LabelValue {
        LabelValue { label, prefix: if settings.module.is_some() { "@@" } else { "@" } }
    }
}

starlark::methods_static!(METHODS = methods);

#[starlark_value(type = "Label")]
impl<'v> StarlarkValue<'v> for LabelValue {
    fn get_methods() -> Option<&'static Methods> {
        Some(METHODS.methods())
    }

    fn get_attr(&self, attribute: &str, heap: Heap<'v>) -> Option<Value<'v>> {
        let (repository, folder) = label::split(self.label.package());
        Some(match attribute {
            "name" => heap.alloc(self.label.name()),
            "package" => heap.alloc(folder),
            "repo_name" | "workspace_name" => heap.alloc(repository.unwrap_or_default()),
            "workspace_root" => {
                heap.alloc(repository.map(|name| label::join(EXTERNAL, name)).unwrap_or_default())
            }
            _ => return None,
        })
    }

    fn equals(&self, other: Value<'v>) -> starlark::Result<bool> {
        Ok(other.downcast_ref::<LabelValue>().is_some_and(|other| other.label == self.label))
    }

    fn compare(&self, other: Value<'v>) -> starlark::Result<Ordering> {
        match other.downcast_ref::<LabelValue>() {
            Some(other) => Ok(self.label.cmp(&other.label)),
            None => ValueError::unsupported_with(self, "compare", other),
        }
    }

    fn write_hash(&self, hasher: &mut StarlarkHasher) -> starlark::Result<()> {
        self.label.hash(hasher);
        Ok(())
    }
}

/// The text of a string or a `Label`.
pub fn label_text(value: Value<'_>) -> Option<&str> {
    value.unpack_str().or_else(|| value.downcast_ref::<LabelValue>().map(|value| value.label.as_str()))
}

/// The file in which the current call is written.
pub fn calling_file(eval: &Evaluator) -> anyhow::Result<Label> {
    let place = eval.call_stack_top_location();
    label_of_file(place.as_ref().map_or("", |place| place.filename()), eval)
}

/// The label of a file that is being evaluated under the name `file`.
pub fn label_of_file(file: &str, eval: &Evaluator) -> anyhow::Result<Label> {
    match label::split(file) {
        (Some(_), _) => Label::parse(file, "", &[]),
        (None, path) => {
            let package = Context::of(eval).layout.package_of(path).unwrap_or(label::parent(path));
            Label::new(package, path[package.len()..].trim_start_matches('/'))
        }
    }
}

impl LabelValue {
    /// The label that a string or a `Label` means in `package`.
    pub fn resolve<'v>(
        input: Value<'v>,
        package: &str,
        eval: &Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        if Unknown::from_value(input).is_some() || LabelValue::from_value(input).is_some() {
            return Ok(input);
        }
        let text =
            input.unpack_str().with_context(|| format!("a label is a string, not {}", input.get_type()))?;
        let settings = &Context::of(eval).settings;
        Ok(eval.heap().alloc(LabelValue::new(Label::parse(text, package, &settings.own_names)?, settings)))
    }
}

#[starlark_module]
fn methods(builder: &mut MethodsBuilder) {
    fn same_package_label(this: &LabelValue, target_name: &str) -> anyhow::Result<LabelValue> {
        Ok(LabelValue { label: Label::new(this.label.package(), target_name)?, prefix: this.prefix })
    }

    fn relative<'v>(
        this: &LabelValue,
        name: Value<'v>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        LabelValue::resolve(name, this.label.package(), eval)
    }
}

#[starlark_module]
pub fn globals(builder: &mut GlobalsBuilder) {
    /// Resolves a label against the package of the file in which this call is written.
    #[allow(non_snake_case)]
    fn Label<'v>(input: Value<'v>, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<Value<'v>> {
        LabelValue::resolve(input, calling_file(eval)?.package(), eval)
    }
}
