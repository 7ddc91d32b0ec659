//! `compare`: a test's outputs against its reference's.

use std::collections::BTreeSet;

use crate::workspace::Workspace;

/// Each test delivers the folder `BACKEND/CASE`, and fails if that has a file named "fail".
fn delivering(cases: &str, attributes: &str) -> Workspace {
    let ws = Workspace::new();
    ws.script("t.sh", r#"mark ran "$RULEGEN_BACKEND"; from="$MARKS/$RULEGEN_BACKEND/${3#*=}"; [ ! -e "$from/fail" ]; [ ! -e "$from" ] || cp -r "$from/." "$TEST_UNDECLARED_OUTPUTS_DIR""#);
    ws.build("", &format!("e2e_test_suite(name = 's', srcs = ['t.sh'], reference_backend = 'cpu', params = {{'case': {cases}}}, {attributes})"));
    ws
}

fn put(ws: &Workspace, path: &str, text: &str) {
    ws.file(ws.mark(path).to_str().unwrap(), text);
}

#[test]
fn arrays_differ_exactly_where_numpy_says_that_they_do() {
    let ws = delivering("range(30)", "backends = ['llvm'], compare = {'atol': 1e-3, 'rtol': 1e-2}");
    let [actual, wanted] = ["llvm", "cpu"].map(|backend| ws.mark(backend).display().to_string());
    let numpy = ws
        .file("make.py", include_str!("../data/make_arrays.py"))
        .tool("python3", &["make.py", &actual, &wanted])
        .is(0)
        .stdout;
    let reasons: String =
        ws.run(3, &[]).tests().iter().map(|test| test["reason"].as_str().unwrap()).collect();
    let name =
        regex::Regex::new(r"compare: (\d+\.np[yz]): (array arr_0: )?\d+ of \d+ elements differ").unwrap();
    let ours: BTreeSet<&str> =
        name.captures_iter(&reasons).map(|found| found.get(1).unwrap().as_str()).collect();
    let theirs: BTreeSet<&str> = numpy.lines().collect();
    assert_eq!(ours.symmetric_difference(&theirs).collect::<Vec<_>>(), [&""; 0]);
    assert_eq!(reasons.matches("compare: ").count(), ours.len(), "{reasons}");
    assert!((200..700).contains(&ours.len()));
}

#[test]
fn a_mismatch_says_where_it_is() {
    let ws = delivering("['x']", "backends = ['llvm'], compare = True");
    put(&ws, "llvm/x/same", "");
    put(&ws, "cpu/x/same", "");
    let script = "import numpy as np, os\nos.chdir(os.environ['MARKS'])\na = np.zeros((300, 400), 'f4')\nnp.save('cpu/x/a', a)\nnp.save('cpu/x/b', a)
a[1, 2], a[299, 5] = 1, 2.5\nnp.save('llvm/x/a', np.asfortranarray(a))\nnp.save('llvm/x/b', a.T)
np.save('cpu/x/c', a)\nwith open('llvm/x/c.npy', 'wb') as c: np.save(c, np.asfortranarray(a)); np.save(c, a)";
    ws.tool("python3", &["-c", script]).is(0);
    ws.run(3, &[])
        .has("llvm", "failed", "a.npy: 2 of 120000 elements differ")
        .has("llvm", "failed", "[299, 5]: 2.5, and the reference has 0")
        .has("llvm", "failed", "b.npy: its shape is [400, 300]")
        .has("llvm", "failed", "c.npy: more follows its array");
}

#[test]
fn text_and_json_have_tolerances_and_all_else_must_be_equal() {
    let cases = [
        ("a.txt", "loss  1.001 nan\r\n", "loss 1.0 nan\r\n", ""),
        ("a.txt", "x 1.0 1.1\n", "x 1.0 1.0\n", "line 1, number 2: 1.1"),
        ("a.txt", "steps 1001\n", "steps 1000\n", "1 of 1 elements"),
        ("a.txt", "good 1.0\n", "bad 1.0\n", "line 1 is"),
        ("a.txt", "1.0\n", "1.0\n2.0\n", "line 2 is"),
        ("a.json", r#"{"b": [NaN, 1.001], "a": "NaN"}"#, r#"{"a": "NaN", "b": [NaN, 1.0]}"#, ""),
        ("a.json", r#"{"b": [Infinity]}"#, r#"{"b": [-Infinity]}"#, "$.b[0]: Infinity"),
        ("a.json", "[1001]", "[1000]", "$[0]: 1001"),
        ("a.json", "{}", r#"{"k": 1}"#, "$.k is missing"),
        ("a.txt", "3e412345", "4e498765", "1 of 1 elements"),
        ("a.bin", "\0 1.001", "\0 1.000", "at byte 6"),
        ("a.txt", "", "1", "a.txt is missing"),
        ("a.txt", "1", "", "a.txt is extra"),
        ("a.txt", "", "", "neither the test nor its reference wrote"),
    ];
    let ws = delivering(&format!("range({})", cases.len()), "backends = ['llvm'], compare = {'rtol': 0.01}");
    for (at, (name, actual, wanted, _)) in cases.iter().enumerate() {
        for (backend, text) in [("llvm", actual), ("cpu", wanted)].iter().filter(|(_, text)| !text.is_empty())
        {
            put(&ws, &format!("{backend}/{at}/{name}"), text);
        }
    }
    let results = ws.run(3, &[]);
    for (at, (.., objection)) in cases.iter().enumerate() {
        results.has(
            &format!("__{at}__target_backends__llvm"),
            if objection.is_empty() { "passed" } else { "failed" },
            objection,
        );
    }
}

#[test]
fn the_reference_runs_once_under_every_runner_and_its_failure_is_an_error() {
    for backends in ["'llvm', 'vmvx'", "'llvm', 'cpu', 'vmvx'"] {
        let tolerances = "[{'rtol': 0.01}, {'when': {'backend': 'vmvx'}, 'rtol': 0.5}]";
        let ws = delivering("['off', 'broken']", &format!("backends = [{backends}], compare = {tolerances}"));
        for (path, text) in
            [("cpu/off/n", "1.0"), ("llvm/off/n", "1.1"), ("vmvx/off/n", "1.1"), ("cpu/broken/fail", "")]
        {
            put(&ws, path, text);
        }
        let native = ws.run(3, &[]);
        native.has("off__target_backends__llvm", "failed", "differ").has(
            "off__target_backends__vmvx",
            "passed",
            "",
        );
        native.has("broken__target_backends__llvm", "error", "broken__target_backends__cpu");
        let once = ["cpu", "cpu", "llvm", "vmvx"];
        assert_eq!(ws.take_sorted("ran"), once);
        ws.emit("ninja", &[]).ninja(&[]).fails();
        assert_eq!(
            (ws.results_of("ninja").statuses(), ws.take_sorted("ran")),
            (native.statuses(), once.map(String::from).into())
        );
        ws.emit("ctest", &[]).ctest(&["-j2"]).fails();
        assert_eq!(
            (ws.results_of("ctest").statuses(), ws.take_sorted("ran")),
            (native.statuses(), once.map(String::from).into())
        );
        assert_eq!(ws.run(0, &["//:s__t__case__off__target_backends__vmvx"]).tests().len(), 1);
    }
}

#[test]
fn each_run_is_compared_with_the_references_run_of_the_same_seed() {
    let ws = Workspace::new();
    ws.script("t.sh", r#"echo $TEST_RANDOM_SEED >"$TEST_UNDECLARED_OUTPUTS_DIR/n""#);
    ws.build("", "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['llvm'], reference_backend = 'cpu', compare = True)");
    assert_eq!(ws.run(0, &["--runs_per_test=3"]).test("llvm")["attempts"].as_array().unwrap().len(), 3);
}
