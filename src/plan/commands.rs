//! Works out a test's command line and its compile step, from `command` and `compile`.

use anyhow::{Context, Result, bail};

use super::expand::Expander;
use super::program::{program_at, program_of};
use super::text::DEVICE;
use super::{Invocation, Program, ProgramKind, Text};
use crate::graph::{Attr, Kind};
use crate::label::Label;

/// The test's program, and the arguments that come before those of `args`.
pub fn command(expander: &Expander) -> Result<Invocation> {
    let Expander { graph, target, .. } = *expander;
    let (runner, compiles) = (target.texts(Attr::Command), !target.texts(Attr::Compile).is_empty());
    let values = target.dict(Attr::Env).iter().map(|(_, value)| value);
    let mentions = |variable| {
        runner.iter().chain(target.texts(Attr::Args)).chain(values.clone()).any(|w| w.contains(variable))
    };
    if !runner.is_empty() {
        // A runner that was not told of the source would pass without having looked at it.
        let subject = if compiles { "$(COMPILED)" } else { "$(SRC)" };
        let unsaid =
            (target.source().is_some() && !mentions("$(SRC)") && !mentions("$(COMPILED)")).then_some(subject);
        return invocation(expander, runner.iter().map(|word| &**word).chain(unsaid))
            .context("in the runner");
    }
    let is_program =
        |source: &Label| source.name().ends_with(".sh") || graph.actual(source).kind.is_program();
    if compiles
        && target.kind == Kind::ShTest
        && !mentions("$(COMPILED)")
        && !target.source().is_some_and(is_program)
    {
        return invocation(expander, ["$(COMPILED)"]);
    }
    Ok(Invocation { program: program_of(graph, target)?, args: Vec::new() })
}

pub fn compile(expander: &Expander) -> Result<Option<Invocation>> {
    let words = expander.target.texts(Attr::Compile);
    if words.is_empty() {
        return Ok(None);
    }
    let compile = invocation(expander, words.iter().map(|word| &**word)).context("in \"compile\"")?;
    check_deviceless(&compile.args)?;
    Ok(Some(compile))
}

pub fn wrapper(expander: &Expander) -> Result<Option<Invocation>> {
    let words = expander.target.texts(Attr::Wrapper);
    (!words.is_empty())
        .then(|| invocation(expander, words.iter().map(|word| &**word)).context("in the wrapper"))
        .transpose()
}

pub fn check_deviceless(words: &[Text]) -> Result<()> {
    if words.iter().any(|word| word.uses(DEVICE)) {
        bail!("\"compile\" cannot use $(DEVICE): it runs before the test has one. It can use $(ARCH)");
    }
    Ok(())
}

/// The first word is a label of the target's `data`, a program on PATH, or a path.
fn invocation<'w>(expander: &Expander, words: impl IntoIterator<Item = &'w str>) -> Result<Invocation> {
    let mut words = words.into_iter().peekable();
    let program = match words.next_if(|first| [":", "//", "@"].iter().any(|start| first.starts_with(start))) {
        None => Program::new(ProgramKind::Command, String::new()),
        Some(first) => program_at(expander.graph, expander.target, &expander.declared(first)?)?,
    };
    Ok(Invocation { program, args: words.map(|word| expander.word(word)).collect::<Result<_>>()? })
}
