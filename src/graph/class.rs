//! What is known of a rule that rulegen loads and does not build.

use std::sync::{Arc, OnceLock};

use super::{Kind, Type, Value};
use crate::label::Label;

#[derive(Debug)]
pub struct RuleClass {
    /// The global that a `rule()` is first assigned to.
    pub name: OnceLock<String>,
    /// The file that defines it, unless Bazel has it built in.
    pub file: Option<Label>,
    pub kind: Kind,
    pub attrs: Vec<Declared>,
    /// Whether it also takes attributes that are not declared.
    pub is_open: bool,
    /// The names of implicit outputs, with `%{name}` in them.
    pub outputs: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Declared {
    pub name: Arc<str>,
    pub takes: Type,
    pub default: Option<Value>,
    pub mandatory: bool,
    pub executable: bool,
    pub configurable: bool,
}

impl RuleClass {
    pub fn name(&self) -> &str {
        self.name.get().map_or("a rule with no name", String::as_str)
    }

    pub fn declared(&self, name: &str) -> Option<&Declared> {
        self.attrs.iter().find(|attr| &*attr.name == name)
    }

    /// Whether it has the shape of skylib's `native_test` and `native_binary`, which just run `src`.
    pub fn runs_its_src(&self) -> bool {
        let is_named_so = matches!(self.name(), "native_test" | "native_binary");
        let has_the_rest = ["data", "out"].iter().all(|name| self.declared(name).is_some());
        let has_no_more = self.attrs.iter().all(|attr| matches!(&*attr.name, "src" | "data" | "out" | "env"));
        let src = self.declared("src").filter(|src| src.takes == Type::Label && self.kind.is_program());
        src.is_some_and(|src| is_named_so || (src.executable && has_the_rest && has_no_more && !self.is_open))
    }
}

impl Declared {
    pub fn new(name: &str, takes: Type) -> Declared {
        Declared {
            name: name.into(),
            takes,
            default: None,
            mandatory: false,
            executable: false,
            configurable: true,
        }
    }
}
