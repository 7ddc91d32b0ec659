//! The files that `run` and `report` can write.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};

use super::paths::resolve;
use super::{Blame, Failure, Result, fail};
use crate::event::Code;
use crate::file::{self, Stamp};
use crate::report::{Kind, Merge, Results};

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
    /// Whether these are the files of `rulegen report`.
    #[arg(skip)]
    pub of_merge: bool,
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

/// The earlier reports that [`Files::mark_unfinished`] has replaced. They can be read while they are open.
pub struct Replaced(Vec<(PathBuf, File)>);

impl Files {
    fn all(&self) -> impl Iterator<Item = (Kind, &Path)> {
        let paths = [&self.results, &self.junit, &self.html, &self.markdown];
        Kind::ALL.into_iter().zip(paths).filter_map(|(kind, path)| Some((kind, path.as_deref()?)))
    }

    fn regular(&self) -> impl Iterator<Item = (Kind, &Path)> {
        self.all().filter(|(_, path)| !is_stream(path))
    }

    /// Absolute, and without links.
    pub fn paths(&self) -> Result<Vec<PathBuf>> {
        self.regular().map(|(_, path)| resolve(path)).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.all().next().is_none()
    }

    /// Refuses a file that holds anything but an earlier report of the same kind.
    pub fn check(&self) -> Result<()> {
        let all = self.paths()?;
        if let Some(at) = (1..all.len()).find(|at| all[..*at].contains(&all[*at])) {
            return fail(Code::Usage, format!("{} is given for two reports", all[at].display()));
        }
        self.regular().try_for_each(|(kind, path)| check_content(kind, path)).blame(Code::Usage)
    }

    /// In `rulegen report --results res/*.json`, the first file of the glob is taken for the output.
    pub fn check_not_of_one_run(&self) -> Result<()> {
        let is_of_one_run =
            |path: &&Path| !is_stream(path) && has_content(path) && !Results::is_a_merge(path);
        let Some(path) = self.results.as_deref().filter(is_of_one_run) else { return Ok(()) };
        let advice = "if it is an input, put the output's name after --results; if not, remove it first";
        fail(
            Code::Usage,
            format!(
                "--results would replace {}, the results of a run, with a merge; {advice}",
                path.display()
            ),
        )
    }

    /// Refuses a file that is one of `inputs`, or lies in one of them.
    pub fn check_inputs(&self, inputs: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        let id = |path: &Path| path.metadata().ok().map(|meta| Stamp::from(&meta).id);
        let mut taken = Vec::new();
        for (kind, path) in self.regular().filter(|(_, path)| path.exists()) {
            taken.extend(resolve(path)?.ancestors().filter_map(id).map(|place| (place, kind, path)));
        }
        for input in inputs.into_iter().take_while(|_| !taken.is_empty()).filter_map(|input| id(&input)) {
            if let Some((_, kind, path)) = taken.iter().find(|(place, ..)| *place == input) {
                let (flag, path) = (kind.flag(), path.display());
                let message =
                    format!("{flag} would replace {path}, an input of this command; name another file");
                return fail(Code::Usage, message);
            }
        }
        Ok(())
    }

    /// Replaces earlier reports by ones that say that the command did not finish. If it is killed, those stay.
    pub fn mark_unfinished(&self, lane: Option<String>) -> Replaced {
        let earlier: Vec<_> = self.regular().filter(|(_, path)| has_content(path)).collect();
        let opened =
            earlier.iter().filter_map(|(_, path)| Some((path.to_path_buf(), File::open(path).ok()?)));
        let replaced = Replaced(opened.collect());
        let error = anyhow!("the run did not finish: it was killed, or is still going on");
        if !earlier.is_empty() {
            self.write_failure_to(earlier.into_iter(), &Failure { code: Code::Interrupted, error }, lane);
        }
        replaced
    }

    /// Writes the reports of a run that could not be made.
    pub fn write_failure(&self, failure: &Failure, lane: Option<String>) {
        self.write_failure_to(self.all(), failure, lane);
    }

    fn write_failure_to<'a>(
        &self,
        files: impl Iterator<Item = (Kind, &'a Path)>,
        failure: &Failure,
        lane: Option<String>,
    ) {
        let results = Results::of_failure(failure.code, &failure.error, lane);
        let merge = Merge::of_one(&results, failure.code);
        let _ =
            write_all(files, &merge, &|| if self.of_merge { merge.results().json() } else { results.json() });
    }

    pub fn write(&self, merge: &Merge, results: &dyn Fn() -> anyhow::Result<String>) -> Result<()> {
        write_all(self.all(), merge, results).blame(Code::Machine)
    }
}

impl Replaced {
    pub fn restore(self) -> anyhow::Result<()> {
        for (path, mut earlier) in self.0 {
            let mut bytes = Vec::new();
            earlier.read_to_end(&mut bytes)?;
            file::replace(&path.canonicalize()?, &bytes)?;
        }
        Ok(())
    }
}

fn has_content(path: &Path) -> bool {
    path.metadata().is_ok_and(|meta| meta.len() > 0)
}

fn check_content(kind: Kind, path: &Path) -> anyhow::Result<()> {
    let (flag, shown) = (kind.flag(), path.display());
    ensure!(
        !has_content(path) || kind.is_at(path),
        "{flag} would replace {shown}, which {flag} did not write; name another file, or remove this one"
    );
    Ok(())
}

/// One file that cannot be written does not cost the others.
fn write_all<'a>(
    files: impl Iterator<Item = (Kind, &'a Path)>,
    merge: &Merge,
    results: &dyn Fn() -> anyhow::Result<String>,
) -> anyhow::Result<()> {
    let written: Vec<_> =
        files.map(|(kind, path)| write(kind, path, &kind.render(merge, results)?)).collect();
    written.into_iter().collect()
}

fn write(kind: Kind, path: &Path, text: &str) -> anyhow::Result<()> {
    if is_stream(path) {
        // Opening /dev/stdout in any other way would empty the file that it is redirected to.
        let stream = File::options().append(true).create(true).open(path);
        let written = stream.and_then(|mut stream| stream.write_all(text.as_bytes()));
        return written.with_context(|| format!("cannot write {}", path.display()));
    }
    // Something else may have been saved there while the tests ran.
    check_content(kind, path)?;
    // A link stays, and what it leads to is replaced.
    file::replace(&path.canonicalize().unwrap_or(path.to_owned()), text.as_bytes())
}

/// A pipe, a device or an open file is written to, and not replaced. So is a link to a file that is not there yet.
fn is_stream(path: &Path) -> bool {
    let is_open_file =
        ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start));
    is_open_file || (path.symlink_metadata().is_ok() && !path.is_file())
}
