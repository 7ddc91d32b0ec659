//! Prints Starlark as buildifier would leave it.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Result, bail};
use rustc_hash::FxHashSet;

use super::{SPACED_TEST, WRAPPER_FOLDER};
use crate::graph::{Target, Type, Value};
use crate::label::{self, Label};

#[derive(Clone)]
pub enum Expression {
    /// A number or a constant.
    Bare(String),
    Text(String),
    List(Vec<String>),
    Dict(BTreeMap<String, String>),
    Nested(Vec<Expression>),
    Map(Vec<(Expression, Expression)>),
    /// With its `no_match_error`.
    Select(Vec<(Expression, Expression)>, String),
    Sum(Vec<Expression>),
}

#[derive(Default)]
pub struct Rule {
    pub kind: String,
    /// The file that defines the kind, if it is a `rule()`.
    pub definition: Option<Label>,
    pub name: String,
    /// One to a line, indented.
    pub attributes: Box<str>,
    pub wrapped: bool,
    /// Source files that the rule uses and its definition does not name.
    pub implicit_files: Vec<Label>,
    /// Those of them that are prebuilt, with where each is.
    pub prebuilt: Vec<(Label, PathBuf)>,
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

    /// An attribute of the type `takes`, as it was written.
    pub fn of(value: &Value, takes: Type, user: &Target) -> Result<Expression> {
        let inner = |value: &Value| Expression::of(value, takes, user);
        let label = |label| Expression::labels([label].into_iter(), user).only();
        Ok(match value {
            Value::None => Expression::Bare("None".into()),
            Value::Bool(truth) => Expression::Bare(if *truth { "True" } else { "False" }.into()),
            Value::Int(number) => Expression::Bare(number.to_string()),
            Value::Text(text) => Expression::Text(text.to_string()),
            Value::Texts(texts) => Expression::strings(texts.iter().map(|text| &**text)),
            Value::Dict(dict) => {
                Expression::Dict(dict.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect())
            }
            Value::Labels(labels) if takes.is_list() => Expression::labels(labels.iter(), user),
            Value::Labels(labels) => label(&labels[0]),
            Value::List(values) => Expression::Nested(values.iter().map(inner).collect::<Result<_>>()?),
            Value::Map(entries) => Expression::Map(
                entries.iter().map(|(key, value)| Ok((inner(key)?, inner(value)?))).collect::<Result<_>>()?,
            ),
            Value::Sum(terms) => Expression::Sum(terms.iter().map(inner).collect::<Result<_>>()?),
            Value::Select(select) => {
                let branches =
                    select.branches.iter().map(|(condition, value)| Ok((label(condition), inner(value)?)));
                Expression::Select(branches.collect::<Result<_>>()?, select.no_match_error.clone())
            }
            Value::Unknown(origin) => bail!("{} cannot be written into a BUILD file: {origin}", user.label),
        })
    }

    fn only(self) -> Expression {
        if let Expression::List(mut one) = self { Expression::Text(one.remove(0)) } else { self }
    }

    pub fn plus(self, other: Expression) -> Expression {
        match self {
            Expression::Sum(terms) => Expression::Sum(terms.into_iter().chain([other]).collect()),
            first if first.is_empty() => other,
            first => Expression::Sum(vec![first, other]),
        }
    }

    fn is_dict(&self) -> bool {
        match self {
            Expression::Select(branches, _) => branches.iter().any(|(_, value)| value.is_dict()),
            _ => matches!(self, Expression::Dict(_) | Expression::Map(_)),
        }
    }

    fn print(mut self, sorted: bool, depth: usize, out: &mut String) {
        let entry = |(key, value): (Expression, Expression), out: &mut String| {
            key.print(false, 0, out);
            *out += ": ";
            value.print(sorted, depth + 1, out);
        };
        if let Expression::List(items) = &mut self
            && sorted
        {
            items.sort_by(|a, b| order(a, b));
            items.dedup();
        }
        match self {
            Expression::Bare(bare) => *out += &bare,
            Expression::Text(text) => quote(&text, out),
            Expression::List(items) => sequence(items, ['[', ']'], depth, out, |item, out| quote(&item, out)),
            Expression::Dict(entries) => sequence(entries, ['{', '}'], depth, out, |(key, value), out| {
                entry((Expression::Text(key), Expression::Text(value)), out)
            }),
            Expression::Nested(items) => {
                sequence(items, ['[', ']'], depth, out, |item, out| item.print(false, depth + 1, out))
            }
            Expression::Map(entries) => sequence(entries, ['{', '}'], depth, out, entry),
            Expression::Select(branches, message) if message.is_empty() => {
                *out += "select(";
                Expression::Map(branches).print(sorted, depth, out);
                *out += ")";
            }
            Expression::Select(branches, message) => {
                let arguments = [
                    Expression::Map(branches),
                    Expression::Bare(format!("no_match_error = {}", string(&message))),
                ];
                *out += "select";
                sequence(arguments, ['(', ')'], depth, out, |argument, out| {
                    argument.print(sorted, depth + 1, out)
                });
            }
            Expression::Sum(terms) => {
                let sign = if terms.iter().any(Expression::is_dict) { " | " } else { " + " };
                for (at, term) in terms.into_iter().enumerate() {
                    *out += if at > 0 { sign } else { "" };
                    term.print(sorted, depth, out);
                }
            }
        }
    }

    fn printed(self, sorted: bool, depth: usize) -> String {
        let mut text = String::new();
        self.print(sorted, depth, &mut text);
        text
    }

    /// Each label once, in its shortest form from the package of `user`.
    pub fn labels<'a>(labels: impl Iterator<Item = &'a Label>, user: &Target) -> Expression {
        let mut labels: Vec<&Label> = labels.collect();
        if labels.len() > 1 {
            let mut seen = FxHashSet::default();
            labels.retain(|label| seen.insert(*label));
        }
        let short = |label: &Label| {
            let (package, name) = (label.package(), label.name());
            if package != user.label.package() {
                let implied = package.rsplit('/').next() == Some(name);
                return if implied { label::written(package) } else { label.to_string() };
            }
            // By custom a file has no colon, and a rule has one.
            let is_file = name.contains('.') && !name.starts_with('@');
            if is_file { name.to_owned() } else { [":", name].concat() }
        };
        Expression::strings(labels.into_iter().map(short))
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Expression::List(items) => items.is_empty(),
            Expression::Dict(entries) => entries.is_empty(),
            _ => false,
        }
    }

    pub fn extend_list<'a>(&mut self, more: impl IntoIterator<Item = &'a str>) {
        let Expression::List(items) = self else {
            return *self = std::mem::take(self).plus(Expression::strings(more));
        };
        for item in more {
            if !items.iter().any(|there| there == item) {
                items.push(item.to_owned());
            }
        }
    }

    pub fn extend_dict(&mut self, more: impl IntoIterator<Item = (String, String)>) {
        match self {
            Expression::Dict(entries) => entries.extend(more),
            Expression::List(none) if none.is_empty() => *self = Expression::Dict(more.into_iter().collect()),
            _ => {
                let more = Some(Expression::Dict(more.into_iter().collect())).filter(|more| !more.is_empty());
                *self = more.into_iter().fold(std::mem::take(self), Expression::plus);
            }
        }
    }
}

impl Rule {
    pub fn new(name: &str, kind: &str, attributes: BTreeMap<&str, Expression>) -> Rule {
        const FIRST: [&str; 5] = ["size", "timeout", "testonly", "srcs", "outs"];
        const SORTED: [&str; 7] = ["data", "deps", "srcs", "tags", "tests", "tools", "visibility"];
        let mut attributes: Vec<_> = attributes.into_iter().filter(|(_, value)| !value.is_empty()).collect();
        let rank = |name| FIRST.iter().position(|first| *first == name).unwrap_or(FIRST.len());
        attributes.sort_by_key(|(name, _)| (*name == "deps", rank(*name)));
        let mut text = String::with_capacity(1024);
        for (name, value) in attributes {
            // The order of these decides that of $(SRCS).
            let ordered = name == "srcs" && matches!(kind, "genrule" | "filegroup");
            if ordered
                && kind == "filegroup"
                && !matches!(&value, Expression::List(items) if items.is_sorted_by(|a, b| order(a, b).is_le()))
            {
                text += "    # do not sort\n";
            }
            text.extend(["    ", name, " = "]);
            value.print(SORTED.contains(&name) && !ordered, 1, &mut text);
            text += ",\n";
        }
        Rule { kind: kind.to_owned(), name: name.to_owned(), attributes: text[..].into(), ..Rule::default() }
    }
}

pub fn string(text: &str) -> String {
    let mut quoted = String::with_capacity(text.len() + 2);
    quote(text, &mut quoted);
    quoted
}

fn quote(text: &str, out: &mut String) {
    let escape = |c, out: &mut String| match c {
        '"' => *out += "\\\"",
        '\\' => *out += "\\\\",
        '\n' | '\r' | '\t' => out.extend(c.escape_default()),
        _ => *out += &format!("\\{:03o}", u32::from(c)),
    };
    out.push('"');
    crate::emit::escaped(text, |byte| matches!(byte, b'"' | b'\\' | ..b' ' | 0x7f), escape, out);
    out.push('"');
}

/// Files, then local targets, then other packages; within each, by the parts between dots and colons.
fn order(a: &str, b: &str) -> Ordering {
    let phase = |item: &str| [":", "//", "@"].iter().position(|start| item.starts_with(start));
    let rank = |byte| if matches!(byte, b'.' | b':') { 0 } else { byte };
    let by_parts = || a.bytes().map(rank).cmp(b.bytes().map(rank));
    phase(a).cmp(&phase(b)).then_with(by_parts).then_with(|| a.cmp(b))
}

pub fn sorted_list(items: Vec<String>, depth: usize) -> String {
    Expression::List(items).printed(true, depth)
}

/// An item to a line, unless there is only one and that is a single line.
fn sequence<T>(
    items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    [open, close]: [char; 2],
    depth: usize,
    out: &mut String,
    print: impl Fn(T, &mut String),
) {
    let new_line = |depth| ["\n"].into_iter().chain(std::iter::repeat_n("    ", depth));
    let items = items.into_iter();
    let mut is_broken = items.len() > 1;
    out.push(open);
    for item in items {
        if is_broken {
            out.extend(new_line(depth + 1));
        }
        let start = out.len();
        print(item, out);
        if !is_broken && out[start..].contains('\n') {
            out.insert_str(start, &new_line(depth + 1).collect::<String>());
            is_broken = true;
        }
        out.extend(is_broken.then_some(','));
    }
    if is_broken {
        out.extend(new_line(depth));
    }
    out.push(close);
}

pub fn exports(names: Vec<String>, visibility: Vec<String>) -> String {
    let names: Vec<String> =
        names.into_iter().map(|n| if n.starts_with('@') { format!(":{n}") } else { n }).collect();
    if visibility.is_empty() {
        return format!("\nexports_files({})\n", Expression::List(names).printed(false, 0));
    }
    format!(
        "\nexports_files(\n    {},\n    visibility = {},\n)\n",
        Expression::List(names).printed(false, 1),
        sorted_list(visibility, 1)
    )
}

/// Bazel 8 no longer has the Python and shell rules built in.
pub fn loads(rules: &[Rule]) -> String {
    let mut files: BTreeMap<(bool, String), BTreeSet<&str>> = BTreeMap::new();
    let kinds: BTreeSet<_> = rules.iter().map(|rule| (rule.kind.as_str(), &rule.definition)).collect();
    for (kind, definition) in kinds {
        let file = match (kind, definition) {
            (_, Some(file)) => file.to_string(),
            ("py_binary" | "py_library" | "py_test", _) => "@rules_python//python:defs.bzl".to_owned(),
            ("sh_binary" | "sh_library" | "sh_test", _) => format!("@rules_shell//shell:{kind}.bzl"),
            (SPACED_TEST, _) => format!("//{WRAPPER_FOLDER}:defs.bzl"),
            _ => continue,
        };
        files.entry((!file.starts_with('@'), file)).or_default().insert(kind);
    }
    let load = |((_, file), kinds): ((bool, String), BTreeSet<&str>)| {
        format!(
            "load({})\n",
            [file.as_str()].into_iter().chain(kinds).map(string).collect::<Vec<_>>().join(", ")
        )
    };
    let text: String = files.into_iter().map(load).collect();
    if text.is_empty() { text } else { text + "\n" }
}
