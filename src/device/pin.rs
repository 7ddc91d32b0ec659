//! The environment in which a test sees its own devices and no others.

use std::collections::BTreeMap;

use super::masks::{CUDA, HIP, ROCR, is_built_in};
use super::{Device, Driver, Needs};

/// The variables by which a caller limits the built-in drivers, or changes how they count.
pub const CALLER_MASKS: [&str; 4] = [CUDA, "CUDA_DEVICE_ORDER", HIP, ROCR];

/// The Vulkan loader matches these against the names of driver manifests.
const SOFTWARE_VULKAN: &str = "*lvp*,*swiftshader*";
const HARDWARE_VULKAN: [(&str, &str); 3] =
    [("nvidia", "*nvidia*,*nouveau*"), ("amd", "*radeon*,amd_*"), ("intel", "*intel*")];

#[derive(Clone, Debug, Default)]
pub struct Pinning {
    /// The `select_env` of each driver that WORKSPACE declares.
    pub declared: Vec<(Driver, String)>,
}

impl Pinning {
    /// What selects each of `devices` for the test's driver.
    pub fn ids(needs: &Needs, devices: &[&Device]) -> String {
        let drivers = needs.usable_drivers();
        let id = |device: &&Device| drivers.iter().find_map(|d| device.drivers.get(d)).cloned();
        devices.iter().filter_map(id).collect::<Vec<_>>().join(",")
    }

    /// Whether one of the variables of [`Pinning::env`] picks devices. The others pick Vulkan's drivers.
    pub fn is_mask(variable: &str) -> bool {
        !variable.starts_with("VK_")
    }

    pub fn env(&self, needs: &Needs, devices: &[&Device]) -> BTreeMap<String, String> {
        let drivers = needs.usable_drivers();
        let selectors = |driver: &Driver| -> Vec<&str> {
            let usable = devices.iter().filter(|_| drivers.contains(driver));
            usable.filter_map(|device| device.drivers.get(driver)).map(String::as_str).collect()
        };
        let mut env = BTreeMap::new();
        let mut set = |name: &str, value: String| {
            env.insert(name.to_owned(), value);
        };
        set(CUDA, selectors(&Driver::CUDA).join(","));
        let hip = selectors(&Driver::HIP);
        set(ROCR, hip.join(","));
        // HIP reads an empty mask as no mask.
        let positions: Vec<String> = (0..hip.len()).map(|at| at.to_string()).collect();
        set(HIP, if hip.is_empty() { "-1".to_owned() } else { positions.join(",") });
        if selectors(&Driver::VULKAN).is_empty() {
            set("VK_LOADER_DRIVERS_SELECT", SOFTWARE_VULKAN.to_owned());
        } else {
            set("VK_LOADER_DRIVERS_DISABLE", other_vulkan_drivers(devices));
            if let [Device { pci: Some(pci), .. }] = devices {
                set("DRI_PRIME", format!("pci-{}", pci.replace([':', '.'], "_")));
                set("MESA_VK_DEVICE_SELECT_FORCE_DEFAULT_DEVICE", "1".to_owned());
            }
        }
        // Drivers can share a variable. The one that has the test's devices decides it.
        for (driver, variable) in
            self.declared.iter().filter(|(driver, variable)| !is_built_in(driver, variable))
        {
            let (mask, own) = (env.entry(variable.clone()).or_default(), selectors(driver));
            if !own.is_empty() {
                *mask = own.join(",");
            }
        }
        env
    }
}

fn other_vulkan_drivers(devices: &[&Device]) -> String {
    let may_use = |vendor: &str| {
        let of_vendor = |device: &&Device| device.vendor.as_deref().is_none_or(|v| v == vendor);
        devices.iter().filter(|device| !device.software).any(of_vendor)
    };
    let hardware = HARDWARE_VULKAN.iter().filter(|(vendor, _)| !may_use(vendor));
    let software = devices.iter().all(|device| !device.software).then_some(SOFTWARE_VULKAN);
    hardware.map(|(_, manifests)| *manifests).chain(software).collect::<Vec<_>>().join(",")
}
