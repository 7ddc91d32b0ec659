//! The functions of Bazel's WORKSPACE, MODULE.bazel and REPO.bazel. Nothing is ever fetched.

use anyhow::{Context as _, ensure};
use starlark::environment::GlobalsBuilder;
use starlark::eval::{Arguments, Evaluator};
use starlark::starlark_module;
use starlark::values::Value;
use starlark::values::list_or_tuple::UnpackListOrTuple;
use starlark::values::none::{NoneOr, NoneType};

use crate::label::{self, Label};
use crate::load::context::Context;
use crate::load::language::{Given, Inert, label_text};
use crate::load::{built_in, glob};

const IGNORED: &str = "
    android_ndk_repository android_sdk_repository bind register_execution_platforms
    register_toolchains";

/// WORKSPACE has these, and a macro has them in `native`.
pub fn repository_functions(builder: &mut GlobalsBuilder) {
    Inert::define(builder, IGNORED);
    repositories(builder);
}

fn text<'v>(given: &Given<'v>, name: &str) -> anyhow::Result<&'v str> {
    given
        .get(name)
        .and_then(Value::unpack_str)
        .with_context(|| format!("\"{name}\" must be given, as a string"))
}

fn add_repository(name: &str, path: &str, context: &Context) -> anyhow::Result<()> {
    ensure!(context.package.is_none(), "a repository can only be declared in WORKSPACE");
    label::check_repository(name)?;
    context.declared.borrow_mut().settings.repositories.0.insert(name.to_owned(), path.into());
    Ok(())
}

#[starlark_module]
fn repositories(builder: &mut GlobalsBuilder) {
    const __workspace_dir__: &str = ".";

    fn new_local_repository<'v>(
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<NoneType> {
        let (given, context) = (Given::of(args, eval)?, Context::of(eval));
        let name = text(&given, "name")?;
        let build = match given.get("build_file").and_then(label_text) {
            Some(file) => context
                .layout
                .read(&Label::parse(file, "", &context.declared.borrow().settings.own_names)?.path())?,
            None => text(&given, "build_file_content")?.to_owned(),
        };
        add_repository(name, text(&given, "path")?, context)?;
        context
            .declared
            .borrow_mut()
            .build_files
            .insert(format!("{}/{name}/BUILD.bazel", label::EXTERNAL), build);
        Ok(NoneType)
    }

    fn local_repository<'v>(
        #[starlark(require = named)] name: &str,
        #[starlark(require = named)] path: &str,
        #[starlark(require = named)] repo_mapping: Option<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneType> {
        let _ = repo_mapping;
        let context = Context::of(eval);
        add_repository(name, path, context)?;
        context
            .declared
            .borrow_mut()
            .nested
            .push(path.trim_start_matches("./").trim_end_matches('/').to_owned());
        Ok(NoneType)
    }

    /// `@bazel_tools` has this.
    fn maybe<'v>(args: &Arguments<'v, '_>, eval: &mut Evaluator<'v, '_, '_>) -> starlark::Result<Value<'v>> {
        let mut given = Given::of(args, eval)?;
        let rule =
            given.positional.first().copied().or(given.get("repo_rule")).context("maybe() needs a rule")?;
        given.named.retain(|(name, _)| *name != "repo_rule");
        given.named.extend(given.positional.get(1).map(|name| ("name", *name)));
        let name = given.get("name").and_then(Value::unpack_str).unwrap_or_default();
        if Context::of(eval).declared.borrow().settings.repositories.0.contains_key(name) {
            return Ok(Value::new_none());
        }
        eval.eval_function(rule, &[], &given.named)
    }
}

/// A statement that calls any other function of these files fails, and is passed over.
#[starlark_module]
pub fn module_functions(builder: &mut GlobalsBuilder) {
    fn module<'v>(args: &Arguments<'v, '_>, eval: &mut Evaluator<'v, '_, '_>) -> starlark::Result<NoneType> {
        let given = Given::of(args, eval)?;
        let [name, version, apparent] =
            ["name", "version", "repo_name"].map(|key| text(&given, key).unwrap_or_default().to_owned());
        let settings = &mut Context::of(eval).declared.borrow_mut().settings;
        settings.own_names.extend([name.clone(), apparent].into_iter().filter(|name| !name.is_empty()));
        settings.module = Some((name, version));
        Ok(NoneType)
    }

    fn bazel_dep<'v>(
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<NoneType> {
        let (given, mut declared) = (Given::of(args, eval)?, Context::of(eval).declared.borrow_mut());
        declared.settings.is_bazels = true;
        if let Ok(apparent) = text(&given, "repo_name") {
            declared.apparent.push((text(&given, "name")?.to_owned(), apparent.to_owned()));
        }
        Ok(NoneType)
    }

    fn local_path_override(module_name: &str, path: &str, eval: &mut Evaluator) -> anyhow::Result<NoneType> {
        add_repository(module_name, path, Context::of(eval)).map(|()| NoneType)
    }

    fn use_repo_rule<'v>(
        repo_rule_bzl_file: &str,
        repo_rule_name: &str,
    ) -> anyhow::Result<NoneOr<Value<'v>>> {
        let repository = Label::parse(repo_rule_bzl_file, "", &[])?;
        let rule =
            repository.repository().and_then(|repository| built_in::symbol(repository, repo_rule_name));
        Ok(NoneOr::from_option(rule.map(|rule| rule.to_value())))
    }

    fn include(label: &str, eval: &mut Evaluator) -> anyhow::Result<NoneType> {
        Context::of(eval).declared.borrow_mut().includes.push(Label::parse(label, "", &[])?.path());
        Ok(NoneType)
    }

    fn ignore_directories(dirs: UnpackListOrTuple<&str>, eval: &mut Evaluator) -> anyhow::Result<NoneType> {
        let context = Context::of(eval);
        let folders = glob::folders(&context.layout, &dirs.items)?;
        context.declared.borrow_mut().nested.extend(folders);
        Ok(NoneType)
    }
}
