//! What a test is given, and how its ending is judged.

use serde_json::json;

use crate::workspace::Workspace;

fn one_test(attributes: &str, body: &str) -> Workspace {
    let ws = Workspace::new();
    ws.script("p/t.sh", body).file("p/BUILD", format!("sh_test(name = 't', srcs = ['t.sh'], {attributes})"));
    ws
}

#[test]
fn a_test_gets_bazels_environment_and_only_its_declared_files() {
    let mut ws = one_test(
        "size = 'small', data = ['d.txt', 'folder'], args = ['a b', '', \"''\", '$$x', '*', '$(location d.txt)'], env = {'E': '$(rootpath d.txt) $$'}",
        r#"[ "$PWD" = "$TEST_SRCDIR/$TEST_WORKSPACE" ] && [ "$(pwd -P)" = "$PWD" ]
           [ -d "$TEST_UNDECLARED_OUTPUTS_DIR" ] && [ -z "$(ls -A "$TEST_TMPDIR")" ] && ! read -r line
           echo kept >"$TEST_UNDECLARED_OUTPUTS_DIR/out.txt"
           mark seen "$(printf '[%s]' "$@")"
           mark seen "$TEST_TARGET $TEST_SIZE $TEST_TIMEOUT $E $GIVEN $TESTBRIDGE_TEST_ONLY $UNDER ${TEST_TOTAL_SHARDS-none}"
           mark seen "$(find . -type f | sort | xargs)""#,
    );
    ws.file("p/d.txt", "").file("p/folder/in/x", "").file("p/undeclared", "");
    ws.env.insert("TEST_TOTAL_SHARDS", "7".into());
    let results = ws.run(
        0,
        &["--test_arg=-z z", "--test_env", "GIVEN=a=b", "--test_filter=Foo.*", "--run_under=env UNDER='u v'"],
    );
    let seen = [
        "[a][b][][$x][*][p/d.txt][-z z]",
        "//p:t small 60 p/d.txt $ a=b Foo.* u v none",
        "./p/d.txt ./p/folder/in/x ./p/t.sh",
    ];
    assert_eq!(ws.take("seen"), seen);
    let outputs = results.test(":t")["attempts"][0]["outputs"].as_str().unwrap();
    assert_eq!(ws.read(&format!("{outputs}/out.txt")), "kept\n");
    assert_eq!(ws.read("rulegen-out/.gitignore"), "*\n");
}

#[test]
fn nothing_is_left_over_from_an_earlier_test_or_run() {
    let ws = one_test(
        "data = ['d.txt']",
        r#"mark ran
           [ -e p/d.txt ] && [ ! -e left ] && [ ! -e p/left ] && [ ! -e "$XML_OUTPUT_FILE" ]
           [ -z "$(find "$TEST_TMPDIR" "$TEST_UNDECLARED_OUTPUTS_DIR" -mindepth 1)" ]
           cp -a . "$TEST_TMPDIR"
           touch left p/left "$TEST_UNDECLARED_OUTPUTS_DIR/left"
           echo '<testsuite><testcase/></testsuite>' >"$XML_OUTPUT_FILE"
           rm p/d.txt
           if [ "$TEST_RUN_NUMBER" = 2 ]; then rm -rf "$TEST_TMPDIR" "$TEST_SRCDIR"; fi"#,
    );
    ws.file("p/d.txt", "source");
    for _ in 0..2 {
        ws.run(0, &["-j1", "--runs_per_test=3"]);
    }
    assert_eq!(ws.take("ran").len(), 6);
    assert_eq!(ws.read("p/d.txt"), "source");
}

#[test]
fn exit_code_0_is_only_a_claim() {
    let xml = |cases: &str| {
        format!("echo '<testsuites><testsuite>{cases}</testsuite></testsuites>' >$XML_OUTPUT_FILE")
    };
    let cases = [
        ("exit 0".to_owned(), "passed", ""),
        ("exit 5".into(), "failed", "code 5"),
        ("kill -SEGV $$".into(), "failed", "SIGSEGV"),
        ("echo no fp16; exit 77".into(), "skipped", "no fp16"),
        ("touch \"$TEST_PREMATURE_EXIT_FILE\"".into(), "failed", "before its framework"),
        (xml("<testcase/><testcase><skipped/></testcase>"), "passed", ""),
        (xml(""), "skipped", "no test case"),
        (
            xml("<testcase><skipped message=\"no GPU\"/></testcase><testcase status=\"notrun\"/>"),
            "skipped",
            "no GPU",
        ),
        (xml("<testcase name=\"Conv\"><failure/></testcase><testcase/>"), "failed", "Conv failed"),
        ("echo '<testsuite><testcase/>' >$XML_OUTPUT_FILE".into(), "error", "unreadable"),
    ];
    let ws = Workspace::new();
    for (at, (body, ..)) in cases.iter().enumerate() {
        ws.script(&format!("t{at}.sh"), &body.replace(">$XML_OUTPUT_FILE", ">\"$XML_OUTPUT_FILE\""));
    }
    ws.file("BUILD", "[sh_test(name = src[:-3], srcs = [src]) for src in glob(['*.sh'])]");
    let results = ws.run(3, &[]);
    for (at, (_, status, reason)) in cases.iter().enumerate() {
        results.has(&format!(":t{at}"), status, reason);
    }
}

#[test]
fn a_run_in_which_nothing_ran_is_not_green() {
    let ws = one_test("", "exit 77");
    ws.rulegen(&["run"]).is(4).says("all were skipped");
    ws.rulegen(&["run", "--test_tag_filters=none"]).is(4).says("none was selected");
}

#[test]
fn scripts_start_without_an_executable_bit_or_a_first_line() {
    let ws = Workspace::new();
    ws.file("plain.sh", "#!/bin/sh -e\nfalse\ntrue\n")
        .file("draft", "[[ a == a ]]\n")
        .file("gone.sh", "#!/no/such/shell\n");
    ws.tool("install", &["draft", "bare.sh"]).is(0);
    ws.file("BUILD", "[sh_test(name = src[:-3], srcs = [src]) for src in glob(['*.sh'])]");
    ws.run(3, &[]).has(":plain", "failed", "").has(":bare", "passed", "").has(
        ":gone",
        "error",
        "/no/such/shell",
    );
}

#[test]
fn a_flaky_test_gets_three_attempts() {
    let body = r#"mark tries; [ "$(wc -l <"$MARKS/tries")" -ge "$PASS_ON" ]"#;
    let ws = one_test("flaky = True", body);
    for (code, args, status, tries) in [
        (0, ["--test_env=PASS_ON=3", "--flaky_test_attempts=default"], "flaky", 3),
        (3, ["--test_env=PASS_ON=4", "--flaky_test_attempts=other@9"], "failed", 3),
        (0, ["--test_env=PASS_ON=4", "--flaky_test_attempts=//p:.*@9"], "flaky", 4),
        (3, ["--test_env=PASS_ON=2", "--flaky_test_attempts=1"], "failed", 1),
    ] {
        ws.run(code, &args).has(":t", status, "");
        assert_eq!(ws.take("tries").len(), tries);
    }
    let skips_later = one_test("flaky = True", r#"[ -e "$MARKS/once" ] && exit 77; mark once; exit 1"#);
    skips_later.run(3, &[]).has(":t", "failed", "");
}

#[test]
fn every_shard_of_every_run_runs_and_must_acknowledge_sharding() {
    let ws = one_test(
        "shard_count = 2",
        r#"mark parts "$TEST_RUN_NUMBER $TEST_RANDOM_SEED $TEST_SHARD_INDEX/$GTEST_TOTAL_SHARDS"
           [ "$TEST_RUN_NUMBER$TEST_SHARD_INDEX" = "$IGNORE" ] || touch "$TEST_SHARD_STATUS_FILE""#,
    );
    ws.run(0, &["--runs_per_test=2"]);
    assert_eq!(ws.take_sorted("parts"), ["1 1 0/2", "1 1 1/2", "2 2 0/2", "2 2 1/2"]);
    let results = ws.run(3, &["--runs_per_test=2", "--test_env=IGNORE=21", "-j1"]);
    results.has(":t", "failed", "run 2 of 2: shard 2 of 2: has shards, but did not touch");
}

#[test]
fn timeouts_come_from_size_then_timeout_then_the_flag() {
    let ws = Workspace::new();
    ws.script("t.sh", "mark limits \"$TEST_TARGET=$TEST_TIMEOUT\"")
        .script("hang.sh", "trap '' TERM; echo started; sleep 600");
    ws.file(
        "BUILD",
        "sh_test(name = 'a', srcs = ['t.sh'], size = 'large')
sh_test(name = 'b', srcs = ['t.sh'], size = 'large', timeout = 'short')
sh_test(name = 'hang', srcs = ['hang.sh'], timeout = 1, tags = ['manual'])",
    );
    ws.run(0, &[]);
    ws.run(0, &["--test_timeout=70,80,90,100"]);
    assert_eq!(ws.take_sorted("limits"), ["//:a=90", "//:a=900", "//:b=60", "//:b=70"]);
    ws.run(3, &["//:hang"]).has(":hang", "timeout", "");
}

#[test]
fn the_report_shows_a_failures_output_its_log_and_a_table_by_backend() {
    let ws = Workspace::with_gpus(0);
    ws.script("good.sh", "echo all is well")
        .script("bad.sh", r"printf 'wrong \033]0;title\007answer\n' >&2; exit 1");
    ws.build("", "e2e_test_suite(name = 's', srcs = ['good.sh', 'bad.sh'], backends = ['cpu', 'cuda'])");
    let output =
        ws.rulegen(&["run"]).is(3).says("answer").lacks("all is well").lacks("\u{1b}").lacks("\u{7}");
    let log = output.stdout.lines().find_map(|line| line.trim().strip_prefix("log: ")).unwrap();
    assert!(ws.read(log).contains("\u{1b}]0;title"));
    let words = output.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("backend passed failed skipped devices cpu 1 1 0 cuda 0 0 2"), "{words}");
    ws.rulegen(&["run", "--test_output=summary"]).lacks("answer").says("log: ");
    for mode in ["--test_output=all", "--test_output=streamed"] {
        ws.rulegen(&["run", mode]).says("answer").says("all is well");
    }
    let results = ws.run(3, &[]);
    let skipped = results.test("good__target_backends__cuda");
    assert_eq!(
        json!([results.0["version"], skipped["backend"], skipped["devices"], skipped["cached"]]),
        json!([1, "cuda", [], false])
    );
}

#[test]
fn a_terminal_shows_what_is_running() {
    let mut ws = one_test("", "await drawn");
    ws.env.insert("TERM", "xterm".into());
    let watch = "import os, pty, sys
seen = b''
def read(fd):
    global seen
    data = os.read(fd, 4096)
    seen += data
    if b'Running' in seen and b's] //p:t' in seen:
        open(os.environ['MARKS'] + '/drawn', 'w')
    return data
sys.exit(os.waitstatus_to_exitcode(pty.spawn([os.environ['RULEGEN'], 'run'], read)))";
    ws.tool("python3", &["-c", watch]).is(0).says("\u{1b}[32m").says("1 passed");
}
