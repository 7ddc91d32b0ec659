//! `struct` and `provider`. The crate's own struct cannot be added to, and prints otherwise.

use std::fmt;
use std::hash::Hash;

use anyhow::anyhow;
use starlark::collections::{Hashed, SmallMap, StarlarkHasher};
use starlark::environment::GlobalsBuilder;
use starlark::eval::{Arguments, Evaluator};
use starlark::values::dict::DictRef;
use starlark::values::{Heap, ProvidesStaticType, StarlarkValue, Value, ValueLike, starlark_value};
use starlark::{starlark_complex_value, starlark_module};

use super::Given;

holder! {
    /// The fields are sorted by name.
    Struct StructGen { fields: SmallMap<String, V>, }
}

holder! {
    /// `init` is `None` or a function that turns a call's arguments into the fields.
    Provider ProviderGen { init: V, }
}

shown!([V] ProviderGen<V>, |_this| "<provider>");

impl<'v> Struct<'v> {
    pub fn new<'a>(fields: impl IntoIterator<Item = (&'a str, Value<'v>)>) -> Struct<'v> {
        let mut fields: SmallMap<_, _> =
            fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        fields.sort_keys();
        Struct { fields }
    }
}

impl<'v, V: ValueLike<'v>> StructGen<V> {
    fn entries(&self) -> impl Iterator<Item = (&str, Value<'v>)> {
        self.fields.iter().map(|(name, value)| (name.as_str(), value.to_value()))
    }
}

impl<'v, V: ValueLike<'v>> fmt::Display for StructGen<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields: Vec<String> =
            self.entries().map(|(name, value)| format!("{name} = {}", value.to_repr())).collect();
        write!(f, "struct({})", fields.join(", "))
    }
}

impl<'v, V: ValueLike<'v>> serde::Serialize for StructGen<V> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.entries())
    }
}

#[starlark_value(type = "struct")]
impl<'v, V: ValueLike<'v>> StarlarkValue<'v> for StructGen<V>
where
    Self: ProvidesStaticType<'v>,
{
    fn get_attr(&self, name: &str, heap: Heap<'v>) -> Option<Value<'v>> {
        self.get_attr_hashed(Hashed::new(name), heap)
    }

    fn get_attr_hashed(&self, name: Hashed<&str>, _: Heap<'v>) -> Option<Value<'v>> {
        self.fields.get_hashed(name).map(|value| value.to_value())
    }

    fn dir_attr(&self) -> Vec<String> {
        self.fields.keys().cloned().collect()
    }

    fn equals(&self, other: Value<'v>) -> starlark::Result<bool> {
        let Some(other) =
            Struct::from_value(other).filter(|other| other.fields.keys().eq(self.fields.keys()))
        else {
            return Ok(false);
        };
        self.entries().zip(other.entries()).try_fold(true, |same, ((_, a), (_, b))| Ok(same && a.equals(b)?))
    }

    fn write_hash(&self, hasher: &mut StarlarkHasher) -> starlark::Result<()> {
        self.entries().try_for_each(|(name, value)| {
            name.hash(hasher);
            value.write_hash(hasher)
        })
    }

    fn add(&self, other: Value<'v>, heap: Heap<'v>) -> Option<starlark::Result<Value<'v>>> {
        let other = Struct::from_value(other)?;
        Some(match other.fields.keys().find(|name| self.fields.contains_key(*name)) {
            Some(name) => Err(anyhow!("cannot add two structs that both have the field \"{name}\"").into()),
            None => Ok(heap.alloc(Struct::new(self.entries().chain(other.entries())))),
        })
    }
}

#[starlark_value(type = "Provider")]
impl<'v, V: ValueLike<'v>> StarlarkValue<'v> for ProviderGen<V>
where
    Self: ProvidesStaticType<'v>,
{
    fn invoke(
        &self,
        _: Value<'v>,
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        let given = Given::of(args, eval)?;
        if self.init.to_value().is_none() {
            args.no_positional_args(eval.heap())?;
            return Ok(eval.heap().alloc(Struct::new(given.named)));
        }
        let fields = DictRef::from_value(given.call(self.init.to_value(), eval)?);
        let fields = fields.ok_or_else(|| anyhow!("a provider's init must return a dict"))?;
        Ok(eval
            .heap()
            .alloc(Struct::new(fields.iter().filter_map(|(name, value)| Some((name.unpack_str()?, value))))))
    }

    /// An address would change when the module is frozen.
    fn write_hash(&self, _: &mut StarlarkHasher) -> starlark::Result<()> {
        Ok(())
    }
}

#[starlark_module]
pub fn globals(builder: &mut GlobalsBuilder) {
    fn r#struct<'v>(
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Struct<'v>> {
        args.no_positional_args(eval.heap())?;
        Ok(Struct::new(Given::of(args, eval)?.named))
    }

    fn provider<'v>(
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        let (heap, raw) = (eval.heap(), Provider { init: Value::new_none() });
        Ok(match Given::of(args, eval)?.get("init") {
            Some(init) => heap.alloc((Provider { init }, raw)),
            None => heap.alloc(raw),
        })
    }
}
