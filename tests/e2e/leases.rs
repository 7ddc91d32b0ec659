//! Devices are never double-booked between processes.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::workspace::{Bazel, Workspace, finish, signal};

/// Another workspace on the same machine, with the same devices, leases and marks.
fn neighbour_of(ws: &Workspace) -> Workspace {
    let mut other = Workspace::empty("other");
    other.env = ws.env.clone();
    other.file("WORKSPACE", "");
    other
}

fn contenders(ws: &Workspace) {
    ws.script("t.sh", "mark ran; for gpu in ${RULEGEN_DEVICES//,/ }; do mkdir \"$MARKS/$gpu\"; done; sleep 0.03; for gpu in ${RULEGEN_DEVICES//,/ }; do rmdir \"$MARKS/$gpu\"; done");
    ws.build("", "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cuda', 'cuda:1'], params = {'n': range(8)})");
}

#[test]
fn runs_ninja_and_ctest_at_once_never_share_a_device() {
    let ws = Workspace::with_gpus(3);
    let other = neighbour_of(&ws);
    [&ws, &other].into_iter().for_each(contenders);
    other.emit("ninja", &[]).emit("ctest", &[]);
    let all = [
        ws.start(&["run", "-j4"]),
        ws.start(&["run", "-j4"]),
        other.command("ninja", &["-C", "rulegen-out/ninja", "-j64"]).spawn().unwrap(),
        other.command("ctest", &["--test-dir", "rulegen-out/ctest", "-j16"]).spawn().unwrap(),
    ];
    for run in all {
        finish(run).is(0);
    }
    assert_eq!(ws.take("ran").len(), 64);
}

/// Starts a run whose test keeps the only device until the mark "enough" is there.
fn occupy(ws: &Workspace) -> std::process::Child {
    ws.script("t.sh", "mark occupied; for _ in 1 2 3 4; do (await enough) && break; done; mark left");
    ws.file("BUILD", "sh_test(name = 'holder', srcs = ['t.sh'], backend = 'cuda')");
    let run = ws.start(&["run"]);
    ws.wait_for("occupied");
    run
}

#[test]
fn a_wait_names_the_holder_holds_no_slot_and_is_not_the_tests_time() {
    let ws = Workspace::with_gpus(1);
    let (holder, other) = (occupy(&ws), neighbour_of(&ws));
    other.script("gpu.sh", "[ -e \"$MARKS/left\" ]").script("cpu.sh", "mark cpu");
    other.file("BUILD", "sh_test(name = 'gpu', srcs = ['gpu.sh'], backend = 'cuda', timeout = 2)\nsh_test(name = 'cpu', srcs = ['cpu.sh'])");
    let mut waiter = other.start(&["run", "-j1"]);
    let mut lines = BufReader::new(waiter.stdout.take().unwrap()).lines().map(Result::unwrap);
    let notice = lines.find(|line| line.contains("WAIT")).unwrap();
    assert!(
        notice.contains(&format!("//:gpu waits for gpu0, held by //:holder (pid {} of", holder.id())),
        "{notice}"
    );
    ws.wait_for("cpu");
    std::thread::sleep(std::time::Duration::from_secs(2));
    std::fs::write(ws.mark("enough"), "").unwrap();
    finish(holder).is(0);
    finish(waiter).is(0);
}

#[test]
fn a_busy_run_does_not_starve_a_two_device_test_of_another() {
    let ws = Workspace::with_gpus(2);
    ws.script("t.sh", "mark started; [ -e \"$MARKS/both\" ] || { mark before; sleep 0.1; }");
    ws.file("BUILD", "sh_test(name = 'one', srcs = ['t.sh'], backend = 'cuda')");
    let other = neighbour_of(&ws);
    other
        .script("t.sh", "mark both")
        .file("BUILD", "sh_test(name = 'two', srcs = ['t.sh'], backend = 'cuda:1')");
    let busy = ws.start(&["run", "--runs_per_test=300"]);
    ws.wait_for("started");
    other.run(0, &[]);
    finish(busy).is(0);
    assert!(ws.take("before").len() < 290);
}

#[test]
fn lease_files_are_open_to_every_user_and_never_followed() {
    let ws = Workspace::with_gpus(1);
    ws.script("t.sh", "")
        .file("BUILD", "sh_test(name = 't', srcs = ['t.sh'], backend = 'cuda')")
        .file("precious", "precious");
    ws.run(0, &[]);
    let lease = ws.outside("leases/rulegen-device-gpu0.lease");
    assert_eq!(lease.metadata().unwrap().permissions().mode() & 0o777, 0o666);
    for link in [std::os::unix::fs::symlink, std::fs::hard_link] {
        std::fs::remove_file(&lease).unwrap();
        link(ws.root.join("precious"), lease.clone()).unwrap();
        ws.rulegen(&["run"]).is(36).says("cannot use the lease file");
        assert_eq!(ws.read("precious"), "precious");
    }
}

#[test]
#[ignore = "needs Bazel"]
fn bazel_takes_its_turn_too() {
    let ws = Workspace::with_gpus(2);
    let other = neighbour_of(&ws);
    [&ws, &other].into_iter().for_each(contenders);
    other.emit("build", &[]);
    let bazel = Bazel(&other, "rulegen-out/build");
    let tests = bazel
        .command(&[
            "test",
            "//...",
            "--test_env=MARKS",
            "--jobs=8",
            "--local_test_jobs=8",
            "--test_output=errors",
        ])
        .spawn()
        .unwrap();
    ws.wait_for("ran");
    ws.run(0, &["--runs_per_test=3"]);
    finish(tests).is(0).says("16 tests pass");
}

#[test]
fn a_run_that_knows_a_card_by_its_address_meets_one_that_probes() {
    let mut ws = Workspace::new();
    ws.stand_in("libcuda.c", "libcuda.so.1", &["-DMODE=TWO"]);
    ws.env.insert("CUDA_VISIBLE_DEVICES", "0".into());
    let mut other = neighbour_of(&ws);
    other.devices(serde_json::json!([{"name": "mine", "drivers": {"cuda": "0"}, "pci": "00000000:3A:00.0"}]));
    let start = |ws: &Workspace| {
        ws.script("t.sh", "hold card")
            .file("BUILD", "sh_test(name = 't', srcs = ['t.sh'], backend = 'cuda')");
        ws.start(&["run", "--runs_per_test=10"])
    };
    for run in [start(&ws), start(&other)] {
        finish(run).is(0);
    }
}

#[test]
fn a_waiter_that_has_been_suspended_keeps_nobody_from_a_free_device() {
    let ws = Workspace::with_gpus(1);
    let (holder, other) = (occupy(&ws), neighbour_of(&ws));
    other.script("t.sh", "").file("BUILD", "sh_test(name = 't', srcs = ['t.sh'], backend = 'cuda')");
    let mut waiter = other.start(&["run"]);
    BufReader::new(waiter.stdout.take().unwrap())
        .lines()
        .find(|line| line.as_ref().unwrap().contains("WAIT"));
    signal(waiter.id(), Signal::STOP);
    std::fs::write(ws.mark("enough"), "").unwrap();
    finish(holder).is(0);
    other.run(0, &[]);
    signal(waiter.id(), Signal::CONT);
    finish(waiter).is(0);
}
