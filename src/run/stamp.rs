//! What must be unchanged for a step that was emitted with `--cache` to keep its last success.
//!
//! Files are known by their size, inode and both of their times. Unlike ninja's own test, that
//! notices an older file being put back.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use blake3::Hasher;

use crate::device::Device;
use crate::exec::{self, Setup};
use crate::plan::{Action, Genrule, Plan, ProgramKind, Text};

/// The inherited variables that decide which programs and libraries a test gets.
const SEARCH_PATHS: [&str; 4] = ["PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH"];

/// `plan` holds one action and its fixtures. The action could run on `devices`.
pub fn of_inputs(plan: &Plan, setup: &Setup, devices: &[&Device]) -> Result<String> {
    let mut hasher = Hasher::new();
    let tests = || plan.actions.iter().filter_map(Action::test);
    let declared = tests().flat_map(|test| test.env_inherit.iter().map(|name| &**name));
    let variables: Vec<_> = declared.chain(SEARCH_PATHS).map(std::env::var_os).collect();
    let definition = (&plan.actions, &plan.file_sets, &plan.setting.workspace, &plan.setting.drivers);
    serde_json::to_writer(&mut hasher, &(env!("CARGO_PKG_VERSION"), definition, devices, variables))?;
    for input in plan.file_sets.iter().flatten() {
        exec::origins_of(input, setup)?.iter().for_each(|(_, file)| add_file(&mut hasher, file));
    }
    for test in tests() {
        let compile =
            test.compile.iter().chain(&test.wrapper).map(|compile| (&compile.program, compile.args.first()));
        for (program, first) in compile.chain([(&test.program, test.args.first())]) {
            if let (ProgramKind::Command, Some(Text::Plain(name))) = (program.kind, first) {
                which::which(name).iter().for_each(|tool| add_file(&mut hasher, tool));
            }
        }
    }
    if let Ok(python) = exec::interpreter() {
        add_file(&mut hasher, &python);
        // Installing or removing a package changes the folder that holds it.
        let libraries = python.ancestors().nth(2).and_then(|prefix| prefix.join("lib").read_dir().ok());
        let versions = libraries.into_iter().flatten().flatten();
        let versions = versions.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"));
        let mut packages: Vec<_> = versions.map(|entry| entry.path().join("site-packages")).collect();
        packages.sort();
        packages.iter().for_each(|folder| add_file(&mut hasher, folder));
    }
    Ok(hasher.finalize().to_hex().to_string())
}

/// Adds a genrule's outputs to the stamp of its inputs.
pub fn with_outputs(inputs: &str, genrule: Option<&Genrule>, setup: &Setup) -> Result<String> {
    let mut hasher = Hasher::new();
    hasher.update(inputs.as_bytes());
    for out in genrule.into_iter().flat_map(|genrule| &genrule.outs) {
        add_files(&mut hasher, &setup.generated, out)?;
    }
    Ok(hasher.finalize().to_hex().to_string())
}

fn add_files(hasher: &mut Hasher, folder: &Path, path: &str) -> Result<()> {
    exec::files_at(path, folder.join(path))?.iter().for_each(|(_, file)| add_file(hasher, file));
    Ok(())
}

fn add_file(hasher: &mut Hasher, path: &Path) {
    let state = path
        .metadata()
        .ok()
        .map(|m| (m.size(), m.ino(), m.mtime(), m.mtime_nsec(), m.ctime(), m.ctime_nsec()));
    hasher.update(format!("{path:?}{state:?}").as_bytes());
}
