//! Running what rulegen does not build: `prebuilt`, `test_rule` and the shape of `native_test`.

use crate::workspace::{Bazel, Workspace};

const RULES: &str = r#"
def _impl(ctx):
    fail("it ran")

native_test = rule(_impl, test = True, attrs = {"src": attr.label(executable = True, cfg = "target"), "data": attr.label_list(), "out": attr.string()})
lit_test = rule(_impl, test = True, attrs = {
    "srcs": attr.label_list(),
    "flags": attr.string_list(),
    "jobs": attr.int(default = 2),
    "helpers": attr.label_list(),
    "_driver": attr.label(default = "//tools:driver.sh"),
})
xfail_test = rule(_impl, test = True, attrs = {"src": attr.label(executable = True, cfg = "target")})
made = rule(_impl, attrs = {"out": attr.output()})
"#;

const BUILD: &str = r#"
load("//tools:rules.bzl", "lit_test", "made", "native_test")
cc_library(name = "lib", srcs = ["lib.cc"], data = ["of_lib.txt"], deps = ["@far//:gtest"])
cc_test(name = "cpu_test", srcs = ["cpu.cc"], args = ["a b"], deps = [":lib"] + select({"@far//:x": []}), data = ["own.txt"])
cc_test(name = "gpu_test", tags = ["driver=cuda"])
cc_test(name = "hip_test", tags = ["driver=hip"])
genrule(name = "gen", outs = ["gen.txt"], tools = ["//tools:compiler"], cmd = "$(location //tools:compiler) > $@")
native_test(name = "native", src = "//tools:driver.sh", data = ["gen.txt"], args = ["$(location gen.txt)"])
lit_test(name = "lit", srcs = ["own.txt", "of_lib.txt"], flags = ["-x y", "$z"], helpers = ["gen.txt"], args = ["last"])
"#;

const WORKSPACE: &str = r#"
prebuilt(label = "//tools:compiler", path = "build/bin/cc", data = ["build/share/*.txt"])
prebuilt(label = "//p/...", path = "build/{package}/{name}")
test_rule(name = "lit_test", command = ["{_driver}", "{srcs}", "{flags}", "-j{jobs} {{{name}}}"], env = {"ALL": "{flags}"}, data = ["helpers"])
"#;

const RECORD: &str =
    r#"mark ran "$TEST_TARGET $(printf '<%s>' "$@") ${ALL-} $(cat p/*.txt 2>/dev/null | xargs)""#;

fn workspace() -> Workspace {
    let ws = Workspace::with_gpus(1);
    ws.file("WORKSPACE", WORKSPACE)
        .file("tools/rules.bzl", RULES)
        .file("tools/BUILD", "exports_files(['driver.sh'])")
        .file("p/BUILD", BUILD);
    ws.file("p/own.txt", "own\n").file("p/of_lib.txt", "lib\n").file("build/share/word.txt", "made\n");
    ws.script("build/bin/cc", "echo made")
        .script("tools/driver.sh", RECORD)
        .script("build/p/cpu_test", RECORD)
        .script("build/p/gpu_test", RECORD);
    ws
}

const RAN: [&str; 4] = [
    "//p:cpu_test <a><b>  lib own",
    "//p:gpu_test <>  ",
    "//p:lit <p/own.txt><p/of_lib.txt><-x y><$z><-j2 {lit}><last> -x y $z made lib own",
    "//p:native <p/gen.txt>  made",
];

#[test]
fn prebuilt_files_and_declared_rules_run_in_every_way() {
    let ws = workspace();
    ws.script("build/bin/cc", "cat build/share/word.txt");
    ws.run(0, &[]).has("hip_test", "skipped", "hip");
    assert_eq!(ws.take_sorted("ran"), RAN);
    ws.emit("ctest", &[]).ctest(&[]).is(0);
    assert_eq!(ws.take_sorted("ran"), RAN);
    ws.emit("plan", &[]).rulegen(&["bundle", "--out=../packed"]).is(0);

    std::fs::create_dir(ws.outside("far")).unwrap();
    std::fs::rename(ws.root.join("build"), ws.outside("far/build")).unwrap();
    ws.tool(ws.outside("packed/run").to_str().unwrap(), &[]).is(0);
    assert_eq!(ws.take_sorted("ran"), RAN);
    ws.run(3, &["//p:cpu_test"]).has(
        "cpu_test",
        "error",
        "build/p/cpu_test; build it, or give --prebuilt-root",
    );
    for root in ["--prebuilt-root=../far", "--prebuilt-root=../far/build"] {
        ws.run(0, &["--plan=rulegen-out/plan", root]);
        assert_eq!(ws.take_sorted("ran"), RAN);
    }

    ws.emit("ninja", &["--cache", "--prebuilt-root=../far"]).ninja(&[]).is(0);
    assert_eq!(ws.take_sorted("ran"), RAN);
    ws.script("../far/build/p/gpu_test", "exit 1").ninja(&[]).fails();
    ws.results_of("ninja").has("gpu_test", "failed", "");
    assert!(ws.take("ran").is_empty());
}

#[test]
#[ignore = "needs Bazel"]
fn they_run_under_bazel_too() {
    let ws = workspace();
    // Bazel gets a prebuilt program's own `data`, and not that of what is compiled into it.
    ws.file("p/BUILD", BUILD.replace("data = [\"own.txt\"]", "data = [\"own.txt\", \"of_lib.txt\"]"));
    ws.emit("build", &["//p:cpu_test", "//p:gpu_test", "//p:lit", "//p:native"]);
    Bazel(&ws, "rulegen-out/build")
        .run(&["test", "--test_env=MARKS", "--spawn_strategy=local", "//..."])
        .is(0);
    assert_eq!(ws.take_sorted("ran"), RAN);
}

#[test]
fn a_test_that_cannot_run_is_an_error_that_says_what_to_declare() {
    let ws = workspace();
    ws.file("WORKSPACE", "").file(
        "p/BUILD",
        format!("{BUILD}made(name = 'maker', out = 'made.txt')\nsh_test(name = 'reads', srcs = ['//tools:driver.sh'], data = ['made.txt'])\n\
                 sh_test(name = 'far', srcs = ['@far//:tool'])\nsh_test(name = 'fine', srcs = ['//tools:driver.sh'])"),
    );
    ws.file("tools/BUILD", "exports_files(['driver.sh'])\ncc_binary(name = 'compiler')");
    let results = ws.run(3, &[]);
    results
        .has("cpu_test", "error", "prebuilt(label = \"//p:cpu_test\"")
        .has("hip_test", "skipped", "")
        .has(":fine", "passed", "");
    results.has(":native", "error", "does not build the cc_binary //tools:compiler").has(
        ":lit",
        "error",
        "test_rule(name = \"lit_test\"",
    );
    results.has(":reads", "error", "prebuilt(label = \"//p:made.txt\"").has(
        ":far",
        "error",
        "--override_repository=far=",
    );
    ws.emit("ninja", &[]).ninja(&[]).fails();
    assert_eq!(ws.results_of("ninja").statuses(), results.statuses());

    ws.file("WORKSPACE", "prebuilt(label = '@far//:tool', path = 'true')\nprebuilt(label = '//p:maker', installed = True)\nprebuilt(label = '//p:made.txt', installed = True)");
    ws.run(0, &["//p:far", "//p:reads"]);
}

#[test]
fn two_tests_never_get_one_program_by_a_pattern() {
    let ws = workspace();
    ws.file("WORKSPACE", "prebuilt(label = '//...', path = 'build/p/cpu_test')")
        .rulegen(&["list"])
        .is(1)
        .says("WORKSPACE:1")
        .says("needs {name}");
    ws.file("WORKSPACE", "prebuilt(label = '//...', path = 'build/p/{name}')")
        .file("q/BUILD", "cc_test(name = 'gpu_test')");
    ws.rulegen(&["run", "//p:gpu_test", "//q:all"])
        .is(1)
        .says("gives build/p/gpu_test both to it and to //p:gpu_test");
    ws.file("WORKSPACE", WORKSPACE.replace("{flags}", "{flgas}"))
        .rulegen(&["run", "//p:lit"])
        .is(1)
        .says("did you mean \"flags\"");
}

#[test]
fn neither_a_look_alike_rule_nor_a_program_on_path_passes_for_a_test() {
    let ws = workspace();
    ws.file(
        "q/BUILD",
        "load('//tools:rules.bzl', 'xfail_test')\nxfail_test(name = 'x', src = '//tools:driver.sh')",
    );
    ws.run(3, &["//q:x"]).has(":x", "error", "test_rule(name = \"xfail_test\"");
    ws.file("WORKSPACE", "prebuilt(label = '//q:all')").file("q/BUILD", "cc_test(name = 'true')");
    ws.run(3, &["//q:all"]).has(":true", "error", "is not at");
}

#[test]
fn a_prebuilt_file_does_not_run_for_a_missing_macro_even_if_another_test_uses_it() {
    let ws = Workspace::new();
    ws.file("WORKSPACE", "prebuilt(label = '//:k_test', path = 'build/k_test')")
        .script("build/k_test", "")
        .script("t.sh", "");
    ws.file("BUILD", "load('@gone//:defs.bzl', 'cuda_test')\ncuda_test(name = 'k_test', tags = ['requires-gpu'])\nsh_test(name = 'user', srcs = ['t.sh'], data = [':k_test'])");
    ws.run(3, &[]).has(":k_test", "error", "@gone");
}
