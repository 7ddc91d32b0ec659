//! However a test or a run ends, nothing of it keeps running.

use rustix::process::Signal;

use crate::workspace::{Results, Workspace, eventually, finish, is_alive, signal};

/// `first` leaves a helper that has escaped its process group. `second` needs the same device.
fn with_escaped_helper(ending: &str) -> Workspace {
    let ws = Workspace::with_gpus(1);
    ws.script(
        "first.sh",
        &format!(
            r#"setsid bash -c 'trap "" TERM; echo $$ >"$MARKS/helper"; exec sleep 600' >/dev/null 2>&1 </dev/null &
               until [ -s "$MARKS/helper" ]; do sleep 0.01; done
               mark worker $PPID
               {ending}"#
        ),
    );
    ws.script("second.sh", r#"[ ! -e "/proc/$(cat "$MARKS/helper")" ]"#);
    ws.build("", "e2e_test_suite(name = 's', srcs = ['first.sh', 'second.sh'], backends = ['cuda'])");
    ws
}

const SECOND: &str = "//:s__second__target_backends__cuda";

/// Field report 10.
#[test]
fn an_escaped_helper_is_gone_before_the_device_is_lent_again() {
    let mut stranger = Workspace::new().command("sleep", &["600"]).spawn().unwrap();
    assert_eq!(with_escaped_helper("exit 0").run(0, &[]).count("passed"), 2);
    with_escaped_helper("sleep 600").run(3, &["--test_timeout=3"]).has(SECOND, "passed", "");
    with_escaped_helper("kill -9 $PPID; sleep 600")
        .run(3, &[])
        .has("first__target_backends__cuda", "error", "worker")
        .has(SECOND, "passed", "");
    assert!(stranger.try_wait().unwrap().is_none());
    stranger.kill().unwrap();
    stranger.wait().unwrap();
}

#[test]
fn an_interrupt_cancels_the_run_and_still_writes_its_results() {
    for interrupt in [Signal::INT, Signal::TERM] {
        let ws = with_escaped_helper("sleep 600");
        let run = ws.start(&["run", "--results=results.json"]);
        ws.wait_for("worker");
        signal(run.id(), interrupt);
        finish(run).is(8).says("interrupted");
        assert!(!is_alive(&ws.take("helper")[0]));
        assert_eq!(Results::read(&ws.root.join("results.json")).count("cancelled"), 2);
    }
}

#[test]
fn a_killed_run_frees_its_device_once_its_test_is_gone() {
    let ws = with_escaped_helper("sleep 600");
    let run = ws.start(&["run"]);
    ws.wait_for("worker");
    signal(run.id(), Signal::KILL);
    ws.run(0, &[SECOND]);
    let worker = ws.take("worker").remove(0);
    eventually("the worker to exit", || !is_alive(&worker));
    finish(run);
}

#[test]
fn fail_fast_cancels_what_is_running_and_starts_no_more() {
    let ws = Workspace::new();
    ws.script("a.sh", "await running; exit 1")
        .script("b.sh", "mark running; sleep 600")
        .script("c.sh", "mark late");
    ws.file("BUILD", "[sh_test(name = src[0], srcs = [src]) for src in glob(['*.sh'])]");
    let results = ws.run(3, &["--fail-fast", "-j2"]);
    results.has(":a", "failed", "").has(":b", "cancelled", "--fail-fast").has(":c", "cancelled", "");
    assert!(ws.take("late").is_empty());
}

#[test]
fn a_closed_output_does_not_change_the_verdict() {
    let ws = Workspace::new();
    ws.script("t.sh", "await closed; echo output; exit 1")
        .file("BUILD", "sh_test(name = 't', srcs = ['t.sh'])");
    let mut run = ws.start(&["run"]);
    drop(run.stdout.take());
    std::fs::write(ws.mark("closed"), "").unwrap();
    finish(run).is(3).lacks("panicked");
}

#[test]
fn an_interrupt_during_a_probe_ends_that_too() {
    let ws = Workspace::new();
    ws.file("WORKSPACE", "driver(name = 'npu', probe = ['hang.sh'])")
        .script("hang.sh", "sleep 600 & mark child $!; wait");
    ws.script("t.sh", "").file("BUILD", "sh_test(name = 't', srcs = ['t.sh'], backend = 'npu')");
    let run = ws.start(&["run", "--results=results.json"]);
    ws.wait_for("child");
    signal(run.id(), Signal::TERM);
    finish(run).is(8);
    assert_eq!(Results::read(&ws.root.join("results.json")).count("cancelled"), 1);
    let child = ws.take("child").remove(0);
    eventually("the probe's child to end", || !is_alive(&child));
}
