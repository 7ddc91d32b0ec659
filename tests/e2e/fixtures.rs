//! When fixtures are made, shared and torn down.

use rustix::process::Signal;

use crate::workspace::{Workspace, finish, is_alive, signal};

/// Two sources on three dtypes and two backends, of which one has no device. All log to "log".
fn with_fixture(attributes: &str, set_up: &str, test: &str) -> Workspace {
    let ws = Workspace::with_gpus(0);
    ws.script("up.sh", &format!("mark log \"up $*\"; mark folders \"$RULEGEN_FIXTURE_OUT\"; echo \"$1\" >\"$RULEGEN_FIXTURE_OUT/data\"; {set_up}"));
    ws.script(
        "down.sh",
        r#"[ -e "$RULEGEN_FIXTURE_OUT/data" ]; mark log "down $*"; [ ! -e "$MARKS/break-down" ]"#,
    );
    let test = format!(
        "[ \"$(cat \"$RULEGEN_FIXTURE_GOLDEN/data\")\" = \"$2\" ]; [ \"$3\" = \"$RULEGEN_FIXTURE_GOLDEN\" ]; mark log \"test $2\"; {test}"
    );
    ws.script("a.sh", &test).script("b.sh", &test).build(
        "",
        &format!(
            "fixture(name = 'golden', src = 'up.sh', teardown = 'down.sh', params = ['dtype'], {attributes})
e2e_test_suite(name = 's', srcs = ['a.sh', 'b.sh'], backends = ['cpu', 'cuda'], params = {{'dtype': ['f 16', 'f32', 'i8']}},
    fixtures = [':golden'], args = ['$(FIXTURE golden)'], exclude = [{{'dtype': 'i8'}}])"
        ),
    );
    ws
}

fn log(ws: &Workspace) -> String {
    assert!(ws.take("folders").iter().all(|folder| !std::path::Path::new(folder).exists()));
    ws.take("log").join(", ").replace("--dtype=", "")
}

#[test]
fn a_shared_fixture_is_made_once_for_each_value_and_goes_after_its_last_user() {
    let ws = with_fixture("cache = True", "", "exit 1");
    ws.run(3, &["-j1"]);
    assert_eq!(log(&ws), "up f 16, test f 16, test f 16, down f 16, up f32, test f32, test f32, down f32");
    ws.run(3, &["-j8", "--runs_per_test=3", "--flaky_test_attempts=2"]);
    assert_eq!(log(&ws).matches("up").count(), 2);
    ws.run(3, &["--no-fixture-cache"]);
    assert_eq!(log(&ws).matches("down").count(), 4);
}

#[test]
fn by_default_every_attempt_gets_a_fresh_one() {
    let ws = with_fixture(
        "",
        "",
        r#"rm "$RULEGEN_FIXTURE_GOLDEN/data"; touch "$RULEGEN_FIXTURE_GOLDEN/data"; exit 1"#,
    );
    ws.run(3, &["--flaky_test_attempts=2"]);
    assert_eq!(
        ["up", "test", "down"].map({
            let log = log(&ws);
            move |word| log.matches(word).count()
        }),
        [8; 3]
    );
}

#[test]
fn a_failed_set_up_is_an_error_of_its_tests_and_is_not_tried_again() {
    for cache in ["cache = True", ""] {
        let ws = with_fixture(cache, "[ \"$1\" = --dtype=f32 ] || { echo no such dtype; exit 1; }", "");
        let results = ws.run(3, &["-j1"]);
        results.has("b__dtype__f 16__target_backends__cpu", "error", "the fixture //:golden failed");
        assert_eq!(
            ws.read(results.test("b__dtype__f 16__target_backends__cpu")["log"].as_str().unwrap()),
            "no such dtype\n"
        );
        let log = log(&ws);
        assert_eq!(
            [log.matches("up f 16").count(), log.matches("test f 16").count(), results.count("passed")],
            [1, 0, 2]
        );
    }
}

#[test]
fn a_failed_teardown_is_an_error_of_the_last_user() {
    let ws = with_fixture("cache = True", "", "");
    std::fs::write(ws.mark("break-down"), "").unwrap();
    let results = ws.run(3, &["-j1"]);
    results.has("a__dtype__f32__target_backends__cpu", "passed", "").has(
        "b__dtype__f32__target_backends__cpu",
        "error",
        "teardown",
    );
}

#[test]
fn an_interrupt_still_tears_down() {
    let ws = with_fixture("cache = True", "sleep 600 & mark server $!", "mark running; sleep 600");
    let run = ws.start(&["run", "-j1"]);
    ws.wait_for("running");
    signal(run.id(), Signal::INT);
    finish(run).is(8);
    assert_eq!(log(&ws), "up f 16, test f 16, down f 16");
    assert!(!is_alive(&ws.take("server")[0]));
}

#[test]
fn few_fixtures_are_alive_at_once() {
    let ws = Workspace::new();
    ws.script("up.sh", r#"mkdir "$MARKS/alive$1"; mark counts "$(find "$MARKS" -name 'alive*' | wc -l)""#);
    ws.script("down.sh", r#"rmdir "$MARKS/alive$1""#).script("t.sh", "").build(
        "",
        "fixture(name = 'big', src = 'up.sh', teardown = 'down.sh', params = ['n'], cache = True)
e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cpu', 'llvm'], params = {'a': range(3), 'n': range(12)}, fixtures = [':big'])",
    );
    ws.run(0, &["-j2"]);
    let counts: Vec<usize> = ws.take("counts").iter().map(|count| count.parse().unwrap()).collect();
    assert!(counts.len() == 12 && counts.iter().all(|alive| *alive <= 3), "{counts:?}");
}

#[test]
fn fixtures_use_fixtures_set_variables_and_keep_a_server_until_their_teardown() {
    let ws = Workspace::new();
    ws.file("lib/name.py", "NAME = 'model'");
    ws.file("lib/model.py", "import os, sys, name\nopen(os.environ['RULEGEN_FIXTURE_OUT'] + '/weights', 'w').write(name.NAME + ' '.join(sys.argv[1:]))");
    ws.script("lib/drop.sh", r#"! kill -0 "$(cat "$MARKS/server")" 2>/dev/null; mark log model-down"#);
    ws.file("lib/BUILD", "load('@rulegen//rules:defs.bzl', 'fixture')\npy_library(name = 'name', srcs = ['name.py'])\nfixture(name = 'the-model', src = 'model.py', teardown = 'drop.sh', deps = [':name'], params = ['backend', 'src'], cache = True)");
    ws.script("serve.sh", r#"setsid bash -c 'while echo chatter; do sleep 0.01; done' & mark server $!; echo "SERVER=$!" >>"$RULEGEN_FIXTURE_ENV"; [ -e "$RULEGEN_FIXTURE_THE_MODEL/weights" ]"#);
    ws.script("stop.sh", "kill -0 $SERVER; mark log server-down");
    ws.script("t.sh", r#"sleep 0.1; kill -0 $SERVER; mark log "$(cat "$RULEGEN_FIXTURE_THE_MODEL/weights")""#).build(
        "",
        "fixture(name = 'server', src = 'serve.sh', teardown = 'stop.sh', fixtures = ['//lib:the-model'], cache = True)
e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cpu'], params = {'n': [1, 2]}, fixtures = [':server'])",
    );
    ws.run(0, &[]);
    let test = "model--backend=cpu --src=t.sh";
    assert_eq!(ws.take("log"), [test, test, "server-down", "model-down"]);
    assert!(!is_alive(&ws.take("server")[0]));
}

#[test]
fn a_fixture_can_need_a_device_and_its_server_keeps_it() {
    let mut ws = Workspace::with_gpus(1);
    ws.script("make.sh", "[ $CUDA_VISIBLE_DEVICES = 0 ]; hold gpu")
        .script("blind.sh", "[ -z \"$CUDA_VISIBLE_DEVICES\" ]");
    ws.script("serve.sh", "mkdir \"$MARKS/held-server\"; sleep 600 &")
        .script("stop.sh", "rmdir \"$MARKS/held-server\"");
    ws.script("client.sh", "[ $RULEGEN_DEVICES = gpu0 ]; hold gpu").script("other.sh", "hold server; hold gpu").build(
        "",
        "fixture(name = 'made', src = 'make.sh', driver = 'cuda')
fixture(name = 'blind', src = 'blind.sh')
fixture(name = 'server', src = 'serve.sh', teardown = 'stop.sh', devices = 1, params = ['backend'], cache = True)
e2e_test_suite(name = 'c', srcs = ['client.sh'], backends = ['cuda'], params = {'n': range(3)}, fixtures = [':server'])
e2e_test_suite(name = 'o', srcs = ['other.sh'], backends = ['cuda'], params = {'n': range(3)}, fixtures = [':made', ':blind'])
e2e_test_suite(name = 'cpu', srcs = ['blind.sh'], backends = ['cpu'], fixtures = [':made'])",
    );
    assert_eq!(ws.run(0, &["-j4"]).count("passed"), 7);
    ws.emit("ninja", &[]).ninja(&["-j8"]).is(0);
    ws.devices(serde_json::json!([]));
    ws.run(4, &[]).has("__cpu", "skipped", "needs 1 cuda device");
}

#[test]
fn a_server_goes_where_its_tests_can_and_lends_its_device_to_other_set_ups() {
    let mut ws = Workspace::new();
    let gpu = |at: u32, arch| serde_json::json!({"name": format!("g{at}"), "drivers": {"cuda": at.to_string()}, "arch": arch});
    ws.devices([gpu(0, "sm_90"), gpu(1, "sm_70")].into_iter().collect());
    ws.script("srv.sh", "sleep 600 &").script("t.sh", "[ -n \"$CUDA_VISIBLE_DEVICES\" ]").build("", "
fixture(name = 'own', src = 'srv.sh', driver = 'cuda')
e2e_test_suite(name = 'old', srcs = ['t.sh'], backends = ['cuda'], fixtures = [':own'], exclude = [{'arch': 'sm_90'}])
fixture(name = 'srv', src = 'srv.sh', driver = 'cuda', cache = True, params = ['x'])
fixture(name = 'ref', src = 't.sh', driver = 'cuda', cache = True, params = ['y'])
e2e_test_suite(name = 'm', srcs = ['t.sh'], backends = ['cuda'], fixtures = [':srv', ':ref'], params = {'x': [1, 2, 3], 'y': [1, 2]})");
    assert_eq!(ws.run(0, &["-j4"]).count("passed"), 7);
    assert_eq!(ws.run(0, &["//:m", "--device-limit=1"]).count("passed"), 6);
}

#[test]
fn the_order_of_the_list_does_not_decide_how_many_are_alive() {
    let ws = Workspace::new();
    ws.script("t.sh", "")
        .script("up.sh", "mkdir \"$MARKS/alive\"")
        .script("down.sh", "rmdir \"$MARKS/alive\"");
    ws.build("", "fixture(name = 'x', src = 't.sh', cache = True, params = ['x'])
fixture(name = 'y', src = 'up.sh', teardown = 'down.sh', cache = True, params = ['y'])
e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cpu'], fixtures = [':x', ':y'], params = {'x': [1, 2], 'y': range(9)})");
    assert_eq!(ws.run(0, &["-j1"]).count("passed"), 18);
}
