//! Reads what a test's framework wrote to `XML_OUTPUT_FILE`.

use std::io::BufReader;
use std::path::Path;

use anyhow::{Result, ensure};
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use crate::event::Case;
use crate::spec::Status;
use crate::{file, limits};

/// Of what a case says about its failure, this many bytes are kept.
const LONGEST_DETAILS: usize = 4 << 10;

/// Why a test that exited with 0 has not passed, if the report says that it has not.
pub fn objection(report: &Path, names_cases: bool) -> Option<(Status, String)> {
    let (mut all, mut skipped, mut first_failed, mut first_excuse) = (0, 0, None, None);
    let counts_failures = read(report, |case| {
        all += 1;
        if case.status == Status::Skipped {
            skipped += 1;
            first_excuse = first_excuse.take().or(Some(case.message).filter(|text| !text.is_empty()));
        } else if case.status != Status::Passed {
            first_failed.get_or_insert(case.name);
        }
    });
    Some(match (counts_failures, first_failed) {
        (Err(error), _) => (Status::Error, format!("its XML report is unreadable: {error:#}")),
        (_, Some(case)) => {
            (Status::Failed, format!("exited with 0, but its XML report says that {case} failed"))
        }
        (Ok(true), _) => (Status::Failed, "exited with 0, but its XML report counts failures".into()),
        _ if all == 0 && names_cases => {
            (Status::Error, "its --gtest_filter matches no case of the program; discover them again".into())
        }
        _ if all == 0 => (Status::Skipped, "its XML report has no test case".into()),
        _ if skipped == all => {
            let excuse = first_excuse.map(|excuse| format!(": {excuse}")).unwrap_or_default();
            (Status::Skipped, format!("every case skipped itself{excuse}"))
        }
        _ => return None,
    })
}

/// Whether pytest says that it could not set a case up.
pub fn failed_on_setup(report: &Path) -> bool {
    let mut failed = false;
    read(report, |case| failed |= !case.status.is_green() && case.message.starts_with("failed on setup"))
        .is_ok()
        && failed
}

/// The cases of a report, as far as it can be read.
pub fn cases(report: &Path) -> Vec<Case> {
    let (mut cases, mut counts) = (Vec::new(), [0; 2]);
    let _ = read(report, |case| {
        let count = &mut counts[usize::from(case.status.is_green())];
        *count += 1;
        cases.extend((*count <= limits::CASES).then_some(case));
    });
    cases
}

fn case_of(element: &BytesStart) -> Case {
    // gtest and absl mark a case that is disabled or skipped in attributes.
    let marks = ["status", "result"].map(|key| attribute(element, key));
    let is_skipped =
        marks.iter().flatten().any(|mark| matches!(&**mark, "notrun" | "skipped" | "suppressed"));
    let seconds = attribute(element, "time").and_then(|time| time.parse().ok());
    Case {
        class: attribute(element, "classname").unwrap_or_default(),
        name: attribute(element, "name").unwrap_or_else(|| "a case".into()),
        status: if is_skipped { Status::Skipped } else { Status::Passed },
        duration_s: seconds.filter(|seconds| (0.0..1e9).contains(seconds)).unwrap_or(0.0),
        message: String::new(),
        details: String::new(),
    }
}

/// Hands each case to `take`. Returns whether the report counts failures, or has one outside of any case.
fn read(report: &Path, mut take: impl FnMut(Case)) -> Result<bool> {
    let mut reader = Reader::from_reader(BufReader::new(file::open_up_to(report, limits::XML_REPORT)?));
    reader.config_mut().expand_empty_elements = true;
    let (mut buffer, mut depth, mut counts_failures) = (Vec::new(), 0, false);
    let (mut open, mut is_in_failure): (Option<Case>, _) = (None, false);
    loop {
        let text = match reader.read_event_into(&mut buffer)? {
            Event::Start(element) => {
                depth += 1;
                let status = match element.local_name().as_ref() {
                    "testcase" => open.replace(case_of(&element)).map(&mut take).and(None),
                    "testsuite" | "testsuites" => {
                        let mut counts =
                            ["failures", "errors"].into_iter().filter_map(|key| attribute(&element, key));
                        counts_failures |=
                            counts.any(|count| count.parse().is_ok_and(|count: u64| count > 0));
                        None
                    }
                    "skipped" => Some(Status::Skipped),
                    "failure" => Some(Status::Failed),
                    "error" => Some(Status::Error),
                    _ => None,
                };
                is_in_failure = status.is_some_and(|status| !status.is_green());
                match (status, &mut open) {
                    (Some(status), Some(case)) if case.status.is_green() => {
                        let message = attribute(&element, "message").unwrap_or_default();
                        case.message = Vec::from_iter(message.split_whitespace()).join(" ");
                        case.status = status;
                    }
                    (_, None) => counts_failures |= is_in_failure,
                    _ => {}
                }
                None
            }
            Event::End(element) => {
                (depth, is_in_failure) = (depth - 1, false);
                open.take_if(|_| element.local_name().as_ref() == "testcase").map(&mut take).and(None)
            }
            Event::Text(text) if is_in_failure => Some(text.xml10_content().into_owned()),
            Event::CData(text) if is_in_failure => Some(text.xml10_content().into_owned()),
            Event::GeneralRef(name) if is_in_failure => {
                quick_xml::escape::unescape(&format!("&{};", name.xml10_content()))
                    .ok()
                    .map(|text| text.into_owned())
            }
            Event::Eof => break,
            _ => None,
        };
        if let Some((text, case)) = text.zip(open.as_mut()) {
            case.details +=
                &text[..text.floor_char_boundary(LONGEST_DETAILS.saturating_sub(case.details.len()))];
        }
        buffer.clear();
    }
    ensure!(depth == 0, "it is cut short");
    Ok(counts_failures)
}

fn attribute(element: &BytesStart, key: &str) -> Option<String> {
    let value = element.try_get_attribute(key).ok()??.normalized_value(XmlVersion::Implicit1_0).ok()?;
    // Two names can differ only in their spaces.
    Some(value.chars().map(|c| if c.is_control() { ' ' } else { c }).take(500).collect())
}
