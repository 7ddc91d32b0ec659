//! The functions of BUILD files, which macros reach through `native`.

use anyhow::bail;
use starlark::environment::GlobalsBuilder;
use starlark::eval::{Arguments, Evaluator};
use starlark::starlark_module;
use starlark::values::Value;
use starlark::values::list::AllocList;
use starlark::values::list_or_tuple::UnpackListOrTuple;
use starlark::values::none::{NoneOr, NoneType};

use super::context::Context;
use super::glob;
use crate::graph::{self, Kind, Type};

fn declare<'v>(
    kind: Kind,
    args: &Arguments<'v, '_>,
    eval: &Evaluator<'v, '_, '_>,
) -> starlark::Result<NoneType> {
    args.no_positional_args(eval.heap())?;
    let context = Context::of(eval);
    let arguments = args.names_map()?.into_iter().map(|(key, value)| (key.as_str(), value));
    context.package()?.add_rule(kind, arguments, &context.settings, &context.expectations)?;
    Ok(NoneType)
}

macro_rules! rules {
    ($($name:ident $kind:ident),*) => {
        #[starlark_module]
        fn rules(builder: &mut GlobalsBuilder) {
            $(fn $name<'v>(args: &Arguments<'v, '_>, eval: &mut Evaluator<'v, '_, '_>) -> starlark::Result<NoneType> {
                declare(Kind::$kind, args, eval)
            })*
        }
    };
}

rules!(
    py_test PyTest, py_binary PyBinary, py_library PyLibrary,
    sh_test ShTest, sh_binary ShBinary, sh_library ShLibrary,
    test_suite TestSuite, genrule Genrule, filegroup Filegroup, alias Alias, rulegen_fixture Fixture
);

pub fn globals(builder: &mut GlobalsBuilder) {
    rules(builder);
    functions(builder);
}

#[starlark_module]
fn functions(builder: &mut GlobalsBuilder) {
    fn glob<'v>(
        #[starlark(default = UnpackListOrTuple::default())] include: UnpackListOrTuple<&'v str>,
        #[starlark(default = UnpackListOrTuple::default())] exclude: UnpackListOrTuple<&'v str>,
        #[starlark(default = 1)] exclude_directories: i32,
        #[starlark(default = true)] allow_empty: bool,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let context = Context::of(eval);
        let mut package = context.package()?;
        let with_folders = exclude_directories == 0;
        let found =
            glob::glob(&context.layout, package.name(), &include.items, &exclude.items, with_folders)?;
        if found.is_empty() && !allow_empty {
            bail!("glob({:?}) finds no file, and allow_empty is False", include.items);
        }
        // A name that starts with "@" would be read as a repository's.
        let as_label = |name: &String| match name.starts_with('@') {
            true => eval.heap().alloc(format!(":{name}")),
            false => eval.heap().alloc(name.as_str()),
        };
        let list = eval.heap().alloc(AllocList(found.iter().map(as_label).collect::<Vec<_>>()));
        package.globbed.extend(found);
        Ok(list)
    }

    fn exports_files<'v>(
        srcs: Value<'v>,
        #[starlark(default = NoneOr::None)] visibility: NoneOr<Value<'v>>,
        licenses: Option<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneType> {
        let _ = licenses;
        let context = Context::of(eval);
        let mut package = context.package()?;
        let visibility = match visibility {
            NoneOr::Other(given) => package.convert(Type::Texts, given, &context.settings)?,
            NoneOr::None => graph::Value::Texts([].into()),
        };
        if let graph::Value::Labels(labels) = package.convert(Type::Labels, srcs, &context.settings)? {
            labels.iter().try_for_each(|label| package.export(label, visibility.clone()))?;
        }
        Ok(NoneType)
    }

    /// Only `default_visibility` matters, and only to the BUILD files that are emitted.
    fn package<'v>(args: &Arguments<'v, '_>, eval: &mut Evaluator<'v, '_, '_>) -> starlark::Result<NoneType> {
        const KEYS: [&str; 7] = [
            "default_visibility",
            "default_testonly",
            "default_deprecation",
            "default_applicable_licenses",
            "default_package_metadata",
            "features",
            "licenses",
        ];
        args.no_positional_args(eval.heap())?;
        let context = Context::of(eval);
        let mut builder = context.package()?;
        for (key, value) in args.names_map()? {
            if !KEYS.contains(&key.as_str()) {
                return Err(crate::suggest::unknown("argument of package()", key.as_str(), KEYS).into());
            }
            if key.as_str() == KEYS[0]
                && let graph::Value::Texts(visibility) =
                    builder.convert(Type::Texts, value, &context.settings)?
            {
                builder.package.default_visibility = Some(visibility);
            }
        }
        Ok(NoneType)
    }

    fn licenses(license_strings: UnpackListOrTuple<&str>) -> anyhow::Result<NoneType> {
        drop(license_strings);
        Ok(NoneType)
    }

    fn package_name(eval: &mut Evaluator) -> anyhow::Result<String> {
        Ok(Context::of(eval).package()?.name().to_owned())
    }

    fn repository_name() -> anyhow::Result<&'static str> {
        Ok("@")
    }
}
