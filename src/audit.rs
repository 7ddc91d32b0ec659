//! Finds, with no hardware, what the lanes of WORKSPACE would never test.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::device::{Decision, Device, Machine};
use crate::graph::Entry;
use crate::label::{Label, Pattern};
use crate::load::{Selection, Workspace};
use crate::plan::{Plan, Ruling, Test};
use crate::spec::{Filter, Lane};

/// Each is a thing, and why it is here.
#[derive(Default)]
pub struct Findings {
    pub lanes: usize,
    pub tests_seen: usize,
    pub tests: Vec<(String, String)>,
    pub checks: Vec<(String, String)>,
    pub entries: Vec<(String, String)>,
}

impl Findings {
    pub fn is_empty(&self) -> bool {
        self.tests.is_empty() && self.checks.is_empty() && self.entries.is_empty()
    }
}

struct Assumed<'a> {
    name: &'a str,
    machine: Machine,
    filter: Filter,
}

/// The lane's inventory, or else just the devices that it requires, of which no fact is known.
fn assume<'a>((name, lane): (&'a String, &Lane)) -> Assumed<'a> {
    let required = lane.promises.required.iter().filter(|requirement| !requirement.driver.is_cpu());
    let required = required.filter(|requirement| {
        lane.devices.iter().all(|device| !device.drivers.contains_key(&requirement.driver))
    });
    let unknown = required.flat_map(|requirement| {
        (0..requirement.count).map(|at| Device {
            name: format!("{}{at}", requirement.driver),
            drivers: [(requirement.driver.clone(), at.to_string())].into(),
            software: requirement.software,
            ..Device::default()
        })
    });
    let machine = Machine::of(lane.devices.iter().cloned().chain(unknown));
    Assumed { name, machine, filter: Filter { tags: vec![lane.filter()], ..Filter::default() } }
}

/// The devices that a test could get, for each lane that can run it, or else why none can.
fn placements<'a>(
    plan: &Plan,
    label: &Label,
    test: &Test,
    lanes: &'a [Assumed],
) -> Result<Vec<Vec<&'a Device>>, String> {
    let (mut placed, mut reasons, mut is_excluded) =
        (Vec::new(), BTreeMap::<String, Vec<&str>>::new(), test.is_always_excluded());
    for Assumed { name, machine, filter } in lanes {
        let reason = match plan.ruling(test, machine, false) {
            _ if !filter.admits(label, &test.tags, test.size, || None) => {
                "its tag filters leave it out".to_owned()
            }
            Ruling::Decided(Decision::Run(candidates)) => {
                placed.push(candidates.iter().map(|at| &machine.devices[*at]).collect());
                continue;
            }
            Ruling::Excluded(why) => {
                is_excluded = true;
                why
            }
            Ruling::Undeclared(why) | Ruling::Decided(Decision::Skip(why) | Decision::Broken(why)) => why,
        };
        reasons.entry(reason).or_default().push(name);
    }
    if !placed.is_empty() || is_excluded {
        return Ok(placed);
    }
    let each: Vec<String> =
        reasons.into_iter().map(|(reason, lanes)| format!("{}: {reason}", lanes.join(", "))).collect();
    Err(if each.is_empty() {
        "WORKSPACE declares no lane; add a lane(...) for each CI job".to_owned()
    } else {
        each.join("; ")
    })
}

pub fn audit(workspace: &Workspace, selection: &Selection, plan: &Plan, patterns: &[Pattern]) -> Findings {
    let lanes: Vec<Assumed> = workspace.settings.lanes.iter().map(assume).collect();
    let mut findings = Findings { lanes: lanes.len(), ..Findings::default() };
    let mut placed: FxHashMap<&Label, Vec<Vec<&Device>>> = FxHashMap::default();
    for (id, test) in plan.tests() {
        let label = &plan.actions[id].label;
        findings.tests_seen += 1;
        let found = placements(plan, label, test, &lanes)
            .map_err(|why| findings.tests.push((label.to_string(), why)));
        placed.insert(label, found.unwrap_or_default());
    }
    let suites: BTreeSet<&Label> = selection.rules.iter().map(|id| &selection.graph[*id].label).collect();
    let covers = |label: &Label| {
        patterns
            .iter()
            .rfind(|pattern| pattern.scope.spans(label.package()) || pattern.scope.label() == Some(label))
            .is_some_and(|last| !last.negative)
    };
    for entry in
        selection.graph.entries().filter(|entry| covers(&entry.suite) || suites.contains(&entry.suite))
    {
        let Entry { section, tests, device, is_open, .. } = entry;
        let applies =
            |devices: &Vec<&Device>| device.is_empty() || devices.iter().any(|one| device.hold_on(&[one]));
        let is_selected = tests.iter().any(|test| placed.contains_key(test));
        if tests.is_empty() && !is_open {
            let list = if section == "checks" { &mut findings.checks } else { &mut findings.entries };
            list.push((entry.to_string(), "it matches no test".to_owned()));
        } else if section == "checks"
            && is_selected
            && !tests.iter().filter_map(|test| placed.get(test)).flatten().any(applies)
        {
            findings.checks.push((
                entry.to_string(),
                "no lane runs one of its tests on a device that it applies to".to_owned(),
            ));
        }
    }
    findings.entries.extend(workspace.unused_expectations(&selection.graph, covers));
    findings
}
