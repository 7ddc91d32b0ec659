//! The names that matter only to rule implementations and to fetching, neither of which rulegen runs.
//!
//! They have to exist, since an unknown global fails a whole file, and to bear being used in the
//! definition of a rule.

use starlark::collections::StarlarkHasher;
use starlark::environment::GlobalsBuilder;
use starlark::eval::{Arguments, Evaluator};
use starlark::values::{Heap, StarlarkValue, Value, starlark_value};

const NAMES: &str = "
    Actions AnalysisFailure AnalysisFailureInfo AnalysisTestResultInfo AndroidIdeInfo AndroidSdkInfo ApkInfo
    CcInfo CcSharedLibraryHintInfo CcSharedLibraryInfo CcToolchainConfigInfo DebugPackageInfo DefaultInfo
    InstrumentedFilesInfo JavaInfo JavaPluginInfo OutputGroupInfo PackageSpecificationInfo ProguardSpecProvider
    ProtoInfo PyCcLinkParamsInfo PyCcLinkParamsProvider PyInfo PyRuntimeInfo RunEnvironmentInfo
    analysis_test_transition android_common apple_common aspect cc_common cc_proto_aspect config config_common
    configuration_field coverage_common exec_group exec_transition java_common module_extension
    platform_common proto proto_common proto_common_do_not_use py_internal repository_rule subrule tag_class
    transition visibility";

simple! {
    /// Each of its fields, and whatever it returns, is inert too.
    Inert { name: String, }
}

shown!(Inert, |this| format!("<{}>", this.name));

#[starlark_value(type = "analysis-phase value")]
impl<'v> StarlarkValue<'v> for Inert {
    fn get_attr(&self, field: &str, heap: Heap<'v>) -> Option<Value<'v>> {
        match (self.name.as_str(), field) {
            ("testing", "analysis_test") => Some(heap.alloc(super::rules::AnalysisTest {})),
            _ => Some(heap.alloc(Inert { name: format!("{}.{field}", self.name) })),
        }
    }

    fn invoke(
        &self,
        _: Value<'v>,
        _: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        Ok(eval.heap().alloc(Inert { name: format!("{}()", self.name) }))
    }

    fn write_hash(&self, _: &mut StarlarkHasher) -> starlark::Result<()> {
        Ok(())
    }
}

impl Inert {
    pub fn define(builder: &mut GlobalsBuilder, names: &str) {
        names.split_whitespace().for_each(|name| builder.set(name, Inert { name: name.to_owned() }));
    }

    pub fn is_defined(name: &str) -> bool {
        NAMES.split_whitespace().any(|known| known == name)
    }
}

pub fn globals(builder: &mut GlobalsBuilder) {
    Inert::define(builder, NAMES);
    Inert::define(builder, "testing");
}
