//! Bazel's dialect of Starlark, and the values of its loading phase.

/// Declares a Starlark value that holds others.
macro_rules! holder {
    ($(#[$doc:meta])* $name:ident $generic:ident { $($field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(
            Debug, allocative::Allocative, starlark::coerce::Coerce,
            starlark::values::ProvidesStaticType, starlark::values::StarlarkPagablePanic, starlark::values::Trace,
        )]
        #[repr(C)]
        pub struct $generic<V: starlark::values::ValueLifetimeless> { $(pub $field: $type,)* }

        impl<'v> starlark::values::Freeze for $generic<starlark::values::Value<'v>> {
            type Frozen = $generic<starlark::values::FrozenValue>;

            fn freeze(self, freezer: &starlark::values::Freezer) -> starlark::values::FreezeResult<Self::Frozen> {
                Ok($generic { $($field: self.$field.freeze(freezer)?,)* })
            }
        }

        starlark_complex_value!(pub $name);
    };
}

/// Declares a Starlark value that holds only Rust's.
macro_rules! simple {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(
            Clone, Debug, allocative::Allocative, starlark::values::ProvidesStaticType,
            starlark::values::StarlarkPagablePanic,
        )]
        pub struct $name { $($(#[$about])* #[allocative(skip)] pub $field: $type,)* }

        starlark::starlark_simple_value!($name);
    };
}

/// Gives a value its text, and no JSON form.
macro_rules! shown {
    ($([$v:ident])? $type:path, |$this:ident| $text:expr) => {
        impl$(<'v, $v: starlark::values::ValueLike<'v>>)? std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let $this = self;
                f.write_str(&$text)
            }
        }

        impl$(<'v, $v: starlark::values::ValueLike<'v>>)? serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
                Err(serde::ser::Error::custom(format!("{self} is not plain data")))
            }
        }
    };
}

mod attributes;
mod depset;
pub mod errors;
mod gaps;
mod guards;
mod inert;
mod label;
mod macros;
mod methods;
mod nesting;
mod rules;
mod select;
mod structs;
pub mod syntax;
mod unknown;

use starlark::environment::{GlobalsBuilder, LibraryExtension};
use starlark::eval::{Arguments, Evaluator};
use starlark::values::dict::AllocDict;
use starlark::values::list::AllocList;
use starlark::values::{Heap, Value};

use crate::process;

pub use depset::Depset;
pub use guards::guarded;
pub use inert::Inert;
pub use label::{LabelValue, label_text};
pub use macros::run_finalizers;
pub use rules::built_in_rules;
pub use select::{Choice, Sum};
pub use structs::Struct;
pub use unknown::Unknown;

/// Does part of the evaluation of the file `name`.
pub fn capped<T>(name: &str, work: impl FnOnce() -> T) -> T {
    process::capped(format!("{name}: evaluating it"), process::Caps::EVALUATION, work)
}

/// The crate makes its tables of methods and its other extensions when it first compiles a function.
pub fn warm_up() {
    use LibraryExtension::*;
    Heap::temp(|heap| {
        let values = [heap.alloc(""), heap.alloc(AllocList::EMPTY), heap.alloc(AllocDict::EMPTY)];
        values.into_iter().for_each(|value| drop(value.dir_attr()));
    });
    let mut unused = GlobalsBuilder::new();
    [StructType, RecordType, EnumType, NamespaceType, Json, Typing, CallStack, Partial]
        .into_iter()
        .for_each(|extension| extension.add(&mut unused));
}

/// What every file has.
pub fn common_globals() -> GlobalsBuilder {
    GlobalsBuilder::extended_by(&[LibraryExtension::SetType])
        .with(depset::globals)
        .with(gaps::globals)
        .with(guards::hooks)
        .with(label::globals)
        .with(methods::hooks)
        .with(select::globals)
        .with(structs::globals)
}

/// What a `.bzl` file has beside those.
pub fn definitions(builder: &mut GlobalsBuilder) {
    inert::globals(builder);
    attributes::globals(builder);
    macros::globals(builder);
    rules::globals(builder);
}

/// The arguments of a call, with `*` and `**` opened.
pub struct Given<'v> {
    pub positional: Vec<Value<'v>>,
    pub named: Vec<(&'v str, Value<'v>)>,
}

impl<'v> Given<'v> {
    pub fn of(args: &Arguments<'v, '_>, eval: &Evaluator<'v, '_, '_>) -> starlark::Result<Given<'v>> {
        let named = args.names_map()?.into_iter().map(|(key, value)| (key.as_str(), value)).collect();
        Ok(Given { positional: args.positions(eval.heap())?.collect(), named })
    }

    /// A named argument, unless it is `None`.
    pub fn get(&self, name: &str) -> Option<Value<'v>> {
        self.named.iter().find(|(key, value)| *key == name && !value.is_none()).map(|(_, value)| *value)
    }

    fn is(&self, name: &str) -> bool {
        self.get(name).is_some_and(Value::to_bool)
    }

    fn call(&self, function: Value<'v>, eval: &mut Evaluator<'v, '_, '_>) -> starlark::Result<Value<'v>> {
        eval.eval_function(function, &self.positional, &self.named)
    }
}
