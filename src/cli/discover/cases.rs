//! Asks a program for its cases.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};

use super::{Args, Listing};
use crate::cli::chore::Chore;
use crate::cli::{Blame, Result, fail};
use crate::event::{Code, Event};
use crate::graph::{Graph, Kind, TargetId};
use crate::label::Label;
use crate::load::Workspace;
use crate::plan::{self, Plan, ProgramKind, Test, Text, Work};
use crate::report::{Terminal, TestOutput};
use crate::spec::words;
use crate::{file, judge};

/// A file is run as a test that has it for its source would run it, with that test's `deps`.
fn program_for(graph: &Graph, id: TargetId) -> anyhow::Result<TargetId> {
    let target = &graph[id];
    if target.kind == Kind::TestSuite {
        let tests = graph.tests_of(id);
        let sources: BTreeSet<_> = tests.iter().map(|test| graph[*test].source()).collect();
        let only = tests.first().filter(|_| sources.len() == 1);
        return only
            .copied()
            .ok_or_else(|| anyhow!("{} has {} sources; give the label of one", target.label, sources.len()));
    }
    let runs_it =
        |test: &TargetId| graph[*test].kind.is_test() && graph[*test].source() == Some(&target.label);
    Ok(graph.members(target.label.package()).filter(|_| !target.kind.is_rule()).find(runs_it).unwrap_or(id))
}

pub fn list_cases(workspace: &Workspace, label: &Label, args: &Args) -> Result<BTreeSet<String>> {
    let (mut graph, id) = workspace.find(label)?;
    let id = program_for(&graph, id)?;
    workspace.link(&mut graph, vec![id])?;
    let mut plan = plan::lower_program(workspace, &graph, id)?;
    let root = &workspace.layout.root;
    args.loading.relocate(&mut plan.setting.origins, root)?;
    let mut chore = Chore::new(root, &plan, &args.devices)?;
    let answer = chore.folder.path.join("cases");

    let Some(Work::Test(test)) = plan.actions.last_mut().map(|action| &mut action.work) else {
        return fail(Code::Usage, format!("{label} is not a program"));
    };
    // Its own arguments pick one case. A binary's say how to list them.
    if graph[id].kind.is_test() {
        let source = graph[id].source().map(Label::path).unwrap_or_default();
        let names_it = |word: &Text| matches!(word, Text::Plain(word) if word.ends_with(&source));
        let of_runner = test.args.iter().position(names_it).unwrap_or(0) + 1;
        test.args = test
            .args
            .iter()
            .take(if test.program.kind == ProgramKind::Command { of_runner } else { 0 })
            .cloned()
            .collect();
    }
    **test = Test {
        needs: None,
        expect: None,
        judging: None,
        wrapper: None,
        shards: None,
        flaky: false,
        fixtures: Vec::new(),
        ..(**test).clone()
    };
    if args.kind == Some(Listing::Pytest) || (args.kind.is_none() && is_for_pytest(test, root)) {
        test.program.kind = ProgramKind::Pytest;
        Arc::make_mut(&mut test.env)
            .insert("RULEGEN_PYTEST_LIST".into(), Text::Plain(answer.to_string_lossy().into()));
        plan::add_pytest_files(&mut plan, &workspace.layout);
        ask(&plan, &mut chore, &args.args, None)?;
        return Ok(file::read_text(&answer)?.lines().map(str::to_owned).collect());
    }
    // A program that is built here cannot be looked into, and most of those are gtest's.
    let is_gtest = || {
        let program = std::fs::read(root.join(&test.program.path)).ok();
        args.args.is_empty()
            && program
                .is_none_or(|bytes| regex::bytes::Regex::new("gtest").is_ok_and(|name| name.is_match(&bytes)))
    };
    let gtest = args.kind.map_or_else(is_gtest, |kind| kind == Listing::Gtest);
    let arguments: Vec<String> =
        args.args.iter().cloned().chain(gtest.then(|| "--gtest_list_tests".to_owned())).collect();
    ask(&plan, &mut chore, &arguments, Some(&answer))?;
    let text = file::read_text(&answer)?;
    Ok(if gtest {
        gtest_cases(&text)
    } else {
        text.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect()
    })
}

fn is_for_pytest(test: &Test, root: &Path) -> bool {
    let defines_tests = || judge::only_defines_tests(&root.join(&test.program.path));
    test.program.kind == ProgramKind::Pytest || (test.program.kind == ProgramKind::Python && defines_tests())
}

/// Runs the plan's last action, with its standard output in the file `stdout`.
fn ask(plan: &Plan, chore: &mut Chore, arguments: &[String], stdout: Option<&Path>) -> Result<()> {
    let setup = &mut chore.options.setup;
    setup.test_args = arguments.to_vec();
    setup.run_under = stdout.map(|path| format!("exec >{};", words::quote(&path.to_string_lossy())));
    let mut terminal = Terminal::for_step(TestOutput::Errors);
    let mut show_trouble = |event: &Event| {
        if matches!(event, Event::Finished(outcome) if outcome.status.is_trouble()) {
            terminal.show(event);
        }
    };
    let record = chore.run(plan, &[plan.actions.len() - 1], &mut show_trouble)?;
    let listed = record.outcomes.iter().all(|outcome| outcome.status.is_green());
    listed
        .then_some(())
        .context("the cases could not be listed, so nothing was written")
        .blame(Code::Definitions)
}

/// gtest prints "Suite." and then each of its cases indented, both perhaps with a comment.
fn gtest_cases(listing: &str) -> BTreeSet<String> {
    let (mut suite, mut cases) = (None, BTreeSet::new());
    for line in listing.lines().map(|line| line.split("  #").next().unwrap_or_default().trim_end()) {
        match line.strip_prefix("  ") {
            Some(case) => cases.extend(suite.map(|suite| format!("{suite}{case}"))),
            None => suite = Some(line).filter(|line| line.ends_with('.') && !line.contains(' ')),
        }
    }
    cases
}
