//! Asks the drivers what devices there are.
//!
//! A driver can hang or crash, so each is asked in a child process with a deadline.

mod child;
mod cuda;
mod hip;
mod library;
mod vulkan;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::device::{Device, Driver, Finding, Inventory, Machine, Masks};
use crate::spec::Drivers;
use crate::{file, process};

pub use child::{CHILD_COMMAND, answer};
pub use vulkan::feature_names;

/// How to find out what devices this machine has.
pub struct Prober {
    pub root: PathBuf,
    pub drivers: Drivers,
    /// Stands in for every probe.
    pub inventory: Option<Inventory>,
    pub limit: Option<usize>,
    /// For one probe, and for one health check.
    pub deadline: Duration,
    /// A folder in which the processes of one run share their findings.
    pub shared: Option<PathBuf>,
}

pub fn read_inventory(path: &Path, drivers: &Drivers) -> Result<Inventory> {
    let inventory: Inventory = file::read_json(&std::path::absolute(path)?)?;
    inventory.checked(&drivers.names()).with_context(|| path.display().to_string())
}

impl Prober {
    /// Asks `drivers`, side by side.
    pub fn survey(&self, mut drivers: BTreeSet<Driver>) -> Machine {
        let masks = Masks::read(&self.drivers.pinning().declared, |name| std::env::var(name).ok());
        if drivers.contains(&Driver::VULKAN) {
            // Only the vendor's own driver can tell which of Vulkan's cards its mask leaves.
            drivers.extend(masks.drivers().filter(|driver| driver.is_gpu()).cloned());
        }
        if let Some(inventory) = &self.inventory {
            let listed = |driver: Driver| {
                let sees = |device: &&Device| device.drivers.contains_key(&driver);
                let devices = || Finding::Devices(inventory.devices.iter().filter(sees).cloned().collect());
                (driver.clone(), self.lacks_health_check(&driver).unwrap_or_else(devices))
            };

            return Machine::new(drivers.into_iter().map(listed).collect(), &masks, &[], self.limit);
        }
        let findings: BTreeMap<Driver, Finding> = std::thread::scope(|scope| {
            let ask = |driver| (Driver::clone(driver), scope.spawn(move || self.find(driver)));
            let asked: Vec<_> = drivers.iter().map(ask).collect();
            let join = |thread: std::thread::ScopedJoinHandle<_>| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            asked.into_iter().map(|(driver, thread)| (driver, join(thread))).collect()
        });
        let obeyed: Vec<Driver> =
            [Driver::CUDA].into_iter().filter(|cuda| self.command(cuda).is_none()).collect();
        Machine::new(findings, &masks, &obeyed, self.limit)
    }

    /// The drivers whose findings the processes of this run have shared.
    pub fn asked_so_far(&self) -> Vec<Driver> {
        let is_known = |driver: &Driver| {
            self.inventory.is_some() || self.finding_of(driver).is_some_and(|path| path.exists())
        };
        self.drivers.accelerators().filter(is_known).collect()
    }

    fn finding_of(&self, driver: &Driver) -> Option<PathBuf> {
        Some(self.shared.as_ref()?.join(file::name_for(driver.as_str()) + ".json"))
    }

    /// The command that exits with 0 if the device that it is pinned to still works, if any.
    pub fn health_check(&self, driver: &Driver, selector: &str) -> Option<Vec<String>> {
        if let Some(declared) = self.drivers.0.get(driver).filter(|d| !d.health.is_empty()) {
            return Some(self.resolve(&declared.health));
        }
        // The built-in driver knows nothing of devices that a file or a command listed.
        let built_in = self.inventory.is_none() && self.command(driver).is_none();
        let argv = [process::OWN_PROGRAM, CHILD_COMMAND, driver.as_str(), "--check", selector];
        built_in.then(|| argv.map(str::to_owned).to_vec())
    }

    fn command(&self, driver: &Driver) -> Option<Vec<String>> {
        let declared = self.drivers.0.get(driver).filter(|declared| !declared.probe.is_empty())?;
        Some(self.resolve(&declared.probe))
    }

    /// A declared command names a file of the workspace, or else a program on PATH.
    fn resolve(&self, argv: &[String]) -> Vec<String> {
        let mut argv = argv.to_vec();
        let in_workspace = self.root.join(&argv[0]);
        if argv[0].contains('/') || in_workspace.is_file() {
            argv[0] = in_workspace.to_string_lossy().into_owned();
        }
        argv
    }

    /// A check that cannot start would retire a healthy device at the first failure.
    fn lacks_health_check(&self, driver: &Driver) -> Option<Finding> {
        let declared = self.drivers.0.get(driver).filter(|declared| !declared.health.is_empty())?;
        let program = self.resolve(&declared.health).remove(0);
        which::which(&program)
            .err()
            .map(|_| Finding::Broken(format!("its health check {program} is missing or not executable")))
    }

    fn find(&self, driver: &Driver) -> Finding {
        if let Some(broken) = self.lacks_health_check(driver) {
            return broken;
        }
        let ask = || match self.command(driver) {
            Some(argv) => child::ask_declared(self, driver, &argv),
            None => child::ask_built_in(driver, self.deadline),
        };
        let Some(path) = self.finding_of(driver) else { return ask() };
        let once = || -> Result<Finding> {
            fs::create_dir_all(path.with_file_name(""))?;
            let turn = File::create(path.with_extension("lock"))?;
            turn.lock()?;
            if !path.exists() {
                file::replace(&path, &serde_json::to_vec(&ask())?)?;
            }
            file::read_json(&path)
        };
        once().unwrap_or_else(|error| Finding::Broken(format!("{error:#}")))
    }
}

/// A name that is the same whichever driver is asked: `nvidia-3b:00.0`.
fn name_at(vendor: &str, pci: &str) -> String {
    format!("{vendor}-{}", pci.strip_prefix("0000:").unwrap_or(pci))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The text up to the first NUL of a buffer that a driver filled.
fn c_text(buffer: &[u8]) -> String {
    String::from_utf8_lossy(buffer.split(|b| *b == 0).next().unwrap_or_default()).into_owned()
}
