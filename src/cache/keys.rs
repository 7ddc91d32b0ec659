//! Works out an action's key: a digest of all that its result is known to depend on.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use blake3::Hasher;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::Store;
use super::digests::Digest;
use super::environment::{self, Listing};
use crate::device::{Decision, Device, Machine, Needs};
use crate::exec::{self, Setup};
use crate::plan::{ActionId, Input, Plan, ProgramKind, SetId, Test, Text};
use crate::spec::Conduct;

pub type Key = blake3::Hash;

pub struct Keys<'a> {
    plan: &'a Plan,
    machine: &'a Machine,
    setup: &'a Setup,
    store: &'a Store,
    /// What is the same for every action, and for every test.
    of_run: Option<Option<[Key; 2]>>,
    /// The command line's settings for tests that are not in `setup`.
    settings: String,
    /// The values of the variables that `--test_env` names. Genrules inherit them too.
    inherited: &'a [Option<OsString>],
    reports: &'a [PathBuf],
    began: SystemTime,
    python: Listing,
    checkout: Option<Option<(Key, Listing)>>,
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
        reports: &'a [PathBuf],
    ) -> Keys<'a> {
        let (of_run, python, checkout, actions, sets, tools) = Default::default();
        let began = SystemTime::now();
        Keys {
            plan,
            machine,
            setup,
            store,
            of_run,
            settings,
            inherited,
            reports,
            began,
            python,
            checkout,
            actions,
            sets,
            tools,
        }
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
            if inner.all(|set| self.sets.contains_key(&set))
                && digests.iter().all(|digest| self.is_current(digest))
            {
                self.sets.insert(id, (key, digests));
            }
        }
        let tools_hold = self.tools.values().flatten().all(Digest::still_holds) && still_holds(&self.python);
        let checkout_holds = self.checkout.iter().flatten().all(|(_, listing)| still_holds(listing));
        let mut ids: Vec<ActionId> = self.actions.keys().copied().collect();
        ids.sort_unstable();
        for id in ids {
            let action = &self.plan.actions[id];
            let mut used = action.used();
            let holds = tools_hold
                && (checkout_holds || action.test().is_none_or(|test| test.hermetic))
                && action.inputs.iter().all(|set| self.sets.contains_key(set));
            if !holds || used.any(|used| self.actions.get(&used).is_none_or(Option::is_none)) {
                self.actions.insert(id, None);
            }
        }
    }

    /// Whether the inputs of one action are still as they were for its key.
    pub fn holds(&self, id: ActionId) -> bool {
        let holds = |set| {
            self.sets
                .get(set)
                .is_some_and(|(_, digests)| digests.iter().all(|digest| self.is_current(digest)))
        };
        still_holds(&self.python)
            && self.plan.sets_from(&self.plan.actions[id].inputs, |_| false).iter().all(holds)
    }

    /// A worker may have copied a source before its digest was taken, so it must be older than the run.
    fn is_current(&self, digest: &Digest) -> bool {
        digest.still_holds() && (digest.is_in(&self.setup.generated) || !digest.has_changed_since(self.began))
    }

    fn work_out(&mut self, id: ActionId) -> Result<Key> {
        let (action, mut hasher) = (&self.plan.actions[id], Hasher::new());
        let step = action.test_or_set_up();
        if action.genrule().is_some_and(|genrule| genrule.never_cached)
            || Conduct::of(step.map_or(&[], |step| &step.tags))?.never_cached
        {
            bail!("it is never cached");
        }
        let of_run = self.of_run.unwrap_or_else(|| self.of_run().ok());
        hasher.update(
            self.of_run.insert(of_run).context("the run has no key")?[usize::from(step.is_some())].as_bytes(),
        );
        if step.is_some_and(|step| !step.hermetic) {
            hasher.update(self.of_checkout().context("a file of the workspace cannot be read")?.as_bytes());
        }
        let is_remote = step.is_some_and(|step| step.is_remote(self.machine));
        serde_json::to_writer(
            &mut hasher,
            &self.kinds_of_devices(action.needs().map(|needs| &**needs), is_remote)?,
        )?;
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

    /// Of the devices that an action could get.
    fn kinds_of_devices(&self, needs: Option<&Needs>, is_remote: bool) -> Result<BTreeSet<String>> {
        let candidates = match needs.map(|needs| self.machine.decide_at(needs, is_remote)) {
            Some(Decision::Run(candidates)) => candidates,
            Some(_) => bail!("its devices are not here"),
            None => Vec::new(),
        };
        // Which other drivers were asked about a device depends on the rest of the run.
        let kind = |Device { name, model, vendor, arch, driver_version, software, .. }: &Device| {
            format!("{:?}", (model.as_ref().unwrap_or(name), vendor, arch, driver_version, software))
        };
        Ok(candidates.iter().map(|at| kind(&self.machine.devices[*at])).collect())
    }

    fn add_step(&mut self, step: &Test, hasher: &mut Hasher) -> Result<()> {
        let inherited: Vec<_> = step.env_inherit.iter().map(|name| std::env::var_os(&**name)).collect();
        serde_json::to_writer(&mut *hasher, &inherited)?;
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
        self.python = environment::python(test_env, self.reports, self.store)?;
        let mut hasher = Hasher::new();
        hasher.update(
            format!(
                "{:?}",
                (
                    env!("CARGO_PKG_VERSION"),
                    workspace,
                    environment::variables(),
                    self.inherited,
                    key_of(&self.python)
                )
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

    /// Of every file of the workspace, for a test that is not hermetic.
    fn of_checkout(&mut self) -> Option<Key> {
        let root = &self.setup.root;
        if self.checkout.is_none() {
            let listing = environment::files_in(root, root, self.reports, self.store).ok();
            self.checkout = Some(listing.map(|listing| (key_of(&listing), listing)));
        }
        Some(self.checkout.as_ref()?.as_ref()?.0)
    }
}

fn key_of(listing: &Listing) -> Key {
    let mut hasher = Hasher::new();
    for (name, digest) in listing {
        hasher
            .update(name.as_bytes())
            .update(b"\0")
            .update(digest.as_ref().map_or(&[0; 32], |digest| digest.hash.as_bytes()));
    }
    hasher.finalize()
}

fn still_holds(listing: &Listing) -> bool {
    listing.iter().flat_map(|(_, digest)| digest).all(Digest::still_holds)
}
