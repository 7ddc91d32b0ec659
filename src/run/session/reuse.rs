//! Takes what `--cache` has kept in place of running an action, and keeps what has passed.

use std::path::PathBuf;

use super::Session;
use super::fixtures::InstanceId;
use crate::cache::{Key, Store};
use crate::event::Outcome;
use crate::exec;
use crate::plan::ActionId;
use crate::spec::Status;

/// Stands for a fixture's folder in the variables that it has written.
const FOLDER: &str = "\0";

/// The paths of all that an outcome's attempts have left.
fn paths_of(outcome: &mut Outcome) -> impl Iterator<Item = &mut PathBuf> {
    outcome
        .attempts
        .iter_mut()
        .flat_map(|attempt| [&mut attempt.log, &mut attempt.outputs, &mut attempt.xml])
        .flatten()
}

impl<'a> Session<'a> {
    fn key(&mut self, id: ActionId) -> Option<(&'a Store, Key)> {
        // What a fleet has is known only to its own cache.
        let (action, machine) = (self.action(id), self.run.machine);
        let has_devices = action.fixture().is_some_and(|fixture| fixture.setup.device_needs().is_some());
        if action.test().is_some_and(|test| test.is_remote(machine)) || (has_devices && machine.has_fleet) {
            return None;
        }
        self.run.options.cache.as_ref().zip(self.keys.as_mut()?.of(id))
    }

    /// Where the files of a stored outcome belong in this run.
    fn places(&self, id: ActionId, stored: &Outcome) -> Vec<PathBuf> {
        let (options, mut stored) = (self.run.options, stored.clone());
        let outs = self.action(id).genrule().into_iter().flat_map(|genrule| &genrule.outs);
        let outs = outs.map(|out| options.setup.generated.join(out));
        outs.chain(paths_of(&mut stored).map(|path| options.logs.join(path))).collect()
    }

    /// The action's last pass, with its log and its outputs put back.
    pub(super) fn reuse(&mut self, id: ActionId) -> Option<Outcome> {
        // Whoever asks for several runs wants to see them.
        let (store, key) = self.key(id).filter(|_| self.open[&id].tally.runs == 1)?;
        let mut outcome: Outcome = store.get(&key, |stored| self.places(id, stored))?;
        paths_of(&mut outcome).for_each(|path| *path = self.run.options.logs.join(&*path));
        let log = outcome.attempts.iter().find_map(|attempt| attempt.log.clone());
        Some(Outcome { cached: true, log, helper: self.open[&id].tally.is_helper(), ..outcome })
    }

    /// This waits for the end of the run, since a failed teardown can still undo a pass.
    pub(super) fn keep_passes(&mut self) {
        let Some((store, mut keys)) = self.run.options.cache.as_ref().zip(self.keys.take()) else { return };
        keys.check_again();
        for (id, outcome) in self.attempted.iter().map(|(id, at)| (*id, &self.record.outcomes[*at])) {
            let is_here = outcome.attempts.iter().all(|attempt| attempt.worker.is_none());
            let Some(key) = keys.known(id).filter(|_| is_here) else { continue };
            if outcome.status == Status::Passed
                && !outcome.excluded
                && outcome.attempts.iter().all(|attempt| attempt.run == 1)
            {
                let mut stored = Outcome { log: None, ..outcome.clone() };
                paths_of(&mut stored).for_each(|path| {
                    *path = path.strip_prefix(&self.run.options.logs).unwrap_or(path).to_owned()
                });
                store.put(&key, &stored, &self.places(id, &stored));
            } else if outcome.status.is_trouble() || outcome.status == Status::Flaky {
                store.forget(&key);
            }
        }
    }

    /// A fixture is only its files if nothing of it, or of those that it uses, lives on or is taken down.
    fn key_of_fixture(&mut self, id: InstanceId) -> Option<(&'a Store, Key)> {
        let is_files = |id: &InstanceId| {
            let instance = &self.fixtures[*id];
            self.is_shared(instance.action)
                && instance.server.is_none()
                && self.fixture(instance.action).teardown.is_none()
        };
        let action =
            self.fixtures[id].uses.iter().chain([&id]).all(is_files).then_some(self.fixtures[id].action)?;
        self.key(action)
    }

    /// Returns whether the fixture's folder has been filled.
    pub(super) fn reuse_fixture(&mut self, id: InstanceId) -> bool {
        let folder = self.folder_of(id);
        let env = self
            .key_of_fixture(id)
            .and_then(|(store, key)| store.get(&key, |_: &String| vec![folder.join("out")]));
        env.is_some_and(|env| {
            std::fs::write(folder.join("env"), env.replace(FOLDER, &folder.to_string_lossy())).is_ok()
        })
    }

    /// This cannot wait, since the fixture's users may change its folder.
    pub(super) fn keep_fixture(&mut self, id: InstanceId) {
        let holds = self.keys.as_ref().is_some_and(|keys| keys.holds(self.fixtures[id].action));
        let Some((store, key)) = self.key_of_fixture(id).filter(|_| holds) else { return };
        let folder = self.folder_of(id);
        let env = crate::file::read_text(&folder.join("env")).unwrap_or_default();
        let env = env.replace(&*folder.to_string_lossy(), FOLDER);
        // Only `out` is kept, so variables that name the set-up's other folders would lead nowhere.
        let tmp = exec::work_folder_of(&folder).join("tmp").canonicalize().unwrap_or(folder.clone());
        if !env.contains(&format!("{FOLDER}/{}/", exec::USES)) && !env.contains(&*tmp.to_string_lossy()) {
            store.put(&key, &env, &[folder.join("out")]);
        }
    }
}
