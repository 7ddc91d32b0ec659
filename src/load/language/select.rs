//! `select`, which stays symbolic while files are evaluated.

use anyhow::{bail, ensure};
use starlark::environment::GlobalsBuilder;
use starlark::values::dict::DictRef;
use starlark::values::{
    Heap, ProvidesStaticType, StarlarkValue, Value, ValueError, ValueLike, starlark_value,
};
use starlark::{starlark_complex_value, starlark_module};

use super::Unknown;

holder! {
    /// What `select` returns: plain values and choices, to be joined.
    Sum SumGen { terms: Vec<V>, }
}

holder! {
    /// One call of `select`. It is seen only inside a [`Sum`].
    Choice ChoiceGen { conditions: Vec<V>, values: Vec<V>, no_match_error: String, }
}

shown!([V] SumGen<V>, |this| this.terms.iter().map(|term| term.to_value().to_repr()).collect::<Vec<_>>().join(" + "));
shown!([V] ChoiceGen<V>, |this| {
    let branch = |(condition, value): (&V, &V)| format!("{}: {}", condition.to_value().to_repr(), value.to_value().to_repr());
    format!("select({{{}}})", this.conditions.iter().zip(&this.values).map(branch).collect::<Vec<_>>().join(", "))
});

impl<'v> Sum<'v> {
    pub fn select(
        branches: impl Iterator<Item = (Value<'v>, Value<'v>)>,
        no_match_error: &str,
        heap: Heap<'v>,
    ) -> Value<'v> {
        let (conditions, values) = branches.unzip();
        heap.alloc(Sum {
            terms: vec![heap.alloc(Choice { conditions, values, no_match_error: no_match_error.to_owned() })],
        })
    }

    /// The sum of values of which some may be sums.
    pub fn of(values: impl IntoIterator<Item = Value<'v>>, heap: Heap<'v>) -> Value<'v> {
        let terms = |value| Sum::from_value(value).map_or_else(|| vec![value], |sum| sum.terms.clone());
        heap.alloc(Sum { terms: values.into_iter().flat_map(terms).collect() })
    }
}

impl<'v, V: ValueLike<'v>> SumGen<V> {
    fn terms(&self) -> impl Iterator<Item = Value<'v>> {
        self.terms.iter().map(|term| term.to_value())
    }
}

fn can_be_added(value: Value) -> bool {
    matches!(value.get_type(), "list" | "tuple" | "string" | "select" | "depset")
        || Unknown::from_value(value).is_some()
}

#[starlark_value(type = "select")]
impl<'v, V: ValueLike<'v>> StarlarkValue<'v> for SumGen<V>
where
    Self: ProvidesStaticType<'v>,
{
    fn add(&self, right: Value<'v>, heap: Heap<'v>) -> Option<starlark::Result<Value<'v>>> {
        can_be_added(right).then(|| Ok(Sum::of(self.terms().chain([right]), heap)))
    }

    fn radd(&self, left: Value<'v>, heap: Heap<'v>) -> Option<starlark::Result<Value<'v>>> {
        can_be_added(left).then(|| Ok(Sum::of([left].into_iter().chain(self.terms()), heap)))
    }

    fn bit_or(&self, right: Value<'v>, heap: Heap<'v>) -> starlark::Result<Value<'v>> {
        if !matches!(right.get_type(), "dict" | "select") && Unknown::from_value(right).is_none() {
            return ValueError::unsupported_with(self, "|", right);
        }
        Ok(Sum::of(self.terms().chain([right]), heap))
    }

    fn equals(&self, other: Value<'v>) -> starlark::Result<bool> {
        Ok(Sum::from_value(other).is_some_and(|other| other.to_string() == self.to_string()))
    }
}

#[starlark_value(type = "selector")]
impl<'v, V: ValueLike<'v>> StarlarkValue<'v> for ChoiceGen<V> where Self: ProvidesStaticType<'v> {}

#[starlark_module]
pub fn globals(builder: &mut GlobalsBuilder) {
    fn select<'v>(
        #[starlark(require = pos)] branches: Value<'v>,
        #[starlark(default = "")] no_match_error: &str,
        heap: Heap<'v>,
    ) -> anyhow::Result<Value<'v>> {
        match DictRef::from_value(branches) {
            Some(branches) => {
                ensure!(!branches.is_empty(), "select({{}}) has no branch, so it can never be resolved");
                Ok(Sum::select(branches.iter(), no_match_error, heap))
            }
            None if Unknown::from_value(branches).is_some() => Ok(branches),
            None => bail!("select takes a dict, not a {}", branches.get_type()),
        }
    }
}
