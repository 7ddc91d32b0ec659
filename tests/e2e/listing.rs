//! Loading, and selecting as Bazel does.

use serde_json::json;

use crate::workspace::{Bazel, Workspace};

#[test]
fn a_suite_has_a_test_for_each_backend_and_source() {
    let ws = Workspace::new();
    ws.file("WORKSPACE", r#"backend(name = "spirv", driver = "vulkan", args = ["--own"])"#);
    ws.file("s/a_test.py", "").file("s/sub/b.sh", "").build(
        "s",
        r#"e2e_test_suite(
            name = "ops",
            backends_to_srcs = {"iree_llvmjit": ["a_test.py", "sub/b.sh"], "spirv": ["a_test.py"]},
            reference_backend = "tf",
            tags = ["slow"],
            args = ["--last"],
            python_version = "PY3",
        )"#,
    );
    let listed = ws.rulegen(&["list", "--output", "json", "//s:ops"]).is(0).json();
    let tests = listed["tests"].as_array().unwrap();
    let brief: Vec<_> = tests.iter().map(|test| json!([test["label"], test["tags"], test["args"]])).collect();
    let llvm = json!(["--reference_backend=tf", "--target_backends=iree_llvmjit", "--last"]);
    assert_eq!(
        brief,
        [
            json!(["//s:ops__a_test__target_backends__iree_llvmjit", ["driver=llvm", "slow"], llvm]),
            json!([
                "//s:ops__a_test__target_backends__spirv",
                ["driver=vulkan", "slow"],
                ["--reference_backend=tf", "--target_backends=spirv", "--own", "--last"]
            ]),
            json!(["//s:ops__sub/b__target_backends__iree_llvmjit", ["driver=llvm", "slow"], llvm]),
        ]
    );
    let matrix = ws.rulegen(&["list", "--output", "matrix"]).is(0).stdout;
    let cells: Vec<Vec<&str>> = matrix.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(
        cells,
        [["Source", "iree_llvmjit", "spirv"], ["//s:a_test.py", "1", "1"], ["//s:sub/b.sh", "1", "-"]]
    );
    ws.rulegen(&["list", "--output", "dot"])
        .says(r#""//s:ops" -> "//s:ops__a_test__target_backends__spirv";"#)
        .says(r#""//s:ops__a_test__target_backends__spirv" -> "//s:a_test.py";"#);
}

#[test]
fn axes_multiply_and_tuples_move_together() {
    let ws = Workspace::new();
    ws.script("t.sh", r#"mark args "$(printf '[%s]' "$@")""#).build(
        "",
        r#"e2e_test_suite(name = "s", srcs = ["t.sh"], backends = ["cpu"], args = ["$(PARAM mode)"],
            params = {"mode": ["a b", "it's $x:"], ("m", "n"): {"small": (2, 3)}, ("k", "on"): [(1.5, True)]})"#,
    );
    let name = |mode| format!("//:s__t__mode__{mode}__m_n__small__k__1.5__on__True__target_backends__cpu");
    assert_eq!(ws.list(&[]), [name("a b"), name("it's $x_")]);
    ws.run(0, &[]);
    let args =
        |mode| format!("[--target_backends=cpu][--mode={mode}][--m=2][--n=3][--k=1.5][--on=True][{mode}]");
    assert_eq!(ws.take_sorted("args"), [args("a b"), args("it's $x:")]);
}

#[test]
fn a_users_own_macro_works_and_its_lists_are_copied_at_the_call() {
    let ws = Workspace::with_gpus(0);
    ws.file("tools/BUILD", "filegroup(name = 'data')").file("s/t.py", "").file(
        "tools/suite.bzl",
        r#"
print("evaluated")
def suite(name, *, backends, **kwargs):
    tags = []
    for backend in backends:
        tags.clear()
        tags.append("driver=" + backend)
        native.py_test(name = name + "_" + backend, main = "t.py", srcs = ["t.py"], tags = tags, size = None,
                       args = ["--target_backends=my_" + backend], data = [Label(":data")], flaky = 0, **kwargs)
"#,
    );
    let build = "load('//tools:suite.bzl', 'suite')\nsuite('x', backends = ['cpu', 'cuda'])";
    ws.file("s/BUILD", build).file("t/BUILD", build).file("t/t.py", "");
    assert_eq!(ws.rulegen(&["list"]).is(0).text.matches("evaluated").count(), 1);
    let results = ws.run(0, &["//s:all"]);
    results.has("x_cpu", "passed", "").has("x_cuda", "skipped", "needs 1 cuda device, found 0");
    assert_eq!(results.test("x_cuda")["backend"], "my_cuda");
}

fn selection_workspace() -> Workspace {
    let ws = Workspace::empty("ws");
    ws.file("WORKSPACE", "").file(".bazelignore", "ignored\n").file("ignored/BUILD", "broken(");
    for package in ["a", "a/b", "c"] {
        ws.script(&format!("{package}/t.sh"), "");
    }
    let test = |name, more| format!("sh_test(name = '{name}', srcs = ['t.sh'], {more})\n");
    let a = [
        "test_suite(name = 'implicit')\n".to_owned(),
        "test_suite(name = 'empty', tests = [], tags = ['-x', 'manual'])\n".to_owned(),
        test("a", "tags = ['x', 'y']"),
        test("small", "size = 'small', tags = ['x']"),
        test("plain", ""),
        test("hidden", "tags = ['manual']"),
        "test_suite(name = 'both', tests = ['a', 'small', 'plain', ':inner'], tags = ['x', '+y', 'manual'])\n".to_owned(),
        "test_suite(name = 'inner', tests = ['//c:m'], tags = ['manual'])\n".to_owned(),
        "test_suite(name = 'sized', tags = ['small'])\n".to_owned(),
        "test_suite(name = 'no_manual', tests = ['hidden', 'plain'], tags = ['-manual'])\n".to_owned(),
        "alias(name = 'other_name', actual = 'plain')\n".to_owned(),
    ];
    let public = "package(default_visibility = ['//visibility:public'])\n";
    ws.file("a/BUILD", a.concat()).file("a/b/BUILD", test("b", "size = 'large'"));
    let c = [public.to_owned(), test("m", "tags = ['manual']"), test("n", "tags = ['manual']")];
    ws.file("c/BUILD", c.concat() + "test_suite(name = 's', tests = ['n'])");
    ws
}

const SELECTIONS: [(&[&str], &str); 17] = [
    (&["//..."], "a/b:b a:a a:plain a:small c:n"),
    (&["//a"], "a:a"),
    (&["//a:all"], "a:a a:plain a:small"),
    (&["//a/...:*"], "a/b:b a:a a:plain a:small"),
    (&["//a:hidden"], "a:hidden"),
    (&["//a:implicit"], "a:a a:plain a:small"),
    (&["//a:empty"], "a:plain"),
    (&["//a:both"], "a:a c:m"),
    (&["//a:sized"], "a:small"),
    (&["//a:no_manual"], "a:plain"),
    (&["a/b", "a/plain"], "a/b:b a:plain"),
    (&["--", "//a/...", "-//a:implicit", "//a:small"], "a/b:b a:small"),
    (&["--", "//...", "-//a/..."], "c:n"),
    (&["--test_tag_filters=y,large", "//..."], "a/b:b a:a"),
    (&["--test_tag_filters=x,-small", "//..."], "a:a"),
    (&["--test_size_filters=-medium", "//..."], "a/b:b a:small"),
    (&["--test_tag_filters=-manual", "//a:both"], "a:a"),
];

fn labels(short: &str) -> Vec<String> {
    short.split(' ').map(|label| format!("//{label}")).collect()
}

#[test]
fn patterns_suites_and_filters_select_by_bazels_rules() {
    let ws = selection_workspace();
    for (args, expected) in SELECTIONS {
        assert_eq!(ws.list(args), labels(expected), "{args:?}");
    }
    assert_eq!(ws.list(&["-C", "a", ":small", "b/..."]), labels("a/b:b a:small"));
    assert_eq!(ws.list(&["--include-manual", "//c:all"]), labels("c:m c:n"));
    assert_eq!(ws.list(&["--test-tag-filters", "-x", "//a:all"]), labels("a:plain"));
}

#[test]
#[ignore = "needs Bazel"]
fn real_bazel_selects_the_same() {
    let ws = selection_workspace();
    let bazel = Bazel(&ws, "");
    for (args, expected) in SELECTIONS {
        let text = bazel.run(&[&["test", "--build_tests_only"], args].concat()).is(0).stdout;
        let passed = text.lines().filter(|line| line.contains("PASSED"));
        let mut passed: Vec<&str> = passed.filter_map(|line| line.split(' ').next()).collect();
        passed.sort();
        assert_eq!(passed, labels(expected), "{args:?}");
    }
}

#[test]
fn glob_is_sorted_and_keeps_to_its_package() {
    let ws = Workspace::new();
    for path in [
        "b.txt",
        "a.txt",
        ".h.txt",
        "d/c.txt",
        "d/e/f.txt",
        "dir.txt/x",
        "sub/BUILD",
        "sub/s.txt",
        "rulegen-out/o.txt",
    ] {
        ws.file(path, "");
    }
    std::os::unix::fs::symlink("..", ws.root.join("d/loop")).unwrap();
    std::os::unix::fs::symlink("nowhere", ws.root.join("broken.txt")).unwrap();
    ws.file(
        "BUILD",
        r#"
print(glob(["*.txt"]))
print(glob(["*"], exclude = ["BUILD", "WORK*"]))
print(glob(["**/*.txt"], exclude = ["d/e/**"]))
print(glob(["d*"], exclude_directories = 0))
nothing = glob(["*.none"])
nothing.append("mutable")
print(nothing)
"#,
    );
    let printed = ws.rulegen(&["list", "//:all"]).is(0).text.replace("DEBUG: ", "").replace('"', "");
    let expected =
        ["[a.txt, b.txt]", "[.h.txt, a.txt, b.txt]", "[a.txt, b.txt, d/c.txt]", "[d, dir.txt]", "[mutable]"];
    assert_eq!(printed.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn only_the_packages_that_are_needed_are_loaded() {
    let ws = Workspace::new();
    ws.file("broken/BUILD", "(").file("a/t.sh", "").file("a/BUILD", "(").file("a/BUILD.bazel", "(");
    ws.file(
        "a/BUILD.rulegen",
        "sh_test(name = 't', srcs = ['t.sh'])\nfilegroup(name = 'unused', srcs = ['//broken:x'])",
    );
    assert_eq!(ws.list(&["//a:all"]), ["//a:t"]);
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let text =
        "# é\nsh_test(\n    name = \"é\",\n    srcs = [\"t.sh\"],\n    args = [\"\"\"a\nb\"\"\"],\n)\n";
    let utf16: Vec<u8> =
        "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for saved in
        [text.trim_end().into(), format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(), utf16]
    {
        let ws = Workspace::new();
        ws.file("t.sh", "").file("BUILD", saved);
        let listed = ws.rulegen(&["list", "--output=json"]).is(0).json();
        assert_eq!(
            json!([listed["tests"][0]["label"], listed["tests"][0]["args"]]),
            json!(["//:é", ["a\nb"]])
        );
    }
}
