//! `rulegen accept`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;

use super::loading::Loading;
use super::{Blame, Result, print};
use crate::event::Code;
use crate::file;
use crate::report::Acceptance;

#[derive(clap::Args)]
pub struct Args {
    /// Files that `rulegen run --results` wrote
    #[arg(required = true, value_name = "RESULTS")]
    results: Vec<PathBuf>,
}

pub fn accept(args: Args) -> Result {
    let workspace = Loading::default().open(Default::default())?;
    let name = workspace.settings.expectations_path();
    let path = workspace.layout.root.join(name);
    let before = if path.exists() { file::read_text(&path)? } else { String::new() };
    let mut acceptance = Acceptance::new(&before).with_context(|| name.to_owned())?;
    for results in super::report::read_all(&args.results)? {
        acceptance.take(&results)?;
    }
    if acceptance.added + acceptance.removed > 0 {
        // Through a link, if it is one.
        file::replace(&path.canonicalize().unwrap_or(path), acceptance.text().as_bytes())
            .blame(Code::Machine)?;
    }
    print(|out| {
        acceptance.left.iter().try_for_each(|line| writeln!(out, "{line}"))?;
        writeln!(out, "{name}: {} added, {} removed.", acceptance.added, acceptance.removed)
    })?;
    Ok(Code::Success)
}
