//! Python tests, alone and under pytest.

use crate::workspace::Workspace;

const MARK: &str = "import os\ndef mark(name, *values):\n    print(*values, file=open(os.environ['MARKS'] + '/' + name, 'a'))\n";

#[test]
fn a_test_uses_the_callers_virtual_environment() {
    let mut ws = Workspace::new();
    let venv = ws.outside("venv").display().to_string();
    ws.tool("python3", &["-m", "venv", "--without-pip", &venv]).is(0);
    ws.file("t.py", format!("import sys\nassert sys.prefix == {venv:?}"))
        .file("BUILD", "py_test(name = 't', srcs = ['t.py'])");
    ws.run(3, &[]);
    ws.env.insert("VIRTUAL_ENV", venv.clone());
    ws.run(0, &[]);
    ws.env.remove("VIRTUAL_ENV");
    ws.env.insert("PATH", format!("../venv/bin:{}", ws.env["PATH"]));
    ws.run(0, &[]);
}

#[test]
fn a_test_imports_its_deps_and_nothing_undeclared() {
    let ws = Workspace::new();
    ws.file("lib/src/deep.py", "")
        .file("lib/top.py", "import deep")
        .file("p/beside.py", "")
        .file("p/undeclared.py", "");
    ws.file("lib/BUILD", "py_library(name = 'deep', srcs = ['src/deep.py'], imports = ['src'])\npy_library(name = 'lib', srcs = ['top.py'], deps = [':deep'])");
    ws.file("p/good.py", "import beside, made\nfrom lib import top").file("p/bad.py", "import undeclared");
    ws.file(
        "p/BUILD",
        "genrule(name = 'make', outs = ['made.py'], cmd = 'touch $@')
py_test(name = 'good', srcs = ['good.py', 'beside.py', 'made.py'], deps = ['//lib'])
py_test(name = 'bad', srcs = ['bad.py'])",
    );
    ws.run(3, &[]).has(":good", "passed", "").has(":bad", "failed", "");
    assert!(!ws.root.join("lib/__pycache__").exists());
}

#[test]
fn a_file_that_ran_no_test_does_not_pass() {
    let ws = Workspace::new();
    let case = |mark, end| {
        format!(
            "import unittest\nclass T(unittest.TestCase):\n    {mark}\n    def test_a(self):\n        assert __name__ == '__main__'\n{end}\n"
        )
    };
    ws.file("defines.py", "def test_a():\n    assert False\n").file("forgot.py", case("", ""));
    ws.file("runs.py", case("", "unittest.main()"))
        .file("skips.py", case("@unittest.skip('no')", "unittest.main()"));
    ws.file("hides.py", case("", "unittest.main(exit=False)").replace("==", "!="));
    ws.file("expects.py", case("@unittest.expectedFailure", "unittest.main()").replace("==", "!="));
    ws.file("drops.py", "import pytest\ndef test_a():\n    assert False\nif __name__ == '__main__':\n    pytest.main([__file__])");
    ws.file("BUILD", "[py_test(name = src[:-3], srcs = [src]) for src in glob(['*.py'])]");
    let results = ws.run(3, &[]);
    results.has(":defines", "error", "runner = \"pytest\"").has(":forgot", "error", "never runs them");
    results.has(":runs", "passed", "").has(":hides", "failed", "unittest says");
    results
        .has(":skips", "skipped", "")
        .has(":expects", "skipped", "expected to fail")
        .has(":drops", "failed", "1 failed");
}

#[test]
fn pytest_gets_its_conftest_the_backend_and_the_parameters() {
    let ws = Workspace::new();
    ws.file("conftest.py", "import pytest\n@pytest.fixture\ndef outer():\n    return 'outer'\ndef pytest_addoption(parser):\n    parser.addoption('--target_backends', default='unset')\n");
    ws.file(
        "p/conftest.py",
        "import pytest\n@pytest.fixture\ndef inner(outer):\n    return outer + '+inner'\n",
    );
    ws.file("pytest.ini", "[pytest]\npython_functions = check_*\n");
    ws.file(
        "p/a_test.py",
        format!("{MARK}def check_a(backend, reference_backend, n, color, inner, request):\n    mark('seen', backend, reference_backend, n + 1, color, inner, request.config.getoption('target_backends'))\n"),
    );
    ws.build(
        "p",
        "e2e_test_suite(name = 's', srcs = ['a_test.py'], backends = ['vmvx'], reference_backend = 'tf', runner = 'pytest', params = {'n': [1, 2], 'color': ['dark red']}, args = ['-q'])",
    );
    ws.run(0, &[]);
    assert_eq!(
        ws.take_sorted("seen"),
        ["vmvx tf 2 dark red outer+inner vmvx", "vmvx tf 3 dark red outer+inner vmvx"]
    );
}

#[test]
fn pytest_verdicts_shards_and_filters() {
    let mut ws = Workspace::new();
    ws.file("fails.py", "def test_a():\n    assert 1 == 2")
        .file("empty.py", "")
        .file("broken.py", "import nothing_of_the_kind");
    ws.file("skips.py", "import pytest\ndef test_a():\n    pytest.skip('no GPU')")
        .file("quits.py", "import os\ndef test_a():\n    os._exit(0)");
    ws.file("leaves.py", "import pytest\ndef test_a():\n    pass\ndef test_b():\n    pytest.exit('', 0)\ndef test_c():\n    assert False");
    ws.file("many.py", format!("{MARK}import pytest\n@pytest.mark.parametrize('n', range(3))\ndef test_a(n):\n    mark('cases', n)"));
    ws.file("BUILD", "[py_test(name = s[:-3], srcs = [s], runner = 'pytest', shard_count = 4 if s == 'many.py' else None) for s in glob(['*.py'])]");
    let results = ws.run(3, &[]);
    results.has(":fails", "failed", "").has(":broken", "failed", "").has(
        ":quits",
        "error",
        "without a report",
    );
    results.has(":leaves", "failed", "before its framework");
    results.has(":empty", "skipped", "no test").has(":skips", "skipped", "no GPU").has(":many", "passed", "");
    assert_eq!(ws.take_sorted("cases"), ["0", "1", "2"]);
    ws.run(0, &["//:many", "--test_filter=1"]);
    assert_eq!(ws.take("cases"), ["1"]);

    let bare = ws.outside("bare").display().to_string();
    ws.tool("python3", &["-m", "venv", "--without-pip", &bare]).is(0);
    ws.env.insert("VIRTUAL_ENV", bare);
    ws.run(3, &["//:fails"]).has(":fails", "error", "pytest is not installed");
}
