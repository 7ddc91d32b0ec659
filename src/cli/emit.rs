//! `rulegen emit`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::devices::Devices;
use super::flags::{Require, Select};
use super::paths::{check_folder, relative, resolve};
use super::{Blame, Result, fail, print};
use crate::device::Decision;
use crate::emit::{self, Destination, Emission, NINJA_FILE, PLAN_FILE, Templates, WRAPPER_FOLDER};
use crate::event::Code;

use crate::label::Pattern;
use crate::load::{OUTPUT_FOLDER, Options, Selection, Workspace};
use crate::report::counted;
use crate::spec::{Filter, words};
use crate::{file, run};

/// The times of files come from a coarse clock.
const FILE_CLOCK_LAG: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Args {
    /// What to write
    #[arg(long, value_enum)]
    format: Format,
    /// The folder to write into [default: rulegen-out/FORMAT]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// For `build`: write a BUILD.bazel beside each BUILD.rulegen of the workspace
    #[arg(long, conflicts_with_all = ["out", "only_runnable"])]
    in_place: bool,
    /// Write nothing, and fail if what was emitted is stale
    #[arg(long)]
    check: bool,
    /// For `ninja` and `ctest`: rerun only what did not pass, or whose inputs or devices changed
    #[arg(long)]
    cache: bool,
    /// Probe now, and leave out the tests whose devices are absent
    #[arg(long)]
    only_runnable: bool,
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    devices: Devices,
    #[command(flatten)]
    require: Require,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// Macro-free BUILD files for Bazel
    Build,
    Ninja,
    Ctest,
    /// JSON for `rulegen run --plan`
    Plan,
}

impl Format {
    fn name(self) -> &'static str {
        ["build", "ninja", "ctest", "plan"][self as usize]
    }
}

pub fn emit(args: Args) -> Result {
    check_flags(&args)?;
    let began = SystemTime::now() - FILE_CLOCK_LAG;
    let options =
        Options { for_bazel: args.format == Format::Build, in_place: args.in_place, ..Options::default() };
    let workspace = args.select.workspace_with(options)?;
    let (layout, settings) = (&workspace.layout, &workspace.settings);
    let promises = args.select.promises(&args.require, &settings.lanes, &settings.drivers)?;
    if args.format == Format::Build && (!promises.required.is_empty() || !promises.offered.is_empty()) {
        return fail(
            Code::Usage,
            "BUILD files cannot carry a promise; under Bazel, a test whose device is absent fails anyway",
        );
    }
    let mut selection = select(&args, &workspace)?;
    let mut plan = args.select.lower(&workspace, &selection)?;
    plan.setting.promises = promises;
    if plan.tests().next().is_none() && !args.in_place {
        return fail(Code::NothingRan, "no test was selected, so nothing was emitted");
    }

    let default = layout.root.join(OUTPUT_FOLDER).join(args.format.name());
    if args.out.is_none() && !args.in_place {
        file::refuse_links(&layout.root.join(OUTPUT_FOLDER), args.format.name())?;
    }
    let folder =
        if args.in_place { layout.root.clone() } else { resolve(args.out.as_ref().unwrap_or(&default))? };
    if !args.in_place {
        check_folder(&folder, &workspace.layout.root)?;
    }
    let emission = Emission {
        plan: &plan,
        templates: &Templates::of(layout)?,
        root: relative(&layout.root, &folder)?,
        cache: args.cache,
    };
    if args.format != Format::Build {
        // The text then needs less fresh memory.
        std::mem::take(&mut selection.graph).free();
    }
    let files = match args.format {
        Format::Build => emit::bazel(&emission, &workspace, &mut selection)?,
        Format::Ninja => {
            emit::ninja(&emission, &own_arguments(&args, &workspace, &folder)?, &layout.consulted())?
        }
        Format::Ctest => emit::ctest(&emission, &own_arguments(&args, &workspace, &folder)?)?,
        Format::Plan => emit::plan_file(&emission)?,
    };
    let records = if args.in_place { WRAPPER_FOLDER } else { "" }.to_owned();
    let destination = Destination { folder, records, format: args.format.name() };
    let changes = destination.compare(files)?;
    if args.check {
        let stale: Vec<String> =
            changes.paths().take(10).map(|path| format!("\n  {}", path.display())).collect();
        if !stale.is_empty() {
            return fail(
                Code::Definitions,
                format!("stale or missing; emit again without --check:{}", stale.concat()),
            );
        }
        return print(|out| writeln!(out, "{} is up to date.", destination.folder.display()))
            .map(|()| Code::Success);
    }
    if destination.folder.starts_with(layout.root.join(OUTPUT_FOLDER)) {
        run::make_output_folder(&layout.root).blame(Code::Machine)?;
    }
    let manifest = changes.paths().find(|path| args.format == Format::Ninja && path.ends_with(NINJA_FILE));
    changes.apply().blame(Code::Machine)?;
    // ninja emits again only for a newer definition, and one may have changed since it was read.
    manifest.map(|path| std::fs::File::open(path)?.set_modified(began)).transpose().blame(Code::Machine)?;
    let (tests, next) = (plan.tests().count(), next_command(&args, &workspace, &destination.folder)?);
    print(|out| writeln!(out, "Emitted {}. To run:\n  {next}", counted(tests, "test")))?;
    // The process is about to end, which frees these faster.
    std::mem::forget((selection, plan));
    Ok(Code::Success)
}

fn check_flags(args: &Args) -> Result<()> {
    if args.in_place && (args.format != Format::Build || args.select.has_filters()) {
        return fail(
            Code::Usage,
            "--in-place writes all of the workspace's BUILD files, so it needs --format build and no filter",
        );
    } else if args.cache && matches!(args.format, Format::Build | Format::Plan) {
        return fail(Code::Usage, "--cache is for --format ninja and --format ctest");
    }
    Ok(())
}

/// Bazel does its own selecting, so it gets `manual` tests and other rules too.
fn select(args: &Args, workspace: &Workspace) -> Result<Selection> {
    let for_bazel = args.format == Format::Build;
    let mut selection = match args.in_place {
        true => workspace.select(&[Pattern::everything()], true, &Filter::default())?,
        false => args.select.apply(workspace, for_bazel)?,
    };
    let Selection { graph, rules, .. } = &mut selection;
    if args.only_runnable {
        let needs = rules.iter().filter_map(|id| graph[*id].needs.as_deref());
        let prober = args.devices.prober(&workspace.layout.root, &workspace.settings.drivers)?;
        let machine = prober.survey(needs.flat_map(|needs| needs.drivers_to_probe()).collect());
        // A broken driver's tests stay in, so that they fail.
        let is_absent = |needs| matches!(machine.decide(needs), Decision::Skip(_));
        rules.retain(|id| !graph[*id].needs.as_deref().is_some_and(is_absent));
    }
    Ok(selection)
}

/// The arguments that emit the same again, from the output folder.
fn own_arguments(args: &Args, workspace: &Workspace, folder: &Path) -> Result<Vec<String>> {
    let root = &workspace.layout.root;
    let mut arguments = vec![
        "-C".to_owned(),
        relative(root, folder)?,
        "emit".into(),
        format!("--format={}", args.format.name()),
    ];
    arguments.push(format!("--out={}", relative(folder, root)?));
    arguments.extend(args.cache.then(|| "--cache".into()));
    if args.only_runnable {
        arguments.push("--only-runnable".into());
        arguments.extend(args.devices.limit.map(|limit| format!("--device-limit={limit}")));
        if let Some(path) = args.devices.path() {
            arguments.push(format!("--devices={}", relative(&resolve(path)?, root)?));
        }
    }
    arguments.extend(
        [args.select.flags(), args.select.loading.flags(root)?, args.require.flags(), vec!["--".into()]]
            .concat(),
    );
    arguments.extend(args.select.patterns_in(workspace)?.iter().map(Pattern::to_string));
    Ok(arguments)
}

/// Its paths are absolute, so that it is right wherever it is typed, also after -C.
fn next_command(args: &Args, workspace: &Workspace, folder: &Path) -> Result<String> {
    let quote = |path: &Path| words::quote(&path.to_string_lossy()).into_owned();
    let own = std::env::current_exe().blame(Code::Machine)?;
    let on_path =
        which::which("rulegen").is_ok_and(|found| found.canonicalize().is_ok_and(|found| found == own));
    let (program, prefix) = match on_path {
        true => ("rulegen".to_owned(), String::new()),
        false => (quote(&own), format!("RULEGEN={} ", quote(&own))),
    };
    let at = quote(folder);
    Ok(match args.format {
        Format::Ninja => format!("{prefix}ninja -C {at}"),
        Format::Ctest => format!("{prefix}ctest --test-dir {at} --output-on-failure"),
        Format::Plan => format!("{program} run --plan {}", quote(&folder.join(PLAN_FILE))),
        Format::Build => {
            let patterns = words::join(args.select.patterns_in(workspace)?.iter().map(Pattern::to_string));
            let filters =
                format!("$({program} -C {} probe --test_tag_filters)", quote(&workspace.layout.root));
            let flags = args.select.loading.flags_for_bazel(&workspace.layout.root)?;
            let flags = words::join(["--build_tests_only".to_owned()].into_iter().chain(flags));
            format!("cd {at} && {prefix}bazel test {flags} \"{filters}\" -- {patterns}")
        }
    })
}
