//! Searches a log of any length for a regex, in little memory. A match can span lines.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;
use regex_automata::hybrid::dfa::DFA;
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};

/// How many bytes are shown on each side of a match's end.
const SHOWN: usize = 100;

/// The line on which the first match ends. `^` and `$` match at every line, and no log is an empty one.
pub fn first_match(log: Option<&Path>, pattern: &str) -> Result<Option<String>> {
    let build = |unicode| {
        let syntax = syntax::Config::new().multi_line(true).crlf(true).utf8(false).unicode(unicode);
        let config = DFA::config().skip_cache_capacity_check(true);
        DFA::builder()
            .configure(config)
            .syntax(syntax)
            .thompson(thompson::Config::new().utf8(false))
            .build(pattern)
            .ok()
    };
    // This engine has `\b` only for ASCII.
    let dfa =
        build(true).or_else(|| build(false)).with_context(|| format!("cannot search for /{pattern}/"))?;
    let mut cache = dfa.create_cache();
    let mut state = dfa.start_state(&mut cache, &start::Config::new())?;
    let file = File::open(log.unwrap_or(Path::new("/dev/null")))?;
    let mut text = DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).build(file);
    let mut window = Vec::new();
    loop {
        window.drain(..window.len().saturating_sub(SHOWN));
        let seen = window.len();
        if text.by_ref().take(1 << 16).read_to_end(&mut window)? == 0 {
            return Ok(dfa.next_eoi_state(&mut cache, state)?.is_match().then(|| line_at(&window, seen)));
        }
        for (at, byte) in window.iter().enumerate().skip(seen) {
            state = dfa.next_state(&mut cache, state, *byte)?;
            // A match shows one byte after its end.
            if state.is_match() {
                return Ok(Some(line_at(&window, at)));
            }
        }
    }
}

/// The part of its line that is near the byte before `end`.
fn line_at(text: &[u8], end: usize) -> String {
    let (before, after) = text.split_at(end.saturating_sub(1));
    let (before, after) = (&before[before.len().saturating_sub(SHOWN)..], &after[..after.len().min(SHOWN)]);
    let is_break = |byte: &u8| *byte == b'\n';
    let line = [before.rsplit(is_break).next(), after.split(is_break).next()]
        .map(Option::unwrap_or_default)
        .concat();
    String::from_utf8_lossy(&line).trim().to_owned()
}
