//! `rulegen exec`, which ninja, CTest and Bazel call.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::flags::Devices;
use super::{Blame, Result, print};
use crate::event::{Code, Fault, Outcome, Record};
use crate::exec::Setup;
use crate::judge;
use crate::plan::{Action, BazelTest, Plan, Setting, Work};
use crate::report::{self, Terminal, TestOutput};
use crate::run::{self, History, Options, Run, StepRun};
use crate::spec::Status;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true).args(["bazel", "begin", "verdict", "at"]))]
pub struct Args {
    /// The steps file that was emitted for ninja or CTest
    #[arg(long, value_name = "FILE", required_unless_present = "bazel")]
    steps: Option<PathBuf>,
    /// The offset of a step, or of a group of them
    #[arg(long, value_name = "OFFSET")]
    at: Option<usize>,
    /// Start a run: forget the last one's results and devices
    #[arg(long)]
    begin: bool,
    /// End a run: judge the results of the group, or else all results
    #[arg(long)]
    verdict: bool,
    /// Exit with 0 once the step's result is recorded
    #[arg(long)]
    record_only: bool,
    /// Run the test that Bazel describes in RULEGEN_TEST
    #[arg(long, conflicts_with = "steps")]
    bazel: bool,
    /// The arguments that Bazel passes to the test
    #[arg(last = true, requires = "bazel")]
    args: Vec<String>,
    #[command(flatten)]
    devices: Devices,
}

pub fn exec(args: Args) -> Result {
    match &args.steps {
        Some(path) => under_ninja_or_ctest(&args, path),
        None => under_bazel(&args),
    }
}

fn under_ninja_or_ctest(args: &Args, path: &Path) -> Result {
    let mut run = StepRun::open(path)?;
    let header = &run.steps.header;
    let mut prober = args.devices.prober(&header.root, &header.setting.drivers)?;
    prober.shared = Some(run.folder.join("probes"));
    let mut terminal = Terminal::for_step(TestOutput::Errors);
    match args.at {
        _ if args.begin => run.begin().blame(Code::Machine).map(|()| Code::Success),
        Some(at) if !args.verdict => {
            let record = run.step(at, &prober, &mut |event| terminal.show(event)).blame(Code::Machine)?;
            Ok(if args.record_only && !record.interrupted { Code::Success } else { code_of(&record) })
        }
        at => {
            let record = run.collect(at)?;
            let promises = &run.steps.header.setting.promises;
            let used =
                record.tests().filter(|test| !test.devices.is_empty()).flat_map(|test| test.drivers.clone());
            let machine = prober.survey(used.chain(promises.drivers()).collect());
            let verdict = judge::verdict(&record, promises, &machine);
            terminal.close(&record, &verdict);
            report::write_results(&run.folder.join("results.json"), &record, &verdict, &machine.devices)
                .blame(Code::Machine)?;
            Ok(verdict.code)
        }
    }
}

fn code_of(record: &Record) -> Code {
    match record.outcomes.first() {
        _ if record.interrupted => Code::Interrupted,
        Some(Outcome { fault: Some(Fault::Machine), .. }) => Code::Machine,
        Some(Outcome { status: Status::Skipped, .. }) => Code::Skipped,
        Some(outcome) if outcome.status.is_pass() => Code::Success,
        _ => Code::TestsFailed,
    }
}

fn under_bazel(args: &Args) -> Result {
    let json = std::env::var(BazelTest::VARIABLE).map_err(anyhow::Error::from);
    let handed = json.and_then(|json| BazelTest::parse(&json));
    let BazelTest { label, test, drivers, .. } =
        handed.with_context(|| format!("cannot use {}", BazelTest::VARIABLE))?;
    let root = std::env::current_dir().blame(Code::Machine)?;
    let prober = args.devices.prober(&root, &drivers)?;
    let machine = prober.survey(test.drivers_to_probe().into_iter().collect());

    let filters = super::probe::tag_filters(&machine, test.tags.iter(), &drivers);

    let scratch = tempfile::tempdir().context("cannot make a scratch folder").blame(Code::Machine)?;
    let setup = Setup {
        generated: root.clone(),
        root,
        scratch: scratch.path().to_owned(),
        test_args: args.args.clone(),
        stream: true,
        under_bazel: true,
        ..Setup::default()
    };
    let options = Options { setup, jobs: Some(1), logs: scratch.path().join("logs"), ..Options::default() };
    let action =
        Action { label: label.clone(), inputs: Vec::new(), after: Vec::new(), work: Work::Test(test) };
    let plan =
        Plan { setting: Setting { drivers, ..Setting::default() }, actions: vec![action], ..Plan::default() };
    let run = Run {
        plan: &plan,
        prober: &prober,
        machine: &machine,
        options: &options,
        history: &History::default(),
    };
    let mut terminal = Terminal::for_step(TestOutput::Streamed);
    let record = run::execute(&run, &[0], &mut |event| terminal.show(event)).blame(Code::Machine)?;
    match code_of(&record) {
        // A shard can be empty while the test as a whole has run.
        Code::Skipped if is_empty_shard(&record) => Ok(Code::Success),
        Code::Skipped => {
            let cure = if filters.ends_with('=') { format!("-- -{label}") } else { filters };
            print(|out| {
                writeln!(
                    out,
                    "Bazel has no skip, and a test that did not run must not pass. To leave it out: {cure}"
                )
            })?;
            Ok(Code::NothingRan)
        }
        code => Ok(code),
    }
}

/// The first shard gets the first case, so if there is any, it speaks for the test.
fn is_empty_shard(record: &Record) -> bool {
    let started = record.outcomes.iter().any(|outcome| !outcome.attempts.is_empty());
    started && std::env::var("TEST_SHARD_INDEX").is_ok_and(|index| index != "0")
}
