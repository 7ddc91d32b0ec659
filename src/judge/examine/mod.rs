//! The built-in checks. They read what a test left, which can be huge or damaged, so they run in a
//! process of their own, under the test's timeout.

mod chrome;
mod metrics;
mod packets;
mod perfetto;
mod phase;
mod sqlite;
mod stream;
mod trace;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use self::metrics::Metrics;
use super::compare::compare_folders;
use super::reading;
use super::search::first_match;
use crate::file;
use crate::load::Glob;
use crate::spec::{Examination, Tolerance};

/// The hidden subcommand that calls [`Dossier::objections`].
pub const EXAMINE_COMMAND: &str = "examine";

/// In characters. A parser's complaint may quote all of its input.
const LONGEST_OBJECTION: usize = 2_000;

#[derive(Serialize, Deserialize)]
pub struct Dossier {
    /// Not there if the test printed nothing, or wrote no output.
    pub log: Option<PathBuf>,
    pub outputs: Option<PathBuf>,
    pub examinations: Vec<Examination>,
    pub reference: Option<Reference>,
}

#[derive(Serialize, Deserialize)]
pub struct Reference {
    pub outputs: Option<PathBuf>,
    pub tolerance: Tolerance,
}

impl Dossier {
    /// Everything that is wrong. An output that cannot be read is wrong too, and only a faulty rules file is an error.
    pub fn objections(&self) -> Result<Vec<String>> {
        // Listed before any check, since SQLite may put files beside a database.
        let listing = files_in(self.outputs.as_deref());
        let own = || listing.as_deref().map_err(|error| anyhow!("{error:#}"));
        let (mut all, metrics) = (Vec::new(), Metrics::default());
        let mut note = |what: &str, found: Result<Vec<String>>| {
            let found = found.unwrap_or_else(|error| vec![format!("{error:#}")]);
            let line = |objection: &String| {
                objection.replace('\n', " ").chars().take(LONGEST_OBJECTION).collect::<String>()
            };
            all.extend(found.iter().map(|objection| format!("{what}: {}", line(objection))));
        };
        for examination in &self.examinations {
            match examination {
                Examination::Output { matches, forbids } => {
                    note("check.output", self.of_log(matches, forbids))
                }
                Examination::Sqlite { file, rules } => {
                    let rules = sqlite::read_rules(rules)?;
                    note(
                        "check.sqlite",
                        of_files(own(), file, |path| sqlite::objections(path, &rules, &metrics)),
                    )
                }
                Examination::Trace(check) => {
                    note("check.trace", of_files(own(), &check.file, |path| trace::objections(path, check)))
                }
            }
        }
        if let Some(Reference { outputs, tolerance }) = &self.reference {
            let wanted = files_in(outputs.as_deref());
            note("compare", own().and_then(|actual| Ok(compare_folders(actual, &wanted?, *tolerance))));
        }
        Ok(all)
    }

    fn of_log(&self, matches: &[String], forbids: &[String]) -> Result<Vec<String>> {
        let mut objections = Vec::new();
        for pattern in matches {
            if first_match(self.log.as_deref(), pattern)?.is_none() {
                objections.push(format!("nothing in the log matches /{pattern}/"));
            }
        }
        for pattern in forbids {
            let line = first_match(self.log.as_deref(), pattern)?;
            objections.extend(line.map(|line| format!("/{pattern}/ is forbidden, and the log has {line:?}")));
        }
        Ok(objections)
    }
}

/// Every output that `pattern` matches must pass, and there must be one.
fn of_files(
    outputs: Result<&[(String, PathBuf)]>,
    pattern: &str,
    examine: impl Fn(&Path) -> Result<Vec<String>>,
) -> Result<Vec<String>> {
    let glob = Glob::parse(pattern)?;
    let mut files = outputs?.iter().filter(|(name, _)| glob.is_match(name)).peekable();
    files.peek().with_context(|| format!("no output matches {pattern:?}"))?;
    let of_file = |(name, path): &(String, PathBuf)| {
        let found = reading(name, || examine(path)).unwrap_or_else(|error| vec![format!("{error:#}")]);
        found.into_iter().map(|objection| format!("{name}: {objection}")).collect::<Vec<_>>()
    };
    Ok(files.flat_map(of_file).collect())
}

/// Each file's name in the folder, and its path, sorted.
fn files_in(folder: Option<&Path>) -> Result<Vec<(String, PathBuf)>> {
    let Some(folder) = folder else { return Ok(Vec::new()) };
    let mut files = Vec::new();
    for entry in file::files_below(folder)?.into_iter().filter(|entry| entry.file_type().is_file()) {
        files.push((entry.path().strip_prefix(folder)?.to_string_lossy().into_owned(), entry.into_path()));
    }
    files.sort();
    Ok(files)
}
