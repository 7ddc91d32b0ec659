//! `rulegen bundle`

use std::io::Write;
use std::path::PathBuf;

use super::chore::Chore;
use super::devices::Devices;
use super::flags::{Require, Select};
use super::paths::{check_folder, resolve};
use super::{Blame, Result, fail, print};
use crate::emit::{self, Destination, Templates};
use crate::event::Code;

use crate::report::{Terminal, TestOutput, counted};
use crate::spec::words;

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    devices: Devices,
    #[command(flatten)]
    require: Require,
}

pub fn bundle(args: Args) -> Result {
    let workspace = args.select.workspace()?;
    let (root, settings) = (&workspace.layout.root, &workspace.settings);
    let mut plan = args.select.lower(&workspace, &args.select.apply(&workspace, false)?)?;
    plan.setting.promises = args.select.promises(&args.require, &settings.lanes, &settings.drivers)?;
    plan.setting.revision = crate::git::revision(root);
    plan.setting.flags.clear();
    let (tests, folder) = (plan.tests().count(), resolve(&args.out)?);
    if tests == 0 {
        return fail(Code::NothingRan, "no test was selected, so nothing was written");
    }
    check_folder(&folder, root)?;
    if let Some(action) = plan.actions.iter().find(|action| action.test().is_some_and(|test| !test.hermetic))
    {
        let cause = "has hermetic = False, and so needs the checkout, which a bundle does not hold";
        return fail(Code::Usage, format!("{0} {cause}; leave it out with `-- -{0}`", action.label));
    }

    let chore = Chore::new(root, &plan, &args.devices)?;
    let genrules: Vec<usize> =
        (0..plan.actions.len()).filter(|id| plan.actions[*id].genrule().is_some()).collect();
    let mut terminal = Terminal::for_step(TestOutput::Errors);
    let record = chore.run(&plan, &genrules, &mut |event| terminal.show(event))?;
    if record.interrupted || !record.outcomes.iter().all(|outcome| outcome.status.is_pass()) {
        return fail(
            if record.interrupted { Code::Interrupted } else { Code::Definitions },
            "a genrule did not succeed, so nothing was written",
        );
    }

    let files = emit::bundle(plan, &Templates::of(&workspace.layout)?, &chore.options.setup)?;
    let destination = Destination { folder, records: String::new(), format: "bundle" };
    destination.compare(files)?.apply().blame(Code::Machine)?;
    let script = destination.folder.join("run");
    let script = script.to_string_lossy();
    print(|out| writeln!(out, "Bundled {}. To run:\n  {}", counted(tests, "test"), words::quote(&script)))?;
    Ok(Code::Success)
}
