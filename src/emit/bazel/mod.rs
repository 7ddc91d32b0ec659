//! Macro-free BUILD files, either as a workspace of links or beside each `BUILD.rulegen`.

mod draft;
mod rules;
mod syntax;
mod unbuilt;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;

use serde_json::json;

use super::{Content, Emission, Files, NOTICE, Pieces, all_in_order, commented};
use crate::exec::files_at;
use crate::file;
use crate::graph::{Attr, Kind, TargetId};
use crate::label;
use crate::load::{Layout, OUTPUT_FOLDER, Selection, Workspace};
use crate::plan::ProgramKind;
use draft::Draft;
use rules::Translator;

pub use syntax::string as starlark_string;

/// The package of the script through which Bazel calls `rulegen exec`.
pub const WRAPPER_FOLDER: &str = "rulegen-bazel";
const WRAPPER: &str = "exec.sh";
const SPACED_TEST: &str = "spaced_test";
const LOCAL_REPOSITORY: &str = "\nlocal_repository = use_repo_rule(\"@bazel_tools//tools/build_defs/repo:local.bzl\", \"local_repository\")\n";
const PUBLIC: &str = "//visibility:public";

#[derive(Default)]
struct Package {
    /// Its rules, and the statements that load their kinds.
    rules: Pieces,
    loads: String,
    wrapped: bool,
    /// Files by name, with their visibility.
    exports: BTreeMap<String, Vec<String>>,
}

/// The tests of `selection` are linked. In place, paths are from the workspace root.
pub fn bazel(emission: &Emission, workspace: &Workspace, selection: &mut Selection) -> Result<Files> {
    let (layout, in_place) = (&*workspace.layout, workspace.options.in_place);
    // Bazel reads the other packages' own files.
    let is_written =
        |package: &str| !in_place || layout.build_file(package).is_none_or(|file| file.ends_with(".rulegen"));
    let is_left_out = |id: &TargetId| {
        selection.graph[*id].call().is_some_and(|call| !call.is_test)
            || selection.graph[*id].label.repository().is_some()
    };
    // A suite is written with the tests that were kept, so it brings in no others.
    let is_suite = |id: &TargetId| selection.graph[*id].kind == Kind::TestSuite;
    let (suites, roots): (Vec<TargetId>, Vec<TargetId>) =
        selection.rules.iter().copied().filter(|id| !is_left_out(id)).partition(is_suite);
    let targets = workspace.as_written(&mut selection.graph, roots)?;
    let graph = &selection.graph;
    let (actions, startable) =
        rayon::join(|| rules::actions(graph, emission.plan), || rules::startable(layout, emission.plan));
    let translator =
        Translator { graph, layout, plan: emission.plan, actions, startable, labels: Default::default() };
    let mut ids: Vec<TargetId> =
        targets.iter().chain(&suites).copied().filter(|id| graph[*id].kind.is_rule()).collect();
    ids.sort_unstable();
    graph.sort(&mut ids);
    let by_package = ids.par_chunk_by(|a, b| graph[*a].label.package() == graph[*b].label.package());
    let by_package: Vec<_> = by_package
        .map(|ids| (graph[ids[0]].label.package(), ids))
        .filter(|(name, _)| is_written(name))
        .collect();
    let stencil = emission.templates.stencil("bazel-rule", ["kind", "name", "attributes"])?;
    let drafts = by_package
        .par_iter()
        .with_max_len(1)
        .map(|(name, ids)| Ok((*name, Draft::new(&translator, &stencil, ids)?)));
    let drafts: Vec<(&str, Draft)> = all_in_order(drafts).map_err(|error| workspace.locate(error))?;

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
    let (mut wrapped, mut spaced, mut defines_rules, mut prebuilt) = (false, false, false, BTreeMap::new());
    for (home, draft) in drafts {
        wrapped |= draft.wrapped;
        spaced |= draft.spaced;
        defines_rules |= draft.defines_rules;
        prebuilt.extend(draft.prebuilt);
        sources.extend(draft.implicit_files);
        for file in draft.foreign_files {
            packages
                .entry(file.package().to_owned())
                .or_default()
                .exports
                .entry(file.name().to_owned())
                .or_default();
        }
        let package = packages.entry(home.to_owned()).or_default();
        (package.rules, package.loads, package.wrapped) = (draft.text, draft.loads, draft.wrapped);
    }
    if in_place {
        layout.visit_packages("", &mut |name| _ = packages.entry(name.to_owned()).or_default())?;
        packages.retain(|name, _| is_written(name));
    } else if defines_rules {
        for path in layout
            .consulted()
            .into_iter()
            .filter(|path| path.ends_with(".bzl") && label::check_package(path).is_ok())
        {
            packages.entry(layout.package_of(&path).unwrap_or_default().to_owned()).or_default();
            sources.insert(path);
        }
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
        files.insert(label::join(WRAPPER_FOLDER, "defs.bzl"), commented(vec![rule]));
    }
    add_root_files(emission, layout, in_place, &mut files)?;
    if !in_place {
        let is_file = |path: &str| {
            [ProgramKind::Python, ProgramKind::Executable]
                .iter()
                .any(|kind| translator.startable.contains(&(*kind, path)))
        };
        add_links(emission, layout, &sources, is_file, prebuilt, &mut files)?;
    }
    Ok(files)
}

fn build_file(emission: &Emission, package: Package, visibility: Option<Vec<String>>) -> Result<Content> {
    let mut by_visibility: BTreeMap<Vec<String>, Vec<String>> = BTreeMap::new();
    for (name, visibility) in package.exports {
        by_visibility.entry(visibility).or_default().push(name);
    }
    let mut rules: String =
        by_visibility.into_iter().map(|(visibility, names)| syntax::exports(names, visibility)).collect();
    if package.wrapped {
        rules += &rules::inherited(&emission.plan.setting.drivers);
    }
    let rules = [rules].into_iter().chain(package.rules).collect();
    // rulegen does not enforce visibility, so what runs natively would otherwise fail to build.
    let visibility = syntax::sorted_list(visibility.unwrap_or_else(|| vec![PUBLIC.to_owned()]), 0);
    let stencil = emission.templates.stencil("BUILD.bazel", ["loads", "visibility", "rules"])?;
    Ok(commented(stencil.around([vec![package.loads], vec![visibility], rules])?))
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
        let repository = |(name, path): (&String, &PathBuf)| {
            let path = Path::new(&emission.root).join(path);
            let [name, path] = [name, &*path.to_string_lossy()].map(syntax::string);
            format!("\nlocal_repository(\n    name = {name},\n    path = {path},\n)\n")
        };
        let repositories: String =
            emission.plan.setting.origins.repositories.0.iter().map(repository).collect();
        for (file, start) in [("MODULE.bazel", LOCAL_REPOSITORY), ("WORKSPACE.bazel", "")] {
            let start = if repositories.is_empty() { "" } else { start };
            files.insert(
                file.to_owned(),
                commented(vec![emission.templates.render(file, &values)? + start + &repositories]),
            );
        }
    }
    if in_place && !is_users(".bazelignore") {
        files
            .insert(".bazelignore".to_owned(), Content::Text(vec![format!("# {NOTICE}\n{OUTPUT_FOLDER}\n")]));
    }
    Ok(())
}

fn add_links(
    emission: &Emission,
    layout: &Layout,
    sources: &BTreeSet<String>,
    is_file: impl Fn(&str) -> bool + Sync,
    prebuilt: BTreeMap<String, PathBuf>,
    files: &mut Files,
) -> Result<()> {
    let link = |(path, origin): (String, PathBuf)| {
        let origin = match origin.strip_prefix(&layout.root) {
            Ok(inside) => Path::new(&("../".repeat(path.matches('/').count()) + &emission.root)).join(inside),
            Err(_) => origin,
        };
        (path, Content::Link(origin))
    };
    let of_source = |source: &String| {
        let origin = layout.root.join(source);
        let found = if is_file(source) { vec![(source.clone(), origin)] } else { files_at(source, origin)? };
        Ok(found.into_iter().map(link).collect::<Vec<_>>())
    };
    let found = all_in_order(sources.par_iter().map(of_source))?;
    // Of those with one path, the last stays.
    let mut links: Files = found.into_iter().flatten().chain(prebuilt.into_iter().map(link)).collect();
    links.append(files);
    *files = links;
    Ok(())
}
