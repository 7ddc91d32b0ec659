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
    /// How to show them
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
    let mut selection = args.select.query(&workspace, args.include_manual)?;
    let tests: Vec<TargetId> = selection.tests().collect();
    match args.output {
        Output::Dot => workspace.link(&mut selection.graph, tests.clone())?,
        _ => workspace.check_listed(&mut selection)?,
    }
    if matches!(args.output, Output::Json) {
        workspace.configure(&mut selection.graph, &tests);
    }
    let graph = &selection.graph;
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
