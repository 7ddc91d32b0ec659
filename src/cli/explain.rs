//! `rulegen explain`

use std::io::Write;

use super::devices::Devices;
use super::flags::enabled_backends;
use super::loading::Loading;
use super::{Result, print};
use crate::event::Code;
use crate::graph::Kind;
use crate::load::{Options, Selection};
use crate::plan;
use crate::report::{self, Explanation};
use crate::spec::{Portion, words};

#[derive(clap::Args)]
pub struct Args {
    /// A test, or any other target
    #[arg(add = super::complete::labels())]
    label: String,
    #[command(flatten)]
    devices: Devices,
    #[command(flatten)]
    loading: Loading,
}

pub fn explain(args: Args) -> Result {
    let options = |picked| Options { notes_entries: true, picked, ..Options::default() };
    let mut workspace = args.loading.open(options(enabled_backends()))?;
    let layout = workspace.layout.clone();
    let label = &super::loading::one_label(&args.label, &workspace)?;
    let mut flags = args.loading.flags(&layout.root)?;
    let mut found = workspace.find(label);
    // A suite that names no backends has such a test only in a run that picks its backend.
    if let Some((_, backend)) = label
        .name()
        .rsplit_once(crate::label::BEFORE_BACKEND)
        .filter(|(_, backend)| found.is_err() && workspace.settings.backend(backend).is_ok())
    {
        workspace = args.loading.open(options(vec![backend.to_owned()]))?;
        flags.push(format!("--backend={backend}"));
        found = workspace.find(label);
    }
    let (mut graph, id) = found?;
    let is_test = graph[id].kind.is_test();
    if graph[id].kind != Kind::TestSuite {
        workspace.link(&mut graph, vec![id])?;
    }
    let selection =
        Selection { graph, rules: Vec::from_iter(is_test.then_some(id)), portion: Portion::default() };
    let plan = plan::lower(&workspace, &selection)?;
    let drivers = plan.tests().flat_map(|(_, test)| plan.drivers_to_probe(test)).collect();
    let machine = args.devices.prober(&layout.root, &workspace.settings.drivers)?.survey(drivers);
    if let Some(path) = args.devices.path() {
        flags.push(format!("--devices={}", super::paths::resolve(path)?.display()));
    }
    let root = layout.root.to_string_lossy();
    let explanation = Explanation {
        graph: &selection.graph,
        id,
        plan: &plan,
        machine: &machine,
        declaration: workspace.declaration(label),
        from_file: workspace.expectations_about(label),
        command: words::join(
            ["rulegen", "-C", &root, "run", "--test_output=all"]
                .into_iter()
                .chain(flags.iter().map(String::as_str)),
        ),
    };
    print(|out| out.write_all(report::explanation(&explanation).as_bytes()))?;
    Ok(Code::Success)
}
