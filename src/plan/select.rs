//! Selects among the tests of a stored plan.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

use super::{ActionId, Plan};
use crate::label::{Label, Pattern, Scope};
use crate::spec::Filter;
use crate::suggest;

impl Plan {
    /// Every test in a plan was selected when it was made, so here wildcards bring in `manual` ones.
    /// Returns those that `filter` admits, and those that it drops.
    pub fn select(&self, patterns: &[Pattern], filter: &Filter) -> Result<(Vec<ActionId>, Vec<ActionId>)> {
        let mut chosen = vec![false; self.actions.len()];
        let index = Index::of(self);
        for pattern in patterns {
            for id in index.matching(pattern)? {
                chosen[id] = !pattern.negative;
            }
        }
        let (mut kept, mut dropped) = (Vec::new(), Vec::new());
        for (id, test) in self.tests().filter(|(id, _)| chosen[*id]) {
            let is_kept =
                filter.admits(&self.actions[id].label, &test.tags, test.size, || test.backend.as_deref());
            if is_kept { &mut kept } else { &mut dropped }.push(id);
        }
        Ok((kept, dropped))
    }
}

/// A command line can have thousands of patterns.
struct Index<'a> {
    plan: &'a Plan,
    tests: FxHashMap<&'a Label, ActionId>,
    /// With the tests of a package's suites, wherever those are.
    packages: BTreeMap<&'a str, Vec<ActionId>>,
}

impl<'a> Index<'a> {
    fn of(plan: &'a Plan) -> Index<'a> {
        let mut index = Index { plan, tests: FxHashMap::default(), packages: BTreeMap::new() };
        for (id, _) in plan.tests() {
            let label = &plan.actions[id].label;
            index.tests.entry(label).or_insert(id);
            index.packages.entry(label.package()).or_default().push(id);
        }
        for (suite, members) in &plan.suites {
            index.packages.entry(suite.package()).or_default().extend(members);
        }
        index
    }

    fn matching(&self, pattern: &Pattern) -> Result<Vec<ActionId>> {
        let Plan { actions, suites, .. } = self.plan;
        let named = |label| suites.get(label).cloned().or_else(|| Some(vec![*self.tests.get(label)?]));
        if let Some(found) = pattern.scope.label().and_then(named) {
            return Ok(found);
        }
        let found: Vec<ActionId> = pattern.scope.spanned(&self.packages).flatten().copied().collect();
        if found.is_empty() && (!pattern.negative || matches!(pattern.scope, Scope::Target(_))) {
            let labels = self.plan.tests().map(|(id, _)| &actions[id].label).chain(suites.keys());
            let hint = suggest::hint(&pattern.to_string(), labels.map(|label| label.as_str()));
            bail!("the plan has no test that {pattern} matches{hint}");
        }
        Ok(found)
    }
}
