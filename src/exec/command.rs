//! Builds the command line and the environment of a program or a test.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use rustc_hash::FxHashSet;

use super::files::Content;
use super::places::{Places, REMOTE_PYTHON, REMOTE_ROOT, REMOTE_TMP, shell_word};
use super::{ActionErrand, RESULT, Role, Setup, python};
use crate::file;
use crate::filters::{self, Cleaned};
use crate::plan::{BazelTest, Genrule, OUTPUTS, Program, ProgramKind, Test};
use crate::spec::Conduct;

/// A run around this one may have set these. They are about that run's test.
const NOT_INHERITED: [&str; 4] =
    ["RUNFILES_MANIFEST_FILE", "RUNFILES_MANIFEST_ONLY", "TEST_RANDOM_SEED", "TEST_RUN_NUMBER"];

pub const THREADS: &str = "OMP_NUM_THREADS";

pub struct Commands {
    pub setup: Setup,
    pub places: Places,
    /// The folder that holds the pytest plugin.
    pub plugin: PathBuf,
    pub python: OnceCell<Result<PathBuf, String>>,
    /// The folders of the shared libraries that come with the current action's prebuilt files.
    pub libraries: Vec<PathBuf>,
    /// Only for a remote worker, whose tree is not here: where the action's programs lie.
    pub origins: Option<BTreeMap<String, PathBuf>>,
    /// A free port for the current action.
    pub port: Option<u16>,
    /// Only if the current action is not hermetic: the sources that it declares.
    pub in_checkout: Option<FxHashSet<String>>,
    /// The caller's variables that actions do not inherit as they are.
    cleaned: BTreeMap<String, Cleaned>,
}

impl Commands {
    pub fn new(setup: Setup, places: Places, scratch: &Path) -> Commands {
        Commands {
            // Bazel passes on only what it was told to.
            cleaned: if setup.under_bazel { BTreeMap::new() } else { filters::cleaned_environment() },
            port: None,
            in_checkout: None,
            setup,
            places,
            plugin: scratch.join("plugin"),
            python: OnceCell::new(),
            libraries: Vec::new(),
            origins: None,
        }
    }

    /// Its commands hold nothing of this machine: no path, no program and no inherited variable.
    pub fn remote(setup: Setup) -> Commands {
        let root = Path::new(REMOTE_ROOT);
        let places =
            Places { tmp: REMOTE_TMP.into(), ..Places::new(root, &root.join(RESULT), &setup.workspace) };
        let (python, origins) = (OnceCell::from(Ok(REMOTE_PYTHON.into())), Some(BTreeMap::new()));
        Commands { python, origins, cleaned: BTreeMap::new(), ..Commands::new(setup, places, root) }
    }

    fn inherited(&self, variable: &str) -> Option<OsString> {
        std::env::var_os(variable).filter(|_| self.origins.is_none())
    }

    /// What the command will find in a variable.
    fn value_of(&self, command: &Command, variable: &str) -> Option<OsString> {
        let given = command.get_envs().find(|(name, _)| *name == variable).and_then(|(_, value)| value);
        given.map(OsString::from).or_else(|| self.inherited(variable))
    }

    fn working_folder(&self) -> &Path {
        if self.in_checkout.is_some() { &self.setup.root } else { &self.places.home }
    }

    fn path_of(&self, program: &Program) -> PathBuf {
        match self.in_checkout.as_ref().is_some_and(|sources| sources.contains(&program.path)) {
            true => self.setup.origins.source(&self.setup.root, &program.path),
            false => self.places.home.join(&program.path),
        }
    }

    /// With `by_interpreter`, a script is not left to the kernel to start.
    fn argv(&self, program: &Program, by_interpreter: bool) -> Result<Vec<OsString>> {
        let path = self.path_of(program);
        let python = || {
            let found = self.python.get_or_init(|| python::interpreter().map_err(|e| format!("{e:#}")));
            found.clone().map(OsString::from).map_err(|reason| anyhow!(reason))
        };
        Ok(match program.kind {
            ProgramKind::Python => vec![python()?, path.into()],
            ProgramKind::Pytest => {
                let path = path.strip_prefix(self.working_folder()).unwrap_or(&path);
                vec![python()?, "-m".into(), "rulegen_pytest".into(), path.into()]
            }
            // A remote start gets no second try.
            ProgramKind::Executable if let Some(origins) = &self.origins => {
                let interpreter = match origins.get(&program.path) {
                    Some(origin) if file::is_executable(origin) => interpreter_of(origin).unwrap_or_default(),
                    Some(origin) => {
                        interpreter_of(origin).with_context(|| format!("cannot start {}", program.path))?
                    }
                    None => Vec::new(),
                };
                interpreter.into_iter().chain([path.into()]).collect()
            }
            ProgramKind::Executable if by_interpreter || !file::is_executable(&path) => {
                let interpreter =
                    interpreter_of(&path).with_context(|| format!("cannot start {}", program.path))?;
                interpreter.into_iter().chain([path.into()]).collect()
            }
            ProgramKind::Executable => vec![path.into()],
            ProgramKind::Command => Vec::new(),
        })
    }

    fn python_env(
        &self,
        program: &Program,
        inherited: Option<OsString>,
    ) -> Result<Vec<(&'static str, OsString)>> {
        match program.kind {
            ProgramKind::Executable | ProgramKind::Command => Ok(Vec::new()),
            _ => {
                let checkout = self.in_checkout.as_ref().map(|_| &*self.setup.root);
                python::env(program, checkout, &self.places.home, &self.plugin, inherited)
            }
        }
    }

    /// A file that starts `program` from any folder.
    pub fn launcher(&self, program: &Program, origin: &Path) -> Result<Content> {
        if program.kind == ProgramKind::Executable && file::is_executable(origin) {
            return Ok(Content::File(origin.to_owned()));
        }
        let text = |word: &OsString| shell_word(&word.to_string_lossy());
        let mut script = "#!/bin/sh\n".to_owned();
        for (name, value) in self.python_env(program, self.inherited("PYTHONPATH"))? {
            script += &format!("export {name}={}\n", text(&value));
        }
        // The program's link is not in the tree yet, so its origin says how it starts.
        let argv = match program.kind {
            ProgramKind::Executable => interpreter_of(origin)?
                .into_iter()
                .chain([self.places.home.join(&program.path).into()])
                .collect(),
            _ => self.argv(program, false)?,
        };
        Ok(Content::Script(format!(
            "{script}exec {} \"$@\"\n",
            argv.iter().map(text).collect::<Vec<_>>().join(" ")
        )))
    }

    pub fn test(&self, errand: &ActionErrand, test: &Test, by_interpreter: bool) -> Result<Command> {
        let Commands { setup, places, .. } = self;
        let (is_test, mut argv) = (errand.role == Role::Test, Vec::new());
        let wrapper =
            test.wrapper.as_deref().filter(|_| is_test).map(|wrapper| (&wrapper.program, &wrapper.args[..]));
        let parts = || wrapper.into_iter().chain([(&test.program, &test.args[..])]);
        for (program, args) in parts() {
            let first = argv.len();
            argv.extend(self.argv(program, by_interpreter)?);
            argv.extend(args.iter().map(|arg| arg.fill(&errand.variables).into_owned().into()));
            if program.kind == ProgramKind::Command && self.origins.is_none() {
                let name: &OsString = argv.get(first).context("it has no program")?;
                let found = which::which_in(name, std::env::var_os("PATH"), self.working_folder()).ok();
                argv[first] = found
                    .with_context(|| {
                        format!("cannot start {}: it is not on PATH, or is not executable", name.display())
                    })?
                    .into();
            }
        }
        if let Some(prefix) = setup.run_under.as_ref().filter(|_| is_test) {
            argv.splice(..0, ["bash", "-c", &format!("{prefix} \"$@\""), "run_under"].map(OsString::from));
        }
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]).args(setup.test_args.iter().filter(|_| is_test));
        self.set_common_variables(&mut command, &test.tags);
        if self.inherited("MASTER_PORT").is_none_or(|port| port.is_empty()) {
            command.envs(self.port.map(|port| ("MASTER_PORT", port.to_string())));
        }
        command.envs(test.env_inherit.iter().filter_map(|name| Some((&**name, self.inherited(name)?))));
        command.envs([("TEST_SRCDIR", &places.runfiles), ("TEST_TMPDIR", &places.tmp)]);
        if !setup.under_bazel {
            self.set_bazel_variables(&mut command, errand, test);
        }
        command.env("TEST_PREMATURE_EXIT_FILE", &places.premature_exit).env("XML_OUTPUT_FILE", &places.xml);
        command.envs(errand.variables.get(OUTPUTS).map(|outputs| ("TEST_UNDECLARED_OUTPUTS_DIR", outputs)));
        if let Some((shard, shards)) = errand.shard.zip(test.shards).filter(|_| is_test) {
            for prefix in ["TEST", "GTEST"] {
                command.env(format!("{prefix}_SHARD_INDEX"), shard.to_string());
                command.env(format!("{prefix}_TOTAL_SHARDS"), shards.to_string());
                command.env(format!("{prefix}_SHARD_STATUS_FILE"), &places.shard_status);
            }
        }
        for name in [BazelTest::VARIABLE, "RULEGEN_BACKEND", "RULEGEN_DEVICES", "RULEGEN_DEVICE_IDS"] {
            command.env_remove(name);
        }
        command.envs(test.backend.as_deref().map(|backend| ("RULEGEN_BACKEND", backend)));
        command
            .env("TEST_TARGET", errand.action.label.as_str())
            .env("TEST_TIMEOUT", test.timeout_s.to_string());
        command.envs(setup.test_env.iter().map(|(name, value)| (name, value)));
        command.envs(test.env.iter().map(|(name, value)| (name, value.fill(&errand.variables).into_owned())));
        for (program, _) in
            parts().filter(|(program, _)| matches!(program.kind, ProgramKind::Python | ProgramKind::Pytest))
        {
            command.envs(self.python_env(program, self.value_of(&command, "PYTHONPATH"))?);
        }
        self.with_libraries(command)
    }

    /// These come first, so a program does not take a library from where its build folder used to be.
    fn with_libraries(&self, mut command: Command) -> Result<Command> {
        const VARIABLE: &str = "LD_LIBRARY_PATH";
        if !self.libraries.is_empty() {
            let inherited = self.value_of(&command, VARIABLE).filter(|path| !path.is_empty());
            let folders =
                self.libraries.iter().cloned().chain(inherited.iter().flat_map(std::env::split_paths));
            command.env(
                VARIABLE,
                std::env::join_paths(folders).context("a folder of libraries has \":\" in its path")?,
            );
        }
        Ok(command)
    }

    /// What tests, fixtures and genrules all get.
    fn set_common_variables(&self, command: &mut Command, tags: &[Arc<str>]) {
        filters::apply(&self.cleaned, command);
        let is_bazels = |name: &&str| self.setup.under_bazel && name.starts_with("TEST_");
        NOT_INHERITED
            .into_iter()
            .filter(|name| !is_bazels(name))
            .for_each(|name| _ = command.env_remove(name));
        command.current_dir(self.working_folder()).env("PWD", self.working_folder());
        command.env("RUNFILES_DIR", &self.places.runfiles).env("TMPDIR", &self.places.tmp);
        // Under Bazel, the test's own `env` comes as inherited variables.
        if let Some(cpus) = Conduct::of(tags).ok().and_then(|conduct| conduct.cpus)
            && !(self.setup.under_bazel && self.inherited(THREADS).is_some())
        {
            command.env(THREADS, cpus.to_string());
        }
    }

    fn set_bazel_variables(&self, command: &mut Command, errand: &ActionErrand, test: &Test) {
        let setup = &self.setup;
        command.envs([
            ("BAZEL_TEST", "1"),
            ("TEST_BINARY", &test.program.path),
            ("TEST_SIZE", test.size.name()),
            ("TEST_WORKSPACE", &setup.workspace),
        ]);
        command.envs(setup.test_filter.as_ref().map(|filter| ("TESTBRIDGE_TEST_ONLY", filter)));
        if let Some(run) = errand.run {
            command.envs(["TEST_RUN_NUMBER", "TEST_RANDOM_SEED"].map(|name| (name, run.to_string())));
        }
    }

    pub fn genrule(&self, script: &Path, genrule: &Genrule) -> Result<Command> {
        let mut command = Command::new("bash");
        command.args(["-e", "-u", "-o", "pipefail"]).arg(script);
        self.set_common_variables(&mut command, &genrule.tags);
        self.with_libraries(command)
    }
}

/// What a script's first line names, or else bash.
fn interpreter_of(script: &Path) -> Result<Vec<OsString>> {
    let mut start = Vec::new();
    std::fs::File::open(script)?.take(256).read_to_end(&mut start)?;
    if start.contains(&0) {
        bail!("it is not marked as executable, or is a program for another kind of machine");
    }
    let start = String::from_utf8_lossy(&start);
    let line = start.lines().next().and_then(|line| line.strip_prefix("#!")).unwrap_or("bash").trim();
    Ok(line.splitn(2, [' ', '\t']).map(|word| word.trim().into()).collect())
}
