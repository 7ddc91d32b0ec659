//! What `rulegen explain` and `--dry-run` say of a test: all that is known without a run.

use std::collections::BTreeSet;

use console::style;

use super::lines::heading;
use super::{inert, section};
use crate::device::{Decision, Device, Machine};
use crate::graph::{Graph, Kind, TargetId};
use crate::label::Label;
use crate::plan::{Plan, ProgramKind, Ruling, Test};
use crate::spec::words;

pub struct Explanation<'a> {
    pub graph: &'a Graph,
    pub id: TargetId,
    /// Of this one test, if it is one.
    pub plan: &'a Plan,
    pub machine: &'a Machine,
    /// Its place, and the calls that led there.
    pub declaration: Option<String>,
    /// The entries of the expectations file that name it.
    pub from_file: Vec<String>,
    /// What runs it, less its label.
    pub command: String,
}

/// A word for what would become of a test here, and why.
fn prospect(ruling: &Ruling, machine: &Machine) -> (&'static str, String) {
    match ruling {
        Ruling::Decided(Decision::Run(candidates)) if candidates.is_empty() => ("RUN", String::new()),
        Ruling::Decided(run @ Decision::Run(_)) => ("RUN", run.explain(machine).1),
        Ruling::Excluded(why) | Ruling::Decided(Decision::Skip(why)) => ("SKIP", why.clone()),
        Ruling::Undeclared(why) | Ruling::Decided(Decision::Broken(why)) => ("ERROR", why.clone()),
    }
}

pub fn dry_run_line(label: &Label, ruling: &Ruling, machine: &Machine) -> String {
    let (word, why) = prospect(ruling, machine);
    format!(
        "{} {}\n",
        heading(&format!("WOULD {word}")),
        inert(&format!("{label}{}{why}", if why.is_empty() { "" } else { ": " }))
    )
}

pub fn explanation(explained: &Explanation) -> String {
    let Explanation { graph, id, plan, machine, declaration, from_file, command } = explained;
    let target = &graph[*id];
    let mut text =
        format!("{} ({})\n", style(inert(target.label.as_str())).bold(), inert(target.kind_name()));
    text += &section(
        "Declared",
        declaration
            .iter()
            .flat_map(|stack| stack.lines())
            .map(|line| line.strip_prefix("  ").unwrap_or(line).to_owned()),
    );
    if target.kind == Kind::TestSuite {
        let tests: BTreeSet<String> =
            graph.tests_of(*id).into_iter().map(|test| graph[test].label.to_string()).collect();
        text += &section("Tests", tests);
    }
    let Some((_, test)) = plan.tests().next() else {
        return text + &section("Cannot be used", target.obstacle().map(ToString::to_string));
    };
    text += &section("Test", outline(test, plan));
    text += &section("Needs", needs(test, machine));
    let ruling = plan.ruling(test, machine, false);
    let (word, why) = prospect(&ruling, machine);
    let verdict = [("RUN", "it can run"), ("SKIP", "it is skipped:"), ("ERROR", "it is an error:")]
        .into_iter()
        .find(|(known, _)| *known == word);
    text +=
        &section("On this machine", verdict.map(|(_, words)| format!("{words} {why}").trim_end().to_owned()));
    let entries = graph.entries().filter(|entry| entry.tests.contains(&target.label)).map(|entry| {
        let sees = |device: &&Device| {
            test.needs.as_ref().is_some_and(|needs| needs.sees(device)) && entry.device.hold_on(&[device])
        };
        match machine.devices.iter().filter(sees).map(|device| device.name.as_str()).collect::<Vec<_>>() {
            _ if entry.device.is_empty() => entry.to_string(),
            devices if devices.is_empty() => format!("{entry}, which applies to no device here"),
            devices => format!("{entry}, which applies on {}", devices.join(", ")),
        }
    });
    text += &section("Entries that match", entries.chain(from_file.iter().cloned()));
    let excluded = if matches!(ruling, Ruling::Excluded(_)) { " --run-excluded" } else { "" };
    text + &section("To run it", [format!("{command}{excluded} {}", words::quote(target.label.as_str()))])
}

fn outline(test: &Test, plan: &Plan) -> Vec<String> {
    let program = match test.program.kind {
        ProgramKind::Python => vec!["python3", &test.program.path],
        ProgramKind::Pytest => vec!["pytest", &test.program.path],
        ProgramKind::Executable => vec![&*test.program.path],
        ProgramKind::Command => Vec::new(),
    };
    let labels =
        |ids: &[usize]| ids.iter().map(|id| plan.actions[*id].label.as_str()).collect::<Vec<_>>().join(", ");
    let facts = [
        (
            "command",
            words::join(
                program.into_iter().map(str::to_owned).chain(test.args.iter().map(ToString::to_string)),
            ),
        ),
        ("env", words::join(test.env.iter().map(|(name, value)| format!("{name}={value}")))),
        ("backend", test.backend.as_deref().unwrap_or_default().to_owned()),
        ("tags", test.tags.join(", ")),
        ("timeout", format!("{} s", test.timeout_s)),
        ("shards", test.shards.map(|count| count.to_string()).unwrap_or_default()),
        ("fixtures", labels(&test.fixtures)),
        ("reference", labels(test.reference().as_slice())),
    ];
    facts
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("{name:10} {value}"))
        .collect()
}

fn needs(test: &Test, machine: &Machine) -> Vec<String> {
    let Some(needs) = test.device_needs() else {
        return vec!["no device".to_owned()];
    };
    let more = [
        needs.hardware.then(|| "no software device".to_owned()),
        needs.memory.map(|size| format!("{size} of memory")),
        (!needs.facts.is_empty()).then(|| serde_json::json!(needs.facts).to_string()),
    ];
    let wanted =
        [needs.wording()].into_iter().chain(more.into_iter().flatten()).collect::<Vec<_>>().join(", ");
    let against = |device: &Device| {
        format!("{}: {}", device.title(), needs.unmet(device).unwrap_or_else(|| "will do".to_owned()))
    };
    [wanted]
        .into_iter()
        .chain(machine.devices.iter().filter(|device| needs.sees(device)).map(against))
        .collect()
}
