//! A folder with a plan, its inputs and rulegen itself, which runs anywhere with no source tree.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::{Content, Emission, Files, NOTICE, Templates, plan_file};
use crate::exec::files_at;
use crate::label;
use crate::plan::{Input, Plan};

const FILES: &str = "files";

/// The outputs of the plan's genrules are in `generated`, and go into the bundle as sources.
pub fn bundle(mut plan: Plan, templates: &Templates, root: &Path, generated: &Path) -> Result<Files> {
    plan.forget_genrules();
    let mut files = Files::new();
    let mut add = |path: &str, from: &Path| {
        let found = files_at(path, from.join(path))?;
        files.extend(
            found.into_iter().map(|(path, origin)| (label::join(FILES, &path), Content::Copy(origin))),
        );
        anyhow::Ok(())
    };
    for input in plan.file_sets.iter_mut().flatten() {
        match input {
            Input::Source(path) => add(path, root)?,
            Input::Generated(path) => {
                add(path, generated)?;
                *input = Input::Source(std::mem::take(path));
            }
            Input::Launcher { .. } => {}
        }
    }
    plan.setting.drivers.files(root).try_for_each(|path| add(path, root))?;
    files.extend(plan_file(&Emission { plan: &plan, templates, root: FILES.to_owned(), cache: false })?);
    let script = templates.render("bundle-run.sh", &json!({}))?;
    files.insert("run".to_owned(), Content::Script(format!("#!/bin/sh\n# {NOTICE}\n{script}")));
    files.insert("rulegen".to_owned(), Content::Copy(std::env::current_exe()?));
    Ok(files)
}
