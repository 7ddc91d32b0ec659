//! The kinds of target, and the attributes that each takes.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    PyTest,
    PyBinary,
    PyLibrary,
    ShTest,
    ShBinary,
    ShLibrary,
    TestSuite,
    Genrule,
    Filegroup,
    Alias,
    Fixture,
    /// The rules that rulegen loads and does not build: those for C++ and Java, and any `rule()`.
    OtherTest,
    OtherProgram,
    OtherRule,
    /// Stands for whatever a missing repository would have declared.
    Unloaded,
    SourceFile,
    GeneratedFile,
    /// A name that the package uses, and that is neither a target nor a file of the package.
    Missing,
    /// No label names one. It stands for the source files of a long list that several targets have.
    FileList,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Bool,
    Int,
    Text,
    /// Text, or a whole number that is kept as text.
    TextOrInt,
    Texts,
    Dict,
    Label,
    Labels,
    /// Labels that the rule declares, where the others refer.
    Outputs,
    Output,
    /// A dict whose keys are labels.
    ByLabel,
    /// Any value that a BUILD file can spell.
    Any,
    /// Any plain value, kept as JSON.
    Json,
}

impl Type {
    /// Whether labels of this type come as a list, and not one alone.
    pub fn is_list(self) -> bool {
        matches!(self, Type::Labels | Type::Outputs)
    }
}

macro_rules! attributes {
    ($($attr:ident $name:literal $type:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Attr { $($attr,)* }

        impl Attr {
            pub fn named(name: &str) -> Option<Attr> {
                match name { $($name => Some(Attr::$attr),)* _ => None }
            }

            pub fn name(self) -> &'static str {
                match self { $(Attr::$attr => $name,)* }
            }

            pub fn takes(self) -> Type {
                match self { $(Attr::$attr => Type::$type,)* }
            }
        }
    };
}

attributes! {
    Actual "actual" Label,
    Args "args" Texts,
    Axes "axes" Texts,
    Backend "backend" Text,
    BuiltFor "built_for" Texts,
    Cache "cache" Bool,
    Checks "checks" Json,
    Cmd "cmd" Text,
    CmdBash "cmd_bash" Text,
    Command "command" Texts,
    Compare "compare" Json,
    Compile "compile" Texts,
    Data "data" Labels,
    Deprecation "deprecation" Text,
    Deps "deps" Labels,
    DeviceMemory "device_memory" TextOrInt,
    DeviceOverrides "device_overrides" Json,
    Devices "devices" Int,
    Env "env" Dict,
    EnvInherit "env_inherit" Texts,
    Excluded "excluded" Json,
    Executable "executable" Bool,
    Features "features" Texts,
    Fixtures "fixtures" Labels,
    Flaky "flaky" Bool,
    Generator "generating rule" Label,
    Helper "helper" Bool,
    Hermetic "hermetic" Bool,
    Imports "imports" Texts,
    KnownFailing "known_failing" Json,
    LegacyCreateInit "legacy_create_init" Bool,
    Licenses "licenses" Texts,
    Local "local" Bool,
    Main "main" Label,
    Message "message" Text,
    OutputToBindir "output_to_bindir" Bool,
    Outs "outs" Outputs,
    Params "params" Json,
    Preload "preload" Texts,
    PythonVersion "python_version" Text,
    Reference "reference" Label,
    Requires "requires" Json,
    Runner "runner" Text,
    ShardCount "shard_count" Int,
    Size "size" Text,
    Srcs "srcs" Labels,
    SrcsVersion "srcs_version" Text,
    Tags "tags" Texts,
    TargetCompatibleWith "target_compatible_with" Labels,
    Teardown "teardown" Label,
    Testonly "testonly" Bool,
    Tests "tests" Labels,
    Timeout "timeout" TextOrInt,
    Tools "tools" Labels,
    Visibility "visibility" Texts,
    Wrapper "wrapper" Texts,
}

use Attr::*;

const COMMON: &[Attr] = &[Tags, Visibility, Testonly, Deprecation, Features, Licenses, TargetCompatibleWith];
const LIBRARY: &[Attr] = &[Srcs, Deps, Data];
const PROGRAM: &[Attr] = &[Args, Env];
const TEST: &[Attr] = &[Size, Timeout, Flaky, ShardCount, Local, EnvInherit];
const PYTHON: &[Attr] = &[Imports, SrcsVersion];
const PYTHON_PROGRAM: &[Attr] = &[Main, PythonVersion, LegacyCreateInit];
const BEYOND_BAZEL: &[Attr] = &[
    Backend,
    Params,
    DeviceOverrides,
    KnownFailing,
    Excluded,
    Compile,
    Wrapper,
    Checks,
    Compare,
    Reference,
    Helper,
    Hermetic,
];
const NEEDS: &[Attr] = &[Devices, DeviceMemory, Requires, BuiltFor, Fixtures];
const GENRULE: &[Attr] = &[Srcs, Outs, Cmd, CmdBash, Tools, Executable, Message, Local, OutputToBindir];

/// Bazel's attributes that mean nothing to a run, and are only kept.
const KEPT_FOR_ALL: &[&str] = &[
    "applicable_licenses",
    "aspect_hints",
    "compatible_with",
    "distribs",
    "exec_compatible_with",
    "exec_group_compatible_with",
    "exec_properties",
    "expect_failure",
    "generator_function",
    "generator_location",
    "generator_name",
    "output_licenses",
    "package_metadata",
    "restricted_to",
    "toolchains",
    "transitive_configs",
];
const KEPT_FOR_PYTHON: &[&str] = &[
    "config_settings",
    "interpreter_args",
    "main_module",
    "precompile",
    "precompile_invalidation_mode",
    "precompile_optimize_level",
    "precompile_source_retention",
    "pyc_collection",
    "pyi_deps",
    "pyi_srcs",
    "stamp",
];

impl Attr {
    /// Whether it can hold a `select`. What is needed to select or to place a test cannot.
    pub fn is_configurable(self) -> bool {
        self.is_bazels()
            && ![Tags, Visibility, Testonly, Size, Timeout, Flaky, Local, Tests, Outs].contains(&self)
    }

    /// Whether a run depends on it.
    pub fn is_read(self) -> bool {
        let unread =
            [Deprecation, Features, LegacyCreateInit, Licenses, Message, OutputToBindir, PythonVersion];
        !unread.contains(&self) && ![SrcsVersion, Tags, Testonly, Visibility].contains(&self)
    }

    /// Whether Bazel's own rule has this attribute.
    pub fn is_bazels(self) -> bool {
        ![BEYOND_BAZEL, NEEDS, &[Runner, Command, Preload]].iter().any(|group| group.contains(&self))
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::PyTest => "py_test",
            Kind::PyBinary => "py_binary",
            Kind::PyLibrary => "py_library",
            Kind::ShTest => "sh_test",
            Kind::ShBinary => "sh_binary",
            Kind::ShLibrary => "sh_library",
            Kind::TestSuite => "test_suite",
            Kind::Genrule => "genrule",
            Kind::Filegroup => "filegroup",
            Kind::Alias => "alias",
            Kind::Fixture => "fixture",
            Kind::OtherTest | Kind::OtherProgram | Kind::OtherRule => "rule",
            Kind::Unloaded => "target of a missing repository",
            Kind::SourceFile | Kind::Missing => "source file",
            Kind::GeneratedFile => "generated file",
            Kind::FileList => "list of files",
        }
    }

    fn groups(self) -> &'static [&'static [Attr]] {
        match self {
            Kind::PyTest => {
                &[LIBRARY, PROGRAM, PYTHON_PROGRAM, TEST, BEYOND_BAZEL, NEEDS, PYTHON, &[Runner, Preload]]
            }
            Kind::PyBinary => &[LIBRARY, PROGRAM, PYTHON, PYTHON_PROGRAM],
            Kind::PyLibrary => &[LIBRARY, PYTHON],
            Kind::ShTest => &[LIBRARY, PROGRAM, TEST, BEYOND_BAZEL, NEEDS, &[Command]],
            Kind::ShBinary => &[LIBRARY, PROGRAM],
            Kind::ShLibrary => &[LIBRARY],
            Kind::TestSuite => &[&[Tests]],
            Kind::Genrule => &[GENRULE],
            Kind::Filegroup => &[&[Srcs, Data]],
            Kind::Alias => &[&[Actual]],
            Kind::Fixture => &[LIBRARY, PROGRAM, NEEDS, &[Axes, Cache, Teardown, Timeout, Imports]],
            Kind::OtherTest => &[LIBRARY, PROGRAM, TEST, NEEDS, &[Backend, Params, Hermetic]],
            Kind::OtherProgram => &[LIBRARY, PROGRAM],
            Kind::OtherRule => &[LIBRARY],
            Kind::Unloaded | Kind::SourceFile | Kind::GeneratedFile | Kind::Missing | Kind::FileList => &[],
        }
    }

    pub fn attributes(self) -> impl Iterator<Item = Attr> {
        [&COMMON].into_iter().chain(self.groups()).flat_map(|group| *group).copied()
    }

    pub fn has(self, attr: Attr) -> bool {
        self.groups().iter().any(|group| group.contains(&attr)) || COMMON.contains(&attr)
    }

    /// The attributes that Bazel's rule has beside those, and that are only kept.
    pub fn kept_attributes(self) -> impl Iterator<Item = &'static str> {
        let own = match self {
            kind if kind.is_python() => KEPT_FOR_PYTHON,
            Kind::ShTest => &["use_bash_launcher"],
            Kind::ShBinary => &["env_inherit", "use_bash_launcher"],
            Kind::Genrule => &["cmd_bat", "cmd_ps", "exec_tools", "heuristic_label_expansion", "stamp"],
            Kind::Filegroup => &["output_group", "path"],
            _ => &[],
        };
        KEPT_FOR_ALL.iter().chain(own).copied()
    }

    pub fn is_other(self) -> bool {
        matches!(self, Kind::OtherTest | Kind::OtherProgram | Kind::OtherRule)
    }

    pub fn is_test(self) -> bool {
        matches!(self, Kind::PyTest | Kind::ShTest | Kind::OtherTest)
    }

    pub fn is_program(self) -> bool {
        self.is_test() || matches!(self, Kind::PyBinary | Kind::ShBinary | Kind::OtherProgram)
    }

    pub fn is_python(self) -> bool {
        matches!(self, Kind::PyTest | Kind::PyBinary | Kind::PyLibrary)
    }

    pub fn is_rule(self) -> bool {
        !matches!(self, Kind::SourceFile | Kind::GeneratedFile | Kind::Missing | Kind::FileList)
    }
}
