//! Says in Bazel's terms what rulegen does not build: prebuilt files, C++ and Java, and any `rule()`.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::rules::{Attributes, Translator};
use super::syntax::{Expression, Rule};
use crate::file;
use crate::graph::{Attr, Kind, Target};
use crate::label::Label;
use crate::plan::Test;
use crate::spec::BuiltFile;

const PREBUILT: &str = ".prebuilt";
const INNER: &str = ".inner";

/// How a test's wrapper gets a program that has the test's own name.
pub struct OwnProgram {
    /// What the program's name has after the test's.
    pub ending: &'static str,
    pub rule: Option<Rule>,
    pub data: Vec<Label>,
    pub prebuilt: Vec<(Label, PathBuf)>,
}

/// A call of the target's own rule, with the load that a `rule()` needs.
pub fn rule(target: &Target, name: &str, attributes: Attributes) -> Result<Rule> {
    let Some(class) = target.class().filter(|_| target.kind.is_other()) else {
        return Ok(Rule::new(name, target.kind.name(), attributes));
    };
    if class.name.get().is_none_or(|name| name.starts_with('_')) {
        let advice = if target.kind.is_test() { "test_rule(...) or prebuilt(...)" } else { "prebuilt(...)" };
        bail!(target.error(format!(
            "no BUILD file can load its rule, {}; in WORKSPACE.rulegen, replace it with {advice}",
            class.name()
        )));
    }
    Ok(Rule { definition: class.file.clone(), ..Rule::new(name, class.name(), attributes) })
}

impl Translator<'_> {
    /// The rules of a target that is not written out as it is, unless it is a test that can be wrapped.
    pub fn unbuilt(
        &self,
        target: &Target,
        test: Option<&Test>,
        attributes: &Attributes,
    ) -> Result<Option<Vec<Rule>>> {
        let needs_rulegen =
            |test: &&Test| test.expect.is_some() || test.device_needs().is_some() || target.uses_rulegen();
        let of_test = test
            .filter(|test| needs_rulegen(test) || target.prebuilt().is_some())
            .and_then(|test| test.obstacle.as_deref());
        if let Some(obstacle) = of_test.or(target.obstacle().filter(|_| target.kind == Kind::Unloaded)) {
            bail!("cannot write {} into a BUILD file: {obstacle}", target.label);
        }
        let Some(built) = target.prebuilt().filter(|_| test.is_none()) else { return Ok(None) };
        let (name, mut attributes) = (target.label.name(), attributes.clone());
        attributes.retain(|name, _| {
            ["data", "tags", "target_compatible_with", "testonly", "visibility"].contains(name)
        });
        let Some(own) = self.linked_files(target, built)? else {
            return Ok(Some(vec![Rule::new(name, Kind::PyLibrary.name(), attributes)]));
        };
        let is_data = own.prebuilt[0].1.exists() && !file::is_executable(&own.prebuilt[0].1);
        attributes.insert("srcs", Expression::labels(own.data.iter().take(1), target));
        let libraries = Expression::labels(own.data.iter().skip(1), target);
        let data = attributes.remove("data").into_iter().fold(libraries, Expression::plus);
        attributes.insert("data", data);
        let kind = if is_data { Kind::Filegroup } else { Kind::ShBinary };
        Ok(Some(vec![Rule { prebuilt: own.prebuilt, ..Rule::new(name, kind.name(), attributes) }]))
    }

    /// A file that is not there yet gets a link all the same, and only its own tests miss it.
    fn linked_files(&self, target: &Target, built: &BuiltFile) -> Result<Option<OwnProgram>> {
        let Some(file) = &built.file else { return Ok(None) };
        let (origins, root) = (&self.plan.setting.origins, &self.layout.root);
        let own = Label::new(target.label.package(), &format!("{}{PREBUILT}", target.label.name()))?;
        let mut prebuilt = vec![(own, origins.built_file(root, file))];
        for (path, origin) in origins.built_files(root, "", built).into_iter().flatten().skip(1) {
            prebuilt.push((self.label_of(&path)?, origin));
        }
        Ok(Some(OwnProgram {
            ending: PREBUILT,
            rule: None,
            data: prebuilt.iter().map(|(label, _)| label.clone()).collect(),
            prebuilt,
        }))
    }

    pub fn program_rules(&self, test: &Target, attributes: &Attributes) -> Result<Option<OwnProgram>> {
        if let Some(built) = test.prebuilt() {
            return self.linked_files(test, built);
        } else if !test.is_built_by_bazel() {
            return Ok(None);
        } else if test.class().is_some_and(|class| class.file.is_some()) {
            bail!(test.error(format!(
                "rulegen has to start it, so WORKSPACE.rulegen needs test_rule(name = \"{}\", ...)",
                test.kind_name()
            )));
        }
        let (name, mut attributes) = (format!("{}{INNER}", test.label.name()), attributes.clone());
        attributes.insert(Attr::Tags.name(), Expression::strings(["manual"]));
        let data = vec![Label::new(test.label.package(), &name)?];
        Ok(Some(OwnProgram {
            ending: INNER,
            rule: Some(rule(test, &name, attributes)?),
            data,
            prebuilt: Vec::new(),
        }))
    }
}
