//! `rulegen clean`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;

use super::{Blame, Result, print};
use crate::event::Code;
use crate::load::{Layout, OUTPUT_FOLDER};
use crate::report::Kind;
use crate::run;

#[derive(clap::Args)]
pub struct Args {
    /// The folder that holds rulegen-out [default: the workspace root]
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
}

pub fn clean(args: Args) -> Result {
    let here = std::env::current_dir().blame(Code::Machine)?;
    // No definition is read, so that a broken one does not stand in the way.
    let output = args
        .output_dir
        .map_or_else(|| Layout::find(&here).map(|layout| layout.root), Ok)?
        .join(OUTPUT_FOLDER);
    let was_there = output.symlink_metadata().is_ok();
    let left = run::remove_output_folder(&output, Kind::is_any_at)
        .with_context(|| format!("cannot remove {}", output.display()))
        .blame(Code::Machine)?;
    print(|out| {
        if left.is_empty() {
            return writeln!(
                out,
                "{} {}.",
                if was_there { "Removed" } else { "There is no" },
                output.display()
            );
        }
        writeln!(
            out,
            "Removed rulegen's files from {}. These are left, since rulegen did not make them or something in them:",
            output.display()
        )?;
        left.iter().try_for_each(|path| writeln!(out, "  {}", path.display()))
    })?;
    Ok(Code::Success)
}
