//! What rulegen removes, and what it leaves.

use std::fs;

use rustix::process::Signal;

use crate::workspace::{Workspace, eventually, finish, is_alive, signal};

fn runs(ws: &Workspace) -> Vec<u32> {
    let names =
        fs::read_dir(ws.root.join("rulegen-out/runs")).unwrap().map(|entry| entry.unwrap().file_name());
    let mut numbers: Vec<u32> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    numbers.sort();
    numbers
}

fn talkative() -> Workspace {
    let ws = Workspace::with_gpus(0);
    ws.script("t.sh", "echo said").file(
        "BUILD",
        "sh_test(name = 't', srcs = ['t.sh'])\nsh_test(name = 'gpu', srcs = ['t.sh'], backend = 'cuda')",
    );
    ws
}

#[test]
fn the_last_days_runs_stay_within_a_budget_and_a_run_with_no_test_displaces_none() {
    let ws = talkative();
    (0..8).for_each(|_| _ = ws.run(0, &[]));
    assert_eq!(runs(&ws), Vec::from_iter(1..=8));
    ws.tool("sh", &["-c", "touch -d '2 days ago' rulegen-out/runs/[1235678]"]).is(0);
    for nothing in ["--filter=nothing", "//:gpu"].repeat(3) {
        ws.run(4, &[nothing]);
    }
    assert_eq!(runs(&ws), Vec::from_iter(1..=8));
    assert_eq!(ws.read("rulegen-out/latest/logs/t.log"), "said\n");
    ws.run(0, &[]);
    assert_eq!(runs(&ws), [4, 5, 6, 7, 8, 9]);
    ws.file("rulegen-out/runs/4/.rulegen-run", r#"{"ran_tests": true, "log_bytes": 6000000000}"#).run(0, &[]);
    assert_eq!(runs(&ws), [6, 7, 8, 9, 10]);
}

#[test]
fn only_what_rulegen_made_is_removed() {
    let ws = talkative();
    let mine = [
        "rulegen-out/runs/3/notes.txt",
        "rulegen-out/mine/notes.txt",
        "rulegen-out/cache/notes.txt",
        "out/rulegen-run/notes.txt",
    ];
    mine.iter().for_each(|path| _ = ws.file(path, "mine"));
    ws.tool("touch", &["-d", "2 days ago", "rulegen-out/runs/3"]).is(0);
    (0..7).for_each(|_| {
        _ = ws.rulegen(&["run", "--cache", "--runs_per_test=2", "--results=rulegen-out/r.json"]).is(0)
    });
    ws.emit("ninja", &["--out=out"]).tool("ninja", &["-C", "out"]).is(36).says("rulegen did not make it");
    ws.emit("ninja", &[]).rulegen(&["clean"]).is(0).says("rulegen-out/mine");
    assert_eq!(ws.tool("sh", &["-c", "find rulegen-out -type f ! -name .gitignore | wc -l"]).stdout, "3\n");
    assert!(mine.iter().all(|path| ws.read(path) == "mine"));
}

#[test]
fn what_a_killed_run_leaves_is_removed_by_the_next() {
    let ws = Workspace::new();
    ws.script(
        "t.sh",
        "[ -z \"$HANG\" ] || { mark tmp $TMPDIR; mark pids $$; mark worker $PPID; exec sleep 999; }",
    )
    .file("BUILD", "sh_test(name = 't', srcs = ['t.sh'])");
    let run = ws.start(&["run", "--test_env=HANG=1"]);
    ws.wait_for("worker");
    signal(run.id(), Signal::STOP);
    let pids = [ws.take("worker"), ws.take("pids"), vec![run.id().to_string()]].concat();
    pids.iter().for_each(|pid| signal(pid, Signal::KILL));
    finish(run);
    eventually("their end", || !pids.iter().any(|pid| is_alive(pid)));
    let left = [ws.take("tmp")[0].clone().into(), ws.root.join("rulegen-out/runs/1/scratch")];
    assert!(left.iter().all(|path: &std::path::PathBuf| path.exists()));
    ws.run(0, &[]);
    assert!(left.iter().all(|path| !path.exists()));
}

#[test]
#[ignore = "needs the right to mount"]
fn removal_stops_at_a_mount_point() {
    let ws = Workspace::new();
    ws.file("../dataset/deep/x", "precious").file("d/in.txt", "");
    ws.script("mounts.sh", r#"place=$(eval echo "\"$1\""); mkdir -p "$place"; mount --bind "$HOME/dataset" "$place"; mark mounts "$place""#);
    ws.script(
        "next.sh",
        r#"[ -z "$(find "$TMPDIR" "$TEST_UNDECLARED_OUTPUTS_DIR" -mindepth 1)" ]; [ "$(ls -A d)" = in.txt ]"#,
    );
    ws.script(
        "up.sh",
        r#"mkdir "$RULEGEN_FIXTURE_OUT/d"; mount --bind "$HOME/dataset" "$RULEGEN_FIXTURE_OUT/d""#,
    )
    .script("uses.sh", r#"cat "$RULEGEN_FIXTURE_F/d/deep/x""#);
    let places = ["$TMPDIR", "$TMPDIR/a/b/c/d/e/f/g", "$PWD/d", "$PWD/new", "$TEST_UNDECLARED_OUTPUTS_DIR/d"];
    ws.build("", &format!("fixture(name = 'f', src = 'up.sh', cache = True)\nsh_test(name = 'uses', srcs = ['uses.sh'], fixtures = [':f'])\n\
        [sh_test(name = 't%d_%s' % (at, n), srcs = [n + '.sh'], data = ['d/in.txt'], args = [rulegen.quote(place)]) for at, place in enumerate({places:?}) for n in ['mounts', 'next']]"));
    let script = r#""$RULEGEN" run -j1 && touch -d '2 days ago' rulegen-out/runs/1 && "$RULEGEN" run //:t0_next --runs_per_test=1 && "$RULEGEN" clean"#;
    ws.tool("unshare", &["--map-root-user", "--mount", "bash", "-c", script])
        .is(36)
        .says("11 passed")
        .says("is a mount point");
    assert_eq!(ws.read("../dataset/deep/x"), "precious");
    // The mounts have ended with their namespace.
    ws.rulegen(&["clean"]).is(0);
    assert!(!ws.root.join("rulegen-out").exists());
    for tmp in ws.take("mounts").iter().filter(|place| !place.contains("rulegen-out")) {
        let _ = fs::remove_dir_all(tmp.trim_end_matches("/a/b/c/d/e/f/g"));
    }
}
