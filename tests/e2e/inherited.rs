//! No variable of the caller's makes a test run or check less.

use crate::workspace::{PROJECT, Workspace};

/// Each of `variables` must leave every test failed, and its report in place.
fn stays_red(ws: &mut Workspace, variables: &[(&'static str, &str)]) {
    let cases = |ws: &Workspace| {
        let results = ws.run(3, &[]);
        assert_eq!(results.count("failed"), results.tests().len(), "{:?}\n{:#}", ws.env, results.0);
        results.tests().iter().map(|test| test["cases"].as_array().map_or(0, Vec::len)).collect::<Vec<_>>()
    };
    let plain = cases(ws);
    for (name, value) in variables {
        ws.env.insert(name, (*value).to_owned());
        assert_eq!(cases(ws), plain, "{name}={value}");
        ws.env.remove(name);
    }
}

#[test]
#[ignore = "needs gtest"]
fn gtest_runs_every_case_and_reports_to_rulegen() {
    let mut ws = Workspace::new();
    ws.file(
        "t.cc",
        "#include <gtest/gtest.h>\nTEST(A, Bad) { FAIL(); }\nTEST(A, Good) {}\nTEST(A, Worse) { throw 1; }",
    )
    .file("flags", "--gtest_filter=A.Good\n");
    ws.tool("g++", &["t.cc", "-lgtest", "-lgtest_main", "-o", "gt"]).is(0);
    ws.file("BUILD", "sh_test(name = 't', srcs = ['gt'], data = ['flags'])");
    stays_red(
        &mut ws,
        &[
            ("GTEST_FILTER", "A.Good"),
            ("TESTBRIDGE_TEST_ONLY", "A.Good"),
            ("GTEST_FLAGFILE", "flags"),
            ("GTEST_REPEAT", "0"),
            ("GTEST_OUTPUT", "xml:x/"),
            ("GTEST_FAIL_FAST", "1"),
            ("GTEST_BREAK_ON_FAILURE", "1"),
            ("GTEST_THROW_ON_FAILURE", "1"),
            ("GTEST_CATCH_EXCEPTIONS", "0"),
            ("GTEST_TOTAL_SHARDS", "3"),
        ],
    );
}

#[test]
#[ignore = "needs Catch2"]
fn catch2_runs_every_case() {
    let (mut ws, catch2) = (Workspace::new(), format!("{PROJECT}/.tools/catch2"));
    ws.file("t.cc", "#include <catch2/catch_test_macros.hpp>\nTEST_CASE(\"good\") { SUCCEED(); }\nTEST_CASE(\"bad\") { FAIL(); }");
    let build = "g++ t.cc -I\"$0/include\" -L\"$0/lib\" -Wl,-rpath,\"$0/lib\" -lCatch2Main -lCatch2 -o t";
    ws.tool("sh", &["-c", build, &catch2]).is(0);
    ws.file("BUILD", "sh_test(name = 'catch2', srcs = ['t'])")
        .run(0, &["--test_env=TESTBRIDGE_TEST_ONLY=good"]);
    ws.env.insert("TEST_TOTAL_SHARDS", "2".into());
    ws.env.insert("TEST_SHARD_STATUS_FILE", "status".into());
    stays_red(
        &mut ws,
        &[("TESTBRIDGE_TEST_ONLY", "good"), ("TEST_SHARD_INDEX", "0"), ("TEST_SHARD_INDEX", "1")],
    );
}

fn python_workspace() -> Workspace {
    let ws = Workspace::new();
    ws.file("a_test.py", "def test_bad(): assert 0\ndef test_good(): pass").file("plain.py", "assert 1 == 2");
    ws.file("warns.py", "import warnings\nwith warnings.catch_warnings(record=True) as all: warnings.warn('x')\nraise SystemExit(len(all))");
    ws.file("hides.py", "def pytest_collection_modifyitems(items): items.pop(0)");
    ws.file("drops.py", "import pytest\npytest.main(['a_test.py', '-p', 'no:cacheprovider'])");
    ws.file(
        "BUILD",
        "py_test(name = 'a_test', srcs = ['a_test.py', 'hides.py'], runner = 'pytest')\n\
        py_test(name = 'forked', main = 'plain.py', srcs = ['plain.py'], preload = ['json'])\n\
        [py_test(name = n, srcs = [n + '.py', 'a_test.py']) for n in ['plain', 'warns', 'drops']]",
    );
    ws
}

#[test]
fn python_and_pytest_run_and_check_everything() {
    stays_red(
        &mut python_workspace(),
        &[
            ("PYTHONOPTIMIZE", "1"),
            ("PYTHONINSPECT", "1"),
            ("PYTHONWARNINGS", "ignore"),
            ("FORCE_COLOR", "1"),
            ("PYTEST_PLUGINS", "hides"),
            ("PYTEST_ADDOPTS", "-vk good"),
            ("PYTEST_ADDOPTS", "-x --deselect a_test.py::test_bad"),
            ("PYTEST_ADDOPTS", "--setup-only"),
            ("PYTEST_ADDOPTS", "--co -o python_functions=test_good -p no:junitxml"),
        ],
    );
}

#[test]
fn lit_runs_every_test() {
    let mut ws = Workspace::new();
    ws.file("l/lit.cfg", "import lit.formats\nconfig.name = 'l'\nconfig.test_format = lit.formats.ShTest()\nconfig.suffixes = ['.test']");
    ws.file("l/bad.test", "RUN: false")
        .file("l/good.test", "RUN: true")
        .script("t.sh", "lit l")
        .file("BUILD", "sh_test(name = 't', srcs = ['t.sh'], data = ['l'])");
    ws.env.insert("LIT_RUN_SHARD", "2".into());
    stays_red(
        &mut ws,
        &[
            ("LIT_FILTER", "good"),
            ("LIT_FILTER_OUT", "bad"),
            ("LIT_XFAIL", "bad.test"),
            ("LIT_UNSUPPORTED", "bad.test"),
            ("LIT_NUM_SHARDS", "2"),
            ("LIT_OPTS", "--ignore-fail"),
            ("SHELLOPTS", "noexec"),
        ],
    );
    ws.run(0, &["--test_env=LIT_FILTER=good"]);
}

#[test]
fn what_is_dropped_is_said_once_and_can_be_passed_on_purpose() {
    let mut ws = Workspace::new();
    ws.script(
        "t.sh",
        r#"mark seen "$TEST_TARGET ${GTEST_FILTER-none} $PYTEST_ADDOPTS $GTEST_COLOR $(cat made)""#,
    );
    ws.file("BUILD", "genrule(name = 'g', outs = ['made'], cmd = 'echo $${GTEST_FILTER-none} >$@')\n\
        [sh_test(name = n, srcs = ['t.sh'], data = ['made'], **more) for n, more in [('a', {}), ('b', {'env_inherit': ['GTEST_FILTER']}), ('c', {'env': {'GTEST_FILTER': 'own'}})]]");
    ws.env.extend(
        [("GTEST_FILTER", "A.*"), ("PYTEST_ADDOPTS", "-v -k good --tb short"), ("GTEST_COLOR", "no")]
            .map(|(name, value)| (name, value.to_owned())),
    );
    let seen = [
        "//:a none -v --tb short no none",
        "//:b A.* -v --tb short no none",
        "//:c own -v --tb short no none",
    ];
    ws.emit("ninja", &[]).emit("ctest", &[]);
    for run in [
        |ws: &Workspace| ws.rulegen(&["run"]),
        |ws: &Workspace| ws.ninja(&[]),
        |ws: &Workspace| ws.ctest(&[]),
    ] {
        let said = run(&ws).is(0).says("GTEST_FILTER, -k in PYTEST_ADDOPTS");
        assert_eq!(
            (said.text.matches("Dropped").count(), ws.take_sorted("seen")),
            (1, seen.map(String::from).to_vec())
        );
    }
    ws.rulegen(&["run", "//:a", "--test_env=GTEST_FILTER", "--test_env=PYTEST_ADDOPTS=-kx"])
        .is(0)
        .lacks("Dropped");
    assert_eq!(ws.take("seen"), ["//:a A.* -kx no none"]);
}
