//! Says in Bazel's terms what one target is.
//!
//! Bazel has no skip, hides the device masks and caches passes. So only a CPU test that uses
//! nothing of rulegen's stays plain, and any other is wrapped in a call to `rulegen exec`.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::syntax::{self, Expression, Rule};
use super::unbuilt;
use super::{SPACED_TEST, WRAPPER, WRAPPER_FOLDER};
use crate::device::CALLER_MASKS;
use crate::exec::THREADS;
use crate::graph::{Attr, Graph, Kind, Target, TargetId, Type, Value};
use crate::label::{self, Label};
use crate::load::Layout;
use crate::memo::Memo;
use crate::plan::{
    Action, BazelTest, Plan, ProgramKind, Test, Text, VERSION, Work, pytest_files, uses_own_variables,
};
use crate::spec::{Conduct, Drivers, words};
use crate::{file, judge};

/// What `rulegen exec` needs of the caller's environment, beside the device masks.
const INHERITED: [&str; 14] = [
    "LD_LIBRARY_PATH",
    "PATH",
    "PYTHONPATH",
    "ROCM_PATH",
    "RULEGEN",
    "RULEGEN_DEVICES_FILE",
    "RULEGEN_DEVICE_LIMIT",
    "RULEGEN_LEASE_DIR",
    "RULEGEN_PROBE_TIMEOUT",
    "RULEGEN_PYTHON",
    "USER",
    "VIRTUAL_ENV",
    "VK_DRIVER_FILES",
    "VK_ICD_FILENAMES",
];

const INHERITED_NAME: &str = "RULEGEN_ENV";

/// The statement that lists those variables once for a BUILD file.
pub fn inherited(drivers: &Drivers) -> String {
    let declared = drivers.0.values().filter_map(|driver| driver.select_env.as_deref());
    let names = declared.chain(INHERITED).chain(CALLER_MASKS).map(str::to_owned).collect();
    format!("\n{INHERITED_NAME} = {}\n", syntax::sorted_list(names, 0))
}

pub type Attributes<'a> = BTreeMap<&'a str, Expression>;

pub struct Translator<'a> {
    pub graph: &'a Graph,
    pub layout: &'a Layout,
    pub plan: &'a Plan,
    /// The action of each target that is a test, be it selected or only a reference.
    pub actions: Vec<Option<&'a Action>>,
    /// The result of [`startable`].
    pub startable: FxHashSet<(ProgramKind, &'a str)>,
    /// By path.
    pub labels: Memo<String, Label>,
}

pub fn actions<'a>(graph: &Graph, plan: &'a Plan) -> Vec<Option<&'a Action>> {
    let tests = plan.actions.par_iter().filter(|action| action.test().is_some());
    let mut actions = vec![None; graph.len()];
    for (id, action) in tests.map(|action| (graph.linked(&action.label), action)).collect::<Vec<_>>() {
        actions[id.index()] = Some(action);
    }
    actions
}

/// Of the programs of tests that may stay plain, those that Bazel can start, and whose exit code it can believe.
pub fn startable<'a>(layout: &Layout, plan: &'a Plan) -> FxHashSet<(ProgramKind, &'a str)> {
    let program = |action: &'a Action| {
        let test = action.test().filter(|test| test.device_needs().is_none() && test.expect.is_none())?;
        Some((test.program.kind, &*test.program.path))
    };
    let of_some = |actions: &'a [Action]| actions.iter().filter_map(program).collect::<FxHashSet<_>>();
    let programs: FxHashSet<_> = plan.actions.par_chunks(4096).flat_map_iter(of_some).collect();
    let is_startable = |(kind, path): &(ProgramKind, &str)| match kind {
        ProgramKind::Python => file::read_lossily(&layout.locate(path))
            .is_ok_and(|source| !judge::source_only_defines_tests(&source)),
        ProgramKind::Executable => file::is_executable(&layout.locate(path)),
        ProgramKind::Pytest | ProgramKind::Command => false,
    };
    programs.into_par_iter().filter(is_startable).collect()
}

impl Translator<'_> {
    pub fn rules(&self, id: TargetId) -> Result<Vec<Rule>> {
        let target = &self.graph[id];

        let action = self.actions[id.index()];
        let test = action.and_then(Action::test);
        if target.kind == Kind::Fixture || action.is_some_and(|action| action.helper) {
            return Ok(Vec::new());
        }
        let mut attributes = as_written(target)?;
        if let Some(rules) = self.unbuilt(target, test, &attributes)? {
            return Ok(rules);
        } else if target.kind == Kind::TestSuite {
            let tests = self
                .graph
                .tests_of(id)
                .into_iter()
                .filter(|test| self.actions[test.index()].is_some_and(|action| !action.helper));
            // A suite would bring in an excluded test although that is `manual`.
            let tests = tests.filter(|test| !self.graph[*test].is_always_excluded());
            let tests = Expression::labels(tests.map(|test| &self.graph[test].label), target);
            // An empty list would mean every test of the package.
            if tests.is_empty() {
                return Ok(Vec::new());
            }
            attributes.insert("tests", tests);
            attributes.insert("tags", Expression::strings(target.is_manual().then_some("manual")));
        } else if let Some((action, test)) =
            action.zip(test).filter(|(_, test)| test.obstacle.is_none() && !self.is_plain(target, test))
        {
            return self.wrapped(target, action, test, attributes);
        } else if let Some(test) = test
            .filter(|_| target.class().is_none_or(|class| class.file.is_none()) || !target.kind.is_other())
        {
            let pinning =
                test.needs.iter().flat_map(|needs| self.plan.setting.drivers.pinning().env(needs, &[]));
            let backend = test.backend.iter().map(|name| ("RULEGEN_BACKEND".to_owned(), name.to_string()));
            let cpus = Conduct::of(&test.tags)?.cpus.filter(|_| !test.env.contains_key(THREADS));
            let threads = cpus.map(|cpus| (THREADS.to_owned(), cpus.to_string()));
            attributes
                .entry("env")
                .or_default()
                .extend_dict(pinning.chain(backend).chain(threads).map(literal));
        }
        // A script imports from its own folder when Python starts it, but not when Bazel does.
        let has_modules = target.labels(Attr::Srcs).len() + target.labels(Attr::Deps).len() > 1;
        if target.kind.is_python() && target.kind.is_program() && has_modules {
            let main =
                target.labels(Attr::Main).first().filter(|main| main.package() == target.label.package());
            let folder = label::parent(main.unwrap_or(&target.label).name());
            attributes.entry("imports").or_default().extend_list([if folder.is_empty() {
                "."
            } else {
                folder
            }]);
        }
        Ok(vec![unbuilt::rule(target, target.label.name(), attributes)?])
    }

    fn is_plain(&self, target: &Target, test: &Test) -> bool {
        let is_file = |label| self.graph.actual(label).kind == Kind::SourceFile;
        test.device_needs().is_none()
            && test.expect.is_none()
            && test.hermetic
            && target.exact_timeout_s().is_none()
            && Conduct::of(&test.tags).is_ok_and(|conduct| conduct.groups.is_empty())
            && target.label.name().is_ascii()
            && bazel_can_expand(target, test)
            && (target.is_built_by_bazel()
                || self.startable.contains(&(test.program.kind, &test.program.path)))
            && target.prebuilt().is_none()
            && (target.kind == Kind::PyTest || target.labels(Attr::Srcs).iter().all(is_file))
    }

    /// The values that name what a rule uses, with those of its fixtures and its reference in their place.
    pub fn used_by<'t>(&'t self, target: &'t Target) -> Vec<&'t Value> {
        let mut used = Vec::new();
        self.collect_used(target, &mut FxHashSet::default(), &mut used);
        used
    }

    fn collect_used<'t>(
        &'t self,
        target: &'t Target,
        seen: &mut FxHashSet<&'t Label>,
        used: &mut Vec<&'t Value>,
    ) {
        for (attr, value) in target.written_attrs() {
            match (attr, value) {
                (Attr::Fixtures | Attr::Reference, Value::Labels(labels)) => {
                    for label in labels.iter() {
                        if seen.insert(label) {
                            self.collect_used(self.graph.actual(label), seen, used);
                        }
                    }
                }
                (Attr::Srcs | Attr::Deps, _) if target.is_built_by_bazel() => {}
                (Attr::Srcs | Attr::Deps | Attr::Data | Attr::Teardown, Value::Sum(terms)) => {
                    used.extend(terms.iter())
                }
                (Attr::Srcs | Attr::Deps | Attr::Data | Attr::Teardown, _) => used.push(value),
                _ => {}
            }
        }
    }

    /// Shards run one after another inside it, since only together can they tell whether any case ran.
    fn wrapped(
        &self,
        target: &Target,
        action: &Action,
        test: &Test,
        mut attributes: Attributes,
    ) -> Result<Vec<Rule>> {
        let own = self.program_rules(target, &attributes)?;
        let kept = [
            "args",
            "env",
            "exec_properties",
            "flaky",
            "local",
            "size",
            "tags",
            "target_compatible_with",
            "testonly",
            "visibility",
        ];
        attributes.retain(|name, _| kept.contains(name));
        let mut handed = Test { flaky: false, ..test.clone() };
        handed.program.path += own.as_ref().map_or("", |own| own.ending);
        if bazel_can_expand(target, test) {
            (handed.args, handed.env) = Default::default();
        } else {
            attributes.retain(|name, _| !["args", "env"].contains(name));
        }
        let uses_devices = !self.plan.drivers_to_probe(test).is_empty();
        let drivers = self.plan.setting.drivers.clone();
        let mut paths = match test.program.kind {
            ProgramKind::Pytest => pytest_files(self.layout, label::parent(&test.program.path)),
            _ => Vec::new(),
        };
        paths.extend(drivers.files(&self.layout.root).filter(|_| uses_devices).map(str::to_owned));
        let implicit_files: Vec<Label> =
            paths.iter().map(|path| self.label_of(path)).collect::<Result<_>>()?;

        let (selects, lists): (Vec<&Value>, _) =
            self.used_by(target).into_iter().partition(|value| value.is_deferred());
        let mut labels: Vec<&Label> =
            implicit_files.iter().chain(own.iter().flat_map(|own| &own.data)).collect();
        lists.into_iter().for_each(|list| list.collect_labels(&mut labels));
        let mut data = Expression::labels(labels.into_iter(), target);
        for select in selects {
            data = data.plus(Expression::of(select, Type::Labels, target)?);
        }
        attributes.insert("data", data);
        attributes.insert("srcs", Expression::strings([["//", WRAPPER_FOLDER, ":", WRAPPER].concat()]));
        // rulegen keeps the test's time, which does not include waiting for a device.
        attributes.insert("timeout", Expression::Text("eternal".into()));
        // A sandbox has its own /tmp, and so could have leases that nobody else sees.
        attributes.entry("tags").or_default().extend_list(["external", "no-sandbox"]);
        let (needs_tag, manual) = (self.plan.needs_tag(test), test.is_always_excluded().then_some("manual"));
        attributes.entry("tags").or_default().extend_list(needs_tag.as_deref().into_iter().chain(manual));
        let inherited =
            target.texts(Attr::EnvInherit).iter().map(|name| format!(" + [{}]", syntax::string(name)));
        attributes.insert(
            "env_inherit",
            Expression::Bare(INHERITED_NAME.to_owned() + &inherited.collect::<String>()),
        );

        let mut actions = Action::new(action.label.clone(), Work::Test(Box::new(handed)))
            .alone(|id| Ok(Action { inputs: Vec::new(), ..self.plan.actions[id].clone() }))?;
        actions.iter_mut().for_each(Action::forget_genrule_needs);
        let handed = BazelTest { version: VERSION, actions, drivers };
        let mut json = Vec::with_capacity(1024);
        serde_json::to_writer(&mut json, &handed)?;
        let variable = (BazelTest::VARIABLE.to_owned(), ascii_json(String::from_utf8(json)?));
        attributes.entry("env").or_default().extend_dict([literal(variable)]);
        let name = target.label.name();
        // Bazel 7 runs a test whose name is not ASCII only where an ISO-8859-1 locale is installed.
        // So such a name goes to a suite, which holds the test under an escaped one.
        let runnable = if name.is_ascii() { name.to_owned() } else { file::name_for(name) };
        let kind = if runnable.contains(' ') { SPACED_TEST } else { Kind::ShTest.name() };
        let (inner, prebuilt) = own.map(|own| (own.rule, own.prebuilt)).unwrap_or_default();
        let mut rules =
            vec![Rule { wrapped: true, implicit_files, prebuilt, ..Rule::new(&runnable, kind, attributes) }];
        rules.extend(inner);
        if runnable != name {
            let tests = ("tests", Expression::strings([format!(":{runnable}")]));
            rules.push(Rule::new(
                name,
                Kind::TestSuite.name(),
                [tests, ("tags", Expression::strings(["manual"]))].into(),
            ));
        }
        Ok(rules)
    }

    /// A file outside every package belongs to the root package, which is emitted for it.
    pub fn label_of(&self, path: &str) -> Result<Label> {
        self.labels.get(path.to_owned(), || {
            let package = self.layout.package_of(path).unwrap_or_default();
            Label::new(package, path[package.len()..].trim_start_matches('/'))
        })
    }
}

/// Whether `args` and `env` would reach the test from Bazel as they do from rulegen. In `env`,
/// Bazel 7 garbles what is not ASCII, and puts quotes around a location that a shell would need them for.
fn bazel_can_expand(target: &Target, test: &Test) -> bool {
    let arrives = |(name, written): &(Arc<str>, Arc<str>)| {
        let needs_no_quotes =
            || matches!(&test.env[&**name], Text::Plain(value) if words::quote(value) == **value);
        written.is_ascii() && (!written.contains("$(") || needs_no_quotes())
    };
    !target.label.name().contains(' ')
        && !uses_own_variables(target)
        && target.get(Attr::Command).is_none()
        && test.compile.is_none()
        && test.fixtures.is_empty()
        && test.wrapper.is_none()
        && test.judging.is_none()
        && target.backend().is_none_or(str::is_ascii)
        && target.dict(Attr::Env).iter().all(arrives)
}

fn ascii_json(json: String) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    if json.is_ascii() { json } else { json.encode_utf16().map(escape).collect() }
}

/// Bazel expands the values of `env`.
fn literal((name, value): (String, String)) -> (String, String) {
    (name, if value.contains('$') { value.replace('$', "$$") } else { value })
}

fn as_written(target: &Target) -> Result<Attributes<'_>> {
    let attrs = target.written_attrs().iter().filter(|(attr, _)| attr.is_bazels());
    let all = attrs.map(|(attr, value)| (attr.name(), attr.takes(), value)).chain(target.others());
    all.map(|(name, takes, value)| Ok((name, Expression::of(value, takes, target)?))).collect()
}
