//! The forms of `rulegen list`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::sync::Arc;

use serde::Serialize;

use super::table::table;
use crate::device::Needs;
use crate::graph::{Attr, Graph, Kind, TargetId, UnloadedCall};
use crate::label::Label;
use crate::spec::Expectations;

#[derive(Serialize)]
struct Listed<'a> {
    label: &'a Label,
    kind: &'a str,
    backend: Option<&'a str>,
    source: Option<&'a Label>,
    size: &'a str,
    timeout_s: u32,
    tags: &'a [Arc<str>],
    /// `None` if they depend on something that cannot be known.
    args: Option<&'a [Arc<str>]>,
    needs: Option<&'a Needs>,
    #[serde(flatten)]
    expect: Option<&'a Expectations>,
}

/// Says on standard error that targets may be lacking, with one entry for each load that is to blame.
pub fn warn_of_unloaded<'a>(calls: impl Iterator<Item = &'a UnloadedCall>) {
    let mut by_origin: BTreeMap<&str, Vec<&UnloadedCall>> = BTreeMap::new();
    calls.for_each(|call| by_origin.entry(&call.origin).or_default().push(call));
    if by_origin.is_empty() {
        return;
    }
    let warning = console::style("warning:").for_stderr().yellow().bold();
    let mut text = format!(
        "{warning} the list of tests may be incomplete, since missing repositories are called to declare targets\n"
    );
    for (origin, calls) in by_origin {
        let more =
            if calls.len() > 1 { format!(", and {} more like it", calls.len() - 1) } else { String::new() };
        text += &format!("  {} calls {}{more}: {origin}\n", calls[0].place, calls[0].symbol);
    }
    let _ = io::stderr().write_all(text.as_bytes());
}

pub fn json(out: &mut impl Write, graph: &Graph, tests: &[TargetId]) -> io::Result<()> {
    write!(out, "{{\"version\": 1, \"tests\": [")?;
    for (at, test) in tests.iter().map(|id| &graph[*id]).enumerate() {
        out.write_all(if at == 0 { b"\n" } else { b",\n" })?;
        let listed = Listed {
            label: &test.label,
            kind: test.kind_name(),
            backend: test.backend(),
            source: test.source(),
            size: test.size().name(),
            timeout_s: test.timeout_s(),
            tags: test.tags(),
            args: Some(test.texts(Attr::Args)).filter(|_| {
                test.get(Attr::Args)
                    .map_or(test.attribute("args").is_none_or(|_| test.obstacle().is_none()), |args| {
                        !args.is_deferred()
                    })
            }),
            needs: test.needs.as_deref(),
            expect: test.expect.as_deref(),
        };
        serde_json::to_writer(&mut *out, &listed)?;
    }
    writeln!(out, "\n]}}")
}

/// How many tests each source has on each backend.
pub fn matrix(out: &mut impl Write, graph: &Graph, tests: &[TargetId]) -> io::Result<()> {
    let mut sources: BTreeMap<&Label, BTreeMap<&str, usize>> = BTreeMap::new();
    for test in tests.iter().map(|id| &graph[*id]) {
        let row = sources.entry(test.source().unwrap_or(&test.label)).or_default();
        *row.entry(test.backend().unwrap_or("(none)")).or_default() += 1;
    }
    let backends: BTreeSet<&str> = sources.values().flat_map(BTreeMap::keys).copied().collect();
    let header = ["Source"].iter().chain(&backends).map(|name| name.to_string()).collect();
    let rows = sources.iter().map(|(source, counts)| {
        let cells = backends.iter().map(|backend| counts.get(backend).map_or("-".into(), usize::to_string));
        [source.to_string()].into_iter().chain(cells).collect()
    });
    let rows: Vec<Vec<String>> = [header].into_iter().chain(rows).collect();
    out.write_all(table(&rows, "", 1..usize::MAX).as_bytes())
}

/// The tests, the suites that hold them, and all that they depend on.
pub fn dot(out: &mut impl Write, graph: &Graph, tests: &[TargetId], suites: &[TargetId]) -> io::Result<()> {
    // A label holds no backslash.
    let name = |id: TargetId| format!("\"{}\"", graph[id].label.as_str().replace('"', "\\\""));
    let shown = graph.closure(tests);
    let tests: BTreeSet<&TargetId> = tests.iter().collect();
    writeln!(out, "digraph tests {{\n  rankdir=LR;")?;
    for &id in suites.iter().chain(&shown) {
        let (shape, mut used): (_, Vec<TargetId>) = match graph[id].kind {
            Kind::TestSuite => {
                ("folder", graph.tests_of(id).into_iter().filter(|id| tests.contains(id)).collect())
            }
            kind if kind.is_test() => ("box", graph.dependencies(id).collect()),
            kind => (if kind.is_rule() { "ellipse" } else { "note" }, graph.dependencies(id).collect()),
        };
        used.sort_by_key(|id| &graph[*id].label);
        used.dedup();
        writeln!(out, "  {} [shape={shape}];", name(id))?;
        for used in used {
            writeln!(out, "  {} -> {};", name(id), name(used))?;
        }
    }
    writeln!(out, "}}")
}
