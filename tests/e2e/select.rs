//! `select`, `config_setting` and `target_compatible_with`.

use crate::workspace::{Bazel, Workspace};

const CONDITIONS: &str = r#"
load(":flag.bzl", "flag")
package(default_visibility = ["//visibility:public"])
config_setting(name = "fast", define_values = {"speed": "fast"})
config_setting(name = "fast_linux", values = {"define": "speed=fast"}, constraint_values = ["@platforms//os:linux"])
config_setting(name = "big", define_values = {"size": "big"})
flag(name = "api", build_setting_default = "old")
config_setting(name = "new_api", flag_values = {":api": "new"})
alias(name = "fast_or_big", actual = select({":fast": ":fast", "//conditions:default": ":big"}))
constraint_setting(name = "cooling", default_constraint_value = ":air")
constraint_value(name = "air", constraint_setting = ":cooling")
constraint_value(name = "water", constraint_setting = ":cooling")
"#;

fn workspace(build: &str) -> Workspace {
    let ws = Workspace::with_gpus(1);
    ws.file(
        "c/flag.bzl",
        "flag = rule(implementation = lambda ctx: [], build_setting = config.string(flag = True))",
    );
    ws.file("c/BUILD", CONDITIONS).script("p/t.sh", "mark args \"$* ${V-}\"").build("p", build);
    ws
}

fn test(args: &str) -> String {
    format!("sh_test(name = 't', srcs = ['t.sh'], args = {args})")
}

#[test]
fn a_select_takes_the_most_special_branch_that_holds() {
    let holds = |condition: &str, flags: &[&str]| {
        let ws = workspace(&test(&format!("select({{'{condition}': ['yes'], '//conditions:default': []}})")));
        ws.run(0, flags);
        ws.take("args") == ["yes "]
    };
    assert!(holds("@platforms//os:linux", &[]) && !holds("@platforms//os:windows", &[]));
    assert!(holds("@bazel_tools//src/conditions:linux", &[]) && !holds("@platforms//cpu:wasm32", &[]));
    assert!(
        holds("//c:fast", &["--define", "speed=fast"])
            && !holds("//c:fast", &["--define=speed=fast", "--define=speed=slow"])
    );
    assert!(holds("//c:new_api", &["--define=//c:api=new"]) && !holds("//c:new_api", &[]));
    assert!(holds("//c:fast_or_big", &["--define=size=big"]) && !holds("//c:fast_or_big", &[]));
    assert!(
        holds("//c:air", &[]) && !holds("//c:water", &[]) && holds("//c:water", &["--define=//c:water=true"])
    );
    assert!(holds("@far//:cuda", &["--define=@far//:cuda=true"]));

    let ws = workspace(&test(
        "['a'] + select({'//c:fast': ['b'], '//c:fast_linux': ['c'], '//c:big': ['d']}, no_match_error = 'pick one')",
    ));
    ws.run(0, &["--define=speed=fast"]);
    assert_eq!(ws.take("args"), ["a c "]);
    assert_eq!(
        ws.rulegen(&["list", "--output=json", "--define=size=big"]).json()["tests"][0]["args"],
        serde_json::json!(["a", "d"])
    );
    assert!(ws.rulegen(&["list", "--output=json"]).is(0).json()["tests"][0]["args"].is_null());
    ws.run(3, &[]).has(":t", "error", "no branch of a select holds (pick one)");
    ws.run(3, &["--define=speed=fast", "--define=size=big"]).has(":t", "error", "//c:fast_linux, //c:big");
    ws.emit("ninja", &["--define=size=big"])
        .build("p", &test("select({'//c:big': ['again']})"))
        .ninja(&[])
        .is(0);
    assert_eq!(ws.take("args"), ["again "]);
}

#[test]
fn a_select_is_resolved_only_where_a_run_reads_it() {
    let none = "select({'//c:fast': ['//no:such']})";
    let ws = workspace(&format!(
        "sh_test(name = 't', srcs = ['t.sh'], features = {none}, data = select({{'//c:big': ['//no:such'], '//conditions:default': []}}))\nfilegroup(name = 'f', srcs = {none})"
    ));
    ws.run(0, &[]);
    ws.build("p", &test("select({'@far//:cuda': [], '//conditions:default': []})")).run(3, &[]).has(
        ":t",
        "error",
        "--define '@far//:cuda=true|false'",
    );
    ws.build("p", &test("select({'//c:fats': []})"))
        .rulegen(&["run"])
        .is(1)
        .says("did you mean \"fast\"")
        .says("p/BUILD:2");
    ws.build("p", "sh_test(name = 't', srcs = ['t.sh'], tags = select({'//c:fast': []}))")
        .rulegen(&["list"])
        .is(1)
        .says("cannot hold a select");
}

#[test]
fn an_incompatible_test_is_skipped_and_so_is_one_that_depends_on_such_a_target() {
    let ws = workspace(
        "cc_library(name = 'win', deps = ['//no:such'], target_compatible_with = ['@platforms//os:windows'])\n\
         cc_test(name = 'user', deps = [':win'])\n\
         sh_test(name = 'here', srcs = ['t.sh'], target_compatible_with = ['@platforms//os:linux', '//c:air'])\n\
         e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cuda'], target_compatible_with = \
         select({'//c:fast': [], '//conditions:default': ['@platforms//:incompatible']}))",
    );
    ws.run(0, &[])
        .has(":user", "skipped", "//p:win is incompatible")
        .has("cuda", "skipped", "@platforms//:incompatible")
        .has(":here", "passed", "");
    ws.run(4, &["//p:s"]);
    ws.run(0, &["//p:s", "--define=speed=fast"]);
}

#[test]
#[ignore = "needs Bazel and buildifier"]
fn emitted_build_files_keep_a_select_for_bazel_to_resolve() {
    let ws = workspace(
        "CHOICE = dict(args = ['-'] + select({'//c:fast': ['$(location f.txt)'], '//c:new_api': ['new'], '//conditions:default': []}), \
         env = select({'//c:fast': {'V': 'f'}, '//conditions:default': {}}), data = select({'//c:fast': ['f.txt'], '//conditions:default': []}))\n\
         e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cpu', 'cuda'], auto_args = False, **CHOICE)\n\
         sh_test(name = 'wet', srcs = ['t.sh'], target_compatible_with = ['//c:water'], tags = ['driver=cuda'])",
    );
    ws.file("c/BUILD", CONDITIONS.replace("constraint_values = [\"@platforms//os:linux\"]", ""))
        .file("p/f.txt", "");
    ws.emit("build", &["//p:all"])
        .tool("buildifier", &["-mode=diff", "-lint=warn", "rulegen-out/build/p/BUILD.bazel"])
        .is(0);
    assert_eq!(ws.read("rulegen-out/build/p/BUILD.bazel").matches("\"//c:new_api\": [\"new\"]").count(), 2);
    let bazel = Bazel(&ws, "rulegen-out/build");
    for (flag, args) in [("--define=speed=fast", "- p/f.txt f"), ("--//c:api=new", "- new ")] {
        bazel
            .run(&["test", "--test_env=MARKS", "--spawn_strategy=local", flag, "//p:all"])
            .is(0)
            .says("2 tests pass and 1 was skipped");
        assert_eq!(ws.take("args"), [args; 2]);
    }
}
