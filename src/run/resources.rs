//! The devices and named locks of a run, as the scheduler numbers them and the leases name them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;

use crate::device::{Device, Machine};
use crate::event::Retirement;
use crate::file;
use crate::lease::Leases;

/// The machine's devices come first, in its order, and then the resource groups.
pub struct Resources {
    pub names: Vec<String>,
    /// The first of each is the one that everybody who can tell agrees on.
    pub keys: Vec<Vec<String>>,
    pub memories: Vec<Option<u64>>,
    pub leases: Leases,
    groups: BTreeMap<String, usize>,
    retired: Option<PathBuf>,
}

impl Resources {
    /// `is_listed` says whether the devices come from an inventory file.
    pub fn new(
        machine: &Machine,
        is_listed: bool,
        mut groups: Vec<String>,
        retired: Option<PathBuf>,
    ) -> Result<Resources> {
        groups.sort();
        groups.dedup();
        let devices = machine.devices.iter();
        let names = devices.clone().map(|device| device.name.clone());
        let names = names.chain(groups.iter().map(|group| format!("resource_group:{group}")));
        // An alias that two devices have would make each wait for the other.
        let aliases: Vec<String> = devices.clone().flat_map(|device| device.aliases(is_listed)).collect();
        let is_own =
            |(at, alias): &(usize, String)| *at == 0 || aliases.iter().filter(|a| *a == alias).count() == 1;
        let keys_of = |device: &Device| {
            device
                .aliases(is_listed)
                .into_iter()
                .enumerate()
                .filter(|alias| device.site == 0 && is_own(alias))
                .map(|(_, alias)| format!("device-{alias}"))
                .collect()
        };
        let of_groups = groups.iter().map(|group| vec![format!("group-{group}")]);
        let keys: Vec<Vec<String>> = devices.clone().map(keys_of).chain(of_groups).collect();
        let memories = devices.map(|device| device.memory.map(|size| size.0));
        Ok(Resources {
            names: names.collect(),
            memories: memories.chain(groups.iter().map(|_| None)).collect(),
            leases: Leases::open(&keys)?,
            keys,
            groups: groups.into_iter().zip(machine.devices.len()..).collect(),
            retired,
        })
    }

    /// A lock that only this run knows of, which has the next number.
    pub fn add_private_lock(&mut self) -> usize {
        self.names.push(String::new());
        self.keys.push(Vec::new());
        self.leases.add_unshared();
        self.keys.len() - 1
    }

    pub fn group(&self, name: &str) -> usize {
        self.groups[name]
    }

    /// Tells the other steps of an emitted run. The device must still be leased.
    pub fn publish(&self, device: usize, retirement: &Retirement) -> Result<()> {
        let Some(path) = self.notice(device) else { return Ok(()) };
        file::replace(&path, &serde_json::to_vec(retirement)?)
    }

    /// What another step has said of a device.
    pub fn retired_elsewhere(&self, device: usize) -> Option<Retirement> {
        file::read_json(&self.notice(device).filter(|path| path.exists())?).ok()
    }

    fn notice(&self, device: usize) -> Option<PathBuf> {
        Some(self.retired.as_ref()?.join(file::name_for(&self.keys[device][0]) + ".json"))
    }
}
