//! `rulegen run`

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use regex::Regex;

use super::flags::{Devices, Require, Select};
use super::{Blame, Result, fail};
use crate::emit::PLAN_FILE;
use crate::event::Code;
use crate::exec::Setup;
use crate::plan::{ActionId, Plan};
use crate::process::Signals;
use crate::report::{Results, Terminal, TestOutput};
use crate::run::{self, History, Options, PerTest, Run, RunFolder};
use crate::{judge, suggest};

#[derive(clap::Args)]
pub struct Args {
    /// Tests at a time [default: the number of cores, and at least one more than that of devices]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Stop at the first test that fails
    #[arg(long)]
    fail_fast: bool,
    /// Also try the excluded tests, and list those that now pass
    #[arg(long)]
    run_excluded: bool,
    /// Make every fixture afresh for each test
    #[arg(long)]
    no_fixture_cache: bool,
    /// Write the results as JSON
    #[arg(long, value_name = "FILE", value_parser = parse_results)]
    results: Option<PathBuf>,
    /// The folder in which to keep rulegen-out [default: the workspace root]
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Run an emitted plan, and read no Starlark
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    devices: Devices,
    #[command(flatten)]
    require: Require,
    /// Let up to N tests share a device
    #[arg(long, value_name = "N", help_heading = "Devices")]
    tests_per_device: Option<NonZeroUsize>,
    #[command(flatten)]
    test: TestFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Tests")]
struct TestFlags {
    /// One more argument for every test
    #[arg(long = "test_arg", alias = "test-arg", value_name = "ARG", allow_hyphen_values = true)]
    args: Vec<String>,
    /// A variable for every test
    #[arg(long = "test_env", alias = "test-env", value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Passed to test frameworks as TESTBRIDGE_TEST_ONLY
    #[arg(long = "test_filter", alias = "test-filter", value_name = "FILTER", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Whose output to show
    #[arg(long = "test_output", alias = "test-output", value_enum, default_value = "errors")]
    output: TestOutput,
    /// Seconds for every test, or four numbers for short, moderate, long and eternal ones
    #[arg(long = "test_timeout", alias = "test-timeout", value_name = "SECONDS", allow_hyphen_values = true, value_parser = parse_timeouts)]
    timeouts: Option<Timeouts>,
    /// Run each test N times; it fails if any run does
    #[arg(long = "runs_per_test", alias = "runs-per-test", value_name = "[REGEX@]N", value_parser = parse_per_test)]
    runs: Vec<PerTest>,
    /// Attempts for a test that fails [default: 3 if it is flaky, else 1]
    #[arg(long = "flaky_test_attempts", alias = "flaky-test-attempts", value_name = "[REGEX@]N", value_parser = parse_per_test)]
    attempts: Vec<PerTest>,
    /// A shell command to put before each test's own
    #[arg(long = "run_under", alias = "run-under", value_name = "COMMAND")]
    run_under: Option<String>,
}

#[derive(Clone)]
struct Timeouts(Vec<u32>);

/// With the file left out, the next word would be taken for it.
fn parse_results(text: &str) -> anyhow::Result<PathBuf> {
    let name = text.rsplit('/').next().unwrap_or_default();
    let is_definition = ["BUILD", "WORKSPACE", "MODULE"]
        .contains(&name.split('.').next().unwrap_or_default())
        && !name.ends_with(".json");
    ensure!(
        !text.starts_with("//") && !text.starts_with(':') && name != "...",
        "that is a pattern, where a file is wanted"
    );
    ensure!(!is_definition && !name.ends_with(".bzl"), "the results would replace a definition");
    Ok(text.into())
}

fn parse_timeouts(text: &str) -> anyhow::Result<Timeouts> {
    // To Bazel, -1 means "as it is".
    let seconds = |part: &str| if part == "-1" { Ok(0) } else { part.parse() };
    let timeouts: Option<Vec<u32>> = text.split(',').map(|part| seconds(part).ok()).collect();
    timeouts
        .filter(|all| [1, 4].contains(&all.len()))
        .map(Timeouts)
        .context("give one whole number of seconds, or four")
}

fn parse_per_test(text: &str) -> anyhow::Result<PerTest> {
    let (labels, count) = text.rsplit_once('@').map_or((None, text), |(labels, count)| (Some(labels), count));
    let count = (count != "default").then(|| count.parse()).transpose()?;
    ensure!(
        count.is_none_or(|count| (1..=1_000_000).contains(&count)),
        "the number must be from 1 to 1000000"
    );
    Ok(PerTest { labels: labels.map(Regex::new).transpose()?, count })
}

pub fn run(mut args: Args) -> Result {
    args.select.read_environment();
    let (plan, root, tests) = match &args.plan {
        Some(path) => from_file(path, &args.select)?,
        None => from_definitions(&args.select)?,
    };
    let setting = &plan.setting;
    let mut promises = args.select.promises(&args.require, &setting.lanes, &setting.drivers)?;
    promises.extend(&setting.promises);
    let prober = args.devices.prober(&root, &setting.drivers)?;
    let beside = args.output_dir.as_deref().map(super::emit::resolve).transpose()?;
    let output = run::make_output_folder(beside.as_ref().unwrap_or(&root)).blame(Code::Machine)?;
    let folder = RunFolder::new(&output).blame(Code::Machine)?;
    let options = options(&args, &plan, root, &folder.path)?;

    let mut terminal = Terminal::new(args.test.output);
    let selected = tests.iter().filter_map(|id| plan.actions[*id].test());
    let mut drivers: BTreeSet<_> = selected.flat_map(|test| plan.drivers_to_probe(test)).collect();
    drivers.extend(promises.drivers());
    Signals::interrupts().blame(Code::Machine)?;
    let machine = prober.survey(drivers);
    let history = History::read(&output);
    let run = Run { plan: &plan, prober: &prober, machine: &machine, options: &options, history: &history };
    let record = run::execute(&run, &tests, &mut |event| terminal.show(event)).blame(Code::Machine)?;
    let verdict = judge::verdict(&record, &promises, &machine);
    terminal.close(&record, &verdict);
    history.update(&record);
    if let Some(path) = &args.results {
        Results::new(record, &verdict, &machine.devices).write(path).blame(Code::Machine)?;
    }
    Ok(verdict.code)
}

fn from_definitions(select: &Select) -> Result<(Plan, PathBuf, Vec<ActionId>)> {
    let workspace = select.workspace()?;
    let plan = select.lower(&workspace, &select.apply(&workspace, false)?)?;
    let tests = plan.tests().map(|(id, _)| id).collect();
    Ok((plan, workspace.layout.root.clone(), tests))
}

fn from_file(path: &Path, select: &Select) -> Result<(Plan, PathBuf, Vec<ActionId>)> {
    if select.loading.has_defines() {
        return fail(
            Code::Usage,
            "a plan has its selects resolved, so --define belongs to the command that makes it",
        );
    }
    let (mut plan, root) = Plan::read(&if path.is_dir() { path.join(PLAN_FILE) } else { path.to_owned() })?;
    select.loading.relocate(&mut plan.setting.origins, &root)?;
    let here = std::env::current_dir().blame(Code::Machine)?;
    let cwd = here.strip_prefix(&root).ok().and_then(Path::to_str).unwrap_or_default();
    let patterns = select.patterns(cwd, std::slice::from_ref(&plan.setting.workspace), |folder| {
        plan.actions.iter().any(|action| action.label.package() == folder)
    })?;
    let backends = plan.backends();
    select
        .check_backends(backends.iter().copied(), |name| Err(suggest::unknown("backend", name, &backends)))?;
    let tests = plan.select(&patterns, &select.filter(&plan.setting.lanes)?)?;
    Ok((plan, root, tests))
}

fn options(args: &Args, plan: &Plan, root: PathBuf, folder: &Path) -> Result<Options> {
    let test = &args.test;
    let stream = test.output == TestOutput::Streamed;
    // A name alone asks Bazel to pass the caller's value on, which rulegen does anyway.
    let assignments = test.env.iter().filter_map(|entry| entry.split_once('='));
    let test_env: Vec<_> = assignments.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    if test.run_under.as_ref().is_some_and(|command| command.starts_with("//")) {
        return Err(anyhow!("--run_under takes a command, not a label")).blame(Code::Usage);
    }
    let setup = Setup {
        test_args: test.args.clone(),
        test_env,
        test_filter: test.filter.clone(),
        run_under: test.run_under.clone(),
        stream,
        ..Setup::new(&root, folder, &plan.setting)
    };
    Ok(Options {
        setup,
        jobs: if stream { Some(1) } else { args.jobs.map(usize::from) },
        fail_fast: args.fail_fast,
        run_excluded: args.run_excluded,
        no_fixture_cache: args.no_fixture_cache,
        tests_per_device: args.tests_per_device.map(usize::from),
        timeouts_s: test.timeouts.clone().map(|timeouts| timeouts.0).unwrap_or_default(),
        runs: test.runs.clone(),
        attempts: test.attempts.clone(),
        logs: folder.join("logs"),
        retired: None,
        reference: None,
    })
}
