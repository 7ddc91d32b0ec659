//! `rule`, and the rules that Bazel has built in. They declare targets; no implementation is ever run.

use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, anyhow};
use starlark::environment::GlobalsBuilder;
use starlark::eval::{Arguments, Evaluator};
use starlark::values::dict::DictRef;
use starlark::values::{ProvidesStaticType, StarlarkValue, Value, ValueLike, starlark_value};
use starlark::{starlark_complex_value, starlark_module};

use super::label::calling_file;
use super::{Given, Unknown, attributes};
use crate::graph::{Declared, Kind, RuleClass, Type};
use crate::load::context::Context;

const OWN: [Kind; 10] = [
    Kind::Alias,
    Kind::Filegroup,
    Kind::Genrule,
    Kind::PyBinary,
    Kind::PyLibrary,
    Kind::PyTest,
    Kind::ShBinary,
    Kind::ShLibrary,
    Kind::ShTest,
    Kind::TestSuite,
];

/// Bazel's rules that rulegen does not build. It does not check their attributes either.
const OTHERS: &str = "
    aar_import action_listener android_binary android_device android_instrumentation_test android_library
    android_local_test android_sdk available_xcodes cc_binary cc_import cc_libc_top_alias cc_library
    cc_proto_library cc_shared_library cc_static_library cc_test cc_toolchain cc_toolchain_alias
    cc_toolchain_suite config_feature_flag config_setting constraint_setting constraint_value environment
    environment_group extra_action fdo_prefetch_hints fdo_profile genquery j2objc_library java_binary
    java_import java_library java_lite_proto_library java_package_configuration java_plugin java_proto_library
    java_runtime java_test java_toolchain label_flag label_setting memprof_profile objc_import objc_library
    package_group platform propeller_optimize proto_lang_toolchain proto_library py_proto_library py_runtime
    py_runtime_pair starlark_doc_extract toolchain toolchain_type xcode_config xcode_config_alias xcode_version";

/// Those of their attributes that hold labels, beside `srcs`, `deps` and `data`.
const LABEL_LISTS: &str = "
    additional_compiler_inputs additional_linker_inputs constraint_values dynamic_deps exports hdrs
    implementation_deps jars parents plugins resources runtime_deps textual_hdrs";
const LABELS: &str =
    "constraint_setting default_constraint_value interface_library shared_library static_library";

simple! {
    /// `class` is for the rules that rulegen does not build.
    Shape { kind: Kind, class: Option<Arc<RuleClass>>, }
}

holder! { Rule RuleGen { shape: V, initializer: V, } }

simple! { AnalysisTest {} }

shown!(Shape, |this| format!(
    "<rule {}>",
    this.class.as_ref().map_or(this.kind.name(), |class| class.name())
));
shown!([V] RuleGen<V>, |this| this.shape.to_value().to_repr());
shown!(AnalysisTest, |_this| "testing.analysis_test");

pub fn built_in_rules(builder: &mut GlobalsBuilder) {
    OWN.into_iter().for_each(|kind| builder.set(kind.name(), Shape { kind, class: None }));
    builder.set("rulegen_fixture", Shape { kind: Kind::Fixture, class: None });
    let declared =
        |names: &'static str, takes| names.split_whitespace().map(move |name| Declared::new(name, takes));
    let attrs: Vec<Declared> = declared(LABEL_LISTS, Type::Labels)
        .chain(declared(LABELS, Type::Label))
        .chain(declared("flag_values", Type::ByLabel))
        .collect();
    for name in OTHERS.split_whitespace() {
        let mut shape = open_class(name, kind_of(name.ends_with("_test"), name.ends_with("_binary")));
        shape.attrs = attrs.clone();
        shape
            .attrs
            .extend(name.starts_with("label_").then(|| Declared::new("build_setting_default", Type::Label)));
        builder.set(name, Shape { kind: shape.kind, class: Some(Arc::new(shape)) });
    }
}

fn open_class(name: &str, kind: Kind) -> RuleClass {
    RuleClass {
        name: name.to_owned().into(),
        file: None,
        kind,
        attrs: Vec::new(),
        is_open: true,
        outputs: Vec::new(),
    }
}

fn kind_of(is_test: bool, is_executable: bool) -> Kind {
    match (is_test, is_executable) {
        (true, _) => Kind::OtherTest,
        (_, true) => Kind::OtherProgram,
        _ => Kind::OtherRule,
    }
}

impl Shape {
    /// That of any rule.
    pub fn of(rule: Value<'_>) -> Option<&Shape> {
        Shape::from_value(Rule::from_value(rule).map_or(rule, |rule| rule.shape))
    }

    fn declare<'v>(
        &self,
        arguments: &[(&'v str, Value<'v>)],
        eval: &Evaluator,
    ) -> starlark::Result<Value<'v>> {
        let context = Context::of(eval);
        context.package()?.add_rule(self.kind, self.class.as_ref(), arguments, context)?;
        Ok(Value::new_none())
    }
}

#[starlark_value(type = "rule")]
impl<'v> StarlarkValue<'v> for Shape {
    fn invoke(
        &self,
        _: Value<'v>,
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        args.no_positional_args(eval.heap())?;
        self.declare(&Given::of(args, eval)?.named, eval)
    }
}

#[starlark_value(type = "rule")]
impl<'v, V: ValueLike<'v>> StarlarkValue<'v> for RuleGen<V>
where
    Self: ProvidesStaticType<'v>,
{
    fn export_as(&self, name: &str, _: &mut Evaluator<'v, '_, '_>) -> starlark::Result<()> {
        let class = Shape::of(self.shape.to_value()).and_then(|shape| shape.class.as_ref());
        class.into_iter().for_each(|class| drop(class.name.set(name.to_owned())));
        Ok(())
    }

    fn invoke(
        &self,
        _: Value<'v>,
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        args.no_positional_args(eval.heap())?;
        let shape = Shape::of(self.shape.to_value()).expect("a rule has a shape");
        let mut named = Given::of(args, eval)?.named;
        if let Some(class) = shape.class.as_ref().filter(|_| !self.initializer.to_value().is_none()) {
            let is_own = |(name, value): &(&str, Value)| {
                !value.is_none() && (*name == "name" || class.declared(name).is_some())
            };
            let own: Vec<_> = named.iter().copied().filter(is_own).collect();
            let changes = DictRef::from_value(eval.eval_function(self.initializer.to_value(), &[], &own)?);
            for (name, value) in changes.iter().flat_map(|changes| changes.iter()) {
                let own = name.unpack_str().filter(|name| *name == "name" || class.declared(name).is_some());
                let name = own.ok_or_else(|| {
                    anyhow!(
                        "an initializer can only set the attributes that its rule declares, and not {name}"
                    )
                })?;
                named.retain(|(known, _)| *known != name);
                named.push((name, value));
            }
        }
        shape.declare(&named, eval)
    }
}

#[starlark_value(type = "function")]
impl<'v> StarlarkValue<'v> for AnalysisTest {
    fn invoke(
        &self,
        _: Value<'v>,
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        let given = Given::of(args, eval)?;
        let values = given.get("attr_values").and_then(DictRef::from_value);
        let values = values
            .iter()
            .flat_map(|values| values.iter())
            .filter_map(|(key, value)| Some((key.unpack_str()?, value)));
        let named: Vec<_> = given.get("name").map(|name| ("name", name)).into_iter().chain(values).collect();
        let class = Arc::new(open_class("analysis_test", Kind::OtherTest));
        Shape { kind: class.kind, class: Some(class) }.declare(&named, eval)
    }
}

#[starlark_module]
pub fn globals(builder: &mut GlobalsBuilder) {
    fn rule<'v>(args: &Arguments<'v, '_>, eval: &mut Evaluator<'v, '_, '_>) -> starlark::Result<Value<'v>> {
        let given = Given::of(args, eval)?;
        // With these unknown, so is whether its targets are tests.
        let deciding = ["test", "analysis_test", "parent"].map(|name| given.get(name));
        if let Some(unknown) =
            deciding.into_iter().flatten().find(|value| Unknown::from_value(*value).is_some())
        {
            return Ok(unknown);
        }
        let parent = given
            .get("parent")
            .map(|parent| Shape::of(parent).context("\"parent\" must be a rule"))
            .transpose()?;
        let inherited = parent.and_then(|parent| parent.class.as_deref());
        let mut attrs = inherited.map(|class| class.attrs.clone()).unwrap_or_default();
        let is_open = attributes::declare(given.get("attrs"), &mut attrs)?
            || parent.is_some_and(|_| inherited.is_none_or(|class| class.is_open));
        attrs.extend(given.get("build_setting").map(|_| Declared::new("build_setting_default", Type::Any)));
        let kind = kind_of(
            given.is("test")
                || given.is("analysis_test")
                || parent.is_some_and(|parent| parent.kind.is_test()),
            given.is("executable") || parent.is_some_and(|parent| parent.kind.is_program()),
        );
        let outputs = given.get("outputs").and_then(DictRef::from_value);
        let outputs = outputs
            .iter()
            .flat_map(|outputs| outputs.values())
            .filter_map(|name| Some(name.unpack_str()?.to_owned()));
        let class = RuleClass {
            name: OnceLock::new(),
            file: Some(calling_file(eval)?),
            kind,
            attrs,
            is_open,
            outputs: outputs.collect(),
        };
        let shape = eval.heap().alloc(Shape { kind, class: Some(Arc::new(class)) });
        Ok(eval
            .heap()
            .alloc(Rule { shape, initializer: given.get("initializer").unwrap_or_else(Value::new_none) }))
    }
}
