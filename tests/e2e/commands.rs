//! Runners, compile steps and enabled backends.

use serde_json::json;

use crate::workspace::Workspace;

#[test]
fn a_runner_makes_the_sources_data() {
    let ws = Workspace::new();
    let record = r#"mark seen "$TEST_TARGET$(printf '[%s]' "$@")""#;
    ws.script("p/tools/run.sh", record)
        .script("p/near.sh", record)
        .file("p/a b.txt", "text")
        .file("p/case.py", "raise SystemExit(1)");
    ws.file("p/words.py", "")
        .file("p/tool.py", "import sys, words\nassert open(sys.argv[1]).read() == 'text'");
    ws.build(
        "p",
        r#"
sh_binary(name = "tool", srcs = ["near.sh"])
py_library(name = "words", srcs = ["words.py"])
[
    e2e_test_suite(name = name, srcs = [src], backends = ["cpu"], runner = runner, auto_args = name == "label", args = args, deps = [":words"])
    for name, src, runner, args in [
        ("label", "case.py", ":tool", []),
        ("argv", "a b.txt", ["tools/run.sh", "--in=$(SRC)", "two words"], ["-v"]),
        ("file", "a b.txt", ["near.sh"], ["-v", "$(SRC)"]),
        ("python", "a b.txt", "tool.py", []),
        ("path", "a b.txt", ["grep", "-q", "text"], []),
        ("missing", "a b.txt", ["no-such-program"], []),
    ]
]"#,
    );
    let results = ws.run(3, &[]);
    results.has("missing__a b__target_backends__cpu", "error", "no-such-program: it is not on PATH");
    assert_eq!(results.count("passed"), 5);
    let seen = [
        "//p:argv__a b__target_backends__cpu[--in=p/a b.txt][two words][-v]",
        "//p:file__a b__target_backends__cpu[-v][p/a b.txt]",
        "//p:label__case__target_backends__cpu[p/case.py][--target_backends=cpu]",
    ];
    assert_eq!(ws.take_sorted("seen"), seen);
}

#[test]
fn a_compiled_source_is_the_program() {
    let ws = Workspace::new();
    ws.file("good.c", "int main(void) { return N - 2; }").file("bad.c", "int main(void) { syntax error }").build(
        "",
        "e2e_test_suite(name = 's', srcs = ['good.c', 'bad.c'], backends = ['cpu'], params = {'n': [2]}, compile = ['cc', '-DN=$(PARAM n)', '$(SRC)', '-o', '$(COMPILED)'])
e2e_test_suite(name = 'lazy', srcs = ['good.c'], backends = ['cpu'], compile = ['true', '$(COMPILED)'])",
    );
    ws.rulegen(&["run", "--test_arg=--only-for-tests"]).is(3).says("syntax error");
    let results = ws.run(3, &[]);
    results.has("good__n__2__target_backends__cpu", "passed", "").has(
        "bad__n__2__target_backends__cpu",
        "failed",
        "compile: exited",
    );
    results.has("lazy__good__target_backends__cpu", "failed", "did not create $(COMPILED)");
}

#[test]
fn compiling_holds_no_device_and_is_for_the_one_that_the_test_gets() {
    let mut ws = Workspace::new();
    let gpu = |at: usize, arch| json!({"name": format!("gpu{at}"), "drivers": {"cuda": at.to_string()}, "arch": arch});
    ws.devices(json!([gpu(0, "sm_70"), gpu(1, "sm_90"), gpu(2, "sm_90")]));
    // All four compile at once, which three devices would not allow.
    ws.script("cc.sh", r#"[ -z "$CUDA_VISIBLE_DEVICES" ]; mark c$3; for n in 0 1 2 3; do await c$n; done; echo "$1 $4" >"$2""#);
    ws.script("t.sh", r#"mark seen "$(cat "$1") $2""#).build(
        "",
        "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cuda', 'hip'], params = {'n': range(4)}, auto_args = False,
            compile = ['cc.sh', '$(ARCH)', '$(COMPILED)', '$(PARAM n)'], args = ['$(COMPILED)', '$(ARCH)'],
            overrides = [{'when': {'arch': '>=sm_90'}, 'compile': ['--hopper']}])",
    );
    assert_eq!(ws.run(0, &["-j4"]).count("skipped"), 4);
    assert_eq!(ws.take("seen"), ["sm_90 --hopper sm_90"; 4]);
    assert_eq!(ws.take("c0").len(), 1);
}

#[test]
fn backends_are_picked_by_the_run_or_else_by_workspace() {
    let mut ws = Workspace::with_gpus(0);
    ws.file("WORKSPACE", "default_backends(['llvm', 'cuda'])").script("t.sh", "").build(
        "",
        "e2e_test_suite(name = 'any', srcs = ['t.sh'], exclude = ['hip'])
e2e_test_suite(name = 'own', srcs = ['t.sh'], backends = ['llvm'])
sh_test(name = 'plain', srcs = ['t.sh'])",
    );
    let short = |ws: &Workspace, args| {
        ws.list(args).join(" ").replace("//:", "").replace("__t__target_backends__", "-")
    };
    assert_eq!(short(&ws, &[]), "any-cuda any-llvm own-llvm plain");
    assert_eq!(short(&ws, &["--backend=vmvx,cuda"]), "any-cuda any-vmvx plain");
    ws.env.insert("RULEGEN_BACKENDS", "vmvx;cuda".into());
    assert_eq!(
        [short(&ws, &[]), short(&ws, &["--backend=llvm"])],
        ["any-cuda any-vmvx plain", "any-llvm own-llvm plain"]
    );
    // Only the flag is a promise.
    ws.run(0, &[]);
    // What was emitted has no test for vmvx, and must not seem to have run one.
    ws.emit("ninja", &[]).ninja(&[]).fails().says("unknown backend \"vmvx\"");
    ws.env.insert("RULEGEN_BACKENDS", "cuda".into());
    ws.ninja(&[]).is(0);
    ws.results_of("ninja").has("own__t__target_backends__llvm", "skipped", "RULEGEN_BACKENDS");
    ws.env.insert("RULEGEN_BACKENDS", "cdua".into());
    ws.rulegen(&["run"]).is(2).says("did you mean \"cuda\"");
}
