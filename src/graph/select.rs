//! Which targets a list of patterns means, by Bazel's rules.

use rayon::prelude::*;

use super::{Attr, Graph, Kind, Target, TargetId};
use crate::label::Pattern;
use crate::spec::{Signed, has_tag};

impl Graph {
    /// The rules that one pattern names, before suites are opened.
    pub fn matching(&self, pattern: &Pattern, include_manual: bool) -> Vec<TargetId> {
        if let Some(id) = pattern.scope.label().and_then(|label| self.find(label)) {
            return vec![id];
        }
        let mut packages: Vec<&String> =
            self.packages.keys().filter(|package| pattern.scope.spans(package)).collect();
        packages.sort();
        // A wildcard after "-" takes manual tests away too.
        let manual = include_manual || pattern.negative;
        (packages.into_iter().flat_map(|package| self.members(package)))
            .filter(|id| self[*id].kind != Kind::Unloaded || self[*id].call().is_some())
            .filter(|id| self[*id].kind.is_rule() && (manual || !self[*id].is_manual()))
            .collect()
    }

    /// The rules that `patterns` name, with each suite's tests, sorted by label.
    pub fn select(&self, patterns: &[Pattern], include_manual: bool) -> Vec<TargetId> {
        let mut chosen = vec![false; self.len()];
        for pattern in patterns {
            for id in self.matching(pattern, include_manual) {
                chosen[id.index()] = !pattern.negative;
                for test in self.tests_of(id) {
                    chosen[test.index()] = !pattern.negative;
                }
            }
        }
        // A helper is there only as the reference of other tests.
        let admitted = |target: &Target| !target.kind.is_test() || !target.is(Attr::Helper);
        let all = (0..self.len()).into_par_iter().with_min_len(4096).map(TargetId::new);
        let mut ids: Vec<TargetId> = all.filter(|id| chosen[id.index()] && admitted(&self[*id])).collect();
        self.sort(&mut ids);
        ids
    }

    /// The tests of a linked suite, perhaps more than once. Any other target has none.
    pub fn tests_of(&self, id: TargetId) -> Vec<TargetId> {
        let (mut tests, mut suites, mut opened) = (Vec::new(), Vec::new(), rustc_hash::FxHashSet::default());
        let mut next = Some(id).filter(|id| self[*id].kind == Kind::TestSuite);
        while let Some(id) = next {
            let suite = &self[id];
            let filter = Signed::new(suite.tags());
            let admitted = |id: &TargetId| {
                let test = &self[*id];
                // What a missing repository declares may be any test.
                test.kind == Kind::Unloaded
                    || (test.kind.is_test()
                        && filter.admits_all(|tag| has_tag(test.tags(), test.size(), tag)))
            };
            if suite.labels(Attr::Tests).is_empty() {
                let all = self.members(suite.label.package());
                tests.extend(all.filter(admitted).filter(|id| !self[*id].is_manual()));
            }
            for member in self.dependencies(id) {
                if self[member].kind == Kind::TestSuite && opened.insert(member) {
                    suites.push(member);
                } else if admitted(&member) {
                    tests.push(member);
                }
            }
            next = suites.pop();
        }
        tests
    }
}
