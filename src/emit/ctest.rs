//! CTest's files. A test has no TIMEOUT there, since waiting for a device is not the test's time.

use anyhow::Result;

use super::steps::{Steps, render_steps};
use super::{Emission, Files, commented};

use crate::plan::ActionId;
use crate::spec::Conduct;

/// `arguments` are those that emit this again.
pub fn ctest(emission: &Emission, arguments: &[String]) -> Result<Files> {
    let Emission { plan, templates, .. } = emission;
    let (steps, members) = rayon::join(
        || Steps::new(emission, arguments),
        || {
            let members = plan
                .suites
                .iter()
                .flat_map(|(suite, tests)| tests.iter().map(move |id| (*id, suite.as_str())));
            let mut members: Vec<(ActionId, &str)> = members.collect();
            members.sort_by_key(|(id, _)| *id);
            members
        },
    );
    let mut steps = steps?;
    let offsets = std::mem::take(&mut steps.offsets);
    let (name, content) = steps.finish();
    let suites_of = |id: ActionId| {
        let from = &members[members.partition_point(|(member, _)| *member < id)..];
        from.iter().take_while(move |(member, _)| *member == id).map(|(_, suite)| suite)
    };
    let of_action = templates.stencil("ctest-action", ["name", "steps", "at", "properties"])?;
    let actions = render_steps(plan, |id, action, out| {
        let mut properties = String::with_capacity(128);
        let mut set = |property: &str, value: &str| properties.extend([" ", property, " ", value]);
        if !action.after.is_empty() {
            let fixtures: Vec<String> = action.after.iter().map(|id| format!("genrule{id}")).collect();
            set("FIXTURES_REQUIRED", &quoted(&fixtures.join(";")));
        }
        match action.test() {
            None => set("FIXTURES_SETUP", &format!("genrule{id}")),
            Some(test) => {
                let labels = test.backend.iter().chain(test.tags.iter()).map(|label| &**label);
                set("LABELS", &quoted(&list(labels.chain(suites_of(id).map(|suite| &**suite)))));
                let conduct = Conduct::of(&test.tags)?;
                if conduct.exclusive {
                    set("RUN_SERIAL", "ON");
                } else if conduct.slots() > 1 {
                    set("PROCESSORS", &conduct.slots().to_string());
                }
            }
        }
        of_action.fill(
            [&quoted(action.label.as_str()), &name, itoa::Buffer::new().format(offsets[id]), &properties],
            out,
        )
    })?;
    let mut files = Files::new();
    let stencil = |file| templates.stencil(file, ["steps", "actions"]);
    let custom = stencil("CTestCustom.cmake")?;
    let again = if custom.shows("actions") { actions.clone() } else { Vec::new() };
    files.insert("CTestCustom.cmake".into(), commented(custom.around([vec![name.clone()], again])?));
    let tests = stencil("CTestTestfile.cmake")?.around([vec![name.clone()], actions])?;
    files.insert("CTestTestfile.cmake".into(), commented(tests));
    files.insert(name, content);
    Ok(files)
}

/// A bracket argument, in which CMake expands nothing.
fn quoted(text: &str) -> String {
    if !text.bytes().fold(false, |any, byte| any | (byte == b']')) {
        return ["[=[", text, "]=]"].concat();
    }
    let longest = text.split(']').skip(1).map(|after| after.bytes().take_while(|byte| *byte == b'=').count());
    let fence = "=".repeat(longest.max().unwrap_or(0) + 1);
    ["[", &fence, "[", text, "]", &fence, "]"].concat()
}

/// A CMake list has no escape for brackets or a backslash.
fn list<'a>(items: impl Iterator<Item = &'a str>) -> String {
    let mut list = String::with_capacity(128);
    for item in items {
        let escape = |c, out: &mut String| *out += if c == ';' { "\\;" } else { "_" };
        super::escaped(item, |byte| matches!(byte, b'[' | b']' | b'\\' | b';'), escape, &mut list);
        list.push(';');
    }
    list.pop();
    list
}
