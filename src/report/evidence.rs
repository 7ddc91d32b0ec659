//! Copies the ends of tests' logs and the cases of their XML reports into their outcomes.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use rayon::prelude::*;
use regex::Regex;

use super::inert;
use crate::event::Outcome;
use crate::judge;
use crate::spec::Status;

/// How much is kept of the log of a test that went wrong, and of any other.
const TAILS: [u64; 2] = [32 << 10, 2 << 10];

/// For all logs together, those of failures first. A report has to open in a browser.
const BUDGET: u64 = 48 << 20;

/// Shorter values are no secrets, and would be found everywhere.
const SHORTEST_SECRET: usize = 6;

/// A test inherits the caller's environment, and may print it. So the value of any variable that
/// is named like a secret is taken out, and so is that of any `NAME=value` or `'NAME': 'value'`.
pub fn without_secrets(text: &str) -> String {
    static SECRETS: LazyLock<Option<(AhoCorasick, Vec<String>)>> = LazyLock::new(|| {
        let is_secret = Regex::new("(?i)auth|credential|cookie|key|passw|private|secret|token|webhook")
            .expect("it is valid");
        let (mut found, mut shown) = (Vec::new(), Vec::new());
        for (name, value) in std::env::vars_os().filter(|(_, value)| value.len() >= SHORTEST_SECRET) {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            let before = [
                format!("{name}="),
                format!("{name}=\""),
                format!("{name}='"),
                format!("{name}': '"),
                format!("{name}\": \""),
            ];
            for before in before.into_iter().chain(is_secret.is_match(&name).then(String::new)) {
                found.push(format!("{before}{value}"));
                shown.push(format!("{before}${name}"));
            }
        }
        Some((AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(found).ok()?, shown))
    });
    SECRETS.as_ref().map_or_else(|| text.to_owned(), |(secrets, shown)| secrets.replace_all(text, shown))
}

fn is_notable(outcome: &Outcome) -> bool {
    !matches!(outcome.status, Status::Passed | Status::Skipped)
}

pub fn gather(outcomes: &mut [Outcome]) {
    let with_log = |notable| {
        outcomes
            .iter()
            .filter(|outcome| outcome.log.is_some() && is_notable(outcome) == notable)
            .count()
            .max(1) as u64
    };
    let of_notable = TAILS[0].min(BUDGET / with_log(true));
    let of_others = TAILS[1].min(BUDGET.saturating_sub(of_notable * with_log(true)) / with_log(false));
    outcomes.par_iter_mut().for_each(|outcome| {
        let length = if is_notable(outcome) { of_notable } else { of_others };
        if let Some((text, is_cut)) = outcome.log.as_deref().and_then(|log| judge::tail(log, length).ok()) {
            // The first line may start in the middle of a secret.
            let text = if is_cut {
                format!(
                    "[the log has more above this]\n{}",
                    text.split_once('\n').map_or("", |(_, rest)| rest)
                )
            } else {
                text
            };
            outcome.output = Some(inert(&without_secrets(&text)));
        }
        let mut last = std::collections::BTreeMap::new();
        last.extend(
            outcome.attempts.iter().map(|attempt| ((attempt.run, attempt.shard), attempt.xml.as_deref())),
        );
        outcome.cases = last.into_values().flatten().flat_map(judge::cases).collect();
        let of_cases = outcome.cases.iter_mut().flat_map(|case| [&mut case.message, &mut case.details]);
        let of_attempts = outcome.attempts.iter_mut().map(|attempt| &mut attempt.reason);
        for text in of_cases.chain(of_attempts).chain([&mut outcome.reason]).filter(|text| !text.is_empty()) {
            *text = without_secrets(text);
        }
    });
}
