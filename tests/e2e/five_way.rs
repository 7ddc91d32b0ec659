//! One workspace natively, from a plan, and under ninja, CTest and Bazel: every verdict and every
//! argument must be the same.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use crate::workspace::{Bazel, Workspace};

const ODD_NAMES: [&str; 7] =
    ["a b", "d/e", "$x ${y}", "p|q;r#s", "it's \"so\"", "é日本", "[a]=]*?&(b)<c>~!%@^,"];
const ODD_ARGS: [&str; 12] = [
    "a b",
    "",
    "it's",
    "\"q\"",
    "$HOME ${x} $(y)",
    "a:b|c;d#e",
    "é日本",
    "back\\slash",
    "*",
    "-",
    "tab\there",
    "]=] {{x}} `id`",
];

const RECORD: &str = r#"
import json, os, sys
def record(**more):
    shard = os.environ.get("TEST_SHARD_INDEX", "")
    if shard:
        open(os.environ["TEST_SHARD_STATUS_FILE"], "w")
    names = ["ODD", "RULEGEN_BACKEND", "CUDA_VISIBLE_DEVICES", "NPUS"]
    entry = {"test": os.environ["TEST_TARGET"] + shard, "env": [os.environ.get(name) for name in names], **more}
    with open(os.environ["MARKS"] + "/records", "a") as records:
        records.write(json.dumps(entry) + "\n")
"#;

/// Leaves the fault that FAULT names. A reference has none but its own.
const WRITES: &str = r#"
import json, os, sqlite3
fault, is_reference = os.environ["FAULT"], os.environ["RULEGEN_BACKEND"] == "cpu"
assert fault != "reference" or not is_reference
fault = "" if is_reference else fault
os.chdir(os.environ["TEST_UNDECLARED_OUTPUTS_DIR"])
print("wrote", "oops" * (fault == "log"), sep="\n")
print(1.0 if is_reference else 2.0 if fault == "value" else 1.001, file=open("n.txt", "w"))
open("fault", "w").write("command" if fault == "command" else "")
sqlite3.connect("p.db").executescript("create table t(a);" + "insert into t values (1)" * (fault != "table"))
json.dump([{"ph": "X", "name": "j" if fault == "slice" else "k", "ts": 0, "dur": 1}], open("t.json", "w"))
"#;

const BUILD: &str = r#"
load(":odd.bzl", "ARGS", "ENV", "NAMES")

py_library(name = "record", srcs = ["record.py"])
py_binary(name = "tool", srcs = ["tool.py"], deps = [":record"])
filegroup(name = "parts", srcs = ["z.txt", "a.txt"])
genrule(name = "join", srcs = [":parts", "z part.txt", "//lib:shared.txt"], outs = ["joined.txt"], cmd = "cat $(location //lib:shared.txt) $(locations :parts) $(location z part.txt) > $@")

[
    py_test(name = name + suffix, main = "args.py", srcs = ["args.py"], deps = [":record"], args = ARGS, env = ENV, tags = tags)
    for name in NAMES
    for suffix, tags in [("", ["odd;tag ["]), (" gpu", ["driver=cuda"])]
]

e2e_test_suite(
    name = "suite",
    srcs = ["args.py", "fails.py", "defines.py", "reads.sh", ":tool"],
    backends = ["cpu", "cuda", "hip", "npu"],
    reference_backend = "tf",
    deps = [":record"],
    data = ["joined.txt", "z part.txt"],
    args = ["$(location joined.txt)", "$(rootpath z part.txt)"],
)

e2e_test_suite(
    name = "own",
    srcs = ["args.py"],
    backends = ["cpu", "cuda"],
    deps = [":record"],
    params = {"value": ["a b", "$'\"é"]},
    args = ARGS + ["$(DEVICE)", "$(PARAM value)"],
    env = {"ODD": "$(BACKEND) $(SRC)"},
    overrides = [{"when": {"arch": "sm_80"}, "args": ["--ampere"]}],
)

e2e_test_suite(name = "py", srcs = ["cases.py"], backends = ["cpu", "cuda"], runner = "pytest", deps = [":record"], params = {"n": [1, 2]})
e2e_test_suite(name = "shards", srcs = ["args.py"], backends = ["cpu", "cuda"], deps = [":record"], shard_count = 2)
py_test(name = "plain", main = "args.py", srcs = ["args.py"], deps = [":record"], args = ARGS, env = {"ODD": "$$x 'y\""})
py_test(name = "located", main = "args.py", srcs = ["args.py", "record.py"], data = ["z part.txt"], env = {"ODD": "$(location z part.txt)"})
fixture(name = "base", src = "//lib:make.py", cache = True)
fixture(name = "golden", src = "up.sh", teardown = "down.sh", params = ["mode"], fixtures = [":base"], data = ["joined.txt"], cache = True)
e2e_test_suite(
    name = "expects",
    srcs = ["a.txt"],
    backends = ["cpu", "cuda"],
    params = {"mode": ["passed", "failed", "error", "xfailed", "xfailed_compile", "xfailed_by_file", "xpassed", "skipped_always", "skipped_here"]},
    compile = ["compile.sh", "$(PARAM mode)", "$(FIXTURE golden)/data", "$(COMPILED)"],
    runner = ["check.py", "$(COMPILED)"],
    deps = [":record"],
    fixtures = [":golden"],
    include = [{"name": "^[^sa]|always"}, {"arch": "sm_90"}],
    exclude = [{"mode": "skipped_always"}],
    known_failing = [{"mode": ["xfailed", "xpassed"], "message": "wrong"}, {"mode": "xfailed_compile", "stage": "compile"}],
)
e2e_test_suite(
    name = "judged",
    srcs = ["writes.py"],
    backends = ["llvm", "cuda"],
    reference_backend = "cpu",
    compare = [{"rtol": 0.01}, {"when": {"arch": "sm_80"}, "atol": 0.001}],
    built_for = ["sm_80"],
    checks = [check.output("^wrote$", forbids = "oops"), check.sqlite("*.db", ["rules.json"]), check.trace("*.json", labels = ["k"]), check.command("judge.sh")],
    modes = {
        "passed": mode(wrapper = ["wrap.sh"], env = {"FAULT": "$(BACKEND)"}, checks = [check.output("^wrapped$")]),
        "error": mode(env = {"FAULT": "reference"}),
        "xfailed": mode(env = {"FAULT": "value"}),
    } | {"failed_" + fault: mode(env = {"FAULT": fault}) for fault in ["value", "log", "table", "slice", "command"]},
    known_failing = [{"mode": "xfailed", "message": "elements differ"}],
)
e2e_test_suite(name = "built", srcs = ["down.sh"], backends = ["cuda"], built_for = ["sm_90"], modes = {"skipped": mode()})
sh_test(name = "slow", srcs = ["slow.sh"], timeout = 1)
sh_test(name = "skips", srcs = ["skips.sh"], tags = ["driver=cuda"], env_inherit = ["A", "B"])
sh_test(name = "never", srcs = ["slow.sh"], tags = ["manual"])
test_suite(name = "none", tags = ["no such tag"])
"#;

fn workspace() -> Workspace {
    let mut ws = Workspace::empty("ws");
    let npu = json!({"name": "npu0", "drivers": {"npu": "n0"}});
    ws.devices(json!([{"name": "gpu0", "drivers": {"cuda": "5"}, "arch": "sm_80"}, npu]));
    ws.file(
        "WORKSPACE",
        "workspace(name = 'five')\ndriver(name = 'npu', probe = ['tools/npus.sh'], select_env = 'NPUS')",
    );
    ws.script("tools/npus.sh", &format!("echo '{}'", json!({"devices": [npu]})));
    let quoted = ODD_ARGS.map(|arg| format!("'{}'", arg.replace('\'', "'\\''").replace('$', "$$")));
    let env = json!({"ODD": ODD_ARGS.join(" ").replace('$', "$$")});
    ws.file("p/odd.bzl", format!("NAMES = {}\nARGS = {}\nENV = {env}\n", json!(ODD_NAMES), json!(quoted)));
    ws.build("p", BUILD)
        .file("p/record.py", RECORD)
        .file("p/z part.txt", "z")
        .file("p/a.txt", "a")
        .file("p/z.txt", "y");
    ws.file("lib/make.py", "import os\nprint('BASE=b', file=open(os.environ['RULEGEN_FIXTURE_ENV'], 'a'))");
    ws.script(
        "p/up.sh",
        r#"[ $1 != --mode=error ]; echo $BASE $1 "$(cat p/joined.txt)" >"$RULEGEN_FIXTURE_OUT/data""#,
    );
    ws.file("p/writes.py", WRITES).file("p/rules.json", r#"{"required_tables": [{"name": "t"}]}"#);
    ws.script("p/judge.sh", r#"[ ! -s "$2/fault" ]"#).script("p/wrap.sh", r#"echo wrapped; exec "$@""#);
    ws.script("p/down.sh", "").script("p/compile.sh", r#"[ $1 != xfailed_compile ]; cp "$2" "$3""#);
    ws.file("p/check.py", "import sys, record\ntext = open(sys.argv[1]).read()\nrecord.record(args=[text, *sys.argv[2:]])\nassert 'failed' not in text, 'wrong'");
    ws.file(
        "rulegen-expectations.toml",
        "[[known_failing]]\nsuite = '//p:expects'\nmode = 'xfailed_by_file'",
    );
    ws.file("lib/BUILD", "exports_files(['make.py', 'shared.txt'])").file("lib/shared.txt", "s");
    let records = "import sys, record\nrecord.record(args=sys.argv[1:])\n";
    ws.file("p/args.py", records)
        .file("p/tool.py", records)
        .file("p/fails.py", format!("{records}sys.exit(1)"));
    ws.file("p/defines.py", "def test_a():\n    assert False\n");
    ws.file("conftest.py", "import pytest\n@pytest.fixture\ndef limit():\n    return 2\n");
    ws.file("p/cases.py", "import record\ndef test_a(backend, n, limit):\n    record.record(args=[backend, n])\n    assert n < limit\n");
    ws.script("p/reads.sh", r#"[ "$(cat "$3" "$4")" = sayzz ]"#)
        .script("p/slow.sh", "sleep 600")
        .script("p/skips.sh", "exit 77");
    ws
}

fn records(ws: &Workspace) -> BTreeMap<String, Value> {
    let lines = ws.take("records");
    let parse = |line: &String| serde_json::from_str::<Value>(line).unwrap();
    let records: BTreeMap<_, _> =
        lines.iter().map(parse).map(|r| (r["test"].as_str().unwrap().to_owned(), r)).collect();
    assert_eq!(records.len(), lines.len(), "a test ran twice");
    records
}

/// The native run, checked against what the workspace should give.
fn native(ws: &Workspace) -> (BTreeMap<String, String>, BTreeMap<String, Value>) {
    let (statuses, records) = (ws.run(3, &[]).statuses(), records(ws));
    for (label, status) in &statuses {
        let expected = match label {
            _ if label.contains("__mode__") => {
                label.split("__mode__").nth(1).unwrap().split('_').next().unwrap()
            }
            _ if label.ends_with("__hip") || label.ends_with(":skips") => "skipped",
            _ if label.contains("fails") || label.contains("n__2") => "failed",
            _ if label.contains("defines") => "error",
            _ if label.ends_with(":slow") => "timeout",
            _ => "passed",
        };
        assert_eq!(status, expected, "{label}");
    }
    assert_eq!((statuses.len(), records.len()), (83, 47));
    for name in ODD_NAMES {
        assert_eq!(records[&format!("//p:{name}")]["args"], json!(ODD_ARGS));
        assert_eq!(records[&format!("//p:{name} gpu")]["env"], json!([ODD_ARGS.join(" "), "cuda", "5", ""]));
    }
    (statuses, records)
}

/// What CTest itself says of each test.
fn ctest_verdicts(report: &str) -> BTreeMap<String, String> {
    let case = regex::Regex::new(r#"<testcase name="([^"]*)".* status="(\w+)""#).unwrap();
    let entry = |case: regex::Captures| {
        (quick_xml::escape::unescape(&case[1]).unwrap().into_owned(), case[2].to_owned())
    };
    case.captures_iter(report).map(entry).filter(|(name, _)| name != "//p:join").collect()
}

fn translated(
    statuses: &BTreeMap<String, String>,
    [passed, skipped, other]: [&str; 3],
) -> BTreeMap<String, String> {
    let word = |status: &str| {
        if status == "passed" || status == "xfailed" {
            passed
        } else if status == "skipped" {
            skipped
        } else {
            other
        }
    };
    statuses.iter().map(|(label, status)| (label.clone(), word(status).to_owned())).collect()
}

#[test]
fn a_plan_ninja_and_ctest_agree_with_a_native_run() {
    let ws = workspace();
    let expected = native(&ws);
    assert_eq!(
        (ws.emit("plan", &[]).run(3, &["--plan=rulegen-out/plan/plan.json"]).statuses(), records(&ws)),
        expected
    );

    ws.emit("ninja", &[]).ninja(&[]).fails();
    assert_eq!((ws.results_of("ninja").statuses(), records(&ws)), expected);
    for name in ODD_NAMES.map(|name| format!("//p:{name}")) {
        ws.ninja(&[&name]).is(0);
        assert_eq!(records(&ws).into_keys().collect::<Vec<_>>(), [name]);
    }

    ws.emit("ctest", &[]).ctest(&["-j2", "--output-junit", "junit.xml"]).fails();
    assert_eq!((ws.results_of("ctest").statuses(), records(&ws)), expected);
    assert_eq!(
        ctest_verdicts(&ws.read("rulegen-out/ctest/junit.xml")),
        translated(&expected.0, ["run", "notrun", "fail"])
    );
}

#[test]
#[ignore = "needs Bazel and buildifier"]
fn bazel_agrees_with_a_native_run() {
    let mut ws = workspace();
    let (mut statuses, expected) = native(&ws);
    // A cell that is excluded on every machine is `manual`.
    statuses.retain(|label, _| {
        !label.contains("skipped_always") && !label.ends_with("skipped_here__target_backends__cpu")
    });
    ws.emit("build", &[])
        .tool("buildifier", &["-mode=diff", "-lint=warn", "-r", "rulegen-out/build"])
        .is(0)
        .lacks("BUILD");
    ws.env.insert("LC_ALL", "C.UTF-8".into());
    let (events, marks) = (ws.outside("events.json"), ws.outside("marks"));
    let flags = [
        format!("--build_event_json_file={}", events.display()),
        format!("--sandbox_add_mount_pair={}", marks.display()),
    ];
    let writable = format!("--sandbox_writable_path={}", marks.display());
    let bazel = Bazel(&ws, "rulegen-out/build");
    let output = bazel
        .run(&[
            "test",
            "//...",
            "--keep_going",
            "--test_env=MARKS",
            "--test_output=errors",
            &flags[0],
            &flags[1],
            &writable,
        ])
        .is(3);
    let events = fs::read_to_string(events).unwrap();
    let summary = |line: &str| {
        let event: Value = serde_json::from_str(line).unwrap();
        let label = percent_encoding::percent_decode_str(event["id"]["testSummary"]["label"].as_str()?);
        Some((
            label.decode_utf8().unwrap().into_owned(),
            event["testSummary"]["overallStatus"].as_str()?.to_owned(),
        ))
    };
    // Bazel has no skip, and a test that did not run must not pass.
    let verdicts: BTreeMap<String, String> = events.lines().filter_map(summary).collect();
    assert_eq!(verdicts, translated(&statuses, ["PASSED", "FAILED", "FAILED"]), "{}", output.text);
    assert_eq!(records(&ws), expected);
    let filters = ws.rulegen(&["probe", "--test_tag_filters"]).is(0).stdout;
    let kept = bazel
        .run(&["test", "--test_env=MARKS", "--build_tests_only", filters.trim(), "//p:expects", "//p:suite"])
        .is(3);
    kept.says("mode__passed__target_backends__cuda").lacks("skipped_").lacks("__hip");
    bazel.run(&["test", "--test_env=MARKS", "//p:é日本", "//p:a b"]).is(0).says("2 tests pass");
    assert!(ws.read("rulegen-out/build/p/BUILD.bazel").contains("py_test(\n    name = \"plain\""));
}

#[test]
#[ignore = "needs the cluster"]
fn a_fleet_agrees_with_a_native_run() {
    let (mut ws, _turn) = (workspace(), crate::remote::cluster());
    let (statuses, mut expected) = native(&ws);
    let pools = "remote_pool(name = 'a100', drivers = ['cuda'], facts = {'arch': 'sm_80'})\n\
                 remote_pool(name = 'none', drivers = ['hip'], devices = 0)\n\
                 remote_pool(name = 'npus', drivers = ['npu'], properties = {'gpu-driver': 'hip'})";
    ws.file("WORKSPACE", format!("{}\n{pools}", ws.read("WORKSPACE")));
    ws.devices(json!([]));
    let results = ws.run(3, &[crate::remote::REMOTE, "--test_env=MARKS", "--test_env=PATH"]);
    crate::workspace::assert_same(&results.statuses(), &statuses);
    // A worker has its own masks, and its own names for its devices.
    let mut found = records(&ws);
    for record in found.values_mut().chain(expected.values_mut()) {
        record["env"].as_array_mut().unwrap().truncate(2);
        record["args"].as_array_mut().unwrap().retain(|arg| arg != "5" && arg != "0");
    }
    crate::workspace::assert_same(&found, &expected);
}
