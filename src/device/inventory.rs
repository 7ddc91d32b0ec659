//! The devices of a machine, each once, however many drivers see it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::facts::VENDORS;
use super::{ByteSize, Driver, Fact, arch};
use crate::limits::DEVICES;
use crate::suggest;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Device {
    pub name: String,
    /// What selects the device, for each driver that sees it.
    pub drivers: BTreeMap<Driver, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vendor: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arch: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<ByteSize>,
    #[serde(default)]
    pub categories: Vec<String>,
    #[serde(default)]
    pub software: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver_version: Option<String>,
    /// 32 hexadecimal digits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// `domain:bus:device.function`
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pci: Option<String>,
    /// Vulkan features and extensions, or whatever a declared driver reports.
    #[serde(default)]
    pub features: Vec<String>,
    /// The remote pool that it stands for, from 1, or 0 if it is in this machine.
    #[serde(skip)]
    pub site: usize,
}

impl Device {
    /// What tells this device from every other, through whichever driver it is seen.
    ///
    /// NVIDIA's UUIDs agree between drivers, and tell the MIG slices of one address apart.
    /// AMD's UUIDs do not agree, so there the address comes first.
    pub fn identity(&self) -> String {
        let (first, second) = match self.vendor.as_deref() {
            Some("nvidia") => (&self.uuid, &self.pci),
            _ => (&self.pci, &self.uuid),
        };
        first.clone().or(second.clone()).unwrap_or_else(|| match self.drivers.keys().next() {
            // Two declared drivers may both call their first device "dev0".
            Some(driver) if !self.drivers.keys().any(Driver::is_gpu) => format!("{driver}-{}", self.name),
            _ => self.name.clone(),
        })
    }

    /// Everything that another process may know this device by. MIG slices share their address.
    ///
    /// What selects it counts too if it `is_listed` in an inventory, or has no other mark. A driver's own
    /// index does not, since each container and each batch job counts its GPUs from 0.
    pub fn aliases(&self, is_listed: bool) -> Vec<String> {
        let is_slice = self.drivers.values().chain(&self.model).any(|text| text.contains("MIG"));
        let marks = self.uuid.iter().chain(self.pci.iter().filter(|_| !is_slice)).cloned();
        let has_selectors = is_listed || (self.uuid.is_none() && self.pci.is_none());
        let selectors = self.drivers.iter().filter(|(_, selector)| has_selectors && !selector.is_empty());
        let selectors = selectors.map(|(driver, selector)| match uuid_digits(selector) {
            digits if digits.len() == 32 => digits,
            _ => format!("{driver}={selector}"),
        });
        let mut aliases = vec![self.identity()];
        for alias in marks.chain(selectors) {
            if !aliases.contains(&alias) {
                aliases.push(alias);
            }
        }
        aliases
    }

    /// The name, with a warning if it is no real GPU.
    pub fn title(&self) -> String {
        format!("{}{}", self.name, if self.software { " (software)" } else { "" })
    }

    /// Fills in the facts that follow from the others.
    pub fn complete(&mut self) {
        if self.uuid.is_none() {
            self.uuid = self.drivers.get(&Driver::CUDA).cloned().filter(|id| id.len() > 32);
        }
        self.uuid = self.uuid.as_deref().map(uuid_digits);
        // nvidia-smi gives the domain eight digits, and lspci none.
        let address = |pci: &str| match pci.rsplitn(3, ':').collect::<Vec<_>>().as_slice() {
            [device, bus, domain] => format!("{:0>4}:{bus}:{device}", domain.trim_start_matches('0')),
            _ => format!("0000:{pci}"),
        };
        self.pci = self.pci.as_deref().map(|pci| address(pci).to_lowercase());
        let implied = [(Driver::CUDA, "nvidia"), (Driver::HIP, "amd")]
            .into_iter()
            .find_map(|(driver, vendor)| self.drivers.contains_key(&driver).then_some(vendor));
        self.vendor = self.vendor.as_deref().or(implied).map(str::to_lowercase);
        if let Some(arch) = &mut self.arch {
            // HIP appends target features: "gfx90a:sramecc+:xnack-".
            arch.truncate(arch.find(':').unwrap_or(arch.len()));
            if self.categories.is_empty() {
                self.categories = arch::categories(arch, self.model.as_deref().unwrap_or_default());
            }
        }
    }

    /// Adds another driver's view of this device. What is already known stays.
    pub fn absorb(&mut self, view: Device) {
        for (driver, selector) in view.drivers {
            self.drivers.entry(driver).or_insert(selector);
        }
        for (mine, theirs) in [
            (&mut self.model, view.model),
            (&mut self.vendor, view.vendor),
            (&mut self.arch, view.arch),
            (&mut self.driver_version, view.driver_version),
            (&mut self.uuid, view.uuid),
            (&mut self.pci, view.pci),
        ] {
            *mine = mine.take().or(theirs);
        }
        self.memory = self.memory.or(view.memory);
        for (mine, theirs) in [(&mut self.features, view.features), (&mut self.categories, view.categories)] {
            if mine.is_empty() {
                *mine = theirs;
            }
        }
    }
}

/// A UUID without its `GPU-` or `MIG-` and its dashes.
pub fn uuid_digits(uuid: &str) -> String {
    uuid.trim_start_matches("GPU-").trim_start_matches("MIG-").replace('-', "").to_lowercase()
}

impl Inventory {
    /// Completes an inventory that someone wrote, and refuses one that could double-book a device.
    pub fn checked(mut self, drivers: &[&str]) -> Result<Inventory> {
        if self.devices.len() > DEVICES {
            bail!("it has more devices than the limit of {DEVICES}");
        }
        let mut seen = BTreeSet::new();
        for device in &mut self.devices {
            device.complete();
            let name = &device.name;
            if name.is_empty() || name.contains(|c: char| c == ',' || c.is_control()) {
                bail!("the device name {name:?} is empty, or holds a comma or a control character");
            }
            if device.drivers.keys().all(Driver::is_gpu) {
                let vendor =
                    device.vendor.iter().filter(|vendor| suggest::nearest(vendor, VENDORS).is_some());
                let arch =
                    device.arch.iter().filter(|arch| arch.starts_with("sm") || arch.starts_with("gfx"));
                let mut facts =
                    vendor.map(|vendor| (Fact::Vendor, vendor)).chain(arch.map(|arch| (Fact::Arch, arch)));
                facts
                    .try_for_each(|(fact, value)| fact.check(value))
                    .with_context(|| format!("device \"{name}\""))?;
            }
            let mut claims = vec![format!("the name \"{name}\"")];
            claims.push(format!("the UUID or PCI address \"{}\"", device.identity()));
            for (driver, selector) in &device.drivers {
                // A name like no other is a driver of some other workspace. Short ones are all
                // alike, as "npu" and "cpu" are, so there only swapped letters count.
                let letters = |name: &str| name.chars().collect::<BTreeSet<_>>();
                let alike =
                    |known: &&&str| driver.as_str().len() > 3 || letters(known) == letters(driver.as_str());
                let near = suggest::hint(driver.as_str(), drivers.iter().filter(alike));
                if !drivers.contains(&driver.as_str()) && !near.is_empty() {
                    bail!("device \"{name}\" has the unknown driver \"{driver}\"{near}");
                } else if selector.is_empty() && [Driver::CUDA, Driver::HIP].contains(driver) {
                    bail!("device \"{name}\" has an empty {driver} id, which would hide it from its tests");
                }
                if *driver != Driver::VULKAN && !selector.is_empty() {
                    claims.push(format!("the {driver} id \"{selector}\""));
                }
            }
            if let Some(claim) = claims.into_iter().find(|claim| !seen.insert(claim.clone())) {
                bail!("two devices have {claim}");
            }
        }
        Ok(self)
    }
}
