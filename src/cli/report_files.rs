//! The files that `run` and `report` can write.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::paths::resolve;
use super::{Blame, Result, fail};
use crate::event::Code;
use crate::file;
use crate::report::{self, Merge};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Reports")]
pub struct Files {
    /// Write the results as JSON
    #[arg(long, value_name = "FILE", value_parser = parse_file)]
    results: Option<PathBuf>,
    /// Write JUnit XML
    #[arg(long, value_name = "FILE", value_parser = parse_file)]
    junit: Option<PathBuf>,
    /// Write the matrix as one self-contained page
    #[arg(long, value_name = "FILE", value_parser = parse_file)]
    html: Option<PathBuf>,
    /// Write a summary for a CI job's page
    #[arg(long, value_name = "FILE", value_parser = parse_file)]
    markdown: Option<PathBuf>,
}

/// With the file left out, the next word would be taken for it.
fn parse_file(text: &str) -> anyhow::Result<PathBuf> {
    let name = text.rsplit('/').next().unwrap_or_default();
    let is_definition = ["BUILD", "WORKSPACE", "MODULE"]
        .contains(&name.split('.').next().unwrap_or_default())
        && !name.ends_with(".json");
    ensure!(
        !text.starts_with("//") && !text.starts_with(':') && name != "...",
        "that is a pattern, where a file is wanted"
    );
    ensure!(!is_definition && !name.ends_with(".bzl"), "the results would replace a definition");
    Ok(text.into())
}

impl Files {
    pub fn is_empty(&self) -> bool {
        [&self.results, &self.junit, &self.html, &self.markdown].iter().all(|path| path.is_none())
    }

    /// A report must not take the place of the results that it could be made from again.
    pub fn check(&self) -> Result<()> {
        let all = [&self.results, &self.junit, &self.html, &self.markdown].into_iter().flatten();
        let all: Vec<PathBuf> =
            all.filter(|path| !is_stream(path)).map(|path| resolve(path)).collect::<Result<_>>()?;
        if let Some(at) = (1..all.len()).find(|at| all[..*at].contains(&all[*at])) {
            return fail(Code::Usage, format!("{} is given for two reports", all[at].display()));
        }
        let is_results =
            |path: &&PathBuf| path.is_file() && path.extension().is_some_and(|ending| ending == "json");
        match [&self.junit, &self.html, &self.markdown].into_iter().flatten().find(is_results) {
            Some(path) => fail(
                Code::Usage,
                format!("the report would replace {}; give it a file of its own", path.display()),
            ),
            None => Ok(()),
        }
    }

    /// One file that cannot be written does not cost the others.
    pub fn write(&self, merge: &Merge, results: &dyn Fn() -> anyhow::Result<String>) -> Result<()> {
        let makers: [(_, &dyn Fn() -> anyhow::Result<String>); 4] = [
            (&self.results, results),
            (&self.junit, &|| report::junit(merge)),
            (&self.html, &|| report::html(merge)),
            (&self.markdown, &|| Ok(report::markdown(merge))),
        ];
        let written: Vec<_> = makers
            .into_iter()
            .filter_map(|(path, make)| path.as_ref().map(|path| write(path, &make()?)))
            .collect();
        written.into_iter().collect::<anyhow::Result<()>>().blame(Code::Machine)
    }
}

fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    if is_stream(path) {
        return std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()));
    }
    // A link stays, and what it leads to is replaced.
    file::replace(&path.canonicalize().unwrap_or(path.to_owned()), text.as_bytes())
}

/// A pipe, a device or an open file is written to, and not replaced. So is a link to a file that is not there yet.
fn is_stream(path: &Path) -> bool {
    let is_open_file =
        ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start));
    is_open_file || (path.symlink_metadata().is_ok() && !path.is_file())
}
