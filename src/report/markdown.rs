//! A summary for a CI job's page, short enough for GitHub's limit of 1 MiB.

use std::collections::BTreeMap;

use super::summary::{COLUMNS, counts, remarks};
use super::{Merge, counted, inert};
use crate::event::Code;
use crate::spec::Status;

const MOST_LISTED: usize = 100;
const MOST_LOGS: usize = 20;
const LOG_LINES: usize = 40;
const LONGEST_LINE: usize = 300;

/// Text that no renderer takes for markup, a link, a mention or an emoji, on one line.
fn literal(text: &str) -> String {
    let text: String = inert(text).replace(['\n', '\t'], " ").chars().take(LONGEST_LINE).collect();
    match text.trim() {
        "" => String::new(),
        text if !text.contains(['`', '|', '<', '>', '&', '[', '\\']) => format!("`{text}`"),
        text => format!("<code>{}</code>", entities(text, |c| c.is_ascii_punctuation())),
    }
}

fn entities(text: &str, is_special: impl Fn(char) -> bool) -> String {
    text.chars().map(|c| if is_special(c) { format!("&#{};", u32::from(c)) } else { c.to_string() }).collect()
}

fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let line = |cells: &[&str]| format!("| {} |\n", cells.join(" | "));
    let rows: String =
        rows.into_iter().map(|row| line(&row.iter().map(String::as_str).collect::<Vec<_>>())).collect();
    format!("\n{}{}{rows}", line(header), line(&vec!["---"; header.len()]))
}

fn section(title: &str, header: &[&str], rows: Vec<Vec<String>>) -> String {
    let (count, more) = (rows.len(), rows.len().saturating_sub(MOST_LISTED));
    let rest = if more > 0 { format!("\nAnd {more} more.\n") } else { String::new() };
    if count == 0 {
        String::new()
    } else {
        format!("\n### {title} ({count})\n{}{rest}", table(header, rows.into_iter().take(MOST_LISTED)))
    }
}

pub fn markdown(merge: &Merge) -> String {
    let verdict = if merge.code == Code::Success { "✅ Passed" } else { "❌ Failed" };
    let remarks = remarks(merge.tests.iter().map(|test| test.deciding));
    let mut text = format!(
        "## {verdict}: {}, {}{remarks}\n",
        counted(merge.tests.len(), "test"),
        counts(|status| merge.count(status))
    );
    text += &section(
        "Problems",
        &["Problem"],
        merge.problems.iter().map(|problem| vec![literal(problem)]).collect(),
    );

    let columns: Vec<Status> =
        COLUMNS.into_iter().filter(|status| *status == Status::Passed || merge.count(*status) > 0).collect();
    let mut backends: BTreeMap<(&str, Status), usize> = BTreeMap::new();
    merge.tests.iter().for_each(|test| {
        *backends
            .entry((test.deciding.backend.as_deref().unwrap_or("(none)"), test.deciding.status))
            .or_default() += 1
    });
    let mut names: Vec<&str> = backends.keys().map(|(name, _)| *name).collect();
    names.dedup();
    let row = |name| {
        [literal(name)]
            .into_iter()
            .chain(columns.iter().map(|status| backends.get(&(name, *status)).unwrap_or(&0).to_string()))
            .collect()
    };
    text += &table(
        &["Backend"].into_iter().chain(columns.iter().map(|status| status.name())).collect::<Vec<_>>(),
        names.into_iter().take(MOST_LISTED).map(row),
    );

    let outcomes = merge.tests.iter().flat_map(|test| &test.all);
    let notable: Vec<_> =
        outcomes.filter(|(_, test)| test.status.is_trouble() || test.status == Status::Flaky).collect();
    let place = |run: usize, devices: &[String]| {
        literal(&[&[merge.title(run)][..usize::from(merge.runs.len() > 1)], devices].concat().join(", "))
    };
    let rows = notable.iter().map(|(run, test)| {
        vec![
            literal(test.label.as_str()),
            test.status.name().to_owned(),
            place(*run, &test.devices),
            literal(&test.reason),
        ]
    });
    text += &section("Failed or flaky", &["Test", "Status", "Where", "Reason"], rows.collect());
    for (label, output) in
        notable.iter().filter_map(|(_, test)| Some((&test.label, test.output.as_ref()?))).take(MOST_LOGS)
    {
        let mut lines: Vec<String> = inert(output)
            .lines()
            .rev()
            .take(LOG_LINES)
            .map(|line| line.chars().take(LONGEST_LINE).collect())
            .collect();
        lines.reverse();
        // On one line of the file, since a blank line would end the HTML.
        let [label, log] =
            [label.as_str(), &lines.join("\n")].map(|text| entities(text, |c| "<>&\n".contains(c)));
        text += &format!("\n<details><summary>{label}</summary><pre>{log}</pre></details>\n");
    }
    for (change, labels) in &merge.changes {
        text += &section(
            change.title(),
            &["Test"],
            labels.iter().map(|label| vec![literal(label.as_str())]).collect(),
        );
    }
    text + &section(
        "Ran nowhere",
        &["Test", "Why"],
        merge.never_run.iter().map(|(label, why)| vec![literal(label.as_str()), literal(why)]).collect(),
    )
}
