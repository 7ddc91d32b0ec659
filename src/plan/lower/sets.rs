//! Groups the files that actions read into sets, so that each list stands in the plan once.

use anyhow::Result;

use super::Lowering;
use crate::graph::TargetId;
use crate::label;
use crate::plan::files::runfiles;
use crate::plan::{ActionId, Input, SetId, pytest_files};

impl Lowering<'_> {
    /// One set for the files that `labels` name, and one for each rule, since others use that too.
    pub fn sets_of(&mut self, labels: &[label::Label]) -> Result<&[SetId]> {
        let address = labels.as_ptr() as usize;
        if labels.is_empty() {
            return Ok(&[]);
        } else if !self.known.list_sets.contains_key(&address) {
            let ids = labels.iter().map(|label| self.graph.linked(label));
            let (rules, files): (Vec<TargetId>, Vec<TargetId>) =
                ids.partition(|id| self.graph[*id].kind.is_rule());
            let mut sets = Vec::new();
            if !files.is_empty() {
                sets.push(self.set_for(&files)?);
            }
            for rule in rules {
                sets.push(self.rule_set(rule)?);
            }
            self.known.list_sets.insert(address, sets);
        }
        Ok(&self.known.list_sets[&address])
    }

    pub fn rule_set(&mut self, rule: TargetId) -> Result<SetId> {
        if !self.known.rule_sets.contains_key(&rule) {
            let set = self.set_for(&[rule])?;
            self.known.rule_sets.insert(rule, set);
        }
        Ok(self.known.rule_sets[&rule])
    }

    fn set_for(&mut self, roots: &[TargetId]) -> Result<SetId> {
        let (files, mut genrules) = runfiles(self.graph, roots)?;
        genrules.sort_by_key(|id| &self.graph[*id].label);
        genrules.dedup();
        let makers = genrules.into_iter().map(|id| self.action(id)).collect::<Result<_>>()?;
        Ok(self.add_set(files, makers))
    }

    pub fn pytest_set(&mut self, folder: &str) -> SetId {
        if !self.known.pytest_sets.contains_key(folder) {
            let files = pytest_files(&self.workspace.layout, folder);
            let set = self.add_set(files.into_iter().map(Input::Source).collect(), Vec::new());
            self.known.pytest_sets.insert(folder.to_owned(), set);
        }
        self.known.pytest_sets[folder]
    }

    fn add_set(&mut self, files: Vec<Input>, makers: Vec<ActionId>) -> SetId {
        self.plan.file_sets.push(files);
        self.known.makers.push(makers);
        self.known.makers.len() - 1
    }
}
