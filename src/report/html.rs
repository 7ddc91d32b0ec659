//! One self-contained page. It gets the results as data, and its script puts them in as text.

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::summary::COLUMNS;
use super::{Merge, Merged, inert};
use crate::event::{Code, Outcome};
use crate::spec::{param_text, words};

const PAGE: &str = include_str!("page/page.html.hbs");
const STYLE: &str = include_str!("page/page.css");
const SCRIPT: &str = include_str!("page/page.js");

/// Each distinct text stands once, and is known by its place.
#[derive(Default)]
struct Texts {
    places: FxHashMap<String, usize>,
    all: Vec<String>,
}

impl Texts {
    fn place(&mut self, text: &str) -> usize {
        self.places.get(text).copied().unwrap_or_else(|| {
            self.all.push(inert(text));
            *self.places.entry(text.to_owned()).or_insert(self.all.len() - 1)
        })
    }
}

/// The tests of a row differ only in their backend.
fn row_of(test: &Outcome) -> &str {
    let by_source =
        || test.source.as_ref().filter(|_| test.backend.is_some()).unwrap_or(&test.label).as_str();
    test.label.as_str().rsplit_once(crate::label::BEFORE_BACKEND).map_or_else(by_source, |(row, _)| row)
}

fn status_of(outcome: &Outcome) -> usize {
    COLUMNS.iter().position(|status| *status == outcome.status).unwrap_or_default()
}

/// The script's `Test` reads this.
fn test(Merged { deciding, all }: &Merged, texts: &mut Texts) -> Value {
    let (label, row) = (deciding.label.as_str(), row_of(deciding));
    let axes: Vec<_> = deciding
        .params
        .iter()
        .map(|(axis, value)| [texts.place(axis), texts.place(&param_text(value))])
        .collect();
    let outcomes = all.iter().map(|(run, outcome)| {
        let [reason, devices, output] =
            [&outcome.reason, &outcome.devices.join(", "), outcome.output.as_deref().unwrap_or_default()]
                .map(|text| texts.place(text));
        json!([
            run,
            status_of(outcome),
            reason,
            devices,
            output,
            (outcome.duration_s * 1e3) as u64,
            u8::from(outcome.cached),
            u8::from(outcome.excluded),
            u8::from(outcome.filtered)
        ])
    });
    let outcomes: Vec<Value> = outcomes.collect();
    let (start, rest) = label.strip_prefix(row).map_or(("", label), |rest| (row, rest));
    let [row, start, rest, backend] =
        [row, start, rest, deciding.backend.as_deref().unwrap_or("(none)")].map(|text| texts.place(text));
    json!([row, start, rest, backend, status_of(deciding), axes, outcomes])
}

/// For each device of a run, when it was in use, in milliseconds from the start of that run.
fn timeline(merge: &Merge, run: usize) -> Value {
    let results = &merge.runs[run];
    let attempts = results
        .tests
        .iter()
        .chain(&results.helpers)
        .filter(|test| !test.cached)
        .flat_map(|test| &test.attempts);
    let spans: Vec<_> = attempts.filter_map(|attempt| Some((attempt.span?, attempt))).collect();
    let start = spans.iter().map(|([from, _], _)| *from).min().unwrap_or(0);
    let of_device = |name: &String| {
        let own = spans.iter().filter(|(_, attempt)| attempt.devices.contains(name));
        own.map(|([from, to], attempt)| {
            [from - start, to.saturating_sub(start), u64::from(attempt.status.is_trouble())]
        })
        .collect::<Vec<_>>()
    };
    let devices = results.devices.iter().map(|device| json!({"name": inert(&device.title()), "model": device.model, "spans": of_device(&device.name)}));
    json!({"length": spans.iter().map(|([_, to], _)| to.saturating_sub(start)).max(), "devices": devices.collect::<Vec<_>>()})
}

pub fn html(merge: &Merge) -> Result<String> {
    let mut texts = Texts::default();
    let tests: Vec<Value> = merge.tests.iter().map(|merged| test(merged, &mut texts)).collect();
    let run = |at: usize| json!({"title": merge.title(at), "revision": merge.runs[at].revision, "command": merge.command(at), "timeline": timeline(merge, at)});
    let never_run: Vec<_> =
        merge.never_run.iter().map(|(label, why)| [texts.place(label.as_str()), texts.place(why)]).collect();
    let changes = merge.changes.iter().map(|(change, labels)| {
        json!([change.title(), labels.iter().map(|label| [texts.place(label.as_str())]).collect::<Vec<_>>()])
    });
    let lists: Vec<Value> = changes.chain([json!(["Ran nowhere", never_run])]).collect();
    let data = json!({
        "green": merge.code == Code::Success,
        "problems": merge.problems,
        "statuses": COLUMNS.map(|status| status.name()),
        "runs": (0..merge.runs.len()).map(run).collect::<Vec<_>>(),
        "lists": lists,
        "plainWord": words::PLAIN,
        "tests": tests,
        "texts": texts.all,
    });
    // Nothing but "<" can end a script element, or start a comment in it.
    let values = json!({"style": STYLE, "script": SCRIPT, "data": data.to_string().replace('<', "\\u003c")});
    let mut registry = handlebars::Handlebars::new();
    registry.set_strict_mode(true);
    Ok(registry.render_template(PAGE, &values)?)
}
