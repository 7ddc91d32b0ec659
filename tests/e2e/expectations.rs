//! `exclude`, `include`, `known_failing`, the expectations file and `accept`.

use serde_json::json;

use crate::workspace::Workspace;

fn on_arch(ws: &mut Workspace, archs: &[&str]) {
    let gpu =
        |(at, arch): (usize, &&str)| json!({"name": arch, "drivers": {"cuda": at.to_string()}, "arch": arch});
    ws.devices(archs.iter().enumerate().map(gpu).collect());
}

#[test]
fn onnxs_matrix_of_includes_and_excludes_is_one_suite() {
    let ws = Workspace::new();
    ws.file("WORKSPACE", "backend(name = 'mxnet', driver = 'cpu')\nbackend(name = 'gluon', driver = 'cpu')");
    ws.script("t.sh", r#"mark ran "$*"; [ "$3" != add_scalar ]"#).build(
        "",
        r#"e2e_test_suite(name = "s", srcs = ["t.sh"], backends = ["mxnet", "gluon"], auto_args = False,
            params = {"op": ["import", "export"], "case": ["add", "add_scalar", "conv", "pad"]},
            args = ["$(BACKEND)", "$(PARAM op)", "$(PARAM case)"],
            include = [{"name": ["^add", "^mul"]}, {"op": "import", "name": ["conv"]}, {"op": "export", "name": []}],
            exclude = [{"name": ".*scalar.*"}, {"backend": "gluon", "op": "export", "reason": "not implemented"}])"#,
    );
    let results = ws.run(0, &[]);
    assert_eq!(
        ws.take_sorted("ran"),
        [
            "gluon import add",
            "gluon import conv",
            "mxnet export add",
            "mxnet import add",
            "mxnet import conv"
        ]
    );
    assert_eq!(results.count("skipped"), 11);
    results.has("export__case__add__target_backends__gluon", "skipped", "excluded: not implemented");
    results.has("import__case__pad__target_backends__mxnet", "skipped", "no entry of include matches");

    let output = ws.rulegen(&["run", "--run-excluded"]).is(0).says("4 xfailed");
    assert_eq!(output.stdout.matches("is excluded, and now passes").count(), 7);
}

#[test]
fn an_exclusion_for_one_kind_of_device_leaves_the_others() {
    let mut ws = Workspace::new();
    ws.script("t.sh", "mark on $RULEGEN_DEVICES").build(
        "",
        "e2e_test_suite(name = 'ex', srcs = ['t.sh'], backends = ['cuda', 'cpu'], exclude = [{'arch': 'sm_7*', 'reason': 'old'}])
e2e_test_suite(name = 'in', srcs = ['t.sh'], backends = ['cuda'], include = [{'arch': '>=sm_90'}])",
    );
    on_arch(&mut ws, &["sm_75", "sm_90"]);
    ws.run(0, &["--runs_per_test=2"]);
    assert_eq!(ws.take_sorted("on"), ["", "", "sm_90", "sm_90", "sm_90", "sm_90"]);
    on_arch(&mut ws, &["sm_75"]);
    ws.run(0, &[]).has("ex__t__target_backends__cuda", "skipped", "excluded: old").has(
        "in__t__target_backends__cuda",
        "skipped",
        "include",
    );
}

/// Field report 11.
#[test]
fn a_known_failure_covers_only_what_it_says() {
    let cases = [
        ("exit 1", "'arch': 'sm_7*'", "xfailed"),
        ("exit 0", "'arch': 'sm_7*'", "xpassed"),
        ("exit 1", "'arch': 'sm_8*'", "failed"),
        ("exit 0", "'arch': 'sm_8*'", "passed"),
        ("exit 0", "'strict': False", "passed"),
        ("exit 77", "", "skipped"),
        ("echo 'bad tile 3'; exit 1", "'message': 'tile [0-9]$'", "xfailed"),
        ("echo 'another fault'; exit 1", "'message': 'tile'", "failed"),
        ("kill -SEGV $$", "", "failed"),
        ("bash -c 'kill -ABRT $$'", "", "failed"),
        ("kill -SEGV $$", "'outcome': 'crash'", "xfailed"),
        ("exit 1", "'outcome': 'crash'", "failed"),
        ("sleep 600", "", "timeout"),
        ("sleep 600", "'outcome': ['fail', 'timeout']", "xfailed"),
        ("no-such-program", "'outcome': ['fail', 'crash']", "failed"),
        ("python3 -c 'import no_such_module'", "", "failed"),
    ];
    let mut ws = Workspace::new();
    on_arch(&mut ws, &["sm_75"]);
    let mut build = String::new();
    for (at, (body, entry, _)) in cases.iter().enumerate() {
        ws.script(&format!("t{at}.sh"), body);
        let timeout = if body.starts_with("sleep") { 1 } else { 60 };
        build += &format!(
            "e2e_test_suite(name = 's{at}', srcs = ['t{at}.sh'], backends = ['cuda'], timeout = {timeout}, known_failing = [{{'reason': 'why', {entry}}}])\n"
        );
    }
    let results = ws.build("", &build).run(3, &[]);
    for (at, (.., status)) in cases.iter().enumerate() {
        results.has(
            &format!("__t{at}__target_backends__cuda"),
            status,
            if status.starts_with('x') { "why" } else { "" },
        );
    }
    ws.run(0, &["//:s0"]);
    ws.run(3, &["//:s1"]);
    ws.run(36, &["//:s0", "--require=cuda"]);
}

#[test]
fn a_known_failure_has_a_stage_and_one_failing_shard_is_enough() {
    let ws = Workspace::new();
    ws.script("cc.sh", "[ $1 = compiles ]").script("t.sh", r#"touch "$TEST_SHARD_STATUS_FILE"; [ $TEST_SHARD_INDEX = 0 ]"#).build(
        "",
        "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cpu'], compile = ['cc.sh', '$(PARAM a)'], shard_count = 2,
            params = {'a': ['compiles', 'breaks'], 'b': ['compile', 'test', 'both']},
            known_failing = [{'b': ['compile', 'both'], 'stage': 'compile'}, {'b': ['test', 'both']}])",
    );
    let results = ws.run(3, &[]);
    for (a, statuses) in
        [("breaks", ["xfailed", "failed", "xfailed"]), ("compiles", ["failed", "xfailed", "xpassed"])]
    {
        for (b, status) in ["compile", "test", "both"].into_iter().zip(statuses) {
            results.has(&format!("a__{a}__b__{b}__target_backends__cpu"), status, "");
        }
    }
}

const FILE: &str = "rulegen-expectations.toml";

#[test]
fn accept_changes_only_what_this_runs_devices_showed_and_keeps_comments() {
    let mut ws = Workspace::new();
    ws.script("wrong.sh", r#"[ -e "$MARKS/fixed" ]"#)
        .script("crash.sh", r#"[ -e "$MARKS/fixed" ] || kill -SEGV $$"#);
    ws.script("lost.sh", "no-such-program")
        .file("defines.py", "def test_a(): pass")
        .script("skips.sh", "exit 77");
    ws.build("", "e2e_test_suite(name = 's', srcs = glob(['*.sh', '*.py']), backends = ['cuda', 'hip'])");
    let accept = |ws: &Workspace, code| {
        ws.run(code, &[]);
        ws.rulegen(&["accept", "../results.json"]).is(0)
    };
    let entry =
        |src, more| format!("\n[[known_failing]]\ntest = \"//:s__{src}__target_backends__cuda\"\n{more}\n");
    ws.file(FILE, "# Ours.\n");
    on_arch(&mut ws, &["sm_80"]);
    accept(&ws, 3)
        .says("2 added")
        .says("defines__target_backends__cuda is an error")
        .says("lost__target_backends__cuda did not get");
    let on_80 = entry("crash", "arch = \"sm_80\"\noutcome = \"crash\"") + &entry("wrong", "arch = \"sm_80\"");
    assert_eq!(ws.read(FILE), format!("# Ours.\n{on_80}"));
    assert_eq!(ws.run(3, &[]).count("xfailed"), 2);
    accept(&ws, 3).says("0 added, 0 removed");

    ws.file(
        FILE,
        ws.read(FILE)
            .replace("outcome = \"crash\"", "# Inside.\noutcome = \"crash\" # Beside.")
            .replace('\n', "\r\n"),
    );
    on_arch(&mut ws, &["sm_90"]);
    accept(&ws, 3).says("2 added");
    std::fs::write(ws.mark("fixed"), "").unwrap();
    on_arch(&mut ws, &["sm_80"]);
    accept(&ws, 3).says("0 added, 2 removed");
    assert_eq!(
        ws.read(FILE),
        format!("# Ours.\n# Inside.\n# Beside.\n{}", on_80.replace("sm_80", "sm_90")).replace('\n', "\r\n")
    );
}

#[test]
fn the_file_holds_matchers_and_lists_and_accept_leaves_what_is_broader_than_the_run() {
    let ws = Workspace::with_gpus(1);
    ws.file("WORKSPACE", "expectations('ci/known.toml')").script("t.sh", "");
    ws.build(
        "",
        "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cpu', 'cuda'], params = {'n': range(3)})",
    );
    let label = |n, backend| format!("\"//:s__t__n__{n}__target_backends__{backend}\"");
    let list = |first: &str| {
        format!("[[known_failing]]\ntest = [{first}\n  # Everywhere.\n  {},\n]\n", label(0, "cuda"))
    };
    let rest = "\n[[known_failing]]\nsuite = \"//:s\"\nn = 1\n\n[[exclude]]\nsuite = \"//:s\"\nn = 2\nreason = \"slow\"\n";
    ws.file("ci/known.toml", list(&format!("\n  {},", label(0, "cpu"))) + rest);
    let results = ws.run(3, &[]);
    assert_eq!(results.count("xpassed"), 4);
    results.has("2__target_backends__cpu", "skipped", "excluded: slow");
    ws.rulegen(&["accept", "../results.json"])
        .is(0)
        .says("1 removed")
        .says("n__0__target_backends__cuda passes, but");
    assert_eq!(ws.read("ci/known.toml"), list("") + rest);
}

#[test]
fn a_fault_in_the_file_names_its_line() {
    let ws = Workspace::new();
    ws.file("t.sh", "").build("", "e2e_test_suite(name = 'ops', srcs = ['t.sh'], backends = ['cuda'])");
    let test = "test = '//:ops__t__target_backends__cuda'";
    for (entry, hint) in [
        ("test = '//:ops__t__target_backends__cdua'", "//:ops__t__target_backends__cuda"),
        ("suite = '//:osp'", "//:ops"),
        ("suite = '//:ops'\nbackend = 'cdua'", "cuda"),
        (&format!("{test}\nstrcit = false"), "strict"),
        (&format!("{test}\noutcome = 'crahs'"), "crash"),
        (&format!("{test}\nvendor = 'nvida'"), "nvidia"),
    ] {
        ws.file(FILE, format!("\u{feff}# é\r\n\r\n[[known_failing]]\r\n{entry}"));
        ws.rulegen(&["list"]).is(1).says(&format!("{FILE}:3")).says(&format!("did you mean \"{hint}\""));
    }
    ws.file(FILE, "\n[[known_failing]\n").rulegen(&["list"]).is(1).says(FILE).says("line 2");
}

#[test]
fn what_never_began_or_failed_otherwise_is_neither_covered_nor_accepted() {
    let ws = Workspace::new();
    let cases = [
        ("fixture", "def test_a(dtyp): pass", "runner = 'pytest', known_failing = ['cpu']"),
        (
            "listed",
            "def test_a():\n    if 0: raise ValueError('invalid tile')\n    1 / 0",
            "runner = 'pytest', known_failing = [{'message': 'invalid tile'}]",
        ),
        ("module", "", "runner = ['python3', '-m', 'nosuchtool'], known_failing = ['cpu']"),
        ("lines", "raise ImportError('a\\nb')", "known_failing = ['cpu']"),
        ("library", "import ctypes\nctypes.CDLL('libnosuch.so')", "known_failing = ['cpu']"),
        ("flags", "import argparse\nargparse.ArgumentParser().parse_args()", "known_failing = ['cpu']"),
        (
            "said",
            "def test_a():\n    raise ValueError('invalid ' + 'tile')",
            "runner = 'pytest', known_failing = [{'message': '^ValueError: invalid tile'}]",
        ),
        (
            "printed",
            "def test_a():\n    print('invalid', 'tile')\n    1 / 0",
            "runner = 'pytest', known_failing = [{'message': 'invalid tile'}]",
        ),
    ];
    let suite = |(name, source, rest): (&str, &str, &str)| {
        ws.file(&format!("{name}.py"), source);
        format!("e2e_test_suite(name = '{name}', srcs = ['{name}.py'], backends = ['cpu'], {rest})\n")
    };
    let results = ws.build("", &cases.map(suite).concat()).run(3, &[]);
    assert_eq!(results.count("failed"), 6);
    results.has("said__target_backends__cpu", "xfailed", "").has(
        "printed__target_backends__cpu",
        "xfailed",
        "",
    );
    let accepted = ws.rulegen(&["accept", ws.outside("results.json").to_str().unwrap()]);
    accepted.is(0).says("no longer fails with \"invalid tile\"").says("0 added");
}

#[test]
fn comments_stay_where_they_stood_among_exclusions() {
    let ws = Workspace::new();
    ws.script("t.sh", "")
        .script("f.sh", "false")
        .build("", "[sh_test(name = n, srcs = ['f.sh' if n == 'c' else 't.sh']) for n in ['a', 'b', 'c']]");
    let path = "rulegen-expectations.toml";
    ws.file(
        path,
        "# head\n[[known_failing]]\ntest = [\n  '//:a'  # bug 42\n]\n\n[[exclude]]\ntest = '//:b'\n# end\n",
    )
    .run(3, &[]);
    ws.rulegen(&["accept", ws.outside("results.json").to_str().unwrap()]).is(0);
    let expected =
        "# head\n# bug 42\n\n[[exclude]]\ntest = '//:b'\n# end\n\n[[known_failing]]\ntest = \"//:c\"\n";
    assert_eq!(ws.read(path), expected);
}
