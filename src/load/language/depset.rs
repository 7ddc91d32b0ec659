//! `depset`. In the loading phase these are small, so each holds its items in a flat list.

use anyhow::{anyhow, bail};
use starlark::collections::{SmallSet, StarlarkHasher};
use starlark::environment::{GlobalsBuilder, Methods, MethodsBuilder};
use starlark::values::list_or_tuple::UnpackListOrTuple;
use starlark::values::none::NoneOr;
use starlark::values::{Heap, ProvidesStaticType, StarlarkValue, Value, ValueLike, starlark_value};
use starlark::{starlark_complex_value, starlark_module};

use super::Unknown;

holder! { Depset DepsetGen { items: Vec<V>, } }

shown!([V] DepsetGen<V>, |this| {
    let items: Vec<String> = this.items.iter().map(|item| item.to_value().to_repr()).collect();
    format!("depset([{}])", items.join(", "))
});

starlark::methods_static!(METHODS = methods);

#[starlark_value(type = "depset")]
impl<'v, V: ValueLike<'v>> StarlarkValue<'v> for DepsetGen<V>
where
    Self: ProvidesStaticType<'v>,
{
    fn get_methods() -> Option<&'static Methods> {
        Some(METHODS.methods())
    }

    fn to_bool(&self) -> bool {
        !self.items.is_empty()
    }

    fn write_hash(&self, _: &mut StarlarkHasher) -> starlark::Result<()> {
        Ok(())
    }
}

#[starlark_module]
fn methods(builder: &mut MethodsBuilder) {
    fn to_list<'v>(this: &Depset<'v>) -> anyhow::Result<Vec<Value<'v>>> {
        Ok(this.items.clone())
    }
}

fn distinct<'v>(items: impl Iterator<Item = Value<'v>>) -> anyhow::Result<Vec<Value<'v>>> {
    let mut set = SmallSet::new();
    for item in items {
        set.insert_hashed(
            item.get_hashed().map_err(|_| anyhow!("a depset cannot hold a {}", item.get_type()))?,
        );
    }
    Ok(set.into_iter().collect())
}

#[starlark_module]
pub fn globals(builder: &mut GlobalsBuilder) {
    fn depset<'v>(
        #[starlark(default = NoneOr::None)] direct: NoneOr<Value<'v>>,
        #[starlark(default = "default")] order: &str,
        #[starlark(require = named, default = NoneOr::None)] transitive: NoneOr<UnpackListOrTuple<Value<'v>>>,
        heap: Heap<'v>,
    ) -> anyhow::Result<Depset<'v>> {
        let open = |list: Value<'v>| {
            anyhow::Ok(list.iterate(heap).map_err(starlark::Error::into_anyhow)?.collect::<Vec<_>>())
        };
        let direct = direct.into_option().map(open).transpose()?.unwrap_or_default();
        let mut below = Vec::new();
        for set in transitive.into_option().into_iter().flatten() {
            match Depset::from_value(set) {
                Some(set) => below.extend(&set.items),
                None if Unknown::from_value(set).is_some() => below.extend(open(set)?),
                None => bail!("\"transitive\" takes depsets, not a {}", set.get_type()),
            }
        }
        let items = match order {
            "default" | "postorder" => distinct(below.into_iter().chain(direct))?,
            "preorder" => distinct(direct.into_iter().chain(below))?,
            "topological" => distinct(direct.into_iter().chain(below).rev())?.into_iter().rev().collect(),
            _ => {
                return Err(crate::suggest::unknown(
                    "order",
                    order,
                    ["default", "postorder", "preorder", "topological"],
                ));
            }
        };
        Ok(Depset { items })
    }
}
