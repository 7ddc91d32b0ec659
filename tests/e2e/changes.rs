//! Changes that `--changed-since`, `--cache` and emitted CTest files must not miss.

use std::fs;

use crate::daily::git;
use crate::workspace::Workspace;

fn commit(ws: &Workspace, folder: &str) {
    for command in [&["init", "-q"][..], &["add", "."], &["commit", "-qm", "first"]] {
        git(ws, &[&["-C", folder], command].concat());
    }
}

/// With a virtual environment in `.venv`. Returns its folder of packages.
fn with_python() -> (Workspace, String) {
    let mut ws = Workspace::new();
    ws.file(".gitignore", ".venv\n__pycache__\n*.so")
        .file("t.py", "import mylib\nassert mylib.N == 1")
        .file("u.py", "");
    ws.file("BUILD", "[py_test(name = n, srcs = [n + '.py']) for n in ['t', 'u']]");
    ws.tool("python3", &["-m", "venv", "--without-pip", ".venv"]).is(0);
    ws.env.insert("VIRTUAL_ENV", ws.root.join(".venv").display().to_string());
    let site =
        ws.tool(".venv/bin/python", &["-c", "import site; print(site.getsitepackages()[0], end='')"]).stdout;
    (ws, site)
}

#[track_caller]
fn sees_a_change_to(ws: &Workspace, module: &str) {
    commit(ws, ".");
    ws.run(0, &["--cache"]);
    ws.rulegen(&["run", "--cache"]).is(0).says("(2 cached)");
    assert_eq!(ws.file("u.py", "# edited").list(&["--changed-since=HEAD"]), ["//:u"]);
    ws.file(module, "N = 22");
    ws.run(3, &["--cache"]).has(":t", "failed", "");
    ws.rulegen(&["run", "--changed-since=HEAD"]).is(3).says(module);
}

#[test]
fn a_folder_on_pythons_path_is_an_input() {
    for (folder, module) in [("src", "src/mylib.py"), ("", "mylib/__init__.py")] {
        let (ws, site) = with_python();
        ws.file(module, "N = 1")
            .file(&format!("{site}/mine.pth"), ws.root.join(folder).display().to_string());
        sees_a_change_to(&ws, module);
    }
    let (mut ws, _) = with_python();
    ws.env.insert("PYTHONPATH", format!(".:{}/src", ws.root.display()));
    sees_a_change_to(ws.file("src/mylib.py", "N = 1"), "src/mylib.py");
}

#[test]
fn a_library_outside_the_repository_has_changed_if_it_is_newer_than_the_revision() {
    let (mut ws, site) = with_python();
    ws.file("../lib/mylib.py", "N = 2")
        .file(&format!("{site}/mine.pth"), ws.root.join("../lib").display().to_string());
    commit(ws.file("u.py", "# first"), ".");
    ws.env.insert("GIT_COMMITTER_DATE", "2001-01-01T00:00:00Z".into());
    git(&ws, &["commit", "--amend", "-qm", "before the library's change"]);
    ws.rulegen(&["run", "--changed-since=HEAD"]).is(3).says("lib/mylib.py has changed");
    ws.env.insert("GIT_COMMITTER_DATE", "2090-01-01T00:00:00Z".into());
    git(&ws, &["commit", "--amend", "-qm", "after it"]);
    assert_eq!(ws.file("u.py", "# edited").list(&["--changed-since=HEAD"]), ["//:u"]);
}

#[test]
fn changed_since_sees_the_pythonpath_of_test_env_and_a_python_that_fails() {
    let (ws, site) = with_python();
    commit(ws.file("src/mylib.py", "N = 1"), ".");
    let path = format!("--test_env=PYTHONPATH={}/src", ws.root.display());
    ws.file("src/mylib.py", "N = 22")
        .rulegen(&["run", "--changed-since=HEAD", &path])
        .is(3)
        .says("src/mylib.py");
    ws.file(&format!("{site}/mine-1.dist-info/direct_url.json"), "torn");
    ws.rulegen(&["list", "--changed-since=HEAD"]).is(0).says("//:t").says("//:u").says("Python failed");
}

#[test]
fn an_editable_install_with_an_import_hook_is_an_input_and_so_are_its_extensions_sources() {
    let (ws, _) = with_python();
    ws.file("lib/mylib/__init__.py", "N = 1").file("lib/mylib/_c.so", "").file("lib/c.cu", "");
    ws.file("lib/setup.py", "import setuptools\nsetuptools.setup(name='mine', packages=['mylib'], package_dir={'mylib': 'mylib'})");
    ws.file("lib/pyproject.toml", "").file(".gitignore", ws.read(".gitignore") + "\n*.egg-info");
    let site =
        ws.tool(".venv/bin/python", &["-c", "import site; print(site.getsitepackages()[0], end='')"]).stdout;
    let build = "import sys; from setuptools import build_meta; print(build_meta.build_editable('../../wheels'), file=open('../../name', 'w'), end='')";
    ws.tool("sh", &["-c", "cd lib && python3 -c \"$0\"", build]).is(0);
    ws.tool("python3", &["-m", "zipfile", "-e", &format!("../wheels/{}", ws.read("../name")), &site]).is(0);
    let origin = serde_json::json!({"url": format!("file://{}/lib", ws.root.display()).replace(' ', "%20"), "dir_info": {"editable": true}});
    ws.file(&format!("{site}/mine-0.0.0.dist-info/direct_url.json"), origin.to_string());
    ws.tool("sh", &["-c", "ls \"$0\"/*finder.py", &site]).is(0);
    sees_a_change_to(&ws, "lib/mylib/__init__.py");
    git(&ws, &["checkout", "."]);
    assert_eq!(ws.file("lib/c.cu", "edited").list(&["--changed-since=HEAD"]).len(), 2);
}

#[test]
fn submodules_and_files_that_git_does_not_compare_are_seen() {
    let ws = Workspace::new();
    ws.file("../inner/deep", "").file("../sub/data", "").file("../sub/.gitignore", "ignored");
    let add = |folder, url, path| {
        git(&ws, &["-C", folder, "-c", "protocol.file.allow=always", "submodule", "add", "-q", url, path])
    };
    commit(&ws, "../inner");
    commit(&ws, "../sub");
    add("../sub", "../inner", "inner");
    git(&ws, &["-C", "../sub", "config", "-f", ".gitmodules", "submodule.inner.ignore", "all"]);
    commit(&ws, "../sub");
    ws.file("t.sh", "").file("marked", "").file(".gitignore", "gen/").file("BUILD", "[sh_test(name = 'of_' + d.replace('/', '_'), srcs = ['t.sh'], data = [d]) for d in ['sub/data', 'sub/inner/deep', 'marked'] + glob(['gen/*', 'sub/ignored'], allow_empty = True)]");
    commit(&ws, ".");
    add(".", "../sub", "sub");
    git(&ws, &["-c", "protocol.file.allow=always", "submodule", "update", "-q", "--init", "--recursive"]);
    git(&ws, &["config", "-f", ".gitmodules", "submodule.sub.ignore", "all"]);
    git(&ws, &["config", "diff.ignoreSubmodules", "all"]);
    commit(&ws, ".");
    let changed = || ws.list(&["--changed-since=HEAD"]).join(" ").replace("//:of_", "");
    assert_eq!(changed(), "");
    ws.file("sub/inner/deep", "edited");
    assert_eq!(changed(), "sub_inner_deep");
    ws.file("sub/ignored", "").file("gen/made", "");
    git(&ws, &["update-index", "--assume-unchanged", "marked"]);
    assert_eq!(changed(), "gen_made marked sub_ignored sub_inner_deep");
    ws.file("sub/data", "edited");
    git(&ws, &["-C", "sub", "commit", "-qm", "second", "data"]);
    assert!(changed().contains("sub_data"));
}

#[test]
fn changed_files_that_belong_to_no_test_are_counted() {
    let ws = Workspace::new();
    ws.file("t.sh", "")
        .file("d/a", "")
        .file("m.bzl", "A = 1")
        .file("BUILD", "load(':m.bzl', 'A')\nsh_test(name = 't', srcs = ['t.sh'], data = ['d'])");
    commit(&ws, ".");
    ws.file("t.sh", ":").file("d/b", "").file("m.bzl", "A = 2").file("WORKSPACE", "#");
    ws.rulegen(&["run", "--changed-since=HEAD"]).is(0).lacks("no test");
    ws.file("kernels/a.cu", "").file("kernels/b.cu", "");
    ws.rulegen(&["run", "--changed-since=HEAD"])
        .is(0)
        .says("2 changed files belong to no test: kernels/a.cu, kernels/b.cu");
    assert_eq!(ws.list(&["--changed-since=HEAD"]), ["//:t"]);
}

#[test]
fn any_variable_is_in_the_caches_key_but_those_of_the_shell_and_the_ci_job() {
    let mut ws = Workspace::new();
    ws.script("t.sh", "").file("BUILD", "sh_test(name = 't', srcs = ['t.sh'])").run(0, &["--cache"]);
    for (name, is_cached) in [
        ("SHLVL", true),
        ("GITHUB_RUN_ID", true),
        ("XLA_FLAGS", false),
        ("TORCH_CUDA_ARCH_LIST", false),
        ("MY_MODE", false),
        ("CI", false),
    ] {
        ws.env.insert(name, "7".into());
        assert_eq!(ws.run(0, &["--cache"]).test(":t")["cached"], is_cached, "{name}");
    }
}

#[test]
fn stale_ctest_files_fail_and_say_so() {
    let ws = Workspace::new();
    ws.script("a.sh", "mark ran").file("m.bzl", "ARGS = []").file(
        "BUILD",
        "load(':m.bzl', 'ARGS')\n[sh_test(name = s[0], srcs = [s], args = ARGS) for s in glob(['*.sh'])]",
    );
    ws.file("../parent/CTestTestfile.cmake", format!("subdirs(\"{}/rulegen-out/ctest\")", ws.root.display()));
    let from_parent = || ws.tool("ctest", &["--test-dir", "../parent", "--output-on-failure"]);
    for (path, text) in [
        ("b.sh", ""),
        ("m.bzl", "ARGS = ['x']"),
        ("p/BUILD", "test_suite(name = 's', tests = ['//:a'])"),
        ("rulegen-expectations.toml", "[[exclude]]\ntest = '//:b'"),
    ] {
        ws.emit("ctest", &[]).ctest(&[]).is(0);
        ws.file("README", path).script("a.sh", &format!("mark ran {path}"));
        from_parent().is(0);
        ws.take("ran");
        ws.file(path, text).ctest(&[]).is(8).says("are stale").says("emit --format=ctest");
        from_parent().is(8).says("are stale");
        assert!(
            ws.take("ran").is_empty() && !ws.root.join("rulegen-out/ctest/rulegen-run/results.json").exists()
        );
    }
    fs::remove_file(ws.root.join("b.sh")).unwrap();
    ws.ctest(&[]).is(8).says("are stale");
}
