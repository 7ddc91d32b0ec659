//! Stands between a call and a method of a string, a list, a dict or a set, to which the crate lets
//! nothing be added. It passes on what only Bazel accepts, and guards against unknown values.

use starlark::environment::GlobalsBuilder;
use starlark::eval::{Arguments, Evaluator};
use starlark::values::none::NoneType;
use starlark::values::{Heap, ProvidesStaticType, StarlarkValue, Value, ValueLike, starlark_value};
use starlark::{starlark_complex_value, starlark_module};

use super::unknown::Role;
use super::{Given, Unknown};

holder! {
    /// With an empty `name`, it stands for `this` until a method is looked up.
    Method MethodGen { this: V, name: String, }
}

shown!([V] MethodGen<V>, |method| method.name);

/// The parameters that Bazel lets a call name, where the crate does not.
pub fn parameters(method: &str) -> &'static [&'static str] {
    match method {
        "get" | "pop" | "setdefault" => &["key", "default"],
        "split" | "rsplit" => &["sep", "maxsplit"],
        _ => &[],
    }
}

#[starlark_value(type = "method")]
impl<'v, V: ValueLike<'v>> StarlarkValue<'v> for MethodGen<V>
where
    Self: ProvidesStaticType<'v>,
{
    fn get_attr(&self, name: &str, heap: Heap<'v>) -> Option<Value<'v>> {
        Some(heap.alloc(Method { this: self.this.to_value(), name: name.to_owned() }))
    }

    fn invoke(
        &self,
        _: Value<'v>,
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        let (this, name, heap) = (self.this.to_value(), self.name.as_str(), eval.heap());
        let (method, mut given) = (this.get_attr_error(name, heap)?, Given::of(args, eval)?);
        for parameter in parameters(name).iter().skip(given.positional.len()) {
            let Some(at) = given.named.iter().position(|(key, _)| key == parameter) else { break };
            given.positional.push(given.named.remove(at).1);
        }
        let first = given.positional.first().copied();
        let inside = || {
            given
                .positional
                .iter()
                .chain(given.named.iter().map(|(_, value)| value))
                .copied()
                .find_map(Unknown::within)
        };
        let by_key = || first.and_then(Unknown::within).or_else(|| Unknown::in_length(this, heap));
        let (unknown, mutates) = match (this.get_type(), name) {
            ("string", _) => (inside(), false),
            ("list", "append" | "extend" | "insert" | "clear") | ("dict", "keys" | "values" | "items") => {
                (None, true)
            }
            ("list", "pop") => (by_key(), true),
            ("list", _) => (inside().or_else(|| Unknown::within(this)), name != "index"),
            ("dict", "get") => (by_key(), false),
            ("dict", "update") => (first.and_then(|more| Unknown::from_value(more)), true),
            ("dict", _) => (by_key(), true),
            _ => (inside(), true),
        };
        match unknown {
            Some(unknown) if mutates => return Err(unknown.refusal(&format!("what {name}() does")).into()),
            Some(unknown) => return Ok(unknown.like(Role::Value, heap)),
            None => {}
        }
        if let Some(index) = first.and_then(Value::unpack_i32).filter(|index| *index < 0)
            && (this.get_type(), name) == ("list", "pop")
        {
            given.positional[0] = heap.alloc(index + this.length()?);
        }
        given.call(method, eval)
    }
}

#[starlark_module]
pub fn hooks(builder: &mut GlobalsBuilder) {
    fn _rulegen_receiver<'v>(this: Value<'v>, _end: NoneType, heap: Heap<'v>) -> anyhow::Result<Value<'v>> {
        let is_built_in = matches!(this.get_type(), "string" | "list" | "dict" | "set");
        Ok(if is_built_in { heap.alloc(Method { this, name: String::new() }) } else { this })
    }
}
