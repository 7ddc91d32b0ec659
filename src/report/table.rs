//! Lines up text in columns.

use console::{Alignment, measure_text_width, pad_str};

/// The columns in `numbers` are aligned to the right.
pub fn table(rows: &[Vec<String>], indent: &str, numbers: std::ops::Range<usize>) -> String {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let width =
        |at: usize| rows.iter().filter_map(|row| row.get(at)).map(|cell| measure_text_width(cell)).max();
    let widths: Vec<usize> = (0..columns).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let alignment = |at| if numbers.contains(&at) { Alignment::Right } else { Alignment::Left };
        let cells: Vec<_> =
            row.iter().enumerate().map(|(at, cell)| pad_str(cell, widths[at], alignment(at), None)).collect();
        format!("{indent}{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}
