//! Finds the files of an action's inputs, and says where in its tree each goes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::Setup;
use super::command::Commands;
use super::tree::{Content, Files, files_at};
use crate::label;
use crate::plan::Input;
use crate::spec::RunfilesLibrary;

#[derive(Clone)]
pub struct Located {
    pub files: Files,
    /// The folders of the tree that hold the shared libraries of prebuilt programs.
    pub libraries: Arc<[String]>,
}

/// Each file of an input, by its path in the workspace. What rulegen writes itself has none.
pub fn origins_of(
    input: &Input,
    Setup { root, generated, origins, .. }: &Setup,
) -> Result<Vec<(String, PathBuf)>> {
    match input {
        Input::Source(path) => files_at(path, origins.source(root, path)),
        Input::Generated(path) => files_at(path, generated.join(path)),
        Input::Prebuilt { path, built } => {
            let files = origins
                .built_files(root, path, built)?
                .into_iter()
                .map(|(path, origin)| files_at(&path, origin));
            Ok(files.collect::<Result<Vec<_>>>()?.concat())
        }
        Input::Launcher { .. } | Input::Library(_) => Ok(Vec::new()),
    }
}

pub fn locate(inputs: &[Input], commands: &Commands) -> Result<Located> {
    let setup = &commands.setup;
    let (mut files, mut libraries) = (Vec::new(), Vec::new());
    let mut add = |path: &str, content: Content| {
        let content = Arc::new(content);
        // Another repository's files also lie beside the workspace, as they do in Bazel.
        files.extend(
            setup
                .origins
                .repositories
                .split(path)
                .map(|(name, rest)| (label::join(name, rest), content.clone())),
        );
        files.push((label::join(&setup.workspace, path), content));
    };
    for input in inputs {
        if let Input::Launcher { path, program } = input {
            let origin = match inputs.iter().find(|other| other.path() == program.path && *other != input) {
                Some(made @ (Input::Generated(_) | Input::Prebuilt { .. })) => {
                    origins_of(made, setup)?.into_iter().next().unwrap_or_default().1
                }
                _ => setup.origins.source(&setup.root, &program.path),
            };
            add(path, commands.launcher(program, &origin)?);
        }
        for (path, origin) in origins_of(input, setup)? {
            if matches!(input, Input::Prebuilt { .. }) && is_shared_library(Path::new(&path)) {
                libraries.push(label::parent(&path).to_owned());
            }
            add(&path, Content::Link(origin));
        }
    }
    let mapping =
        setup.origins.module.iter().map(|name| Content::Script(format!(",{name},{}\n", setup.workspace)));
    files.extend(mapping.map(|text| ("_repo_mapping".to_owned(), Arc::new(text))));
    for library in inputs
        .iter()
        .filter_map(|input| if let Input::Library(library) = input { Some(library) } else { None })
    {
        let texts: &[_] = match library {
            RunfilesLibrary::Bash => &[("runfiles.bash", include_str!("runfiles.bash"))],
            _ => {
                &[("runfiles.py", include_str!("runfiles.py")), ("__init__.py", "from .runfiles import *\n")]
            }
        };
        files.extend(texts.iter().map(|(name, text)| {
            (label::join(library.folder(), name), Arc::new(Content::Script((*text).to_owned())))
        }));
    }
    libraries.dedup();
    Ok(Located { files: files.into(), libraries: libraries.into() })
}

fn is_shared_library(path: &Path) -> bool {
    path.file_name().unwrap_or_default().to_string_lossy().split('.').skip(1).any(|part| part == "so")
}
