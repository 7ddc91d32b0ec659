//! What a built-in function can reach while a file is evaluated.

use std::cell::{RefCell, RefMut};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use starlark::any::ProvidesStaticType;
use starlark::eval::Evaluator;

use super::Layout;
use super::expectations::ExpectationsFile;
use super::package::PackageBuilder;
use crate::spec::Settings;

#[derive(ProvidesStaticType)]
pub struct Context {
    pub layout: Arc<Layout>,
    pub settings: Arc<Settings>,
    pub expectations: Arc<ExpectationsFile>,
    /// Whether a list of cases may be missing or stale.
    pub discovering: bool,
    /// The package whose BUILD file is being evaluated, if one is.
    pub package: Option<RefCell<PackageBuilder>>,
    /// What WORKSPACE has declared so far, while it is being evaluated.
    pub declared: RefCell<Settings>,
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
}

impl starlark::PrintHandler for Context {
    fn println(&self, text: &str) -> starlark::Result<()> {
        let again = self.package.as_ref().is_some_and(|package| package.borrow().trap.is_some());
        if !again {
            eprintln!("DEBUG: {text}");
        }
        Ok(())
    }
}
