//! The caller's Python, and how a program is started with it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::label;
use crate::plan::{Program, ProgramKind};

pub const PYTEST_PLUGIN: (&str, &str) = ("rulegen_pytest.py", include_str!("rulegen_pytest.py"));

/// Links are not resolved: a virtual environment is known by the path that starts it.
pub fn interpreter() -> Result<PathBuf> {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let activated = set("VIRTUAL_ENV").map(|venv| Path::new(&venv).join("bin/python"));
    let found = match (set("RULEGEN_PYTHON"), activated.filter(|python| python.exists())) {
        (Some(chosen), _) => {
            which::which(&chosen).with_context(|| format!("RULEGEN_PYTHON is {chosen:?}"))?
        }
        (None, Some(python)) => python,
        (None, None) => which::which("python3").ok().context("there is no python3 on PATH")?,
    };
    Ok(std::path::absolute(found)?)
}

pub const ALWAYS: [(&str, &str); 2] = [("PYTHONSAFEPATH", "1"), ("PYTHONUNBUFFERED", "1")];

/// The folders of the workspace that `program` imports from.
pub fn folders(program: &Program) -> impl Iterator<Item = &str> {
    // PYTHONSAFEPATH keeps Python from adding the script's folder. pytest adds the right one by itself.
    let beside = (program.kind != ProgramKind::Pytest).then(|| label::parent(&program.path));
    beside.into_iter().chain([""]).chain(program.imports.iter().map(String::as_str))
}

/// The variables for `program`, whose files are in `home`. One that is not hermetic looks in the `checkout`
/// first. `inherited` is the module path so far.
pub fn env(
    program: &Program,
    checkout: Option<&Path>,
    home: &Path,
    plugin: &Path,
    inherited: Option<OsString>,
) -> Result<Vec<(&'static str, OsString)>> {
    let pytest = program.kind == ProgramKind::Pytest;
    let bases = checkout.into_iter().chain([home]);
    let mut path: Vec<PathBuf> = bases
        .flat_map(|base| folders(program).map(|folder| base.join(folder).components().collect()))
        .collect();
    // As in Bazel, a module can also be imported under the workspace's name.
    path.extend(home.parent().map(Path::to_owned));
    path.extend(pytest.then(|| plugin.to_owned()));
    path.extend(inherited.iter().filter(|path| !path.is_empty()).flat_map(std::env::split_paths));
    let path =
        std::env::join_paths(path).context("Python cannot import from a folder with \":\" in its path")?;
    let mut env = vec![("PYTHONPATH", path)];
    env.extend(ALWAYS.map(|(name, value)| (name, value.into())));
    env.extend(pytest.then(|| ("RULEGEN_PARAMS", program.params.as_deref().unwrap_or("{}").into())));
    Ok(env)
}
