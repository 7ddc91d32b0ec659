//! Writes the steps file that ninja's and CTest's commands point into.

use anyhow::Result;
use rayon::prelude::*;
use serde::Serialize;

use super::{Content, Emission, NOTICE};
use crate::device::Needs;
use crate::plan::{ActionId, Line, Plan, Step, StepsHeader, VERSION};

pub struct Steps {
    bytes: Vec<u8>,
    /// Each action's offset.
    pub offsets: Vec<usize>,
}

impl Steps {
    pub fn new(Emission { plan, root, cache, .. }: &Emission) -> Result<Steps> {
        let mut steps = Steps { bytes: Vec::new(), offsets: Vec::new() };
        steps.push(&StepsHeader {
            comment: NOTICE.to_owned(),
            version: VERSION,
            root: root.into(),
            setting: plan.setting.clone(),
            cache: *cache,
            tests: plan.tests().count(),
            backends: plan.backends().into_iter().map(str::to_owned).collect(),
        })?;
        let sets: Vec<usize> = plan.file_sets.iter().map(|set| steps.push(set)).collect::<Result<_>>()?;
        for (action, wanted_by) in plan.actions.iter().zip(wanted_by(plan)) {
            let action = action.renumbered(|set| sets[set], |id| steps.offsets[id]);
            let at = steps.push(&Line::Step(Box::new(Step { action, wanted_by })))?;
            steps.offsets.push(at);
        }
        Ok(steps)
    }

    pub fn add_group(&mut self, tests: &[ActionId]) -> Result<usize> {
        self.push(&Line::Group(tests.iter().map(|id| self.offsets[*id]).collect()))
    }

    /// The name holds a hash, so that a command can never read offsets meant for another file.
    pub fn finish(self) -> Result<(String, Content)> {
        let name = format!("steps-{}.jsonl", &blake3::hash(&self.bytes).to_hex()[..12]);
        Ok((name, Content::Text(String::from_utf8(self.bytes)?)))
    }

    fn push(&mut self, line: &impl Serialize) -> Result<usize> {
        let at = self.bytes.len();
        serde_json::to_writer(&mut self.bytes, line)?;
        self.bytes.push(b'\n');
        Ok(at)
    }
}

/// For each genrule, the distinct needs of the tests that it is for.
fn wanted_by(plan: &Plan) -> Vec<Vec<Needs>> {
    let mut wanted: Vec<Vec<Needs>> = vec![Vec::new(); plan.actions.len()];
    for (id, action) in plan.actions.iter().enumerate().rev().filter(|(_, a)| !a.after.is_empty()) {
        let own = match action.test() {
            Some(test) if test.is_always_excluded() => Vec::new(),
            Some(test) => vec![test.needs.as_deref().cloned().unwrap_or_default()],
            None => wanted[id].clone(),
        };
        for (before, needs) in action.after.iter().flat_map(|b| own.iter().map(move |needs| (*b, needs))) {
            if !wanted[before].contains(needs) {
                wanted[before].push(needs.clone());
            }
        }
    }
    wanted
}

/// The text of every action that another runner starts, in the order of the plan.
pub fn render_steps(
    plan: &Plan,
    render: impl Fn(ActionId) -> Result<String> + Send + Sync,
) -> Result<String> {
    let steps = (0..plan.actions.len()).into_par_iter().filter(|id| plan.actions[*id].is_step());
    Ok(steps.map(render).collect::<Result<Vec<_>>>()?.concat())
}
