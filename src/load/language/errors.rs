//! Puts a Starlark error into words.

use anyhow::anyhow;

use super::syntax::original;

/// The cause, then the place with its line of source, then each call that led there.
pub fn plain(error: starlark::Error) -> anyhow::Error {
    let mut text = format!("{:#}", error.without_diagnostic());
    if let Some(name) = ["e2e_test_suite", "fixture", "check", "mode"]
        .iter()
        .find(|name| text.starts_with(&format!("Variable `{name}` not found")))
    {
        text = format!("{name} is not loaded; add load(\"@rulegen//rules:defs.bzl\", \"{name}\")");
    }
    let frames = &error.call_stack().frames;
    // A call's location lies in the function that the frame before it names.
    let callers = [None].into_iter().chain(frames.iter().map(|frame| Some(frame.name.as_str())));
    let mut places: Vec<_> = (frames.iter().zip(callers))
        .filter_map(|(frame, caller)| Some((frame.location.as_ref()?, caller)))
        .collect();
    if let Some(span) = error.span().filter(|span| places.last().is_none_or(|last| last.0 != *span)) {
        places.push((span, frames.last().map(|frame| frame.name.as_str())));
    }
    for (depth, (span, function)) in places.iter().rev().enumerate() {
        let begin = span.resolve_span().begin;
        let line = span.file.source_line(begin.line);
        let column = original(&line.chars().take(begin.column).collect::<String>()).chars().count();
        let source: String =
            original(line).trim().chars().take(120).map(|c| if c.is_control() { ' ' } else { c }).collect();
        let function =
            function.filter(|name| !matches!(*name, "<module>" | "None")).map(|name| format!(", in {name}"));
        text += &format!(
            "\n  {} {}:{}:{}{}\n      {source}",
            if depth == 0 { "at" } else { "called from" },
            span.filename(),
            begin.line + 1,
            column + 1,
            function.unwrap_or_default(),
        );
    }
    anyhow!(text)
}
