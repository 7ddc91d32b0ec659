//! Makes a target ready to be linked: resolves the `select`s that a run reads, asks whether it is
//! compatible, and says what stands in for the rules that rulegen does not build.

mod conditions;
mod test_rule;

use anyhow::Result;
use rayon::prelude::*;

use super::arguments;
use super::link::Linker;
use crate::graph::{Attr, Kind, Target, TargetId, Value};
use crate::spec::{BuiltFile, Obstacle, RunfilesLibrary};

/// What says how a target is made, and so means nothing once it is made.
const RECIPE: [Attr; 9] = [
    Attr::Actual,
    Attr::Cmd,
    Attr::CmdBash,
    Attr::Generator,
    Attr::Imports,
    Attr::Main,
    Attr::Outs,
    Attr::Srcs,
    Attr::Tools,
];

impl Linker<'_> {
    pub fn configure_all(&mut self, ids: &[TargetId]) -> Result<()> {
        let unready: Vec<TargetId> =
            ids.par_iter().with_min_len(1024).copied().filter(|id| !self.is_ready(*id)).collect();
        unready.into_iter().try_for_each(|id| self.configure(id))
    }

    fn is_ready(&self, id: TargetId) -> bool {
        let (target, prebuilts) = (&self.graph[id], &self.workspace.settings.prebuilts);
        let is_plain =
            |(attr, value): &(Attr, Value)| !value.is_deferred() && *attr != Attr::TargetCompatibleWith;
        let is_at_home = || {
            !target.kind.is_python() || target.labels(Attr::Deps).iter().all(|dep| dep.repository().is_none())
        };
        let is_ready = match &target.more {
            Some(more) => more.written.is_some(),
            None => {
                target.attrs.iter().all(is_plain)
                    && is_at_home()
                    && prebuilts.find(&target.label, false).is_none()
            }
        };
        is_ready || target.kind == Kind::TestSuite
    }

    pub fn configure(&mut self, id: TargetId) -> Result<()> {
        if self.is_ready(id) {
            return Ok(());
        }
        let mut target = self.graph[id].clone();
        let outcome = self.adapt(&mut target).and_then(|()| self.resolve_attributes(&mut target));
        match outcome.map_err(anyhow::Error::downcast::<Obstacle>) {
            Ok(()) => {}
            Err(Ok(obstacle)) => {
                // What it would use may not exist here.
                target.keep_written();
                target.retain(|_, value| !value.is_deferred() && !matches!(value, Value::Labels(_)));
                target.more_mut().obstacle = Some(obstacle);
            }
            Err(Err(error)) => return Err(target.error(format!("{error:#}")).into()),
        }
        self.graph[id] = target;
        Ok(())
    }

    /// Gives the target the shape of a rule that rulegen can run, if anything says how.
    fn adapt(&mut self, target: &mut Target) -> Result<()> {
        let settings = &self.workspace.settings;
        let runner = settings.test_rules.get(target.kind_name()).filter(|_| target.kind == Kind::OtherTest);
        let runs_its_src = runner.is_none() && target.class().is_some_and(|class| class.runs_its_src());
        let is_built = target.kind == Kind::Unloaded
            || (target.kind.is_other() && target.kind.is_program() && runner.is_none() && !runs_its_src);
        let is_usable = |built: &BuiltFile| {
            built.file.is_some() || !(target.kind.is_test() || target.kind == Kind::Fixture)
        };
        if let Some(built) = settings.prebuilts.find(&target.label, is_built).filter(is_usable) {
            return self.use_prebuilt(target, built);
        } else if let Some(runner) = runner {
            self.check_compatible(target)?;
            return self.use_test_rule(target, runner);
        }
        let original = &target.clone();
        let mut become_a = |kind, attr, value: Option<Value>| {
            target.kind = kind;
            target.set(attr, value.unwrap_or(Value::None));
            target.more_mut().others.clear();
        };

        if runs_its_src {
            become_a(
                if original.kind.is_test() { Kind::ShTest } else { Kind::ShBinary },
                Attr::Srcs,
                original.attribute("src").cloned(),
            );
        } else if matches!(original.kind_name(), "label_flag" | "label_setting") {
            become_a(Kind::Alias, Attr::Actual, self.label_flag(original)?);
        } else if original.kind.is_other() || original.kind == Kind::Unloaded {
            target.keep_written();
            target.retain(|attr, _| attr != Attr::Srcs);
            let is_outside = target.kind == Kind::Unloaded && target.label.repository().is_some();
            if self.workspace.options.for_bazel && (target.kind.is_other() || is_outside) {
                let more = target.more_mut();
                (more.is_built_by_bazel, more.obstacle) =
                    (true, more.obstacle.take().filter(|_| !is_outside));
            }
        }
        Ok(())
    }

    fn use_prebuilt(&mut self, target: &mut Target, mut built: BuiltFile) -> Result<()> {
        let is_exact = self.workspace.settings.prebuilts.is_exact(&target.label);
        if let Some(file) = built.file.as_ref().filter(|_| !is_exact)
            && let Some(other) = self.built.insert(file.clone(), target.label.clone())
        {
            anyhow::bail!(
                "a prebuilt pattern gives {file} both to it and to {other}; use {{package}} in the path"
            );
        }
        // A test that has not been built must not turn into a system's program of that name.
        if let Some(file) = built
            .file
            .as_mut()
            .filter(|file| !is_exact && target.label.repository().is_none() && !file.contains('/'))
        {
            file.insert_str(0, "./");
        }
        // Only compiled code brings the `data` of its `deps` along.
        let (is_compiled, is_installed) = (target.kind.is_other(), built.file.is_none());
        target.retain(|attr, _| {
            !is_installed && !RECIPE.contains(&attr) && (is_compiled || attr != Attr::Deps)
        });
        target.kind = if target.kind.is_test() { Kind::OtherTest } else { Kind::OtherProgram };
        let is_test = target.kind.is_test();
        // BUILD files get the file, and nothing that is compiled into it.
        let written = target.attrs.iter().filter(|(attr, _)| *attr != Attr::Deps).cloned().collect();
        let more = target.more_mut();
        more.others.clear();
        (more.prebuilt, more.obstacle) = (Some(built), more.obstacle.take().filter(|_| is_test));
        more.written = Some(written);
        Ok(())
    }

    fn check_compatible(&mut self, target: &Target) -> Result<()> {
        let Some(constraints) =
            target.get(Attr::TargetCompatibleWith).filter(|_| !self.workspace.options.for_bazel)
        else {
            return Ok(());
        };
        let Value::Labels(constraints) = self
            .resolve(constraints, false)
            .map_err(|error| in_attribute(target, "target_compatible_with", error))?
        else {
            return Ok(());
        };
        for constraint in constraints.iter() {
            if !self
                .holds(constraint)
                .map_err(|error| in_attribute(target, "target_compatible_with", error))?
            {
                let reason =
                    format!("{} is incompatible: this machine does not have {constraint}", target.label);
                return Err(Obstacle::Incompatible(reason).into());
            }
        }
        Ok(())
    }

    fn resolve_attributes(&mut self, target: &mut Target) -> Result<()> {
        self.check_compatible(target)?;
        target.keep_written();
        target.retain(|attr, _| attr != Attr::TargetCompatibleWith);

        let deferred = target.attrs.iter().filter(|(attr, value)| value.is_deferred() && attr.is_read());
        for (attr, value) in deferred.cloned().collect::<Vec<_>>() {
            let value = match (attr, &value) {
                (Attr::Deps, Value::Sum(terms)) if target.kind.is_other() => self.resolve_what_can_be(terms),
                (Attr::Deps, _) if target.kind.is_other() => self.resolve_what_can_be(&[value]),
                _ => (self.resolve(&value, attr == Attr::Deps && target.kind.is_python()))
                    .map_err(|error| in_attribute(target, attr.name(), error))?,
            };
            target.set(attr, value);
        }
        // The packages of missing repositories come from the caller's Python.
        if target.kind.is_python() && target.get(Attr::Deps).is_some() {
            let (layout, prebuilts) = (&self.workspace.layout, &self.workspace.settings.prebuilts);
            let present = target.labels(Attr::Deps).iter().filter(|dep| {
                layout.absence(dep).is_none() || prebuilts.is_exact(dep) || RunfilesLibrary::of(dep).is_some()
            });
            target.set(Attr::Deps, Value::Labels(present.cloned().collect()));
        }
        let is_given =
            |name: &&str| target.attribute(name).is_some_and(|value| *value != Value::List([].into()));
        if let Some(name) =
            ["main_module", "interpreter_args"].into_iter().find(is_given).filter(|_| target.kind.is_python())
        {
            let label = &target.label;
            return Err(Obstacle::Undeclared(format!("rulegen cannot start {label}, which has \"{name}\"; name a program with prebuilt(label = \"{label}\", path = \"...\")")).into());
        }
        let is_checked = target.obstacle().is_none() && target.get(Attr::Command).is_none();
        if is_checked {
            arguments::check(target)
                .map_err(|error| Obstacle::Undeclared(format!("{}: {error:#}", target.label)).into())
        } else {
            Ok(())
        }
    }

    /// Compiled code has its `deps` inside it, so they are followed only for their `data`.
    fn resolve_what_can_be(&mut self, terms: &[Value]) -> Value {
        terms.iter().filter_map(|term| self.resolve(term, true).ok()).fold(Value::None, Value::joined)
    }

    /// A value with no `select` in it. With `lenient`, what only a missing repository knows is left out.
    fn resolve(&mut self, value: &Value, lenient: bool) -> Result<Value> {
        match value {
            Value::Unknown(_) if lenient => Ok(Value::None),
            Value::Unknown(origin) => {
                Err(Obstacle::Undeclared(format!("it cannot be known: {origin}")).into())
            }
            Value::Sum(terms) => {
                terms.iter().try_fold(Value::None, |sum, term| Ok(sum.joined(self.resolve(term, lenient)?)))
            }
            Value::Select(select) => {
                let branch = self.choose(select)?;
                self.resolve(branch, lenient)
            }
            plain => Ok(plain.clone()),
        }
    }
}

/// An obstacle says whose it is, since it is reported for the tests that depend on that target.
fn in_attribute(target: &Target, name: &str, error: anyhow::Error) -> anyhow::Error {
    match error.downcast() {
        Ok(Obstacle::Undeclared(problem)) => {
            Obstacle::Undeclared(format!("in \"{name}\" of {}: {problem}", target.label)).into()
        }
        Ok(incompatible) => incompatible.into(),
        Err(error) => error.context(format!("in \"{name}\"")),
    }
}
