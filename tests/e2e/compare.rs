//! `compare`: a test's outputs against its reference's.

use std::collections::BTreeSet;

use serde_json::json;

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

/// Runs each case's Python in the folders of both backends, where `ours` tells them apart.
/// A case with an objection must fail with it, and the others pass.
#[track_caller]
fn hold(compare: &str, cases: &[(&str, &str)]) {
    let ws =
        delivering(&format!("range({})", cases.len()), &format!("backends = ['llvm'], compare = {compare}"));
    let script = "import os, sys, numpy as np
from numpy import nan, save, savez
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2
def write(name, text): open(name, 'w').write(text)
for at, code in enumerate(sys.argv[1:]):
    for backend, ours in [('llvm', True), ('cpu', False)]:
        folder = f'{os.environ[\"MARKS\"]}/{backend}/{at}'
        os.makedirs(folder)
        os.chdir(folder)
        exec(code)";
    let words: Vec<&str> = ["-c", script].into_iter().chain(cases.iter().map(|(code, _)| *code)).collect();
    ws.tool("python3", &words).is(0);
    let results = ws.run(if cases.iter().all(|(_, objection)| objection.is_empty()) { 0 } else { 3 }, &[]);
    for (at, (_, objection)) in cases.iter().enumerate() {
        let status = if objection.is_empty() { "passed" } else { "failed" };
        results.has(&format!("__{at}__target_backends__llvm"), status, objection);
    }
}

#[test]
fn outputs_with_nothing_to_compare_fail_unless_that_is_allowed() {
    let empty = [
        "pass",
        "save('a', np.zeros((3, 0)))",
        "save('a', np.full(50000, nan, '>f4' if ours else 'f2'))",
        "save('a', np.array([complex(nan, 1), complex(2, nan)]))",
        "save('a', np.full(3, nan, bfloat16))",
        "save('a', np.full(3, nan, float8_e4m3fn))",
        "save('a', np.full(3, nan, float8_e5m2))",
        "save('a', np.zeros(0, 'U3')); save('b', np.array(['', ''])); save('c', np.zeros(0, object))",
        "save('a', np.array([('x', [nan, nan])] * 2, np.dtype([('n', 'S1'), ('y', 'f8', 2)], align=True)))",
        "save('a', np.array(['NaT'], 'M8[s]'))",
        "savez('a'); savez('b', name='x', y=[nan], z=[])",
        "write('a.txt', ''); write('b.bin', ''); write('c.json', ''); write('d.txt', ' \\n\\t\\n')",
        "write('a.txt', 'the result\\nis: nan -NaN\\n')",
        "write('a.txt', '[]\\nNone\\n'); write('b.jsonl', '{\"y\": [null]}\\n')",
        "write('a.json', '[]'); write('b.json', '\\ufeff{}'); write('c.json', 'null'); write('d.json', '{\"y1\": [[], {}]}')",
        r#"write('a.json', r'{"name": "x\\\" 1", "y": [NaN]}' + ' ' * ours)"#,
    ];
    let full = [
        "save('a', np.append(np.full(50000, nan), 0))",
        "save('a', np.array([complex(nan, 1), 2j]))",
        "save('a', np.array([nan, 1], bfloat16))",
        "save('a', np.array([(nan, nan), (nan, 1)], 'f4, f4'))",
        "save('a', np.zeros(1, bool))",
        "save('a', ['cat'])",
        "savez('a', x=[nan], y=[np.inf])",
        "save('a', [nan]); write('b.txt', ''); write('c.txt', 'nan\\n0')",
        "write('a.txt', 'banana')",
        "write('a.bin', '\\0')",
        "write('a.json', '[NaN, -Infinity]')",
        "write('a.json', '{\"label\": \"cat\"}')",
        "write('a.json', '[false]')",
    ];
    hold("True", &[&empty.map(|code| (code, "allow_empty"))[..], &full.map(|code| (code, ""))].concat());
    let unequal =
        [("save('a', [nan if ours else 1])", "1 of 1 elements"), ("ours or write('a', '')", "a is missing")];
    hold("{'allow_empty': True}", &[&empty.map(|code| (code, ""))[..], &unequal].concat());
}

#[test]
fn allow_empty_and_void_dtype_can_depend_on_the_device() {
    let mut ws = Workspace::new();
    let script = "import os, sys, numpy as np, ml_dtypes
value = np.nan if '--case=nan' in sys.argv else 1 + (os.environ['RULEGEN_BACKEND'] == 'cuda') / 64
np.save(os.environ['TEST_UNDECLARED_OUTPUTS_DIR'] + '/y', np.full(2, value, ml_dtypes.bfloat16))";
    let keys = "'allow_empty': True, 'void_dtype': 'bfloat16'";
    for attributes in [
        format!("compare = [{{'when': {{'arch': 'sm_90'}}, {keys}}}, {{'rtol': 0.1}}]"),
        format!(
            "compare = {{'rtol': 0.1}}, overrides = [{{'when': {{'arch': 'sm_90'}}, 'compare': {{{keys}}}}}]"
        ),
    ] {
        ws.file("t.py", script).build("", &format!("e2e_test_suite(name = 's', srcs = ['t.py'], backends = ['cuda'], reference_backend = 'cpu', params = {{'case': ['nan', 'off']}}, {attributes})"));
        ws.devices(json!([{"name": "g", "drivers": {"cuda": "0"}, "arch": "sm_90"}]));
        assert_eq!(ws.run(0, &[]).count("passed"), 2);
        ws.devices(json!([{"name": "g", "drivers": {"cuda": "0"}, "arch": "sm_80"}]));
        let results = ws.run(3, &[]);
        results.has("nan__target_backends__cuda", "failed", "allow_empty");
        results.has("off__target_backends__cuda", "failed", "set void_dtype");
    }
}

#[test]
fn every_bit_pattern_of_a_small_float_has_the_value_that_ml_dtypes_gives_it() {
    let float8 =
        ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e5m3fnu", "e8m0fnu"];
    let names = [&["bfloat16".to_owned()][..], &float8.map(|name| format!("float8_{name}"))].concat();
    let ws = delivering(
        &format!("[name + '-' + case for name in {names:?} for case in ['exact', 'strict', 'loose']]"),
        &format!(
            "backends = ['llvm'], compare = [{{'when': {{'case': name + '-' + case}}, 'void_dtype': name, 'rtol': rtol}}
            for name in {names:?} for case, rtol in [('exact', 0), ('strict', 0.007), ('loose', 1)]]"
        ),
    );
    let words: Vec<&str> = ["make.py"].into_iter().chain(names.iter().map(String::as_str)).collect();
    ws.file("make.py", include_str!("../data/make_small_floats.py")).tool("python3", &words).is(0);
    let results = ws.run(3, &[]);
    for test in results.tests() {
        let is_strict = test["label"].as_str().unwrap().contains("strict");
        assert_eq!(test["status"], if is_strict { "failed" } else { "passed" }, "{test:#}");
        assert_eq!(test["reason"].as_str().unwrap().contains("a.npy: 1 of 3 elements differ"), is_strict);
    }
    assert_eq!(results.tests().len(), 30);
}

#[test]
fn raw_bytes_need_a_void_dtype_of_their_size() {
    let off = "save('a', np.array([1 + ours / 64], bfloat16))";
    let mixed = "save('a', np.ones(2, 'f4' if ours else bfloat16))";
    let e5m2 = "save('a', np.array([1 + ours / 4], float8_e5m2))";
    hold("{'rtol': 0.3}", &[(off, "set void_dtype"), (mixed, "set void_dtype"), (e5m2, "")]);
    hold(
        "{'rtol': 0.3, 'void_dtype': 'bfloat16'}",
        &[
            (off, ""),
            (mixed, ""),
            (e5m2, ""),
            ("save('a', np.array([2 + ours], bfloat16))", "[0]: 3.0, and the reference has 2.0"),
            ("save('a', np.array([1 if ours else 1.875], bfloat16 if ours else 'f2'))", "1 of 1 elements"),
            ("save('a', np.ones(2, float8_e4m3fn))", "are 1-byte, but void_dtype is bfloat16, a 2-byte type"),
            ("save('a', np.full(2, nan, bfloat16))", "a.npy has no number but NaN"),
        ],
    );
}

#[test]
fn a_compare_that_cannot_work_is_refused_before_anything_runs() {
    let ws = Workspace::new();
    let suite = |rest: &str| {
        ws.script("t.sh", "")
            .build("", &format!("e2e_test_suite(name = 's', reference_backend = 'cpu', {rest})"))
    };
    let only = "its only backend is the reference";
    suite("srcs = ['t.sh'], backends = ['cpu'], compare = True").rulegen(&["list"]).is(1).says(only);
    suite("backends_to_srcs = {'cpu': ['t.sh'], 'llvm': []}, compare = True")
        .rulegen(&["list"])
        .is(1)
        .says(only);
    suite("srcs = ['t.sh'], compare = True").run(0, &["--backend=cpu"]);
    for (compare, error) in [
        ("{'allow_emtpy': True}", "did you mean \"allow_empty\""),
        ("{'allow_empty': 'False'}", "allow_empty must be True or False"),
        ("{'void_dtype': 16}", "void_dtype must be the name of a type"),
        ("{'void_dtype': 'bflaot16'}", "did you mean \"bfloat16\""),
        ("{'void_dtype': 'fp8'}", "known: bfloat16, float8_e3m4"),
        ("True, overrides = [{'when': 'llvm', 'compare': True}]", "compare must be a dict"),
    ] {
        suite(&format!("srcs = ['t.sh'], backends = ['llvm'], compare = {compare}"))
            .rulegen(&["run"])
            .is(1)
            .says(error);
    }
}
