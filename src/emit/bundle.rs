//! A folder with a plan, its inputs and rulegen itself, which runs anywhere with no source tree.

use anyhow::Result;
use serde_json::json;

use super::{Content, Emission, Files, NOTICE, Templates, plan_file};
use crate::exec::{Setup, origins_of};
use crate::label::{self, EXTERNAL};
use crate::plan::{Input, Plan};

const FILES: &str = "files";

/// The outputs of the plan's genrules are where `setup` says, and go into the bundle as sources.
/// A prebuilt file that is on PATH or not there yet is left to the machine that runs the bundle.
pub fn bundle(mut plan: Plan, templates: &Templates, setup: &Setup) -> Result<Files> {
    plan.forget_genrules();
    let mut files = Files::new();
    let mut add = |input: &Input| {
        let found = origins_of(input, setup)?;
        let paths: Vec<String> = found.iter().map(|(path, _)| path.clone()).collect();
        files.extend(
            found.into_iter().map(|(path, origin)| (label::join(FILES, &path), Content::Copy(origin))),
        );
        anyhow::Ok(paths)
    };
    for input in plan.file_sets.iter_mut().flatten() {
        let is_here = |file: &String| {
            let origin = setup.origins.built_file(&setup.root, file);
            origin.exists() && (file.contains('/') || which::which(file).ok() != Some(origin))
        };
        if matches!(input, Input::Prebuilt { built, .. } if !built.file.as_ref().is_some_and(is_here)) {
            continue;
        }
        let paths = add(input)?;
        match input {
            Input::Generated(path) => *input = Input::Source(std::mem::take(path)),
            Input::Prebuilt { path, built } => {
                let data = paths.iter().filter(|other| !format!("{other}/").starts_with(&format!("{path}/")));
                (built.file, built.data) =
                    (Some(format!("./{path}")), data.map(|path| glob::Pattern::escape(path)).collect());
            }
            Input::Source(_) | Input::Launcher { .. } | Input::Library(_) | Input::Set(_) => {}
        }
    }
    plan.setting
        .drivers
        .files(&setup.root)
        .try_for_each(|path| add(&Input::Source(path.to_owned())).map(drop))?;
    let origins = &mut plan.setting.origins;
    origins.repositories.0.iter_mut().for_each(|(name, path)| *path = label::join(EXTERNAL, name).into());
    origins.prebuilt_root = None;
    files.extend(plan_file(&Emission { plan: &plan, templates, root: FILES.to_owned(), cache: false })?);
    let script = templates.render("bundle-run.sh", &json!({}))?;
    files.insert("run".to_owned(), Content::Script(format!("#!/bin/sh\n# {NOTICE}\n{script}")));
    files.insert("rulegen".to_owned(), Content::Copy(std::env::current_exe()?));
    Ok(files)
}
