//! Searches a log of any length for a regex, in little memory. A match can span lines.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use regex_automata::hybrid::dfa::DFA;
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};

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
    let mut file = File::open(log.unwrap_or(Path::new("/dev/null")))?;
    let (mut buffer, mut offset) = (vec![0; 1 << 16], 0);
    loop {
        let length = file.read(&mut buffer)?;
        if length == 0 {
            let matched = dfa.next_eoi_state(&mut cache, state)?.is_match();
            return Ok(matched.then(|| line_at(&file, offset)));
        }
        for (at, byte) in buffer[..length].iter().enumerate() {
            state = dfa.next_state(&mut cache, state, *byte)?;
            // A match shows one byte after its end.
            if state.is_match() {
                return Ok(Some(line_at(&file, offset + at as u64)));
            }
        }
        offset += length as u64;
    }
}

/// At most 200 bytes of the line that holds the byte before `end`.
fn line_at(file: &File, end: u64) -> String {
    let (start, mut around) = (end.saturating_sub(120), [0; 200]);
    let length = file.read_at(&mut around, start).unwrap_or(0);
    let (before, after) = around[..length].split_at(((end - start) as usize).saturating_sub(1).min(length));
    let is_break = |byte: &u8| *byte == b'\n';
    let line = [before.rsplit(is_break).next(), after.split(is_break).next()]
        .map(Option::unwrap_or_default)
        .concat();
    String::from_utf8_lossy(&line).trim().to_owned()
}
