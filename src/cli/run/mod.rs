//! `rulegen run`

mod chosen;
mod dry;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use regex::Regex;

use super::devices::Devices;
use super::flags::{Require, Select};
use super::fleet::FleetFlags;
use super::report_files::Files;
use super::{Blame, Failure, Result};
use crate::cache::Store;
use crate::device::ByteSize;
use crate::event::Code;
use crate::exec::Setup;
use crate::plan::{Plan, Test};
use crate::process::Signals;
use crate::report::{self, Circumstances, Merge, Results, Terminal, TestOutput};
use crate::run::{self, Failures, History, Options, PerTest, Run, RunFolder};
use crate::spec::Fleet;
use crate::{file, git, judge};
use chosen::{Chosen, from_definitions, from_file, plan_file};
use dry::dry_run;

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
    /// Say what would run on which devices, and run nothing
    #[arg(long, alias = "dry_run", conflicts_with = "Files")]
    dry_run: bool,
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
    #[command(flatten)]
    cache: CacheFlags,
    #[command(flatten)]
    fleet: FleetFlags,
    #[command(flatten)]
    files: Files,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cache")]
struct CacheFlags {
    /// Reuse passes and outputs whose declared inputs, tools and devices are unchanged
    #[arg(long)]
    cache: bool,
    /// Where the cache is kept [default: rulegen-out/cache]
    #[arg(long, value_name = "DIR", requires = "cache")]
    cache_dir: Option<PathBuf>,
    /// The entries that were used longest ago are removed to keep to this [default: 10GiB]
    #[arg(long, value_name = "SIZE", requires = "cache")]
    cache_size: Option<ByteSize>,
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
    /// Stop a test that prints more than this; it is an error [default: 1GiB]
    #[arg(long, value_name = "SIZE")]
    max_log_size: Option<ByteSize>,
}

#[derive(Clone)]
struct Timeouts(Vec<u32>);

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
    args.files.check()?;
    report::hide_values(args.test.variables());
    args.select.read_environment();
    args.select.narrow.test_env = args.test.variables();
    args.select.narrow.beside = args.output_dir.as_deref().map(super::paths::resolve).transpose()?;
    let named = [args.plan.as_deref().map(plan_file), args.devices.path().map(Path::to_owned)];
    args.files.check_inputs(named.into_iter().flatten())?;
    // The other inputs are known only after loading, during which the run can be killed too.
    let replaced = args.files.mark_unfinished(args.select.lane.clone());
    let chosen = match &args.plan {
        Some(path) => from_file(path, &args.select),
        None => from_definitions(&args.select),
    };
    let chosen = chosen.inspect_err(args.obituary())?;
    if let Err(refusal) = args.files.check_inputs(chosen.inputs()) {
        replaced.restore().blame(Code::Machine)?;
        return Err(refusal);
    }
    drop(replaced);
    let mut reported = false;
    run_and_report(&args, chosen, &mut reported).inspect_err(|failure| {
        if !reported {
            args.obituary()(failure);
        }
    })
}

impl Args {
    /// Writes the reports of a run that could not be made, so that an earlier run's do not stand for it.
    pub(super) fn obituary(&self) -> impl Fn(&Failure) + use<> {
        let (files, lane) = (self.files.clone(), self.select.lane.clone());
        move |failure| files.write_failure(failure, lane.clone())
    }
}

impl TestFlags {
    /// What `--test_env` sets. A name alone asks for the caller's value.
    fn variables(&self) -> Vec<(String, String)> {
        let variable = |entry: &String| match entry.split_once('=') {
            Some((name, value)) => Some((name.to_owned(), value.to_owned())),
            None => std::env::var(entry).ok().map(|value| (entry.clone(), value)),
        };
        self.env.iter().filter_map(variable).collect()
    }
}

fn run_and_report(args: &Args, chosen: Chosen, reported: &mut bool) -> Result {
    let Chosen { plan, root, tests, portion, .. } = chosen;
    let setting = &plan.setting;
    let mut promises = args.select.promises(&args.require, &setting.lanes, &setting.drivers)?;
    promises.extend(&setting.promises);
    let prober = args.devices.prober(&root, &setting.drivers)?;
    let drivers_of = |remote: bool| {
        let selected = tests.iter().filter_map(|id| plan.actions[*id].test());
        let with_references = selected.flat_map(|test| {
            test.reference().and_then(|id| plan.actions[id].test()).into_iter().chain([test])
        });
        let there = with_references.filter(|test| (args.fleet.remote.is_some() && !test.local) == remote);
        there.flat_map(|test| plan.drivers_to_probe(test)).collect::<BTreeSet<_>>()
    };
    let fleet = args.fleet.remote.as_ref().map(|_| Fleet::new(&setting.pools, drivers_of(true)));
    let survey = || {
        let promised = promises.drivers().into_iter().filter(|_| fleet.is_none());
        let of_genrules =
            tests.iter().filter_map(|id| plan.actions[*id].test()).flat_map(Test::genrule_drivers);
        let mut machine =
            prober.survey(drivers_of(false).into_iter().chain(of_genrules).chain(promised).collect());
        fleet.iter().for_each(|fleet| fleet.extend(&mut machine));
        machine
    };
    if args.dry_run {
        return dry_run(&plan, &tests, &survey(), &promises, args.run_excluded);
    }
    let output =
        run::make_output_folder(args.select.narrow.beside.as_ref().unwrap_or(&root)).blame(Code::Machine)?;
    let mut folder = RunFolder::new(&output).blame(Code::Machine)?;
    let options = Options { fleet: fleet.clone(), ..options(args, &plan, &root, &output, &folder.path)? };
    let remote = args.fleet.connect(&options.setup)?;
    // Before the tests, since the checkout may move on while they run.
    let revision =
        (!args.files.is_empty()).then(|| setting.revision.clone().or_else(|| git::revision(&root))).flatten();

    let mut terminal = Terminal::new(args.test.output);
    terminal.note_dropped_variables(&options.setup.test_env);
    Signals::interrupts().blame(Code::Machine)?;
    let machine = survey();
    let history = History::read(&output);
    let run = Run {
        plan: &plan,
        prober: &prober,
        machine: &machine,
        options: &options,
        history: &history,
        remote: remote.as_ref(),
    };
    let record = run::execute(&run, &tests, &mut |event| terminal.show(event)).blame(Code::Machine)?;
    folder.note(&record);
    let mut verdict = judge::verdict(&record, &promises, &machine);
    if let Some(loss) = remote.and_then(|remote| remote.loss()).filter(|_| !record.interrupted) {
        verdict.code = Code::Machine;
        verdict.problems.push(loss);
    }
    terminal.close(&record, &verdict);
    history.update(&record);
    options.cache.iter().for_each(Store::trim);
    let remembered = Failures::update(&output, &record);
    if !args.files.is_empty() {
        let about = Circumstances {
            setting,
            promises: &promises,
            portion,
            revision,
            flags: flags_again(args, &plan),
        };
        let results = Results::new(record, &verdict, &machine.devices, about);
        *reported = true;
        args.files.write(&Merge::of_one(&results, verdict.code), &|| results.json())?;
    }
    remembered.blame(Code::Machine)?;
    Ok(verdict.code)
}

/// The flags that change what a test does. A variable's value may be a secret, so only its name is given.
fn flags_again(args: &Args, plan: &Plan) -> Vec<String> {
    let test = &args.test;
    let timeouts = test
        .timeouts
        .iter()
        .map(|Timeouts(seconds)| seconds.iter().map(u32::to_string).collect::<Vec<_>>().join(","));
    let flags = (test.args.iter().map(|arg| ("test_arg", arg.clone())))
        .chain(
            test.env.iter().map(|entry| ("test_env", entry.split('=').next().unwrap_or_default().to_owned())),
        )
        .chain(test.filter.clone().map(|filter| ("test_filter", filter)))
        .chain(test.run_under.clone().map(|command| ("run_under", command)))
        .chain(timeouts.map(|seconds| ("test_timeout", seconds)))
        .chain(args.fleet.flags());
    plan.setting.flags.iter().cloned().chain(flags.map(|(flag, value)| format!("--{flag}={value}"))).collect()
}

fn options(args: &Args, plan: &Plan, root: &Path, output: &Path, folder: &Path) -> Result<Options> {
    let test = &args.test;
    let stream = test.output == TestOutput::Streamed;
    if test.run_under.as_ref().is_some_and(|command| command.starts_with("//")) {
        return Err(anyhow!("--run_under takes a command, not a label")).blame(Code::Usage);
    }
    if args.cache.cache && args.cache.cache_dir.is_none() {
        file::refuse_links(output, "cache")
            .context("--cache-dir puts the cache elsewhere")
            .blame(Code::Machine)?;
    }
    let setup = Setup {
        test_args: test.args.clone(),
        test_env: test.variables(),
        test_filter: test.filter.clone(),
        run_under: test.run_under.clone(),
        stream,
        max_log_size: test.max_log_size.map(|size| size.0),
        ..Setup::new(root, folder, &plan.setting)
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
        cache: args.cache.cache.then(|| Store {
            folder: args.cache.cache_dir.clone().unwrap_or_else(|| output.join("cache")),
            limit: args.cache.cache_size.map_or(Store::DEFAULT_LIMIT, |size| size.0),
        }),
        inherited: test.env.iter().filter(|entry| !entry.contains('=')).map(std::env::var_os).collect(),
        reports: args.files.paths()?,
        fleet: None,
        in_flight: if stream { 1 } else { args.fleet.in_flight.into() },
        preloads: true,
        retired: None,
        reference: None,
    })
}
