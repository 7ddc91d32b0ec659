//! The built-in templates, and those that a workspace puts in their place.
//!
//! They are flat: lists are joined, and values escaped for their format, before they get here.

use anyhow::{Context, Result};
use handlebars::Handlebars;
use serde::Serialize;

use crate::load::Layout;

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
            let text = if layout.is_file(&path) {
                layout.read(&path)?.replace("\r\n", "\n")
            } else {
                text.to_owned()
            };
            registry.register_template_string(name, text).with_context(|| format!("in {path}"))?;
        }
        Ok(Templates(registry))
    }

    /// The result ends in a line break, whether or not the template's file does.
    pub fn render(&self, name: &str, values: &impl Serialize) -> Result<String> {
        // `Handlebars::render` would reserve 8 KiB for each of very many short results.
        let mut bytes = Vec::with_capacity(256);
        self.0
            .render_to_write(name, values, &mut bytes)
            .with_context(|| format!("in {FOLDER}/{name}.hbs"))?;
        let mut text = String::from_utf8(bytes)?;
        if !text.ends_with('\n') {
            text.push('\n');
        }
        Ok(text)
    }
}
