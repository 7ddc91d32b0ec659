//! `rulegen bundle`

use std::io::Write;
use std::path::PathBuf;

use super::emit::{check_folder, resolve};
use super::flags::{Devices, Require, Select};
use super::{Blame, Result, fail, print};
use crate::emit::{self, Destination, Templates};
use crate::event::Code;
use crate::exec::Setup;
use crate::plan;
use crate::report::{Terminal, TestOutput};
use crate::run::{self, History, Options, Run, RunFolder};
use crate::spec::words;

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    require: Require,
}

pub fn bundle(args: Args) -> Result {
    let workspace = args.select.workspace()?;
    let (root, settings) = (&workspace.layout.root, &workspace.settings);
    let mut plan = plan::lower(&workspace, &args.select.apply(&workspace, false)?)?;
    plan.setting.promises = args.select.promises(&args.require, &settings.lanes, &settings.drivers)?;
    let (tests, folder) = (plan.tests().count(), resolve(&args.out)?);
    if tests == 0 {
        return fail(Code::NothingRan, "no test was selected, so nothing was written");
    }
    check_folder(&folder, root)?;

    let scratch =
        RunFolder::new(&run::make_output_folder(root).blame(Code::Machine)?).blame(Code::Machine)?;
    let setup = Setup::new(root, &scratch.path, &plan.setting.workspace);
    let options = Options { setup, logs: scratch.path.join("logs"), ..Options::default() };
    let prober = Devices::default().prober(root, &settings.drivers)?;
    let run = Run {
        plan: &plan,
        prober: &prober,
        machine: &Default::default(),
        options: &options,
        history: &History::default(),
    };
    let genrules: Vec<usize> =
        (0..plan.actions.len()).filter(|id| plan.actions[*id].genrule().is_some()).collect();
    let mut terminal = Terminal::for_step(TestOutput::Errors);
    let record = run::execute(&run, &genrules, &mut |event| terminal.show(event)).blame(Code::Machine)?;
    if record.interrupted || !record.outcomes.iter().all(|outcome| outcome.status.is_pass()) {
        return fail(
            if record.interrupted { Code::Interrupted } else { Code::Definitions },
            "a genrule did not succeed, so nothing was written",
        );
    }

    let files = emit::bundle(plan, &Templates::of(&workspace.layout)?, root, &options.setup.generated)?;
    let destination = Destination { folder, records: String::new(), format: "bundle" };
    destination.compare(files)?.apply().blame(Code::Machine)?;
    let script = destination.folder.join("run");
    let script = script.to_string_lossy();
    print(|out| {
        writeln!(
            out,
            "Bundled {tests} test{}. To run:\n  {}",
            if tests == 1 { "" } else { "s" },
            words::quote(&script)
        )
    })?;
    Ok(Code::Success)
}
