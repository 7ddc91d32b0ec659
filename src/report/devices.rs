//! The tables of `rulegen probe`.

use console::style;

use super::inert;
use super::table::table;
use crate::device::{CPU_DRIVERS, Decision, Driver, Machine};

pub fn device_table(machine: &Machine) -> String {
    if machine.devices.is_empty() {
        return "No devices.\n".to_owned();
    }
    let header =
        ["Device", "Model", "Arch", "Memory", "Version", "Drivers", ""].map(|h| style(h).bold().to_string());
    let rows = machine.devices.iter().map(|device| {
        let known = |fact: Option<String>| inert(&fact.unwrap_or_else(|| "-".into()));
        let software = device.software.then(|| "software".to_owned());
        vec![
            device.name.clone(),
            known(device.model.clone()),
            known(device.arch.clone()),
            known(device.memory.map(|memory| memory.to_string())),
            known(device.driver_version.clone()),
            device.drivers.keys().map(Driver::as_str).collect::<Vec<_>>().join(", "),
            device.categories.iter().cloned().chain(software).collect::<Vec<_>>().join(", "),
        ]
    });
    table(&[header.to_vec()].into_iter().chain(rows).collect::<Vec<_>>(), "", 0..0)
}

/// One line for each driver tag.
pub fn driver_table(machine: &Machine, decisions: &[(Driver, Decision)]) -> String {
    let mut rows = Vec::new();
    for (driver, decision) in decisions {
        let (state, reason) = decision.explain(machine);
        let state = match decision {
            Decision::Run(_) => style(state).green(),
            Decision::Skip(_) => style(state).yellow(),
            Decision::Broken(_) => style(state).red().bold(),
        };
        rows.push(vec![format!("driver={driver}"), state.to_string(), inert(&reason)]);
    }
    let others = format!("needs no device, like {}", CPU_DRIVERS[1..].join(", "));
    rows.push(vec!["driver=cpu".into(), style("runnable").green().to_string(), others]);
    table(&rows, "", 0..0)
}
