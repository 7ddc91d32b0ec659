//! `rulegen list`

use std::io::Write;

use super::flags::Select;
use super::{Result, print};
use crate::event::Code;
use crate::graph::{Kind, TargetId};
use crate::report;

#[derive(clap::Args)]
pub struct Args {
    /// Let wildcards select tests tagged `manual` too
    #[arg(long)]
    include_manual: bool,
    #[arg(long, value_enum, default_value = "label")]
    output: Output,
    #[command(flatten)]
    select: Select,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    /// One label to a line
    Label,
    /// With tags, arguments and needs
    Json,
    /// The number of tests for each source and backend
    Matrix,
    /// A Graphviz graph of the tests and what they depend on
    Dot,
}

pub fn list(mut args: Args) -> Result {
    args.select.read_environment();
    let workspace = args.select.workspace()?;
    // Bazel lists a test whatever its dependencies are, and a project of Bazel's may rely on that.
    let mut selection = match workspace.settings.is_bazels && !matches!(args.output, Output::Dot) {
        true => args.select.query(&workspace, args.include_manual)?,
        false => args.select.apply(&workspace, args.include_manual)?,
    };
    if matches!(args.output, Output::Json) {
        let tests: Vec<TargetId> = selection.tests().collect();
        workspace.configure(&mut selection.graph, &tests);
    }
    let (graph, tests): (_, Vec<TargetId>) = (&selection.graph, selection.tests().collect());
    print(|out| match args.output {
        Output::Label => tests.iter().try_for_each(|id| writeln!(out, "{}", graph[*id].label)),
        Output::Json => report::json(out, graph, &tests),
        Output::Matrix => report::matrix(out, graph, &tests),
        Output::Dot => {
            let suites = selection.rules.iter().copied().filter(|id| graph[*id].kind == Kind::TestSuite);
            report::dot(out, graph, &tests, &suites.collect::<Vec<_>>())
        }
    })?;
    // The process is about to end, which frees it faster.
    std::mem::forget(selection);
    Ok(Code::Success)
}
