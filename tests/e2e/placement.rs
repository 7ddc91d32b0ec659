//! What runs beside what, within one run.

use crate::workspace::Workspace;

/// Each test is named after its script, and has the given attributes.
fn with_tests(ws: Workspace, tests: &[(&str, &str, &str)]) -> Workspace {
    let mut build = String::new();
    for (name, attributes, body) in tests {
        ws.script(&format!("{name}.sh"), body);
        build += &format!("sh_test(name = '{name}', srcs = ['{name}.sh'], {attributes})\n");
    }
    ws.file("BUILD", build);
    ws
}

#[test]
fn one_test_at_a_time_has_a_gpu_and_all_gpus_are_used() {
    let body = "mark $RULEGEN_DEVICES; await gpu0; await gpu1; await gpu2; hold $RULEGEN_DEVICES";
    with_tests(Workspace::with_gpus(3), &[("t", "backend = 'cuda'", body)]).run(0, &["--runs_per_test=12"]);
}

/// Field report 7.
#[test]
fn memory_is_never_overbooked_and_cpu_tests_run_meanwhile() {
    let five = (
        "backend = 'cuda', device_memory = '5GiB'",
        "mark order five; await cpu-done; hold five-$RULEGEN_DEVICES",
    );
    let both = ("backend = 'cuda', device_memory = '3GiB', devices = 2", "mark order both; await cpu-done");
    let mut tests =
        vec![("both", both.0, both.1), ("nine", "backend = 'cuda', device_memory = '9GiB'", "exit 1")];
    tests.extend(["f1", "f2", "f3", "f4"].map(|name| (name, five.0, five.1)));
    let cpu = r#"mark cpu; if [ "$(wc -l <"$MARKS/cpu")" = 4 ]; then await order; until [ "$(wc -l <"$MARKS/order")" = 3 ]; do sleep 0.01; done; mark cpu-done; fi"#;
    tests.extend(["c1", "c2", "c3", "c4"].map(|name| (name, "", cpu)));
    let ws = with_tests(Workspace::with_gpus(2), &tests);
    let results = ws.run(0, &["-j4", "--test_timeout=60"]);
    results.has(":nine", "skipped", "needs 9GiB of device memory, but gpu0 has 8GiB");
    assert!(ws.take("order")[..3].contains(&"both".to_owned()));
}

#[test]
fn the_user_can_let_tests_share_a_device() {
    let tests = [("a", "backend = 'cuda'", "mark a; await b"), ("b", "backend = 'cuda'", "mark b; await a")];
    with_tests(Workspace::with_gpus(1), &tests).run(0, &["--tests-per-device=2"]);
}

#[test]
fn exclusive_cpu_and_resource_group_tags_hold() {
    let alone = r#"mark inside; sleep 0.05; [ -z "$(find "$MARKS" -name 'held-*')" ]"#;
    let ws = with_tests(
        Workspace::new(),
        &[
            ("exclusive", "tags = ['exclusive']", alone),
            ("wide", "tags = ['cpu:4']", alone),
            ("wider", "tags = ['cpu:99']", alone),
            ("half", "tags = ['cpu:3']", "hold half"),
            ("locked", "tags = ['resource_group:db']", "hold db"),
            ("also_locked", "tags = ['resource_group:db', 'resource_group:net']", "hold db"),
            ("free", "", "hold $TEST_RUN_NUMBER"),
        ],
    );
    assert_eq!(ws.run(0, &["-j4", "--runs_per_test=3"]).count("passed"), 7);
    ws.emit("ninja", &["--test_tag_filters=-cpu:4,-cpu:99"]).ninja(&["-j8"]).is(0);
}

#[test]
fn long_tests_start_first_once_their_durations_are_known() {
    let ws = with_tests(Workspace::new(), &[("a", "", "mark order a"), ("z", "", "mark order z; sleep 1")]);
    ws.run(0, &["-j1"]);
    ws.run(0, &["-j1"]);
    ws.file("rulegen-out/durations.json", "{\"torn");
    ws.run(0, &["-j1"]);
    assert_eq!(ws.take("order"), ["a", "z", "z", "a", "a", "z"]);
}

/// Field report 8.
#[test]
fn running_out_of_memory_beside_another_test_earns_a_retry_alone() {
    let crowded = |me, other| {
        format!(
            "if [ -e \"$MARKS/{me}\" ]; then hold card; exit; fi; mark {me}; await {other}; await wrong; echo 'RuntimeError: CUDA out of memory.'; exit 1"
        )
    };
    let small = "backend = 'cuda', device_memory = '1GiB'";
    let tests = [
        ("a", small, &*crowded("a", "b")),
        ("b", small, &*crowded("b", "a")),
        ("wrong", small, "mark wrong; echo [ OK ] Alloc.HandlesOutOfMemory; echo 2 != 3; exit 1"),
    ];
    let ws = with_tests(Workspace::with_gpus(1), &tests);
    ws.run(3, &["-j3"])
        .has(":a", "flaky", "beside //:b")
        .has(":b", "flaky", "beside //:a")
        .has(":wrong", "failed", "");
    assert_eq!(ws.take("wrong").len(), 1);

    let ws =
        with_tests(Workspace::with_gpus(1), &[("greedy", small, "mark tries; echo out of memory; exit 1")]);
    ws.run(3, &[]);
    assert_eq!(ws.take("tries").len(), 1);
}
