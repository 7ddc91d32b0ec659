//! One attempt, in a worker: lay out its files, run it, and keep what it left.

mod genrule;
mod log;
mod scratch;

use std::fs;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use super::command::Commands;
use super::files::{
    Damage, Locator, Sets, USES, all_inputs, bazel_runfiles, names_its_views, work_folder_of,
};
use super::port::Port;
use super::preload::{NEEDS_NEW_PROCESS, reason_for_new_process};
use super::python::PYTEST_PLUGIN;
use super::tmp::tmp_of;
use super::{ActionErrand, Errand, Job, Role, Setup};
use crate::event::{Ending, Interference, Lapse};
use crate::file;
use crate::lease::Occupation;
use crate::plan::{COMPILED, Input, OUTPUTS, ProgramKind, RUNFILES_HOME, Test, Work};
use crate::process::{self, Exit, Supervisor, Zygote};
use log::Log;
pub use log::over_limit;
use scratch::Scratch;

/// A worker's folders, and what it has learnt of the plan.
pub struct Bench {
    commands: Commands,
    supervisor: Supervisor,
    scratch: Scratch,
    /// How many scratch folders it has had to leave.
    scratches_left: u32,
    sets: Sets,
    locator: Locator,
    port: Port,
    spent: bool,
    /// Whether a set-up has left processes running, and the devices that those keep.
    lingering: bool,
    kept: Option<Occupation>,
}

/// What an attempt needs besides its errand.
#[derive(Clone, Copy)]
struct Call<'a> {
    job: &'a Job,
    control: BorrowedFd<'a>,
    devices: &'a Occupation,
    /// Why it must be a new process, if a fork has found that out.
    no_fork: Option<&'a str>,
}

impl Bench {
    pub fn new(setup: Setup, zygote: Option<Zygote>) -> Result<Bench> {
        let mut supervisor = Supervisor::new()?;
        supervisor.zygote = zygote;
        let (scratch, places) = Scratch::new(&setup, 0)?;
        Ok(Bench {
            commands: Commands::new(setup, places, &scratch.path),
            supervisor,
            scratch,
            scratches_left: 0,
            sets: Sets::default(),
            locator: Locator::default(),
            port: Port::default(),
            spent: false,
            lingering: false,
            kept: None,
        })
    }

    /// Whether this worker should do no more: it was told to stop, is stuck with a process, or has lost its zygote.
    pub fn is_spent(&self) -> bool {
        self.spent
    }

    pub fn attempt(&mut self, mut job: Job, control: BorrowedFd) -> Ending {
        if let Errand::Action(errand) = &mut job.errand {
            self.sets.extend(errand.sets.drain());
        }
        self.occupy_and_attempt(&job, control).unwrap_or_else(|error| Ending::lost(format!("{error:#}")))
    }

    fn occupy_and_attempt(&mut self, job: &Job, control: BorrowedFd) -> Result<Ending> {
        let Some(devices) = job.leases.occupy(|| self.supervisor.is_told_to_stop(control))? else {
            self.spent = true;
            return Ok(Ending { exit: Ok(Exit::Cancelled), is_last: true, ..Ending::lost(String::new()) });
        };
        let call = Call { job, control, devices: &devices, no_fork: None };
        let ending = match &job.errand {
            Errand::Command(argv) => {
                let mut command = Command::new(&argv[0]);
                command.args(&argv[1..]).current_dir(&self.commands.setup.root);
                self.run(command, &call).with_context(|| format!("cannot start {}", argv[0]))
            }
            Errand::Action(errand) => self.action(errand, &call),
        };
        self.kept = self.lingering.then_some(devices);
        ending
    }

    fn action(&mut self, given: &ActionErrand, call: &Call) -> Result<Ending> {
        let errand = &self.prepare(given.clone())?;
        let mut ending = match &errand.action.work {
            Work::Test(test) => self.test(errand, test, call),
            Work::Genrule(genrule) => self.genrule(errand, genrule, call),
            Work::Fixture(_) => bail!("a fixture comes as its set-up or its teardown"),
        }?;
        let may_fork = self.supervisor.zygote.is_some() && call.no_fork.is_none() && !self.spent;
        let no_fork = may_fork.then(|| reason_for_new_process(&self.scratch.notes.path, &ending)).flatten();
        match self.scratch.inspect() {
            // It has the checkout to write in. A test that uses that file later is still stopped.
            Some(Damage::Original(_)) if errand.action.test().is_some_and(|test| !test.hermetic) => {}
            Some(damage) => {
                ending.exit = Err(damage.to_string());
                ending.interference = Some(match damage {
                    Damage::Original(_) => Interference::ChangedOriginal,
                    Damage::SharedCopy(_) => Interference::ChangedSharedCopy,
                });
                return Ok(ending);
            }
            None => {}
        }
        if let Some(reason) = &no_fork {
            [ending.log, ending.xml, ending.outputs]
                .iter()
                .flatten()
                .try_for_each(|kept| file::remove(kept))?;
            return self.action(given, &Call { no_fork: Some(reason), ..*call });
        } else if let Some(folder) =
            errand.fixture.as_ref().filter(|folder| errand.role == Role::SetUp && names_its_views(folder))
        {
            // Nothing would notice a write to a shared copy there.
            self.scratch.detach(&folder.join(USES), None)?;
        }
        Ok(ending)
    }

    /// Makes the worker's folders ready, and fills in the paths that only the worker knows.
    fn prepare(&mut self, mut errand: ActionErrand) -> Result<ActionErrand> {
        self.commands.in_checkout = None;
        // A server is still using the files that its set-up had.
        if !self.lingering {
            self.lay_out(&errand)?;
        }
        let set_up = errand.fixture.as_deref().filter(|_| errand.role == Role::SetUp);
        for (fixture, view) in self.scratch.views.show(&errand.shared_fixtures, set_up, !errand.own_copies)? {
            errand.replace_path(&fixture, &view);
        }
        let commands = &mut self.commands;
        commands.places.tmp = match &errand.fixture {
            Some(folder) => tmp_of(&work_folder_of(folder))?,
            None => self.scratch.tmp.path.clone(),
        };
        commands.port = errand.action.test().and_then(|_| self.port.free());
        if errand.action.test().is_some_and(|test| !test.hermetic) {
            ensure!(
                !commands.setup.under_bazel,
                "hermetic = False needs the checkout, which Bazel does not give a test"
            );
            let sources = all_inputs(&errand.action.inputs, &self.sets)?.into_iter();
            let sources = sources.filter(|input| matches!(input, Input::Source(_)));
            commands.in_checkout = Some(sources.map(|input| input.path().to_owned()).collect());
            errand
                .variables
                .insert(RUNFILES_HOME.into(), commands.places.home.to_string_lossy().into_owned());
        }
        errand
            .variables
            .entry(OUTPUTS.into())
            .or_insert_with(|| commands.places.outputs.to_string_lossy().into_owned());
        Ok(errand)
    }

    fn lay_out(&mut self, errand: &ActionErrand) -> Result<()> {
        let mut has_moved = false;
        loop {
            let inputs = &errand.action.inputs;
            let mut files = self.locator.files(inputs, &self.sets, &mut self.commands)?;
            let setup = &self.commands.setup;
            if setup.under_bazel {
                files.push((0, bazel_runfiles(&setup.root)?));
            } else if errand.action.genrule().is_some() {
                files.extend(Locator::in_bin_dir(inputs, &self.sets, setup)?);
            }
            let prepared = self.scratch.prepare(&files, !errand.own_copies);
            if prepared.is_ok() || std::mem::replace(&mut has_moved, true) {
                return prepared;
            }
            // An earlier test may have left what cannot be removed, such as a mount point.
            self.scratches_left += 1;
            let (scratch, places) = Scratch::new(setup, self.scratches_left)?;
            self.commands = Commands::new(setup.clone(), places, &scratch.path);
            (self.scratch, self.locator) = (scratch, Locator::default());
        }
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
        compiled.and_then(Path::parent).map(fs::create_dir_all).transpose()?;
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
        match (errand.role, &errand.fixture, compiled) {
            (Role::Test, ..) => {
                let touched = [&self.scratch.notes, &self.scratch.outputs].map(|folder| !folder.is_intact());
                if touched[1] {
                    self.scratch.detach(&self.scratch.outputs.path, None)?;
                }
                self.commands.places.collect(errand, &call.job.stem, touched, &mut ending)?;
            }
            // A server's folder is in use, and its worker's files stay as long as it does.
            (Role::SetUp, Some(folder), _) if !self.lingering => {
                self.scratch.detach(&folder.join("out"), Some(&folder.join(USES)))?
            }
            (Role::Compile { makes }, _, Some(compiled)) => {
                self.scratch.detach(&compiled.with_file_name(""), None)?;
                ending.lapse =
                    (makes && !compiled.exists()).then(|| Lapse::MissingOutput("$(COMPILED)".into()));
            }
            _ => {}
        }
        Ok(ending)
    }

    /// An `io::Error` means that the command did not start.
    fn run(&mut self, mut command: Command, call: &Call) -> Result<Ending> {
        let Call { job, control, devices, no_fork } = *call;
        command.envs(&job.pinning);
        if !devices.files().is_empty() {
            process::die_with_parent(&mut command);
        }
        let start = Instant::now();
        let has_zygote = self.supervisor.zygote.is_some();
        // The loader takes its folders only when a program starts.
        let may_fork = has_zygote && self.commands.libraries.is_empty() && no_fork.is_none();
        let note = || self.scratch.notes.path.join(NEEDS_NEW_PROCESS);
        let forked = may_fork.then(|| self.supervisor.fork(&command, devices.files(), &note())).flatten();
        let mut running = forked.map_or_else(|| self.supervisor.start(command), Ok)?;
        running.may_linger = matches!(&job.errand, Errand::Action(errand) if errand.role == Role::SetUp);
        let setup = &self.commands.setup;
        let stream = setup.stream && matches!(job.errand, Errand::Action(_));
        let mut log = Log::new(job.stem.with_added_extension("log"), setup.log_limit());
        let mut take = |bytes: &[u8]| {
            let kept = log.write(bytes);
            if stream {
                process::print(kept, Some(control));
            }
            !log.is_over_limit()
        };
        no_fork.map(|reason| take(format!("rulegen: preload is not used, since {reason}\n").as_bytes()));
        let exit = self.supervisor.finish(&mut running, job.timeout, control, &mut take);
        self.spent = matches!(exit, Exit::Cancelled | Exit::Unkillable)
            || has_zygote != self.supervisor.zygote.is_some();
        self.lingering = running.may_linger && exit == Exit::Code(0) && !process::children().is_empty();
        running.output.filter(|_| self.lingering).map(|output| log.follow(output)).transpose()?;
        Ok(Ending {
            exit: log.failure().filter(|_| exit != Exit::Unkillable).map_or(Ok(exit), Err),
            duration_s: start.elapsed().as_secs_f64(),
            log: log.into_path(),
            server: self.lingering.then(|| rustix::process::getpid().as_raw_pid()),
            is_last: self.spent,
            ..Ending::lost(String::new())
        })
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        process::kill_children(&[]);
    }
}
