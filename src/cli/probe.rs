//! `rulegen probe`

use std::collections::BTreeSet;
use std::io::Write;

use serde_json::json;

use super::devices::Devices;
use super::{Blame, Result, print};
use crate::device::{CPU_DRIVERS, Decision, Driver, Needs};
use crate::event::Code;
use crate::label::Pattern;
use crate::load::{Layout, Options, Workspace};
use crate::process::Signals;
use crate::spec::Filter;
use crate::{plan, report};

#[derive(clap::Args)]
pub struct Args {
    /// Print an inventory, which --devices reads
    #[arg(long)]
    json: bool,
    /// Print only the Bazel flag that leaves out the tags which this machine cannot run
    #[arg(long = "test_tag_filters", alias = "test-tag-filters", conflicts_with = "json")]
    tag_filters: bool,
    #[command(flatten)]
    devices: Devices,
}

pub fn probe(args: Args) -> Result {
    let here = std::env::current_dir().blame(Code::Machine)?;
    let options = Options { skips_inventories: true, ..Options::default() };
    let workspace = Layout::root_above(&here).map(|root| Workspace::open(root, options)).transpose()?;
    let drivers = workspace.as_ref().map(|workspace| workspace.settings.drivers.clone()).unwrap_or_default();
    let root = workspace.as_ref().map_or(&here, |workspace| &workspace.layout.root);
    let interrupts = Signals::interrupts().blame(Code::Machine)?;
    let machine = args.devices.prober(root, &drivers)?.survey(drivers.accelerators().collect());
    if interrupts.take() > 0 {
        return Ok(Code::Interrupted);
    }
    let decide = |driver: Driver| (driver.clone(), machine.decide(&Needs::devices(driver, 1)));
    let decisions: Vec<(Driver, Decision)> = drivers.accelerators().map(decide).collect();

    // A broken driver's tests stay in, so that they fail.
    let absent = decisions.iter().filter(|(_, decision)| matches!(decision, Decision::Skip(_)));
    let mut tags: BTreeSet<String> = absent.flat_map(|(driver, _)| driver.tags()).collect();
    if let Some(workspace) = workspace.as_ref().filter(|_| args.tag_filters) {
        let plan =
            plan::lower(workspace, &workspace.select(&[Pattern::everything()], true, &Filter::default())?)?;
        tags.extend(plan.tests().flat_map(|(_, test)| plan.tags_to_avoid(test, &machine)));
    }
    let filters = tag_filters(&tags);
    print(|out| {
        if args.json {
            let states =
                decisions.iter().map(|(driver, decision)| (driver.as_str(), decision.explain(&machine)));
            let states =
                states.chain(CPU_DRIVERS.map(|name| (name, ("runnable", "needs no device".to_owned()))));
            let entry = |(name, (status, reason)): (&str, _)| {
                (name.to_owned(), json!({ "status": status, "reason": reason }))
            };
            let states: serde_json::Map<_, _> = states.map(entry).collect();
            writeln!(out, "{:#}", json!({ "version": 1, "devices": machine.devices, "drivers": states }))
        } else if args.tag_filters {
            writeln!(out, "{filters}")
        } else {
            let (devices, states) =
                (report::device_table(&machine), report::driver_table(&machine, &decisions));
            writeln!(out, "{devices}\n{states}\nFor Bazel: {filters}")
        }
    })?;
    let broken = decisions.iter().filter(|(_, decision)| matches!(decision, Decision::Broken(_)));
    let broken: Vec<&str> = broken.map(|(driver, _)| driver.as_str()).collect();
    if broken.is_empty() {
        Ok(Code::Success)
    } else {
        super::fail(Code::Machine, format!("broken: {}", broken.join(", ")))
    }
}

pub fn tag_filters<'a>(avoided: impl IntoIterator<Item = &'a String>) -> String {
    let filters: Vec<String> = avoided.into_iter().map(|tag| format!("-{tag}")).collect();
    format!("--test_tag_filters={}", filters.join(","))
}
