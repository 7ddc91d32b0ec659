//! Turns what has been placed into a job for a worker.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::Options;
use super::tally::{Checking, Tally, Task};
use crate::device::{Device, Needs, Pinning};
use crate::exec::{ActionErrand, Errand, Job, Preload, Role};
use crate::lease::Claim;
use crate::plan::{
    ARCH, Action, COMPILED, DEVICE, Invocation, OUTPUTS, ProgramKind, Test, Text, Variables, Work,
    fixture_variable,
};
use crate::probe::Prober;
use crate::spec::{Size, Stage};
use crate::{file, label};

pub struct Jobs<'a> {
    pub options: &'a Options,
    pub prober: &'a Prober,
    pub pinning: Pinning,
}

pub struct Placement<'a> {
    pub devices: Vec<&'a Device>,
    /// The devices whose facts decide its overrides and `$(ARCH)`.
    pub deciding: Vec<&'a Device>,
    pub leases: Vec<String>,
    /// The variables that its fixtures give it.
    pub fixtures: Variables,
    /// These two are as in [`ActionErrand`].
    pub shared_fixtures: Vec<PathBuf>,
    pub own_copies: bool,
}

impl Jobs<'_> {
    pub fn task(&self, action: &Action, task: &Task, tally: &Tally, placement: Placement) -> Job {
        let part =
            |what, at: u32, wanted: bool| if wanted { format!("~{what}{}", at + 1) } else { String::new() };
        let ending = [
            part("run", task.run, tally.runs > 1),
            part("shard", task.shard, tally.shards > 1),
            part("attempt", task.attempts, task.attempts > 0),
            if task.stage == Stage::Compile { "~compile" } else { "" }.to_owned(),
            task.checking
                .as_ref()
                .map(|checking| format!("~check{}", checking.steps.len()))
                .unwrap_or_default(),
        ];
        let mut errand = ActionErrand::new(action.clone(), Role::Test);
        (errand.shard, errand.run) =
            ((tally.shards > 1).then_some(task.shard), (tally.runs > 1).then_some(task.run + 1));
        if let Work::Test(test) = &mut errand.action.work {
            self.adapt(test, &placement.deciding);
            // The worker has no use for these, which can be long.
            (test.expect, test.judging) = (None, None);
            if let Some(Checking { attempt, steps }) = task.checking.as_deref()
                && let Some(Invocation { program, args }) = steps.last().cloned()
            {
                let outputs = attempt.outputs.as_ref().map(|outputs| outputs.to_string_lossy().into_owned());
                errand.variables.extend(outputs.map(|outputs| (OUTPUTS.to_owned(), outputs)));
                let log =
                    attempt.log.as_deref().unwrap_or(Path::new("/dev/null")).to_string_lossy().into_owned();
                let given = [Text::Plain(log), Text::Gap { variable: OUTPUTS.to_owned() }];
                test.args =
                    given.into_iter().filter(|_| program.kind != ProgramKind::Command).chain(args).collect();
                // The built-in checks read their rules files from the tree.
                test.hermetic |= program.kind == ProgramKind::Command;
                (errand.role, test.program, test.needs) =
                    (Role::Check, program, Some(Arc::new(Needs::no_device())));
            }
            if let Some(compile) = test.compile.take() {
                let compiled = self.compiled_folder(action, task).join("compiled");
                errand.variables.insert(COMPILED.into(), compiled.to_string_lossy().into_owned());
                if task.stage == Stage::Compile {
                    let Invocation { program, args } = *compile;
                    errand.role = Role::Compile { makes: args.iter().any(|arg| arg.uses(COMPILED)) };
                    (test.program, test.args) = (program, args.into());
                    test.needs = Some(Arc::new(Needs::no_device()));
                }
            }
        }
        let test = errand.action.test().filter(|_| errand.role == Role::Test && self.options.preloads);
        let preload = test.and_then(|test| {
            Preload::of(test, action.test().is_some_and(Test::has_its_log_checked), &self.options.setup)
        });
        Job { preload, ..self.job(errand, &ending.concat(), placement) }
    }

    /// Where `$(COMPILED)` lies. It is removed unless the test goes wrong.
    pub fn compiled_folder(&self, action: &Action, task: &Task) -> PathBuf {
        self.stem(action, &format!("~compiled{}-{}-{}", task.run + 1, task.shard + 1, task.attempts + 1))
    }

    /// A fixture's set-up or teardown, as a test that has no duties.
    pub fn fixture(&self, action: &Action, teardown: bool, folder: &Path, mut placement: Placement) -> Job {
        let mut errand =
            ActionErrand::new(action.clone(), if teardown { Role::TearDown } else { Role::SetUp });
        if let Some(fixture) = action.fixture() {
            let program =
                fixture.teardown.as_ref().filter(|_| teardown).unwrap_or(&fixture.setup.program).clone();
            errand.action.work = Work::Test(Box::new(Test { program, ..fixture.setup.clone() }));
            // Such a set-up has effects outside its folder, so it must not have to be repeated.
            placement.own_copies |= fixture.teardown.is_some();
        }
        errand.fixture = Some(folder.to_owned());
        placement.shared_fixtures.retain(|shared| shared != folder);
        for name in ["out", "env"] {
            placement
                .fixtures
                .insert(fixture_variable(name), folder.join(name).to_string_lossy().into_owned());
        }
        let instance = folder.file_name().unwrap_or_default().to_string_lossy();
        self.job(errand, &format!("~{instance}{}", if teardown { "~teardown" } else { "" }), placement)
    }

    fn job(&self, mut errand: ActionErrand, ending: &str, placement: Placement) -> Job {
        let Placement { devices, deciding, leases, fixtures, shared_fixtures, own_copies } = placement;
        (errand.shared_fixtures, errand.own_copies) = (shared_fixtures, own_copies);
        let (mut pinning, mut timeout) = (BTreeMap::new(), None);
        if let Work::Test(test) = &mut errand.action.work {
            timeout = Some(Duration::from_secs(test.timeout_s.into()));
            pinning = self.pinned(test.needs.as_deref(), &devices);
            if let Some(first) = deciding.first() {
                errand.variables.insert(DEVICE.into(), pinning["RULEGEN_DEVICE_IDS"].clone());
                errand.variables.insert(ARCH.into(), first.arch.clone().unwrap_or_default());
            }
            for (name, value) in fixtures {
                Arc::make_mut(&mut test.env)
                    .entry(name.clone())
                    .or_insert_with(|| Text::Plain(value.clone()));
                errand.variables.entry(name).or_insert(value);
            }
        } else if let Some(needs) = errand.action.needs() {
            pinning = self.pinned(Some(needs), &devices);
        }
        let stem = self.stem(&errand.action, ending);
        Job {
            errand: Errand::Action(Box::new(errand)),
            pinning,
            leases: Claim::new(leases),
            timeout,
            stem,
            preload: None,
            voyage: None,
        }
    }

    fn pinned(&self, needs: Option<&Needs>, devices: &[&Device]) -> BTreeMap<String, String> {
        let mut env = needs.map(|needs| self.pinning.env(needs, devices)).unwrap_or_default();
        // A remote worker has been pinned to its own devices.
        if needs.is_some_and(|needs| needs.count > 0) && devices.iter().any(|device| device.site > 0) {
            env.retain(|name, _| !Pinning::is_mask(name));
        }
        let names: Vec<&str> = devices.iter().map(|device| device.name.as_str()).collect();
        env.insert("RULEGEN_DEVICES".into(), names.join(","));
        env.insert(
            "RULEGEN_DEVICE_IDS".into(),
            needs.map(|needs| Pinning::ids(needs, devices)).unwrap_or_default(),
        );
        env
    }

    /// The job that says whether `device` still works, if its driver has a check.
    pub fn health_check(
        &self,
        needs: &Needs,
        device: &Device,
        leases: Vec<String>,
        after: &Path,
    ) -> Option<Job> {
        let check = |driver| self.prober.health_check(driver, device.drivers.get(driver)?);
        let errand = Errand::Command(needs.usable_drivers().iter().find_map(check)?);
        let stem = after.with_added_extension(format!("health-{}", file::name_for(&device.name)));
        Some(Job {
            errand,
            pinning: self.pinned(Some(needs), &[device]),
            leases: Claim::new(leases),
            timeout: Some(self.prober.deadline),
            stem,
            preload: None,
            voyage: None,
        })
    }

    /// Applies the overrides for the test's devices, and then the command line's timeout.
    fn adapt(&self, test: &mut Test, devices: &[&Device]) {
        for entry in
            std::mem::take(&mut test.overrides).into_iter().filter(|entry| entry.when.hold_on(devices))
        {
            test.timeout_s = entry.timeout_s.unwrap_or(test.timeout_s);
            test.args = test.args.iter().cloned().chain(entry.args).collect();
            Arc::make_mut(&mut test.env).extend(entry.env);
            if let Some(compile) = &mut test.compile {
                compile.args.extend(entry.compile);
            }
        }
        let timeouts = &self.options.timeouts_s;
        let given = timeouts.get(Size::of_timeout(test.timeout_s) as usize).or(timeouts.first());
        test.timeout_s = given.copied().filter(|seconds| *seconds > 0).unwrap_or(test.timeout_s);
    }

    /// `logs/PACKAGE/NAME~run2~shard1~attempt2`, with the parts that tell attempts apart.
    fn stem(&self, action: &Action, ending: &str) -> PathBuf {
        self.options
            .logs
            .join(label::join(action.label.package(), &(file::name_for(action.label.name()) + ending)))
    }
}
