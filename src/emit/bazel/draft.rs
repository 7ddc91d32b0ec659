//! The rules of one package as text, and what they need of the other files.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use rayon::prelude::*;

use super::SPACED_TEST;
use super::rules::Translator;
use super::syntax::{self, Rule};
use crate::emit::templates::Stencil;
use crate::emit::{Pieces, all_in_order, in_pieces};
use crate::graph::{Kind, TargetId};
use crate::label::Label;

pub struct Draft {
    pub text: Pieces,
    pub loads: String,
    pub wrapped: bool,
    pub spaced: bool,
    pub defines_rules: bool,
    /// The files that other packages have to export.
    pub foreign_files: BTreeSet<Label>,
    pub implicit_files: Vec<String>,
    pub prebuilt: Vec<(String, PathBuf)>,
}

impl Draft {
    pub fn new(translator: &Translator, stencil: &Stencil<3>, ids: &[TargetId]) -> Result<Draft> {
        let graph = translator.graph;
        let translated = ids.par_iter().with_min_len(256).map(|id| translator.rules(*id));
        let (mut rules, mut foreign_files) = (Vec::<Rule>::new(), BTreeSet::new());
        for (id, own) in ids.iter().zip(all_in_order(translated)?).filter(|(_, own)| !own.is_empty()) {
            let (target, mut used) = (&graph[*id], Vec::new());
            let is_foreign = |label: &&Label| label.package() != target.label.package();
            target.collect_written_labels(&mut used);
            translator.used_by(target).into_iter().for_each(|value| value.collect_labels(&mut used));
            used.retain(|used| {
                is_foreign(used)
                    && used.repository().is_none()
                    && graph.find(used).is_some_and(|id| graph[id].kind == Kind::SourceFile)
            });
            let implicit = own.iter().flat_map(|rule| {
                rule.implicit_files.iter().chain(rule.prebuilt.iter().map(|(label, _)| label))
            });
            foreign_files.extend(used.into_iter().chain(implicit.filter(is_foreign)).cloned());
            rules.extend(own);
        }
        rules.sort_by(|a, b| a.name.cmp(&b.name));
        let prebuilt = rules.iter().flat_map(|rule| &rule.prebuilt);
        Ok(Draft {
            text: in_pieces(&rules, |rule, out| {
                stencil.fill([&rule.kind, &syntax::string(&rule.name), &rule.attributes], out)
            })?,
            loads: syntax::loads(&rules),
            wrapped: rules.iter().any(|rule| rule.wrapped),
            spaced: rules.iter().any(|rule| rule.kind == SPACED_TEST),
            defines_rules: rules.iter().any(|rule| rule.definition.is_some()),
            foreign_files,
            implicit_files: rules.iter().flat_map(|rule| &rule.implicit_files).map(Label::path).collect(),
            prebuilt: prebuilt.map(|(label, origin)| (label.path(), origin.clone())).collect(),
        })
    }
}
