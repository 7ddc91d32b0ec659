//! Takes the values of inherited variables, and of `--test_env`, out of what a test has printed.

use std::collections::BTreeSet;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, MatchKind};
use regex::Regex;

/// Shorter values are no secrets, and would be found everywhere.
const SHORTEST: usize = 6;

/// pytest shortens a long value to two ends, each of at most so many characters.
const LONGEST_END: usize = 120;

static GIVEN: OnceLock<Vec<(String, String)>> = OnceLock::new();

/// Hides these variables' values beside the inherited ones. It must be called before any report is made.
pub fn hide_values(variables: Vec<(String, String)>) {
    GIVEN.get_or_init(|| variables);
}

/// The value as it is, and as JSON, Python and a shell print it.
fn spellings(value: &str) -> BTreeSet<String> {
    let json = serde_json::Value::from(value).to_string();
    let controls = value.replace('\\', "\\\\").replace('\n', "\\n").replace('\r', "\\r").replace('\t', "\\t");
    let in_double_quotes =
        ['\\', '"', '$', '`'].iter().fold(value.to_owned(), |text, c| text.replace(*c, &format!("\\{c}")));
    let inner = json[1..json.len() - 1].to_owned();
    [
        value.to_owned(),
        inner,
        controls.replace('\'', "\\'"),
        controls,
        in_double_quotes,
        value.replace('\'', "'\\''"),
    ]
    .into()
}

/// Each text to look for, with what takes its place.
fn replacements(name: &str, value: &str, is_secret: bool) -> Vec<(String, String)> {
    let marks = ["=", "=\"", "='", "=$'", "': '", "': \"", "': b'", "\": \"", "\":\""];
    let mut all = Vec::new();
    for spelling in spellings(value) {
        for before in marks.iter().map(|mark| format!("{name}{mark}")).chain(is_secret.then(String::new)) {
            all.push((format!("{before}{spelling}"), format!("{before}${name}")));
        }
        let before = if is_secret { String::new() } else { format!("{name}': '") };
        for (end, _) in spelling.char_indices().take(LONGEST_END).skip(SHORTEST) {
            all.push((format!("{before}{}...", &spelling[..end]), format!("{before}${name}...")));
        }
        for (start, _) in spelling.char_indices().rev().take(LONGEST_END).skip(SHORTEST).filter(|_| is_secret)
        {
            all.push((format!("...{}", &spelling[start..]), format!("...${name}")));
        }
    }
    let lines = value.lines().filter(|line| is_secret && line.len() >= SHORTEST);
    all.extend(lines.map(|line| (line.to_owned(), format!("${name}"))));
    all
}

/// A secret is taken out wherever it stands, and any other value where its name stands before it.
pub fn without_secrets(text: &str) -> String {
    static SECRETS: LazyLock<Option<(AhoCorasick, Vec<String>)>> = LazyLock::new(|| {
        let [in_name, in_value] =
            ["(?i)auth|credential|cookie|key|passw|private|secret|token|webhook", "://[^/@]*:[^/@]+@"]
                .map(|pattern| Regex::new(pattern).expect("it is valid"));
        let given = GIVEN.get().into_iter().flatten().map(|(name, value)| (name.into(), value.into()));
        let variables = std::env::vars_os().chain(given).filter(|(_, value)| value.len() >= SHORTEST);
        let (found, shown): (Vec<String>, Vec<String>) = variables
            .flat_map(|(name, value)| {
                let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
                replacements(&name, &value, in_name.is_match(&name) || in_value.is_match(&value))
            })
            .unzip();
        Some((AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(found).ok()?, shown))
    });
    SECRETS.as_ref().map_or_else(|| text.to_owned(), |(secrets, shown)| secrets.replace_all(text, shown))
}
