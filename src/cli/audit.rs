//! `rulegen audit`

use std::io::Write;

use super::loading::Loading;
use super::{Result, print};
use crate::audit;
use crate::event::Code;
use crate::label::Pattern;
use crate::load::Options;
use crate::spec::Filter;
use crate::{plan, report};

#[derive(clap::Args)]
pub struct Args {
    /// Such as //pkg:all or //pkg/... [default: //...]. After `--`, -PATTERN subtracts
    #[arg(value_name = "PATTERN", add = super::complete::labels())]
    patterns: Vec<String>,
    #[command(flatten)]
    loading: Loading,
}

pub fn audit(args: Args) -> Result {
    let workspace = args.loading.open(Options { notes_entries: true, ..Options::default() })?;
    let layout = &workspace.layout;
    let patterns: Vec<Pattern> =
        super::flags::patterns(&args.patterns, &layout.cwd, &workspace.settings.own_names, |folder| {
            layout.is_package(folder)
        })?;
    let selection = workspace.select(&patterns, false, &Filter::default())?;
    report::warn_of_unloaded(selection.unloaded().map(|(_, call)| call));
    let findings = audit::audit(&workspace, &selection, &plan::lower(&workspace, &selection)?, &patterns);
    print(|out| out.write_all(report::findings(&findings).as_bytes()))?;
    Ok(if findings.is_empty() { Code::Success } else { Code::Definitions })
}
