//! The files that a label stands for, and the files that come with it.

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::Input;
use super::program::program_of;
use crate::graph::{Attr, Graph, Kind, Target, TargetId};
use crate::label::Label;
use crate::spec::{Obstacle, RunfilesLibrary};

/// What `$(locations LABEL)` lists.
pub fn outputs_of(graph: &Graph, label: &Label) -> Result<Vec<Input>> {
    let (mut files, mut open, mut opened) = (Vec::new(), vec![label], FxHashSet::default());
    while let Some(target) = open.pop().map(|label| graph.actual(label)) {
        files.extend(own_files(graph, target)?);
        if matches!(target.kind, Kind::Filegroup | Kind::PyLibrary | Kind::ShLibrary)
            && opened.insert(&target.label)
        {
            open.extend(target.labels(Attr::Srcs).iter().rev());
        }
    }
    let mut seen = FxHashSet::default();
    files.retain(|file| seen.insert(file.path().to_owned()));
    Ok(files)
}

/// A target, and whether it is compiled into a program, in which case only its `data` is needed.
pub type Use = (TargetId, bool);

/// Everything that must be there when some targets are used.
pub struct Runfiles {
    pub files: Vec<Input>,
    /// Those that make part of `files`.
    pub genrules: Vec<TargetId>,
    /// The rules that they use. What those bring is not in `files`.
    pub rules: Vec<Use>,
}

pub fn runfiles(graph: &Graph, roots: &[Use]) -> Result<Runfiles> {
    let (mut files, mut genrules, mut rules, mut open) = (Vec::new(), Vec::new(), Vec::new(), roots.to_vec());
    let mut seen: FxHashSet<_> = open.iter().copied().collect();
    while let Some((id, is_compiled_in)) = open.pop() {
        let mut follow = |used: Use| {
            let list = if graph[used.0].kind.is_rule() { &mut rules } else { &mut open };
            list.extend(seen.insert(used).then_some(used));
        };
        let target = &graph[id];
        if !is_compiled_in {
            files.extend(own_files(graph, target)?);
        }
        match target.kind {
            Kind::Genrule | Kind::GeneratedFile if is_compiled_in => {}
            Kind::Genrule => genrules.push(id),
            Kind::GeneratedFile => {
                genrules.extend(graph.dependencies(id).filter(|maker| graph[*maker].kind == Kind::Genrule))
            }
            kind if is_compiled_in || kind.is_other() => {
                let used = target.references().map(|(attr, label)| (graph.linked(label), attr != Attr::Data));
                used.for_each(follow);
            }
            _ => graph.dependencies(id).for_each(|used| follow((used, false))),
        }
    }
    files.sort();
    files.dedup();
    Ok(Runfiles { files, genrules, rules })
}

/// Fails with an [`Obstacle`] if rulegen can neither make nor find what `target` stands for.
pub fn check_available(target: &Target) -> Result<()> {
    if let Some(obstacle) = target.obstacle() {
        return Err(obstacle.clone().into());
    } else if !target.kind.is_other() || target.prebuilt().is_some() || target.is_built_by_bazel() {
        return Ok(());
    }
    let (label, rule) = (&target.label, target.kind_name());
    let prebuilt = format!("name its file with prebuilt(label = \"{label}\", path = \"...\")");
    Err(Obstacle::Undeclared(match target.class().is_some_and(|class| class.file.is_some()) && target.kind.is_test() {
        true => format!("rulegen does not know how to run a {rule}; in WORKSPACE.rulegen, say so with test_rule(name = \"{rule}\", command = [...]), or {prebuilt}"),
        false => format!("rulegen does not build the {rule} {label}; in WORKSPACE.rulegen, {prebuilt}"),
    })
    .into())
}

fn own_files(graph: &Graph, target: &Target) -> Result<Vec<Input>> {
    let path = || target.label.path();
    check_available(target)?;
    if let Some(built) = target.prebuilt() {
        return Ok(built
            .file
            .iter()
            .map(|_| Input::Prebuilt { path: path(), built: built.clone() })
            .collect());
    }
    Ok(match target.kind {
        Kind::SourceFile => vec![Input::Source(path())],
        Kind::GeneratedFile => {
            let maker = graph.actual(&target.labels(Attr::Generator)[0]);
            if maker.kind != Kind::Genrule && !maker.is_built_by_bazel() {
                let (label, rule) = (&target.label, maker.kind_name());
                let advice = format!(
                    "in WORKSPACE.rulegen, name it with prebuilt(label = \"{label}\", path = \"...\")"
                );
                return Err(Obstacle::Undeclared(format!(
                    "rulegen does not run the {rule} that makes {label}; {advice}"
                ))
                .into());
            }
            vec![Input::Generated(path())]
        }
        _ if target.is_built_by_bazel() => vec![Input::Generated(path())],
        Kind::Genrule => target.labels(Attr::Outs).iter().map(|out| Input::Generated(out.path())).collect(),
        Kind::Unloaded => Vec::from_iter(RunfilesLibrary::of(&target.label).map(Input::Library)),
        kind if kind.is_program() => {
            vec![Input::Launcher { path: path(), program: program_of(graph, target)? }]
        }
        _ => Vec::new(),
    })
}
