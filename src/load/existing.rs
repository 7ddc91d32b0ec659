//! `existing_rule` and `existing_rules`, by which a macro sees what the package has so far.

use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::dict::AllocDict;
use starlark::values::tuple::AllocTuple;
use starlark::values::{Heap, Value};

use super::context::Context;
use super::values::{items, to_starlark};
use crate::graph::{self, Attr, Target, Type};
use crate::label::Label;
use crate::spec::Size;

/// As in Bazel, lists are tuples, labels of the package are short, and defaults are filled in.
fn describe<'v>(rule: &Target, heap: Heap<'v>) -> Value<'v> {
    let short = |label: &Label| match label.package() == rule.label.package() {
        true => heap.alloc(format!(":{}", label.name())),
        false => heap.alloc(label.as_str()),
    };
    let entry = |name: &str, takes, value: &graph::Value| {
        let value = to_starlark(value, takes, &short, heap);
        (heap.alloc(name), items(value).map_or(value, |items| heap.alloc(AllocTuple(items.iter().copied()))))
    };
    let default = |attr: Attr| match (attr, attr.takes()) {
        (Attr::Size, _) => Some(graph::Value::Text(Size::default().name().into())),

        (Attr::ShardCount, _) => Some(graph::Value::Int(-1)),
        (_, Type::Bool) => Some(graph::Value::Bool(attr == Attr::Testonly && rule.kind.is_test())),
        (_, Type::Texts | Type::Labels) => Some(graph::Value::List([].into())),
        (_, Type::Dict) => Some(graph::Value::Map([].into())),
        _ => None,
    };
    let is_closed = rule.class().is_some_and(|class| !class.is_open);
    let built_in = rule.kind.attributes().filter(|attr| {
        attr.is_bazels() && !(is_closed && [Attr::Srcs, Attr::Deps, Attr::Data, Attr::Env].contains(attr))
    });
    let declared =
        rule.class().into_iter().flat_map(|class| &class.attrs).filter(|attr| !attr.name.starts_with('_'));
    let entries = ([("name", rule.label.name()), ("kind", rule.kind_name())].into_iter())
        .map(|(name, text)| (heap.alloc(name), heap.alloc(text)))
        .chain(built_in.filter_map(|attr| Some(entry(attr.name(), attr.takes(), &default(attr)?))))
        .chain(declared.filter_map(|attr| Some(entry(&attr.name, attr.takes, attr.default.as_ref()?))))
        .chain(rule.written().map(|(name, takes, value)| entry(name, takes, value)));
    heap.alloc(AllocDict(entries))
}

#[starlark_module]
pub fn globals(builder: &mut GlobalsBuilder) {
    fn existing_rule<'v>(name: &str, eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<Value<'v>> {
        let (context, heap) = (Context::of(eval), eval.heap());
        let Ok(package) = context.package() else {
            let is_declared = context.declared.borrow().settings.repositories.0.contains_key(name);
            return Ok(if is_declared { heap.alloc(AllocDict([("name", name)])) } else { Value::new_none() });
        };
        let at = Label::new(package.name(), name)
            .ok()
            .and_then(|label| package.package.index.get(&label).copied());
        let rule =
            at.and_then(|at| package.visible().get(at as usize)).filter(|target| target.kind.is_rule());
        Ok(rule.map_or_else(Value::new_none, |rule| describe(rule, heap)))
    }

    fn existing_rules<'v>(eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<Value<'v>> {
        let (context, heap) = (Context::of(eval), eval.heap());
        let Ok(package) = context.package() else {
            let declared = context.declared.borrow();
            let names = declared.settings.repositories.0.keys().map(String::as_str);
            return Ok(heap.alloc(AllocDict(names.map(|name| (name, AllocDict([("name", name)]))))));
        };
        let rules = package.visible().iter().filter(|target| target.kind.is_rule());
        Ok(heap.alloc(AllocDict(rules.map(|rule| (rule.label.name(), describe(rule, heap))))))
    }
}
