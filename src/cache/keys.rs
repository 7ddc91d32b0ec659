//! Works out an action's key: a digest of all that its result is known to depend on.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, bail};
use blake3::Hasher;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::Store;
use super::digests::Digest;
use crate::device::{CALLER_MASKS, Decision, Device, Machine};
use crate::exec::{self, Setup};
use crate::plan::{ActionId, Input, Plan, ProgramKind, SetId, Test, Text};
use crate::spec::Conduct;

pub type Key = blake3::Hash;

/// The inherited variables that choose programs and libraries, or steer a framework or a driver.
const VARIABLES: [&str; 13] = [
    "PATH", "LD_", "PYTHON", "PYTEST_", "GTEST_", "CUDA_", "NVIDIA_", "HIP_", "HSA_", "ROC", "AMD_", "VK_",
    "MESA_",
];

const ASK_PYTHON: &str = "import sys; print(sys.executable, *filter(None, sys.path), sep='\\n')";

pub struct Keys<'a> {
    plan: &'a Plan,
    machine: &'a Machine,
    setup: &'a Setup,
    store: &'a Store,
    /// What is the same for every action, and for every test.
    of_run: Option<[Key; 2]>,
    /// The command line's settings for tests that are not in `setup`.
    settings: String,
    /// The values of the variables that `--test_env` names. Genrules inherit them too.
    inherited: &'a [Option<OsString>],
    actions: FxHashMap<ActionId, Option<Key>>,
    sets: FxHashMap<SetId, (Key, Vec<Digest>)>,
    tools: FxHashMap<String, Option<Digest>>,
}

impl<'a> Keys<'a> {
    pub fn new(
        plan: &'a Plan,
        machine: &'a Machine,
        setup: &'a Setup,
        store: &'a Store,
        settings: String,
        inherited: &'a [Option<OsString>],
    ) -> Keys<'a> {
        let (actions, sets, tools) = Default::default();
        Keys { plan, machine, setup, store, of_run: None, settings, inherited, actions, sets, tools }
    }

    /// Its genrules must have ended. It has no key if it is never cached, or if an input is missing.
    pub fn of(&mut self, id: ActionId) -> Option<Key> {
        if !self.actions.contains_key(&id) {
            let key = self.work_out(id).ok();
            self.actions.insert(id, key);
        }
        self.actions[&id]
    }

    pub fn known(&self, id: ActionId) -> Option<Key> {
        *self.actions.get(&id)?
    }

    /// Drops the keys of the actions whose inputs have changed since, and so may have run with others.
    pub fn check_again(&mut self) {
        let mut sets: Vec<_> = self.sets.drain().collect();
        sets.sort_unstable_by_key(|(id, _)| *id);
        for (id, (key, digests)) in sets {
            let mut inner = self.plan.file_sets[id].iter().filter_map(Input::set);
            if inner.all(|set| self.sets.contains_key(&set)) && digests.iter().all(Digest::still_holds) {
                self.sets.insert(id, (key, digests));
            }
        }
        let tools_hold = self.tools.values().flatten().all(Digest::still_holds);
        let mut ids: Vec<ActionId> = self.actions.keys().copied().collect();
        ids.sort_unstable();
        for id in ids {
            let action = &self.plan.actions[id];
            let mut used = action.used();
            let holds = tools_hold && action.inputs.iter().all(|set| self.sets.contains_key(set));
            if !holds || used.any(|used| self.actions.get(&used).is_none_or(Option::is_none)) {
                self.actions.insert(id, None);
            }
        }
    }

    /// Whether the inputs of one action are still as they were for its key.
    pub fn holds(&self, id: ActionId) -> bool {
        let holds =
            |set| self.sets.get(set).is_some_and(|(_, digests)| digests.iter().all(Digest::still_holds));
        self.plan.sets_from(&self.plan.actions[id].inputs, |_| false).iter().all(holds)
    }

    fn work_out(&mut self, id: ActionId) -> Result<Key> {
        let (action, mut hasher) = (&self.plan.actions[id], Hasher::new());
        let step = action.test_or_set_up();
        if action.genrule().is_some_and(|genrule| genrule.never_cached)
            || Conduct::of(step.map_or(&[], |step| &step.tags))?.never_cached
        {
            bail!("it is never cached");
        }
        let of_run = self.of_run.map_or_else(|| self.of_run(), Ok)?;
        hasher.update(self.of_run.insert(of_run)[usize::from(step.is_some())].as_bytes());
        // Numbers mean nothing outside of this plan.
        serde_json::to_writer(&mut hasher, &(&action.label, action.renumbered(|_| 0, |_| 0).work))?;
        self.learn_sets(&action.inputs)?;
        self.add_sets(action.inputs.iter().copied(), &mut hasher);
        for used in action.used() {
            let Some(key) = self.of(used) else { bail!("what it uses has no key") };
            hasher.update(key.as_bytes());
        }
        if let Some(step) = step {
            self.add_step(step, &mut hasher)?;
        }
        Ok(hasher.finalize())
    }

    fn add_step(&mut self, step: &Test, hasher: &mut Hasher) -> Result<()> {
        let inherited: Vec<_> = step.env_inherit.iter().map(|name| std::env::var_os(&**name)).collect();
        let candidates = match step
            .needs
            .as_deref()
            .map(|needs| self.machine.decide_at(needs, step.is_remote(self.machine)))
        {
            Some(Decision::Run(candidates)) => candidates,
            Some(_) => bail!("its devices are not here"),
            None => Vec::new(),
        };
        // Which other drivers were asked about a device depends on the rest of the run.
        let kind = |Device { name, model, vendor, arch, driver_version, software, .. }: &Device| {
            format!("{:?}", (model.as_ref().unwrap_or(name), vendor, arch, driver_version, software))
        };
        let kinds: BTreeSet<String> = candidates.iter().map(|at| kind(&self.machine.devices[*at])).collect();
        serde_json::to_writer(&mut *hasher, &(inherited, kinds))?;
        let checks = step.judging.iter().flat_map(|judging| &judging.commands).map(|(_, command)| command);
        let others = step.compile.iter().chain(&step.wrapper).map(|other| &**other).chain(checks);
        for (program, first) in others
            .map(|other| (&other.program, other.args.first()))
            .chain([(&step.program, step.args.first())])
        {
            if let (ProgramKind::Command, Some(Text::Plain(name))) = (program.kind, first) {
                hasher.update(self.of_tool(name).as_ref().map_or(&[0; 32], |digest| digest.hash.as_bytes()));
            }
        }
        Ok(())
    }

    fn of_tool(&mut self, name: &str) -> &Option<Digest> {
        let digest = || {
            Digest::of(
                &which::which(name).ok().filter(|_| !name.contains('/') || name.starts_with('/'))?,
                self.store,
            )
            .ok()
        };
        self.tools.entry(name.to_owned()).or_insert_with(digest)
    }

    fn learn_sets(&mut self, roots: &[SetId]) -> Result<()> {
        let read = |id: &SetId| {
            let inputs: Vec<&Input> =
                self.plan.file_sets[*id].iter().filter(|input| input.set().is_none()).collect();
            let files = inputs
                .iter()
                .map(|input| exec::origins_of(input, self.setup))
                .collect::<Result<Vec<_>>>()?
                .concat();
            let digests = files.par_iter().with_min_len(4).map(|(_, origin)| Digest::of(origin, self.store));
            let (digests, mut hasher) = (digests.collect::<Result<Vec<_>>>()?, Hasher::new());
            serde_json::to_writer(&mut hasher, &inputs)?;
            for ((path, _), digest) in files.iter().zip(&digests) {
                hasher.update(path.as_bytes()).update(b"\0").update(digest.hash.as_bytes());
            }
            Ok((*id, hasher, digests))
        };
        let new = self.plan.sets_from(roots, |id| self.sets.contains_key(&id));
        for (id, mut hasher, digests) in
            new.par_iter().with_min_len(4).map(read).collect::<Result<Vec<_>>>()?
        {
            self.add_sets(self.plan.file_sets[id].iter().filter_map(Input::set), &mut hasher);
            self.sets.insert(id, (hasher.finalize(), digests));
        }
        Ok(())
    }

    /// Their order depends on what else is in the plan.
    fn add_sets(&self, sets: impl Iterator<Item = SetId>, hasher: &mut Hasher) {
        let keys: BTreeSet<_> = sets.map(|set| self.sets[&set].0.as_bytes()).collect();
        hasher.update(&keys.len().to_le_bytes());
        keys.into_iter().for_each(|key| _ = hasher.update(key));
    }

    fn of_run(&mut self) -> Result<[Key; 2]> {
        let Setup { test_args, test_env, test_filter, run_under, workspace, .. } = self.setup;
        let matters = |name: &str| {
            VARIABLES.iter().any(|start| name.starts_with(start)) && !CALLER_MASKS.contains(&name)
        };
        let variables = std::env::vars_os().filter(|(name, _)| matters(&name.to_string_lossy()));
        let variables: BTreeMap<_, _> = variables.collect();
        let mut hasher = Hasher::new();
        hasher.update(
            format!(
                "{:?}",
                (env!("CARGO_PKG_VERSION"), workspace, variables, self.inherited, self.of_python())
            )
            .as_bytes(),
        );
        let of_genrules = hasher.finalize();
        let under = run_under
            .iter()
            .flat_map(|command| shlex::split(command).unwrap_or_default())
            .map(|word| self.of_tool(&word).as_ref().map(|digest| digest.hash));
        hasher.update(
            format!(
                "{:?}",
                (under.collect::<Vec<_>>(), test_args, test_env, test_filter, run_under, &self.settings)
            )
            .as_bytes(),
        );
        serde_json::to_writer(&mut hasher, &self.plan.setting.drivers)?;
        Ok([of_genrules, hasher.finalize()])
    }

    /// The interpreter, and the lists of files that pip keeps for the packages that it can import.
    fn of_python(&self) -> Vec<(String, Option<Key>)> {
        let asked = exec::interpreter().ok().and_then(|python| {
            Command::new(python)
                .args(["-c", ASK_PYTHON])
                .current_dir("/")
                .stdin(Stdio::null())
                .stderr(Stdio::null())
                .output()
                .ok()
        });
        let answer =
            asked.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
        let inside = |folder: &str| {
            Path::new(folder).read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
        };
        let mut paths: Vec<PathBuf> =
            answer.lines().skip(1).flat_map(inside).filter(|path| !path.ends_with("__pycache__")).collect();
        paths.sort();
        let describe = |path: &PathBuf, file: &Path| {
            (
                path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
                Digest::of(file, self.store).ok().map(|digest| digest.hash),
            )
        };
        let program = answer.lines().take(1).map(PathBuf::from).map(|path| describe(&path, &path));
        program.chain(paths.iter().map(|path| describe(path, &path.join("RECORD")))).collect()
    }
}
