//! The `rulegen` namespace: what a suite macro needs and Starlark cannot do.

use anyhow::{Context as _, Result};
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::dict::{AllocDict, DictRef, UnpackDictEntries};
use starlark::values::list::AllocList;
use starlark::values::list_or_tuple::UnpackListOrTuple;
use starlark::values::none::NoneType;
use starlark::values::{UnpackValue, Value};

use super::context::Context;
use super::language::{Struct, Unknown, label_text};
use crate::device::Driver;
use crate::label::Label;
use crate::spec::{Cell, Cells, Matcher, param_text, words};
use crate::suggest;

type Entry<'v> = (Value<'v>, UnpackListOrTuple<&'v str>, &'v str);

fn field<'v, T: UnpackValue<'v>>(cell: Value<'v>, name: &str) -> Result<T> {
    let fields = &Struct::from_value(cell).context("a cell is a struct")?.fields;
    let value = fields.get(name).copied();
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
        Ok(heap.alloc(Struct::new([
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

    fn check_regexes(patterns: UnpackListOrTuple<&str>) -> anyhow::Result<NoneType> {
        patterns.items.iter().try_for_each(|pattern| regex::bytes::Regex::new(pattern).map(drop))?;
        Ok(NoneType)
    }

    fn check_glob(pattern: &str) -> anyhow::Result<NoneType> {
        super::Glob::parse(pattern).map(|_| NoneType)
    }

    /// A label's canonical text, as it is written in the package that is being evaluated.
    fn label<'v>(label: Value<'v>, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<Value<'v>> {
        if Unknown::from_value(label).is_some() {
            return Ok(label);
        }
        let (context, text) = (Context::of(eval), label_text(label).context("a label is a string")?);
        Ok(eval
            .heap()
            .alloc(Label::parse(text, context.package()?.name(), &context.settings.own_names)?.as_str()))
    }

    /// The backends of a suite that names none.
    fn default_backends(eval: &mut Evaluator) -> anyhow::Result<Vec<String>> {
        let backends = &Context::of(eval).settings.default_backends;
        anyhow::ensure!(
            !backends.is_empty(),
            "this suite names no backends, and WORKSPACE has no default_backends([...])"
        );
        Ok(backends.clone())
    }

    /// The expectations file's entries for a suite of this package: section, entry and place.
    fn expectations<'v>(suite: &str, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<Value<'v>> {
        let context = Context::of(eval);
        let mut package = context.package()?;
        let label = Label::new(package.name(), suite)?;
        let entries = context.expectations.about(&label).iter().filter(|entry| entry.of_suite);
        let entries: Vec<_> = entries
            .map(|e| (e.section, serde_json::Value::from(e.keys.clone()), e.origin.as_str()))
            .collect();
        package.suites.push(label);
        Ok(eval.heap().alloc(entries))
    }

    /// For `explain` and `audit`: notes a suite's entries. Each is its section, the entry, its place and
    /// its result from `select_cells`. `tests` has the name of each cell's test as its keys.
    fn note_entries<'v>(
        suite: &str,
        entries: UnpackListOrTuple<((&'v str, Value<'v>, &'v str), Value<'v>)>,
        tests: Value<'v>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneType> {
        let context = Context::of(eval);
        let Some(tests) = DictRef::from_value(tests).filter(|_| context.notes_entries) else {
            return Ok(NoneType);
        };
        let package = &mut context.package()?.package;
        let tests =
            tests.keys().map(|name| Label::new(&package.name, &name.to_str())).collect::<Result<Vec<_>>>()?;
        for ((section, entry, origin), selected) in entries {
            let (indices, device): (UnpackListOrTuple<usize>, Value) =
                (field(selected, "indices")?, field(selected, "device")?);
            package.entries.push(crate::graph::Entry {
                suite: Label::new(&package.name, suite)?,
                section: section.to_owned(),
                origin: origin.to_owned(),
                text: entry.to_repr(),
                tests: indices.into_iter().filter_map(|at| tests.get(at).cloned()).collect(),
                device: serde_json::from_str::<Option<_>>(&device.to_json()?)?.unwrap_or_default(),
                is_open: field(selected, "is_open")?,
            });
        }
        Ok(NoneType)
    }

    /// Applies matchers to a suite's cells. Each comes with the other keys that it may have, and
    /// its place. For each, `indices` are the cells that match, provided that their device has the
    /// facts in `device`, which is `None` if the matcher names none.
    fn select_cells<'v>(
        matchers: UnpackListOrTuple<Entry<'v>>,
        cells: UnpackListOrTuple<Value<'v>>,
        #[starlark(default = false)] any_backend: bool,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Vec<Value<'v>>> {
        let cells = cells.items.into_iter().map(cell).collect::<Result<_>>()?;
        let (suite, heap) = (Cells::new(cells, &Context::of(eval).settings, any_backend), eval.heap());
        let discovering = Context::of(eval).discovering;
        let select = |(entry, beside, origin): Entry<'v>| {
            let matcher = Matcher::parse(&serde_json::from_str(&entry.to_json()?)?, &beside.items, &suite);
            let matcher = match matcher {
                Err(_) if discovering => {
                    return Ok(heap.alloc(Struct::new([
                        ("indices", heap.alloc(AllocList::EMPTY)),
                        ("device", Value::new_none()),
                    ])));
                }
                matcher => matcher.with_context(|| format!("in {origin}"))?,
            };
            let indices = suite.matching(&matcher);
            let device = match matcher.device.is_empty() {
                true => Value::new_none(),
                false => heap.alloc(serde_json::to_value(&matcher.device)?),
            };
            Ok(heap.alloc(Struct::new([
                ("indices", heap.alloc(AllocList(indices))),
                ("device", device),
                ("is_open", Value::new_bool(matcher.awaits_a_backend(&suite))),
            ])))
        };
        matchers.items.into_iter().map(select).collect()
    }
}
