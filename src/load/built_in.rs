//! The repositories that need not be on the machine, because rulegen has them built in.

use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use starlark::environment::{Globals, GlobalsBuilder};
use starlark::syntax::AstModule;
use starlark::values::FrozenValue;

use super::language::{self, Inert, syntax};
use super::root;
use crate::label::Label;
use crate::suggest;

pub const OWN_REPOSITORY: &str = "rulegen";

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

/// With the starts of the names of the built-in rules that each hands out.
const RULE_SETS: [(&str, &[&str]); 6] = [
    ("rules_cc", &["cc_", "objc_", "fdo_", "memprof_", "propeller_"]),
    ("rules_java", &["java_"]),
    ("rules_proto", &["proto_"]),
    ("rules_python", &["py_"]),
    ("rules_shell", &["sh_"]),
    ("bazel_tools", &["py_runtime_pair", "local_repository", "new_local_repository", "maybe"]),
];

/// Without their docstrings, which take the crate longer than the code. Lines keep their numbers.
static PARSED: LazyLock<[AstModule; RULES.len()]> = LazyLock::new(|| {
    let code = |(at, part): (usize, &str)| match at % 2 {
        0 => part.to_owned(),
        _ => "\n".repeat(part.matches('\n').count()),
    };
    RULES.map(|(name, text)| {
        syntax::parse(name, &text.split("\"\"\"").enumerate().map(code).collect::<String>())
            .expect("it is valid")
    })
});

pub fn warm_up() {
    LazyLock::force(&PARSED);
}

pub fn file(label: &Label) -> Result<AstModule> {
    let names = RULES.map(|(name, _)| name);
    let at = names.iter().position(|name| *name == label.as_str());
    at.map(|at| PARSED[at].clone()).with_context(|| {
        format!("cannot load {label}: there is no such file{}", suggest::hint(label.as_str(), names))
    })
}

/// What `symbol` is in any file of a rule set that maps to Bazel's built-in rules.
pub fn symbol(repository: &str, symbol: &str) -> Option<FrozenValue> {
    static ALL: LazyLock<Globals> = LazyLock::new(|| {
        GlobalsBuilder::new()
            .with(language::built_in_rules)
            .with(language::definitions)
            .with(root::repository_functions)
            .build()
    });
    static BY_NAME: LazyLock<HashMap<&str, FrozenValue>> = LazyLock::new(|| ALL.iter().collect());
    let (_, starts) = RULE_SETS.iter().find(|(name, _)| *name == repository)?;
    let is_offered = starts.iter().any(|start| symbol.starts_with(start)) || Inert::is_defined(symbol);
    BY_NAME.get(symbol).copied().filter(|_| is_offered)
}
