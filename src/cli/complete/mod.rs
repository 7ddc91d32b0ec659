//! `rulegen completions`, and the hidden command that its scripts call.

use std::ffi::{OsStr, OsString};
use std::io::Write;

use clap::CommandFactory;
use clap_complete::{ArgValueCompleter, CompletionCandidate};

use super::{Cli, Result, print};
use crate::event::Code;
use crate::graph::Kind;
use crate::label::{self, Label, Pattern, Scope};
use crate::load::{Options, Workspace};
use crate::spec::Filter;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Shell {
    Bash,
    Fish,
    Zsh,
}

pub fn script(shell: Shell) -> Result {
    let scripts = [include_str!("rulegen.bash"), include_str!("rulegen.fish"), include_str!("rulegen.zsh")];
    print(|out| out.write_all(scripts[shell as usize].as_bytes())).map(|()| Code::Success)
}

/// Prints what the last of `words` could become. The first is the program.
pub fn complete(words: Vec<OsString>) -> Result {
    if let Some([_, folder]) =
        words.split_last().and_then(|(_, before)| before.array_windows().rfind(|[flag, _]| flag == "-C"))
    {
        let _ = std::env::set_current_dir(folder);
    }
    let (last, here) = (words.len() - 1, std::env::current_dir().ok());
    let found = clap_complete::engine::complete(&mut Cli::command(), words, last, here.as_deref())
        .unwrap_or_default();
    let mut shown = found.iter().filter(|candidate| !candidate.is_hide_set());
    print(|out| shown.try_for_each(|candidate| writeln!(out, "{}", candidate.get_value().display())))
        .map(|()| Code::Success)
}

/// Completes from the workspace here. One that does not load offers nothing.
fn completer(offer: fn(&Workspace, &str) -> Option<Vec<String>>) -> ArgValueCompleter {
    ArgValueCompleter::new(move |typed: &OsStr| {
        let offers = || {
            offer(&Workspace::open(&std::env::current_dir().ok()?, Options::default()).ok()?, typed.to_str()?)
        };
        let fitting = offers()
            .into_iter()
            .flatten()
            .filter(|offer| offer.as_bytes().starts_with(typed.as_encoded_bytes()));
        fitting.map(CompletionCandidate::new).collect()
    })
}

pub fn lanes() -> ArgValueCompleter {
    completer(|workspace, _| Some(workspace.settings.lanes.keys().cloned().collect()))
}

pub fn backends() -> ArgValueCompleter {
    completer(|workspace, _| {
        Some(
            workspace
                .settings
                .backends
                .keys()
                .map(String::as_str)
                .chain(workspace.settings.drivers.names())
                .map(str::to_owned)
                .collect(),
        )
    })
}

/// One step at a time, so that only the package that is being typed is ever loaded.
pub fn labels() -> ArgValueCompleter {
    completer(|workspace, typed| {
        let layout = &workspace.layout;
        let typed = if matches!(typed, "" | "/") { "//" } else { typed };
        let path_of = |written: &str| {
            written.strip_prefix("//").map_or_else(|| label::join(&layout.cwd, written), str::to_owned)
        };
        if let Some((written, _)) = typed.split_once(':') {
            let pattern =
                Pattern { negative: false, scope: Scope::Package(Label::new(&path_of(written), "*").ok()?) };
            let selection = workspace.query(&[pattern], true, &Filter::default()).ok()?;
            let targets = selection.rules.iter().map(|id| &selection.graph[*id]);
            let runnable = targets.filter(|target| {
                (target.kind.is_test() || target.kind == Kind::TestSuite)
                    && target.label.package() == path_of(written)
            });
            return Some(
                runnable
                    .map(|target| target.label.name())
                    .chain(["all"])
                    .map(|name| format!("{written}:{name}"))
                    .collect(),
            );
        }
        let start = &typed[..typed.rfind('/').map_or(0, |slash| slash + 1)];
        let folder = path_of(start).trim_end_matches('/').to_owned();
        let mut offers = vec![format!("{start}...")];
        offers.extend((start.len() <= 2 && layout.is_package(&folder)).then(|| format!("{start}:")));
        let mut packages = Vec::new();
        layout.visit_packages(&folder, &mut |package| packages.push(package.to_owned())).ok()?;
        for package in packages.iter().filter(|package| **package != folder) {
            let below = package[folder.len()..].trim_start_matches('/');
            offers.push(
                below
                    .split_once('/')
                    .map_or_else(|| format!("{start}{below}:"), |(next, _)| format!("{start}{next}/")),
            );
        }
        offers.sort();
        offers.dedup();
        Some(offers)
    })
}
