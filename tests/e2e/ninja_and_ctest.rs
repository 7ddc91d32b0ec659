//! Emitted files under real ninja and real CTest.

use serde_json::json;

use crate::workspace::Workspace;

fn suites(gpus: usize) -> Workspace {
    let ws = Workspace::with_gpus(gpus);
    let body =
        r#"mark ran "$(basename "$0" .sh)-$RULEGEN_BACKEND"; [ ! -e "$MARKS/break-$(basename "$0" .sh)" ]"#;
    ws.script("p/a.sh", body)
        .script("p/b.sh", body)
        .file("p/in.txt", "1")
        .file("p/m.bzl", "BACKENDS = ['cpu', 'cuda']");
    ws.build(
        "p",
        r#"load(":m.bzl", "BACKENDS")
genrule(name = "copy", srcs = ["in.txt"], outs = ["out.txt"], cmd = "echo copy >>\"$$MARKS/ran\"; cp $< $@")
e2e_test_suite(name = "first", srcs = glob(["a*.sh"]), backends = BACKENDS)
e2e_test_suite(name = "second", srcs = ["b.sh"], backends = ["cpu"], data = ["out.txt"])"#,
    );
    ws
}

/// Ninja compares times, which the file system keeps coarsely.
fn later() {
    std::thread::sleep(std::time::Duration::from_millis(30));
}

#[test]
fn ninja_has_targets_for_suites_backends_and_tests_and_runs_them_each_time() {
    let ws = suites(1);
    ws.emit("ninja", &[]);
    let all = &["a-cpu", "a-cuda", "b-cpu", "copy"][..];
    for (target, ran) in [
        ("all", all),
        ("test", all),
        ("//p:first", &["a-cpu", "a-cuda"]),
        ("backend/cpu", &["a-cpu", "b-cpu", "copy"]),
        ("//p:first__a__target_backends__cuda", &["a-cuda"]),
    ] {
        ws.ninja(&[target]).is(0);
        assert_eq!(ws.take_sorted("ran"), ran, "{target}");
    }
    std::fs::write(ws.mark("break-a"), "").unwrap();
    ws.ninja(&["-j1"]).fails().says("2 failed");
    assert_eq!(ws.take_sorted("ran"), all);
    ws.ninja(&["//p:second"]).is(0);
}

#[test]
fn neither_is_green_when_nothing_ran() {
    let ws = suites(0);
    ws.emit("ninja", &[]).emit("ctest", &[]);
    for target in ["backend/cuda", "//p:first__a__target_backends__cuda"] {
        ws.ninja(&[]).is(0);
        ws.ninja(&[target]).fails().says("all were skipped");
    }
    ws.ctest(&[]).is(0).says("***Skipped");
    ws.ctest(&["-L", "driver=cuda"]).fails().says("all were skipped");
    ws.ctest(&["-R", "no such test"]).fails().says("none was selected");
    ws.rulegen(&["emit", "--format=ninja", "--test_tag_filters=none"]).is(4);
}

#[test]
fn ctest_selects_by_label_and_brings_in_genrules() {
    let ws = suites(1);
    ws.emit("ctest", &[]);
    ws.ctest(&["-L", "^cuda$"]).is(0);
    assert_eq!(ws.take("ran"), ["a-cuda"]);
    ws.ctest(&["-L", "//p:second"]).is(0);
    assert_eq!(ws.take("ran"), ["copy", "b-cpu"]);
}

#[test]
fn ninja_regenerates_itself_with_the_flags_it_was_emitted_with() {
    let ws = suites(1);
    ws.rulegen(&[
        "-C",
        "p",
        "emit",
        "--format=ninja",
        "--test_tag_filters=-driver=cuda",
        "--",
        "//...",
        "-:second",
    ])
    .is(0);
    let after = |change: &dyn Fn(), ran: &[&str]| {
        later();
        change();
        ws.ninja(&[]).is(0).says("Regenerating");
        assert_eq!(ws.take_sorted("ran"), ran);
        ws.ninja(&[]).is(0).lacks("Regenerating");
        ws.take("ran");
    };
    after(&|| _ = ws.script("p/a2.sh", "mark ran a2"), &["a-cpu", "a2"]);
    after(&|| std::fs::remove_file(ws.root.join("p/a2.sh")).unwrap(), &["a-cpu"]);
    after(&|| _ = ws.file("p/m.bzl", "BACKENDS = ['vmvx', 'cuda']"), &["a-vmvx"]);
    after(
        &|| {
            ws.script("new/d/t.sh", "mark ran new")
                .file("new/d/BUILD", "sh_test(name = 't', srcs = ['t.sh'])");
        },
        &["a-vmvx", "new"],
    );
    after(&|| std::fs::remove_dir_all(ws.root.join("new")).unwrap(), &["a-vmvx"]);
    later();
    ws.file("p/m.bzl", "BACKENDS = [");
    ws.ninja(&[]).fails().says("p/m.bzl:1");
    assert!(ws.take("ran").is_empty());
}

/// Field report 12, for emitted files.
#[test]
fn with_a_cache_only_what_changed_or_did_not_pass_runs_again() {
    let mut ws = suites(1);
    ws.emit("ninja", &["--cache"]);
    let reruns = |ws: &Workspace, green: bool, ran: &[&str]| {
        assert_eq!(ws.ninja(&[]).code == 0, green);
        assert_eq!(ws.take_sorted("ran"), ran);
    };
    ws.tool("cp", &["-p", "p/in.txt", "../older"]).is(0);
    reruns(&ws, true, &["a-cpu", "a-cuda", "b-cpu", "copy"]);
    reruns(&ws, true, &[]);
    assert_eq!(ws.results_of("ninja").test("cuda")["cached"], true);

    ws.file("p/in.txt", "2");
    std::fs::write(ws.mark("break-b"), "").unwrap();
    reruns(&ws, false, &["b-cpu", "copy"]);
    reruns(&ws, false, &["b-cpu"]);
    ws.take("break-b");
    reruns(&ws, true, &["b-cpu"]);
    // An older file is put back, with its older time.
    ws.tool("mv", &["../older", "p/in.txt"]).is(0);
    reruns(&ws, true, &[]);

    for (fact, value) in [("driver_version", "1"), ("driver_version", "2"), ("model", "other")] {
        ws.devices(json!([{"name": "gpu0", "drivers": {"cuda": "0"}, fact: value}]));
        reruns(&ws, true, &["a-cuda"]);
    }
    ws.devices(json!([]));
    reruns(&ws, true, &[]);
    ws.results_of("ninja").has("cuda", "skipped", "found 0");
}

#[test]
fn a_failed_genrule_fails_both_and_its_tests_do_not_run_on_old_outputs() {
    let ws = suites(0);
    ws.emit("ninja", &["//p:second"]).emit("ctest", &["//p:second"]);
    ws.ninja(&[]).is(0);
    ws.ctest(&[]).is(0);
    ws.take("ran");
    std::fs::create_dir(ws.mark("ran")).unwrap();
    ws.ninja(&[]).fails().says("the genrule //p:copy failed");
    ws.ctest(&[]).fails().says("Not Run");
}

#[test]
fn a_cached_pass_depends_on_inherited_variables_and_tools_that_the_test_names() {
    let mut ws = Workspace::new();
    ws.script("bin/checker", "[ $MODE = good ]").file("p/a.txt", "");
    ws.build("p", "e2e_test_suite(name = 's', srcs = ['a.txt'], backends = ['cpu'], runner = ['checker'], env_inherit = ['MODE'])");
    ws.env.insert("PATH", format!("{}/bin:{}", ws.root.display(), ws.env["PATH"]));
    ws.emit("ninja", &["--cache"]);
    for (mode, green) in [("good", true), ("bad", false), ("good", true)] {
        ws.env.insert("MODE", mode.into());
        assert_eq!(ws.ninja(&[]).code == 0, green);
    }
    ws.script("bin/checker", "exit 1").ninja(&[]).fails();
}

#[test]
fn ninja_notices_an_edit_that_was_made_while_emitting() {
    let ws = Workspace::new();
    let test = |word: &str| format!("sh_test(name = 't', srcs = ['t.sh'], args = ['{word}'])\n");
    // It prints more than a pipe holds, and so waits for its reader.
    ws.script("t.sh", "mark ran $1").file("BUILD", test("old") + "print('x' * 1000000)");
    let mut emit = ws.start(&["emit", "--format=ninja"]);
    std::io::Read::read_exact(emit.stderr.as_mut().unwrap(), &mut [0]).unwrap();
    ws.file("BUILD", test("new"));
    crate::workspace::finish(emit).is(0);
    ws.ninja(&[]).is(0);
    assert_eq!(ws.take("ran"), ["new"]);
}
