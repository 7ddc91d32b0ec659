//! `rulegen audit` and `rulegen explain`, which run nothing.

use crate::workspace::{LOAD, Workspace};

fn workspace() -> Workspace {
    let ws = Workspace::with_gpus(1);
    ws.file(
        "ci/one.json",
        r#"{"devices": [{"name": "a100", "drivers": {"cuda": "0"}, "arch": "sm_80", "vendor": "nvidia"}]}"#,
    );
    ws.file("WORKSPACE", "lane(name = 'cpu', tag_filters = ['-slow'])\nlane(name = 'one', devices = 'ci/one.json', tag_filters = ['-slow'])");
    ws.script("p/a.sh", "mark ran \"$*\"; echo done").script("p/b.sh", "");
    ws
}

/// Field report 3.
#[test]
fn an_audit_lists_what_no_lane_tests_and_what_matches_nothing() {
    let mut ws = workspace();
    ws.build("p", "e2e_test_suite(name = 's', srcs = ['a.sh'], backends = ['cpu', 'cuda', 'hip'], exclude = ['hip'], checks = [check.output('done', when = {'arch': 'sm_80'})])");
    // Neither this machine's devices nor its masks count.
    ws.env.insert("CUDA_VISIBLE_DEVICES", String::new());
    ws.rulegen(&["audit"]).is(0).says("3 tests against 2 lanes: 0 findings");

    ws.build(
        "p",
        "e2e_test_suite(name = 's', backends_to_srcs = {'cpu': ['a.sh', 'b.sh'], 'cuda': ['a.sh']}, \
         checks = [check.output('x', when = {'category': 'instinct'}), check.output('y')], include = [{'name': '.'}, {'name': 'gone'}], \
         exclude = [{'backend': 'cuda', 'src': 'b.sh'}], known_failing = [{'name': 'old'}])\n\
         sh_test(name = 'two', srcs = ['a.sh'], tags = ['driver=cuda'], devices = 2)\nsh_test(name = 'slow', srcs = ['a.sh'], tags = ['slow'])\n\
         sh_test(name = 'by_hand', srcs = ['a.sh'], tags = ['manual', 'driver=hip'])",
    );
    ws.file("rulegen-expectations.toml", "[[known_failing]]\ntest = '//p:removed'\n[[exclude]]\ntest = '//nowhere:t'\n[[exclude]]\nsuite = '//p:s'\nname = 'zzz'");
    let output = ws
        .rulegen(&["audit"])
        .is(1)
        .says("9 findings")
        .says("Tests that no lane can run (2)")
        .lacks("by_hand");
    let output = output
        .says("//p:two: cpu: needs 2 cuda devices, found 0; one: needs 2 cuda devices, found 1")
        .says("//p:slow: cpu, one: its tag filters");
    let output = output
        .says("Checks that no lane applies (1)")
        .says("instinct")
        .says("Entries that match nothing (6)");
    let output = output
        .says("include of //p:s: {\"name\": \"gone\"}")
        .says("\"src\": \"b.sh\"")
        .says("known_failing of //p:s");
    output
        .says("there is no test //p:removed")
        .says("there is no test //nowhere:t")
        .says("rulegen-expectations.toml:5");
    assert!(ws.take("ran").is_empty());
}

#[test]
fn an_explanation_has_the_calls_the_needs_the_entries_and_a_command_that_works() {
    let mut ws = workspace();
    ws.file("p/m.bzl", format!("{LOAD}def ops():\n    e2e_test_suite(name = 's', srcs = ['a.sh'], params = {{'k': ['x y']}}, requires = {{'arch': '>=sm_80'}}, \
                                known_failing = [{{'arch': 'sm_90', 'reason': 'bug 7'}}], exclude = ['cpu'], args = ['$(DEVICE)'])"));
    ws.file("p/BUILD", "load(':m.bzl', 'ops')\n\nops()").file("WORKSPACE", "default_backends(['cpu'])");
    ws.env.insert(
        "PATH",
        format!(
            "{}:{}",
            std::path::Path::new(crate::workspace::RULEGEN).parent().unwrap().display(),
            ws.env["PATH"]
        ),
    );
    let label = "//p:s__a__k__x y__target_backends__cuda";
    let output = ws
        .rulegen(&["explain", label])
        .is(0)
        .says("p/m.bzl:3")
        .says("p/BUILD:3")
        .says("1 cuda device")
        .says("gpu0: will do");
    let output = output
        .says("it can run on gpu0")
        .says("bug 7\"}, which applies to no device here")
        .lacks("exclude of");
    assert!(ws.take("ran").is_empty());
    ws.tool("bash", &["-c", &format!("cd / && {}", output.stdout.lines().last().unwrap())])
        .is(0)
        .says("1 passed");
    assert_eq!(ws.take("ran"), ["--target_backends=cuda --k=x y 0"]);

    ws.devices(serde_json::json!([{"name": "old", "drivers": {"cuda": "0"}, "arch": "sm_70"}]));
    ws.rulegen(&["explain", label]).is(0).says("it is skipped").says("sm_70");
    ws.rulegen(&["explain", &label.replace("cuda", "cpu")])
        .is(0)
        .says("exclude of //p:s")
        .says("--run-excluded");
    ws.rulegen(&["explain", "//p:s"]).is(0).says("test_suite").says("__cpu");
    ws.rulegen(&["explain", "//p:z"]).is(1).says("did you mean \"s\"");
}
