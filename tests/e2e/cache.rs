//! `run --cache`

use serde_json::json;

use crate::workspace::Workspace;

const BUILD: &str = r#"
genrule(name = "gen", srcs = ["in.txt"], outs = ["out.txt"], cmd = "echo gen >>$$MARKS/ran; head -c1 $< >$@")
fixture(name = "golden", src = "golden.sh", cache = True)
e2e_test_suite(
    name = "s", srcs = ["t.sh"], backends = ["cpu", "cuda"], reference_backend = "cpu", compare = True,
    data = ["out.txt"], fixtures = [":golden"], runner = ["under"],
)
sh_test(name = "external", srcs = ["t.sh"], tags = ["external", "manual"])
"#;

fn workspace() -> Workspace {
    let mut ws = Workspace::new();
    ws.devices(json!([{"name": "gpu0", "drivers": {"cuda": "0"}, "model": "A", "driver_version": "1"}]));
    ws.script("p/golden.sh", r#"mark ran golden; echo 7 >"$RULEGEN_FIXTURE_OUT/n"; echo "N=$RULEGEN_FIXTURE_OUT/n" >"$RULEGEN_FIXTURE_ENV""#);
    ws.script("p/t.sh", r#"mark ran "${RULEGEN_BACKEND-external}"; echo said; [ ! -e "$MARKS/break" ]; cat "${N-/dev/null}" p/*.txt >"$TEST_UNDECLARED_OUTPUTS_DIR/o.txt" || true"#);
    ws.script("bin/under", r#"exec "$@""#).file("p/in.txt", "1").build("p", BUILD);
    ws.env.insert("PATH", format!("{}/bin:{}", ws.root.display(), ws.env["PATH"]));
    ws
}

#[track_caller]
fn reruns(ws: &Workspace, flags: &[&str], ran: &[&str]) {
    ws.run(0, &[&["--cache"], flags].concat());
    assert_eq!(ws.take_sorted("ran"), ran);
}

/// Field report 12.
#[test]
fn a_pass_is_reused_until_an_input_a_tool_or_the_device_changes() {
    let mut ws = workspace();
    ws.run(0, &[]);
    ws.take("ran");
    reruns(&ws, &[], &["cpu", "cuda", "gen", "golden"]);
    ws.rulegen(&["run", "--cache"]).is(0).says("CACHED").says("(2 cached)");
    let results = ws.run(0, &["--cache"]);
    assert_eq!(
        (&results.test("cuda")["cached"], &results.test("cuda")["output"]),
        (&json!(true), &json!("said\n"))
    );
    reruns(ws.file("p/in.txt", "1"), &[], &[]);
    // The genrule's output is the same.
    reruns(ws.file("p/in.txt", "12"), &[], &["gen"]);
    reruns(ws.file("p/in.txt", "2"), &[], &["cpu", "cuda", "gen"]);

    // The reference's outputs and the fixture's folder come from the cache.
    for (model, version) in [("A", "2"), ("B", "2")] {
        ws.devices(
            json!([{"name": "gpu0", "drivers": {"cuda": "0"}, "model": model, "driver_version": version}]),
        );
        reruns(&ws, &[], &["cuda"]);
    }
    reruns(ws.script("bin/under", r#"true; exec "$@""#), &[], &["cpu", "cuda"]);
    reruns(&ws, &["--test_arg=x"], &["cpu", "cuda", "golden"]);
    reruns(&ws, &["--runs_per_test=2", "--backend=cpu"], &["cpu", "cpu"]);
    ws.env.insert("BUILD_NUMBER", "8".into());
    reruns(&ws, &[], &[]);
    ws.env.insert("XLA_FLAGS", "x".into());
    reruns(&ws, &[], &["cpu", "cuda", "gen", "golden"]);
    ws.devices(json!([]));
    ws.run(0, &["--cache"]).has("cuda", "skipped", "found 0");
    (0..2).for_each(|_| reruns(&ws, &["//p:external"], &["external"]));
}

#[test]
fn neither_a_failure_nor_a_pass_on_inputs_that_changed_meanwhile_is_kept() {
    let ws = workspace();
    std::fs::write(ws.mark("break"), "").unwrap();
    (0..2).for_each(|_| drop(ws.run(3, &["--cache"])));
    assert_eq!(ws.take_sorted("ran"), ["cpu", "cpu", "gen", "golden"]);

    ws.script("q/t.sh", &format!("echo good >'{}/q/state'; mark ran", ws.root.display()))
        .file("q/BUILD", "sh_test(name = 't', srcs = ['t.sh'], data = ['state'])");
    (0..2).for_each(|_| reruns(ws.file("q/state", "bad"), &["//q:t"], &[""]));
}

#[test]
fn the_store_keeps_to_its_limit_and_a_damaged_entry_is_a_miss() {
    let ws = workspace();
    let (store, all) = ("--cache-dir=../store", ["cpu", "cuda", "gen", "golden"]);
    let entries = || {
        ws.outside("store")
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|path| !path.ends_with("mine"))
    };
    ws.file("../store/mine", "a file of the user's");
    reruns(&ws, &[store], &all);
    for entry in entries() {
        let bytes = std::fs::read(&entry).unwrap();
        std::fs::write(entry, &bytes[..bytes.len() / 2]).unwrap();
    }
    reruns(&ws, &[store], &all);
    reruns(&ws, &[store, "--cache-size=2KiB"], &[]);
    assert!((1..=2048).contains(&entries().map(|entry| entry.metadata().unwrap().len()).sum::<u64>()));
    assert_eq!(ws.read("../store/mine"), "a file of the user's");
}

#[test]
fn a_named_variable_reaches_a_genrules_key_and_any_word_of_run_under_a_tests() {
    let mut ws = Workspace::new();
    ws.script("p/t.sh", "grep ok p/out").script("under.sh", "exec \"$@\"");
    ws.build("p", "genrule(name = 'g', outs = ['out'], cmd = 'echo $$MODE > $@')\nsh_test(name = 't', srcs = ['t.sh'], data = ['out'])");
    let under = format!("--run_under=X=1 '{}/under.sh'", ws.root.display());
    for (mode, code) in [("bad", 3), ("ok", 0)] {
        ws.env.insert("MODE", mode.to_owned());
        ws.run(code, &["--cache", "--test_env=MODE", &under]);
    }
    ws.script("under.sh", "exit 1").run(3, &["--cache", "--test_env=MODE", &under]);
}
