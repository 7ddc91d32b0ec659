//! A ninja file with a target for each test, each suite and each backend.
//!
//! Every target ends in a verdict, since ninja cannot see that all of its tests were skipped.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::steps::{Steps, render_steps};
use super::{Emission, Files, commented, in_pieces};
use crate::label;
use crate::plan::ActionId;
use crate::spec::words;

pub const NINJA_FILE: &str = "build.ninja";

/// `regenerate` holds the arguments that emit this again; `definitions` are what that reads.
pub fn ninja(emission: &Emission, regenerate: &[String], definitions: &BTreeSet<String>) -> Result<Files> {
    let Emission { plan, templates, root, .. } = emission;
    let mut steps = Steps::new(emission, &[])?;
    let of_action = templates.stencil("ninja-action", ["step", "after", "at", "label"])?;
    let of_target = templates.stencil("ninja-target", ["target", "verdict", "steps", "at"])?;
    let spaced = |ids: &[ActionId]| {
        let mut text = String::with_capacity(ids.len() * 12);
        ids.iter().for_each(|id| text.extend([" step/", itoa::Buffer::new().format(*id)]));
        text
    };
    let target = |name: &str, steps: &str, at: &str, out: &mut String| {
        of_target.fill([&path(name), &["verdict/", at].concat(), steps.trim_start(), at], out)
    };

    let offsets = std::mem::take(&mut steps.offsets);
    let render_groups = || {
        let mut backends: BTreeMap<&str, Vec<ActionId>> = BTreeMap::new();
        for (id, test) in plan.tests() {
            test.backend.iter().for_each(|backend| backends.entry(backend).or_default().push(id));
        }
        let all: Vec<ActionId> = plan.tests().map(|(id, _)| id).collect();
        let backends = backends
            .iter()
            .map(|(name, tests)| (format!("backend/{}", name.replace(['/', '\n', '\r'], "_")), tests));
        let suites = plan.suites.iter().map(|(label, tests)| (label.to_string(), tests));
        let groups: Vec<_> = suites.chain(backends).chain([("all".to_owned(), &all)]).collect();
        let places =
            steps.add_groups(&groups.iter().map(|(_, tests)| &tests[..]).collect::<Vec<_>>(), &offsets)?;
        let groups: Vec<_> = groups.iter().zip(places).collect();
        in_pieces(&groups, |((name, tests), at), out| target(name, &spaced(tests), &at.to_string(), out))
    };
    let render_actions = || {
        render_steps(plan, |id, action, out| {
            let (step, at, label) = (&spaced(&[id])[1..], &offsets[id].to_string(), action.label.as_str());
            of_action.fill([step, &spaced(&action.after), at, &value(label)], out)?;
            action.test().map_or(Ok(()), |_| target(label, step, at, out))
        })
    };
    let (groups, actions) = rayon::join(render_groups, render_actions);

    let regenerate = words::join(regenerate);
    ensure!(
        !regenerate.contains(['\n', '\r']),
        "ninja cannot hold a line break in a flag or in the workspace's path"
    );
    let definitions = definitions.iter().filter(|name| !name.contains(['\n', '\r']));
    let definitions: Vec<String> = definitions.map(|name| path(&label::join(root, name))).collect();
    let (name, content) = steps.finish();
    let stencil =
        templates.stencil(NINJA_FILE, ["steps", "regenerate", "definitions", "actions", "groups"])?;
    let definitions = vec![definitions.join(" $\n    ")];
    let file = commented(stencil.around([
        vec![name.clone()],
        vec![value(&regenerate)],
        definitions,
        actions?,
        groups?,
    ])?);
    Ok([(NINJA_FILE.to_owned(), file), (name, content)].into())
}

fn value(text: &str) -> String {
    let mut value = String::with_capacity(text.len());
    super::escaped(text, |byte| byte == b'$', |_, out| *out += "$$", &mut value);
    value
}

fn path(text: &str) -> String {
    let mut path = String::with_capacity(text.len() + 2);
    let escape = |c, out: &mut String| if c == '|' { *out += "${pipe}" } else { out.extend(['$', c]) };
    super::escaped(text, |byte| matches!(byte, b'|' | b'$' | b' ' | b':'), escape, &mut path);
    path
}
