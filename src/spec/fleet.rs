//! The pools of a remote fleet: which properties ask for each, and what its workers have.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::device::{Device, Driver, Machine};

/// The key that asks for a driver unless WORKSPACE gives properties.
const DEFAULT_KEY: &str = "gpu-driver";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RemotePool {
    /// What is known of each of its devices. It has the pool's name, and no driver in a pool for CPU tests.
    pub device: Device,
    /// The most devices that one test can get, if that is known.
    pub devices: Option<usize>,
    /// In a value, `{count}` stands for the number of devices that the test needs.
    pub properties: BTreeMap<String, String>,
}

/// A pool's place in this, plus one, is its site. Site 0 is this machine.
#[derive(Clone, Debug)]
pub struct Fleet(Vec<RemotePool>);

impl Fleet {
    /// `declared`, and a default pool for CPU tests and for each of `wanted` that none of those has.
    pub fn new(declared: &[RemotePool], wanted: BTreeSet<Driver>) -> Fleet {
        let is_declared =
            |driver: &Driver| declared.iter().any(|pool| pool.device.drivers.contains_key(driver));
        let default = |driver: Driver| {
            let mut device = Device {
                name: format!("remote-{driver}"),
                drivers: [(driver, String::new())].into(),
                ..Device::default()
            };
            device.complete();
            RemotePool::new(device, None, None)
        };
        let defaults = wanted.into_iter().filter(|driver| !is_declared(driver)).map(default);
        Fleet(declared.iter().cloned().chain(defaults).chain([RemotePool::default()]).collect())
    }

    pub fn sites(&self) -> usize {
        self.0.len()
    }

    pub fn pool(&self, site: usize) -> &RemotePool {
        &self.0[site - 1]
    }

    pub fn cpu_site(&self) -> usize {
        1 + self.0.iter().position(|pool| pool.device.drivers.is_empty()).expect("`new` adds one")
    }

    /// Adds the devices that one test can get in each pool. A worker shows its own, so they count from 0.
    pub fn extend(&self, machine: &mut Machine) {
        machine.has_fleet = true;
        for (site, pool) in (1..).zip(&self.0).filter(|(_, pool)| !pool.device.drivers.is_empty()) {
            machine.uncounted.extend(pool.devices.is_none().then_some(site));
            for at in 0..pool.devices.unwrap_or(1) {
                let mut device = Device { site, ..pool.device.clone() };
                device.drivers.values_mut().for_each(|selector| *selector = at.to_string());
                if pool.devices > Some(1) {
                    device.name += &format!("/{at}");
                }
                machine.devices.push(device);
            }
        }
    }
}

impl RemotePool {
    pub fn new(
        device: Device,
        devices: Option<usize>,
        properties: Option<BTreeMap<String, String>>,
    ) -> RemotePool {
        let default = || {
            device.drivers.keys().take(1).map(|driver| (DEFAULT_KEY.to_owned(), driver.to_string())).collect()
        };
        RemotePool { properties: properties.unwrap_or_else(default), device, devices }
    }

    pub fn properties_for(&self, count: usize) -> BTreeMap<String, String> {
        let filled =
            |(key, value): (&String, &String)| (key.clone(), value.replace("{count}", &count.to_string()));
        self.properties.iter().map(filled).collect()
    }

    /// What a pass on this pool is good for, if enough is known of its devices to reuse one.
    pub fn identity(&self) -> Option<String> {
        let Device { drivers, model, driver_version, arch, .. } = &self.device;
        let is_known = drivers.is_empty() || (model.is_some() && driver_version.is_some());
        is_known.then(|| serde_json::json!([model, arch, driver_version]).to_string())
    }
}
