//! Writes the steps file that ninja's and CTest's commands point into.

use anyhow::Result;
use rayon::prelude::*;
use serde::Serialize;

use super::{Content, Emission, NOTICE, Pieces, in_pieces};
use crate::device::Needs;
use crate::plan::{Action, ActionId, Line, Plan, Step, StepsHeader, Test, VERSION};

#[derive(Default)]
pub struct Steps {
    pieces: Pieces,
    length: usize,
    /// Each action's offset.
    pub offsets: Vec<usize>,
}

impl Steps {
    pub fn new(Emission { plan, root, cache, .. }: &Emission) -> Result<Steps> {
        let mut steps = Steps::default();
        let header = StepsHeader {
            comment: NOTICE.to_owned(),
            version: VERSION,
            root: root.into(),
            setting: plan.setting.clone(),
            cache: *cache,
            tests: plan.tests().count(),
            backends: plan.backends().into_iter().map(str::to_owned).collect(),
        };
        steps.push(&[header], |header| header.clone())?;
        let sets = steps.push(&plan.file_sets, Vec::clone)?;
        let (wanted_by, mut offsets) = (wanted_by(plan), vec![0; plan.actions.len()]);
        for wave in waves(plan) {
            let line = |id: &ActionId| {
                let action = plan.actions[*id].renumbered(|set| sets[set], |id| offsets[id]);
                Line::Step(Box::new(Step { action, wanted_by: wanted_by[*id].clone() }))
            };
            wave.iter().zip(steps.push(&wave, line)?).for_each(|(id, at)| offsets[*id] = at);
        }
        Ok(Steps { offsets, ..steps })
    }

    /// Returns the offset of each.
    pub fn add_groups(&mut self, groups: &[&[ActionId]]) -> Result<Vec<usize>> {
        let offsets = std::mem::take(&mut self.offsets);
        let added = self.push(groups, |tests| Line::Group(tests.iter().map(|id| offsets[*id]).collect()));
        self.offsets = offsets;
        added
    }

    /// The name holds a hash, so that a command can never read offsets meant for another file.
    pub fn finish(self) -> (String, Content) {
        let mut hasher = blake3::Hasher::new();
        let hashes: Vec<_> = self.pieces.par_iter().map(|piece| blake3::hash(piece.as_bytes())).collect();
        hashes.iter().for_each(|hash| _ = hasher.update(hash.as_bytes()));
        (format!("steps-{}.jsonl", &hasher.finalize().to_hex()[..12]), Content::Text(self.pieces))
    }

    /// Adds a line for each item, and returns their offsets.
    fn push<T: Sync, L: Serialize>(
        &mut self,
        items: &[T],
        line: impl Fn(&T) -> L + Sync,
    ) -> Result<Vec<usize>> {
        let write = |item: &T, out: &mut String| {
            serde_json::to_string(&line(item)).map(|line| out.extend([&line, "\n"])).map_err(Into::into)
        };
        let pieces = in_pieces(items, write)?;
        let lines = pieces.iter().flat_map(|piece| piece.split_inclusive('\n'));
        let offsets = lines.map(|line| {
            self.length += line.len();
            self.length - line.len()
        });
        let offsets = offsets.collect();
        self.pieces.extend(pieces);
        Ok(offsets)
    }
}

/// The actions, in sets of which each refers only to earlier ones.
fn waves(plan: &Plan) -> Vec<Vec<ActionId>> {
    let (mut waves, mut depths) = (Vec::<Vec<ActionId>>::new(), Vec::new());
    for (id, action) in plan.actions.iter().enumerate() {
        let used = action
            .after
            .iter()
            .chain(action.fixtures())
            .copied()
            .chain(action.test().and_then(Test::reference));
        let depth = used.map(|id| depths[id] + 1).max().unwrap_or(0);
        depths.push(depth);
        waves.resize(waves.len().max(depth + 1), Vec::new());
        waves[depth].push(id);
    }
    waves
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
    write: impl Fn(ActionId, &Action, &mut String) -> Result<()> + Sync,
) -> Result<Pieces> {
    let steps: Vec<_> = plan.actions.iter().enumerate().filter(|(_, action)| action.is_step()).collect();
    in_pieces(&steps, |(id, action), out| write(*id, action, out))
}
