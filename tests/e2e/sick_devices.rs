//! A device that fails its health check gets no more tests.

use serde_json::json;

use crate::workspace::Workspace;

/// Ten tests on two NPUs. The first to get `npu1` makes it sick.
fn npus(health: &str) -> Workspace {
    let ws = Workspace::new();
    let npu = |at: usize| json!({"name": format!("npu{at}"), "drivers": {"npu": at.to_string()}});
    ws.script("tools/npus.sh", &format!("echo '{}'", json!({"devices": [npu(0), npu(1)]})))
        .script("tools/ok.sh", health);
    ws.file(
        "WORKSPACE",
        "backend(name = 'fast', driver = 'npu')
driver(name = 'npu', probe = ['tools/npus.sh'], select_env = 'NPUS', health = ['tools/ok.sh'])",
    );
    ws.script("t.sh", "mark on$NPUS $TEST_TARGET; await on1; [ $NPUS = 0 ]");
    ws.build(
        "",
        "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['fast'], params = {'n': range(10)})",
    );
    ws
}

/// Field report 9.
#[test]
fn a_sick_device_is_retired_and_named_with_its_test() {
    let ws = npus("mark checked $NPUS; echo 'Xid 79'; [ $NPUS = 0 ]");
    let results = ws.run(3, &[]);
    let culprits = ws.take("on1");
    assert_eq!((culprits.len(), results.count("passed"), ws.take("checked")), (1, 9, vec!["1".to_owned()]));
    let retired = json!([{"device": "npu1", "after": culprits[0], "reason": "its health check exited with code 1: Xid 79"}]);
    assert_eq!(results.0["retired"], retired);

    ws.emit("ninja", &[]).ninja(&["-j10"]).fails().says("RETIRED npu1");
    assert_eq!((ws.take("on1").len(), ws.results_of("ninja").count("passed")), (1, 9));
}

#[test]
fn a_health_check_that_hangs_is_cut_off_and_with_no_device_left_the_machine_is_at_fault() {
    let mut ws = npus("sleep 600");
    ws.env.extend([("NPUS", "1".to_owned()), ("RULEGEN_PROBE_TIMEOUT", "3".to_owned())]);
    let results = ws.run(36, &[]);
    assert_eq!((results.count("failed"), results.count("error")), (1, 9));
    assert_eq!(results.0["retired"][0]["reason"], "its health check timed out");
}

#[test]
fn a_healthy_device_stays_after_a_failure() {
    let mut ws = npus("mark checked");
    ws.env.insert("NPUS", "1".into());
    assert_eq!((ws.run(3, &[]).count("failed"), ws.take("checked").len()), (10, 10));
}

#[test]
fn a_cuda_device_must_take_a_write() {
    let mut ws = Workspace::new();
    ws.stand_in("libcuda.c", "libcuda.so.1", &["-DMODE=TWO"]);
    ws.script("t.sh", "mark sick; exit 1")
        .file("BUILD", "sh_test(name = 't', srcs = ['t.sh'], backend = 'cuda:1')");
    let results = ws.run(3, &[]);
    let retired = results.0["retired"].as_array().unwrap();
    assert_eq!((retired.len(), &retired[0]["device"]), (1, &json!("nvidia-3b:00.0")));
    assert!(retired[0]["reason"].as_str().unwrap().contains("cuDevicePrimaryCtxRetain returned 214"));
}

#[test]
fn a_promised_device_must_still_be_there_at_the_end() {
    let ws = npus("[ $NPUS = 0 ]");
    ws.run(0, &["--flaky_test_attempts=2", "--require=npu"]);
    ws.run(36, &["--flaky_test_attempts=2", "--require=npu=2"]);
}

#[test]
fn a_shared_device_is_checked_only_once_it_is_empty() {
    let ws = Workspace::with_gpus(1);
    ws.file("WORKSPACE", "driver(name = 'cuda', health = ['ok.sh'])")
        .script("ok.sh", "mark checked; [ -e \"$MARKS/left\" ]");
    ws.script("a.sh", "await there; mark failed; exit 1")
        .script("b.sh", "mark there; await failed; sleep 0.3; mark left");
    ws.file("BUILD", "[sh_test(name = s[0], srcs = [s], backend = 'cuda') for s in ['a.sh', 'b.sh']]");
    assert_eq!(ws.run(3, &["--tests-per-device=2"]).0["retired"], json!([]));
    assert_eq!(ws.take("checked").len(), 1);
    std::fs::remove_file(ws.root.join("ok.sh")).unwrap();
    ws.rulegen(&["run"]).is(36).says("health check");
}
