//! CTest's files. A test has no TIMEOUT there, since waiting for a device is not the test's time.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::steps::{Steps, render_steps};
use super::{Emission, Files, commented};
use crate::plan::ActionId;
use crate::spec::Conduct;

#[derive(Serialize)]
struct ActionValues<'a> {
    name: String,
    steps: &'a str,
    at: usize,
    properties: String,
}

pub fn ctest(emission: &Emission) -> Result<Files> {
    let Emission { plan, templates, .. } = emission;
    let mut steps = Steps::new(emission)?;
    let offsets = std::mem::take(&mut steps.offsets);
    let (name, content) = steps.finish()?;
    let mut suites: Vec<Vec<&str>> = vec![Vec::new(); plan.actions.len()];
    for (suite, tests) in &plan.suites {
        tests.iter().for_each(|id| suites[*id].push(suite.as_str()));
    }
    let action = |id: ActionId| {
        let action = &plan.actions[id];
        let mut properties = String::new();
        let mut set = |property: &str, value: &str| properties += &format!(" {property} {value}");
        if !action.after.is_empty() {
            let fixtures: Vec<String> = action.after.iter().map(|id| format!("genrule{id}")).collect();
            set("FIXTURES_REQUIRED", &quoted(&fixtures.join(";")));
        }
        match action.test() {
            None => set("FIXTURES_SETUP", &format!("genrule{id}")),
            Some(test) => {
                let labels = test.backend.iter().chain(test.tags.iter()).map(|label| &**label);
                let labels: Vec<String> = labels.chain(suites[id].iter().copied()).map(list_item).collect();
                set("LABELS", &quoted(&labels.join(";")));
                let conduct = Conduct::of(&test.tags)?;
                if conduct.exclusive {
                    set("RUN_SERIAL", "ON");
                } else if conduct.slots > 1 {
                    set("PROCESSORS", &conduct.slots.to_string());
                }
            }
        }
        let values =
            ActionValues { name: quoted(action.label.as_str()), steps: &name, at: offsets[id], properties };
        templates.render("ctest-action", &values)
    };
    let actions = render_steps(plan, action)?;
    let mut files = Files::new();
    let values = json!({ "actions": actions, "steps": name });
    for file in ["CTestTestfile.cmake", "CTestCustom.cmake"] {
        files.insert(file.to_owned(), commented(&templates.render(file, &values)?));
    }
    files.insert(name, content);
    Ok(files)
}

/// A bracket argument, in which CMake expands nothing.
fn quoted(text: &str) -> String {
    let mut fence = "=".to_owned();
    while text.contains(&format!("]{fence}")) {
        fence.push('=');
    }
    format!("[{fence}[{text}]{fence}]")
}

/// A CMake list has no escape for brackets or a backslash.
fn list_item(text: &str) -> String {
    text.replace(['[', ']', '\\'], "_").replace(';', "\\;")
}
