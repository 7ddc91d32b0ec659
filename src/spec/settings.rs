//! What WORKSPACE declares.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::{Prebuilts, Promises, RemotePool, Repositories, Signed};
use crate::device::{Device, Driver, Pinning};
use crate::{label, suggest};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub name: Option<String>,
    pub backends: BTreeMap<String, Backend>,
    /// For the suites that name none.
    pub default_backends: Vec<String>,
    pub expectations: Option<String>,
    pub drivers: Drivers,
    pub lanes: BTreeMap<String, Lane>,
    pub pools: Vec<RemotePool>,
    /// Every name by which labels can mean this workspace.
    pub own_names: Vec<String>,
    /// The name and the version in MODULE.bazel, if there is one.
    pub module: Option<(String, String)>,
    /// Whether the workspace has a file that only Bazel needs, or asks for other repositories.
    pub is_bazels: bool,
    pub repositories: Repositories,
    /// The modules that labels call by another name, by that name.
    pub modules: BTreeMap<String, String>,
    pub prebuilts: Prebuilts,
    /// By the name of the rule.
    pub test_rules: BTreeMap<String, TestRule>,
}

/// How the tests of a `rule()` run. In the texts, `{attribute}` stands for the test's own value.
#[derive(Clone, Debug, Default)]
pub struct TestRule {
    pub command: Vec<String>,
    pub env: Vec<(String, String)>,
    /// More attributes whose files the test reads.
    pub data: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Backend {
    /// As it is spelt in the `driver=` tag.
    pub driver: String,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    /// The fewest devices that a test needs: two for `cuda:1`.
    pub devices: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Drivers(pub BTreeMap<Driver, DeclaredDriver>);

/// Commands start in the workspace root.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DeclaredDriver {
    /// Prints an inventory. If it is empty, the built-in probe stays.
    pub probe: Vec<String>,
    pub select_env: Option<String>,
    /// Exits with 0 if the device that it is pinned to still works.
    pub health: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lane {
    pub tag_filters: Vec<String>,
    pub promises: Promises,
    /// What `audit` assumes.
    #[serde(skip)]
    pub devices: Vec<Device>,
}

impl Lane {
    pub fn filter(&self) -> Signed {
        Signed::new(self.tag_filters.iter().flat_map(|list| list.split(',')))
    }
}

impl Drivers {
    /// Every name that a `driver=` tag can have.
    pub fn names(&self) -> Vec<&str> {
        let declared = self.0.keys().filter(|driver| !driver.is_gpu()).map(Driver::as_str);
        declared.chain(Driver::built_in().map(|name| -> &str { name })).collect()
    }

    pub fn named(&self, name: &str) -> Result<Driver> {
        match self.names() {
            known if known.contains(&name) => Ok(Driver::new(name)),
            known => Err(suggest::unknown("driver", name, known)),
        }
    }

    /// The drivers that have devices.
    pub fn accelerators(&self) -> impl Iterator<Item = Driver> {
        Driver::GPU.into_iter().chain(self.0.keys().filter(|driver| !driver.is_gpu()).cloned())
    }

    /// The files of the workspace that the probe and health commands name.
    pub fn files(&self, root: &Path) -> impl Iterator<Item = &str> {
        let words = self.0.values().flat_map(|driver| driver.probe.iter().chain(&driver.health));
        let paths = words.map(|word| word.trim_start_matches("./"));
        paths.filter(move |path| label::check_package(path).is_ok() && root.join(path).is_file())
    }

    pub fn pinning(&self) -> Pinning {
        let variable = |(driver, declared): (&Driver, &DeclaredDriver)| {
            Some((driver.clone(), declared.select_env.clone()?))
        };
        Pinning { declared: self.0.iter().filter_map(variable).collect() }
    }
}

impl Settings {
    pub fn workspace_name(&self) -> &str {
        self.name.as_deref().unwrap_or("_main")
    }

    pub fn expectations_path(&self) -> &str {
        self.expectations.as_deref().unwrap_or("rulegen-expectations.toml")
    }

    /// A backend that is not declared names its driver: `iree_llvmjit` runs on `llvm`.
    pub fn backend(&self, name: &str) -> Result<Backend> {
        if let Some(declared) = self.backends.get(name) {
            return Ok(declared.clone());
        }
        if let Some((base, index)) = name.rsplit_once(':')
            && let Ok(index) = index.parse::<u16>()
        {
            return Ok(Backend { devices: usize::from(index) + 1, ..self.backend(base)? });
        }
        let prefix = if name.starts_with("iree_") { "iree_" } else { "" };
        let driver = match &name[prefix.len()..] {
            "llvmjit" => "llvm",
            driver => driver,
        };
        let drivers = self.drivers.names();
        if drivers.contains(&driver) {
            return Ok(Backend { driver: driver.to_owned(), ..Backend::default() });
        }
        let implied = drivers.iter().chain(&["llvmjit"]).map(|driver| format!("{prefix}{driver}"));
        let hint = suggest::hint(name, self.backends.keys().cloned().chain(implied));
        Err(anyhow!(
            "unknown backend \"{name}\": it is not a driver's name, and WORKSPACE has no \
             backend(name = \"{name}\", driver = ...){hint}"
        ))
    }
}
