//! Macro-free BUILD files, either as a workspace of links or beside each `BUILD.rulegen`.

mod rules;
mod syntax;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::json;

use super::{Content, Emission, Files, NOTICE, commented};
use crate::exec::files_at;
use crate::file;
use crate::graph::{Attr, Kind, TargetId};
use crate::label::{self, Label};
use crate::load::{Layout, OUTPUT_FOLDER, Selection, Workspace};
use rules::Translator;
use syntax::Rule;

pub use syntax::string as starlark_string;

/// The package of the script through which Bazel calls `rulegen exec`.
pub const WRAPPER_FOLDER: &str = "rulegen-bazel";
const WRAPPER: &str = "exec.sh";
const SPACED_TEST: &str = "spaced_test";
const PUBLIC: &str = "//visibility:public";

#[derive(Default)]
struct Package {
    rules: Vec<Rule>,
    /// Files by name, with their visibility.
    exports: BTreeMap<String, Vec<String>>,
}

/// `selection` has all of its rules linked. With `in_place`, paths are from the workspace root.
pub fn bazel(
    emission: &Emission,
    workspace: &Workspace,
    selection: &Selection,
    in_place: bool,
) -> Result<Files> {
    let (layout, graph) = (&*workspace.layout, &selection.graph);
    // A suite is written with the tests that were kept, so it brings in no others.
    let is_suite = |id: &TargetId| graph[*id].kind == Kind::TestSuite;
    let (suites, roots): (Vec<TargetId>, Vec<TargetId>) = selection.rules.iter().copied().partition(is_suite);
    let targets = graph.closure(&roots);
    let translator = Translator {
        graph,
        layout,

        startable: rules::startable(layout, emission.plan),
        plan: emission.plan,
        tests: emission
            .plan
            .tests()
            .map(|(id, _)| (&emission.plan.actions[id].label, id))
            .collect::<FxHashMap<_, _>>(),
        helpers: emission
            .plan
            .actions
            .iter()
            .filter(|action| action.helper)
            .map(|action| &action.label)
            .collect::<FxHashSet<_>>(),
    };
    let rules = targets.par_iter().chain(&suites).filter(|id| graph[**id].kind.is_rule());
    let rules: Vec<(TargetId, Vec<Rule>)> =
        rules.map(|id| Ok((*id, translator.rules(*id)?))).collect::<Result<_>>()?;

    let mut packages: BTreeMap<String, Package> = BTreeMap::new();
    let mut sources: BTreeSet<String> = BTreeSet::new();
    for target in targets.iter().map(|id| &graph[*id]).filter(|t| t.kind == Kind::SourceFile) {
        sources.insert(target.label.path());
        let package = packages.entry(target.label.package().to_owned()).or_default();
        if target.get(Attr::Visibility).is_some() {
            let visibility = target.texts(Attr::Visibility).iter().map(|text| text.to_string());
            package.exports.insert(target.label.name().to_owned(), visibility.collect());
        }
    }
    let (mut wrapped, mut spaced) = (false, false);
    for (id, rule) in rules.into_iter().flat_map(|(id, rules)| rules.into_iter().map(move |rule| (id, rule)))
    {
        spaced |= rule.kind == SPACED_TEST;
        let home = graph[id].label.package();
        wrapped |= rule.wrapped;
        let used = translator
            .used_by(&graph[id])
            .into_iter()
            .filter(|used| graph[graph.linked(used)].kind == Kind::SourceFile);
        for file in used.chain(&rule.implicit_files).filter(|f| f.package() != home) {
            packages
                .entry(file.package().to_owned())
                .or_default()
                .exports
                .entry(file.name().to_owned())
                .or_default();
        }
        sources.extend(rule.implicit_files.iter().map(Label::path));
        packages.entry(home.to_owned()).or_default().rules.push(rule);
    }
    if in_place {
        for name in layout.packages_below("")? {
            packages.entry(name).or_default();
        }
        // Bazel reads the other packages' own files.
        packages.retain(|name, _| layout.build_file(name).is_none_or(|file| file.ends_with(".rulegen")));
    }

    if let Some(own) =
        packages.keys().map(|name| label::join(name, "BUILD")).find(|own| in_place && layout.is_file(own))
    {
        anyhow::bail!(
            "a BUILD.bazel would hide {own} from Bazel, so nothing was written; emit with --out instead"
        );
    }

    let render = |(name, package): (String, Package)| {
        let visibility =
            graph.default_visibility(&name).map(|texts| texts.iter().map(|t| t.to_string()).collect());
        Ok((label::join(&name, "BUILD.bazel"), build_file(emission, package, visibility)?))
    };
    let mut files: Files = packages.into_par_iter().map(render).collect::<Result<_>>()?;
    if wrapped {
        let script = emission.templates.render("bazel-exec.sh", &json!({}))?;
        files.insert(
            label::join(WRAPPER_FOLDER, WRAPPER),
            Content::Script(format!("#!/bin/sh\n# {NOTICE}\n{script}")),
        );
        let package = Package { exports: [(WRAPPER.to_owned(), Vec::new())].into(), ..Package::default() };
        files.insert(label::join(WRAPPER_FOLDER, "BUILD.bazel"), build_file(emission, package, None)?);
    }
    if spaced {
        let rule = emission.templates.render("bazel-defs.bzl", &json!({}))?;
        files.insert(label::join(WRAPPER_FOLDER, "defs.bzl"), commented(&rule));
    }
    add_root_files(emission, layout, in_place, &mut files)?;
    if !in_place {
        add_links(emission, layout, &sources, &mut files)?;
    }
    Ok(files)
}

fn build_file(emission: &Emission, mut package: Package, visibility: Option<Vec<String>>) -> Result<Content> {
    package.rules.sort_by(|a, b| a.name.cmp(&b.name));
    let mut by_visibility: BTreeMap<Vec<String>, Vec<String>> = BTreeMap::new();
    for (name, visibility) in package.exports {
        by_visibility.entry(visibility).or_default().push(name);
    }
    let mut rules: String =
        by_visibility.into_iter().map(|(visibility, names)| syntax::exports(names, visibility)).collect();
    if package.rules.iter().any(|rule| rule.wrapped) {
        rules += &rules::inherited(&emission.plan.setting.drivers);
    }
    for rule in &package.rules {
        let values =
            json!({ "kind": rule.kind, "name": syntax::string(&rule.name), "attributes": rule.attributes });
        rules += &emission.templates.render("bazel-rule", &values)?;
    }
    // rulegen does not enforce visibility, so what runs natively would otherwise fail to build.
    let visibility = syntax::sorted_list(visibility.unwrap_or_else(|| vec![PUBLIC.to_owned()]), 0);
    let loads = syntax::loads(&package.rules.iter().map(|rule| rule.kind).collect());
    let values = json!({ "loads": loads, "visibility": visibility, "rules": rules });
    Ok(commented(&emission.templates.render("BUILD.bazel", &values)?))
}

/// In place, a file of the user's stays, and one is added only where Bazel would miss it.
fn add_root_files(emission: &Emission, layout: &Layout, in_place: bool, files: &mut Files) -> Result<()> {
    let is_users =
        |name: &str| in_place && layout.is_file(name) && !file::is_generated(&layout.root.join(name));
    // Bazel cannot read a WORKSPACE with rulegen's settings in it, and prefers WORKSPACE.bazel.
    let bazel_has_its_own = is_users("WORKSPACE.bazel")
        || is_users("MODULE.bazel")
        || (is_users("WORKSPACE") && is_users("WORKSPACE.rulegen"));
    if !bazel_has_its_own {
        let name = &emission.plan.setting.workspace;
        let values = json!({ "name": syntax::string(if name == "_main" { "main" } else { name }) });
        for file in ["MODULE.bazel", "WORKSPACE.bazel"] {
            files.insert(file.to_owned(), commented(&emission.templates.render(file, &values)?));
        }
    }
    if in_place && !is_users(".bazelignore") {
        files.insert(".bazelignore".to_owned(), Content::Text(format!("# {NOTICE}\n{OUTPUT_FOLDER}\n")));
    }
    Ok(())
}

fn add_links(
    emission: &Emission,
    layout: &Layout,
    sources: &BTreeSet<String>,
    files: &mut Files,
) -> Result<()> {
    for source in sources {
        for (path, _) in files_at(source, layout.root.join(source))? {
            let origin = "../".repeat(path.matches('/').count()) + &label::join(&emission.root, &path);
            files.entry(path).or_insert(Content::Link(origin.into()));
        }
    }
    Ok(())
}
