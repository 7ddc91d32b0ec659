//! What `rulegen audit` says.

use super::{counted, section};
use crate::audit::Findings;

pub fn findings(findings: &Findings) -> String {
    let lists = [
        ("Tests that no lane can run", &findings.tests),
        ("Checks that no lane applies", &findings.checks),
        ("Entries that match nothing", &findings.entries),
    ];
    let list = |(title, found): (&str, &Vec<(String, String)>)| {
        section(
            &format!("{title} ({})", found.len()),
            found.iter().map(|(what, why)| format!("{what}: {why}")),
        )
    };
    let count: usize = lists.iter().map(|(_, found)| found.len()).sum();
    let closing = format!(
        "Audited {} against {}: {}.\n",
        counted(findings.tests_seen, "test"),
        counted(findings.lanes, "lane"),
        counted(count, "finding")
    );
    (lists.map(list).concat() + "\n" + &closing).trim_start().to_owned()
}
