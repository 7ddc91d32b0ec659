//! Which targets a list of patterns means, by Bazel's rules.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{Attr, Graph, Kind, Target, TargetId};
use crate::label::Pattern;
use crate::spec::{Signed, has_tag};

/// The tests that have each tag or size, and the unloaded targets, in the order of their numbers.
#[derive(Default)]
pub struct Tagged {
    tests: FxHashMap<String, Vec<TargetId>>,
    unloaded: Vec<TargetId>,
}

impl Graph {
    /// The rules that one pattern names, before suites are opened.
    pub fn matching(&self, pattern: &Pattern, include_manual: bool) -> Vec<TargetId> {
        if let Some(id) = pattern.scope.label().and_then(|label| self.find(label)) {
            return vec![id];
        }
        // A wildcard after "-" takes manual tests away too.
        let manual = include_manual || pattern.negative;
        (pattern.scope.spanned(&self.ranges).cloned().flatten().map(TargetId::new))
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
                let all = self.candidates(suite.label.package(), &filter.wanted).into_iter();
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

    /// The targets of a package, less most of those that lack one of the `wanted` tags.
    fn candidates(&self, package: &str, wanted: &[String]) -> Vec<TargetId> {
        let range = self.ranges.get(package).cloned().unwrap_or_default();
        let inside = |ids: &[TargetId]| {
            let [start, end] = [range.start, range.end].map(|at| ids.partition_point(|id| id.index() < at));
            start..end
        };
        let tagged = || self.derived.tagged.get_or_init(|| self.tagged());
        let with = |tag| tagged().tests.get(tag).map_or(&[][..], |ids| &ids[inside(ids)]);
        match wanted.iter().map(with).min_by_key(|ids| ids.len()) {
            Some(rarest) => [rarest, &tagged().unloaded[inside(&tagged().unloaded)]].concat(),
            None => self.members(package).collect(),
        }
    }

    fn tagged(&self) -> Tagged {
        let mut tagged = Tagged::default();
        for (id, target) in self.ids().map(|id| (id, &self[id])) {
            if target.kind == Kind::Unloaded {
                tagged.unloaded.push(id);
            } else if target.kind.is_test() {
                for tag in target.tags().iter().map(|tag| &**tag).chain([target.size().name()]) {
                    let ids = tagged.tests.entry(tag.to_owned()).or_default();
                    ids.extend(Some(id).filter(|id| ids.last() != Some(id)));
                }
            }
        }
        tagged
    }
}
