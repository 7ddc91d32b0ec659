//! What a test needs of the machine's devices.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{ByteSize, Device, Driver, Fact, Facts};

/// With a `count` of 0 this is a test on a CPU driver, from which all devices are hidden.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Needs {
    /// The drivers that must all see each device. If there is none, any GPU driver will do.
    pub drivers: BTreeSet<Driver>,
    pub count: usize,
    /// Whether a software device is not enough.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hardware: bool,
    /// On each device. Tests that state it can share a device that they fit on together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<ByteSize>,
    #[serde(skip_serializing_if = "Facts::is_empty")]
    pub facts: Facts,
}

impl Needs {
    pub fn devices(driver: Driver, count: usize) -> Needs {
        Needs { drivers: [driver].into(), count, ..Needs::default() }
    }

    /// For a step that holds no lease, and so must see no device.
    pub fn no_device() -> Needs {
        Needs::devices(Driver::new("cpu"), 0)
    }

    /// The drivers through which the test could get a device.
    pub fn usable_drivers(&self) -> Vec<Driver> {
        match (self.count, self.drivers.is_empty()) {
            (0, _) => Vec::new(),
            (_, true) => Driver::GPU.to_vec(),
            (_, false) => self.drivers.iter().cloned().collect(),
        }
    }

    /// The other drivers that must be asked about `facts`, which the test's own cannot tell.
    pub fn informants(&self, facts: &Facts) -> Vec<Driver> {
        let vulkan_only = self.drivers.iter().eq([&Driver::VULKAN]);
        if vulkan_only && [Fact::Arch, Fact::Category].iter().any(|fact| facts.asks(*fact)) {
            vec![Driver::CUDA, Driver::HIP]
        } else if facts.asks(Fact::Feature) && self.drivers.iter().any(Driver::is_gpu) {
            vec![Driver::VULKAN]
        } else {
            Vec::new()
        }
    }

    /// The drivers whose answers decide whether this can be met.
    pub fn drivers_to_probe(&self) -> Vec<Driver> {
        [self.usable_drivers(), self.informants(&self.facts)].concat()
    }

    pub fn sees(&self, device: &Device) -> bool {
        self.drivers.iter().all(|driver| device.drivers.contains_key(driver))
            && (!self.drivers.is_empty() || device.drivers.keys().any(Driver::is_gpu))
    }

    /// Why `device` will not do, if it will not.
    pub fn unmet(&self, device: &Device) -> Option<String> {
        let name = &device.name;
        if self.hardware && device.software {
            return Some(format!("needs a hardware GPU, but {name} is a software device"));
        }
        self.facts.unmet(device).or_else(|| {
            let (wanted, has) = self.memory.zip(device.memory).filter(|(want, has)| want > has)?;
            Some(format!("needs {wanted} of device memory, but {name} has {has}"))
        })
    }

    /// "2 cuda devices"
    pub fn wording(&self) -> String {
        let plural = if self.count == 1 { "" } else { "s" };
        let drivers: Vec<&str> = self.drivers.iter().map(Driver::as_str).collect();
        match drivers.as_slice() {
            [] => format!("{} GPU{plural}", self.count),
            _ => format!("{} {} device{plural}", self.count, drivers.join("+")),
        }
    }
}
