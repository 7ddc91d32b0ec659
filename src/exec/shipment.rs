//! One attempt as files and a shell script, for a worker that has nothing of rulegen.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use walkdir::WalkDir;

use super::attempt::over_limit;
use super::command::Commands;
use super::files::{Content, Locator, Sets, files_at};
use super::places::{Places, REMOTE_ROOT, keep, shell_word};
use super::python::PYTEST_PLUGIN;
use super::{ActionErrand, Errand, Job, Setup};
use crate::event::{Ending, Remoteness};
use crate::plan::{OUTPUTS, ProgramKind, SetId, Test};
use crate::process::Exit;
use crate::{file, filters, label};

pub const SCRIPT: &str = "run.sh";
/// The one output of every action.
pub const RESULT: &str = "result";

/// What makes a job a remote one.
#[derive(Clone, Debug, Default)]
pub struct Voyage {
    pub properties: BTreeMap<String, String>,
    /// If the server may cache the result: what that depends on beside the action.
    pub cache: Option<String>,
    /// The variables that pin a worker to its devices, and that no test may change.
    pub masks: Vec<String>,
    /// Folders of this machine that the job names, and so takes along.
    pub folders: Vec<PathBuf>,
    /// The folder that a fixture's set-up fills.
    pub makes: Option<PathBuf>,
    /// The fixtures that have to be made on the test's own worker.
    pub escorts: Vec<Escort>,
}

#[derive(Clone, Debug)]
pub struct Escort {
    pub folder: PathBuf,
    pub set_up: Job,
    pub teardown: Option<Job>,
}

/// The files of an action, by their paths from its root.
pub type Cargo = BTreeMap<String, Arc<Content>>;

pub struct Packer {
    setup: Setup,
    locator: Locator,
}

fn parts(job: &Job) -> Result<(&ActionErrand, &Test)> {
    let Errand::Action(errand) = &job.errand else { bail!("a health check is not remote") };
    Ok((errand, errand.action.test().context("a genrule is not remote")?))
}

impl Job {
    /// Gives it, and its escorts, their file sets.
    pub fn add_sets(&mut self, sets_from: &mut dyn FnMut(&[SetId]) -> Sets) {
        if let Errand::Action(errand) = &mut self.errand {
            errand.sets = sets_from(&errand.action.inputs);
        }
        let escorts = self.voyage.iter_mut().flat_map(|voyage| &mut voyage.escorts);
        escorts
            .flat_map(|escort| [&mut escort.set_up].into_iter().chain(&mut escort.teardown))
            .for_each(|job| job.add_sets(sets_from));
    }
}

impl Packer {
    pub fn new(setup: Setup) -> Packer {
        Packer { setup, locator: Locator::default() }
    }

    pub fn pack(&self, job: &Job, voyage: &Voyage) -> Result<Cargo> {
        let (mut cargo, mut moved) = (Cargo::new(), Vec::new());
        // A shell cannot take only some options out of a variable.
        let dropped: Vec<&str> = filters::always_dropped().chain(filters::PARTLY_DROPPED).collect();
        let mut script = format!("log_limit={}\nunset {}\n", self.setup.log_limit(), dropped.join(" "));
        script += include_str!("remote.sh");
        for (at, folder) in voyage.folders.iter().enumerate() {
            let place = format!("folders/{at}");
            if folder.exists() && voyage.escorts.iter().all(|escort| escort.folder != *folder) {
                let inside = WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
                for empty in inside
                    .filter(|entry| entry.path().read_dir().is_ok_and(|mut names| names.next().is_none()))
                {
                    let path = label::join(&place, &empty.path().strip_prefix(folder)?.to_string_lossy());
                    writeln!(script, "mkdir -p {}", shell_word(&path))?;
                }
                let files = files_at(&place, folder.clone())?.into_iter();
                cargo.extend(files.map(|(path, origin)| (path, Arc::new(Content::File(origin)))));
            }
            moved.push((folder, place));
        }

        moved.iter().try_for_each(|(_, place)| writeln!(script, "mkdir -p {place}/out"))?;
        moved.extend(voyage.makes.iter().map(|folder| (folder, format!("{RESULT}/fixture"))));
        // One folder's name can be the start of another's.
        moved.sort_by_key(|(folder, _)| std::cmp::Reverse(folder.as_os_str().len()));
        let word = |text: &str| {
            let there = |text: String, (folder, place): &(&PathBuf, String)| {
                text.replace(&*folder.to_string_lossy(), &format!("{REMOTE_ROOT}/{place}"))
            };
            shell_word(&moved.iter().fold(text.to_owned(), there))
        };

        let (mut loads, mut teardowns) = (String::new(), Vec::new());
        script += "ending=\n";
        for (at, Escort { folder, set_up, teardown }) in voyage.escorts.iter().enumerate() {
            let label = shell_word(parts(set_up)?.0.action.label.as_str());
            let step = self.step(set_up, voyage, &loads, &word, &mut cargo)?;
            writeln!(
                script,
                "[ -n \"$ending\" ] || {{ made{at}=$({step}); [ \"$made{at}\" = 'code 0' ] || ending=\"fixture \"{label}\" ($made{at})\"; }}"
            )?;
            writeln!(loads, "load {}", word(&folder.join("env").to_string_lossy()))?;
            if let Some(teardown) = teardown {
                let step = self.step(teardown, voyage, &loads, &word, &mut cargo)?;
                teardowns.push(format!("[ -z \"$made{at}\" ] || {{ gone=$({step}); [ \"$gone\" = 'code 0' ] || [ \"$ending\" != 'code 0' ] || ending=\"teardown \"{label}\" ($gone)\"; }}\n"));
            }
        }
        let step = self.step(job, voyage, &loads, &word, &mut cargo)?;
        // Only the test's own words are judged.
        writeln!(script, "[ -n \"$ending\" ] || {{ : >result/log; ending=$({step}); }}")?;
        script.extend(teardowns.into_iter().rev());
        script += "finish \"$ending\"\n";
        cargo.insert(SCRIPT.to_owned(), Arc::new(Content::Script(script)));
        Ok(cargo)
    }

    /// Adds a job's files to `cargo`, and returns the shell text that runs it.
    fn step(
        &self,
        job: &Job,
        voyage: &Voyage,
        loads: &str,
        word: &dyn Fn(&str) -> String,
        cargo: &mut Cargo,
    ) -> Result<String> {
        let (errand, test) = parts(job)?;
        let mut commands = Commands::remote(self.setup.clone());
        for (_, files) in self.locator.files(&errand.action.inputs, &errand.sets, &mut commands)? {
            for (path, content) in files.iter() {
                if cargo
                    .insert(label::join("runfiles", path), content.clone())
                    .is_some_and(|other| !other.is_same_as(content))
                {
                    bail!("cannot lay out its input {path}: two different inputs have that path");
                }
            }
        }
        if test.program.kind == ProgramKind::Pytest {
            cargo.insert(
                label::join("plugin", PYTEST_PLUGIN.0),
                Arc::new(Content::Script(PYTEST_PLUGIN.1.to_owned())),
            );
        }
        let programs = test.wrapper.iter().map(|wrapper| &wrapper.program).chain([&test.program]);
        let origin = |path: &String| {
            Some((
                path.clone(),
                cargo.get(&format!("runfiles/{}/{path}", self.setup.workspace))?.origin()?.to_owned(),
            ))
        };
        commands.origins = Some(programs.filter_map(|program| origin(&program.path)).collect());
        let mut errand = errand.clone();
        errand.variables.insert(OUTPUTS.into(), commands.places.outputs.to_string_lossy().into_owned());
        let mut command = commands.test(&errand, test, false)?;
        command.envs(&job.pinning);

        let word = |text: &std::ffi::OsStr| word(&text.to_string_lossy());
        let home = word(commands.places.home.as_os_str());
        let mut text = format!("mkdir -p {home} && cd {home} || exit\n{loads}");
        let mut odd = Vec::new();
        let is_free = |name: &std::ffi::OsStr| {
            voyage.masks.iter().all(|mask| name != &**mask || job.pinning.contains_key(mask))
        };
        for (name, value) in command.get_envs().filter(|(name, _)| is_free(name)) {
            let is_plain = |name: &&str| {
                !name.starts_with(|c: char| c.is_ascii_digit())
                    && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            };
            match (name.to_str().filter(is_plain), value) {
                // The worker's own folders come after the test's.
                (Some(name @ ("PYTHONPATH" | "LD_LIBRARY_PATH")), Some(value)) => {
                    writeln!(text, "export {name}={}\"${{{name}:+:${name}}}\"", word(value))?
                }
                (Some(name), Some(value)) => writeln!(text, "export {name}={}", word(value))?,
                (Some(name), None) => writeln!(text, "unset {name}")?,
                (None, value) => odd.extend(value.map(|value| format!("{}={}", word(name), word(value)))),
            }
        }
        let by_env = (!odd.is_empty()).then(|| "env --".to_owned());
        let argv = by_env
            .into_iter()
            .chain(odd)
            .chain([command.get_program()].into_iter().chain(command.get_args()).map(word));
        Ok(format!("{text}start {} {}", test.timeout_s, argv.collect::<Vec<_>>().join(" ")))
    }
}

/// How a job ended, from its result, which has been fetched into `folder`.
pub fn unpack(job: &Job, voyage: &Voyage, folder: &Path, mut remote: Remoteness) -> Result<Ending> {
    let status = fs::read_to_string(folder.join("status")).unwrap_or_default();
    let lines: Vec<&str> = status.lines().collect();
    let [root, .., last] = lines[..] else { bail!("its worker did not run it to its end") };
    remote.lingers = lines.contains(&"lingers");
    let log = folder.join("log");
    let has_log = log.metadata().is_ok_and(|meta| meta.len() > 0);
    let log = has_log.then(|| keep(&log, job.stem.with_added_extension("log"))).transpose()?;
    let exit = match last.split_once(' ').unwrap_or((last, "")) {
        ("timeout", _) => Ok(Exit::TimedOut),
        ("overflow", limit) => Err(over_limit(limit.parse()?)),
        // A shell cannot tell these apart.
        ("code", code) => Ok(code.parse().map(|code| {
            if (129..=159).contains(&code) { Exit::Signal(code - 128) } else { Exit::Code(code) }
        })?),
        ("missing", program) => Err(format!("cannot start {program} on the worker {}", remote.worker)),
        ("fixture", how) => Err(format!("the fixture {how} failed on the worker {}", remote.worker)),
        ("teardown", how) => Err(format!("the teardown of {how} failed on the worker {}", remote.worker)),
        _ => bail!("its worker did not run it to its end"),
    };
    if let Some(made) = &voyage.makes {
        file::move_to(&folder.join("fixture"), made)?;
        fs::create_dir_all(made.join("out"))?;
        if let Ok(env) = file::read_text(&made.join("env")) {
            fs::write(
                made.join("env"),
                env.replace(&format!("{root}/{RESULT}/fixture"), &made.to_string_lossy()),
            )?;
        }
    }
    let mut ending = Ending { exit, log, remote: Some(remote), ..Ending::lost(String::new()) };
    Places::new(folder, folder, "").collect(parts(job)?.0, &job.stem, [true; 2], &mut ending)?;
    Ok(ending)
}
