//! Starlark means here what it means to Bazel.

use crate::workspace::{Bazel, Workspace, assert_same};

/// With a symbol from a missing repository at hand, every expression is evaluated through guards.
#[test]
#[ignore = "needs Bazel"]
fn expressions_have_the_values_that_bazel_gives_them() {
    let ws = Workspace::empty("dialect");
    ws.file("WORKSPACE", "")
        .file("p/t.sh", "")
        .file("p/d/e.txt", "")
        .file("p/d/sub/BUILD", "")
        .file("p/d/sub/deeper/BUILD", "");
    ws.file("p/dialect.bzl", include_str!("../data/dialect.bzl"));
    let build = "load(':dialect.bzl', 'values')\nvalues(\tname\t= 'v')\n";
    ws.file("p/BUILD", build);
    let theirs = Bazel(&ws, "").tags("//p:all");
    assert!(theirs.len() > 25);
    assert_same(&ws.tags("//p:all"), &theirs);
    ws.file("p/BUILD", format!("load('@absent//:x.bzl', 'x')\n{build}"));
    assert_same(&ws.tags("//p:all"), &theirs);
}

#[test]
fn fail_and_print_take_bazels_arguments() {
    let ws = Workspace::new();
    ws.file("BUILD", "print(1, 'b', sep = '+')\nfail(msg = 'no good', attr = 'size', sep = '-')");
    ws.rulegen(&["list"]).is(1).says("DEBUG: 1+b").says("attribute size: no good").says("BUILD:2:1");
    ws.file("BUILD", "x = [[1].pop(-1), {}.get(1, default = 2), nope]");
    ws.rulegen(&["list"]).is(1).says("BUILD:1:43").says("x = [[1].pop(-1), {}.get(1, default = 2), nope]");
}

#[test]
fn a_symbolic_macro_gets_typed_arguments_and_a_finalizer_runs_last() {
    let ws = Workspace::new();
    ws.script("p/t.sh", "mark args \"$*\"").file("lib/BUILD", "").file(
        "lib/macros.bzl",
        r#"
def _each(name, visibility, src, backends, level, tags, **kwargs):
    if (type(src), type(level)) != ("Label", "select"):
        fail(src, level)
    for backend in backends:
        native.sh_test(name = name + "_" + backend, srcs = [src], tags = (tags or []) + [backend], **kwargs)

each = macro(
    implementation = _each,
    inherit_attrs = native.sh_test,
    attrs = {
        "backends": attr.string_list(default = ["a", "b"], configurable = False),
        "level": attr.int(),
        "src": attr.label(mandatory = True, configurable = False),
        "srcs": None,
    },
)

def _all(name, visibility):
    native.test_suite(name = name, tests = [rule for rule in native.existing_rules() if rule.endswith("_b")])

all_b = macro(implementation = _all, finalizer = True)
"#,
    );
    let load = "load('//lib:macros.bzl', 'all_b', 'each')\n";
    ws.file(
        "p/BUILD",
        format!("{load}all_b(name = 'bs')\neach(name = 't', src = 't.sh', tags = ['x'], args = ['--y'])"),
    );
    assert_eq!(ws.tags("//p:all")["//p:t_a"], ["a", "x"]);
    assert_eq!(ws.run(0, &["//p:bs"]).has(":t_b", "passed", "").tests().len(), 1);
    assert_eq!(ws.take("args"), ["--y"]);
    ws.file("p/BUILD", format!("{load}each(name = 't')"));
    ws.rulegen(&["list"]).is(1).says("needs the attribute \"src\"");
    ws.file("p/BUILD", format!("{load}each(name = 't', src = 't.sh', bakends = [])"));
    ws.rulegen(&["list"]).is(1).says("did you mean \"backends\"");
}

#[test]
fn a_rule_declares_tests_and_its_implementation_never_runs() {
    let ws = Workspace::new();
    ws.file(
        "rules.bzl",
        r#"
def _impl(ctx):
    fail("it ran")

def _init(name, words = [], **others):
    return {"words": words + [name]}

base_test = rule(_impl, test = True, attrs = {"words": attr.string_list(), "src": attr.label(mandatory = True)})
child_test = rule(_impl, parent = base_test, initializer = _init)
tool = rule(_impl, executable = True, outputs = {"log": "%{name}.log"})

def analysis(name):
    testing.analysis_test(name = name, implementation = _impl, attr_values = {"tags": ["fast"]})
"#,
    );
    let load = "load(':rules.bzl', 'analysis', 'base_test', 'child_test', 'tool')\n";
    ws.file("WORKSPACE", "test_rule(name = 'child_test', command = ['{src}', '{words}'])")
        .script("t.sh", "mark args \"$*\"");
    let calls = "tool(name = 'tool')\nbase_test(name = 'a', src = 'tool.log', tags = ['gpu'])\nchild_test(name = 'b', src = 't.sh', words = ['w'])\n\
                 analysis('c')\ncc_test(name = 'd', srcs = ['d.cc'], copts = ['-O2'])\njava_test(name = 'e', test_class = 'E')";
    ws.file("BUILD", format!("{load}{calls}"));
    assert_eq!(ws.list(&[]), ["//:a", "//:b", "//:c", "//:d", "//:e"]);
    assert_eq!(ws.list(&["--test_tag_filters=gpu,fast"]), ["//:a", "//:c"]);
    ws.run(0, &["//:b"]);
    assert_eq!(ws.take("args"), ["w b"]);
    ws.file("BUILD", format!("{load}base_test(name = 'a')"));
    ws.rulegen(&["list"]).is(1).says("base_test needs \"src\"");
    ws.file("BUILD", format!("{load}base_test(name = 'a', src = 't.sh', wrods = [])"));
    ws.rulegen(&["list"]).is(1).says("base_test has no attribute \"wrods\"; did you mean \"words\"");
}
