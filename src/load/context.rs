//! What a built-in function can reach while a file is evaluated.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use starlark::any::ProvidesStaticType;
use starlark::eval::Evaluator;

use super::Layout;
use super::expectations::ExpectationsFile;
use super::language::Unknown;
use super::package::PackageBuilder;
use crate::spec::Settings;

#[derive(ProvidesStaticType)]
pub struct Context {
    pub layout: Arc<Layout>,
    pub settings: Arc<Settings>,
    pub expectations: Arc<ExpectationsFile>,
    /// Whether a list of cases may be missing or stale.
    pub discovering: bool,
    /// Whether suites note their entries, with what each matches.
    pub notes_entries: bool,
    /// The package whose BUILD file is being evaluated, if one is.
    pub package: Option<RefCell<PackageBuilder>>,
    /// What the files at the root have declared so far, while one is being evaluated.
    pub declared: RefCell<Declarations>,
    /// The unknown condition of the choice that is being evaluated.
    pub fork: Cell<Option<Unknown>>,
}

#[derive(Clone, Default)]
pub struct Declarations {
    pub settings: Settings,
    /// The folders of `local_repository`, which hold none of this workspace's packages.
    pub nested: Vec<String>,
    /// For each module that MODULE.bazel depends on, the name that labels use.
    pub apparent: Vec<(String, String)>,
    /// The texts of BUILD files that `new_local_repository` gives, by their paths.
    pub build_files: BTreeMap<String, String>,
    /// The files that MODULE.bazel includes, and that have not been evaluated yet.
    pub includes: Vec<String>,
    /// Whether a setting needs to know of others, which may stand below it.
    pub wants_second_pass: bool,
    /// As in [`super::Options`].
    pub skips_inventories: bool,
}

impl Context {
    pub fn of<'a>(eval: &Evaluator<'_, 'a, '_>) -> &'a Context {
        eval.extra.and_then(|extra| extra.downcast_ref()).expect("every evaluation has a context")
    }

    pub fn package(&self) -> Result<RefMut<'_, PackageBuilder>> {
        let package = self.package.as_ref();
        Ok(package
            .context("this can only be called from a BUILD file, or a macro that one calls")?
            .borrow_mut())
    }

    pub fn print(&self, text: &str) {
        let again = self.package.as_ref().is_some_and(|package| package.borrow().trap.is_some());
        if !again {
            let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("DEBUG: {text}\n").as_bytes());
        }
    }
}
