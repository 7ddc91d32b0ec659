//! A report replaces only an earlier report, and an earlier report never stands for a later run.

use std::fs;

use rustix::process::Signal;

use crate::workspace::{RULEGEN, Results, Workspace, eventually, finish, signal};

const FILES: [(&str, &str); 4] =
    [("--results", "r.json"), ("--junit", "r.xml"), ("--html", "r.html"), ("--markdown", "r.md")];

fn workspace() -> Workspace {
    let ws = Workspace::new();
    ws.script(
        "t.sh",
        "echo using $HF_TOKEN; env; [ -z \"$HANG\" ] || { mark hangs; sleep 999; }; exit ${CODE-0}",
    );
    ws.file("BUILD", "sh_test(name = 't', srcs = ['t.sh'], data = glob(['golden/*'], allow_empty = True))");
    ws
}

fn with_reports<'a>(start: &[&'a str]) -> Vec<&'a str> {
    start.iter().copied().chain(FILES.into_iter().flat_map(|(flag, file)| [flag, file])).collect()
}

#[test]
fn a_report_replaces_only_an_empty_file_or_its_own_kind() {
    let ws = workspace();
    FILES.iter().for_each(|(_, file)| _ = ws.file(file, ""));
    (0..2).for_each(|_| _ = ws.rulegen(&with_reports(&["run"])).is(0));
    ws.file("README.md", "## Notes")
        .file("pytest.xml", "<?xml version=\"1.0\"?><testsuites/>")
        .file("data.json", "{\"version\": 1}");
    let before = ws.tool("sh", &["-c", "cat *"]).stdout;
    for (flag, own) in FILES {
        for file in FILES
            .map(|(_, file)| file)
            .into_iter()
            .chain(["README.md", "pytest.xml", "data.json", "t.sh"])
            .filter(|file| *file != own)
        {
            ws.rulegen(&["run", flag, file]).is(2).says("would replace").says(file);
            ws.rulegen(&["report", "r.json", flag, file]).is(2).says("would replace");
        }
    }
    ws.rulegen(&["run", "--results=r.json", "--markdown=README.md"]).is(2);
    assert_eq!(ws.tool("sh", &["-c", "cat *"]).stdout, before);
    ws.tool("sh", &["-c", "\"$RULEGEN\" run --markdown /dev/stdout >>README.md"]).is(0);
    assert!(ws.read("README.md").starts_with("## Notes") && ws.read("README.md").contains("Passed"));
}

#[test]
fn a_report_never_replaces_an_input() {
    let ws = workspace();
    ws.rulegen(&["run", "--results=a.json"]).is(0);
    ws.rulegen(&["run", "--results=b.json", "--test_env=CODE=1"]).is(3);
    ws.emit("ninja", &[]).ninja(&[]).is(0);
    ws.file("golden/old.json", ws.read("a.json"))
        .file("golden/empty", "")
        .file("rulegen-expectations.toml", "");
    std::os::unix::fs::symlink("a.json", ws.root.join("link.json")).unwrap();
    let files = ["a.json", "b.json", "golden/old.json", "golden/empty", "rulegen-expectations.toml"];
    let before = files.map(|file| ws.read(file));
    for command in [
        &["report", "--results", "b.json", "a.json", "b.json"][..],
        &["report", "a.json", "--results=link.json"],
        &["report", "a.json", "--baseline=b.json", "--results=./b.json"],
        &["report", "rulegen-out/ninja", "--results=rulegen-out/ninja/rulegen-run/results.json"],
        &["run", "--results=golden/old.json"],
        &["run", "--markdown=golden/empty"],
        &["run", "--junit=rulegen-expectations.toml"],
    ] {
        ws.rulegen(command).is(2).says("an input of this command");
        assert_eq!(files.map(|file| ws.read(file)), before);
    }
}

/// What the shell makes of `rulegen report --results res/*.json`.
#[test]
fn a_glob_after_a_report_flag_does_not_cost_its_first_file() {
    let ws = workspace();
    ws.rulegen(&["run", "--results=res/a.json", "--test_env=CODE=1"]).is(3);
    ws.rulegen(&["run", "--results=res/b.json"]).is(0);
    let before = ws.read("res/a.json");
    ws.rulegen(&["report", "--results", "res/a.json", "res/b.json"]).is(2).says("res/a.json");
    assert_eq!(ws.read("res/a.json"), before);
    (0..2).for_each(|_| _ = ws.rulegen(&["report", "res/a.json", "res/b.json", "--results=all.json"]).is(3));
}

#[test]
fn however_a_run_dies_no_earlier_report_stands_for_it() {
    let ws = workspace();
    let is_unfinished = || FILES.iter().all(|(_, file)| ws.read(file).contains("did not finish"));
    for death in [Signal::QUIT, Signal::KILL, Signal::ABORT] {
        ws.rulegen(&with_reports(&["run"])).is(0);
        let run = ws.start(&with_reports(&["run", "--test_env=HANG=1"]));
        ws.wait_for("hangs");
        signal(run.id(), death);
        finish(run).is(-1);
        ws.take("hangs");
        assert!(is_unfinished());
        ws.rulegen(&["report", "r.json"]).is(3).says("did not finish");
    }
    // While it is loading.
    ws.rulegen(&with_reports(&["run"])).is(0);
    ws.tool("mkfifo", &["../devices"]).is(0);
    let run = ws.file("WORKSPACE", "lane(name = 'l', devices = '../devices')").start(&with_reports(&["run"]));
    eventually("the reports to be replaced", is_unfinished);
    signal(run.id(), Signal::KILL);
    finish(run).is(-1);
    assert_eq!(Results::read(&ws.root.join("r.json")).0["exit_code"], 8);
}

#[test]
fn a_merge_that_cannot_be_made_leaves_no_earlier_one_standing() {
    let ws = workspace();
    ws.rulegen(&["run", "--results=a.json"]).is(0);
    ws.rulegen(&with_reports(&["report", "a.json"])).is(0);
    fs::remove_file(ws.root.join("a.json")).unwrap();
    ws.rulegen(&with_reports(&["report", "a.json"])).is(2);
    assert!(FILES.iter().all(|(_, file)| ws.read(file).contains("cannot use these results")));
}

#[test]
fn inherited_signal_masks_change_nothing() {
    let ws = Workspace::new();
    ws.script("t.sh", "mark signals $(grep -E 'Sig(Blk|Ign)' /proc/self/status | cut -f2 | xargs | tr ' ' ,); exec sleep $1");
    ws.file("BUILD", "sh_test(name = 'quick', srcs = ['t.sh'], args = ['0'])\nsh_test(name = 'slow', srcs = ['t.sh'], args = ['999'], tags = ['manual'])");
    ws.run(0, &[]);
    let plain = ws.take("signals");
    for how in ["--block-signal", "--ignore-signal=CHLD,HUP,INT,QUIT,TERM,ALRM,USR1"] {
        ws.tool("env", &[how, RULEGEN, "run"]).is(0);
        assert_eq!(ws.take("signals"), plain);
        ws.tool("env", &[how, RULEGEN, "run", "//:slow", "--test_timeout=1"]).is(3).says("1 timeout");
        ws.take("signals");
        let run = ws.command("env", &[how, RULEGEN, "run", "//:slow"]).spawn().unwrap();
        ws.wait_for("signals");
        signal(run.id(), Signal::TERM);
        finish(run).is(8);
        ws.take("signals");
    }
}

#[test]
fn values_of_test_env_are_masked() {
    let ws = workspace();
    let given = [
        "run",
        "--test_env",
        "HF_TOKEN=hf_madeup_123456",
        "--test_env=PLAIN=just-a-value",
        "--test_arg=hf_madeup_123456",
        "--test_env=CODE=1",
    ];
    ws.rulegen(&with_reports(&given)).is(3);
    for (_, file) in FILES {
        let report = ws.read(file);
        assert!(
            report.contains("$HF_TOKEN") && !report.contains("hf_madeup") && !report.contains("just-a-value"),
            "{report}"
        );
    }
}

#[test]
fn probe_can_write_the_inventory_that_a_lane_names() {
    let ws = Workspace::with_gpus(2);
    ws.file("WORKSPACE", "lane(name = 'gpu', devices = 'ci/gpu.json')").file("ci/gpu.json", "old");
    ws.script("t.sh", "").file("BUILD", "sh_test(name = 't', srcs = ['t.sh'], backend = 'cuda')");
    ws.tool("sh", &["-c", "\"$RULEGEN\" probe --json >ci/gpu.json"]).is(0);
    assert!(ws.read("ci/gpu.json").contains("gpu1"));
    ws.run(0, &["--lane=gpu"]);
}
