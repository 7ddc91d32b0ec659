//! Copies the ends of tests' logs and the cases of their XML reports into their outcomes.

use rayon::prelude::*;

use super::inert;
use super::secrets::without_secrets;
use crate::event::Outcome;
use crate::judge;
use crate::spec::Status;

/// How much is kept of the log of a test that went wrong, and of any other.
const TAILS: [u64; 2] = [32 << 10, 2 << 10];

/// For all logs together, those of failures first. A report has to open in a browser.
const BUDGET: u64 = 48 << 20;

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
        let of_cases = outcome
            .cases
            .iter_mut()
            .flat_map(|case| [&mut case.class, &mut case.name, &mut case.message, &mut case.details]);
        let of_attempts = outcome.attempts.iter_mut().map(|attempt| &mut attempt.reason);
        for text in of_cases.chain(of_attempts).chain([&mut outcome.reason]).filter(|text| !text.is_empty()) {
            *text = without_secrets(text);
        }
    });
}
