//! What `explain` and `audit` ask of the expectations file.

use rustc_hash::FxHashSet;

use super::{Workspace, expectations};
use crate::graph::Graph;
use crate::label::Label;

impl Workspace {
    /// The entries of the expectations file that name this test.
    pub fn expectations_about(&self, label: &Label) -> Vec<String> {
        self.modules
            .expectations
            .about(label)
            .iter()
            .filter(|entry| !entry.of_suite)
            .map(ToString::to_string)
            .collect()
    }

    /// Its entries about the labels that `covers` accepts and that are nothing, each with why.
    pub fn unused_expectations(
        &self,
        graph: &Graph,
        covers: impl Fn(&Label) -> bool,
    ) -> Vec<(String, String)> {
        let (file, mut unused) = (&self.modules.expectations, Vec::new());
        let suites: FxHashSet<&Label> = graph.entries().map(|entry| &entry.suite).collect();
        for label in file.labels().filter(|label| covers(label)) {
            let is_test =
                expectations::is_test(label, graph.find(label).map(|id| graph[id].kind), &self.settings);
            let stale = file
                .about(label)
                .iter()
                .filter(|entry| if entry.of_suite { !suites.contains(label) } else { !is_test });
            unused.extend(stale.map(|entry| {
                (
                    entry.to_string(),
                    format!("there is no {} {label}", if entry.of_suite { "suite" } else { "test" }),
                )
            }));
        }
        unused
    }
}
