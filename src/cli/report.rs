//! `rulegen report`

use std::io::Write;
use std::path::PathBuf;

use super::report_files::Files;
use super::{Blame, Result, print};
use crate::event::Code;
use crate::report::{self, Merge, Results};

#[derive(clap::Args)]
pub struct Args {
    /// Files that `--results` wrote, or folders in which ninja or CTest has run
    #[arg(required = true, value_name = "RESULTS")]
    inputs: Vec<PathBuf>,
    /// Exit with 3 if a test that is not excluded ran nowhere
    #[arg(long)]
    fail_if_never_run: bool,
    /// The lanes that must be there [default: all of WORKSPACE, if any result is a lane's]
    #[arg(long = "lane", value_name = "NAME", value_delimiter = ',')]
    lanes: Vec<String>,
    /// Earlier results, to show what newly fails, passes or has stopped running
    #[arg(long, value_name = "RESULTS")]
    baseline: Vec<PathBuf>,
    #[command(flatten)]
    files: Files,
}

pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Results>> {
    use rayon::prelude::*;
    let all: anyhow::Result<Vec<_>> = paths.par_iter().map(|path| Results::read(path)).collect();
    Ok(all.blame(Code::Usage)?.into_iter().flatten().collect())
}

pub fn report(mut args: Args) -> Result {
    args.files.of_merge = true;
    args.files.check()?;
    args.files.check_inputs(args.inputs.iter().chain(&args.baseline).map(|path| Results::file_at(path)))?;
    args.files.check_not_of_one_run()?;
    args.files.mark_unfinished(None);
    let read = || Ok((read_all(&args.inputs)?, read_all(&args.baseline)?));
    let (runs, baseline) = read().inspect_err(|failure| args.files.write_failure(failure, None))?;
    let mut merge = Merge::new(&runs, &args.lanes);
    if args.fail_if_never_run {
        merge.fail_if_never_run();
    }
    if !baseline.is_empty() {
        merge.compare_with(&baseline);
    }
    args.files.write(&merge, &|| merge.results().json())?;
    print(|out| out.write_all(report::merge_summary(&merge).as_bytes()))?;
    Ok(merge.code)
}
