//! Selects among the tests of a stored plan.

use anyhow::{Result, bail};

use super::{ActionId, Plan};
use crate::label::{Pattern, Scope};
use crate::spec::Filter;
use crate::suggest;

impl Plan {
    /// Every test in a plan was selected when it was made, so here wildcards bring in `manual` ones.
    pub fn select(&self, patterns: &[Pattern], filter: &Filter) -> Result<Vec<ActionId>> {
        let mut chosen = vec![false; self.actions.len()];
        for pattern in patterns {
            for id in self.matching(pattern)? {
                chosen[id] = !pattern.negative;
            }
        }
        let tests = self.tests().filter(|(id, test)| {
            chosen[*id]
                && filter.admits(&self.actions[*id].label, &test.tags, test.size, || test.backend.as_deref())
        });
        Ok(tests.map(|(id, _)| id).collect())
    }

    fn matching(&self, pattern: &Pattern) -> Result<Vec<ActionId>> {
        let tests = || self.tests().map(|(id, _)| (id, &self.actions[id].label));
        if let Some(label) = pattern.scope.label() {
            if let Some(members) = self.suites.get(label) {
                return Ok(members.clone());
            } else if let Some((id, _)) = tests().find(|(_, test)| *test == label) {
                return Ok(vec![id]);
            }
        }
        let suites = self.suites.iter().filter(|(suite, _)| pattern.scope.spans(suite.package()));
        let direct = tests().filter(|(_, test)| pattern.scope.spans(test.package())).map(|(id, _)| id);
        let found: Vec<ActionId> = direct.chain(suites.flat_map(|(_, members)| members).copied()).collect();
        if found.is_empty() && (!pattern.negative || matches!(pattern.scope, Scope::Target(_))) {
            let labels = tests().map(|(_, label)| label).chain(self.suites.keys());
            let hint = suggest::hint(&pattern.to_string(), labels.map(|label| label.as_str()));
            bail!("the plan has no test that {pattern} matches{hint}");
        }
        Ok(found)
    }
}
