//! Finds the files of an action's inputs, and says where in its tree each goes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Content, Files, files_at};
use crate::exec::Setup;
use crate::exec::command::Commands;
use crate::label;
use crate::memo::Memo;
use crate::plan::{BIN_DIR, Input, SetId, visit_sets};
use crate::spec::RunfilesLibrary;

pub type Sets = FxHashMap<SetId, Arc<[Input]>>;

/// Looks for the files of each set once.
#[derive(Default)]
pub struct Locator(Memo<SetId, Located>);

#[derive(Clone)]
struct Located {
    files: Files,
    /// The path of each prebuilt input, with each folder of the tree that holds its shared libraries.
    libraries: Arc<[(String, String)]>,
}

impl Locator {
    /// The files of `roots` and of the sets in them. Tells `commands` where their shared libraries are.
    pub fn files(
        &self,
        roots: &[SetId],
        sets: &Sets,
        commands: &mut Commands,
    ) -> Result<Vec<(SetId, Files)>> {
        let (mut files, mut seen, mut folders) = (Vec::new(), FxHashSet::default(), Vec::new());
        for root in roots {
            let mut libraries = Vec::new();
            visit_sets(&[*root], |id| {
                if !seen.insert(id) {
                    return Ok(&[][..]);
                }
                let inputs = set(sets, id)?;
                let located = self.0.get(id, || locate(id, sets, commands))?;
                libraries.extend_from_slice(&located.libraries);
                files.push((id, located.files));
                anyhow::Ok(inputs)
            })?;
            libraries.sort_by(|(a, _), (b, _)| a.cmp(b));
            folders.extend(libraries.into_iter().map(|(_, folder)| folder));
        }
        let mut seen = FxHashSet::default();
        let folders = folders.iter().filter(|folder| seen.insert(*folder));
        commands.libraries = folders.map(|folder| commands.places.home.join(folder)).collect();
        Ok(files)
    }

    /// The generated files among those of `roots`, at the paths where a genrule finds them.
    pub fn in_bin_dir(roots: &[SetId], sets: &Sets, setup: &Setup) -> Result<Vec<(SetId, Files)>> {
        let mut all = Vec::new();
        visit_sets(roots, |id| {
            let (inputs, mut files) = (set(sets, id)?, Vec::new());
            for input in inputs.iter().filter(|input| matches!(input, Input::Generated(_))) {
                let place = |path: &str| format!("{}/{BIN_DIR}/{path}", setup.workspace);
                let found = origins_of(input, setup)?;
                files.extend(found.is_empty().then(|| (place(input.path()), Arc::new(Content::EmptyFolder))));
                files.extend(
                    found.into_iter().map(|(path, origin)| (place(&path), Arc::new(Content::File(origin)))),
                );
            }
            // No set of the plan has such a number.
            all.push((!id, files.into()));
            anyhow::Ok(inputs)
        })?;
        Ok(all)
    }
}

/// The files of the runfiles folder that Bazel has made, whose own links lead to the sources. `home` is the workspace's part.
/// Other repositories and Bazel's shared libraries can be very large, and stay behind links.
pub fn bazel_runfiles(home: &Path) -> Result<Files> {
    let (runfiles, mut files) = (home.with_file_name(""), Vec::new());
    for folder in [&runfiles, home] {
        for entry in std::fs::read_dir(folder)? {
            let origin = entry?.path();
            let name = origin.file_name().unwrap_or_default().to_string_lossy();
            let path = origin.strip_prefix(&runfiles)?.to_string_lossy().into_owned();
            if origin == home || (folder != home && name == "MANIFEST") {
                continue;
            } else if folder != home
                || name == label::EXTERNAL
                || name.starts_with("_solib_")
                || !origin.exists()
            {
                files.push((path, Arc::new(Content::Link(origin))));
            } else {
                let found = files_at(&path, origin)?.into_iter();
                files.extend(found.map(|(path, origin)| (path, Arc::new(Content::File(origin)))));
            }
        }
    }
    Ok(files.into())
}

fn set(sets: &Sets, id: SetId) -> Result<&[Input]> {
    Ok(sets.get(&id).context("a file set was not sent")?)
}

/// Those of `roots`, and of the sets in them.
pub fn all_inputs<'a>(roots: &[SetId], sets: &'a Sets) -> Result<Vec<&'a Input>> {
    let mut all = Vec::new();
    visit_sets(roots, |id| set(sets, id).inspect(|inputs| all.extend(*inputs))).map(|()| all)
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
        Input::Launcher { .. } | Input::Library(_) | Input::Set(_) => Ok(Vec::new()),
    }
}

fn locate(id: SetId, sets: &Sets, commands: &Commands) -> Result<Located> {
    let (setup, inputs) = (&commands.setup, set(sets, id)?);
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
            let others = all_inputs(&[id], sets)?.into_iter();
            let file = others.filter(|other| other.path() == program.path && *other != input).min();
            let origin = match file {
                Some(made @ (Input::Generated(_) | Input::Prebuilt { .. })) => {
                    origins_of(made, setup)?.into_iter().next().unwrap_or_default().1
                }
                _ => setup.origins.source(&setup.root, &program.path),
            };
            add(
                path,
                match commands.launcher(program, &origin)? {
                    Content::File(origin) if matches!(file, Some(Input::Prebuilt { .. })) => {
                        Content::Program(origin)
                    }
                    launcher => launcher,
                },
            );
        }
        for (path, origin) in origins_of(input, setup)? {
            if matches!(input, Input::Prebuilt { .. }) && is_shared_library(Path::new(&path)) {
                libraries.push((input.path().to_owned(), label::parent(&path).to_owned()));
            }
            let is_program = matches!(input, Input::Prebuilt { .. })
                && path == input.path()
                && !is_shared_library(&origin);
            add(&path, if is_program { Content::Program(origin) } else { Content::File(origin) });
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
            RunfilesLibrary::Bash => &[("runfiles.bash", include_str!("../runfiles.bash"))],
            _ => &[
                ("runfiles.py", include_str!("../runfiles.py")),
                ("__init__.py", "from .runfiles import *\n"),
            ],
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
