//! Evaluates Starlark files, and each `.bzl` file only once.
//!
//! Guarding against the symbols of missing repositories takes time. So a package is evaluated
//! plainly unless its loads turn out to reach one, and then with guarded copies of all its files.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, LazyLock, Mutex};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use starlark::codemap::FileSpan;
use starlark::environment::{FrozenModule, Globals, GlobalsBuilder, Module};
use starlark::eval::{Evaluator, ReturnFileLoader};
use starlark::syntax::AstModule;
use starlark::values::FrozenHeapName;

use super::context::Context;
use super::expectations::ExpectationsFile;
use super::language::{self, Unknown, errors, syntax};
use super::package::PackageBuilder;
use super::{Layout, built_in, natives, primitives, root};
use crate::label::{self, Label};
use crate::spec::Settings;
use crate::{limits, suggest};

fn macro_globals() -> GlobalsBuilder {
    let native = |native: &mut GlobalsBuilder| {
        [natives::globals, root::repository_functions].into_iter().for_each(|add| add(native))
    };
    language::common_globals().with_namespace("native", native).with_namespace("rulegen", primitives::globals)
}

static BZL: LazyLock<Globals> = LazyLock::new(|| macro_globals().with(language::definitions).build());
static BUILD: LazyLock<Globals> = LazyLock::new(|| macro_globals().with(natives::globals).build());
static GUARDED_BZL: LazyLock<Globals> = LazyLock::new(|| language::guarded(&BZL));
static GUARDED_BUILD: LazyLock<Globals> = LazyLock::new(|| language::guarded(&BUILD));

/// Has idle threads make what the first package will need, while the files at the root are read.
pub fn warm_up() {
    rayon::spawn(|| {
        built_in::warm_up();
        language::warm_up();
        [&BUILD, &BZL].into_iter().for_each(|globals| _ = LazyLock::force(globals));
    });
}

pub struct Modules {
    layout: Arc<Layout>,
    settings: Arc<Settings>,
    pub expectations: Arc<ExpectationsFile>,
    /// The path of the list of cases that is being written.
    pub discovering: Option<String>,
    pub notes_entries: bool,
    /// Plain and guarded. Each is held through a whole chain of loads, so that two threads never
    /// wait for each other's file.
    caches: [Mutex<Cache>; 2],
}

#[derive(Default)]
struct Cache {
    is_guarded: bool,
    /// `None` if the file needs guards.
    done: HashMap<Label, Result<Option<FrozenModule>, String>>,
    open: Vec<Label>,
    /// For the path of each `.bzl` file, those of the files that load it.
    loaders: HashMap<String, Vec<String>>,
}

const LOADS_SHOWN: usize = 20;

type Loads = Vec<(String, FrozenModule)>;

/// The symbols that a file takes from another, each with the place of its load.
type Wanted<'a> = BTreeMap<&'a str, FileSpan>;

impl Modules {
    pub fn new(layout: &Arc<Layout>, settings: &Arc<Settings>) -> Modules {
        Modules {
            layout: layout.clone(),
            settings: settings.clone(),
            expectations: Arc::default(),
            discovering: None,
            notes_entries: false,
            caches: [false, true].map(|is_guarded| Mutex::new(Cache { is_guarded, ..Cache::default() })),
        }
    }

    pub fn evaluate_package(&self, builder: PackageBuilder) -> (PackageBuilder, Result<()>) {
        let (name, context) = (builder.name().to_owned(), self.context(Some(builder)));
        let evaluate = || {
            let path = self
                .layout
                .build_file(&name)
                .with_context(|| format!("{} has lost its BUILD file", label::written(&name)))?;
            let shown = match label::split(&name) {
                (None, _) => path.clone(),
                (Some(_), _) => Label::new(&name, path.rsplit('/').next().unwrap_or_default())?.to_string(),
            };
            let ast = syntax::parse(&shown, &self.layout.read(&path)?)?;
            let plain = self.locked_loads(&ast, &name, false)?;
            let is_guarded = plain.is_none();
            context.package()?.is_guarded = is_guarded;
            let loads = plain.map_or_else(|| self.guarded_loads(&ast, &name), Ok)?;
            let globals = if is_guarded { &GUARDED_BUILD } else { &BUILD };
            Module::with_temp_heap(|module| run(&module, ast, is_guarded, &loads, globals, &context))
        };
        let outcome = evaluate();
        // A BUILD.rulegen that appears takes the place of the file that was read.
        self.layout.consult(&label::folder(&name));
        (context.package.expect("it was put there").into_inner(), outcome)
    }

    pub fn context(&self, package: Option<PackageBuilder>) -> Context {
        Context {
            layout: self.layout.clone(),
            settings: self.settings.clone(),
            expectations: self.expectations.clone(),
            discovering: self.discovering.is_some(),
            notes_entries: self.notes_entries,
            package: package.map(RefCell::new),
            declared: RefCell::default(),
            fork: None.into(),
        }
    }

    /// Evaluates all or part of a file at the root in `module`. `globals` must be guarded.
    pub fn evaluate_at_root(
        &self,
        module: &Module,
        ast: AstModule,
        globals: &Globals,
        context: &Context,
    ) -> Result<()> {
        let loads = self.guarded_loads(&ast, "")?;
        run(module, ast, true, &loads, globals, context)
    }

    /// The paths of the `.bzl` files that `is_wanted` picks, and of all that load them, however indirectly.
    pub fn loaders_of(&self, is_wanted: impl Fn(&str) -> bool) -> HashSet<String> {
        let caches: Vec<_> = self.caches.iter().filter_map(|cache| cache.lock().ok()).collect();
        let mut open: Vec<&String> =
            caches.iter().flat_map(|cache| cache.loaders.keys()).filter(|path| is_wanted(path)).collect();
        let mut found = HashSet::new();
        while let Some(path) = open.pop() {
            if found.insert(path.clone()) {
                open.extend(caches.iter().filter_map(|cache| cache.loaders.get(path)).flatten());
            }
        }
        found
    }

    fn guarded_loads(&self, ast: &AstModule, package: &str) -> Result<Loads> {
        self.locked_loads(ast, package, true)?.context("guarded files can load anything")
    }

    fn locked_loads(&self, ast: &AstModule, package: &str, is_guarded: bool) -> Result<Option<Loads>> {
        let cache = self.caches[usize::from(is_guarded)].lock();
        self.loads(ast, package, &mut *cache.map_err(|_| anyhow!("another thread has failed"))?)
    }

    /// `None` if the file needs guards.
    fn loads(&self, ast: &AstModule, package: &str, cache: &mut Cache) -> Result<Option<Loads>> {
        let (statements, mut loads) = (ast.loads(), Vec::new());
        for load in &statements {
            let alike = statements.iter().filter(|other| other.module_id == load.module_id);
            let wanted: Wanted = alike
                .flat_map(|load| load.symbols.values().map(|symbol| (*symbol, load.span.clone())))
                .collect();
            let module = self.label(load.module_id, package).and_then(|label| {
                let loader = load.span.filename();
                let loader = label::split(loader)
                    .0
                    .and_then(|_| Label::parse(loader, "", &[]).ok())
                    .map_or_else(|| loader.to_owned(), |label| label.path());
                cache.loaders.entry(label.path()).or_default().push(loader);
                self.offer(&label, &wanted, cache)
            });
            let module = module.map_err(|error| {
                let (cause, text) =
                    (format!("{error:#}"), load.span.source_span().lines().next().unwrap_or_default());
                // The middle of a long chain says nothing.
                if cache.open.len() > LOADS_SHOWN && cause.lines().count() > LOADS_SHOWN {
                    return error;
                }
                anyhow!("{}\n  loaded from {}: {text}", cause.trim_end(), place(&load.span))
            })?;
            let Some(module) = module else { return Ok(None) };
            loads.push((load.module_id.to_owned(), module));
        }
        Ok(Some(loads))
    }

    /// `@rulegen` is built in even for a workspace of that name.
    fn label(&self, text: &str, package: &str) -> Result<Label> {
        Label::parse(
            text,
            package,
            if text.starts_with("@rulegen//rules:") { &[] } else { &self.settings.own_names },
        )
    }

    /// A module that has the `wanted` symbols of the file `label`.
    fn offer(&self, label: &Label, wanted: &Wanted, cache: &mut Cache) -> Result<Option<FrozenModule>> {
        let repository =
            label.repository().filter(|name| *name != built_in::OWN_REPOSITORY).unwrap_or_default();
        let repository = self.settings.modules.get(repository).map_or(repository, String::as_str);
        let is_built_in = wanted.keys().all(|symbol| built_in::symbol(repository, symbol).is_some());
        let absence = self.layout.absence(label).filter(|_| !repository.is_empty());
        if !is_built_in && absence.is_none() {
            let Some(module) = self.module(label, cache)? else { return Ok(None) };
            let is_absent = |symbol: &&&str| {
                !symbol.starts_with('_') && !module.get_option(symbol).is_ok_and(|found| found.is_some())
            };
            let Some(symbol) = wanted.keys().find(is_absent) else { return Ok(Some(module)) };
            let names = module.names().map(|name| name.as_str()).filter(|name| !name.starts_with('_'));
            return Err(suggest::unknown(
                &format!("symbol of {label}"),
                symbol,
                names.filter(|name| name != symbol),
            ));
        } else if !is_built_in && !cache.is_guarded {
            return Ok(None);
        }
        Module::with_temp_heap(|module| {
            for (symbol, span) in wanted {
                let origin = || {
                    format!(
                        "{} loads {symbol} from {label}, and {}",
                        place(span),
                        absence.as_deref().unwrap_or_default()
                    )
                };
                let known = built_in::symbol(repository, symbol).map(|value| value.to_value());
                module.set(
                    symbol,
                    known.unwrap_or_else(|| module.heap().alloc(Unknown::new(symbol, origin()))),
                );
            }
            Ok(Some(module.freeze_named(FrozenHeapName::User(Box::new(label.to_string())))?))
        })
    }

    fn module(&self, label: &Label, cache: &mut Cache) -> Result<Option<FrozenModule>> {
        if let Some(first) = cache.open.iter().position(|open| open == label) {
            let chain: Vec<&str> = cache.open[first..].iter().chain([label]).map(Label::as_str).collect();
            bail!("load cycle: {}", chain.join(" -> "));
        }
        let limit = limits::NESTING;
        ensure!(
            cache.open.len() < limit,
            "cannot load {label}: the chain of loads is longer than the limit of {limit}"
        );
        if !cache.done.contains_key(label) {
            cache.open.push(label.clone());
            let module = self.evaluate_module(label, cache).map_err(|error| format!("{error:#}"));
            cache.open.pop();
            cache.done.insert(label.clone(), module);
        }
        cache.done[label].clone().map_err(|message| anyhow!(message))
    }

    fn evaluate_module(&self, label: &Label, cache: &mut Cache) -> Result<Option<FrozenModule>> {
        let name = label.repository().map_or_else(|| label.path(), |_| label.to_string());
        let ast = match label.repository() {
            Some(built_in::OWN_REPOSITORY) => built_in::file(label)?,
            _ => syntax::parse(&name, &self.source(label)?)?,
        };
        let Some(loads) = self.loads(&ast, label.package(), cache)? else { return Ok(None) };
        let globals = if cache.is_guarded { &GUARDED_BZL } else { &BZL };
        Module::with_temp_heap(|module| {
            run(&module, ast, cache.is_guarded, &loads, globals, &self.context(None))?;
            language::capped(&name, || {
                Ok(Some(module.freeze_named(FrozenHeapName::User(Box::new(name.clone())))?))
            })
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
            bail!("cannot load {label}: there is no file {}{hint}", self.layout.real(&path).display());
        }
        self.layout.read(&path)
    }
}

fn place(span: &FileSpan) -> String {
    format!("{}:{}", span.filename(), span.resolve_span().begin.line + 1)
}

fn run(
    module: &Module,
    ast: AstModule,
    is_guarded: bool,
    loads: &Loads,
    globals: &Globals,
    context: &Context,
) -> Result<()> {
    let modules = loads.iter().map(|(name, module)| (name.as_str(), module)).collect();
    let loader = ReturnFileLoader { modules: &modules };
    let mut eval = Evaluator::new(module);
    eval.set_loader(&loader);
    eval.set_max_tick_count(limits::STEPS)?;
    eval.extra = Some(context);
    let file = ast.file_span(Default::default()).file;
    let outcome = language::capped(file.filename(), || {
        let ast = syntax::with_hooks(ast, is_guarded)?;
        eval.eval_module(ast, globals)
            .and_then(|_| language::run_finalizers(&mut eval))
            .map_err(errors::plain)
    });
    let (name, limit) = (file.filename(), limits::STEPS);
    ensure!(
        eval.get_total_tick_count() <= limit,
        "{name}: evaluating it takes more than the limit of {limit} steps"
    );
    outcome
}
