//! Works out what a test or a binary starts.

use anyhow::Result;

use super::files::outputs_of;
use super::{Input, Plan, Program, ProgramKind};
use crate::graph::{Attr, Graph, Kind, Target};
use crate::label::{self, Label};
use crate::load::Layout;
use crate::suggest;

/// What pytest reads from the folders above a test file, unasked.
const PYTEST_FILES: [&str; 8] = [
    "conftest.py",
    "__init__.py",
    "pytest.toml",
    "pytest.ini",
    ".pytest.ini",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
];

pub fn program_of(graph: &Graph, target: &Target) -> Result<Program> {
    if target.kind.is_other() {
        return Ok(Program::new(ProgramKind::Executable, target.label.path()));
    } else if target.kind.is_python() {
        let pytest = target.get(Attr::Runner).is_some();
        return Ok(Program {
            kind: if pytest { ProgramKind::Pytest } else { ProgramKind::Python },
            path: main_of(graph, target)?,
            imports: imports_of(graph, target)?,
            params: target.text(Attr::Params).filter(|_| pytest).map(str::to_owned),
        });
    }
    match target.labels(Attr::Srcs) {
        // The "#!" line decides how the file of an sh_test starts, as it does under Bazel.
        [source] => match graph.actual(source) {
            file if target.kind != Kind::Fixture && file.kind == Kind::SourceFile => {
                Ok(Program::new(ProgramKind::Executable, file.label.path()))
            }
            _ => program_at(graph, target, source),
        },
        sources => {
            Err(target.error(format!("\"srcs\" must be exactly one file, and is {}", sources.len())).into())
        }
    }
}

/// The program that is the file or the binary `label`. A Python file imports the `deps` of `user`.
pub fn program_at(graph: &Graph, user: &Target, label: &Label) -> Result<Program> {
    match outputs_of(graph, label)?.as_slice() {
        [Input::Launcher { program, .. }] => Ok(program.clone()),
        [file] if file.path().ends_with(".py") => Ok(Program {
            imports: imports_of(graph, user)?,
            ..Program::new(ProgramKind::Python, file.path().to_owned())
        }),
        [file] => Ok(Program::new(ProgramKind::Executable, file.path().to_owned())),
        files => Err(user.error(format!("{label} must be exactly one file, and is {}", files.len())).into()),
    }
}

fn main_of(graph: &Graph, target: &Target) -> Result<String> {
    let sources = target.labels(Attr::Srcs);
    let wanted = match target.labels(Attr::Main) {
        [main] if sources.contains(main) => match graph.actual(main) {
            file if !file.kind.is_rule() => return Ok(file.label.path()),
            _ => outputs_of(graph, main)?.first().map(|file| file.path().to_owned()).unwrap_or_default(),
        },
        [main] => main.name().to_owned(),
        _ => format!("{}.py", target.label.name()),
    };
    let mut paths = Vec::new();
    for source in sources {
        paths.extend(outputs_of(graph, source)?.iter().map(|file| file.path().to_owned()));
    }
    let beside = label::join(&label::folder(target.label.package()), &wanted);
    let ends_so = |path: &&String| format!("/{path}").ends_with(&format!("/{wanted}"));
    let found = paths.iter().find(|path| **path == beside).or_else(|| paths.iter().find(ends_so));
    Ok(found.cloned().ok_or_else(|| {
        let hint = suggest::hint(&wanted, sources.iter().map(|source| source.name()));
        target.error(format!("its main file \"{wanted}\" is not in \"srcs\"; \"main\" names it{hint}"))
    })?)
}

fn imports_of(graph: &Graph, program: &Target) -> Result<Vec<String>> {
    Ok(graph.imports(program)?.iter().map(|folder| folder.to_string()).collect())
}

/// Gives the plan's last action the files that pytest would read for its program.
pub fn add_pytest_files(plan: &mut Plan, layout: &Layout) {
    let Some(action) = plan.actions.last_mut() else { return };
    let files = action.test().map(|test| pytest_files(layout, label::parent(&test.program.path)));
    action.inputs.push(plan.file_sets.len());
    plan.file_sets.push(files.into_iter().flatten().map(Input::Source).collect());
}

/// The files that pytest would read for a test file in `folder`.
pub fn pytest_files(layout: &Layout, folder: &str) -> Vec<String> {
    let folders = [folder].into_iter().chain(label::ancestors(folder));
    folders.filter(|folder| layout.locate(folder).is_dir()).for_each(|folder| layout.consult(folder));
    pytest_candidates(folder).filter(|path| layout.is_file(path)).collect()
}

/// Those that it would read if they were there.
pub fn pytest_candidates(folder: &str) -> impl Iterator<Item = String> {
    [folder]
        .into_iter()
        .chain(label::ancestors(folder))
        .flat_map(|folder| PYTEST_FILES.map(|name| label::join(folder, name)))
}
