//! The plan as JSON, with one action to a line so that changes read well in a diff.

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::to_string;

use super::{Content, Emission, Files, NOTICE, Pieces, json_lines};
use crate::file::MARK;
use crate::plan::VERSION;

pub const PLAN_FILE: &str = "plan.json";

pub fn plan_file(Emission { plan, templates, root, .. }: &Emission) -> Result<Files> {
    let suite = |(label, tests)| Ok(format!("{}: {}", to_string(label)?, to_string(tests)?));
    let suites: Vec<String> = plan.suites.iter().map(suite).collect::<Result<_>>()?;
    let keys = ["comment", "version", "root", "setting", "file_sets", "actions", "suites"];
    let pieces = templates.stencil(PLAN_FILE, keys)?.around([
        vec![to_string(NOTICE)?],
        vec![VERSION.to_string()],
        vec![to_string(root)?],
        vec![to_string(&plan.setting)?],
        lines(&plan.file_sets)?,
        lines(&plan.actions)?,
        vec![suites.join(",\n")],
    ])?;
    let start: String = pieces.iter().flat_map(|piece| piece.chars()).take(512).collect();
    ensure!(start.contains(MARK), "templates/plan.json.hbs must start with {{{{comment}}}}");
    Ok([(PLAN_FILE.to_owned(), Content::Text(pieces))].into())
}

fn lines<T: Serialize + Sync>(items: &[T]) -> Result<Pieces> {
    let (mut pieces, _) = json_lines(items, |item| item, ",\n")?;
    pieces.last_mut().into_iter().for_each(|last| last.truncate(last.len() - 2));
    Ok(pieces)
}
