//! Checks of logs, databases and traces, the user's own checks, modes and `built_for`.

use serde_json::json;

use crate::workspace::{Results, Workspace};

/// Runs `src` once for each check. Those with an objection must fail with it, and the others pass.
#[track_caller]
fn hold(ws: &Workspace, src: &str, cases: &[(String, &str)]) -> Results {
    let suite = |(at, (check, _)): (usize, &(String, &str))| {
        format!("e2e_test_suite(name = 'c{at}', srcs = ['{src}'], backends = ['cpu'], checks = [{check}])\n")
    };
    let results = ws.build("", &cases.iter().enumerate().map(suite).collect::<String>()).run(3, &[]);
    for (at, (_, objection)) in cases.iter().enumerate() {
        let label = format!(":c{at}__{}__target_backends__cpu", src.split('.').next().unwrap());
        results.has(&label, if objection.is_empty() { "passed" } else { "failed" }, objection);
    }
    results
}

#[test]
fn output_is_searched_from_its_first_line_to_its_last() {
    let ws = Workspace::new();
    ws.script(
        "t.sh",
        r"echo first; printf 'a \xff b\n'; seq 300000; echo 'late WARNING 7'; seq 100000; printf last",
    );
    let cases = [
        (r"check.output(matches = ['^first$', r'299999\n300000', 'last$'], forbids = ['ERROR'])", ""),
        ("check.output(matches = ['first', '^irst'])", "nothing in the log matches /^irst/"),
        (r"check.output(forbids = [r'\bWARNING \d'])", "late WARNING 7"),
        ("check.output(forbids = ['a.*b'])", "is forbidden"),
    ];
    hold(&ws, "t.sh", &cases.map(|(check, objection)| (check.to_owned(), objection)));
    ws.build("", "check.output(matches = ['('])")
        .rulegen(&["list"])
        .is(1)
        .says("BUILD:2")
        .says("unclosed group");
}

#[test]
fn a_database_is_held_against_every_rule_and_is_never_written() {
    let ws = Workspace::new();
    ws.file("t.py", "import os, sqlite3\nos.chdir(os.environ['TEST_UNDECLARED_OUTPUTS_DIR'])\nos.mkdir('x')\nopen('junk.bin', 'w').write('junk' * 99)
sqlite3.connect('x/p.db').executescript('create table k_1(a, b); insert into k_1 values (1, 2), (3, 4); create view k_2 as select * from k_1 where a = 1')");
    let query = |sql: &str, comparison: &str, expected: i32| json!({"description": comparison, "query": sql, "comparison": comparison, "expected_result": expected, "error_message": "bad"});
    let count = "select 9, count(*) as count from {table_name}";
    let comparisons =
        ["equals", "not_equals", "greater_than", "less_than", "greater_than_or_equal", "less_than_or_equal"];
    let all = |numbers: [i32; 6]| {
        comparisons.iter().zip(numbers).map(|(c, n)| query(count, c, n)).collect::<Vec<_>>()
    };
    for (name, rules) in [
        (
            "good",
            json!([{"name": "k_1", "required_columns": ["a"], "validation_queries": all([2, 1, 1, 3, 2, 2])}, {"name_prefix": "k_"}]),
        ),
        (
            "bad",
            json!([{"name": "k_1", "required_columns": ["c"], "validation_queries": all([1, 2, 2, 2, 3, 1])}, {"name_prefix": "k_", "min_rows": 2}, {"name": "gone"}]),
        ),
        (
            "writes",
            json!([{"name": "k_1", "validation_queries": [query("delete from k_1 returning a", "equals", 1)]}]),
        ),
    ] {
        ws.file(
            &format!("{name}.json"),
            format!("\u{feff}{:#}", json!({"required_tables": rules})).replace('\n', "\r\n"),
        );
    }
    let case =
        |file, rules, objection| (format!("check.sqlite('{file}', rules = ['{rules}.json'])"), objection);
    let results = hold(
        &ws,
        "t.py",
        &[
            case("**/*.db", "good", ""),
            case("x/*.db", "bad", "no column c"),
            case("x/*.db", "writes", "cannot write"),
            case("*.db", "good", "no output matches"),
            case("*.bin", "good", "not a database"),
        ],
    );
    for objection in comparisons
        .map(|name| format!(" {name}: bad (got 2"))
        .iter()
        .map(String::as_str)
        .chain(["k_2: it has 1 rows", "no table gone"])
    {
        results.has(":c1__t__target_backends__cpu", "failed", objection);
    }
}

#[test]
fn perfetto_and_chrome_traces_are_counted_alike() {
    let ws = Workspace::new();
    ws.file("t.py", include_str!("../data/make_trace.py"));
    let of = |file: &str| {
        [
            ("categories = ['api'], labels = ['create', 'decode', 'decode'], counts = [1, 1, 2], depths = [1, 1, 0], counter_names = ['JPEG Activity']", ""),
            ("labels = ['decode', 'main'], counts = [3, 1]", ""),
            ("labels = ['decode'], counts = [2]", "occurs 3 times"),
            ("labels = ['create'], depths = [0]", "occurs 0 times at depth 0"),
            ("categories = ['api'], labels = ['main']", "occurs 0 times in api"),
            ("categories = ['none']", "no slice in none"),
            ("counter_names = ['Idle']", "do not add up"),
            ("counter_names = ['Power']", "no counter track"),
        ]
        .map(|(arguments, objection)| (format!("check.trace('{file}', {arguments})"), objection))
    };
    let damaged = [("check.trace('cut.proto')".to_owned(), "no readable Perfetto trace")];
    let results = hold(&ws, "t.py", &[&of("*.pftrace")[..], &of("t.json"), &damaged].concat());
    for encoding in ["t", "zstd", "nested", "legacy", "bundle"] {
        let objection = format!(" {encoding}.pftrace: \"decode\" occurs 3 times");
        results.has(":c2__t__target_backends__cpu", "failed", &objection);
    }
}

#[test]
fn legacy_events_nest_by_thread_or_by_id() {
    let ws = Workspace::new();
    ws.file("t.py", include_str!("../data/make_odd_traces.py"));
    let labels = "labels = ['typed', 'complete', 'mark', 'global', 'other thread', 'outer', 'inner', 'other id', 'old', 'step', 'flow']";
    let numbers = "counts = [1, 1, 1, 1, 1, 1, 1, 1, 2, 1, 0], depths = [0, 1, 2, 0, 0, 0, 1, 0, 0, 1, 1]";
    hold(
        &ws,
        "t.py",
        &[
            (format!("check.trace('phases', {labels}, {numbers})"), ""),
            ("check.trace('phases', labels = ['complete'], counts = [0])".to_owned(), "occurs 1 times"),
        ],
    );
}

#[test]
fn a_packet_that_cannot_be_read_is_refused_and_an_ordinary_one_is_not() {
    let ws = Workspace::new();
    ws.file("t.py", include_str!("../data/make_odd_traces.py"));
    let cases = [
        ("ordinary", ""),
        ("ordinary.json", ""),
        ("gpu", "packet 2: rulegen cannot read its gpu_render_stage_event"),
        ("future", "does not know its field 500"),
        ("atrace", "cannot read its ftrace_events"),
        ("type", "track event of type 5"),
        ("no-type", "neither a type nor a phase"),
        ("phase", "the phase \"Z\""),
        ("name", "interned string 7"),
        ("category", "interned string 8"),
        ("delta", "no thread descriptor"),
        ("no-id", "async event has no id"),
        ("no-track", "counter value without a track"),
        ("no-descriptor", "counter track 4 has no descriptor"),
        ("bundled-json", "legacy_json_trace"),
        ("bundled-name", "string table has no entry 3"),
        ("zstd-junk", "in its zstd data"),
        ("zstd-cut", "in its zstd data"),
        ("zstd-changed", "checksum is wrong"),
        ("zlib-cut", "in its zlib data"),
        ("zlib-tail", "in its zlib data"),
        ("deep", "limit of 4"),
        ("phase.json", "the phase \"Z\""),
        ("system.json", "systemTraceEvents"),
    ];
    let check = |name| format!("check.trace('odd/{name}', labels = ['main'], counts = [1])");
    hold(&ws, "t.py", &cases.map(|(name, objection)| (check(name), objection)));
}

/// Writes the rules as `NAME.json`, and gives the check that uses them.
fn sqlite_check(ws: &Workspace, name: &str, rule: serde_json::Value) -> String {
    ws.file(&format!("{name}.json"), json!({"required_tables": [rule]}).to_string());
    format!("check.sqlite('a.db', rules = ['{name}.json'])")
}

const MAKE_DATABASE: &str = r#"import os, sqlite3
sqlite3.connect(os.environ['TEST_UNDECLARED_OUTPUTS_DIR'] + '/a.db').executescript('''
create table k(status, "a ""b"" `c`"); insert into k values ('error', 'say "x"');
create view errors as select * from k where status = "error";''')"#;

#[test]
fn a_name_in_double_quotes_must_be_a_column() {
    let ws = Workspace::new();
    ws.file("t.py", MAKE_DATABASE);
    let mut number = 0;
    let cases = [
        (r#"select count(*) + 1 from k where "state" = 'error'"#, "no such column: state"),
        (r#"select count(*) from errors where status = "error""#, "a string needs single quotes"),
        ("select count(*) -- it's\n from k /* ' */ where \"state\" != ''", "no such column: state"),
        (r#"select 0, count(*) as "count" from "errors" where "status" = 'error'"#, ""),
        (r#"select count(*) from k where "a ""b"" `c`" = 'say "x"' and [a "b" `c`] != ''"#, ""),
    ]
    .map(|(query, objection)| {
        number += 1;
        let rule = json!({"name": "errors", "validation_queries": [{"query": query, "expected_result": 1}]});
        (sqlite_check(&ws, &number.to_string(), rule), objection)
    });
    hold(&ws, "t.py", &cases);
}

#[test]
fn a_query_is_skipped_only_if_amd_smi_says_that_no_gpu_has_its_metric() {
    let mut ws = Workspace::new();
    let percent = json!({"value": 0, "unit": "%"});
    let usage = json!({"gpu_data": [
        {"gpu": 0, "usage": "N/A"},
        {"gpu": 1, "usage": {"gfx_activity": percent, "mm_activity": "N/A", "jpeg_activity": ["N/A"],
            "vcn_activity": ["N/A"], "vcn_busy": {"xcp_0": ["N/A", percent]}}},
    ]});
    let links = json!({"xgmi_metric": [[{"gpu": 0, "link_metrics": {"link_type": "PCIE", "bit_rate": 32}}]]});
    ws.file("t.py", MAKE_DATABASE).script(
        "bin/amd-smi",
        &format!(
            "case $* in 'metric -u --json') echo '{usage}';; 'xgmi --json') echo '{links}';; *) exit 1;; esac"
        ),
    );
    let wrong = |metric| json!({"query": "select 1", "expected_result": 2, "requires": metric});
    let right = json!({"query": "select 1", "expected_result": 1});
    let case = |metric, objection| {
        (
            sqlite_check(&ws, metric, json!({"name": "k", "validation_queries": [wrong(metric), right]})),
            objection,
        )
    };
    let alone = [wrong("mm_activity")];
    let cases = [
        case("mm_activity", ""),
        case("jpeg_activity", ""),
        case("xgmi", ""),
        case("gfx_activity", "got 1, wanted == 2"),
        case("busy", "got 1, wanted == 2"),
        case("vcn_activity", "got 1, wanted == 2"),
        case("umc_activity", "does not mention it"),
        case("temp", "`amd-smi metric -t --json` fails"),
        case("mm_activty", "did you mean \"mm_activity\""),
        (
            sqlite_check(&ws, "alone", json!({"name": "k", "validation_queries": alone})),
            "nothing was checked",
        ),
        (sqlite_check(&ws, "rows", json!({"name": "k", "min_rows": 1, "validation_queries": alone})), ""),
        (sqlite_check(&ws, "table", json!({"name": "gone", "requires": "mm_activity"})), "no table gone"),
    ];
    ws.env.insert("PATH", format!("{}/bin:{}", ws.root.display(), ws.env["PATH"]));
    hold(&ws, "t.py", &cases);
    ws.script("bin/amd-smi", "echo no driver");
    hold(&ws, "t.py", &[(cases[0].0.clone(), "prints no JSON")]);
}

#[test]
fn a_command_gets_the_log_and_the_outputs_while_the_device_is_free() {
    let ws = Workspace::with_gpus(1);
    ws.script("t.sh", r#"echo said; echo $2 >"$TEST_UNDECLARED_OUTPUTS_DIR/n"; mark "ran$2""#);
    // Both tests must have had the one device before either check can end.
    ws.script("c.sh", r#"await ran--n=1; await ran--n=2; [ -z "$CUDA_VISIBLE_DEVICES" ]; grep said "$1"; echo "not $3"; grep -q "$3" "$2/n""#);
    ws.build("", "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cuda'], params = {'n': [1, 2]}, checks = [check.command('c.sh', args = ['n=1'])])");
    ws.run(3, &["-j2"]).has("1__target_backends__cuda", "passed", "").has(
        "2__target_backends__cuda",
        "failed",
        "not n=1",
    );
}

#[test]
fn a_failed_check_is_a_failure_for_known_failing_and_can_depend_on_the_device() {
    let mut ws = Workspace::new();
    ws.script("t.sh", "echo fine").build("", "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['hip'], params = {'n': [1, 2]},
    checks = [check.output(matches = ['JPEG'], when = {'category': 'instinct'})], known_failing = [{'n': 2, 'message': 'JPEG'}], built_for = ['gfx942', 'gfx1100'])");
    for (arch, code, statuses) in [
        ("gfx942", 3, ["failed", "xfailed"]),
        ("gfx1100", 3, ["passed", "xpassed"]),
        ("gfx90a", 4, ["skipped"; 2]),
    ] {
        ws.devices(json!([{"name": "g", "drivers": {"hip": "0"}, "arch": arch}]));
        assert_eq!(ws.run(code, &[]).statuses().into_values().collect::<Vec<_>>(), statuses);
    }
}

#[test]
fn each_mode_has_its_own_wrapper_environment_and_checks() {
    let ws = Workspace::new();
    ws.script("t.sh", "echo \"$WRAPPED $OWN $2\"")
        .script("wrap.sh", r#"export WRAPPED=$1; shift; exec "$@""#);
    ws.build(
        "",
        "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cpu'], env = {'OWN': 'suite'}, modes = {
    'a': mode(wrapper = ['wrap.sh', 'x y'], env = {'OWN': 'a'}, checks = [check.output('^x y a --mode=a$')]),
    'b': mode(checks = [check.output('^ suite --mode=b$')]),
    'c': mode(checks = [check.output('x y')])})",
    );
    assert_eq!(ws.run(3, &[]).statuses().into_values().collect::<Vec<_>>(), ["passed", "passed", "failed"]);
}

#[test]
fn a_check_that_checks_nothing_is_never_green() {
    let ws = Workspace::new();
    ws.file(
        "t.py",
        "import os, sqlite3\nc = sqlite3.connect(os.environ['TEST_UNDECLARED_OUTPUTS_DIR'] + '/a?.db')
c.executescript('pragma journal_mode = wal; create table t(a); insert into t values (1)')\nc.close()",
    );
    ws.file("defines.py", "def test_a():\n    assert False")
        .script("skips.sh", "exit 77")
        .file("cut.json", "{oops");
    ws.file("slip.json", r#"{"required_tables": [{"name": "t", "min_row": 5}]}"#);
    ws.file("good.json", r#"{"required_tables": [{"name": "t", "_comment": "x", "requires": "y"}]}"#);
    let suite = |rest: &str| {
        ws.build("", &format!("e2e_test_suite(name = 's', srcs = ['t.py'], backends = ['llvm'], {rest})"))
    };
    for (check, status, reason) in [
        ("command('defines.py')", "error", "never runs them"),
        ("command('skips.sh')", "error", "checked nothing"),
        ("sqlite('*', ['cut.json'])", "failed", "cut.json"),
        ("sqlite('*', ['slip.json'])", "failed", "min_rows"),
    ] {
        suite(&format!("checks = [check.{check}], known_failing = ['llvm']"))
            .run(3, &[])
            .has("llvm", status, reason);
    }
    let compared = "reference_backend = 'cpu', compare = True, checks = ";
    suite(&format!("{compared}[check.sqlite('*', ['good.json'], when = 'llvm')]")).run(0, &[]);
    suite(&format!("{compared}[check.output('nope', when = 'cpu')]")).run(3, &[]).has("llvm", "error", "cpu");
    suite("overrides = [{'when': 'llvm', 'compare': {'atol': 1}}]")
        .rulegen(&["run"])
        .is(1)
        .says("has no compare");
}
