//! Groups the files that actions read into sets, so that each list stands in the plan once.

use anyhow::Result;

use super::{Lowering, sorted};
use crate::graph::Kind;
use crate::label;
use crate::plan::files::{Runfiles, Use, runfiles};
use crate::plan::{Action, ActionId, Input, SetId, Work, pytest_files};
use crate::spec::Obstacle;

const MANY_GENRULES: usize = 64;

impl Lowering<'_> {
    /// One set for the files that `labels` name, and one for each rule, since others use that too.
    pub fn sets_of(&mut self, labels: &[label::Label]) -> Result<&[SetId]> {
        let address = labels.as_ptr() as usize;
        if labels.is_empty() {
            return Ok(&[]);
        } else if !self.known.list_sets.contains_key(&address) {
            let ids = labels.iter().map(|label| (self.graph.linked(label), false));
            let (rules, files): (Vec<Use>, Vec<Use>) =
                ids.partition(|(id, _)| self.graph[*id].kind.is_rule());
            let mut sets = Vec::from_iter(self.set_for(&files)?);
            for rule in rules {
                sets.extend(self.rule_set(rule)?);
            }
            self.known.list_sets.insert(address, sets);
        }
        Ok(&self.known.list_sets[&address])
    }

    /// `None` if it brings no file.
    pub fn rule_set(&mut self, rule: Use) -> Result<Option<SetId>> {
        if !self.known.rule_sets.contains_key(&rule) {
            let set = self.set_for(&[rule]).map_err(anyhow::Error::downcast::<Obstacle>);
            // Any other error ends the lowering.
            let set = set.map_or_else(|error| error.map(Err), |set| Ok(Ok(set)))?;
            set.iter().flatten().for_each(|set| self.gather_makers(rule, *set));
            self.known.rule_sets.insert(rule, set);
        }
        Ok(self.known.rule_sets[&rule].clone()?)
    }

    /// A library of many genrules' outputs becomes a step that waits for them, and its users wait for that.
    fn gather_makers(&mut self, (id, is_compiled_in): Use, set: SetId) {
        let (rule, makers) = (&self.graph[id], &mut self.known.makers[set]);
        let is_library = matches!(rule.kind, Kind::Filegroup | Kind::PyLibrary | Kind::ShLibrary);
        if makers.len() > MANY_GENRULES && is_library && !is_compiled_in {
            let after = std::mem::replace(makers, vec![self.plan.actions.len()]);
            let step = Action { after, ..Action::new(rule.label.clone(), Work::Genrule(Box::default())) };
            self.note_genrule_needs(&step);
            self.plan.actions.push(step);
        }
    }

    fn set_for(&mut self, roots: &[Use]) -> Result<Option<SetId>> {
        let Runfiles { mut files, mut genrules, mut rules } = runfiles(self.graph, roots)?;
        rules.sort_by_key(|(id, is_compiled_in)| (&self.graph[*id].label, *is_compiled_in));
        let mut makers = Vec::new();
        for rule in rules {
            if let Some(set) = self.rule_set(rule)? {
                files.push(Input::Set(set));
                makers.extend(&self.known.makers[set]);
            }
        }
        genrules.sort_by_key(|id| &self.graph[*id].label);
        for genrule in genrules {
            makers.push(self.action(genrule)?);
        }
        Ok((!files.is_empty()).then(|| self.add_set(files, sorted(makers))))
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
