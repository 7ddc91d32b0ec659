//! `rulegen probe`

use std::collections::BTreeSet;
use std::io::Write;

use serde_json::json;

use super::flags::Devices;
use super::{Blame, Result, print};
use crate::device::{CPU_DRIVERS, Decision, Driver, Machine, Needs};
use crate::event::Code;
use crate::label::Pattern;
use crate::load::{Layout, Workspace};
use crate::report;
use crate::spec::{Drivers, Filter};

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
    let workspace = Layout::root_above(&here).map(Workspace::open).transpose()?;
    let drivers = workspace.as_ref().map(|workspace| workspace.settings.drivers.clone()).unwrap_or_default();
    let root = workspace.as_ref().map_or(&here, |workspace| &workspace.layout.root);
    let machine = args.devices.prober(root, &drivers)?.survey(drivers.accelerators().collect());
    let decide = |driver: Driver| (driver.clone(), machine.decide(&Needs::devices(driver, 1)));
    let decisions: Vec<(Driver, Decision)> = drivers.accelerators().map(decide).collect();

    let mut tags: BTreeSet<String> = drivers.accelerators().flat_map(|driver| driver.tags()).collect();
    if let Some(workspace) = workspace.as_ref().filter(|_| args.tag_filters) {
        tags.extend(device_tags(workspace)?);
    }
    let filters = tag_filters(&machine, &tags, &drivers);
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

fn device_tags(workspace: &Workspace) -> anyhow::Result<BTreeSet<String>> {
    let selection = workspace.select(&[Pattern::parse("//...", "", |_| false)?], true, &Filter::default())?;
    let tests = selection.tests().map(|id| &selection.graph[id]);
    let on_devices = tests.filter(|test| test.needs.as_ref().is_some_and(|needs| needs.count > 0));
    Ok(on_devices.flat_map(|test| test.tags()).map(|tag| tag.to_string()).collect())
}

/// A broken driver's tests stay in, so that they fail.
pub fn tag_filters<S: AsRef<str>>(
    machine: &Machine,
    tags: impl IntoIterator<Item = S>,
    drivers: &Drivers,
) -> String {
    let names = drivers.names();
    let is_absent = |tag: &S| {
        let needs = Needs::default().with_tags([tag.as_ref()], &names).ok().flatten();
        needs.is_some_and(|needs| matches!(machine.decide(&needs), Decision::Skip(_)))
    };
    let filters: Vec<String> =
        tags.into_iter().filter(is_absent).map(|tag| format!("-{}", tag.as_ref())).collect();
    format!("--test_tag_filters={}", filters.join(","))
}
