//! Other repositories: those that are here, those that are built in, and those that are missing.

use crate::workspace::Workspace;

const MISSING: &str = "load('@far//:defs.bzl', 'X', 'far_library', 'far_test')\n";

/// A macro of these lines is called, with the symbol `X` of a missing repository as its `x`.
fn with_missing(lines: &str) -> Workspace {
    let ws = Workspace::new();
    ws.script("t.sh", "mark args \"$*\"");
    let test = "def test(name = 't', **more):\n    native.sh_test(name = name, srcs = ['t.sh'], **more)\n";
    ws.file("m.bzl", format!("{test}def m(x):\n    {}\n", lines.replace('\n', "\n    ")));
    ws.file("BUILD", format!("{MISSING}load(':m.bzl', 'm')\nm(X)\n"));
    ws
}

#[test]
fn a_missing_symbol_never_decides_about_a_test() {
    let conditions = [
        "x",
        "not x",
        "x()",
        "x.field",
        "x[0]",
        "x == 'a'",
        "'a' == x",
        "None != x",
        "x in ['a']",
        "'a' in x",
        "'a' in [x]",
        "'a' not in {x: 1}",
        "[x] == ['a']",
        "type(x) == 'list'",
        "len(x)",
        "len(['a'] + x) > 1",
        "bool(x)",
        "any([x])",
        "hasattr(x, 'a')",
        "str(x).startswith('1')",
        "'{}'.format(x).startswith('1')",
        "('%s' % x).isdigit()",
        "x >= 2",
        "1 + x",
        "{'a': 1}.get(x)",
        "[] + x",
        "list(x)",
        "x and True",
        "False or x",
        "1 if x else 0",
        "(['a'] + x + ['b'])[1] == 'b'",
        "'a'.endswith(x)",
        "json.encode([x]) == ''",
        "depset(x).to_list()",
        "sorted([x])[0] == 'a'",
        "struct(a = x) == struct(a = 1)",
    ];
    let branches = conditions.map(|condition| format!("if {condition}:\n    test()"));
    let others = [
        "test(name = x)",
        "test(name = 'a_%s' % x)",
        "test(name = '_'.join(['a', x]))",
        "test(tags = x)",
        "test(tags = ['a', x])",
        "test(tags = ['a'] + x())",
        "test(tags = ['gpu'] if x else [])",
        "test(size = x)",
        "test(devices = x)",
        "test(**x)",
        "tags = []\nalias = tags\nalias += x\ntest(tags = tags)",
        "tags = []\ntags.extend(x)\ntest(tags = tags)",
        "more = {}\nmore.update(x)\ntest(**more)",
        "for _ in x:\n    test()",
        "for _ in [] + x:\n    test()",
        "[test() for _ in range(x)]",
        "x and test()",
        "test() if(x)else None",
        "native.test_suite(name = 's', tests = x)",
    ];
    for lines in branches.iter().map(String::as_str).chain(others) {
        let output = with_missing(lines).rulegen(&["list"]);
        assert!(output.code == 1 && output.stdout.is_empty(), "{lines}\n{}", output.text);
        output
            .says("BUILD:1 loads X from @far//:defs.bzl")
            .says("--override_repository=far=")
            .says("m.bzl:")
            .lacks("_rulegen_");
    }
}

#[test]
fn a_missing_symbol_can_be_passed_on() {
    let ws = with_missing(
        "copts = ['-DV=%s' % x, '-DW={}'.format(x.version)] + x(['a']) + (['-g'] if x else [])\ncopts.append(str(x))\n\
         native.cc_library(name = 'lib', copts = copts, deps = select({x: [], '//conditions:default': x or []}), tags = x)\n\
         deps = list(x)\ndeps.append(':lib')\n\
         test(tags = ['gpu'] if 'a' in ['a', x] else [], exec_properties = x({}), visibility = x)\n\
         test(name = 'u', args = [x])\nnative.py_test(name = 'p', srcs = ['p.py'], deps = [x('numpy'), '@pypi//scipy'])",
    );
    ws.file("p.py", "");
    assert_eq!(ws.rulegen(&["list"]).is(0).text, "//:p\n//:t\n//:u\n");
    assert_eq!(ws.tags("//:t")["//:t"], ["gpu"]);
    ws.run(3, &["//:u", "//:p"])
        .has(":u", "error", "in \"args\" of //:u")
        .has(":u", "error", "@far is missing")
        .has(":p", "passed", "");
}

#[test]
fn a_call_of_a_missing_symbol_makes_the_listing_say_that_it_is_incomplete() {
    for lines in [
        "x(name = 'more')",
        "x('more')",
        "[x(name) for name in ['a']]",
        "return x.declare()",
        "unused = [x(name) for name in ['a']]",
    ] {
        let output = with_missing(&format!("test()\n{lines}")).rulegen(&["list"]).is(0);
        assert_eq!(output.stdout, "//:t\n");
        output.says("incomplete").says("BUILD:3 calls X").says("local_repository(name = \"far\"");
    }
    let ws = with_missing("test()");
    let build = ws.read("BUILD");
    ws.file(
        "BUILD",
        format!(
            "{build}far_library(name = 'lib')\nsh_test(name = 'user', srcs = ['t.sh'], data = [':lib_gen'])"
        ),
    );
    ws.rulegen(&["run", "//:all", "--", "-//:user"]).is(0).says("incomplete");
    ws.rulegen(&["list", "//:t"]).is(0).lacks("incomplete");
    ws.run(3, &["//:user"]).has(":user", "error", "unless far_library declares it at BUILD:4");

    // What says that it is a test is not left out of a green run.
    ws.file("BUILD", format!("{build}far_test(name = 'gpu')\ntest_suite(name = 'every')\ntest_suite(name = 'some', tests = ['gpu_2'])"));
    ws.run(3, &["//:every"]).has(":t", "passed", "").has(":gpu", "error", "@far is missing");
    ws.run(3, &["//:some"]).has(":gpu_2", "error", "@far is missing");
    ws.run(0, &["--", "//:all", "-//:gpu", "-//:some"]);
}

#[test]
fn a_package_that_cannot_be_known_stops_only_what_needs_it() {
    let ws = Workspace::new();
    ws.script("a/t.sh", "").file("b/BUILD", format!("{MISSING}[filegroup(name = name) for name in X]"));
    ws.file(
        "a/BUILD",
        "sh_test(name = 'free', srcs = ['t.sh'])\nsh_test(name = 'bound', srcs = ['t.sh'], data = ['//b:x'])",
    );
    ws.rulegen(&["list"]).is(1).says("b/BUILD:2");
    assert_eq!(ws.list(&["--", "//...", "-//b/..."]), ["//a:bound", "//a:free"]);
    ws.run(3, &["//a:all"]).has(":free", "passed", "").has(":bound", "error", "@far is missing");
}

#[test]
fn a_local_repository_gives_macros_libraries_and_files() {
    let ws = Workspace::new();
    ws.file("third/kit/WORKSPACE", "").file("third/kit/BUILD", "sh_test(name = 'not_ours', srcs = ['x'])");
    ws.file(
        "third/kit/lib/BUILD",
        "py_library(name = 'lib', srcs = ['tools.py'], data = ['//lib:n.txt'])\nexports_files(['n.txt'])",
    );
    ws.file("third/kit/lib/tools.py", "ANSWER = 1")
        .file("third/kit/lib/n.txt", "seven")
        .file("third/kit/lib/tags.bzl", "TAGS = ['kit']");
    ws.file(
        "third/kit/lib/defs.bzl",
        "load('//lib:tags.bzl', 'TAGS')\ndef kit_test(name, **more):\n    native.py_test(name = name, deps = [Label('//lib')], tags = TAGS, **more)",
    );
    ws.file("p/t.py", "import os, sys\nfrom lib import tools\nroot = os.environ['TEST_SRCDIR']\n\
                       assert [open(path).read() for path in (sys.argv[1], f'{root}/{sys.argv[2]}')] == ['seven'] * 2");
    ws.file(
        "p/BUILD",
        "load('@kit//lib:defs.bzl', 'kit_test')\nload('@home//p:own.bzl', 'ARGS')\n\
                        kit_test('t', srcs = ['@home//p:t.py'], data = ['@kit//lib:n.txt'], args = ARGS)",
    );
    ws.file("p/own.bzl", "ARGS = ['$(rootpath @kit//lib:n.txt)', '$(rlocationpath @kit//lib:n.txt)']");
    ws.file("WORKSPACE", "workspace(name = 'home')\nlocal_repository(name = 'kit', path = 'third/kit')");
    assert_eq!(ws.tags("@home//..."), [("//p:t".to_owned(), vec!["kit".to_owned()])].into());
    ws.run(0, &[]);
    ws.emit("ninja", &[]).ninja(&[]).is(0);
    ws.rulegen(&["bundle", "--out", "../packed"]).is(0);

    std::fs::rename(ws.root.join("third/kit"), ws.outside("kit")).unwrap();
    ws.tool(ws.outside("packed/run").to_str().unwrap(), &[]).is(0);
    ws.rulegen(&["list"]).is(0).says("incomplete").says("the folder third/kit of @kit is missing or empty");
    ws.run(0, &["--override_repository=kit=../kit"]);
    ws.rulegen(&["list", "--override_repository=kit=../kti"]).is(2).says("there is no folder");

    std::fs::remove_file(ws.root.join("WORKSPACE")).unwrap();
    ws.file("deps.MODULE.bazel", "local_path_override(module_name = 'the-kit', path = '../kit')").file(
        "MODULE.bazel",
        "module(name = 'home', version = '1')\nbazel_dep(name = 'the-kit', repo_name = 'kit')\ninclude('//:deps.MODULE.bazel')\n\
         pip = use_extension('@rules_python//python/extensions:pip.bzl', 'pip')\npip.parse(hub_name = 'pypi')\nuse_repo(pip, 'pypi')",
    );
    ws.run(0, &[]);
    ws.script("q/t.sh", "grep -x ,home,_main ../_repo_mapping")
        .file("q/BUILD", "sh_test(name = 't', srcs = ['t.sh'])");
    ws.run(0, &["//q:t"]);
}

#[test]
fn bazels_own_workspace_file_needs_no_edit() {
    let ws = Workspace::new();
    ws.file("../kit/defs.bzl", "NAME = 't'").script("t.sh", "[ $TEST_WORKSPACE = home ]").file(
        "deps.bzl",
        "load('@bazel_tools//tools/build_defs/repo:utils.bzl', 'maybe')\nfetch = repository_rule(implementation = lambda ctx: None)\n\
         def deps():\n    maybe(native.local_repository, name = 'kit', path = '../kit')\n    maybe(native.local_repository, name = 'kit', path = 'no')\n    \
         if 'z' not in native.existing_rules():\n        fetch(name = 'z')",
    );
    ws.file(
        "WORKSPACE",
        "workspace(name = 'home')\nload('@bazel_tools//tools/build_defs/repo:http.bzl', 'http_archive')\n\
         http_archive(name = 'far', urls = [])\nload('@far//:deps.bzl', 'ALL')\n[http_archive(name = n) for n in ALL]\n\
         register_toolchains('@far//:all')\nload('//:deps.bzl', 'deps')\ndeps()",
    );
    ws.file(
        "BUILD",
        "load('@kit//:defs.bzl', 'NAME')\nload('@rules_shell//shell:sh_test.bzl', 'sh_test')\nload('@rules_cc//cc:defs.bzl', 'cc_test')\n\
         sh_test(name = NAME, srcs = ['t.sh'])\ncc_test(name = 'metal', deps = ['//nowhere'], tags = ['driver=metal'])",
    );
    assert_eq!(ws.rulegen(&["list"]).is(0).text, "//:metal\n//:t\n");
    ws.run(3, &[]).has(":t", "passed", "").has(":metal", "error", "unknown driver \"metal\"");
    ws.file("WORKSPACE.rulegen", "driver(name = 'metal', probe = ['echo', '{\"devices\": []}'])");
    ws.run(0, &[]).has(":metal", "skipped", "metal");

    std::fs::remove_file(ws.root.join("WORKSPACE.rulegen")).unwrap();
    ws.file("WORKSPACE", "load('//:deps.bzl', 'deps')\nbakend(name = 'b', driver = 'cpu')");
    ws.rulegen(&["list"]).is(1).says("WORKSPACE:2").says("backend");
}

#[test]
fn programs_find_their_files_with_bazels_runfiles_libraries() {
    let ws = Workspace::new();
    ws.file("MODULE.bazel", "module(name = 'home')\nbazel_dep(name = 'rules_python', repo_name = 'python')")
        .file("../raw/n.txt", "seven");
    ws.file("WORKSPACE", "new_local_repository(name = 'raw', path = __workspace_dir__ + '/../raw', build_file_content = 'exports_files([\"n.txt\"])')");
    ws.file("d.txt", "seven").file(
        "t.py",
        "from bazel_tools.tools.python.runfiles import runfiles\nfrom python.runfiles import Runfiles\n\
         assert open(runfiles.Create().Rlocation('home/d.txt')).read() == open(Runfiles.Create().Rlocation('raw/n.txt')).read()",
    );
    ws.script("t.sh", r#"source "$RUNFILES_DIR/bazel_tools/tools/bash/runfiles/runfiles.bash"; grep -x "$1" "$(rlocation home/d.txt)""#).file(
        "BUILD",
        "load('@python//python:defs.bzl', 'py_test')\n\
         py_test(name = 't', srcs = ['t.py'], data = ['d.txt', '@raw//:n.txt'], deps = ['@bazel_tools//tools/python/runfiles', '@rules_python//python/runfiles'])\n\
         sh_test(name = 'sh', srcs = ['t.sh'], data = ['d.txt'], args = ['$(WORD)'], deps = ['@bazel_tools//tools/bash/runfiles'])\n\
         sh_test(name = 'lacks', srcs = ['t.sh'], data = ['downloaded.bin'])",
    );
    ws.run(3, &["--define=WORD=seven"]).has(":t", "passed", "").has(":sh", "passed", "").has(
        ":lacks",
        "error",
        "downloaded.bin",
    );
    ws.run(3, &["//:sh"]).has(":sh", "error", "--define WORD=VALUE");
}
