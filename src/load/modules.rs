//! Evaluates Starlark files, and each `.bzl` file only once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use anyhow::{Context as _, Result, anyhow, bail};
use starlark::environment::{FrozenModule, Globals, GlobalsBuilder, LibraryExtension, Module};
use starlark::eval::{Evaluator, ReturnFileLoader};
use starlark::syntax::{AstModule, Dialect};
use starlark::values::FrozenHeapName;

use super::context::Context;
use super::expectations::ExpectationsFile;
use super::package::PackageBuilder;
use super::{Layout, label_value, natives, primitives};
use crate::label::{self, Label};
use crate::spec::Settings;
use crate::suggest;

const DIALECT: Dialect =
    Dialect { enable_keyword_only_arguments: true, enable_load_reexport: false, ..Dialect::Standard };

macro_rules! built_in {
    ($($name:literal),*) => {
        [$((concat!("@rulegen//rules:", $name), include_str!(concat!("../../rules/", $name)))),*]
    };
}

const RULES: [(&str, &str); 7] = built_in!(
    "checks.bzl",
    "defs.bzl",
    "e2e_test_suite.bzl",
    "entries.bzl",
    "fixture.bzl",
    "params.bzl",
    "sources.bzl"
);

/// Emitted BUILD files load their rules from these repositories, as Bazel 8 wants.
const BAZEL_RULES: [(&str, [&str; 3]); 2] = [
    ("@rules_python//python", ["py_binary", "py_library", "py_test"]),
    ("@rules_shell//shell", ["sh_binary", "sh_library", "sh_test"]),
];

pub fn common_globals() -> GlobalsBuilder {
    use LibraryExtension::{Json, Print, SetType, StructType};
    GlobalsBuilder::extended_by(&[StructType, Json, Print, SetType]).with(label_value::globals)
}

fn macro_globals() -> GlobalsBuilder {
    common_globals().with_namespace("native", natives::globals).with_namespace("rulegen", primitives::globals)
}

static BZL: LazyLock<Globals> = LazyLock::new(|| macro_globals().build());
static BUILD: LazyLock<Globals> = LazyLock::new(|| macro_globals().with(natives::globals).build());

pub struct Modules {
    layout: Arc<Layout>,
    settings: Arc<Settings>,
    pub expectations: Arc<ExpectationsFile>,
    /// The path of the list of cases that is being written.
    pub discovering: Option<String>,
    /// Held through a whole chain of loads, so that two threads never wait for each other's file.
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    done: HashMap<Label, Result<FrozenModule, String>>,
    open: Vec<Label>,
}

type Loads = Vec<(String, FrozenModule)>;

impl Modules {
    pub fn new(layout: &Arc<Layout>, settings: &Arc<Settings>) -> Modules {
        Modules {
            layout: layout.clone(),
            settings: settings.clone(),
            expectations: Arc::default(),
            discovering: None,
            cache: Mutex::default(),
        }
    }

    pub fn evaluate_package(&self, builder: PackageBuilder) -> (PackageBuilder, Result<()>) {
        let name = builder.name().to_owned();
        let context = self.context(Some(builder));
        let outcome = (self.layout.build_file(&name))
            .with_context(|| format!("//{name} has lost its BUILD file"))
            .and_then(|path| self.evaluate_file(&path, &BUILD, &context));
        // A BUILD.rulegen that appears takes the place of the file that was read.
        self.layout.consult(&name);
        (context.package.expect("it was put there").into_inner(), outcome)
    }

    pub fn context(&self, package: Option<PackageBuilder>) -> Context {
        Context {
            layout: self.layout.clone(),
            settings: self.settings.clone(),
            expectations: self.expectations.clone(),
            discovering: self.discovering.is_some(),
            package: package.map(RefCell::new),
            declared: RefCell::default(),
        }
    }

    /// Evaluates a BUILD or WORKSPACE file for what it declares.
    pub fn evaluate_file(&self, path: &str, globals: &Globals, context: &Context) -> Result<()> {
        let ast = parse(path, self.layout.read(path)?)?;
        let loads = {
            let mut cache = self.cache.lock().map_err(|_| anyhow!("another thread has failed"))?;
            self.loads(&ast, label::parent(path), &mut cache)?
        };
        Module::with_temp_heap(|module| run(&module, ast, &loads, globals, context))
    }

    fn loads(&self, ast: &AstModule, base: &str, cache: &mut Cache) -> Result<Loads> {
        let mut loads = Vec::new();
        for load in ast.loads() {
            let module = self.label(load.module_id, base).and_then(|label| {
                let module = self.module(&label, cache)?;
                let names: Vec<&str> =
                    module.names().map(|name| name.as_str()).filter(|name| !name.starts_with('_')).collect();
                match load.symbols.values().find(|symbol| !symbol.starts_with('_') && !names.contains(symbol))
                {
                    Some(symbol) => Err(suggest::unknown(&format!("symbol of {label}"), symbol, names)),
                    None => Ok(module),
                }
            });
            let place = || format!("{}:{}", load.span.filename(), load.span.resolve_span().begin.line + 1);
            let module = module.map_err(|error| {
                anyhow!(
                    "{}\n  loaded from {}: {}",
                    format!("{error:#}").trim_end(),
                    place(),
                    load.span.source_span().lines().next().unwrap_or_default()
                )
            })?;
            loads.push((load.module_id.to_owned(), module));
        }
        Ok(loads)
    }

    /// `base` is a package of this workspace, or `@repository//package`.
    fn label(&self, text: &str, base: &str) -> Result<Label> {
        let workspace = self.settings.workspace_name();
        match text.strip_prefix(':').filter(|_| base.starts_with("@rulegen//")) {
            Some(name) => Label::parse(&format!("{base}:{name}"), "", ""),
            None if text.starts_with("@rulegen//rules:") => Label::parse(text, "", ""),
            None => Label::parse(text, base, workspace),
        }
    }

    fn module(&self, label: &Label, cache: &mut Cache) -> Result<FrozenModule> {
        if let Some(first) = cache.open.iter().position(|open| open == label) {
            let chain: Vec<&str> = cache.open[first..].iter().chain([label]).map(Label::as_str).collect();
            bail!("load cycle: {}", chain.join(" -> "));
        }
        if !cache.done.contains_key(label) {
            cache.open.push(label.clone());
            let module = self.evaluate_module(label, cache).map_err(|error| format!("{error:#}"));
            cache.open.pop();
            cache.done.insert(label.clone(), module);
        }
        cache.done[label].clone().map_err(|message| anyhow!(message))
    }

    fn evaluate_module(&self, label: &Label, cache: &mut Cache) -> Result<FrozenModule> {
        let (name, base, text) = match label.repository() {
            None => (label.path(), label.package(), self.source(label)?),
            Some(_) => (label.to_string(), "@rulegen//rules", external_source(label)?),
        };
        let ast = parse(&name, text)?;
        let loads = self.loads(&ast, base, cache)?;
        Module::with_temp_heap(|module| {
            run(&module, ast, &loads, &BZL, &self.context(None))?;
            Ok(module.freeze_named(FrozenHeapName::User(Box::new(name)))?)
        })
    }

    fn source(&self, label: &Label) -> Result<String> {
        let path = label.path();
        if !self.layout.is_file(&path) {
            if self.discovering.as_ref().is_some_and(|list| *list == path || path.ends_with("_cases.bzl")) {
                return Ok("CASES = [\"undiscovered\"]".to_owned());
            }
            let name = path.rsplit('/').next().unwrap_or_default();
            let hint = suggest::hint(name, self.layout.names_in(label::parent(&path)));
            bail!("cannot load {label}: there is no file {path}{hint}");
        }
        self.layout.read(&path)
    }
}

fn external_source(label: &Label) -> Result<String> {
    if let Some((_, text)) = RULES.iter().find(|(name, _)| *name == label.as_str()) {
        return Ok((*text).to_owned());
    }
    let holds = |package: &str| label.as_str().split(':').next() == Some(package);
    if let Some((_, rules)) = BAZEL_RULES.iter().find(|(package, _)| holds(package)) {
        return Ok(rules.map(|rule| format!("{rule} = native.{rule}\n")).concat());
    }
    let hint = suggest::hint(label.as_str(), RULES.map(|(name, _)| name));
    bail!(
        "cannot load {label}: the only other repositories are @rulegen, @rules_python and @rules_shell{hint}"
    )
}

fn parse(name: &str, text: String) -> Result<AstModule> {
    // As in Bazel, a line break in a string is "\n" however the file ends its lines.
    let text = if text.contains('\r') { text.replace("\r\n", "\n") } else { text };
    AstModule::parse(name, text, &DIALECT).map_err(plain)
}

fn run(module: &Module, ast: AstModule, loads: &Loads, globals: &Globals, context: &Context) -> Result<()> {
    let modules = loads.iter().map(|(name, module)| (name.as_str(), module)).collect();
    let loader = ReturnFileLoader { modules: &modules };
    let mut eval = Evaluator::new(module);
    eval.set_loader(&loader);
    eval.set_print_handler(context);
    eval.extra = Some(context);
    eval.eval_module(ast, globals).map(drop).map_err(plain)
}

/// The cause, then the place with its line of source, then each call that led there.
fn plain(error: starlark::Error) -> anyhow::Error {
    let mut text = format!("{:#}", error.without_diagnostic());
    if let Some(name) = ["e2e_test_suite", "fixture", "check", "mode"]
        .iter()
        .find(|name| text.starts_with(&format!("Variable `{name}` not found")))
    {
        text = format!("{name} is not loaded; add load(\"@rulegen//rules:defs.bzl\", \"{name}\")");
    }
    let frames = &error.call_stack().frames;
    // A call's location lies in the function that the frame before it names.
    let callers = [None].into_iter().chain(frames.iter().map(|frame| Some(frame.name.as_str())));
    let mut places: Vec<_> = (frames.iter().zip(callers))
        .filter_map(|(frame, caller)| Some((frame.location.as_ref()?, caller)))
        .collect();
    if let Some(span) = error.span().filter(|span| places.last().is_none_or(|last| last.0 != *span)) {
        places.push((span, frames.last().map(|frame| frame.name.as_str())));
    }
    for (depth, (span, function)) in places.iter().rev().enumerate() {
        let begin = span.resolve_span().begin;
        let source: String = span
            .file
            .source_line(begin.line)
            .trim()
            .chars()
            .take(120)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
        let function = function.filter(|name| *name != "<module>").map(|name| format!(", in {name}"));
        text += &format!(
            "\n  {} {}:{}:{}{}\n      {source}",
            if depth == 0 { "at" } else { "called from" },
            span.filename(),
            begin.line + 1,
            begin.column + 1,
            function.unwrap_or_default(),
        );
    }
    anyhow!(text)
}
