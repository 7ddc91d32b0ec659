//! Reads what a test's framework wrote to `XML_OUTPUT_FILE`.

use std::path::Path;

use anyhow::{Result, ensure};
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use crate::spec::Status;

#[derive(Default)]
struct Cases {
    all: usize,
    skipped: usize,
    /// Whether a suite says that it has failures.
    counts_failures: bool,
    first_failed: Option<String>,
    failed_on_setup: bool,
    first_excuse: Option<String>,
}

/// Why a test that exited with 0 has not passed, if the report says that it has not.
pub fn objection(report: &Path, names_cases: bool) -> Option<(Status, String)> {
    match count(report) {
        Err(error) => Some((Status::Error, format!("its XML report is unreadable: {error:#}"))),
        Ok(Cases { first_failed: Some(case), .. }) => {
            Some((Status::Failed, format!("exited with 0, but its XML report says that {case} failed")))
        }
        Ok(Cases { counts_failures: true, .. }) => {
            Some((Status::Failed, "exited with 0, but its XML report counts failures".into()))
        }
        Ok(Cases { all: 0, .. }) if names_cases => Some((
            Status::Error,
            "its --gtest_filter matches no case of the program; discover them again".into(),
        )),
        Ok(Cases { all: 0, .. }) => Some((Status::Skipped, "its XML report has no test case".into())),
        Ok(Cases { all, skipped, first_excuse, .. }) if skipped >= all => {
            let excuse = first_excuse.map(|excuse| format!(": {excuse}")).unwrap_or_default();
            Some((Status::Skipped, format!("every case skipped itself{excuse}")))
        }
        Ok(_) => None,
    }
}

/// Whether pytest says that it could not set a case up.
pub fn failed_on_setup(report: &Path) -> bool {
    count(report).is_ok_and(|cases| cases.failed_on_setup)
}

fn count(report: &Path) -> Result<Cases> {
    let mut reader = Reader::from_file(report)?;
    reader.config_mut().expand_empty_elements = true;
    let (mut cases, mut buffer, mut depth) = (Cases::default(), Vec::new(), 0);
    let (mut name, mut skipped) = ("a case".to_owned(), false);
    loop {
        match reader.read_event_into(&mut buffer)? {
            Event::Start(element) => {
                depth += 1;
                match element.local_name().as_ref() {
                    "testcase" => {
                        name = attribute(&element, "name").unwrap_or_else(|| "a case".into());
                        // gtest and absl mark a case that is disabled or skipped in attributes.
                        let marks = ["status", "result"].map(|key| attribute(&element, key));
                        let not_run = |mark: &String| matches!(&**mark, "notrun" | "skipped" | "suppressed");
                        skipped = marks.iter().flatten().any(not_run);
                    }
                    "testsuite" | "testsuites" => {
                        let mut counts =
                            ["failures", "errors"].into_iter().filter_map(|key| attribute(&element, key));
                        cases.counts_failures |=
                            counts.any(|count| count.parse().is_ok_and(|count: u64| count > 0));
                    }
                    "skipped" => {
                        skipped = true;
                        let excuse = attribute(&element, "message").filter(|text| !text.is_empty());
                        cases.first_excuse = cases.first_excuse.or(excuse);
                    }
                    "failure" | "error" => {
                        cases.first_failed.get_or_insert_with(|| name.clone());
                        cases.failed_on_setup |= attribute(&element, "message")
                            .is_some_and(|text| text.starts_with("failed on setup"));
                    }
                    _ => {}
                }
            }
            Event::End(element) => {
                depth -= 1;
                if element.local_name().as_ref() == "testcase" {
                    cases.all += 1;
                    cases.skipped += usize::from(skipped);
                }
            }
            Event::Eof => break,
            _ => {}
        }
        buffer.clear();
    }
    ensure!(depth == 0, "it is cut short");
    Ok(cases)
}

fn attribute(element: &BytesStart, key: &str) -> Option<String> {
    let value = element.try_get_attribute(key).ok()??.normalized_value(XmlVersion::Implicit1_0).ok()?;
    Some(value.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(200).collect())
}
