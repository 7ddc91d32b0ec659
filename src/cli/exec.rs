//! `rulegen exec`, which ninja, CTest and Bazel call.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::devices::Devices;
use super::flags::enabled_backends;
use super::{Blame, Result, print};
use crate::event::{Code, Fault, Outcome, Record};
use crate::exec::Setup;
use crate::plan::{BazelTest, Plan, Setting, StepsHeader};
use crate::report::{Circumstances, Results, Terminal, TestOutput};
use crate::run::{self, History, Options, Run, Stale, StepRun};
use crate::spec::{Portion, Status};
use crate::suggest;
use crate::{file, git, judge};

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
    let begun = run::begin(path, args.begin);
    let code = if begun.as_ref().is_err_and(|error| error.is::<Stale>()) {
        Code::Definitions
    } else {
        Code::Machine
    };
    let has_begun = begun.blame(code)?;
    let mut run = StepRun::open(path, enabled_backends())?;
    let header = &run.steps.header;
    if let Some(name) = run.backends.iter().find(|name| !header.backends.contains(*name)) {
        return Err(suggest::unknown("backend", name, &header.backends).context("in RULEGEN_BACKENDS"))
            .blame(Code::Usage);
    }
    let mut prober = args.devices.prober(&header.root, &header.setting.drivers)?;
    prober.shared = Some(run.folder.join("probes"));
    let mut terminal = Terminal::for_step(TestOutput::Errors);
    if has_begun {
        terminal.note_dropped_variables(&[]);
    }
    match args.at {
        _ if args.begin => Ok(Code::Success),
        Some(at) if !args.verdict => {
            let record = run.step(at, &prober, &mut |event| terminal.show(event)).blame(Code::Machine)?;
            Ok(if args.record_only && !record.interrupted { Code::Success } else { code_of(&record) })
        }
        at => {
            // Ninja can be asked for several targets, and the file is about all that has run.
            let (part, all) = (at.map(|at| run.collect(Some(at))).transpose()?, run.collect(None)?);
            let record = part.as_ref().unwrap_or(&all);
            let promises = &run.steps.header.setting.promises;
            let machine =
                prober.survey(prober.asked_so_far().into_iter().chain(promises.drivers()).collect());
            let [verdict, of_all] = [record, &all].map(|record| judge::verdict(record, promises, &machine));
            terminal.close(record, &verdict);
            let StepsHeader { setting, root, tests, .. } = &run.steps.header;
            let portion = Portion { shard: setting.shard.clone(), left_out: Vec::new() };
            let about = Circumstances {
                setting,
                promises,
                portion,
                revision: git::revision(root),
                flags: setting.flags.clone(),
            };
            let mut results = Results::new(all, &of_all, &machine.devices, about);
            results.part_of = path.file_name().filter(|_| results.tests.len() < *tests).map(PathBuf::from);
            let json = results.json()?;
            file::replace(&StepRun::results_in(&run.steps.folder), json.as_bytes()).blame(Code::Machine)?;
            run.tidy();
            run.store().iter().for_each(|store| store.trim());
            Ok(verdict.code)
        }
    }
}

fn code_of(record: &Record) -> Code {
    match record.outcomes.iter().find(|outcome| !outcome.helper) {
        _ if record.interrupted => Code::Interrupted,
        Some(Outcome { fault: Some(Fault::Machine), .. }) => Code::Machine,
        Some(Outcome { status: Status::Skipped, .. }) => Code::Skipped,
        Some(outcome) if outcome.status.is_green() => Code::Success,
        _ => Code::TestsFailed,
    }
}

fn under_bazel(args: &Args) -> Result {
    let json = std::env::var(BazelTest::VARIABLE).map_err(anyhow::Error::from);
    let handed = json.and_then(|json| BazelTest::parse(&json));
    let BazelTest { actions, drivers, .. } =
        handed.with_context(|| format!("cannot use {}", BazelTest::VARIABLE))?;
    let plan = Plan { setting: Setting { drivers, ..Setting::default() }, actions, ..Plan::default() };
    let (id, test) = plan.tests().next().with_context(|| format!("{} holds no test", BazelTest::VARIABLE))?;
    let root = std::env::current_dir().blame(Code::Machine)?;
    let prober = args.devices.prober(&root, &plan.setting.drivers)?;
    let machine = prober.survey(plan.drivers_to_probe(test).into_iter().collect());

    let scratch =
        tempfile::tempdir_in(std::env::var_os("TEST_TMPDIR").map_or_else(std::env::temp_dir, PathBuf::from))
            .context("cannot make a scratch folder")
            .blame(Code::Machine)?
            .keep();
    let setup = Setup {
        workspace: root.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        generated: root.clone(),
        root,
        scratch: scratch.clone(),
        test_args: args.args.clone(),
        stream: true,
        under_bazel: true,
        ..Setup::default()
    };
    let options = Options { setup, jobs: Some(1), logs: scratch.join("logs"), ..Options::default() };
    let run = Run {
        plan: &plan,
        prober: &prober,
        machine: &machine,
        options: &options,
        history: &History::default(),
        remote: None,
    };
    let mut terminal = Terminal::for_step(TestOutput::Streamed);
    let record = run::execute(&run, &[id], &mut |event| terminal.show(event)).blame(Code::Machine)?;
    hand_back(&record).context("cannot give the outputs to Bazel").blame(Code::Machine)?;
    crate::exec::remove_scratch(&scratch);
    match code_of(&record) {
        Code::Skipped => {
            let tags = plan.tags_to_avoid(test, &machine);
            let cure = if tags.is_empty() {
                format!("-- -{}", plan.actions[id].label)
            } else {
                super::probe::tag_filters(&tags)
            };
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

/// Moves the test's report and outputs to where Bazel collects them.
fn hand_back(record: &Record) -> std::io::Result<()> {
    let [report, folder] = ["XML_OUTPUT_FILE", "TEST_UNDECLARED_OUTPUTS_DIR"]
        .map(|name| std::env::var_os(name).map(PathBuf::from));
    for attempt in record.tests().flat_map(|test| &test.attempts) {
        if let Some((xml, report)) = attempt.xml.as_ref().zip(report.as_ref()) {
            std::fs::copy(xml, report)?;
        }
        let Some((outputs, folder)) = attempt.outputs.as_ref().zip(folder.as_ref()) else { continue };
        for entry in std::fs::read_dir(outputs)? {
            let name = entry?.file_name();
            crate::file::remove(&folder.join(&name))?;
            std::fs::rename(outputs.join(&name), folder.join(&name))?;
        }
    }
    Ok(())
}
