//! The tests that go into the plan only to be skipped, or to be an error.

use rustc_hash::FxHashMap;

use super::Lowering;
use crate::graph::{Graph, Target, TargetId};
use crate::plan::{Action, Test, Work};
use crate::spec::Obstacle;

/// As in Bazel, whatever depends on an incompatible target is incompatible too.
pub fn incompatible(graph: &Graph) -> FxHashMap<TargetId, &Obstacle> {
    let own = |id| {
        Some((id, graph[id].obstacle().filter(|obstacle| matches!(obstacle, Obstacle::Incompatible(_)))?))
    };
    let (mut open, mut found): (Vec<_>, FxHashMap<_, _>) =
        (graph.ids().filter_map(own).collect(), FxHashMap::default());
    while let Some((id, obstacle)) = open.pop() {
        if let std::collections::hash_map::Entry::Vacant(free) = found.entry(id) {
            free.insert(obstacle);
            open.extend(graph.users(id).map(|user| (user, obstacle)));
        }
    }
    found
}

pub fn of_call(target: &Target) -> anyhow::Error {
    Obstacle::Undeclared(target.call().map(|call| call.problem(&target.label)).unwrap_or_default()).into()
}

impl<'a> Lowering<'a> {
    pub fn stopped(&mut self, target: &'a Target, obstacle: Obstacle) -> Action {
        let test = Test { obstacle: Some(Box::new(obstacle)), ..self.maker.outline(target) };
        Action::new(target.label.clone(), Work::Test(Box::new(test)))
    }
}
