//! What a run must have tested to be green, beyond having no failure.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::device::{ByteSize, Device, Driver, Fact, Inventory, Needs};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Promises {
    /// Devices that must be there, and on which a test must get a verdict.
    pub required: Vec<Requirement>,
    /// Backends on which a test must get a verdict.
    pub backends: Vec<String>,
    /// Devices that must be there.
    pub offered: Vec<Needs>,
    pub min_passed: usize,
    #[serde(skip_serializing_if = "Extent::is_whole")]
    pub extent: Extent,
}

/// A run of a part answers only for the tests that it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    #[default]
    Whole,
    /// `rulegen report` holds all shards together to the rest.
    Shard,
    /// What has changed, or what has failed.
    Some,
}

impl Extent {
    pub fn is_whole(&self) -> bool {
        *self == Extent::Whole
    }
}

/// `cuda`, `cuda=2` or `vulkan=software`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Requirement {
    pub driver: Driver,
    pub count: usize,
    /// Whether a software device will do.
    pub software: bool,
}

impl FromStr for Requirement {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Requirement> {
        let (name, amount) = text.split_once('=').unwrap_or((text, "1"));
        let (count, software) = match amount.parse() {
            Ok(count) if count > 0 => (count, false),
            _ if amount == "software" => (1, true),
            _ => bail!("\"{text}\" is not DRIVER, DRIVER=COUNT or DRIVER=software"),
        };
        Ok(Requirement { driver: Driver::new(name), count, software })
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.software, self.count) {
            (true, _) => write!(f, "{}=software", self.driver),
            (false, 1) => write!(f, "{}", self.driver),
            (false, count) => write!(f, "{}={count}", self.driver),
        }
    }
}

impl Requirement {
    pub fn needs(&self) -> Needs {
        let count = if self.driver.is_cpu() { 0 } else { self.count };
        Needs { hardware: !self.software, ..Needs::devices(self.driver.clone(), count) }
    }
}

impl Promises {
    pub fn extend(&mut self, more: &Promises) {
        self.required.extend_from_slice(&more.required);
        self.backends.extend_from_slice(&more.backends);
        self.offered.extend_from_slice(&more.offered);
        self.min_passed = self.min_passed.max(more.min_passed);
        self.extent = self.extent.max(more.extent);
    }

    /// Promises a machine that offers at least what `inventory` lists.
    pub fn offer(&mut self, inventory: &Inventory) {
        for device in &inventory.devices {
            for driver in device.drivers.keys() {
                let mut needs = Needs::devices(driver.clone(), 0);
                needs.hardware = !device.software;
                // A card that is sold as 80 GB reports a little less.
                needs.memory = device.memory.map(|size| ByteSize(size.0 / 10 * 9));
                for (fact, value) in [(Fact::Vendor, &device.vendor), (Fact::Arch, &device.arch)] {
                    if let Some(value) = value {
                        needs.facts.require(fact, vec![value.clone()]);
                    }
                }
                // Larger devices count too, or one of them could stand for itself and a smaller one.
                let will_do = |other: &&Device| {
                    needs.sees(other) && needs.unmet(other).is_none() && other.memory >= device.memory
                };
                needs.count = inventory.devices.iter().filter(will_do).count();
                if !self.offered.contains(&needs) {
                    self.offered.push(needs);
                }
            }
        }
    }

    /// The drivers that must be asked.
    pub fn drivers(&self) -> Vec<Driver> {
        let needs = self.required.iter().map(Requirement::needs).chain(self.offered.iter().cloned());
        needs.flat_map(|needs| needs.drivers_to_probe()).collect()
    }
}
