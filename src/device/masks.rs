//! Keeps an inventory inside the device masks that the caller, or Slurm, has set.

use super::inventory::uuid_digits;
use super::{Device, Driver};

/// The caller's values of the variables that select devices.
#[derive(Clone, Debug, Default)]
pub struct Masks(Vec<(Driver, String, String)>);

pub const CUDA: &str = "CUDA_VISIBLE_DEVICES";
pub const ROCR: &str = "ROCR_VISIBLE_DEVICES";
pub const HIP: &str = "HIP_VISIBLE_DEVICES";

/// Whether a declared `select_env` only repeats how a built-in driver is selected anyway.
pub fn is_built_in(driver: &Driver, variable: &str) -> bool {
    driver.is_gpu() && [CUDA, ROCR, HIP].contains(&variable)
}

impl Masks {
    /// `declared` holds the `select_env` of each driver that WORKSPACE declares.
    pub fn read(declared: &[(Driver, String)], get: impl Fn(&str) -> Option<String>) -> Masks {
        // ROCr filters first. HIP indexes into what is left, by CUDA's variable if its own is unset.
        let hip = if get(HIP).is_some() { HIP } else { CUDA };
        let built_in = [(Driver::CUDA, CUDA), (Driver::HIP, ROCR), (Driver::HIP, hip)];
        let declared = declared
            .iter()
            .map(|(driver, variable)| (driver.clone(), variable.as_str()))
            .filter(|(driver, variable)| !is_built_in(driver, variable));
        let set = built_in
            .into_iter()
            .chain(declared)
            .filter_map(|(driver, name)| Some((driver, name.to_owned(), get(name)?)));
        Masks(set.collect())
    }

    /// The drivers whose mask is set.
    pub fn drivers(&self) -> impl Iterator<Item = &Driver> {
        self.0.iter().map(|(driver, ..)| driver)
    }

    /// `CUDA_VISIBLE_DEVICES="1,3"`, for each mask that can take a device from `driver`.
    pub fn describe(&self, driver: &Driver) -> Vec<String> {
        let mut masks: Vec<String> = (self.0.iter())
            .filter(|(masked, ..)| masked == driver || (*driver == Driver::VULKAN && masked.is_gpu()))
            .map(|(_, variable, value)| format!("{variable}={value:?}"))
            .collect();
        masks.sort();
        masks.dedup();
        masks
    }

    /// Removes the devices outside the masks. The drivers in `obeyed` have listed their devices
    /// under their own masks already.
    pub fn apply(&self, devices: &mut Vec<Device>, obeyed: &[Driver]) {
        let mut drivers: Vec<&Driver> = self.drivers().collect();
        drivers.dedup();
        for driver in drivers {
            let mut visible: Vec<&Device> =
                devices.iter().filter(|device| device.drivers.contains_key(driver)).collect();
            let mut stacked = false;
            for (_, variable, mask) in self.0.iter().filter(|(masked, ..)| masked == driver) {
                if !obeyed.contains(driver) || mask.is_empty() {
                    visible = select(&visible, driver, mask, stacked);
                }
                stacked = variable == ROCR;
            }
            let visible: Vec<String> = visible.iter().map(|device| device.name.clone()).collect();
            devices.retain(|device| !governs(driver, device) || visible.contains(&device.name));
        }
    }
}

/// Vulkan has no mask, so a card is also bound by its vendor's when only Vulkan lists it.
pub fn governs(driver: &Driver, device: &Device) -> bool {
    let vendor = match driver.as_str() {
        "cuda" => Some("nvidia"),
        "hip" => Some("amd"),
        _ => None,
    };
    device.drivers.contains_key(driver) || (vendor.is_some() && device.vendor.as_deref() == vendor)
}

/// The devices that `mask` names, in its order. Drivers stop reading at an entry such as -1.
fn select<'a>(from: &[&'a Device], driver: &Driver, mask: &str, stacked: bool) -> Vec<&'a Device> {
    let is_index = |text: &str| text.parse::<usize>().is_ok();
    let by_position = stacked || !from.iter().any(|device| is_index(&device.drivers[driver]));
    let find = |entry: &str| match entry.parse::<usize>() {
        Ok(position) if by_position => from.get(position).copied(),
        _ => from.iter().copied().find(|device| {
            let is_uuid = entry.len() > 4 && ["GPU-", "MIG-"].iter().any(|p| entry.starts_with(p));
            let mut ids = device.uuid.iter().chain([&device.drivers[driver]]);
            device.drivers[driver] == entry
                || (is_uuid && ids.any(|id| uuid_digits(id).starts_with(&uuid_digits(entry))))
        }),
    };
    mask.split(',')
        .map(str::trim)
        .take_while(|entry| !entry.is_empty() && !entry.starts_with('-'))
        .filter_map(find)
        .collect()
}
