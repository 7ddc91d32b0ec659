//! Input past a limit of docs/limits.md is refused by name, in little memory. Input just within one works.

use std::os::unix::fs::symlink;

use crate::workspace::{LOAD, Output, RULEGEN, Workspace};

/// With 3 GB of address space and two minutes of processor time.
fn capped(ws: &Workspace, args: &[&str]) -> Output {
    let start = ["RAYON_NUM_THREADS=2", "prlimit", "--as=3000000000", "--cpu=120", RULEGEN];
    ws.tool("env", &[&start, args].concat())
}

#[track_caller]
fn refused(source: &str, cause: &str) {
    let ws = Workspace::new();
    ws.file("p/BUILD", "load(':big.bzl', 'x')").file("p/big.bzl", format!("{source}\n"));
    let output = capped(&ws, &["list"]).is(1).says("p/big.bzl").says(cause);
    assert!(output.text.len() < 10_000);
}

fn in_a_loop(start: &str, turn: &str) -> String {
    format!(
        "def f():\n    x = {start}\n    for i in range(1 << 30):\n        for j in range(1 << 30):\n            {turn}\nx = f()"
    )
}

fn sparse(ws: &Workspace, path: &str, length: u64) {
    std::fs::File::create(ws.root.join(path)).unwrap().set_len(length).unwrap();
}

#[test]
fn an_endless_loop_is_refused() {
    refused(&in_a_loop("0", "x = j"), "limit of 50000000 steps");
    refused("def f():\n    return f()\nx = f()", "call stack");
}

#[test]
#[ignore = "takes half a minute"]
fn a_loop_of_slow_steps_is_refused() {
    refused(&in_a_loop("'a' * 50000000", "x.count('ab')"), "limit of 30 s");
}

#[test]
fn a_huge_value_is_refused() {
    refused("x = 'ab' * 2147483647", "memory");
    refused("x = list(range(2147483647))", "evaluating it");
    refused("x = ('a' * 100000).replace('a', 'b' * 100000)", "evaluating it");
    refused(&in_a_loop("'a'", "x += x"), "memory");
    refused(&in_a_loop("[]", "x.append({k: k for k in range(20)})"), "memory");
    refused(
        "def f():\n    x = []\n    for _ in range(3000000):\n        x = [x]\n    return x\nx = f()",
        "nested too deeply",
    );
}

#[test]
fn a_refused_run_leaves_no_earlier_results_standing() {
    let ws = Workspace::new();
    ws.file("BUILD", "x = 'ab' * 2147483647");
    assert_eq!(
        ws.run(1, &[]).0["problems"][0],
        "BUILD: evaluating it takes more memory than the limit of 1 GiB"
    );
}

#[test]
fn syntax_may_nest_to_the_limit_and_no_deeper() {
    let shapes: [fn(usize) -> String; 8] = [
        |n| format!("x = {}{}", "[".repeat(n), "]".repeat(n)),
        |n| format!("y = []\nx = y{}", " + y".repeat(n)),
        |n| format!("x = 'a'{}", ".lower()".repeat(n / 2)),
        |n| format!("x = {}1", "not ".repeat(n)),
        |n| format!("x = {}1", "lambda a, b: ".repeat(n / 10)),
        |n| format!("x = {}1", "1 if 0 else ".repeat(n / 2)),
        |n| format!("def x(a):\n    if a:\n        pass\n{}", "    elif a:\n        pass\n".repeat(n)),
        |n| format!("x = {}1{}", "(".repeat(n / 100), format!("{})", " + 1".repeat(99)).repeat(n / 100)),
    ];
    for shape in shapes {
        refused(&shape(100_000), "limit of 5000");
        let ws = Workspace::new();
        ws.file("BUILD", "load(':big.bzl', 'x')").file("big.bzl", shape(4_900)).list(&[]);
    }
    let ws = Workspace::new();
    let long = format!("x = [{}]\n{}", "[1 + 1], ".repeat(20_000), "len(x + x)\n".repeat(20_000));
    ws.file("BUILD", long).list(&[]);
}

#[test]
fn chains_of_loads_and_of_dependencies_may_reach_the_limit_and_no_further() {
    let ws = Workspace::new();
    for at in 0..5_100 {
        ws.file(&format!("l{at}.bzl"), format!("load(':l{}.bzl', y = 'x')\nx = y", at + 1));
    }
    ws.file("l5100.bzl", "x = 1").file("BUILD", "load(':l200.bzl', 'x')").list(&[]);
    let output = capped(ws.file("BUILD", "load(':l0.bzl', 'x')"), &["list"])
        .is(1)
        .says("limit of 5000")
        .says("BUILD:1");
    assert!(output.text.len() < 10_000);

    let chain = |length: usize| {
        let rule = "genrule(name = 'g%d' % i, srcs = ['o%d' % (i + 1)], outs = ['o%d' % i], cmd = 'true')";
        format!("[{rule} for i in range({length})]\nsh_test(name = 't', srcs = ['o0'])")
    };
    ws.file("o2400", "").file("BUILD", chain(2_400)).emit("plan", &[]);
    ws.file("o50000", "").file("BUILD", chain(50_000));
    capped(&ws, &["emit", "--format=plan"]).is(1).says("limit of 5000").says("BUILD:1");
}

#[test]
fn many_paths_to_one_file_cost_no_more_than_one() {
    let ws = Workspace::new();
    let groups = "[filegroup(name = n + str(i), srcs = ['a%d' % (i + 1), 'b%d' % (i + 1)]) for i in range(60) for n in ['a', 'b']]";
    let test = "sh_test(name = 't', srcs = ['a60'], data = ['a0'], args = ['$(locations a0)'])";
    let deep = format!("glob(['{}b'], allow_empty = True)", "**/a/".repeat(20));
    ws.file("a60", "").file("b60", "").file(&("a/".repeat(60) + "c"), "");
    capped(ws.file("BUILD", [groups, test, &deep].join("\n")), &["emit", "--format=plan"]).is(0);
}

#[test]
fn a_huge_matrix_is_refused_before_it_is_made() {
    let ws = Workspace::new();
    let params = "{axis: range(1000) for axis in 'abcd'.elems()}";
    ws.file(
        "BUILD",
        format!("{LOAD}e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cpu'], params = {params})"),
    );
    capped(&ws, &["list"]).is(1).says("1000000000000 cells").says("BUILD:2");
}

#[test]
#[ignore = "takes 4 GB"]
fn too_many_targets_are_refused() {
    let ws = Workspace::new();
    for package in 0..30 {
        ws.file(&format!("p{package}/BUILD"), "exports_files([str(i) for i in range(200000)])");
    }
    ws.rulegen(&["list"]).is(1).says("/BUILD: with its targets there are more than the limit of 5000000");
}

#[test]
fn links_that_loop_are_passed_over_or_refused() {
    let ws = Workspace::new();
    ws.script("p/t.sh", "").file("p/BUILD", "sh_test(name = 't', srcs = ['t.sh'], data = glob(['**']))");
    [("..", "p/up"), ("self", "p/self")].iter().for_each(|(to, at)| symlink(to, ws.root.join(at)).unwrap());
    ws.run(0, &["//p:t"]);
    assert_eq!(ws.list(&[]), ["//p:t"]);
    (0..12).for_each(|folder| _ = ws.file(&format!("web/{folder}/file"), ""));
    for (from, to) in (0..12).flat_map(|from| (0..12).map(move |to| (from, to))) {
        symlink(format!("../{to}"), ws.root.join(format!("web/{from}/{to}"))).unwrap();
    }
    capped(&ws, &["list"]).is(1).says("limit of 50000 links").says("/web/");
}

#[test]
fn a_huge_or_deep_file_is_refused_by_name() {
    let ws = Workspace::new();
    ws.script("t.sh", "").file("BUILD", "sh_test(name = 't', srcs = ['t.sh'])");
    sparse(&ws, "huge.json", 1 << 40);
    ws.file(
        "deep.json",
        format!("{{\"version\": 1, \"x\": {0}, \"devices\": [{{\"memory\": {0}", "[".repeat(100_000)),
    );
    for file in ["huge.json", "deep.json"] {
        for args in [&["run", "--devices"][..], &["run", "--plan"], &["report"], &["accept"]] {
            let output = capped(&ws, &[args, &[file]].concat()).says(file);
            assert!([1, 2].contains(&output.code), "{}", output.text);
        }
    }
    capped(&ws, &["run", "--devices=/dev/zero"])
        .is(2)
        .says("/dev/zero: it is larger than the limit of 64 MiB");
    ws.file("rulegen-expectations.toml", format!("x = {}", "[".repeat(100_000)));
    capped(&ws, &["list"]).is(1).says("rulegen-expectations.toml");
    for file in ["rulegen-expectations.toml", "BUILD", "WORKSPACE"] {
        sparse(&ws, file, 1 << 40);
        capped(&ws, &["list"]).is(1).says(&format!("{file}: it is larger than the limit of 64 MiB"));
        ws.file(file, "");
    }
}

#[test]
fn a_probe_that_never_stops_printing_is_a_broken_driver() {
    let ws = Workspace::new();
    ws.file("WORKSPACE", "driver(name = 'npu', probe = ['yes'])");
    ws.script("t.sh", "").file("BUILD", "sh_test(name = 't', srcs = ['t.sh'], backend = 'npu')");
    capped(&ws, &["run"]).is(36).says("the probe yes: it prints more than the limit of 16 MiB");
}

/// A suite whose test and reference both run `script` in their folder of outputs.
fn judged(script: &str, judging: &str) -> Workspace {
    let ws = Workspace::new();
    ws.script("t.sh", &format!("cd \"$TEST_UNDECLARED_OUTPUTS_DIR\"\n{script}"));
    ws.build("", &format!("e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['llvm'], reference_backend = 'cpu', {judging})"));
    ws
}

#[test]
fn an_output_that_is_or_claims_to_be_huge_costs_only_its_test() {
    let refused = |script: &str, judging, name, cause| {
        capped(&judged(script, judging), &["run"]).is(3).says(name).says(cause).lacks("SIGABRT");
    };
    let compare = "compare = True";
    refused(r"printf '\x93NUMPY\x02\x00\xff\xff\xff\xff' >a.npy", compare, "a.npy", "limit of 65535 bytes");
    let array = |header: &str| {
        format!(
            r#"python3 -c "h = {header}; open('a.npy', 'wb').write(b'\x93NUMPY\2\0' + len(h).to_bytes(4, 'little') + h.encode())""#
        )
    };
    refused(
        &array("str(dict(descr='<f4', fortran_order=False, shape=(10**6, 10**6)))"),
        compare,
        "a.npy",
        "cut short",
    );
    for opening in ["[", "(", "{"] {
        refused(&array(&format!("'{opening}' * 60000")), compare, "a.npy", "limit of 12");
    }
    refused("printf '%100000s' $RULEGEN_BACKEND | tr ' ' [ >a.json", compare, "a.json", "recursion limit");
    refused(
        "echo [ >a.json; truncate -s 1T a.json",
        "checks = [check.trace('a.json')]",
        "a.json",
        "limit of 2 GiB",
    );
    refused(
        r"printf '\n\xff\xff\xff\xff\x7f\x01' >a.pftrace; truncate -s 1T a.pftrace",
        "checks = [check.trace('a.pftrace')]",
        "a.pftrace",
        "memory",
    );
    refused("truncate -s 1T \"$XML_OUTPUT_FILE\"", "", "XML report", "limit of 256 MiB");
}

#[test]
#[ignore = "takes half a minute"]
fn an_endless_query_is_refused() {
    let make = "python3 -c \"import sqlite3; sqlite3.connect('a.db').execute('create table t(x)')\"";
    let ws = judged(make, "checks = [check.sqlite('a.db', rules = ['rules.json'])]");
    let endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n)";
    let query =
        serde_json::json!({"query": format!("{endless} SELECT COUNT(*) FROM n"), "expected_result": 1});
    let rules =
        serde_json::json!({"required_tables": [{"name": "t", "min_rows": 0, "validation_queries": [query]}]});
    capped(ws.file("rules.json", rules.to_string()), &["run"])
        .is(3)
        .says("rules.json: the query takes more than the limit");
}

#[test]
fn a_template_without_an_end_is_refused() {
    let ws = Workspace::new();
    ws.script("t.sh", "").file("BUILD", "sh_test(name = 't', srcs = ['t.sh'])");
    let circle = r#"{{#*inline "a"}}{{> b}}{{/inline}}{{#*inline "b"}}{{> a}}{{/inline}}{{> a}}"#;
    for template in
        [circle.to_owned(), format!("{{{{not {}1{}}}}}", "(not ".repeat(100_000), ")".repeat(100_000))]
    {
        capped(ws.file("templates/build.ninja.hbs", template), &["emit", "--format=ninja"])
            .is(1)
            .says("templates/build.ninja.hbs");
    }
}

#[test]
fn a_report_keeps_the_failure_among_very_many_cases() {
    let cases = "yes '<testcase/>' | head -n 150000; echo '<testcase name=\"last\"><failure/></testcase>'";
    let results = judged(&format!("{{ {cases}; }} >\"$XML_OUTPUT_FILE\""), "").run(3, &[]);
    let cases = results.test("llvm")["cases"].as_array().unwrap();
    assert_eq!((cases.len(), cases[100_000]["name"].as_str()), (100_001, Some("last")));
}

#[test]
fn stored_files_are_held_to_the_limits_of_definitions() {
    let mut ws = Workspace::new();
    ws.script("t.sh", "")
        .file("BUILD", "sh_test(name = 't', srcs = ['t.sh'], shard_count = 2)")
        .emit("plan", &[]);
    let plan = "rulegen-out/plan/plan.json";
    ws.file(plan, ws.read(plan).replace("\"shards\":2", "\"shards\":4000000000"));
    capped(&ws, &["run", "--plan", plan]).is(1).says("from 1 to 50 shards");
    capped(&ws, &["exec", "--steps=/dev/zero", "--at=0"]).is(1).says("/dev/zero");
    ws.devices(
        (0..100_000)
            .map(|at| serde_json::json!({"name": format!("{at}"), "drivers": {"cuda": format!("{at}")}}))
            .collect(),
    );
    capped(&ws, &["run"]).is(2).says("devices.json").says("limit of 1024");
}

#[test]
fn fixtures_that_share_fixtures_are_each_looked_at_once() {
    let ws = Workspace::new();
    let fixtures = "[fixture(name = 'f%d' % i, src = 't.sh', fixtures = [':f%d' % j for j in [i - 1, i - 2] if j >= 0]) for i in range(60)]";
    ws.script("t.sh", "")
        .build("", &format!("{fixtures}\nsh_test(name = 't', srcs = ['t.sh'], fixtures = [':f59'])"));
    capped(&ws, &["run"]).is(0);
    capped(&ws, &["emit", "--format=build"]).is(0);
}
