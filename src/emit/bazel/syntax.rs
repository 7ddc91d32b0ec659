//! Prints Starlark as buildifier would leave it.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;

use super::{SPACED_TEST, WRAPPER_FOLDER};
use crate::graph::Target;
use crate::label::Label;

pub enum Expression {
    /// A number or a constant.
    Bare(String),
    Text(String),
    List(Vec<String>),
    Dict(BTreeMap<String, String>),
}

pub struct Rule {
    pub kind: &'static str,
    pub name: String,
    /// One to a line, indented.
    pub attributes: String,
    pub wrapped: bool,
    /// Source files that the rule uses and its definition does not name.
    pub implicit_files: Vec<Label>,
}

impl Default for Expression {
    fn default() -> Expression {
        Expression::List(Vec::new())
    }
}

impl Expression {
    pub fn strings<S: Into<String>>(items: impl IntoIterator<Item = S>) -> Expression {
        Expression::List(items.into_iter().map(Into::into).collect())
    }

    /// Each label once, in its shortest form from the package of `user`.
    pub fn labels<'a>(labels: impl Iterator<Item = &'a Label>, user: &Target) -> Expression {
        let mut seen = FxHashSet::default();
        let short = |label: &Label| {
            let (package, name) = (label.package(), label.name());
            if package != user.label.package() {
                let implied = package.rsplit('/').next() == Some(name);
                return if implied { format!("//{package}") } else { label.to_string() };
            }
            // By custom a file has no colon, and a rule has one.
            let is_file = name.contains('.') && !name.starts_with('@');
            if is_file { name.to_owned() } else { format!(":{name}") }
        };
        Expression::strings(labels.filter(|label| seen.insert(*label)).map(short))
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Expression::List(items) => items.is_empty(),
            Expression::Dict(entries) => entries.is_empty(),
            Expression::Bare(_) | Expression::Text(_) => false,
        }
    }

    pub fn extend_list<'a>(&mut self, more: impl IntoIterator<Item = &'a str>) {
        let Expression::List(items) = self else { return };
        for item in more {
            if !items.iter().any(|there| there == item) {
                items.push(item.to_owned());
            }
        }
    }

    pub fn extend_dict(&mut self, more: impl IntoIterator<Item = (String, String)>) {
        match self {
            Expression::Dict(entries) => entries.extend(more),
            _ => *self = Expression::Dict(more.into_iter().collect()),
        }
    }
}

impl Rule {
    pub fn new(name: &str, kind: &'static str, attributes: BTreeMap<&str, Expression>) -> Rule {
        const FIRST: [&str; 5] = ["size", "timeout", "testonly", "srcs", "outs"];
        const SORTED: [&str; 7] = ["data", "deps", "srcs", "tags", "tests", "tools", "visibility"];
        let mut attributes: Vec<_> = attributes.into_iter().filter(|(_, value)| !value.is_empty()).collect();
        let rank = |name| FIRST.iter().position(|first| *first == name).unwrap_or(FIRST.len());
        attributes.sort_by_key(|(name, _)| (*name == "deps", rank(*name)));
        let mut text = String::new();
        for (name, value) in attributes {
            // The order of these decides that of $(SRCS).
            let ordered = name == "srcs" && matches!(kind, "genrule" | "filegroup");
            let value = match value {
                Expression::Bare(bare) => bare,
                Expression::Text(text) => string(&text),
                Expression::List(items)
                    if ordered && kind == "filegroup" && !items.is_sorted_by_key(|i| sort_key(i)) =>
                {
                    text += "    # do not sort\n";
                    list(&items, 1)
                }
                Expression::List(items) if SORTED.contains(&name) && !ordered => sorted_list(items, 1),
                Expression::List(items) => list(&items, 1),
                Expression::Dict(entries) => {
                    let entries =
                        entries.iter().map(|(key, value)| format!("{}: {}", string(key), string(value)));
                    sequence(entries.collect(), ['{', '}'], 1)
                }
            };
            text.extend(["    ", name, " = ", &value, ",\n"]);
        }
        Rule { kind, name: name.to_owned(), attributes: text, wrapped: false, implicit_files: Vec::new() }
    }
}

pub fn string(text: &str) -> String {
    let mut quoted = String::with_capacity(text.len() + 2);
    quoted.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted += "\\n",
            '\r' => quoted += "\\r",
            '\t' => quoted += "\\t",
            c if c.is_ascii_control() => quoted += &format!("\\{:03o}", c as u32),
            c => quoted.push(c),
        }
    }
    quoted + "\""
}

/// Files, then local targets, then other packages; within each, by the parts between dots and colons.
fn sort_key(item: &str) -> (usize, Vec<&str>, &str) {
    let phase = [":", "//", "@"].iter().position(|start| item.starts_with(start)).map_or(0, |at| at + 1);
    (phase, item.split(['.', ':']).collect(), item)
}

pub fn sorted_list(items: Vec<String>, depth: usize) -> String {
    let mut items: Vec<&str> = items.iter().map(String::as_str).collect();
    items.sort_by_cached_key(|item| sort_key(item));
    items.dedup();
    list(&items, depth)
}

fn list<S: AsRef<str>>(items: &[S], depth: usize) -> String {
    sequence(items.iter().map(|item| string(item.as_ref())).collect(), ['[', ']'], depth)
}

fn sequence(items: Vec<String>, [open, close]: [char; 2], depth: usize) -> String {
    if items.len() <= 1 {
        return format!("{open}{}{close}", items.concat());
    }
    let indent = "    ".repeat(depth);
    let lines: String = items.iter().flat_map(|item| [&indent, "    ", item, ",\n"]).collect();
    format!("{open}\n{lines}{indent}{close}")
}

pub fn exports(names: Vec<String>, visibility: Vec<String>) -> String {
    let names: Vec<String> =
        names.into_iter().map(|n| if n.starts_with('@') { format!(":{n}") } else { n }).collect();
    if visibility.is_empty() {
        return format!("\nexports_files({})\n", list(&names, 0));
    }
    format!(
        "\nexports_files(\n    {},\n    visibility = {},\n)\n",
        list(&names, 1),
        sorted_list(visibility, 1)
    )
}

/// Bazel 8 no longer has the Python and shell rules built in.
pub fn loads(names: &BTreeSet<&str>) -> String {
    let python: Vec<String> =
        names.iter().filter(|name| name.starts_with("py_")).map(|name| string(name)).collect();
    let mut text = String::new();
    if !python.is_empty() {
        text += &format!("load(\"@rules_python//python:defs.bzl\", {})\n", python.join(", "));
    }
    for name in names.iter().filter(|name| name.starts_with("sh_")) {
        text += &format!("load(\"@rules_shell//shell:{name}.bzl\", \"{name}\")\n");
    }
    if names.contains(SPACED_TEST) {
        text += &format!("load(\"//{WRAPPER_FOLDER}:defs.bzl\", \"{SPACED_TEST}\")\n");
    }
    if text.is_empty() { text } else { text + "\n" }
}
