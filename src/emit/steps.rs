//! Writes the steps file that ninja's and CTest's commands point into.

use std::borrow::Cow;

use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{Content, Emission, NOTICE, Pieces, in_pieces, json_lines};
use crate::device::Needs;
use crate::plan::{Action, ActionId, Input, Line, Plan, SetId, Step, StepsHeader, VERSION};

#[derive(Default)]
pub struct Steps {
    pieces: Pieces,
    length: usize,
    /// Each action's offset.
    pub offsets: Vec<usize>,
}

impl Steps {
    pub fn new<'a>(
        Emission { plan, root, cache, .. }: &Emission<'a>,
        emitted_by: &[String],
    ) -> Result<Steps> {
        let mut steps = Steps::default();
        let header = StepsHeader {
            comment: NOTICE.to_owned(),
            version: VERSION,
            root: root.into(),
            setting: plan.setting.clone(),
            cache: *cache,
            emitted_by: emitted_by.to_vec(),
            tests: plan.tests().count(),
            backends: plan.backends().into_iter().map(str::to_owned).collect(),
        };
        steps.push(&[header], |header| header)?;
        let mut sets = vec![0; plan.file_sets.len()];
        for wave in waves(sets.len(), |id| plan.file_sets[id].iter().filter_map(Input::set)) {
            let placed = |input: &'a Input| {
                input.set().map_or(Cow::Borrowed(input), |id| Cow::Owned(Input::Set(sets[id])))
            };
            let line = |id: &SetId| plan.file_sets[*id].iter().map(placed).collect::<Vec<_>>();
            wave.iter().zip(steps.push(&wave, line)?).for_each(|(id, at)| sets[*id] = at);
        }
        let (wanted_by, mut offsets) = (wanted_by(plan), vec![0; plan.actions.len()]);
        let before = |id: ActionId| plan.actions[id].after.iter().copied().chain(plan.actions[id].used());
        for wave in waves(offsets.len(), before) {
            let line = |id: &ActionId| {
                let action = plan.actions[*id].renumbered(|set| sets[set], |id| offsets[id]);
                Line::Step(Step { action, wanted_by: wanted_by.get(id).cloned().unwrap_or_default() })
            };
            wave.iter().zip(steps.push(&wave, line)?).for_each(|(id, at)| offsets[*id] = at);
        }
        Ok(Steps { offsets, ..steps })
    }

    /// Returns the offset of each.
    pub fn add_groups(&mut self, groups: &[&[ActionId]], offsets: &[usize]) -> Result<Vec<usize>> {
        self.push(groups, |tests| <Line>::Group(tests.iter().map(|id| offsets[*id]).collect()))
    }

    /// The name holds a hash, so that a command can never read offsets meant for another file.
    pub fn finish(self) -> (String, Content) {
        let mut hasher = blake3::Hasher::new();
        let hashes: Vec<_> = self.pieces.par_iter().map(|piece| blake3::hash(piece.as_bytes())).collect();
        hashes.iter().for_each(|hash| _ = hasher.update(hash.as_bytes()));
        (format!("steps-{}.jsonl", &hasher.finalize().to_hex()[..12]), Content::Text(self.pieces))
    }

    /// Adds a line for each item, and returns their offsets.
    fn push<'a, T: Sync, L: Serialize>(
        &mut self,
        items: &'a [T],
        line: impl Fn(&'a T) -> L + Sync,
    ) -> Result<Vec<usize>> {
        let (pieces, lengths) = json_lines(items, line, "\n")?;
        self.pieces.extend(pieces);
        let offsets = lengths.into_iter().flatten().map(|length| {
            self.length += length;
            self.length - length
        });
        Ok(offsets.collect())
    }
}

/// The numbers below `count`, in groups of which each refers only to earlier ones.
fn waves<I: Iterator<Item = usize>>(count: usize, before: impl Fn(usize) -> I + Sync) -> Vec<Vec<usize>> {
    let mut depths = vec![0; count];
    let referring = (0..depths.len()).into_par_iter().filter(|id| before(*id).next().is_some());
    for id in referring.collect::<Vec<_>>() {
        depths[id] = before(id).map(|id| depths[id] + 1).max().unwrap_or(0);
    }
    let mut waves = vec![Vec::new(); depths.iter().max().map_or(0, |deepest| deepest + 1)];
    depths.into_iter().enumerate().for_each(|(id, depth)| waves[depth].push(id));
    waves
}

/// For each genrule, the distinct needs of the tests that it is for.
fn wanted_by(plan: &Plan) -> FxHashMap<ActionId, Vec<Needs>> {
    let mut wanted: FxHashMap<ActionId, Vec<Needs>> = FxHashMap::default();
    for (id, action) in plan.actions.iter().enumerate().rev().filter(|(_, a)| !a.after.is_empty()) {
        let own = match action.test() {
            Some(test) if test.is_always_excluded() => Vec::new(),
            Some(test) => vec![test.needs.as_deref().cloned().unwrap_or_default()],
            None => wanted.get(&id).cloned().unwrap_or_default(),
        };
        for (before, needs) in action.after.iter().flat_map(|b| own.iter().map(move |needs| (*b, needs))) {
            let known = wanted.entry(before).or_default();
            if !known.contains(needs) {
                known.push(needs.clone());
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
