//! A pass under a filter does not stand for the whole test.

use crate::workspace::Workspace;

fn workspace() -> Workspace {
    let ws = Workspace::new();
    ws.file("a_test.py", "import os\ndef test_good(): pass\ndef test_bad(): assert os.getenv('MENDED')");
    ws.file("BUILD", "py_test(name = 'a_test', srcs = ['a_test.py'], runner = 'pytest')");
    ws
}

#[test]
fn it_clears_no_failure_and_every_report_says_so() {
    let ws = workspace();
    ws.run(3, &[]);
    for filter in [
        "--test_filter=test_good",
        "--test_arg=-kgood",
        "--test_arg=--deselect=a_test.py::test_bad",
        "--test_env=PYTEST_ADDOPTS=-k good",
        "--run_under=env PYTEST_ADDOPTS='-k good'",
    ] {
        ws.rulegen(&["run", filter, "--results=r.json", "--junit=r.xml", "--markdown=r.md"])
            .is(0)
            .says("(1 filtered)");
        assert!(["r.json", "r.xml", "r.md"].iter().all(|file| ws.read(file).contains("filtered")));
        assert_eq!(ws.list(&["--last-failed"]), ["//:a_test"], "{filter}");
    }
    ws.run(4, &["--test_filter=nothing"]);
    assert_eq!(ws.list(&["--last-failed"]), ["//:a_test"]);
    ws.rulegen(&["run", "--test_env=MENDED=1", "--test_arg=-vx"]).is(0).lacks("filtered");
    assert!(ws.list(&["--last-failed"]).is_empty());
}

#[test]
fn in_a_merge_the_test_has_not_run() {
    let ws = workspace();
    ws.rulegen(&["run", "--results=red.json"]).is(3);
    ws.rulegen(&["run", "--results=part.json", "--test_filter=good"]).is(0);
    ws.rulegen(&["run", "--results=whole.json", "--test_env=MENDED=1"]).is(0);
    ws.rulegen(&["report", "part.json", "--fail-if-never-run"])
        .is(3)
        .says("only the cases that a filter selects");
    ws.rulegen(&["report", "part.json", "--baseline=red.json"])
        .is(0)
        .says("Stopped running")
        .lacks("Newly passing");
    ws.rulegen(&["report", "part.json", "whole.json", "--fail-if-never-run"]).is(0).lacks("filtered");
    // Only its flags show the filter.
    ws.file("old.json", ws.read("part.json").replace("\"filtered\": true,", ""));
    ws.rulegen(&["report", "old.json", "--fail-if-never-run"]).is(3);

    ws.file("WORKSPACE", "lane(name = 'l', min_passed = 1)");
    ws.rulegen(&["run", "--lane=l", "--shard=1/1", "--results=part.json", "--test_filter=good"]).is(0);
    ws.rulegen(&["report", "part.json"]).is(3).says("wants 1 tests to pass");
}

#[test]
fn accept_keeps_its_known_failure() {
    let ws = workspace();
    ws.rulegen(&["run", "--results=r.json"]).is(3);
    ws.rulegen(&["accept", "r.json"]).is(0).says("1 added");
    ws.rulegen(&["run", "--results=r.json", "--test_filter=good"]).is(3);
    ws.rulegen(&["accept", "r.json"]).is(0).says("0 removed").says("under a filter");
}
