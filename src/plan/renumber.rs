//! Takes actions out of a plan, which changes the numbers by which they refer to each other.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::{Action, ActionId, Plan, SetId, Test, Work};

impl Action {
    /// This action with other numbers for the file sets and the actions that it refers to.
    pub fn renumbered(
        &self,
        set: impl FnMut(SetId) -> SetId,
        action: impl Fn(ActionId) -> ActionId,
    ) -> Action<Cow<'_, Work>> {
        let mut work = Cow::Borrowed(&self.work);
        let step = match self.used().next().map(|_| work.to_mut()) {
            Some(Work::Fixture(fixture)) => Some(&mut fixture.setup),
            Some(Work::Test(test)) => Some(&mut **test),
            _ => None,
        };
        let used = step.into_iter().flat_map(|step| {
            let comparison = step.judging.as_mut().and_then(|judging| judging.comparison.as_mut());
            step.fixtures.iter_mut().chain(comparison.map(|comparison| &mut comparison.reference))
        });
        used.for_each(|id| *id = action(*id));
        let (inputs, after) = (self.inputs.iter().copied().map(set), self.after.iter().copied().map(action));
        Action {
            label: self.label.clone(),
            inputs: inputs.collect(),
            after: after.collect(),
            helper: self.helper,
            work,
        }
    }

    /// For when its genrules have run, or are not rulegen's to run.
    pub fn forget_genrule_needs(&mut self) {
        if let Work::Test(test) = &mut self.work {
            test.genrule_needs.clear();
        }
    }

    /// Its fixtures, its reference and that one's, and last itself, as the actions of a plan in
    /// which no genrule is waited for.
    pub fn alone(
        mut self,
        mut fetch: impl FnMut(ActionId) -> anyhow::Result<Action>,
    ) -> anyhow::Result<Vec<Action>> {
        self.after.clear();
        let mut ids: BTreeSet<ActionId> = self.used().collect();
        if ids.is_empty() {
            return Ok(vec![self]);
        } else if let Some(reference) = self.test().and_then(Test::reference) {
            ids.extend(fetch(reference)?.fixtures());
        }
        let place = |id| ids.range(..id).count();
        let free = |action: Action| action.renumbered(|set| set, place).into_owned();
        let as_used =
            |action: Action| free(Action { after: Vec::new(), helper: action.test().is_some(), ..action });
        ids.iter().map(|id| fetch(*id).map(as_used)).chain([Ok(free(self))]).collect()
    }
}

impl Action<Cow<'_, Work>> {
    pub fn into_owned(self) -> Action {
        let Action { label, inputs, after, helper, work } = self;
        Action { label, inputs, after, helper, work: work.into_owned() }
    }
}

impl Plan {
    /// For when their outputs have been made. The file sets that only they read are left empty.
    pub fn forget_genrules(&mut self) {
        let kept: Vec<ActionId> =
            (0..self.actions.len()).filter(|id| self.actions[*id].genrule().is_none()).collect();
        let place = |id| kept.partition_point(|before| *before < id);
        let without = |id: &ActionId| Action {
            after: Vec::new(),
            ..self.actions[*id].renumbered(|set| set, place).into_owned()
        };
        self.actions = kept.iter().map(without).collect();
        self.actions.iter_mut().for_each(Action::forget_genrule_needs);
        self.suites.values_mut().flatten().for_each(|id| *id = place(*id));
        let roots: Vec<SetId> = self.actions.iter().flat_map(|action| &action.inputs).copied().collect();
        let read = self.sets_from(&roots, |_| false);
        let unread = self.file_sets.iter_mut().enumerate().filter(|(id, _)| read.binary_search(id).is_err());
        unread.for_each(|(_, set)| set.clear());
    }
}
