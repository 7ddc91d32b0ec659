//! A temporary workspace, and commands that run in it apart from the rest of the machine.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub const RULEGEN: &str = env!("CARGO_BIN_EXE_rulegen");
pub const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
pub const LOAD: &str =
    "load(\"@rulegen//rules:defs.bzl\", \"check\", \"e2e_test_suite\", \"fixture\", \"mode\")\n";

/// Shell functions for test scripts. `hold NAME` fails if two scripts are inside it at once;
/// `await NAME` waits for a mark, and fails if that never comes.
const PRELUDE: &str = r#"#!/bin/bash
set -e
mark() { echo "${2-}" >>"$MARKS/$1"; }
await() { for _ in $(seq 3000); do [ -e "$MARKS/$1" ] && return; sleep 0.01; done; echo "no mark $1"; exit 9; }
hold() { mkdir "$MARKS/held-$1"; sleep 0.05; rmdir "$MARKS/held-$1"; }
"#;

pub struct Workspace {
    folder: tempfile::TempDir,
    pub root: PathBuf,
    pub env: BTreeMap<&'static str, String>,
}

pub struct Output {
    pub code: i32,
    pub stdout: String,
    /// Standard output and then standard error.
    pub text: String,
}

/// A results file.
pub struct Results(pub Value);

impl Workspace {
    pub fn new() -> Workspace {
        let workspace = Workspace::empty("work space");
        workspace.file("WORKSPACE", "");
        workspace
    }

    pub fn empty(name: &str) -> Workspace {
        let folder = tempfile::tempdir().unwrap();
        let base = folder.path().canonicalize().unwrap();
        let [root, marks] = [name, "marks"].map(|name| base.join(name));
        [&root, &marks].iter().for_each(|folder| fs::create_dir(folder).unwrap());
        let env = [
            ("MARKS", marks.display().to_string()),
            ("RULEGEN", RULEGEN.to_owned()),
            ("RULEGEN_LEASE_DIR", base.join("leases").display().to_string()),
            (
                "PATH",
                format!(
                    "{PROJECT}/.tools/venv/bin:{PROJECT}/.tools/conda/bin:{}",
                    std::env::var("PATH").unwrap()
                ),
            ),
            ("HOME", base.display().to_string()),
        ];
        Workspace { folder, root, env: env.into() }
    }

    /// A workspace with `count` pretend CUDA devices of 8 GiB.
    pub fn with_gpus(count: usize) -> Workspace {
        let mut workspace = Workspace::new();
        let gpu = |at| json!({"name": format!("gpu{at}"), "drivers": {"cuda": format!("{at}")}, "arch": "sm_80", "memory": "8GiB"});
        workspace.devices((0..count).map(gpu).collect());
        workspace
    }

    pub fn devices(&mut self, devices: Value) {
        let path = self.outside("devices.json");
        fs::write(&path, json!({ "devices": devices }).to_string()).unwrap();
        self.env.insert("RULEGEN_DEVICES_FILE", path.display().to_string());
    }

    pub fn outside(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn file(&self, path: &str, text: impl AsRef<[u8]>) -> &Workspace {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    /// A BUILD file that has `e2e_test_suite` loaded, on its first line.
    pub fn build(&self, package: &str, text: &str) -> &Workspace {
        self.file(Path::new(package).join("BUILD").to_str().unwrap(), format!("{LOAD}{text}\n"))
    }

    pub fn script(&self, path: &str, body: &str) -> &Workspace {
        // A file that this process has had open for writing may be busy in another thread's child.
        let draft = format!("{path}.draft");
        self.file(&draft, format!("{PRELUDE}{body}\n"));
        self.tool("install", &["--", &draft, path]).is(0);
        fs::remove_file(self.root.join(draft)).unwrap();
        fs::set_permissions(self.root.join(path), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    pub fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(&self.root).env_clear().envs(&self.env);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn start(&self, args: &[&str]) -> Child {
        self.command(RULEGEN, args).spawn().unwrap()
    }

    pub fn tool(&self, program: &str, args: &[&str]) -> Output {
        let child = self.command(program, args).spawn();
        finish(
            child
                .unwrap_or_else(|error| panic!("cannot start {program} (scripts/test installs it): {error}")),
        )
    }

    pub fn rulegen(&self, args: &[&str]) -> Output {
        self.tool(RULEGEN, args)
    }

    pub fn list(&self, args: &[&str]) -> Vec<String> {
        self.rulegen(&[&["list"], args].concat()).is(0).stdout.lines().map(str::to_owned).collect()
    }

    /// Each test of a pattern, `manual` or not, with its distinct tags in order.
    pub fn tags(&self, pattern: &str) -> BTreeMap<String, Vec<String>> {
        let listing = self.rulegen(&["list", "--include-manual", "--output=json", pattern]).is(0).json();
        let entry = |test: &Value| {
            let tags: BTreeSet<String> = serde_json::from_value(test["tags"].clone()).unwrap();
            (test["label"].as_str().unwrap().to_owned(), Vec::from_iter(tags))
        };
        listing["tests"].as_array().unwrap().iter().map(entry).collect()
    }

    /// `rulegen run`, which must exit with `code`.
    #[track_caller]
    pub fn run(&self, code: i32, args: &[&str]) -> Results {
        let path = self.outside("results.json");
        let _ = fs::remove_file(&path);
        self.rulegen(&[&["run", "--results", path.to_str().unwrap()], args].concat()).is(code);
        Results::read(&path)
    }

    pub fn emit(&self, format: &str, args: &[&str]) -> &Workspace {
        self.rulegen(&[&["emit", "--format", format], args].concat()).is(0);
        self
    }

    pub fn ninja(&self, args: &[&str]) -> Output {
        self.tool("ninja", &[&["-C", "rulegen-out/ninja"], args].concat())
    }

    pub fn ctest(&self, args: &[&str]) -> Output {
        self.tool("ctest", &[&["--test-dir", "rulegen-out/ctest", "--output-on-failure"], args].concat())
    }

    /// What the last run under ninja or CTest recorded.
    pub fn results_of(&self, format: &str) -> Results {
        Results::read(&self.root.join("rulegen-out").join(format).join("rulegen-run/results.json"))
    }

    pub fn mark(&self, name: &str) -> PathBuf {
        self.outside("marks").join(name)
    }

    /// The lines that scripts have left under a mark, in order. The mark is removed.
    pub fn take(&self, name: &str) -> Vec<String> {
        let text = fs::read_to_string(self.mark(name)).unwrap_or_default();
        let _ = fs::remove_file(self.mark(name));
        text.lines().map(str::to_owned).collect()
    }

    pub fn take_sorted(&self, name: &str) -> Vec<String> {
        let mut lines = self.take(name);
        lines.sort();
        lines
    }

    pub fn wait_for(&self, name: &str) {
        eventually(name, || fs::read_to_string(self.mark(name)).is_ok_and(|text| text.ends_with('\n')));
    }

    /// Compiles a stand-in driver library, and puts it first on the library path.
    pub fn stand_in(&mut self, source: &str, library: &str, defines: &[&str]) {
        let folder = self.outside("lib");
        fs::create_dir_all(&folder).unwrap();
        let (source, library) = (format!("{PROJECT}/tests/data/{source}"), folder.join(library));
        self.tool("cc", &[&["-shared", "-fPIC", &source, "-o", library.to_str().unwrap()], defines].concat())
            .is(0);
        self.env.insert("LD_LIBRARY_PATH", folder.display().to_string());
    }
}

/// Real Bazel in one folder. Its server and its output go with it.
pub struct Bazel<'a>(pub &'a Workspace, pub &'a str);

impl Bazel<'_> {
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.0.command(&format!("{PROJECT}/scripts/offline-bazel"), args);
        command.current_dir(self.0.root.join(self.1));
        command
    }

    pub fn run(&self, args: &[&str]) -> Output {
        finish(self.command(args).spawn().unwrap())
    }

    /// As [`Workspace::tags`].
    pub fn tags(&self, pattern: &str) -> BTreeMap<String, Vec<String>> {
        let output = self.run(&["query", "--output=streamed_jsonproto", &format!("tests({pattern})")]).is(0);
        let entry = |line: &str| {
            let rule = serde_json::from_str::<Value>(line).unwrap()["rule"].take();
            let tags =
                rule["attribute"].as_array().unwrap().iter().find(|attr| attr["name"] == "tags").unwrap();
            let tags: Option<BTreeSet<String>> =
                serde_json::from_value(tags["stringListValue"].clone()).unwrap();
            (rule["name"].as_str().unwrap().to_owned(), Vec::from_iter(tags.unwrap_or_default()))
        };
        output.stdout.lines().map(entry).collect()
    }
}

impl Drop for Bazel<'_> {
    fn drop(&mut self) {
        self.run(&["clean", "--expunge"]);
    }
}

/// Shows only the entries that differ.
#[track_caller]
pub fn assert_same<T: PartialEq + std::fmt::Debug>(ours: &BTreeMap<String, T>, theirs: &BTreeMap<String, T>) {
    let keys: BTreeSet<&String> =
        ours.keys().chain(theirs.keys()).filter(|key| ours.get(*key) != theirs.get(*key)).collect();
    let show =
        |key: &&String| format!("{key}\n  ours:   {:?}\n  theirs: {:?}\n", ours.get(*key), theirs.get(*key));
    assert!(keys.is_empty(), "{}", keys.iter().map(show).collect::<String>());
}

pub fn finish(child: Child) -> Output {
    let output = child.wait_with_output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let text = stdout.clone() + &String::from_utf8_lossy(&output.stderr);
    Output { code: output.status.code().unwrap_or(-1), stdout, text }
}

pub fn eventually(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn signal(pid: impl ToString, signal: rustix::process::Signal) {
    let pid = rustix::process::Pid::from_raw(pid.to_string().parse().unwrap()).unwrap();
    rustix::process::kill_process(pid, signal).unwrap();
}

pub fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

impl Output {
    #[track_caller]
    pub fn is(self, code: i32) -> Output {
        assert_eq!(self.code, code, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn fails(self) -> Output {
        assert_ne!(self.code, 0, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn says(self, part: &str) -> Output {
        assert!(self.text.contains(part), "{part:?} is not in:\n{}", self.text);
        self
    }

    #[track_caller]
    pub fn lacks(self, part: &str) -> Output {
        assert!(!self.text.contains(part), "{part:?} is in:\n{}", self.text);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

impl Results {
    pub fn read(path: &Path) -> Results {
        Results(serde_json::from_slice(&fs::read(path).unwrap()).unwrap())
    }

    pub fn tests(&self) -> &[Value] {
        self.0["tests"].as_array().unwrap()
    }

    /// The one test whose label ends so.
    #[track_caller]
    pub fn test(&self, ending: &str) -> &Value {
        let found: Vec<&Value> =
            self.tests().iter().filter(|t| t["label"].as_str().unwrap().ends_with(ending)).collect();
        assert_eq!(found.len(), 1, "{ending} in {:#}", self.0);
        found[0]
    }

    #[track_caller]
    pub fn has(&self, ending: &str, status: &str, reason: &str) -> &Results {
        let test = self.test(ending);
        assert!(test["status"] == status && test["reason"].as_str().unwrap().contains(reason), "{test:#}");
        self
    }

    pub fn count(&self, status: &str) -> usize {
        self.tests().iter().filter(|test| test["status"] == status).count()
    }

    pub fn statuses(&self) -> BTreeMap<String, String> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        self.tests().iter().map(|test| (text(&test["label"]), text(&test["status"]))).collect()
    }
}
