//! What a command line adds to the files at the root.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;

use super::Layout;
use super::context::Declarations;
use crate::label::Label;
use crate::spec::{Prebuilts, Settings};

#[derive(Clone, Default)]
pub struct Options {
    /// Suites that name no backends get these beside the default ones.
    pub picked: Vec<String>,
    /// `--define`. A name can also be the label of a flag or a condition.
    pub defines: BTreeMap<String, String>,
    /// `--override_repository`, with absolute paths.
    pub repositories: Vec<(String, PathBuf)>,
    /// Whether BUILD files are being emitted, so that Bazel builds and chooses what rulegen does not.
    pub for_bazel: bool,
    /// Whether they go beside the sources, where no prebuilt file can be put.
    pub in_place: bool,
    /// Whether suites note their entries. One about a test that is not there is then no error.
    pub notes_entries: bool,
    /// Whether the inventories of lanes are left unread. `probe` may be writing one of them.
    pub skips_inventories: bool,
}

impl Options {
    /// The final settings. This also mounts the repositories, and makes the labels in `defines` canonical.
    pub(super) fn apply(&mut self, declared: Declarations, layout: &Layout) -> Result<Settings> {
        let Declarations { mut settings, nested, apparent, build_files, .. } = declared;
        for name in &self.picked {
            if settings.backend(name).is_ok() && !settings.default_backends.contains(name) {
                settings.default_backends.push(name.clone());
            }
        }
        let mut repositories = std::mem::take(&mut settings.repositories);
        let overrides = self
            .repositories
            .iter()
            .map(|(name, path)| (name, pathdiff::diff_paths(path, &layout.root).unwrap_or(path.clone())));
        repositories.0.extend(overrides.map(|(name, path)| (name.clone(), path)));
        for (module, apparent) in apparent {
            settings.modules.insert(apparent.clone(), module.clone());
            let is_overridden = self.repositories.iter().any(|(name, _)| *name == apparent);
            repositories.0.extend(
                repositories.0.get(&module).cloned().filter(|_| !is_overridden).map(|path| (apparent, path)),
            );
        }
        let is_own = |_: &String, path: &mut PathBuf| {
            layout.root.join(path).canonicalize().is_ok_and(|path| path == layout.root)
        };
        settings.own_names.extend(repositories.0.extract_if(.., is_own).map(|(name, _)| name));
        settings.own_names.push("_main".to_owned());
        settings.repositories = layout.mount(repositories, nested, build_files);
        if self.in_place {
            settings.prebuilts = Prebuilts::default();
        }
        let canonical =
            |(name, value): (String, String)| match name.starts_with("//") || name.starts_with('@') {
                true => Ok((Label::parse(&name, "", &settings.own_names)?.to_string(), value)),
                false => Ok((name, value)),
            };
        self.defines = std::mem::take(&mut self.defines).into_iter().map(canonical).collect::<Result<_>>()?;
        Ok(settings)
    }
}
