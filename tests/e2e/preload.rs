//! `preload`: a forked test cannot be told from a new process.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::Value;

use crate::workspace::{Workspace, eventually, finish, is_alive, signal};

const MARK: &str = "import os\ndef mark(name, text=''):\n    with open(os.environ['MARKS'] + '/' + name, 'a') as marks:\n        marks.write(f'{text}\\n')\n";

const HEAVY: &str = "from marking import *\nimport atexit, numpy.random\nmark('imports', os.getpid())\nSEEN = []\n\
                     MODE = os.environ.get('MODE')\nos.environ['BY_IMPORT'] = '1'\natexit.register(print, 'of the import')";

const DESCRIBE: &str = r#"
import atexit, json, os, random, signal, sys, threading, time
import heavy, numpy
from marking import mark

heavy.SEEN.append(1)
inside = lambda text: text.replace(os.path.dirname(os.environ["TEST_SRCDIR"]), "").replace(os.environ["HOME"], "").replace(os.environ["TMPDIR"], "")
mark("seeds", (random.random(), numpy.random.rand()))
mark("states", inside(json.dumps({
    "argv": sys.argv, "path": sys.path, "cwd": os.getcwd(), "env": {name: os.environ[name] for name in sorted(os.environ) if name != "MASTER_PORT"}, "mode": heavy.MODE,
    "main": [__name__, __file__, sorted(vars(sys.modules["__main__"])), __doc__, __spec__], "seen": heavy.SEEN,
    "leads": os.getpgrp() == os.getpid(), "stdin": sys.stdin.read(), "fds": len(os.listdir("/proc/self/fd")),
    "signals": [str(signal.getsignal(number)) for number in range(1, 32)], "alarm": signal.alarm(0),
})))
os.environ["LEFT"] = "behind"
atexit.register(print, "of the test")
threading.Thread(target=lambda: (time.sleep(0.02), print("of a thread"))).start()
unclosed = open(os.environ["MARKS"] + "/unclosed", "a")
unclosed.write("flushed\n")
heavy.kept = open(os.environ["MARKS"] + "/unclosed", "a")
heavy.kept.write("flushed\n")
finalized = type("Last", (), {"__del__": lambda self, print=print: print("finalized")})()
exec(sys.argv[1])
"#;

const ENDINGS: &str = r#"["pass", "sys.exit(3)", "sys.exit(77)", "sys.exit('no')", "1/0", "os.abort()", "raise KeyboardInterrupt", "os._exit(0)"]"#;

fn workspace(build: &str) -> Workspace {
    let ws = Workspace::with_gpus(1);
    ws.file("p/marking.py", MARK).file("p/heavy.py", HEAVY).file("p/t.py", DESCRIBE);
    ws.build(
        "p",
        &format!("py_library(name = 'lib', srcs = ['heavy.py', 'marking.py'], imports = ['.'])\n{build}"),
    );
    ws
}

fn suite(codes: &str, more: &str) -> String {
    format!(
        "[e2e_test_suite(name = 's%d' % at, srcs = ['t.py'], backends = ['cpu', 'cuda'], auto_args = False, args = [rulegen.quote(code)], deps = [':lib'], {more}) for at, code in enumerate({codes})]"
    )
}

#[test]
fn a_forked_test_sees_and_ends_as_a_new_process_does() {
    let observe = |more: &str| {
        let ws = workspace(&suite(ENDINGS, &format!("env = {{'MODE': 'm', 'ON': '$(DEVICE)'}}, {more}")));
        let results = ws.run(3, &["-j3"]);
        let base = regex::Regex::new(&format!(r"{}[^\x22]*?/w\d+|{0}", ws.outside("").display())).unwrap();
        let text = |test: &Value| {
            let lines: BTreeSet<&str> = test["output"].as_str().unwrap_or_default().lines().collect();
            base.replace_all(
                &format!("{} {} {} {lines:?}", test["label"], test["status"], test["reason"]),
                "",
            )
            .into_owned()
        };
        let states: Vec<String> =
            ws.take_sorted("states").iter().map(|state| base.replace_all(state, "").into_owned()).collect();
        assert_eq!(
            BTreeSet::from_iter(ws.take("seeds").iter().flat_map(|pair| pair.split(',').map(str::to_owned)))
                .len(),
            32
        );
        (
            (results.tests().iter().map(text).collect::<Vec<_>>(), states, ws.take("unclosed")),
            ws.take("imports").len(),
        )
    };
    let ((fresh, fresh_imports), (forked, forked_imports)) = (observe(""), observe("preload = ['heavy']"));
    assert_eq!((fresh_imports, forked_imports), (16, 1));
    fresh
        .0
        .iter()
        .zip(&forked.0)
        .chain(fresh.1.iter().zip(&forked.1))
        .for_each(|(fresh, forked)| assert_eq!(fresh, forked));
    assert_eq!(
        (fresh.0.len(), fresh.1.len(), fresh.2.len()),
        (forked.0.len(), forked.1.len(), forked.2.len())
    );
}

#[test]
fn a_seed_that_an_import_chose_stays_and_pytest_is_forked_too() {
    let ws = workspace(
        "e2e_test_suite(name = 's', srcs = ['a_test.py'], backends = ['cpu', 'cuda'], runner = 'pytest', params = {'n': [1, 2]}, deps = [':lib'], preload = ['heavy'])",
    );
    ws.file("p/heavy.py", format!("{HEAVY}\nimport random\nrandom.seed(1)\nnumpy.random.seed(1)"));
    ws.file("p/a_test.py", "import heavy, numpy, random\ndef test_it(n):\n    heavy.mark('seeds', (random.random(), numpy.random.rand()))\n    assert n == 1");
    ws.run(3, &[]).has("1__target_backends__cuda", "passed", "").has("2__target_backends__cpu", "failed", "");
    assert_eq!((BTreeSet::from_iter(ws.take("seeds")).len(), ws.take("imports").len()), (1, 1));
}

#[test]
fn a_forked_test_times_out_and_leaves_no_process() {
    let code = r#"["import subprocess; mark('pids', subprocess.Popen(['setsid', 'sleep', '999']).pid); mark('pids', os.getpid()); time.sleep(999)"]"#;
    let ws = workspace(&suite(code, "preload = ['heavy'], timeout = 3"));
    assert_eq!(ws.run(3, &[]).count("timeout"), 2);
    let pids = [ws.take("pids"), ws.take("imports")].concat();
    assert!(pids.len() == 5 && !pids.iter().any(|pid| is_alive(pid)));
}

#[test]
fn the_run_recovers_when_the_server_or_a_zygote_dies() {
    // The first import dies. Each test kills the newest server, and its worker's other child, the zygote.
    let code = r#"["""
parent = os.getppid()
zygotes = set(open(f'/proc/{parent}/task/{parent}/children').read().split()) - {str(os.getpid())}
for pid in zygotes and [*zygotes, open(os.environ['MARKS'] + '/imports').read().split()[-1]]:
    os.kill(int(pid), 9)
    mark('killed', pid)
"""] * 3"#;
    let ws = workspace(&suite(code, "preload = ['heavy']"));
    ws.file("p/heavy.py", format!("{HEAVY}\nif len(open(os.environ['MARKS'] + '/imports').readlines()) == 1:\n    os.kill(os.getpid(), 9)"));
    assert_eq!(ws.run(0, &["-j1"]).count("passed"), 6);
    assert!(ws.take("imports").len() > 2 && ws.take("killed").len() >= 4);
}

#[test]
fn an_interrupt_does_not_wait_for_an_import() {
    let ws = workspace(&suite("['pass']", "preload = ['heavy']"));
    let run = ws.file("p/heavy.py", format!("{HEAVY}\nimport time\ntime.sleep(999)")).start(&["run"]);
    ws.wait_for("imports");
    signal(run.id(), Signal::INT);
    finish(run).is(8).says("2 cancelled");
    eventually("the server's end", || !is_alive(ws.read("../marks/imports").trim()));
}

#[test]
fn a_module_that_is_missing_or_starts_a_gpu_runtime_is_refused_by_name() {
    let mut ws = workspace(&suite("['pass']", "preload = ['json', 'heavvy']"));
    ws.run(3, &[])
        .has("cpu", "error", "cannot preload heavvy: ModuleNotFoundError")
        .has("cuda", "error", "heavvy");
    ws.stand_in("libcuda.c", "libcuda.so.1", &["-DMODE=TWO"]);
    ws.build(
        "p",
        &format!(
            "py_library(name = 'lib', srcs = ['heavy.py', 'marking.py'])\n{}",
            suite("['pass']", "preload = ['json', 'heavy']")
        ),
    );
    let loads = format!("{HEAVY}\nimport ctypes\ncuda = ctypes.CDLL('libcuda.so.1')");
    ws.file("p/heavy.py", &loads).run(0, &[]);
    ws.file("p/heavy.py", loads + "\ncuda.cuInit(0)").run(3, &[]).has(
        "cuda",
        "error",
        "cannot preload heavy: importing it starts a GPU runtime",
    );
}

#[test]
#[ignore = "needs onnxruntime"]
fn a_module_whose_exit_handler_joins_a_thread_does_not_abort_the_forks() {
    let ws = workspace(&suite(
        "['import onnxruntime', 'import onnxruntime; sys.exit(5)']",
        "preload = ['onnxruntime']",
    ));
    assert_eq!(ws.run(3, &[]).has("s1__t__target_backends__cpu", "failed", "code 5").count("passed"), 2);
}

#[test]
fn what_an_import_does_changes_no_verdict() {
    let cases = [
        (
            "os.environ.setdefault('CUDA_VISIBLE_DEVICES', '7')",
            "assert os.environ['CUDA_VISIBLE_DEVICES'] != '7'",
            "uses CUDA_VISIBLE_DEVICES",
        ),
        ("ON = os.getenv('RULEGEN_BACKEND', 'none')", "assert lib.ON != 'none'", "uses RULEGEN_BACKEND"),
        (
            "STRICT = '--target_backends=none' not in sys.argv and sys.argv[1:]",
            "assert lib.STRICT",
            "reads sys.argv",
        ),
        (
            "import concurrent.futures as f; P = f.ThreadPoolExecutor(1); P.submit(int)",
            "lib.P.submit(int).result()",
            "a thread",
        ),
        (
            "del os.environ['HOME']; sys.path.insert(0, '/x')",
            "assert 'HOME' not in os.environ and sys.path[0] == '/x'",
            "",
        ),
        (
            "import tempfile; T = tempfile.TemporaryDirectory(dir=os.environ['MARKS']); F = open(__file__)",
            "assert os.path.isdir(lib.T.name) and lib.F.read()",
            "",
        ),
        ("", "sys.stdout.reconfigure(encoding='utf-8'); assert not sys.stdout.seekable()", ""),
    ];
    for (import, check, objection) in cases {
        let ws = Workspace::with_gpus(1);
        ws.file("p/lib.py", format!("import os, sys\n{import}"))
            .file("p/t.py", format!("import lib, os, sys\n{check}"));
        ws.build("p", "e2e_test_suite(name = 's', srcs = ['t.py'], backends = ['cpu', 'cuda'], data = ['lib.py'], preload = ['lib'])");
        let said = ws.rulegen(&["run", "-j1", "--test_output=all"]).is(0).says(objection);
        assert_eq!(said.text.contains("preload is not used"), !objection.is_empty(), "{import}");
    }
}

#[test]
fn an_undeclared_module_is_not_found_a_shadowing_one_is_and_held_globals_are_finalized() {
    let ws = Workspace::new();
    ws.file("p/lib.py", "")
        .file("p/undeclared.py", "import lib")
        .file("p/json.py", "OWN = 1")
        .file("p/own.py", "import json; json.OWN");
    ws.file("p/held.py", "import os, signal\nsignal.signal(10, lambda *_: 0)\nclass A:\n    def __del__(self, end=os._exit): end(9)\na = A()");
    ws.build("p", "[py_test(name = n, srcs = [n + '.py'] + more, preload = [module]) for n, more, module in [('undeclared', [], 'lib'), ('own', ['json.py'], 'csv'), ('held', [], 'csv')]]");
    ws.run(3, &[])
        .has(":undeclared", "failed", "code 1")
        .has(":own", "passed", "")
        .has(":held", "failed", "code 9");
}

#[test]
fn a_fork_can_start_processes_in_each_of_pythons_ways() {
    let ws = Workspace::new();
    ws.file("t.py", "import multiprocessing, sys\nif __name__ == '__main__':\n    for way in multiprocessing.get_all_start_methods():\n        \
        child = multiprocessing.get_context(way).Process(target=sys.exit, args=[7])\n        child.start()\n        child.join()\n        assert child.exitcode == 7");
    ws.file("BUILD", "py_test(name = 't', srcs = ['t.py'], preload = ['json', 'multiprocessing'])");
    ws.rulegen(&["run", "--test_output=all"]).is(0).lacks("preload is not used");
}

/// Each is a module, a test that uses it, and what `preload` must say. All of them fail in a new process.
#[test]
fn no_test_passes_only_because_of_preload() {
    let every_case_is_ok = "import lib\nfor case in lib.CASES: assert open(case).read() == 'ok'";
    let cases = [
        ("import glob; CASES = glob.glob('cases/*.txt')", every_case_is_ok, "looks for cases"),
        ("CASES = ['cases/a.txt'] * os.path.exists('cases/a.txt')", every_case_is_ok, "looks for cases"),
        (
            "CASES = [name for name in os.listdir() if name == 'cases']",
            every_case_is_ok,
            "lists the working folder",
        ),
        ("CASES = os.popen('ls cases/*').read().split()", every_case_is_ok, "starts a program"),
        ("HERE = os.getcwd()", "import lib, os; assert not os.listdir(lib.HERE)", "keeps the path"),
        (
            "class A: HERE = os.path.dirname(__file__)",
            "import lib; open(lib.A.HERE + '/undeclared')",
            "keeps the path",
        ),
        ("def read(): open(os.path.dirname(__file__) + '/undeclared')", "import lib; lib.read()", ""),
        ("open(os.path.dirname(__file__) + '/undeclared').close()", "import lib", "does not declare"),
        ("open(os.path.dirname(__file__) + '/cases/a.txt', 'w')", "import lib; assert 0", "writes to"),
        ("ENV = dict(os.environ)", "import lib; assert 'TEST_TARGET' not in lib.ENV", "reads all variables"),
        (
            "MODE = os.getenv('MODE')",
            "import os; os.environ['MODE'] = 'x'\nimport lib; assert not lib.MODE",
            "sets MODE before",
        ),
        (
            "import warnings; warnings.warn('old', DeprecationWarning)",
            "import warnings; warnings.simplefilter('error')\nimport lib",
            "warnings",
        ),
        ("import math; math.tau = 1", "import math; assert math.tau == 1", "does not import lib"),
        ("print('oops')", "import lib", "an import prints"),
        ("assert not os.path.exists('cases')", "import lib", "looks for cases"),
    ];
    for (module, test, objection) in cases {
        let ws = Workspace::new();
        ws.file("lib.py", format!("import os\n{module}"))
            .file("t.py", test)
            .file("cases/a.txt", "bad")
            .file("undeclared", "");
        ws.build("", "[e2e_test_suite(name = n, srcs = ['t.py'], backends = ['cpu'], data = ['lib.py', 'cases/a.txt'], preload = p, \
            checks = [check.output(forbids = 'oops')]) for n, p in [('new', []), ('fork', ['lib'])]]");
        let said = ws.rulegen(&["run", "--test_output=all"]).is(3).says("0 passed, 2 failed").says(objection);
        assert_eq!(said.text.contains("preload is not used"), !objection.is_empty(), "{module}");
        assert_eq!(ws.read("cases/a.txt"), "bad");
    }
}

#[test]
fn pytests_filters_see_the_warnings_of_an_import_and_a_conftest_can_set_its_variables() {
    let ws = Workspace::new();
    ws.file(
        "old.py",
        "import os, warnings\nwarnings.warn('old', DeprecationWarning)\nMODE = os.getenv('MODE')",
    );
    ws.file("a_test.py", "import old\ndef test_a(): assert not old.MODE")
        .file("set/conftest.py", "import os\nos.environ['MODE'] = 'x'");
    ws.file("set/b_test.py", ws.read("a_test.py"));
    ws.file("BUILD", "[py_test(name = n, main = s, srcs = [s, 'old.py'], runner = 'pytest', args = a, preload = ['old']) \
        for n, s, a in [('strict', 'a_test.py', ['-Werror']), ('lenient', 'a_test.py', []), ('set', 'set/b_test.py', [])]]");
    let results = ws.run(3, &[]);
    results.has(":strict", "failed", "").has(":set", "failed", "").has(":lenient", "passed", "");
    assert!(!results.test(":lenient")["output"].as_str().unwrap().contains("preload is not used"));
}

#[test]
fn an_import_sees_pytests_variables_and_streams_as_in_a_new_process() {
    let says = "def say(out=sys.stdout): print('hi', file=out, flush=True)";
    for (module, test, status, objection) in [
        ("V = os.getenv('PYTEST_VERSION')", "(): assert not lib.V", "failed", "sets PYTEST_VERSION"),
        (says, "(capfd): lib.say(); assert capfd.readouterr().out", "failed", "replaces sys.stdout"),
        (
            "OUT = sys.stderr.buffer",
            "(capfd): lib.OUT.write(b'x'); lib.OUT.flush(); assert not capfd.readouterr().err",
            "passed",
            "replaces sys.stderr",
        ),
        (says, "(capsys): lib.say(); print(1); assert capsys.readouterr().out == '1\\n'", "passed", ""),
        (says, "(capfd): print(1); assert capfd.readouterr().out", "passed", ""),
    ] {
        let ws = Workspace::new();
        ws.file("lib.py", format!("import os, sys\n{module}"))
            .file("t.py", format!("import lib\ndef test_a{test}"));
        ws.file("BUILD", "[py_test(name = n, main = 't.py', srcs = ['t.py', 'lib.py'], runner = 'pytest', preload = p) for n, p in [('new', []), ('fork', ['lib'])]]");
        let results = ws.run(if status == "passed" { 0 } else { 3 }, &[]);
        let log =
            results.has(":new", status, "").has(":fork", status, "").test(":fork")["output"].to_string();
        assert!(
            log.contains(objection) && log.contains("preload is not used") != objection.is_empty(),
            "{log}"
        );
    }
}

#[test]
fn an_import_that_needs_the_tests_files_works_as_without_preload() {
    let ws = Workspace::new();
    ws.file("pkg/__init__.py", "N = int(open('n.txt').read())")
        .file("n.txt", "3")
        .file("t.py", "import pkg; assert pkg.N == 3");
    ws.file("lazy/__init__.py", "").file("lazy/undeclared.py", "").file("u.py", "import lazy.undeclared");
    ws.file(
        "BUILD",
        "py_test(name = 't', srcs = ['t.py', 'pkg/__init__.py'], data = ['n.txt'], preload = ['pkg'])\n\
        py_test(name = 'u', srcs = ['u.py', 'lazy/__init__.py'], preload = ['lazy'])",
    );
    ws.run(3, &[]).has(":t", "passed", "").has(":u", "failed", "");
}
