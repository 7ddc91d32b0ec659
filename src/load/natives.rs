//! The functions of BUILD files, which macros reach through `native`.

use anyhow::bail;
use starlark::environment::{GlobalsBuilder, GlobalsStatic};
use starlark::eval::{Arguments, Evaluator};
use starlark::starlark_module;
use starlark::values::list::AllocList;
use starlark::values::list_or_tuple::UnpackListOrTuple;
use starlark::values::none::{NoneOr, NoneType};
use starlark::values::{UnpackValue, Value};

use super::context::Context;
use super::language::{self, LabelValue, Unknown};
use super::{existing, glob};
use crate::graph::{self, Type};
use crate::label;

pub fn globals(builder: &mut GlobalsBuilder) {
    static ALL: GlobalsStatic = GlobalsStatic::new("native", |builder| {
        language::built_in_rules(builder);
        existing::globals(builder);
        functions(builder);
    });
    ALL.populate(builder);
}

/// The strings of a list of patterns, which may be left out.
fn patterns<'v>(list: Option<Value<'v>>) -> anyhow::Result<Vec<&'v str>> {
    let strings =
        list.map(UnpackListOrTuple::unpack_value_err).transpose().map_err(starlark::Error::into_anyhow)?;
    Ok(strings.unwrap_or_default().items)
}

#[starlark_module]
fn functions(builder: &mut GlobalsBuilder) {
    fn glob<'v>(
        include: Option<Value<'v>>,
        exclude: Option<Value<'v>>,
        #[starlark(default = 1)] exclude_directories: i32,
        #[starlark(default = true)] allow_empty: bool,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        if let Some(unknown) = include.into_iter().chain(exclude).find_map(Unknown::within) {
            return Ok(eval.heap().alloc(unknown.clone()));
        }
        let (context, include) = (Context::of(eval), patterns(include)?);
        let mut package = context.package()?;
        let wanted =
            if exclude_directories == 0 { glob::Wanted::FilesAndFolders } else { glob::Wanted::Files };
        let folder = label::folder(package.name()).into_owned();
        let found = glob::glob(
            &context.layout,
            &mut package.listings,
            &folder,
            &include,
            &patterns(exclude)?,
            wanted,
        )?;
        if found.is_empty() && !allow_empty {
            bail!("glob({include:?}) finds no file, and allow_empty is False");
        }
        // A name that starts with "@" would be read as a repository's.
        let as_label = |name: &String| match name.starts_with('@') {
            true => eval.heap().alloc(format!(":{name}")),
            false => eval.heap().alloc(name.as_str()),
        };
        let list = eval.heap().alloc(AllocList(found.iter().map(as_label).collect::<Vec<_>>()));
        package.globbed.extend(found);
        package.package.globs.extend(include.into_iter().map(str::to_owned));
        Ok(list)
    }

    fn subpackages<'v>(
        #[starlark(require = named)] include: Value<'v>,
        #[starlark(require = named)] exclude: Option<Value<'v>>,
        #[starlark(require = named, default = false)] allow_empty: bool,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Vec<String>> {
        let (context, include) = (Context::of(eval), patterns(Some(include))?);
        let folder = label::folder(context.package()?.name()).into_owned();
        let found = glob::glob(
            &context.layout,
            &mut context.package()?.listings,
            &folder,
            &include,
            &patterns(exclude)?,
            glob::Wanted::Packages,
        )?;
        if found.is_empty() && !allow_empty {
            bail!("subpackages({include:?}) finds none, and allow_empty is False");
        }
        Ok(found)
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
        let (files, mut labels) = (package.convert(Type::Labels, srcs, &context.settings)?, Vec::new());
        files.collect_labels(&mut labels);
        labels.into_iter().try_for_each(|label| package.export(label, visibility.clone()))?;
        Ok(NoneType)
    }

    /// Only `default_visibility` matters, and only to the BUILD files that are emitted.
    fn package<'v>(args: &Arguments<'v, '_>, eval: &mut Evaluator<'v, '_, '_>) -> starlark::Result<NoneType> {
        const KEYS: [&str; 10] = [
            "default_visibility",
            "default_compatible_with",
            "default_hdrs_check",
            "default_restricted_to",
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
                && !value.is_none()
                && let graph::Value::Texts(visibility) =
                    builder.convert(Type::Texts, value, &context.settings)?
            {
                builder.package.default_visibility = Some(visibility);
            }
        }
        Ok(NoneType)
    }

    fn licenses<'v>(license_strings: Value<'v>) -> anyhow::Result<NoneType> {
        let _ = license_strings;
        Ok(NoneType)
    }

    fn package_default_visibility<'v>(eval: &mut Evaluator<'v, '_, '_>) -> anyhow::Result<Vec<Value<'v>>> {
        let package = Context::of(eval).package()?;
        let texts =
            package.package.default_visibility.iter().flat_map(|texts| texts.iter().map(|text| &**text));
        texts
            .chain([":__pkg__"])
            .map(|text| LabelValue::resolve(eval.heap().alloc(text), package.name(), eval))
            .collect()
    }

    fn package_name(eval: &mut Evaluator) -> anyhow::Result<String> {
        Ok(label::split(Context::of(eval).package()?.name()).1.to_owned())
    }

    fn package_relative_label<'v>(
        input: Value<'v>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        LabelValue::resolve(input, Context::of(eval).package()?.name(), eval)
    }

    fn repo_name(eval: &mut Evaluator) -> anyhow::Result<String> {
        repository(eval)
    }

    fn repository_name(eval: &mut Evaluator) -> anyhow::Result<String> {
        Ok(format!("@{}", repository(eval)?))
    }

    fn module_name(eval: &mut Evaluator) -> anyhow::Result<NoneOr<String>> {
        Ok(NoneOr::from_option(module(eval)?.map(|(name, _)| name)))
    }

    fn module_version(eval: &mut Evaluator) -> anyhow::Result<NoneOr<String>> {
        Ok(NoneOr::from_option(module(eval)?.map(|(_, version)| version)))
    }
}

/// That of the package which is being evaluated. The main one's name is empty.
fn repository(eval: &Evaluator) -> anyhow::Result<String> {
    Ok(label::split(Context::of(eval).package()?.name()).0.unwrap_or_default().to_owned())
}

/// The name and the version of that repository's module. Only the main one's file is read.
fn module(eval: &Evaluator) -> anyhow::Result<Option<(String, String)>> {
    let name = repository(eval)?;
    let main = Context::of(eval).settings.module.clone();
    Ok(main.map(|main| if name.is_empty() { main } else { (name, String::new()) }))
}
