//! The built-in templates, and those that a workspace puts in their place.
//!
//! They are flat: lists are joined, and values escaped for their format, before they get here.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use handlebars::template::TemplateElement;
use handlebars::{Handlebars, RenderErrorReason};
use serde::Serialize;

use super::Pieces;
use crate::load::Layout;
use crate::process;

const FOLDER: &str = "templates";

macro_rules! built_in {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../../templates/", $name, ".hbs")))),*] };
}

const BUILT_IN: [(&str, &str); 14] = built_in![
    "BUILD.bazel",
    "CTestCustom.cmake",
    "CTestTestfile.cmake",
    "MODULE.bazel",
    "WORKSPACE.bazel",
    "bazel-defs.bzl",
    "bazel-exec.sh",
    "bazel-rule",
    "build.ninja",
    "bundle-run.sh",
    "ctest-action",
    "ninja-action",
    "ninja-target",
    "plan.json",
];

pub struct Templates(Handlebars<'static>);

impl Templates {
    pub fn of(layout: &Layout) -> Result<Templates> {
        let mut registry = Handlebars::new();
        registry.set_strict_mode(true);
        registry.register_escape_fn(handlebars::no_escape);
        if layout.root.join(FOLDER).is_dir() {
            layout.consult(FOLDER);
        }
        for (name, text) in BUILT_IN {
            let path = format!("{FOLDER}/{name}.hbs");
            let text = if layout.is_file(&path) { layout.read(&path)? } else { text.to_owned() };
            capped(name, || registry.register_template_string(name, text))
                .with_context(|| format!("in {path}"))?;
        }
        Ok(Templates(registry))
    }

    /// The result ends in a line break, whether or not the template's file does.
    pub fn render(&self, name: &str, values: &impl Serialize) -> Result<String> {
        let text = self.render_bare(name, values)?;
        Ok(if text.ends_with('\n') { text } else { text + "\n" })
    }

    fn render_bare(&self, name: &str, values: &impl Serialize) -> Result<String> {
        capped(name, || self.0.render(name, values)).map_err(|error| {
            let line = error.line_no.map(|line| format!(":{line}")).unwrap_or_default();
            match error.reason() {
                RenderErrorReason::MissingVariable(Some(key)) => {
                    anyhow!("{FOLDER}/{name}.hbs{line}: it has no value {key:?}")
                }
                reason => anyhow!("{FOLDER}/{name}.hbs{line}: {reason}"),
            }
        })
    }

    pub fn stencil<const N: usize>(
        &self,
        name: &'static str,
        keys: [&'static str; N],
    ) -> Result<Stencil<'_, N>> {
        let is_flat = |element: &TemplateElement| match element {
            TemplateElement::Expression(shown) => shown.params.is_empty() && shown.hash.is_empty(),
            _ => matches!(element, TemplateElement::RawString(_) | TemplateElement::Comment(_)),
        };
        let mut stencil = Stencil { templates: self, name, keys, cut: None };
        if self.0.get_template(name).is_some_and(|template| template.elements.iter().all(is_flat)) {
            let gaps: BTreeMap<&str, String> =
                keys.iter().enumerate().map(|(at, key)| (*key, format!("\0{at}\0"))).collect();
            let text = self.render_bare(name, &gaps)?;
            let parts: Vec<&str> = text.split('\0').collect();
            let cut = |pair: &[&str]| {
                (pair[0].to_owned(), pair.get(1).and_then(|at| at.parse().ok()).filter(|at| *at < N))
            };
            stencil.cut = Some(parts.chunks(2).map(cut).collect());
        }
        Ok(stencil)
    }
}

fn capped<T>(name: &str, work: impl FnOnce() -> T) -> T {
    process::capped(format!("{FOLDER}/{name}.hbs: evaluating it"), process::Caps::EVALUATION, work)
}

/// A template that is filled very often, or with very long values.
pub struct Stencil<'a, const N: usize> {
    templates: &'a Templates,
    name: &'static str,
    keys: [&'static str; N],
    /// If it only shows its values: each of its texts, and the value after that.
    cut: Option<Vec<(String, Option<usize>)>>,
}

impl<const N: usize> Stencil<'_, N> {
    pub fn fill(&self, values: [&str; N], out: &mut String) -> Result<()> {
        match &self.cut {
            Some(cut) => {
                cut.iter().for_each(|(text, at)| out.extend([&**text, at.map_or("", |at| values[at])]))
            }
            None => {
                *out += &self
                    .templates
                    .render(self.name, &BTreeMap::from_iter(self.keys.into_iter().zip(values)))?
            }
        }
        if !out.ends_with('\n') {
            out.push('\n');
        }
        Ok(())
    }

    pub fn shows(&self, key: &str) -> bool {
        self.cut
            .as_ref()
            .is_none_or(|cut| cut.iter().any(|(_, at)| at.is_some_and(|at| self.keys[at] == key)))
    }

    pub fn around(&self, mut values: [Pieces; N]) -> Result<Pieces> {
        let mut pieces = vec![String::new()];
        let Some(cut) = &self.cut else {
            let joined = values.map(|value| value.concat());
            return self.fill(joined.each_ref().map(String::as_str), &mut pieces[0]).map(|()| pieces);
        };
        for (turn, (text, at)) in cut.iter().enumerate() {
            pieces.push(text.clone());
            let comes_again = cut[turn + 1..].iter().any(|(_, later)| later == at);
            pieces.extend(at.iter().flat_map(|at| {
                if comes_again { values[*at].clone() } else { std::mem::take(&mut values[*at]) }
            }));
        }
        Ok(pieces)
    }
}
