//! The flags that say how a workspace is loaded.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::paths::{relative, resolve};
use super::{Blame, Result, fail};
use crate::event::Code;
use crate::label::{self, Label, Pattern, Scope};
use crate::load::{Options, Workspace};
use crate::plan::Origins;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Loading")]
pub struct Loading {
    /// For `config_setting`. NAME can also be the label of a flag, or of a condition to make true or false
    #[arg(long = "define", value_name = "NAME=VALUE", value_parser = parse_define)]
    defines: Vec<(String, String)>,
    /// The folder of another repository
    #[arg(long = "override_repository", aliases = ["override-repository", "override_module"], value_name = "NAME=PATH", value_parser = parse_repository)]
    repositories: Vec<(String, String)>,
    /// Where the paths of `prebuilt` start, or where their build folder is now [default: the workspace root]
    #[arg(long, value_name = "DIR")]
    prebuilt_root: Option<PathBuf>,
}

fn parse_define(text: &str) -> anyhow::Result<(String, String)> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .context("it needs a name, \"=\" and a value")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn parse_repository(text: &str) -> anyhow::Result<(String, String)> {
    let (name, path) = parse_define(text.trim_start_matches('@'))?;
    label::check_repository(&name)?;
    ensure!(!path.is_empty(), "it needs a path");
    Ok((name, path))
}

impl Loading {
    /// Opens the workspace that holds the current folder.
    pub fn open(&self, options: Options) -> Result<Workspace> {
        let here = std::env::current_dir().blame(Code::Machine)?;
        let root = crate::load::Layout::root_above(&here).unwrap_or(&here);
        let options = Options {
            defines: self.defines.iter().cloned().collect(),
            repositories: self.repositories(root)?,
            ..options
        };
        Ok(Workspace::open(&here, options)?)
    }

    fn repositories(&self, root: &Path) -> Result<Vec<(String, PathBuf)>> {
        let folder = |(name, path): &(String, String)| {
            let folder = resolve(Path::new(&path.replace("%workspace%", &root.to_string_lossy())))?;
            match folder.is_dir() {
                true => Ok((name.clone(), folder)),
                false => fail(
                    Code::Usage,
                    format!("--override_repository={name}: there is no folder {}", folder.display()),
                ),
            }
        };
        self.repositories.iter().map(folder).collect()
    }

    /// Tells a plan of the workspace at `root` where its files are now.
    pub fn relocate(&self, origins: &mut Origins, root: &Path) -> Result<()> {
        for (name, folder) in self.repositories(root)? {
            if let Some(known) = origins.repositories.0.get_mut(&name) {
                *known = relative(&folder, root)?.into();
            }
        }
        if let Some(folder) = &self.prebuilt_root {
            origins.prebuilt_root = Some(relative(&resolve(folder)?, root)?.into());
        }
        Ok(())
    }

    pub fn has_defines(&self) -> bool {
        !self.defines.is_empty()
    }

    /// Those that Bazel has too, as it spells them.
    pub fn flags_for_bazel(&self, root: &Path) -> Result<Vec<String>> {
        let define = |(name, value): &(String, String)| {
            format!("--{}{name}={value}", if name.contains("//") { "" } else { "define=" })
        };
        let repositories = self
            .repositories(root)?
            .into_iter()
            .map(|(name, folder)| format!("--override_repository={name}={}", folder.display()));
        Ok(self.defines.iter().map(define).chain(repositories).collect())
    }

    /// The flags again, for a command that starts at `root`.
    pub fn flags(&self, root: &Path) -> Result<Vec<String>> {
        let mut flags: Vec<String> =
            self.defines.iter().map(|(name, value)| format!("--define={name}={value}")).collect();
        for (name, folder) in self.repositories(root)? {
            flags.push(format!("--override_repository={name}={}", relative(&folder, root)?));
        }
        if let Some(folder) = &self.prebuilt_root {
            flags.push(format!("--prebuilt-root={}", relative(&resolve(folder)?, root)?));
        }
        Ok(flags)
    }
}

pub fn one_label(text: &str, Workspace { layout, settings, .. }: &Workspace) -> Result<Label> {
    let pattern = Pattern::parse(text, &layout.cwd, &settings.own_names, |folder| layout.is_package(folder));
    let Scope::Target(label) = pattern.blame(Code::Usage)?.scope else {
        return fail(Code::Usage, "give one label, not a wildcard");
    };
    Ok(label)
}
