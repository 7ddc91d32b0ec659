//! What a person or a program gets to see. Nothing here changes a run.

mod acceptance;
mod changes;
mod devices;
mod evidence;
mod explanation;
mod findings;
mod html;
mod junit;
mod kind;
mod lines;
mod listing;
mod markdown;
mod merge;
mod progress;
mod results;
mod secrets;
mod summary;
mod table;
mod terminal;

pub use acceptance::Acceptance;
pub use changes::{UNKNOWN_IMPORTS, editable_change, unowned_changes};
pub use devices::{device_table, driver_table};
pub use explanation::{Explanation, dry_run_line, explanation};
pub use findings::findings;
use html::html;
use junit::junit;
pub use kind::Kind;
pub use listing::{dot, json, matrix, warn_of_unloaded};
use markdown::markdown;
pub use merge::Merge;
use merge::Merged;
pub use results::{Circumstances, Results};
pub use secrets::hide_values;
pub use summary::merge_summary;
pub use terminal::{Terminal, TestOutput};

/// A test's text with nothing left in it that a terminal would obey, or that XML cannot hold.
fn inert(text: &str) -> String {
    let obeyed = |c: char| (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{fffe}' | '\u{ffff}');
    if !text.contains(obeyed) {
        return text.to_owned();
    }
    console::strip_ansi_codes(text).replace("\r\n", "\n").replace('\r', "\n").replace(obeyed, "\u{fffd}")
}

/// "1 test", "2 tests"
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A titled list, or nothing if that is empty.
fn section(title: &str, lines: impl IntoIterator<Item = String>) -> String {
    let lines: String = lines.into_iter().map(|line| format!("  {}\n", inert(&line))).collect();
    if lines.is_empty() { lines } else { format!("\n{}\n{lines}", console::style(title).bold()) }
}
