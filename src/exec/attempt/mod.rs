//! One attempt, in a worker: lay out its files, run it, and keep what it left.

mod genrule;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::command::Commands;
use super::folder::Folder;
use super::inputs::{Locator, Sets};
use super::places::Places;
use super::python::PYTEST_PLUGIN;
use super::tree::Tree;
use super::{ActionErrand, Errand, Job, Role, Setup};
use crate::event::{Ending, Lapse};
use crate::plan::{COMPILED, OUTPUTS, ProgramKind, Test, Work};
use crate::process::{self, Exit, Supervisor, Zygote};
use crate::{file, lease};

/// A worker's folders, and what it has learnt of the plan.
pub struct Bench {
    commands: Commands,
    supervisor: Supervisor,
    scratch: PathBuf,
    tree: Tree,
    tmp: Folder,
    outputs: Folder,
    /// Holds the files by which a test tells how it went.
    notes: Folder,
    sets: Sets,
    locator: Locator,
    spent: bool,
    /// Whether a set-up has left processes running.
    lingering: bool,
}

/// What an attempt needs besides its errand.
struct Call<'a> {
    job: &'a Job,
    control: BorrowedFd<'a>,
}

impl Bench {
    pub fn new(setup: Setup, zygote: Option<Zygote>) -> Result<Bench> {
        let mut supervisor = Supervisor::new()?;
        supervisor.zygote = zygote;
        let scratch = setup.scratch.join(format!("w{}", std::process::id()));
        let mut places = Places::new(&scratch, &scratch, &setup.workspace);
        if setup.under_bazel {
            places.home = setup.root.clone();
        }
        let [tmp, outputs, notes] =
            [&places.tmp, &places.outputs, &places.notes].map(|path| Folder::at(path.clone()));
        Ok(Bench {
            tree: Tree::new(places.runfiles.clone(), &setup.workspace),
            commands: Commands::new(setup, places, &scratch),
            supervisor,
            scratch,
            tmp,
            outputs,
            notes,
            sets: Sets::default(),
            locator: Locator::default(),
            spent: false,
            lingering: false,
        })
    }

    /// Whether this worker should do no more: it was told to stop, is stuck with a process, or has lost its zygote.
    pub fn is_spent(&self) -> bool {
        self.spent
    }

    pub fn attempt(&mut self, mut job: Job, control: BorrowedFd) -> Ending {
        if let Errand::Action(errand) = &mut job.errand {
            self.sets.extend(errand.sets.drain());
            errand
                .variables
                .entry(OUTPUTS.into())
                .or_insert_with(|| self.commands.places.outputs.to_string_lossy().into_owned());
        }
        let call = Call { job: &job, control };
        let ending = match &job.errand {
            Errand::Command(argv) => {
                let mut command = Command::new(&argv[0]);
                command.args(&argv[1..]).current_dir(&self.commands.setup.root);
                self.run(command, &call).with_context(|| format!("cannot start {}", argv[0]))
            }
            Errand::Action(errand) => self.prepare(errand).and_then(|()| match &errand.action.work {
                Work::Test(test) => self.test(errand, test, &call),
                Work::Genrule(genrule) => self.genrule(errand, genrule, &call),
                Work::Fixture(_) => bail!("a fixture comes as its set-up or its teardown"),
            }),
        };
        ending.unwrap_or_else(|error| Ending::lost(format!("{error:#}")))
    }

    fn prepare(&mut self, errand: &ActionErrand) -> Result<()> {
        // A server is still using the files that its set-up had.
        if self.lingering {
            return Ok(());
        }
        for folder in [&self.tmp, &self.outputs, &self.notes].into_iter().filter(|folder| !folder.is_intact())
        {
            if self.scratch.is_symlink() {
                file::remove(&self.scratch)?;
            }
            folder.renew().with_context(|| format!("cannot prepare {}", folder.path.display()))?;
        }
        if self.commands.setup.under_bazel {
            return Ok(());
        }
        self.tree.show(&self.locator.files(&errand.action.inputs, &self.sets, &mut self.commands)?)
    }

    fn test(&mut self, errand: &ActionErrand, test: &Test, call: &Call) -> Result<Ending> {
        if test.program.kind == ProgramKind::Pytest {
            let (name, text) = PYTEST_PLUGIN;
            let plugin = self.commands.plugin.join(name);
            if !plugin.exists() {
                file::replace(&plugin, text.as_bytes())?;
            }
        }
        let compiled = errand.variables.get(COMPILED).map(Path::new);
        compiled.map(make_parent).transpose()?;
        let mut ending = match self.run(self.commands.test(errand, test, false)?, call) {
            // A script with no "#!" line, or one that names a program that is not there.
            Err(error) if error.is::<io::Error>() && test.program.kind == ProgramKind::Executable => {
                let command = self.commands.test(errand, test, true)?;
                let interpreter = command.get_program().to_owned();
                self.run(command, call).with_context(|| format!("{interpreter:?}"))
            }
            ending => ending,
        }
        .with_context(|| {
            format!(
                "cannot start {}",
                if test.program.path.is_empty() { "its program" } else { &test.program.path }
            )
        })?;
        if errand.role != Role::Test {
            let is_missing =
                errand.role == (Role::Compile { makes: true }) && !compiled.is_some_and(Path::exists);
            ending.lapse = is_missing.then(|| Lapse::MissingOutput("$(COMPILED)".into()));
            return Ok(ending);
        }
        let touched = [&self.notes, &self.outputs].map(|folder| !folder.is_intact());
        self.commands.places.collect(errand, &call.job.stem, touched, &mut ending)?;
        Ok(ending)
    }

    /// An `io::Error` means that the command did not start.
    fn run(&mut self, mut command: Command, Call { job, control }: &Call) -> Result<Ending> {
        command.envs(&job.pinning);
        // The test inherits these, so its devices stay taken while any part of it lives.
        let occupied = job.leases.iter().map(|key| lease::occupy(key).map_err(|e| anyhow::anyhow!("{e:#}")));
        let occupied: Vec<File> = occupied.collect::<Result<_>>()?;
        if !occupied.is_empty() {
            process::die_with_parent(&mut command);
        }
        let start = Instant::now();
        // The loader takes its folders only when a program starts.
        let has_zygote = self.supervisor.zygote.is_some();
        let forked =
            self.commands.libraries.is_empty().then(|| self.supervisor.fork(&command, &occupied)).flatten();
        let mut running = forked.map_or_else(|| self.supervisor.start(command), Ok)?;
        running.may_linger = matches!(&job.errand, Errand::Action(errand) if errand.role == Role::SetUp);
        let path = job.stem.with_added_extension("log");
        let stream = self.commands.setup.stream && matches!(job.errand, Errand::Action(_));
        // Most passing tests print nothing, so the log is made at its first byte.
        let mut log: Option<io::Result<File>> = None;
        let exit = self.supervisor.finish(&mut running, job.timeout, *control, &mut |bytes| {
            let file = log.get_or_insert_with(|| make_parent(&path).and_then(|()| File::create(&path)));
            if let Ok(open) = file
                && let Err(error) = open.write_all(bytes)
            {
                *file = Err(error);
            }
            if stream {
                process::print(bytes, Some(*control));
            }
        });
        self.spent = matches!(exit, Exit::Cancelled | Exit::Unkillable)
            || has_zygote != self.supervisor.zygote.is_some();
        self.lingering = running.may_linger && exit == Exit::Code(0) && !process::children().is_empty();
        if let Some(mut output) = running.output.filter(|_| self.lingering) {
            // A server would stall on a full pipe, and die of a closed one.
            make_parent(&path)?;
            let mut log = fs::OpenOptions::new().create(true).append(true).open(&path)?;
            rustix::io::ioctl_fionbio(&output, false)?;
            std::thread::spawn(move || io::copy(&mut output, &mut log));
        }
        let server = self.lingering.then(|| rustix::process::getpid().as_raw_pid());
        let exit = match &log {
            Some(Err(error)) => Err(format!("cannot write its log {}: {error}", path.display())),
            _ => Ok(exit),
        };
        let duration_s = start.elapsed().as_secs_f64();
        Ok(Ending {
            exit,
            duration_s,
            log: log.map(|_| path),
            xml: None,
            outputs: None,
            lapse: None,
            server,
            is_last: self.spent,
            remote: None,
        })
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        process::kill_children(&[]);
        let _ = file::remove(&self.scratch);
    }
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}
