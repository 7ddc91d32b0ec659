//! One rule or file, with its attributes as they were written.

use std::sync::Arc;

use super::{Attr, Kind, RuleClass, TargetError, Type, Value};
use crate::device::Needs;
use crate::label::Label;
use crate::spec::{BuiltFile, Expectations, Obstacle, Size};

pub type Attrs = Box<[(Attr, Value)]>;

#[derive(Clone, Debug)]
pub struct Target {
    pub label: Label,
    pub kind: Kind,
    /// Once the target is linked, those that a run reads hold no `select`.
    pub attrs: Attrs,
    /// What a test's tags and attributes ask of devices, if they say anything.
    pub needs: Option<Arc<Needs>>,
    /// From its attributes and from the expectations file.
    pub expect: Option<Arc<Expectations>>,
    pub more: Option<Box<More>>,
}

/// What few targets have.
#[derive(Clone, Debug, Default)]
pub struct More {
    pub class: Option<Arc<RuleClass>>,
    /// The attributes that have no [`Attr`].
    pub others: Vec<(Arc<str>, Type, Value)>,
    /// The attributes from before linking changed them.
    pub written: Option<Attrs>,
    pub prebuilt: Option<BuiltFile>,
    /// Whether BUILD files are being emitted, and leave the making of it to Bazel.
    pub is_built_by_bazel: bool,
    pub obstacle: Option<Obstacle>,
    /// For an unloaded target, the call that it stands for.
    pub call: Option<UnloadedCall>,
}

/// A call of a symbol from a missing repository.
#[derive(Clone, Debug)]
pub struct UnloadedCall {
    pub symbol: String,
    /// "FILE:LINE", in the BUILD file.
    pub place: String,
    /// The load, and how to supply its repository.
    pub origin: Arc<str>,
    /// Whether its names say that it declares a test, and it is not tagged `manual`.
    pub is_test: bool,
}

impl UnloadedCall {
    pub fn problem(&self, label: &Label) -> String {
        format!("{label} is declared by a call of {} at {}: {}", self.symbol, self.place, self.origin)
    }
}

impl Target {
    pub fn new(label: Label, kind: Kind, attrs: Attrs) -> Target {
        Target { label, kind, attrs, needs: None, expect: None, more: None }
    }

    pub fn unloaded(label: Label, call: UnloadedCall) -> Target {
        let problem = call.problem(&label);
        let more =
            More { obstacle: Some(Obstacle::Undeclared(problem)), call: Some(call), ..More::default() };
        Target { more: Some(Box::new(more)), ..Target::new(label, Kind::Unloaded, Box::default()) }
    }

    /// Remembers the attributes as they are now, unless that has been done.
    pub fn keep_written(&mut self) {
        self.more.get_or_insert_default().written.get_or_insert_with(|| self.attrs.clone());
    }

    pub fn retain(&mut self, keep: impl Fn(Attr, &Value) -> bool) {
        self.attrs = self.attrs.iter().filter(|(attr, value)| keep(*attr, value)).cloned().collect();
    }

    /// `None` takes the attribute away.
    pub fn set(&mut self, attr: Attr, value: Value) {
        let others = self.attrs.iter().filter(|(other, _)| *other != attr).cloned();
        self.attrs = others.chain((value != Value::None).then_some((attr, value))).collect();
    }

    /// Whether it has an attribute that Bazel's rules do not.
    pub fn uses_rulegen(&self) -> bool {
        self.written_attrs().iter().any(|(attr, _)| !attr.is_bazels())
    }

    pub fn is_built_by_bazel(&self) -> bool {
        self.more.as_ref().is_some_and(|more| more.is_built_by_bazel)
    }

    pub fn more_mut(&mut self) -> &mut More {
        self.more.get_or_insert_default()
    }

    pub fn class(&self) -> Option<&RuleClass> {
        self.more.as_ref()?.class.as_deref()
    }

    pub fn prebuilt(&self) -> Option<&BuiltFile> {
        self.more.as_ref()?.prebuilt.as_ref()
    }

    pub fn obstacle(&self) -> Option<&Obstacle> {
        self.more.as_ref()?.obstacle.as_ref()
    }

    pub fn call(&self) -> Option<&UnloadedCall> {
        self.more.as_ref()?.call.as_ref()
    }

    /// The name of its rule.
    pub fn kind_name(&self) -> &str {
        self.class().map_or(self.kind.name(), RuleClass::name)
    }

    pub fn written_attrs(&self) -> &[(Attr, Value)] {
        self.more.as_ref().and_then(|more| more.written.as_ref()).unwrap_or(&self.attrs)
    }

    pub fn others(&self) -> impl Iterator<Item = (&str, Type, &Value)> {
        self.more.iter().flat_map(|more| &more.others).map(|(name, takes, value)| (&**name, *takes, value))
    }

    /// Every attribute as it was written, by name.
    pub fn written(&self) -> impl Iterator<Item = (&str, Type, &Value)> {
        self.written_attrs()
            .iter()
            .map(|(attr, value)| (attr.name(), attr.takes(), value))
            .chain(self.others())
    }

    /// An attribute as it was written, or else the default of its rule.
    pub fn attribute(&self, name: &str) -> Option<&Value> {
        let given = self.written().find(|(known, ..)| *known == name).map(|(.., value)| value);
        given.or_else(|| self.class()?.declared(name)?.default.as_ref())
    }

    /// Every label that it names, in any branch of a `select` or as the condition of one.
    pub fn collect_written_labels<'a>(&'a self, labels: &mut Vec<&'a Label>) {
        self.naming_values().for_each(|value| value.collect_labels(labels));
    }

    /// The attributes as they were written, but for those whose labels name nothing that it uses.
    pub fn naming_values(&self) -> impl Iterator<Item = &Value> {
        // Python's `main` only points at one of `srcs`.
        let is_main = |name| self.kind.is_python() && name == "main";
        let naming = self.written().filter(move |(name, takes, _)| {
            !is_main(*name) && !matches!(takes, Type::Output | Type::Outputs)
        });
        naming.map(|(.., value)| value)
    }

    pub fn get(&self, attr: Attr) -> Option<&Value> {
        self.attrs.iter().find(|(name, _)| *name == attr).map(|(_, value)| value)
    }

    pub fn is(&self, attr: Attr) -> bool {
        self.get(attr) == Some(&Value::Bool(true))
    }

    pub fn is_hermetic(&self) -> bool {
        self.get(Attr::Hermetic) != Some(&Value::Bool(false))
    }

    pub fn int(&self, attr: Attr) -> Option<u32> {
        if let Value::Int(number) = self.get(attr)? { (*number).try_into().ok() } else { None }
    }

    pub fn text(&self, attr: Attr) -> Option<&str> {
        if let Value::Text(text) = self.get(attr)? { Some(text) } else { None }
    }

    pub fn texts(&self, attr: Attr) -> &[Arc<str>] {
        if let Some(Value::Texts(texts)) = self.get(attr) { texts } else { &[] }
    }

    pub fn dict(&self, attr: Attr) -> &[(Arc<str>, Arc<str>)] {
        if let Some(Value::Dict(dict)) = self.get(attr) { dict } else { &[] }
    }

    pub fn labels(&self, attr: Attr) -> &[Label] {
        if let Some(Value::Labels(labels)) = self.get(attr) { labels } else { &[] }
    }

    /// Every label that this target depends on, with the attribute that holds it.
    pub fn references(&self) -> impl Iterator<Item = (Attr, &Label)> {
        self.reference_lists().flat_map(|(attr, labels)| labels.iter().map(move |label| (attr, label)))
    }

    pub fn reference_lists(&self) -> impl Iterator<Item = (Attr, &Arc<[Label]>)> {
        self.attrs.iter().filter_map(|(attr, value)| match value {
            // `main` only points at one of `srcs`.
            Value::Labels(labels) if !matches!(attr, Attr::Outs | Attr::Main) => Some((*attr, labels)),
            _ => None,
        })
    }

    pub fn tags(&self) -> &[Arc<str>] {
        self.texts(Attr::Tags)
    }

    pub fn is_manual(&self) -> bool {
        self.tags().iter().any(|tag| &**tag == "manual")
    }

    pub fn is_always_excluded(&self) -> bool {
        self.expect.as_ref().is_some_and(|expect| expect.always_excluded().is_some())
    }

    pub fn size(&self) -> Size {
        self.text(Attr::Size).and_then(|size| Size::parse(size).ok()).unwrap_or_default()
    }

    /// A timeout that is given in seconds, which Bazel has no way to state.
    pub fn exact_timeout_s(&self) -> Option<u32> {
        self.text(Attr::Timeout)?.parse().ok()
    }

    pub fn timeout_s(&self) -> u32 {
        let word = || self.text(Attr::Timeout).and_then(|word| Size::of_timeout_word(word).ok());
        self.exact_timeout_s().unwrap_or_else(|| word().unwrap_or(self.size()).timeout_s())
    }

    /// A macro that does not set `backend` shows it in the test's arguments or its driver tag.
    pub fn backend(&self) -> Option<&str> {
        let after = |attr, prefix| self.texts(attr).iter().find_map(|text| text.strip_prefix(prefix));
        let named = |driver| after(Attr::Args, "--target_backends=").unwrap_or(driver);
        self.text(Attr::Backend).or_else(|| after(Attr::Tags, "driver=").map(named))
    }

    /// The file or target that a test runs.
    pub fn source(&self) -> Option<&Label> {
        self.labels(Attr::Main).first().or(self.labels(Attr::Srcs).first()).filter(|_| !self.kind.is_other())
    }

    pub fn error(&self, message: impl Into<String>) -> TargetError {
        TargetError { label: self.label.clone(), message: message.into() }
    }
}
