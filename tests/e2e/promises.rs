//! `--require`, `--backend` and lanes.

use serde_json::json;

use crate::workspace::Workspace;

fn suite(gpus: usize, on_cuda: &str) -> Workspace {
    let ws = Workspace::with_gpus(gpus);
    ws.script("t.sh", &format!("if [ $RULEGEN_BACKEND = cuda ]; then {on_cuda}; fi"));
    ws.build("", "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cpu', 'cuda'])");
    ws
}

/// Field report 1.
#[test]
fn an_absent_device_is_a_skip_unless_it_was_promised() {
    let ws = suite(0, "true");
    ws.run(0, &[]).has("cpu", "passed", "").has("cuda", "skipped", "needs 1 cuda device, found 0");
    ws.run(4, &["--test_tag_filters=driver=cuda"]);
    ws.rulegen(&["run", "--require", "cuda"]).is(36).says("cuda is required: needs 1 cuda device, found 0");
    ws.rulegen(&["run", "--backend", "cpu,cuda"]).is(36).says("backend cuda");
    assert_eq!(ws.run(0, &["--backend", "cpu"]).tests().len(), 1);
}

/// Field report 1.
#[test]
fn a_promised_device_must_get_a_real_verdict() {
    let gtest = r#"echo '<testsuites><testcase result="skipped"/></testsuites>' >"$XML_OUTPUT_FILE""#;
    for (on_cuda, code) in [("true", 0), ("exit 1", 3), ("exit 77", 36), (gtest, 36)] {
        suite(1, on_cuda).run(code, &["--require=cuda"]);
    }
    let ws = suite(1, "true");
    ws.rulegen(&["run", "--require=cuda=2"]).is(36).says("needs 2 cuda devices, found 1");
    ws.rulegen(&["run", "--require=cuda", "--test_tag_filters=-driver=cuda"])
        .is(36)
        .says("no test got a verdict");
    ws.file("skips.py", "import pytest\ndef test_a():\n    pytest.skip('cannot start CUDA')");
    ws.build("", "e2e_test_suite(name = 's', srcs = ['skips.py'], backends = ['cuda'], runner = 'pytest')");
    ws.run(36, &["--require=cuda"]);
}

#[test]
fn requiring_vulkan_means_hardware_unless_it_says_software() {
    let mut ws = Workspace::new();
    ws.devices(json!([{"name": "lavapipe", "drivers": {"vulkan": "0"}, "software": true}]));
    ws.script("t.sh", "").build("", "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['vulkan'])");
    ws.rulegen(&["run", "--require=vulkan"]).is(36).says("software device");
    ws.run(0, &["--require=vulkan=software"]);
}

#[test]
fn a_lane_filters_and_promises() {
    let ws = suite(2, "true");
    let lane = |arch| {
        json!({"devices": [{"name": "x", "drivers": {"cuda": "0"}, "arch": arch, "memory": "8.2GiB"}]})
            .to_string()
    };
    ws.file("ci/a100.json", lane("sm_80")).file("ci/h100.json", lane("sm_90")).file(
        "WORKSPACE",
        "lane(name = 'a100', require = ['cuda=2'], devices = 'ci/a100.json', tag_filters = ['-driver=cpu'], min_passed = 1)
lane(name = 'h100', devices = 'ci/h100.json')
lane(name = 'many', min_passed = 3)",
    );
    assert_eq!(ws.run(0, &["--lane=a100"]).tests().len(), 1);
    ws.run(36, &["--lane=a100", "--device-limit=1"]);
    ws.rulegen(&["run", "--lane=h100"]).is(36).says("offers less than its lane: needs arch sm_90");
    ws.rulegen(&["run", "--lane=many"]).is(36).says("wants 3 tests to pass, and 2 did");
    ws.emit("plan", &[]).run(36, &["--plan=rulegen-out/plan", "--lane=h100"]);
}

#[test]
fn emitted_files_carry_the_promise_and_a_cached_pass_does_not_keep_it() {
    let mut ws = suite(1, "true");
    ws.emit("ninja", &["--require=cuda", "--cache"])
        .emit("ctest", &["--require=cuda"])
        .emit("plan", &["--require=cuda"]);
    ws.ninja(&[]).is(0);
    ws.ninja(&[]).fails().says("no test got a verdict");
    ws.ctest(&[]).is(0);
    ws.devices(json!([]));
    ws.ninja(&[]).fails().says("cuda is required");
    ws.ctest(&[]).fails().says("cuda is required");
    ws.run(36, &["--plan=rulegen-out/plan/plan.json"]);
}

#[test]
fn a_promise_is_not_kept_by_a_stand_in() {
    let mut ws = suite(0, "exit 77");
    let card = |name: &str, memory| json!({"name": name, "drivers": {"cuda": name, "vulkan": name}, "memory": memory});
    ws.devices(json!([card("a", "80GiB")]));
    ws.file("any/BUILD", "sh_test(name = 't', srcs = ['t.sh'], tags = ['requires-gpu'])")
        .script("any/t.sh", "");
    ws.run(36, &["--require=cuda"]);
    ws.file("one.json", json!({"devices": [card("x", "80GiB")]}).to_string());
    ws.file("two.json", json!({"devices": [card("x", "40GiB"), card("y", "80GiB")]}).to_string());
    ws.file(
        "WORKSPACE",
        "lane(name = 'one', devices = 'one.json')\nlane(name = 'two', devices = 'two.json')",
    );
    ws.run(0, &["--lane=one"]);
    ws.rulegen(&["run", "--lane=one", "//:s"]).is(36).says("no test got a verdict on any device of the lane");
    ws.rulegen(&["run", "--lane=two"]).is(36).says("needs 2 cuda devices, found 1");
}
