//! A hostile machine or a hostile test gives no panic, no hang and no wrong verdict.

use std::fs;

use rustix::process::Signal;

use crate::workspace::{PROJECT, RULEGEN, Results, Workspace, eventually, finish, is_alive, signal};

fn with_tests(scripts: &[(&str, &str)]) -> Workspace {
    let ws = Workspace::new();
    scripts.iter().for_each(|(name, body)| _ = ws.script(&format!("{name}.sh"), body));
    ws.file("BUILD", "[sh_test(name = src[:-3], srcs = [src]) for src in glob(['*.sh'])]");
    ws
}

/// Runs `script` where rulegen-out is a file system of its own, mounted with `options`.
fn on_a_disk(ws: &Workspace, options: &str, script: &str) -> crate::workspace::Output {
    let script = format!("mkdir -p rulegen-out && mount -t tmpfs -o {options} disk rulegen-out && {script}");
    ws.tool("unshare", &["--map-root-user", "--mount", "bash", "-c", &script]).lacks("panicked")
}

#[test]
fn an_interrupt_tears_down_and_a_second_one_kills_at_once() {
    let ws = Workspace::new();
    ws.script("t.sh", "mark test $$; sleep 600")
        .script("up.sh", "")
        .script("down.sh", "trap '' TERM; mark down $$; sleep 600");
    ws.build("", "fixture(name = 'f', src = 'up.sh', teardown = 'down.sh')\nsh_test(name = 't', srcs = ['t.sh'], fixtures = [':f'])");
    let run = ws.start(&["run", "--results=results.json"]);
    ws.wait_for("test");
    signal(run.id(), Signal::INT);
    ws.wait_for("down");
    assert!(!is_alive(&ws.take("test")[0]));
    signal(run.id(), Signal::INT);
    finish(run).is(8);
    assert!(!is_alive(&ws.take("down")[0]));
    assert_eq!(Results::read(&ws.root.join("results.json")).0["exit_code"], 8);
}

#[test]
fn an_interrupt_while_loading_replaces_the_last_results() {
    let ws = with_tests(&[("t", "")]);
    ws.rulegen(&["run", "--results=results.json"]).is(0);
    ws.file("BUILD", "print('loading')\nx = 'a' * 50000000\n[x.count('ab') for _ in range(1000000)]");
    let mut run = ws.start(&["run", "--results=results.json"]);
    std::io::Read::read_exact(run.stderr.as_mut().unwrap(), &mut [0]).unwrap();
    signal(run.id(), Signal::TERM);
    finish(run).is(8);
    assert_eq!(Results::read(&ws.root.join("results.json")).0["exit_code"], 8);
}

#[test]
fn a_device_stays_taken_when_the_run_and_its_worker_are_both_killed() {
    let ws = Workspace::with_gpus(1);
    ws.script("a.sh", "(await freed; mark order helper) & mark worker $PPID; wait")
        .script("b.sh", "mark order next");
    ws.build("", "[sh_test(name = s[0], srcs = [s], backend = 'cuda') for s in glob(['*.sh'])]");
    let run = ws.start(&["run", ":a"]);
    ws.wait_for("worker");
    let worker = ws.take("worker").remove(0);
    // A stopped worker would be woken by the end of the run, which orphans its group, and would tidy up.
    signal(run.id(), Signal::STOP);
    signal(&worker, Signal::KILL);
    signal(run.id(), Signal::KILL);
    let log = ws.outside("log");
    let next = ws.command(RULEGEN, &["run", ":b"]).stdout(fs::File::create(&log).unwrap()).spawn().unwrap();
    eventually("the next run to wait", || fs::read_to_string(&log).unwrap().contains("WAIT"));
    fs::write(ws.mark("freed"), "").unwrap();
    finish(next).is(0);
    assert_eq!(ws.take("order"), ["helper", "next"]);
    finish(run);
}

#[test]
#[ignore = "needs the right to mount"]
fn a_full_disk_is_never_green_and_tears_no_file() {
    let ws = with_tests(&[("loud", "head -c 2000000 /dev/zero"), ("quiet", "")]);
    on_a_disk(&ws, "size=1m", "$RULEGEN run :loud")
        .fails()
        .says("cannot write its log")
        .says("No space left");
    let fill = "cat /dev/zero >rulegen-out/filler";
    let results = "$RULEGEN run :quiet --results rulegen-out/r.json";
    on_a_disk(
        &ws,
        "size=1m",
        &format!("{results} && {{ {fill}; {results}; echo code $?; $RULEGEN report rulegen-out/r.json; }}"),
    )
    .is(0)
    .says("No space left")
    .says("code 36");
    let emit = "$RULEGEN emit --format ninja";
    on_a_disk(
        &ws,
        "size=1m",
        &format!("{emit} :quiet && {{ {fill}; {emit}; echo code $?; {emit} :quiet --check; }}"),
    )
    .is(0)
    .says("code 36");
    // Each number runs out of files at another point of the run.
    for files in 1..20 {
        let output = on_a_disk(&ws, &format!("nr_inodes={files}"), "$RULEGEN run :quiet");
        assert_eq!(output.code == 0, output.text.contains("1 passed"), "{}", output.text);
        assert!(output.code == 0 || output.text.contains("No space left"), "{}", output.text);
    }
}

#[test]
#[ignore = "needs the right to mount"]
fn a_read_only_output_folder_is_named_and_can_be_avoided() {
    let ws = with_tests(&[("t", "mark ran")]);
    for command in ["run", "emit --format ninja"] {
        on_a_disk(&ws, "ro", &format!("$RULEGEN {command}")).is(36).says("rulegen-out").says("Read-only");
    }
    assert!(ws.take("ran").is_empty());
    on_a_disk(&ws, "ro", "$RULEGEN run --output-dir ../elsewhere").is(0);
}

#[test]
fn a_torn_file_never_passes_for_a_whole_one() {
    let ws = with_tests(&[("bad", "sleep 0.1; exit 1"), ("good", "")]);
    ws.rulegen(&["run", "--results=results.json"]).is(3);
    for path in ["rulegen-out/durations.json", "rulegen-out/failures.json", "results.json"] {
        let whole = ws.read(path);
        ws.file(path, &whole[..whole.len() / 2]);
    }
    ws.rulegen(&["report", "results.json"]).is(2).says("results.json");
    ws.rulegen(&["accept", "results.json"]).is(2).says("results.json");
    ws.rulegen(&["run", "--last-failed"]).is(36).says("failures.json");
    ws.run(3, &[]).has(":good", "passed", "");
    assert_eq!(ws.list(&["--last-failed"]), ["//:bad"]);
}

#[test]
fn two_runs_in_one_workspace_share_no_file() {
    let ws = Workspace::new();
    ws.script("t.sh", "echo $ME >own; mark $ME; await a; await b; [ $(cat made) = $ME ] && [ $(cat own) = $ME ] && [ $ME = a ]");
    let made = "genrule(name = 'g', outs = ['made'], cmd = 'echo $$ME >$@')";
    ws.file("BUILD", format!("{made}\nsh_test(name = 't', srcs = ['t.sh'], data = ['made'])"));
    let [a, b] = ["a", "b"].map(|me| ws.command(RULEGEN, &["run"]).env("ME", me).spawn().unwrap());
    finish(a).is(0);
    finish(b).is(3);
}

#[test]
fn no_command_minds_a_closed_or_full_output() {
    let ws = with_tests(&[("t", "echo said")]);
    ws.file("BUILD", ws.read("BUILD") + "\nprint('loading')");
    for command in ["run", "run --test_output=streamed", "list", "explain :t", "emit --format plan", "--help"]
    {
        ws.tool("bash", &["-c", &format!("$RULEGEN {command} <&- >&- 2>&-")]).is(0);
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut deaf = ws.command(RULEGEN, &command.split(' ').collect::<Vec<_>>());
        assert_eq!(
            deaf.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap().code(),
            Some(0),
            "{command}"
        );
    }
    ws.tool("bash", &["-c", "$RULEGEN list >/dev/full"]).is(36).says("standard output");
}

#[test]
fn a_low_limit_on_open_files_runs_fewer_at_a_time_or_says_so() {
    let ws = Workspace::with_gpus(1);
    // Only its log shows that it ran nothing.
    ws.file("none.py", "print('Ran 0 tests in 0.0s\\n\\nOK')").script("t.sh", "");
    let passing =
        "[sh_test(name = 't%d' % i, srcs = ['t.sh'], backend = 'cpu' if i else 'cuda') for i in range(50)]";
    ws.file(
        "BUILD",
        format!(
            "{passing}\n[py_test(name = 'n%d' % i, srcs = ['none.py'], main = 'none.py') for i in range(10)]"
        ),
    );
    let run =
        |limit| ws.tool("prlimit", &[&format!("--nofile={limit}"), RULEGEN, "run", "-j60"]).lacks("panicked");
    for limit in 4..36 {
        let output = run(limit);
        let is_right = output.code == 0 && output.text.contains("50 passed, 10 skipped");
        assert!(
            is_right || (output.code != 0 && output.text.contains("open files")),
            "{limit}: {}",
            output.text
        );
    }
    run(36).is(0).says("50 passed, 10 skipped");
}

#[test]
fn a_test_that_misbehaves_harms_only_itself() {
    let ws = with_tests(&[
        ("a_deaf", "trap '' TERM; sleep 600"),
        ("b_reads", "[ -z \"$(cat)\" ]"),
        ("c_stops", "kill -STOP $$"),
        (
            "d_removes_its_folders",
            "rm -rf \"$TEST_SRCDIR\" \"$TEST_TMPDIR\" \"$TEST_UNDECLARED_OUTPUTS_DIR\"",
        ),
        ("e_removes_all_output", "rm -rf \"${TEST_SRCDIR%/runs/*}\"; echo gone"),
        ("f_signals_its_group", "kill -TERM 0"),
        ("g_after", "[ -e g_after.sh ] && touch \"$TEST_TMPDIR/x\""),
    ]);
    let mut run = ws.command(RULEGEN, &["run", "-j1", "--test_timeout=2", "--results=results.json"]);
    let mut run = run.stdin(std::process::Stdio::piped()).spawn().unwrap();
    let _open = run.stdin.take();
    finish(run).is(3);
    let statuses: Vec<String> =
        Results::read(&ws.root.join("results.json")).statuses().into_values().collect();
    assert_eq!(statuses, ["timeout", "passed", "timeout", "passed", "passed", "failed", "passed"]);
}

#[test]
#[ignore = "writes 10 GB"]
fn ten_gigabytes_of_output_take_little_memory() {
    let ws = with_tests(&[("t", "head -c 10000000000 /dev/zero; echo; echo the end; exit 1")]);
    let output = ws
        .tool(
            "time",
            &["--format=%M", RULEGEN, "run", "--max-log-size=10GiB", "--html=page.html", "--junit=junit.xml"],
        )
        .is(3)
        .says("the end");
    assert!(output.text.lines().last().unwrap().parse::<u64>().unwrap() < 200_000);
    assert!(ws.read("page.html").len() < 1 << 20);
}

#[test]
#[ignore = "takes a minute"]
fn ten_thousand_tests_survive_random_kills() {
    Workspace::new()
        .tool("python3", &[&format!("{PROJECT}/scripts/stress.py"), RULEGEN])
        .is(0)
        .says("10000 tests");
}

#[test]
fn a_second_run_in_an_emitted_folder_is_refused() {
    let ws = with_tests(&[("t", "[ -z \"${FIRST-}\" ] || { mark began; await refused; exit 1; }")]);
    for (runner, args) in
        [("ninja", ["-C", "rulegen-out/ninja"]), ("ctest", ["--test-dir", "rulegen-out/ctest"])]
    {
        let first = ws.emit(runner, &[]).command(runner, &args).env("FIRST", "1").spawn().unwrap();
        ws.wait_for("began");
        ws.tool(runner, &args).fails().says("is running the tests of");
        fs::write(ws.mark("refused"), "").unwrap();
        finish(first).fails();
        ws.results_of(runner).has(":t", "failed", "");
        ws.tool(runner, &args).is(0);
        ["began", "refused"].iter().for_each(|mark| _ = ws.take(mark));
    }
}

#[test]
fn no_green_results_outlast_a_run_that_cannot_start() {
    let mut ws = with_tests(&[("t", "")]);
    ws.rulegen(&["run", "--results=r.json"]).is(0);
    ws.emit("ctest", &[]).ctest(&[]).is(0);
    ws.emit("ninja", &[]).ninja(&[]).is(0);
    ws.env.insert("RULEGEN_DEVICES_FILE", "missing.json".into());
    ws.rulegen(&["run", "--results=r.json"]).is(2);
    ws.ctest(&[]).fails();
    ws.file("BUILD", "(").ninja(&[]).fails();
    ["r.json", "rulegen-out/ctest", "rulegen-out/ninja"]
        .iter()
        .for_each(|results| _ = ws.rulegen(&["report", results]).fails());
}

#[test]
fn a_reader_that_has_stalled_does_not_hold_up_an_interrupt() {
    for output in ["--test_output=all", "--test_output=streamed"] {
        let ws = with_tests(&[("t", "seq 1000000")]);
        let mut run = ws.start(&["run", output, "--results=results.json"]);
        let unread = run.stdout.take().unwrap();
        eventually("the pipe to fill", || rustix::io::ioctl_fionread(&unread).unwrap() > 30_000);
        signal(run.id(), Signal::TERM);
        eventually("the run to end", || !is_alive(&run.id().to_string()));
        finish(run).is(8);
        assert_eq!(Results::read(&ws.root.join("results.json")).tests().len(), 1);
    }
}

#[test]
fn a_pipe_or_a_deep_folder_that_is_left_behind_hangs_nothing() {
    let deep =
        "cd \"$TEST_TMPDIR\"; python3 -c 'import os\nfor _ in range(5000): os.mkdir(\"d\"); os.chdir(\"d\")'";
    let ws = with_tests(&[("a_deep", deep), ("b_after", "[ -z \"$(ls \"$TEST_TMPDIR\")\" ]")]);
    ws.tool("bash", &["-c", "mkdir rulegen-out; mkfifo rulegen-out/{durations,failures}.json; ulimit -n 100; $RULEGEN run -j1"]).is(0);
    ws.script("up.sh", "mkfifo \"$RULEGEN_FIXTURE_ENV\"");
    ws.build(
        "",
        "fixture(name = 'f', src = 'up.sh')\nsh_test(name = 't', srcs = ['b_after.sh'], fixtures = [':f'])",
    );
    ws.run(3, &[]).has(":t", "error", "no plain file");
}
