//! A ninja file with a target for each test, each suite and each backend.
//!
//! Every target ends in a verdict, since ninja cannot see that all of its tests were skipped.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::steps::{Steps, render_steps};
use super::{Emission, Files, commented};
use crate::label;
use crate::plan::ActionId;
use crate::spec::words;

#[derive(Serialize)]
struct ActionValues {
    step: String,
    after: String,
    at: usize,
    label: String,
}

#[derive(Serialize)]
struct TargetValues {
    target: String,
    verdict: String,
    steps: String,
    at: usize,
}

#[derive(Serialize)]
struct FileValues<'a> {
    steps: &'a str,
    regenerate: String,
    definitions: String,
    actions: String,
    groups: String,
}

/// `regenerate` holds the arguments that emit this again; `definitions` are what that reads.
pub fn ninja(emission: &Emission, regenerate: &[String], definitions: &BTreeSet<String>) -> Result<Files> {
    let Emission { plan, templates, root, .. } = emission;
    let mut steps = Steps::new(emission)?;
    let step = |id: &ActionId| format!("step/{id}");
    let target = |name: &str, members: &[ActionId], at: usize| {
        let steps = members.iter().map(step).collect::<Vec<_>>().join(" ");
        let values = TargetValues { target: path(name), verdict: format!("verdict/{at}"), steps, at };
        templates.render("ninja-target", &values)
    };

    let mut backends: BTreeMap<&str, Vec<ActionId>> = BTreeMap::new();
    for (id, test) in plan.tests() {
        test.backend.iter().for_each(|backend| backends.entry(backend).or_default().push(id));
    }
    let all: Vec<ActionId> = plan.tests().map(|(id, _)| id).collect();
    let backends = backends
        .iter()
        .map(|(name, tests)| (format!("backend/{}", name.replace(['/', '\n', '\r'], "_")), tests));
    let suites = plan.suites.iter().map(|(label, tests)| (label.to_string(), tests));
    let mut groups = String::new();
    for (name, tests) in suites.chain(backends).chain([("all".to_owned(), &all)]) {
        groups += &target(&name, tests, steps.add_group(tests)?)?;
    }

    let action = |id: ActionId| {
        let (action, at) = (&plan.actions[id], steps.offsets[id]);
        let after = action.after.iter().map(|before| format!(" {}", step(before))).collect();
        let values = ActionValues { step: step(&id), after, at, label: value(action.label.as_str()) };
        let mut text = templates.render("ninja-action", &values)?;
        if action.test().is_some() {
            text += &target(action.label.as_str(), &[id], at)?;
        }
        Ok(text)
    };
    let actions = render_steps(plan, action)?;

    let regenerate = words::join(regenerate);
    ensure!(
        !regenerate.contains(['\n', '\r']),
        "ninja cannot hold a line break in a flag or in the workspace's path"
    );
    let definitions = definitions.iter().filter(|name| !name.contains(['\n', '\r']));
    let definitions: Vec<String> = definitions.map(|name| path(&label::join(root, name))).collect();
    let (name, content) = steps.finish()?;
    let values = FileValues {
        steps: &name,
        regenerate: value(&regenerate),
        definitions: definitions.join(" $\n    "),
        actions,
        groups,
    };
    let file = commented(&templates.render("build.ninja", &values)?);
    Ok([("build.ninja".to_owned(), file), (name, content)].into())
}

fn value(text: &str) -> String {
    text.replace('$', "$$")
}

fn path(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len() + 2);
    for c in text.chars() {
        match c {
            '|' => escaped += "${pipe}",
            '$' | ' ' | ':' => escaped.extend(['$', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}
