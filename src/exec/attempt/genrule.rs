//! Runs a genrule in the worker's tree, and moves what it has made to where others find it.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::{Bench, Call};
use crate::event::{Ending, Lapse};
use crate::exec::ActionErrand;
use crate::exec::files::all_inputs;
use crate::exec::places::keep;
use crate::plan::{BIN_DIR, Genrule, Input};
use crate::process::Exit;
use crate::{file, label};

impl Bench {
    /// Outputs are moved to their place only after a success, so none is ever half written.
    pub(super) fn genrule(
        &mut self,
        errand: &ActionErrand,
        genrule: &Genrule,
        call: &Call,
    ) -> Result<Ending> {
        let generated = self.commands.setup.generated.clone();
        let bin = self.commands.places.home.join(BIN_DIR);
        let make_room = |path: &str| fs::create_dir_all(bin.join(label::parent(path)));
        // What a genrule makes can be a link to a folder.
        let check_places = || {
            genrule.outs.iter().try_for_each(|out| {
                [&generated, &bin]
                    .into_iter()
                    .try_for_each(|base| file::refuse_links(base, label::parent(out)))
            })
        };
        check_places()?;
        for out in &genrule.outs {
            ensure!(
                bin.join(out).symlink_metadata().is_err(),
                "its output {out} would be written to its input {BIN_DIR}/{out}"
            );
            file::remove(&generated.join(out))?;
            make_room(out)?;
        }
        for input in all_inputs(&errand.action.inputs, &self.sets)? {
            // Where Bazel's tools look for their data.
            if let Input::Launcher { path, .. } | Input::Prebuilt { path, .. } = input {
                let places = &self.commands.places;
                let _ = std::os::unix::fs::symlink(
                    &places.runfiles,
                    places.home.join(path).with_added_extension("runfiles"),
                );
            }
        }
        let script = self.scratch.notes.path.join("genrule.sh");
        fs::write(&script, &genrule.script)?;
        let mut ending =
            self.run(self.commands.genrule(&script, genrule)?, call).context("cannot start bash")?;
        ending.lapse =
            genrule.outs.iter().find(|out| !bin.join(out).exists()).cloned().map(Lapse::MissingOutput);
        if ending.exit == Ok(Exit::Code(0)) && ending.lapse.is_none() {
            check_places()?;
            // An output must not be a link to a file that can change.
            for made in genrule
                .outs
                .iter()
                .map(|out| bin.join(out))
                .filter(|made| made.is_symlink() && made.is_file())
            {
                let origin = made.canonicalize()?;
                fs::remove_file(&made)?;
                fs::copy(origin, made)?;
            }
            for out in &genrule.outs {
                self.scratch.detach(&bin.join(out), None)?;
            }
            for out in &genrule.outs {
                keep(&bin.join(out), generated.join(out))?;
            }
        }
        Ok(ending)
    }
}
