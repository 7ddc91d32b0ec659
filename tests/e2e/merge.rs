//! `rulegen report`: several machines' results as one matrix.

use serde_json::json;

use crate::workspace::{Output, Results, Workspace};

/// Field report 3: one test needs two GPUs, and another always skips itself.
fn lanes() -> Workspace {
    let mut ws = Workspace::new();
    ws.file("WORKSPACE", "lane(name = 'cpu', tag_filters = ['-slow'])\nlane(name = 'gpu', require = ['cuda'], tag_filters = ['-slow'], min_passed = 4)");
    ws.script("p/a.sh", "[ ! -e $MARKS/break-$RULEGEN_BACKEND ]").script("p/b.sh", "").script("p/shy.sh", "exit 77").build(
        "p",
        "e2e_test_suite(name = 's', srcs = ['a.sh', 'b.sh', 'shy.sh'], backends = ['cpu', 'cuda', 'hip'], exclude = ['hip'])\n\
         sh_test(name = 'two', srcs = ['a.sh'], tags = ['driver=cuda'], devices = 2)\nsh_test(name = 'slow', srcs = ['a.sh'], tags = ['slow'])",
    );
    ws.env.insert("RULEGEN_REVISION", "r1".into());
    ws
}

fn run(ws: &mut Workspace, lane: &str, file: &str, more: &[&str]) -> Output {
    ws.devices(if lane == "gpu" { json!([{"name": "gpu0", "drivers": {"cuda": "0"}}]) } else { json!([]) });
    ws.rulegen(&[&["run", "--lane", lane, "--results", file], more].concat())
}

#[test]
fn a_merge_names_what_ran_nowhere_and_can_be_merged_again() {
    let mut ws = lanes();
    run(&mut ws, "cpu", "cpu.json", &[]).is(0);
    run(&mut ws, "gpu", "gpu.json", &[]).is(0);
    let output =
        ws.rulegen(&["report", "cpu.json", "gpu.json", "--results=all.json"]).is(0).says("Ran nowhere (4)");
    output
        .says("//p:two: needs 2 cuda")
        .says("shy__target_backends__cuda")
        .says("//p:slow: every run's filters")
        .lacks("__hip");
    let merged = Results::read(&ws.root.join("all.json"));
    merged.has("a__target_backends__cuda", "passed", "").has(":two", "skipped", "");
    assert_eq!(merged.0["runs"][1]["lane"], "gpu");
    ws.rulegen(&["report", "all.json", "--fail-if-never-run"]).is(3).says("4 tests ran nowhere");
}

#[test]
fn a_merge_fails_on_a_missing_lane_mixed_revisions_or_any_failure() {
    let mut ws = lanes();
    run(&mut ws, "cpu", "cpu.json", &[]).is(0);
    ws.rulegen(&["report", "cpu.json", "--junit=j.xml"]).is(3).says("the lane gpu are missing");
    assert!(ws.read("j.xml").contains("errors=\"1\""));
    ws.rulegen(&["report", "cpu.json", "--lane=cpu"]).is(0);
    ws.rulegen(&["report", "cpu.json", "absent.json"]).is(2).says("absent.json");
    ws.rulegen(&["report", "cpu.json", "--html", "cpu.json"]).is(2).says("would replace");

    std::fs::write(ws.mark("break-cpu"), "").unwrap();
    run(&mut ws, "gpu", "gpu.json", &[]).is(3);
    ws.rulegen(&["report", "cpu.json", "gpu.json"]).is(3).says("FAIL").says("a__target_backends__cpu");
    ws.take("break-cpu");
    // Its tests are all green or skipped, and its promise is broken.
    ws.devices(json!([]));
    ws.rulegen(&["run", "--lane=gpu", "--results=gpu.json"]).is(36);
    ws.rulegen(&["report", "cpu.json", "gpu.json"]).is(3).says("gpu: cuda is required");
    ws.env.insert("RULEGEN_REVISION", "r2".into());
    run(&mut ws, "gpu", "gpu.json", &[]).is(0);
    ws.rulegen(&["report", "cpu.json", "gpu.json"]).is(3).says("mixed revisions: r1 (cpu), r2 (gpu)");
}

#[test]
fn shards_must_be_complete_and_keep_their_lanes_promises_together() {
    let mut ws = lanes();
    let report = |ws: &Workspace, files: &[&str]| ws.rulegen(&[&["report", "--lane=gpu"], files].concat());
    run(&mut ws, "gpu", "1.json", &["--shard=1/2"]).is(0);
    report(&ws, &["1.json"]).is(3).says("lane gpu: the results of shard 2/2 are missing");
    run(&mut ws, "gpu", "2.json", &["--shard=2/2"]).is(0);
    report(&ws, &["1.json", "2.json"]).is(0).says("10 tests: 4 passed");
    run(&mut ws, "gpu", "other.json", &["--shard=2/2", "//p:s"]);
    report(&ws, &["1.json", "other.json"]).is(3).says("different selections");
    ws.file("WORKSPACE", ws.read("WORKSPACE").replace("= 4", "= 5"));
    run(&mut ws, "gpu", "1.json", &["--shard=1/2"]).is(0);
    report(&ws, &["1.json", "2.json"]).is(3).says("the lane wants 5 tests to pass, and 4 did");
}

#[test]
fn runs_under_ninja_and_ctest_are_reported_with_their_lane_and_shard() {
    let mut ws = lanes();
    ws.devices(json!([]));
    ws.emit("ninja", &["--lane=cpu", "--shard=1/2"]).ninja(&[]).is(0);
    ws.emit("ctest", &["--lane=cpu", "--shard=2/2"]).ctest(&[]).is(0);
    let output = ws
        .rulegen(&["report", "--lane=cpu", "rulegen-out/ninja", "rulegen-out/ctest/rulegen-run/results.json"])
        .is(0);
    output.says("cpu, shard 2/2  r1").says("10 tests: 2 passed");
}

#[test]
fn a_baseline_shows_what_newly_fails_passes_or_has_stopped_running() {
    let mut ws = lanes();
    std::fs::write(ws.mark("break-cpu"), "").unwrap();
    run(&mut ws, "gpu", "before.json", &[]).is(3);
    std::fs::rename(ws.mark("break-cpu"), ws.mark("break-cuda")).unwrap();
    run(&mut ws, "gpu", "now.json", &["--", "//p:s", "-//p:s__b__target_backends__cuda"]);
    let output =
        ws.rulegen(&["report", "--lane=gpu", "now.json", "--baseline=before.json", "--markdown=m.md"]).is(3);
    let output = output
        .says("Newly failing (1)\n  //p:s__a__target_backends__cuda\n")
        .says("Newly passing (1)\n  //p:s__a__target_backends__cpu\n");
    output.says("Stopped running (1)\n  //p:s__b__target_backends__cuda\n");
    assert!(ws.read("m.md").contains("### Stopped running (1)"));
}

/// The lanes and the commands of docs/ci.md, with inventories for machines.
#[test]
fn the_ci_page_works_as_it_is_written() {
    let (page, mut ws) = (include_str!("../../docs/ci.md"), Workspace::new());
    let gpu = |name: &str, driver: &str| json!({"name": name, "drivers": {driver: name}, "software": driver == "vulkan"});
    let machines = [
        ("cpu", json!([gpu("pipe", "vulkan")])),
        ("nvidia", json!([gpu("0", "cuda"), gpu("1", "cuda")])),
        ("amd", json!([gpu("0", "hip")])),
    ];
    ws.file(
        "WORKSPACE",
        page.lines().filter(|line| line.starts_with("lane(")).collect::<Vec<_>>().join("\n"),
    );

    for (lane, devices) in &machines {
        ws.file(&format!("ci/{lane}.json"), json!({ "devices": devices }).to_string());
    }
    let commands: Vec<String> = page
        .lines()
        .filter_map(|line| Some(line.split_once("- run: rulegen")?.1))
        .map(|rest| format!("$RULEGEN{rest}"))
        .collect();
    ws.script("p/t.sh", "").build("p", "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cpu', 'vulkan', 'cuda', 'hip'], params = {'n': [1, 2]})");
    ws.env.insert("GITHUB_STEP_SUMMARY", "summary.md".into());
    for (lane, devices) in machines {
        ws.devices(devices);
        for shard in ["1", "2"] {
            ws.tool(
                "bash",
                &[
                    "-c",
                    &commands[0].replace("${{ matrix.lane }}", lane).replace("${{ matrix.shard }}", shard),
                ],
            )
            .is(0);
        }
    }
    ws.tool("bash", &["-c", &commands[1..].join(" && ")]).is(0).says("8 tests: 8 passed").says("0 findings");
    assert!(ws.read("summary.md").starts_with("## ✅ Passed"));
}

#[test]
fn neither_a_part_of_what_was_emitted_nor_a_run_that_could_not_load_merges_as_green() {
    let ws = Workspace::new();
    ws.script("p/t.sh", "").build("p", "[sh_test(name = n, srcs = ['t.sh']) for n in ['a', 'b']]");
    ws.emit("ninja", &[]).ninja(&["//p:a"]).is(0);
    ws.rulegen(&["report", "rulegen-out/ninja", "--fail-if-never-run"]).is(3).says("//p:b");
    ws.file("part.json", ws.read("rulegen-out/ninja/rulegen-run/results.json"));
    ws.rulegen(&["report", "part.json", "--fail-if-never-run"]).is(3).says("only a part");
    ws.ninja(&[]).is(0);
    ws.rulegen(&["report", "rulegen-out/ninja", "--fail-if-never-run"]).is(0);

    ws.rulegen(&["run", "--results=r.json"]).is(0);
    ws.rulegen(&["run", "--results=r.json", "--dry-run"]).is(2);
    ws.rulegen(&["run", "--junit=x", "--html=x"]).is(2).says("two reports");
    ws.build("p", "(").rulegen(&["run", "--results=r.json"]).is(1);
    ws.rulegen(&["report", "r.json"]).is(3).says("p/BUILD");
}
