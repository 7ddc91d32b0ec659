//! Looks up what targets refer to. Thousands of tests can each have the same thousands of files.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rayon::prelude::*;

use super::Linker;
use crate::graph::{Attr, Kind, LONG_LIST, TargetId};
use crate::label::Label;

/// A user, its attribute, and the target that this names or else its label.
type Reference = (TargetId, Attr, Result<TargetId, Label>);

pub struct SharedList {
    /// Keeps its address from being used again.
    _whole: Arc<[Label]>,
    /// A [`Kind::FileList`].
    files: Option<TargetId>,
    others: Vec<Label>,
}

fn may_share(attr: Attr, labels: &[Label]) -> bool {
    labels.len() >= LONG_LIST && matches!(attr, Attr::Srcs | Attr::Deps | Attr::Data | Attr::Tools)
}

impl Linker<'_> {
    pub(super) fn share_long_lists(&mut self, wave: &[TargetId]) {
        let is_worth_it = |(attr, labels): &(Attr, &Arc<[Label]>)| {
            may_share(*attr, labels) && Arc::strong_count(labels) > 1
        };
        let lists = wave
            .par_iter()
            .with_min_len(1024)
            .flat_map_iter(|id| self.graph[*id].reference_lists().filter(is_worth_it));
        for labels in lists.map(|(_, labels)| labels.clone()).collect::<Vec<_>>() {
            if let Entry::Vacant(free) = self.shared.entry(labels.as_ptr() as usize) {
                let (mut files, mut others) = (Vec::new(), Vec::new());
                for label in labels.iter() {
                    let is_plain = |id: &TargetId| {
                        self.graph[*id].kind == Kind::SourceFile
                            && !self.workspace.settings.prebuilts.is_exact(label)
                    };
                    self.graph
                        .find(label)
                        .filter(is_plain)
                        .map_or_else(|| others.push(label.clone()), |id| files.push(id));
                }
                let files = (!files.is_empty()).then(|| self.graph.add_file_list(&files));
                free.insert(SharedList { _whole: labels, files, others });
            }
        }
    }

    /// What each of `wave` depends on.
    pub(super) fn find_all(&self, wave: &[TargetId]) -> Vec<Vec<Reference>> {
        let of_some = |ids: &[TargetId]| {
            let mut found = Vec::new();
            for id in ids {
                for (attr, labels) in self.graph[*id].reference_lists() {
                    let shared = may_share(attr, labels)
                        .then(|| self.shared.get(&(labels.as_ptr() as usize)))
                        .flatten();
                    found.extend(shared.and_then(|list| list.files).map(|files| (*id, attr, Ok(files))));
                    let labels = shared.map_or(&labels[..], |list| &list.others).iter();
                    found.extend(
                        labels.map(|label| (*id, attr, self.graph.find(label).ok_or_else(|| label.clone()))),
                    );
                }
            }
            found
        };
        wave.par_chunks(16).map(of_some).collect()
    }
}
