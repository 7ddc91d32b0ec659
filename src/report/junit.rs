//! JUnit XML: a suite for each test in each run, with the test's own cases if it reported any.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::{Merge, inert};
use crate::event::{Case, Outcome};
use crate::spec::Status;

struct Suite<'a> {
    name: String,
    cases: Vec<Case>,
    outcome: Option<&'a Outcome>,
}

/// The four statuses that JUnit has. What is not green here is not green there.
fn plain(status: Status) -> Status {
    match status {
        Status::Passed | Status::Flaky => Status::Passed,
        Status::Skipped | Status::Xfailed => Status::Skipped,
        Status::Failed | Status::Timeout | Status::Xpassed => Status::Failed,
        Status::Error | Status::Cancelled => Status::Error,
    }
}

fn whole(class: &str, name: &str, status: Status, message: String) -> Case {
    Case {
        class: class.to_owned(),
        name: name.to_owned(),
        status: plain(status),
        duration_s: 0.0,
        message,
        details: String::new(),
    }
}

/// The test's own cases, brought in line with its status, and one for the test if they do not account for that.
fn cases_of(outcome: &Outcome) -> Vec<Case> {
    let (label, mut cases) = (outcome.label.as_str(), outcome.cases.clone());
    for case in &mut cases {
        // CI systems tell cases apart by class and name, and every backend has the same ones.
        case.class = if case.class.is_empty() { label.to_owned() } else { format!("{label}.{}", case.class) };
        if outcome.status.is_green() && !case.status.is_green() {
            (case.status, case.message) =
                (Status::Skipped, format!("{}: {}", outcome.status.name(), case.message));
        }
    }
    let is_explained = outcome.status.is_green()
        || (outcome.status == Status::Failed && cases.iter().any(|case| !case.status.is_green()));
    if cases.is_empty()
        || !is_explained
        || (outcome.status == Status::Skipped && cases.iter().any(|case| case.status == Status::Passed))
    {
        let own = whole(
            &crate::label::written(outcome.label.package()),
            label,
            outcome.status,
            outcome.reason.clone(),
        );
        let details = outcome.output.clone().filter(|_| !outcome.status.is_green()).unwrap_or_default();
        cases.push(Case { duration_s: outcome.duration_s, details, ..own });
    }
    cases
}

fn counts<'a>(cases: impl Iterator<Item = &'a Case> + Clone) -> [(&'static str, String); 4] {
    let count = |status| cases.clone().filter(|case| case.status == status).count().to_string();
    [
        ("tests", cases.clone().count().to_string()),
        ("failures", count(Status::Failed)),
        ("errors", count(Status::Error)),
        ("skipped", count(Status::Skipped)),
    ]
}

fn attributes<'a>(pairs: &'a [(&'static str, String)]) -> impl Iterator<Item = (&'a str, &'a str)> {
    pairs.iter().map(|(key, value)| (*key, value.as_str()))
}

pub fn junit(merge: &Merge) -> anyhow::Result<String> {
    let mut suites = Vec::new();
    for (run, outcome) in merge.tests.iter().flat_map(|test| &test.all) {
        let place = if merge.runs.len() > 1 { format!(" ({})", merge.title(*run)) } else { String::new() };
        suites.push(Suite {
            name: format!("{}{place}", outcome.label),
            cases: cases_of(outcome),
            outcome: Some(outcome),
        });
    }
    // A CI system that reads only this file must not show a green run.
    let problem = |(at, problem): (usize, &String)| {
        whole("rulegen", &format!("problem {}", at + 1), Status::Error, problem.clone())
    };
    let cases: Vec<Case> = merge.problems.iter().enumerate().map(problem).collect();
    suites.extend((!cases.is_empty()).then(|| Suite { name: "rulegen".to_owned(), cases, outcome: None }));

    let mut writer = Writer::new_with_indent(Vec::new(), ' ', 2);
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let totals = counts(suites.iter().flat_map(|suite| &suite.cases));
    let root = writer
        .create_element("testsuites")
        .with_attribute(("name", "rulegen"))
        .with_attributes(attributes(&totals[..3]));
    root.write_inner_content(|writer| suites.iter().try_for_each(|suite| write_suite(writer, suite)))?;
    Ok(String::from_utf8(writer.into_inner())? + "\n")
}

fn write_suite(writer: &mut Writer<Vec<u8>>, Suite { name, cases, outcome }: &Suite) -> io::Result<()> {
    let own = [
        ("name", inert(name)),
        ("time", format!("{:.3}", outcome.map_or(0.0, |outcome| outcome.duration_s))),
    ];
    let element = writer
        .create_element("testsuite")
        .with_attributes(attributes(&own))
        .with_attributes(attributes(&counts(cases.iter())));
    let written = element.write_inner_content(|writer| {
        outcome.iter().try_for_each(|outcome| write_properties(writer, outcome))?;
        cases.iter().try_for_each(|case| write_case(writer, case))?;
        match outcome.and_then(|outcome| outcome.output.as_deref()) {
            Some(output) => writer
                .create_element("system-out")
                .write_text_content(BytesText::new(&inert(output)))
                .map(drop),
            None => Ok(()),
        }
    });
    written.map(drop)
}

fn write_properties(writer: &mut Writer<Vec<u8>>, outcome: &Outcome) -> io::Result<()> {
    let properties = [
        ("status", outcome.status.name().to_owned()),
        ("backend", outcome.backend.clone().unwrap_or_default()),
        ("devices", outcome.devices.join(",")),
        ("cached", if outcome.cached { "true" } else { "" }.to_owned()),
        ("filtered", if outcome.filtered { "true" } else { "" }.to_owned()),
    ];
    let written = writer.create_element("properties").write_inner_content(|writer| {
        let mut given = properties.iter().filter(|(_, value)| !value.is_empty());
        given.try_for_each(|(name, value)| {
            writer
                .create_element("property")
                .with_attributes([("name", *name), ("value", &inert(value))])
                .write_empty()
                .map(drop)
        })
    });
    written.map(drop)
}

fn write_case(writer: &mut Writer<Vec<u8>>, case: &Case) -> io::Result<()> {
    let own = [
        ("name", inert(&case.name)),
        ("classname", inert(&case.class)),
        ("time", format!("{:.3}", case.duration_s)),
    ];
    let element = writer.create_element("testcase").with_attributes(attributes(&own));
    let kind = match case.status {
        Status::Passed => return element.write_empty().map(drop),
        Status::Skipped => "skipped",
        Status::Failed => "failure",
        _ => "error",
    };
    let written = element.write_inner_content(|writer| {
        let inner = writer.create_element(kind).with_attribute(("message", &*inert(&case.message)));
        inner.write_text_content(BytesText::new(&inert(&case.details))).map(drop)
    });
    written.map(drop)
}
