//! Turns a task that has its devices into a job for a worker.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Options;
use super::tally::{Tally, Task};
use crate::device::{Device, Pinning};
use crate::exec::{ActionErrand, Errand, Job};
use crate::plan::{Action, Test, Variables, Work};
use crate::probe::Prober;
use crate::spec::Size;
use crate::{file, label};

pub struct Jobs<'a> {
    pub options: &'a Options,
    pub prober: &'a Prober,
    pub pinning: Pinning,
}

impl Jobs<'_> {
    pub fn attempt(
        &self,
        action: &Action,
        task: &Task,
        tally: &Tally,
        devices: &[&Device],
        leases: Vec<String>,
    ) -> Job {
        let mut action = action.clone();
        let (mut pinning, mut variables, mut timeout) = (BTreeMap::new(), Variables::default(), None);
        if let Work::Test(test) = &mut action.work {
            self.adapt(test, devices);
            timeout = Some(Duration::from_secs(test.timeout_s.into()));
            if let Some(needs) = &test.needs {
                pinning = self.pinning.env(needs, devices);
                variables.device = Pinning::ids(needs, devices);
                variables.arch = devices.first().and_then(|device| device.arch.clone()).unwrap_or_default();
            }
            let names: Vec<&str> = devices.iter().map(|device| device.name.as_str()).collect();
            pinning.insert("RULEGEN_DEVICES".into(), names.join(","));
            pinning.insert("RULEGEN_DEVICE_IDS".into(), variables.device.clone());
        }
        let stem = self.stem(&action, task, tally, "");
        let (shard, run) =
            ((tally.shards > 1).then_some(task.shard), (tally.runs > 1).then_some(task.run + 1));
        let errand =
            Errand::Action(Box::new(ActionErrand { action, sets: Vec::new(), variables, shard, run }));
        Job { errand, pinning, leases, timeout, stem }
    }

    /// The job that says whether `device` still works after the task, if its driver has a check.
    pub fn health_check(
        &self,
        action: &Action,
        task: &Task,
        tally: &Tally,
        device: &Device,
        lease: String,
    ) -> Option<Job> {
        let needs = action.test()?.needs.as_deref()?;
        let check = |driver| self.prober.health_check(driver, device.drivers.get(driver)?);
        let argv = needs.usable_drivers().iter().find_map(check)?;
        let mut pinning = self.pinning.env(needs, &[device]);
        pinning.insert("RULEGEN_DEVICES".into(), device.name.clone());
        pinning.insert("RULEGEN_DEVICE_IDS".into(), Pinning::ids(needs, &[device]));
        let stem = self.stem(action, task, tally, &format!("~health-{}", file::name_for(&device.name)));
        Some(Job {
            errand: Errand::Command(argv),
            pinning,
            leases: vec![lease],
            timeout: Some(self.prober.deadline),
            stem,
        })
    }

    /// Applies the overrides for the test's devices, and then the command line's timeout.
    fn adapt(&self, test: &mut Test, devices: &[&Device]) {
        for entry in std::mem::take(&mut test.overrides) {
            if !devices.is_empty() && devices.iter().all(|device| entry.when.unmet(device).is_none()) {
                test.timeout_s = entry.timeout_s.unwrap_or(test.timeout_s);
                test.args = test.args.iter().cloned().chain(entry.args).collect();
                Arc::make_mut(&mut test.env).extend(entry.env);
            }
        }
        let timeouts = &self.options.timeouts_s;
        let given = timeouts.get(Size::of_timeout(test.timeout_s) as usize).or(timeouts.first());
        test.timeout_s = given.copied().filter(|seconds| *seconds > 0).unwrap_or(test.timeout_s);
    }

    /// `logs/PACKAGE/NAME~run2~shard1~attempt2`, with the parts that tell attempts apart.
    fn stem(&self, action: &Action, task: &Task, tally: &Tally, ending: &str) -> PathBuf {
        let part =
            |what, at: u32, wanted: bool| if wanted { format!("~{what}{}", at + 1) } else { String::new() };
        let name = [
            file::name_for(action.label.name()),
            part("run", task.run, tally.runs > 1),
            part("shard", task.shard, tally.shards > 1),
            part("attempt", task.attempts, task.attempts > 0),
            ending.to_owned(),
        ];
        self.options.logs.join(label::join(action.label.package(), &name.concat()))
    }
}
