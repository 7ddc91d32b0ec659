//! The kinds of report file, and how to recognise one that rulegen has written.

use std::path::Path;

use regex::Regex;

use super::{Merge, Results, html, junit, markdown};
use crate::file;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Results,
    Junit,
    Html,
    Markdown,
}

impl Kind {
    pub const ALL: [Kind; 4] = [Kind::Results, Kind::Junit, Kind::Html, Kind::Markdown];

    pub fn flag(self) -> &'static str {
        ["--results", "--junit", "--html", "--markdown"][self as usize]
    }

    pub fn render(
        self,
        merge: &Merge,
        results: &dyn Fn() -> anyhow::Result<String>,
    ) -> anyhow::Result<String> {
        match self {
            Kind::Results => results(),
            Kind::Junit => junit(merge),
            Kind::Html => html(merge),
            Kind::Markdown => Ok(markdown(merge)),
        }
    }

    /// Whether the file is a report of this kind.
    pub fn is_at(self, path: &Path) -> bool {
        let start = match self {
            Kind::Results => r#"\{\s*"version": ?\d+,\s*"exit_code":"#,
            Kind::Junit => r#"<\?xml [^>]*>\s*<testsuites name="rulegen""#,
            Kind::Html => r"<!doctype html>(?s:.*)<title>rulegen report</title>",
            Kind::Markdown => r"## (✅ Passed|❌ Failed): \d+ tests?, \d+ passed",
        };
        let text = file::start_of(path);
        let text = text.trim_start_matches('\u{feff}');
        // A tool such as jq may have sorted the keys of a results file.
        Regex::new(&format!("^{start}")).expect("a valid pattern").is_match(text)
            || (self == Kind::Results && text.starts_with('{') && Results::read(path).is_ok())
    }

    pub fn is_any_at(path: &Path) -> bool {
        path.is_file() && Kind::ALL.iter().any(|kind| kind.is_at(path))
    }
}
