//! The command line: one file for each command.

mod accept;
mod audit;
mod bundle;
mod changed;
mod chore;
mod clean;
mod complete;
mod devices;
mod discover;
mod emit;
mod exec;
mod explain;
mod flags;
mod fleet;
mod init;
mod list;
mod loading;
mod man;
mod narrow;
mod paths;
mod probe;
mod report;
mod report_files;
mod run;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};

use crate::device::Driver;
use crate::event::Code;
use crate::process::{self, Halt};

/// Runs one test suite on every backend and device that a machine really has.
#[derive(Parser)]
#[command(version, args_override_self = true, max_term_width = 110)]
struct Cli {
    /// Change to this folder first
    #[arg(short = 'C', value_name = "DIR", global = true)]
    folder: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run tests on the devices that are here
    Run(Box<run::Args>),
    /// List the tests that `run` would select
    List(list::Args),
    /// Show the devices, and which driver tags can run
    Probe(probe::Args),
    /// Write the tests for ninja, CTest or Bazel, or as a plan
    Emit(emit::Args),
    /// Say where a test is declared, what it needs, and how to run it
    Explain(explain::Args),
    /// Merge results, find what ran nowhere, and write reports
    Report(report::Args),
    /// Find the tests that no lane can run, and the entries that match nothing
    Audit(audit::Args),
    /// Write a program's cases to a list that a suite can use as an axis
    Discover(discover::Args),
    /// Update the expectations file from the results of a run
    Accept(accept::Args),
    /// Write a movable folder that runs the tests with no source tree
    Bundle(bundle::Args),
    /// Make a small workspace that runs
    Init(init::Args),
    /// Remove rulegen-out, with its logs, emitted files and cache
    Clean(clean::Args),
    /// Print a script that completes commands, flags and labels
    Completions { shell: complete::Shell },
    /// Print the man page
    Man,
    #[command(hide = true)]
    Complete {
        #[arg(last = true, required = true)]
        words: Vec<std::ffi::OsString>,
    },
    /// Run one action; emitted files call this
    Exec(exec::Args),
    #[command(name = crate::exec::WORKER_COMMAND, hide = true)]
    Worker { zygote: Vec<i32> },

    #[command(name = crate::judge::EXAMINE_COMMAND, hide = true)]
    Examine { dossier: String },
    #[command(name = crate::probe::CHILD_COMMAND, hide = true)]
    AskDriver {
        driver: String,
        #[arg(long)]
        check: Option<String>,
    },
}

/// An error, and whose fault it is. Unless it says otherwise, that is the definitions'.
struct Failure {
    code: Code,
    error: anyhow::Error,
}

type Result<T = Code> = std::result::Result<T, Failure>;

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Failure {
        Failure { code: Code::Definitions, error: error.into() }
    }
}

trait Blame<T> {
    fn blame(self, code: Code) -> Result<T>;
}

impl<T, E: Into<anyhow::Error>> Blame<T> for std::result::Result<T, E> {
    fn blame(self, code: Code) -> Result<T> {
        self.map_err(|error| Failure { code, error: error.into() })
    }
}

fn fail<T>(code: Code, message: impl std::fmt::Display) -> Result<T> {
    Err(Failure { code, error: anyhow::anyhow!("{message}") })
}

pub fn main() -> ExitCode {
    process::reset_inherited_signals();
    let cli = Cli::parse();
    let outcome = match &cli.command {
        // These evaluate no Starlark, and start often.
        Command::Exec(_) | Command::Worker { .. } | Command::AskDriver { .. } => dispatch(cli),
        _ => supervised(cli),
    };
    let code = outcome.unwrap_or_else(|Failure { code, error }| {
        // It may quote a user's text of any length.
        let shorten = |line| console::truncate_str(line, 2_000, "...");
        let message = format!("{error:#}");
        let message = message.lines().map(shorten).collect::<Vec<_>>().join("\n");
        let _ = writeln!(io::stderr(), "{} {message}", console::style("error:").for_stderr().red().bold());
        code
    });
    ExitCode::from(code as u8)
}

fn supervised(cli: Cli) -> Result {
    let obituary = if let Command::Run(args) = &cli.command { Some(args.obituary()) } else { None };
    let blame =
        if matches!(cli.command, Command::Examine { .. }) { Code::CannotCheck } else { Code::Definitions };
    process::supervise(|| dispatch(cli)).unwrap_or_else(|halt| {
        let halted = match halt {
            // The run that has stopped a check says why.
            Halt::Interrupted if blame == Code::CannotCheck => Ok(Code::Interrupted),
            Halt::Interrupted => fail(Code::Interrupted, "interrupted"),
            Halt::Excess(message) => fail(blame, message),
            Halt::NoThread(error) => Err(error).context("cannot start").blame(Code::Machine),
        };
        halted.inspect_err(|failure| obituary.iter().for_each(|write| write(failure)))
    })
}

fn dispatch(cli: Cli) -> Result {
    if let Some(folder) = &cli.folder {
        let changed = std::env::set_current_dir(folder);
        changed.with_context(|| format!("cannot change to {}", folder.display())).blame(Code::Usage)?;
    }
    match cli.command {
        Command::Run(args) => run::run(*args),
        Command::List(args) => list::list(args),
        Command::Probe(args) => probe::probe(args),
        Command::Emit(args) => emit::emit(args),
        Command::Explain(args) => explain::explain(args),
        Command::Report(args) => report::report(args),
        Command::Audit(args) => audit::audit(args),
        Command::Clean(args) => clean::clean(args),
        Command::Completions { shell } => complete::script(shell),
        Command::Man => man::man(),
        Command::Complete { words } => complete::complete(words),
        Command::Discover(args) => discover::discover(args),
        Command::Accept(args) => accept::accept(args),
        Command::Bundle(args) => bundle::bundle(args),
        Command::Examine { dossier } => examine(&dossier),
        Command::Init(args) => init::init(args),
        Command::Exec(args) => exec::exec(args),
        Command::Worker { zygote } => {
            crate::exec::serve(&zygote).blame(Code::Machine).map(|()| Code::Success)
        }
        Command::AskDriver { driver, check } => crate::probe::answer(&Driver::new(&driver), check.as_deref()),
    }
}

fn examine(dossier: &str) -> Result {
    let objections =
        serde_json::from_str::<crate::judge::Dossier>(dossier)?.objections().blame(Code::CannotCheck)?;
    print(|out| objections.iter().try_for_each(|objection| writeln!(out, "{objection}")))?;
    Ok(if objections.is_empty() { Code::Success } else { Code::TestsFailed })
}

/// Writes to standard output. A reader that has had enough is not a failure.
fn print(write: impl FnOnce(&mut io::BufWriter<io::StdoutLock>) -> io::Result<()>) -> Result<()> {
    let mut out = io::BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output").blame(Code::Machine),
    }
}
