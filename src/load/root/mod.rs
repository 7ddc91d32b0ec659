//! Reads the files at the root: rulegen's settings, and of Bazel's files the names and the repositories.

mod bazel;
mod settings;

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use starlark::environment::{Globals, Module};

use super::Layout;
use super::context::{Context, Declarations};
use super::language::{self, syntax};
use super::modules::Modules;
use crate::spec::Settings;
use crate::{file, suggest};

pub use bazel::repository_functions;

const MODULE_FILE: &str = "MODULE.bazel";
const REPO_FILE: &str = "REPO.bazel";

static WORKSPACE: LazyLock<Globals> =
    LazyLock::new(|| language::common_globals().with(settings::functions).with(repository_functions).build());
static MODULE: LazyLock<Globals> =
    LazyLock::new(|| language::common_globals().with(bazel::module_functions).build());
static GUARDED_WORKSPACE: LazyLock<Globals> = LazyLock::new(|| language::guarded(&WORKSPACE));

pub fn evaluate(layout: &Arc<Layout>, skips_inventories: bool) -> Result<Declarations> {
    let own = ["WORKSPACE.rulegen", "WORKSPACE"].into_iter().find(|path| layout.is_file(path));
    let bazels = of_bazel(layout, own)?;
    let Some(path) = own else { return Ok(bazels) };
    // A backend or a lane can stand above the driver that it names. So the file is evaluated once
    // for its drivers, and then again to check names against them, where the call is still at hand.
    let pass = |known: Settings| {
        let modules = Modules::new(layout, &Arc::new(known));
        let context = modules.context(None);
        context.declared.replace(bazels.clone());
        context.declared.borrow_mut().settings.name = None;
        context.declared.borrow_mut().skips_inventories = skips_inventories;
        evaluate_own(layout, path, &modules, &context)?;
        let mut declared = context.declared.into_inner();
        declared.settings.name = declared.settings.name.or(bazels.settings.name.clone());
        anyhow::Ok(declared)
    };
    let first = pass(Settings { name: None, ..bazels.settings.clone() })?;
    if !first.wants_second_pass {
        return Ok(first);
    }
    pass(Settings { name: Some(first.settings.workspace_name().to_owned()), ..first.settings })
}

/// What the files declare that only Bazel takes settings from.
fn of_bazel(layout: &Arc<Layout>, own: Option<&str>) -> Result<Declarations> {
    let is_users = |path: &&str| layout.is_file(path) && !file::is_generated(&layout.root.join(path));
    let modules = Modules::new(layout, &Arc::default());
    let context = modules.context(None);
    let mut open: Vec<String> =
        [MODULE_FILE, REPO_FILE].into_iter().filter(is_users).map(str::to_owned).collect();
    let mut done = Vec::new();
    while let Some(path) = open.pop() {
        if !done.contains(&path) {
            evaluate_leniently(layout, &path, &modules, &MODULE, &context)?;
            open.append(&mut context.declared.borrow_mut().includes);
            done.push(path);
        }
    }
    if let Some(path) =
        ["WORKSPACE.bazel", "WORKSPACE"].into_iter().find(is_users).filter(|path| Some(*path) != own)
    {
        evaluate_leniently(layout, path, &modules, &GUARDED_WORKSPACE, &context)?;
    }
    let Declarations { settings, nested, apparent, build_files, .. } = context.declared.into_inner();
    let Settings { name, own_names, module, is_bazels, repositories, .. } = settings;
    let module = module.or(done.iter().any(|path| path == MODULE_FILE).then(Default::default));
    let settings = Settings { name, own_names, module, is_bazels, repositories, ..Settings::default() };
    Ok(Declarations { settings, nested, apparent, build_files, ..Declarations::default() })
}

/// A WORKSPACE that loads something and has none of rulegen's settings, even misspelt, is Bazel's.
fn evaluate_own(layout: &Layout, path: &str, modules: &Modules, context: &Context) -> Result<()> {
    let ast = syntax::parse(path, &layout.read(path)?)?;
    let has_settings =
        syntax::names(&ast).iter().any(|name| suggest::nearest(name, settings::NAMES).is_some());
    if path == "WORKSPACE" && !has_settings && !ast.loads().is_empty() {
        return evaluate_leniently(layout, path, modules, &GUARDED_WORKSPACE, context);
    }
    Module::with_temp_heap(|module| modules.evaluate_at_root(&module, ast, &GUARDED_WORKSPACE, context))
}

/// Most of such a file is about fetching, and can fail for want of what was not fetched. So each
/// statement stands alone. A repository that is lost that way counts as missing, which is never silent.
fn evaluate_leniently(
    layout: &Layout,
    path: &str,
    modules: &Modules,
    globals: &Globals,
    context: &Context,
) -> Result<()> {
    let ast = syntax::parse(path, &layout.read(path)?)?;
    context.declared.borrow_mut().settings.is_bazels |= !ast.loads().is_empty();
    Module::with_temp_heap(|module| {
        for statement in syntax::statements(&ast) {
            let _ = syntax::parse(path, &statement)
                .and_then(|ast| modules.evaluate_at_root(&module, ast, globals, context));
        }
    });
    Ok(())
}
