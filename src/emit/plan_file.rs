//! The plan as JSON, with one action to a line so that changes read well in a diff.

use anyhow::{Result, ensure};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::{json, to_string};

use super::{Content, Emission, Files, NOTICE};
use crate::file::MARK;
use crate::plan::VERSION;

pub const PLAN_FILE: &str = "plan.json";

pub fn plan_file(Emission { plan, templates, root, .. }: &Emission) -> Result<Files> {
    let suite = |(label, tests)| Ok(format!("{}: {}", to_string(label)?, to_string(tests)?));
    let suites: Vec<String> = plan.suites.iter().map(suite).collect::<Result<_>>()?;
    let values = json!({
        "comment": to_string(NOTICE)?,
        "version": VERSION,
        "root": to_string(root)?,
        "setting": to_string(&plan.setting)?,
        "file_sets": lines(&plan.file_sets)?,
        "actions": lines(&plan.actions)?,
        "suites": suites.join(",\n"),
    });
    let text = templates.render(PLAN_FILE, &values)?;
    ensure!(
        text.lines().take(3).any(|line| line.contains(MARK)),
        "templates/plan.json.hbs must start with {{{{comment}}}}"
    );
    Ok([(PLAN_FILE.to_owned(), Content::Text(text))].into())
}

fn lines<T: Serialize + Sync>(items: &[T]) -> Result<String> {
    Ok(items.par_iter().map(to_string).collect::<Result<Vec<_>, _>>()?.join(",\n"))
}
