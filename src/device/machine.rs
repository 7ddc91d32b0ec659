//! What the drivers found, put together, and what can therefore run here.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::masks::governs;
use super::{Device, Driver, Fact, Facts, Masks, Needs};

/// One driver's answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    Devices(Vec<Device>),
    /// There is no such device here, which is nobody's fault.
    Absent(String),
    /// The driver is there and does not work, so nobody knows what devices there are.
    Broken(String),
}

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub devices: Vec<Device>,
    /// Why a driver offers no device, or fewer than it might.
    notes: BTreeMap<Driver, String>,
    broken: BTreeMap<Driver, String>,
    limit: Option<usize>,
    /// Whether tests go to a fleet, unless they must stay.
    pub has_fleet: bool,
    /// The sites of which nobody knows how many devices a worker has.
    pub uncounted: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// On any `count` of these devices.
    Run(Vec<usize>),
    Skip(String),
    Broken(String),
}

impl Machine {
    /// Merges the drivers' views. `obeyed` is as for [`Masks::apply`].
    pub fn new(
        findings: BTreeMap<Driver, Finding>,
        masks: &Masks,
        obeyed: &[Driver],
        limit: Option<usize>,
    ) -> Machine {
        let mut machine = Machine { limit, ..Machine::default() };
        for (driver, finding) in findings {
            let mut notes = masks.describe(&driver);
            match finding {
                Finding::Devices(views) => views.into_iter().for_each(|view| machine.add(view)),
                Finding::Absent(reason) => notes.insert(0, reason),
                Finding::Broken(reason) => {
                    machine.broken.insert(driver.clone(), reason);
                }
            }
            machine.notes.insert(driver, notes.join("; "));
        }
        for (driver, reason) in machine.broken.clone() {
            if masks.drivers().any(|masked| *masked == driver)
                && machine.devices.iter().any(|device| governs(&driver, device))
            {
                let reason = format!("only {driver} can tell which cards its mask leaves, and {reason}");
                machine.broken.entry(Driver::VULKAN).or_insert(reason);
            }
        }
        masks.apply(&mut machine.devices, obeyed);
        let has_vulkan = |device: &Device| device.drivers.contains_key(&Driver::VULKAN);
        let has_hardware = machine.devices.iter().any(|device| has_vulkan(device) && !device.software);
        if has_hardware || machine.broken.contains_key(&Driver::VULKAN) {
            machine.devices.retain(|device| !(has_vulkan(device) && device.software));
        }
        machine
    }

    /// A machine that is only assumed, so that no mask of this one applies.
    pub fn of(devices: impl Iterator<Item = Device>) -> Machine {
        let found = [(Driver::VULKAN, Finding::Devices(devices.collect()))].into();
        Machine::new(found, &Masks::read(&[], |_| None), &[], None)
    }

    fn add(&mut self, mut view: Device) {
        view.complete();
        if let Some(same) = self.devices.iter_mut().find(|d| d.identity() == view.identity()) {
            return same.absorb(view);
        }
        if self.devices.iter().any(|device| device.name == view.name) {
            view.name = format!("{}-{}", view.name, view.identity());
        }
        self.devices.push(view);
    }

    /// On the fleet or here, whichever can.
    pub fn decide(&self, needs: &Needs) -> Decision {
        match self.decide_at(needs, self.has_fleet) {
            Decision::Skip(_)
                if self.has_fleet
                    && let here @ Decision::Run(_) = self.decide_at(needs, false) =>
            {
                here
            }
            decision => decision,
        }
    }

    /// Keeps the devices of the sites that have at least `count` of them.
    pub fn keep_enough(&self, devices: &mut Vec<usize>, count: usize) {
        if !self.has_fleet {
            return;
        }
        let sites: Vec<usize> = devices.iter().map(|at| self.devices[*at].site).collect();
        devices.retain(|at| {
            self.devices[*at].site == 0
                || sites.iter().filter(|site| **site == self.devices[*at].site).count() >= count
        });
    }

    /// What WORKSPACE would have to say for it to be known whether a remote device meets `needs`,
    /// and whether `conditions` hold on it.
    pub fn doubt<'a>(
        &self,
        at: usize,
        needs: &'a Needs,
        conditions: impl Iterator<Item = &'a Facts>,
    ) -> Option<&'static str> {
        let device = &self.devices[at];
        if device.site == 0 || !needs.sees(device) || needs.facts.is_ruled_out(device) {
            return None;
        } else if needs.count > 1 && self.uncounted.contains(&device.site) {
            return Some("number of devices");
        }
        conditions.chain([&needs.facts]).find_map(|facts| facts.unknown(device)).map(Fact::key)
    }

    pub fn decide_at(&self, needs: &Needs, on_the_fleet: bool) -> Decision {
        if needs.count == 0 {
            return Decision::Run(Vec::new());
        }
        let seen: Vec<usize> = (0..self.devices.len())
            .filter(|at| needs.sees(&self.devices[*at]) && (self.devices[*at].site > 0) == on_the_fleet)
            .collect();
        let allowed = &seen[..seen.len().min(self.limit.filter(|_| !on_the_fleet).unwrap_or(usize::MAX))];
        let unmet = |at: &usize| needs.unmet(&self.devices[*at]);
        let mut fitting: Vec<usize> = allowed.iter().copied().filter(|at| unmet(at).is_none()).collect();
        self.keep_enough(&mut fitting, needs.count);
        if fitting.len() >= needs.count {
            return Decision::Run(fitting);
        }
        let drivers = needs.usable_drivers();
        let asked = needs.drivers_to_probe();
        if let Some((driver, reason)) =
            asked.iter().find_map(|d| self.broken.get_key_value(d)).filter(|_| !on_the_fleet)
        {
            return Decision::Broken(format!("the {driver} driver is broken: {reason}"));
        }
        let mut details: Vec<String> = allowed.iter().find_map(unmet).into_iter().collect();
        if needs.count == 1
            && let Some(reason) = details.pop()
        {
            return Decision::Skip(reason);
        }
        if allowed.len() < seen.len() {
            details.push(format!("the device limit is {}", allowed.len()));
        }
        if on_the_fleet {
            details.push("no remote_pool offers that".to_owned());
        } else if !needs.drivers.is_empty() {
            details.extend(drivers.iter().filter_map(|driver| self.notes.get(driver)).cloned());
        }
        details.retain(|detail| !detail.is_empty());
        let details = match details.as_slice() {
            [] => String::new(),
            _ => format!(" ({})", details.join("; ")),
        };
        Decision::Skip(format!("needs {}, found {}{details}", needs.wording(), fitting.len()))
    }
}

impl Decision {
    /// "runnable", "absent" or "broken", and why.
    pub fn explain(&self, machine: &Machine) -> (&'static str, String) {
        match self {
            Decision::Run(devices) => {
                let names: Vec<String> = devices.iter().map(|at| machine.devices[*at].title()).collect();
                ("runnable", format!("on {}", names.join(", ")))
            }
            Decision::Skip(reason) => ("absent", reason.clone()),
            Decision::Broken(reason) => ("broken", reason.clone()),
        }
    }
}
