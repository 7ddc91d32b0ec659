//! Tests that share a machine: temporary folders, ports, cores, memory, logs and devices.

use rustix::process::Signal;
use serde_json::json;

use crate::remote::{REMOTE, cluster};
use crate::workspace::{Workspace, finish, signal};

const PRIVATE: &str = r#"
import os, socket, tempfile, time
assert os.listdir(tempfile.gettempdir()) == []
open(tempfile.gettempdir() + "/out.txt", "w")
socket.socket(socket.AF_UNIX).bind(os.path.realpath(os.environ["TEST_TMPDIR"]) + "/" + "s" * 60)
with socket.socket() as server:
    server.bind(("", int(os.environ["MASTER_PORT"])))
    server.listen()
    # The side that closes first is left in TIME_WAIT.
    with socket.create_connection(("127.0.0.1", server.getsockname()[1])):
        server.accept()[0].close()
        time.sleep(0.1)
print(tempfile.gettempdir(), file=open(os.environ["MARKS"] + "/tmp", "a"))
"#;

fn private_workspace() -> Workspace {
    let mut ws = Workspace::empty(&"long name ".repeat(12));
    ws.file("WORKSPACE", "").file("t.py", PRIVATE).build(
        "",
        "e2e_test_suite(name = 's', srcs = ['t.py'], backends = ['cpu'], params = {'i': list(range(6))})",
    );
    ws.env.insert("TMPDIR", ws.root.display().to_string());
    ws
}

fn are_gone(folders: Vec<String>) -> bool {
    !folders.is_empty() && folders.iter().all(|folder| !std::fs::exists(folder).unwrap())
}

#[test]
fn each_test_has_a_short_private_temporary_folder_and_a_free_port() {
    let ws = private_workspace();
    let other = ws.start(&["run", "-j3"]);
    ws.run(0, &["-j3"]);
    finish(other).is(0);
    ws.emit("ninja", &[]).ninja(&["-j3"]).is(0);
    assert!(are_gone(ws.take("tmp")));
}

#[test]
#[ignore = "needs the cluster"]
fn so_has_a_remote_test_and_its_log_is_limited_too() {
    let (ws, _turn) = (private_workspace(), cluster());
    ws.run(0, &[REMOTE, "--test_env=MARKS"]);
    assert!(are_gone(ws.take("tmp")));
    ws.file("t.py", "import time\nwhile True: print('x' * 999); time.sleep(0.001)");
    let results = ws.run(3, &[REMOTE, "--max-log-size=10KiB", "--filter=i__0"]);
    let log = results.has("cpu", "error", "--max-log-size").test("cpu")["log"].as_str().unwrap();
    assert_eq!(ws.read(log).len(), 10 << 10);
}

#[test]
fn a_tests_own_variables_win_and_a_fixtures_temporary_folder_lasts_as_long_as_it_does() {
    let mut ws = Workspace::new();
    ws.script("up.sh", r#"echo "KEPT=$(mktemp)" >"$RULEGEN_FIXTURE_ENV""#).script("t.sh", r#"[ -e "$KEPT" ]; mark kept "$KEPT"; mark seen "$TEST_TARGET ${OMP_NUM_THREADS} ${1:+$MASTER_PORT $TMPDIR}""#);
    ws.build("", "fixture(name = 'f', src = 'up.sh', cache = True)\n[sh_test(name = n, srcs = ['t.sh'], fixtures = [':f'], **more) for n, more in [('a', {}), ('b', {'tags': ['cpu:3']}), ('c', {'tags': ['resources:cpu:1.5']}),\
        ('d', {'tags': ['cpu:3'], 'args': ['x'], 'env': {'OMP_NUM_THREADS': '5', 'MASTER_PORT': '7', 'TMPDIR': '/own'}})]]");
    ws.env.insert("OMP_NUM_THREADS", "64".into());
    ws.run(0, &["-j1"]);
    assert_eq!(ws.take("seen"), ["//:b 3 ", "//:d 5 7 /own", "//:c 2 ", "//:a 64 "]);
    assert!(are_gone(ws.take("kept")));
}

#[test]
fn tests_that_together_need_more_cores_or_memory_than_there_is_take_turns() {
    let ws = Workspace::new();
    ws.script("alone.sh", "hold all").script("pair.sh", "mark $1; await a; await b");
    for tag in ["resources:memory:999999999", "resources:cpu:9999"] {
        ws.file(
            "BUILD",
            format!("[sh_test(name = n, srcs = ['alone.sh'], tags = ['{tag}']) for n in 'abcd'.elems()]"),
        );
        ws.run(0, &["-j4"]);
        ws.emit("ninja", &[]).ninja(&["-j4"]).is(0);
        ws.emit("ctest", &[]).ctest(&["-j4"]).is(0);
    }
    ws.file("BUILD", "[sh_test(name = n, srcs = ['pair.sh'], args = [n], tags = ['resources:memory:10']) for n in 'ab'.elems()]");
    ws.run(0, &["-j2"]);
    ws.take("a");
    ws.take("b");
    ws.emit("ninja", &[]).ninja(&["-j2"]).is(0);
    ws.file("BUILD", "sh_test(name = 't', srcs = ['pair.sh'], tags = ['resources:memory:4G'])")
        .rulegen(&["run"])
        .is(1)
        .says("no unit");
}

#[test]
fn a_test_is_stopped_at_the_log_limit() {
    let ws = Workspace::new();
    ws.script("t.sh", "eval \"$1\"");
    ws.build("", "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cpu'], auto_args = False, args = ['$(PARAM code)'], known_failing = [{'code': 'endless'}],\
        params = {'code': {'endless': 'yes', 'deaf': 'trap \"\" TERM; yes', 'exact': 'head -c 1048576 /dev/zero', 'over': 'head -c 1048577 /dev/zero'}})");
    let results = ws.run(3, &["--max-log-size=1MiB", "--test_output=summary"]);
    for (code, status) in [("endless", "error"), ("deaf", "error"), ("over", "error"), ("exact", "passed")] {
        let name = format!("{code}__target_backends__cpu");
        results.has(&name, status, if status == "error" { "more than 1MiB" } else { "" });
        assert_eq!(ws.read(results.test(&name)["log"].as_str().unwrap()).len(), 1 << 20);
    }
}

#[test]
fn a_genrule_with_device_tags_is_leased_and_pinned() {
    let mut ws = Workspace::with_gpus(1);
    ws.script("gpu.sh", "hold gpu; echo mask=$CUDA_VISIBLE_DEVICES")
        .script("uses.sh", "[ $(cat copy) = mask=0 ]")
        .script("plain.sh", "");
    ws.file("BUILD", "genrule(name = 'g', outs = ['o'], tools = ['gpu.sh'], tags = ['requires-gpu-nvidia'], cmd = './gpu.sh >$@')\n\
        genrule(name = 'h', srcs = ['o'], outs = ['copy'], cmd = 'cp $< $@')\nsh_test(name = 'uses', srcs = ['uses.sh'], data = ['copy'])\n\
        sh_test(name = 'plain', srcs = ['plain.sh'])\n[sh_test(name = n, srcs = ['gpu.sh'], backend = 'cuda') for n in 'abc'.elems()]");
    assert_eq!(ws.run(0, &["-j4"]).0["helpers"][0]["devices"], json!(["gpu0"]));
    ws.emit("ninja", &[]).ninja(&["-j4"]).is(0);
    ws.rulegen(&["bundle", "--out=../bundle", "//:uses"]).is(0);

    ws.devices(json!([]));
    ws.run(0, &[]).has(":uses", "skipped", "its genrule needs 1 GPU");
    ws.ninja(&[]).is(0);
    ws.results_of("ninja").has(":uses", "skipped", "its genrule needs 1 GPU");
    ws.rulegen(&["bundle", "--out=../other", "//:uses"]).is(36).says("//:g cannot run here");
    ws.tool("../bundle/run", &[]).is(0);
}

#[test]
fn two_inventories_that_name_one_device_differently_share_its_lease() {
    let uuid = "4e0075197c6b69897bba198bf4f23cb5";
    for pair in [
        [
            json!({"name": "gpu0", "drivers": {"cuda": "0"}}),
            json!({"name": "h100", "drivers": {"cuda": "0"}, "pci": "3b:00.0"}),
        ],
        [
            json!({"name": "a", "drivers": {"cuda": "1"}, "uuid": uuid}),
            json!({"name": "b", "drivers": {"cuda": format!("GPU-{uuid}")}}),
        ],
    ] {
        let ws = Workspace::new();
        ws.script("t.sh", "hold gpu").file(
            "BUILD",
            "[sh_test(name = 't%d' % at, srcs = ['t.sh'], backend = 'cuda') for at in range(8)]",
        );
        let runs = pair.map(|device| {
            let file = format!("{}.json", device["name"].as_str().unwrap());
            ws.file(&file, json!({"devices": [device]}).to_string()).start(&["run", "--devices", &file])
        });
        for run in runs {
            finish(run).is(0);
        }
    }
}

#[test]
fn a_stopped_run_keeps_a_device_only_while_its_test_runs() {
    for first_code in [0, 1] {
        let ws = Workspace::with_gpus(1);
        ws.script(
            "first.sh",
            &format!("mkdir $MARKS/gpu; mark started; await go; rmdir $MARKS/gpu; exit {first_code}"),
        );
        ws.script("second.sh", "mkdir $MARKS/gpu; mark second; await resumed; sleep 0.3; rmdir $MARKS/gpu")
            .script("later.sh", "mkdir $MARKS/gpu; rmdir $MARKS/gpu");
        ws.file("BUILD", "[sh_test(name = s[:-3], srcs = [s], backend = 'cuda') for s in glob(['*.sh'])]");
        let first = ws.start(&["run", "//:first", "//:later"]);
        ws.wait_for("started");
        signal(first.id(), Signal::STOP);
        let second = ws.start(&["run", "//:second"]);
        std::fs::write(ws.mark("go"), "").unwrap();
        ws.wait_for("second");
        // It still believes that it has the device.
        signal(first.id(), Signal::CONT);
        std::fs::write(ws.mark("resumed"), "").unwrap();
        finish(second).is(0);
        finish(first).is(3 * first_code).says(&format!("{} passed", 2 - first_code));
    }
}
