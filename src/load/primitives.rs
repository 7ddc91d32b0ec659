//! The `rulegen` namespace: what a suite macro needs and Starlark cannot do.

use anyhow::{Context as _, Result};
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::dict::{AllocDict, UnpackDictEntries};
use starlark::values::list::AllocList;
use starlark::values::list_or_tuple::UnpackListOrTuple;
use starlark::values::none::NoneType;
use starlark::values::structs::{AllocStruct, StructRef};
use starlark::values::{UnpackValue, Value};

use super::context::Context;
use crate::device::Driver;
use crate::spec::{Cell, Matcher, param_text, words};
use crate::suggest;

fn field<'v, T: UnpackValue<'v>>(cell: Value<'v>, name: &str) -> Result<T> {
    let fields = StructRef::from_value(cell).context("a cell is a struct")?;
    let value = fields.iter().find(|(key, _)| key.as_str() == name).map(|(_, value)| value);
    T::unpack_value_err(value.with_context(|| format!("a cell needs the field \"{name}\""))?)
        .map_err(starlark::Error::into_anyhow)
}

fn cell(value: Value<'_>) -> Result<Cell<'_>> {
    let axes: UnpackDictEntries<&str, (&str, &str)> = field(value, "axes")?;
    Ok(Cell {
        backend: field(value, "backend")?,
        driver: Driver::new(field(value, "driver")?),
        src: field(value, "src")?,
        stem: field(value, "stem")?,
        axes: axes.entries.into_iter().map(|(axis, (id, text))| (axis, id, text)).collect(),
    })
}

#[starlark_module]
pub fn globals(builder: &mut GlobalsBuilder) {
    /// A backend's `driver`, `args` and `env`. Fails if there is no such backend.
    fn backend<'v>(name: &str, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<Value<'v>> {
        let backend = Context::of(eval).settings.backend(name)?;
        let heap = eval.heap();
        Ok(heap.alloc(AllocStruct([
            ("driver", heap.alloc(backend.driver)),
            ("args", heap.alloc(AllocList(backend.args))),
            ("env", heap.alloc(AllocDict(backend.env))),
        ])))
    }

    /// A parameter's value as a test receives it.
    fn text<'v>(value: Value<'v>) -> anyhow::Result<String> {
        Ok(param_text(&serde_json::from_str(&value.to_json()?)?))
    }

    /// An entry of `args` that reaches the test as exactly the one argument `word`.
    fn quote(word: &str) -> anyhow::Result<String> {
        Ok(words::quote(word).replace('$', "$$"))
    }

    /// `text` with each character that a target's name cannot hold replaced by `_`.
    fn name_part(text: &str) -> anyhow::Result<String> {
        Ok(text.replace(|c: char| matches!(c, ':' | '\\' | '/') || c.is_ascii_control(), "_"))
    }

    /// Fails, and suggests the nearest, if any of `names` is not in `known`.
    fn check_names<'v>(
        what: &str,
        names: UnpackListOrTuple<&'v str>,
        known: UnpackListOrTuple<&'v str>,
    ) -> anyhow::Result<NoneType> {
        match names.items.iter().find(|name| !known.items.contains(name)) {
            Some(name) => Err(suggest::unknown(what, name, &known.items)),
            None => Ok(NoneType),
        }
    }

    /// Applies a matcher to a suite's cells. `indices` are the cells that match, provided that
    /// their device has the facts in `device`, which is `None` if the matcher names none.
    fn select_cells<'v>(
        matcher: Value<'v>,
        cells: UnpackListOrTuple<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let cells: Vec<Cell> = cells.items.into_iter().map(cell).collect::<Result<_>>()?;
        let entry = serde_json::from_str(&matcher.to_json()?)?;
        let matcher = Matcher::parse(&entry, &cells, &Context::of(eval).settings.drivers)?;
        let indices = (0..cells.len()).filter(|at| matcher.matches(&cells[*at]));
        let heap = eval.heap();
        let device = match matcher.device.is_empty() {
            true => Value::new_none(),
            false => heap.alloc(serde_json::to_value(&matcher.device)?),
        };
        Ok(heap.alloc(AllocStruct([("indices", heap.alloc(AllocList(indices))), ("device", device)])))
    }
}
