//! Genrules, and the binaries, filegroups and aliases that they and tests use.

use crate::workspace::Workspace;

#[test]
fn genrules_run_in_order_with_their_tools() {
    let ws = Workspace::new();
    ws.file(
        "tools/upper.py",
        "import sys, words\nprint(open(sys.argv[1]).read().upper() + words.END, end='')",
    );
    ws.file("tools/words.py", "END = '!'")
        .file("tools/data.txt", "exported")
        .script("tools/twice.sh", "cat \"$1\" \"$1\"");
    ws.file(
        "tools/BUILD",
        "py_binary(name = 'upper', srcs = ['upper.py', 'words.py'])
sh_binary(name = 'twice', srcs = ['twice.sh'])
alias(name = 'again', actual = ':twice')
exports_files(['data.txt'])",
    );
    ws.file("p/b.txt", "b")
        .file("p/a.txt", "a")
        .script("p/t.sh", r#"mark seen "$(cat "$1" p/d/where) $("$2" tools/data.txt)""#);
    ws.file(
        "p/BUILD",
        r#"
filegroup(name = "parts", srcs = ["b.txt", "a.txt"])
genrule(name = "join", srcs = [":parts"], outs = ["joined"], cmd = "cat $(SRCS) > $@")
genrule(name = "shout", srcs = ["joined"], tools = ["//tools:upper"], outs = ["loud", "d/where"],
        cmd = "$(location //tools:upper) $< > $(location loud); x=$(@D); echo $${x#$(BINDIR)} > $(RULEDIR)/d/where")
sh_test(name = "t", srcs = ["t.sh"], data = ["loud", ":shout", "//tools:again", "//tools:data.txt"],
        args = ["$(location loud)", "$(rootpath //tools:again)"])
"#,
    );
    ws.run(0, &[]);
    assert_eq!(ws.take("seen"), ["BA!/p exportedexported"]);
    assert!(!ws.root.join("p/loud").exists());
}

#[test]
fn a_failed_genrule_makes_its_tests_errors_and_leaves_the_others() {
    let ws = Workspace::new();
    ws.script("t.sh", "mark ran $TEST_TARGET").file(
        "BUILD",
        "genrule(name = 'pipe', outs = ['a'], cmd = 'touch $@; echo no compiler; false | true')
genrule(name = 'next', srcs = ['a'], outs = ['b'], cmd = 'touch $@')
genrule(name = 'lazy', outs = ['c'], cmd = 'true')
[sh_test(name = 'on_' + data, srcs = ['t.sh'], data = [data]) for data in ['b', 'c', 'BUILD']]",
    );
    ws.rulegen(&["run"]).is(1).says("no compiler");
    ws.run(1, &[]).has("on_b", "error", "genrule //:pipe failed").has("on_c", "error", "did not create c");
    assert_eq!(ws.take("ran"), ["//:on_BUILD", "//:on_BUILD"]);
}

#[test]
fn a_genrule_for_tests_that_cannot_run_here_is_left_out_in_every_format() {
    let ws = Workspace::with_gpus(0);
    ws.script("t.sh", "").file(
        "BUILD",
        "genrule(name = 'nvcc', outs = ['kernel'], cmd = 'exit 1')
sh_test(name = 'gpu', srcs = ['t.sh'], data = ['kernel'], tags = ['driver=cuda'])
sh_test(name = 'cpu', srcs = ['t.sh'])",
    );
    let expected = ws.run(0, &[]).statuses();
    ws.emit("ninja", &[]).ninja(&[]).is(0);
    ws.emit("ctest", &[]).ctest(&[]).is(0);
    assert_eq!(
        [ws.results_of("ninja").statuses(), ws.results_of("ctest").statuses()],
        [expected.clone(), expected]
    );
}

#[test]
fn a_tool_finds_its_data_where_bazel_puts_it() {
    let ws = Workspace::new();
    ws.script("p/tool.sh", r#"cat "$0.runfiles/_main/p/x.txt""#)
        .file("p/x.txt", "x")
        .script("p/t.sh", "grep x p/out")
        .file(
            "p/BUILD",
            "sh_binary(name = 'tool', srcs = ['tool.sh'], data = ['x.txt'])
genrule(name = 'g', tools = [':tool'], outs = ['out'], cmd = '$(location :tool) > $@')
sh_test(name = 't', srcs = ['t.sh'], data = ['out'])",
        );
    ws.run(0, &[]);
}
