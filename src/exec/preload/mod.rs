//! The run's end of a Python interpreter that has imported some modules, and starts workers.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::Result;
use rustix::process::Pid;
use serde_json::json;

use super::{Setup, THREADS, python};
use crate::event::Ending;
use crate::filters;
use crate::plan::{ProgramKind, Test, Text};
use crate::process::{self, Exit};
use crate::spec::Conduct;

/// The server's modules, each after those that it imports.
const SOURCES: [(&str, &str); 7] = [
    ("rulegen_runtimes", include_str!("rulegen_runtimes.py")),
    ("rulegen_record", include_str!("rulegen_record.py")),
    ("rulegen_sources", include_str!("rulegen_sources.py")),
    ("rulegen_watch", include_str!("rulegen_watch.py")),
    ("rulegen_imports", include_str!("rulegen_imports.py")),
    ("rulegen_interpreter", include_str!("rulegen_interpreter.py")),
    ("rulegen_forks", include_str!("rulegen_forks.py")),
];
const SCRIPT: &str = "import json, sys
settings = json.loads(sys.argv[1])
for name, source in settings['sources']:
    module = sys.modules[name] = type(sys)(name)
    exec(compile(source, f'<{name}>', 'exec'), vars(module))
module.main(settings)";

/// All that an import can depend on. Tests for which it is the same share a server.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Preload {
    modules: Vec<String>,
    env: BTreeMap<String, String>,
    /// The test's module path among the sources, if one of the modules is there.
    folders: Vec<PathBuf>,
    /// Whether the test's log is checked, which would lack what the imports print.
    checks_log: bool,
}

/// The file in which a fork says why it cannot stand for a new process.
pub const NEEDS_NEW_PROCESS: &str = "needs-new-process";

/// Why a fork's ending does not count, if it does not. The fork has written that into `notes`.
pub fn reason_for_new_process(notes: &Path, ending: &Ending) -> Option<String> {
    let has_ended = matches!(ending.exit, Ok(Exit::Code(_) | Exit::Signal(_)));
    fs::read_to_string(notes.join(NEEDS_NEW_PROCESS)).ok().filter(|_| has_ended)
}

impl Preload {
    /// `None` if the test has to start as any other.
    pub fn of(test: &Test, checks_log: bool, setup: &Setup) -> Option<Preload> {
        let is_python = matches!(test.program.kind, ProgramKind::Python | ProgramKind::Pytest);
        let is_wrapped = test.wrapper.is_some() || setup.run_under.is_some();
        if test.preload.is_empty() || !is_python || is_wrapped || !test.hermetic {
            return None;
        }
        let threads = Conduct::of(&test.tags).ok()?.cpus.map(|cpus| (THREADS.to_owned(), cpus.to_string()));
        let inherited =
            test.env_inherit.iter().filter_map(|name| Some((name.to_string(), std::env::var(&**name).ok()?)));
        let mut env: BTreeMap<String, String> =
            threads.into_iter().chain(inherited).chain(setup.test_env.iter().cloned()).collect();
        for (name, value) in test.env.iter() {
            match value {
                Text::Plain(value) => drop(env.insert(name.clone(), value.clone())),
                // The interpreter and the loader read these only when they start.
                _ if name.starts_with("PYTHON") || name.starts_with("LD_") => return None,
                _ => {}
            }
        }
        let folders: Vec<PathBuf> =
            python::folders(&test.program).map(|folder| setup.origins.source(&setup.root, folder)).collect();
        let is_a_source = |module: &str| {
            let top = module.split('.').next().unwrap_or(module);
            let is_in = |folder: &PathBuf| {
                folder.join(format!("{top}.py")).exists()
                    || folder.join(top).join("__init__.py").exists()
                    || (top != module && folder.join(top).is_dir())
            };
            folders.iter().any(is_in)
        };
        let has_sources = test.preload.iter().any(|module| is_a_source(module));
        let of_runner = (test.program.kind == ProgramKind::Pytest).then_some("pytest");
        let modules =
            test.preload.iter().map(|module| &**module).chain(of_runner).map(str::to_owned).collect();
        Some(Preload { modules, env, folders: if has_sources { folders } else { Vec::new() }, checks_log })
    }
}

pub struct Server {
    child: Child,
    control: UnixStream,
    /// What the imports print, and why they were refused, if they were.
    log: PathBuf,
    refusal: PathBuf,
}

impl Server {
    /// It writes to `stem` with two endings. Its imports end after `timeout_s`.
    pub fn start(preload: &Preload, timeout_s: u64, stem: &Path, setup: &Setup) -> Result<Server> {
        let Preload { modules, env, folders, checks_log } = preload;
        fs::create_dir_all(&setup.scratch)?;
        // It is empty, so an import finds nothing by a relative path.
        let home = tempfile::tempdir_in(&setup.scratch)?.keep();
        let [log, refusal] = ["preload.log", "preload.txt"].map(|ending| stem.with_added_extension(ending));
        fs::create_dir_all(log.with_file_name(""))?;
        // The run's own file, even if that has been replaced since.
        let program = format!("/proc/{}/exe", std::process::id());
        let settings = json!({"sources": SOURCES, "modules": modules, "folders": folders, "program": program, "log": log, "refusal": refusal, "timeout_s": timeout_s, "checks_log": checks_log, "log_limit": setup.log_limit()});
        let ((control, theirs), (_, output)) = (UnixStream::pair()?, io::pipe()?);
        let mut command = Command::new(python::interpreter()?);
        filters::apply(&filters::cleaned_environment(), &mut command);
        command.args(["-c", SCRIPT, &settings.to_string()]).env_remove("TMPDIR");
        command.envs(env).envs(python::ALWAYS).current_dir(home);
        let child = command
            .stdin(OwnedFd::from(theirs))
            .stdout(output.try_clone()?)
            .stderr(output)
            .process_group(0)
            .spawn()?;
        Ok(Server { child, control, log, refusal })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Does not wait for the imports. The worker's id comes through the pipe, unless the server ends first.
    pub fn ask_for_worker(&self, socket: UnixStream) -> io::Result<PipeReader> {
        let (pid, for_pid) = io::pipe()?;
        process::send_fds(&self.control, b".", &[socket.as_fd(), for_pid.as_fd(), io::stdout().as_fd()])?;
        Ok(pid)
    }

    /// How its tests end, if it has refused its modules.
    pub fn refusal(&self) -> Option<Ending> {
        let reason = fs::read_to_string(&self.refusal).ok()?;
        Some(Ending { log: Some(self.log.clone()), ..Ending::lost(reason) })
    }

    pub fn kill(&self) {
        let _ = rustix::process::kill_process_group(self.pid(), rustix::process::Signal::KILL);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        let _ = self.child.wait();
    }
}
