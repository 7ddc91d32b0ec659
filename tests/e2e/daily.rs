//! The flags and commands of the daily loop.

use std::collections::BTreeSet;

use crate::workspace::{RULEGEN, Results, Workspace, finish};

pub fn git(ws: &Workspace, args: &[&str]) -> String {
    ws.tool("git", &[&["-c", "user.name=t", "-c", "user.email=t@example.invalid"], args].concat())
        .is(0)
        .stdout
}

#[test]
fn last_failed_keeps_a_test_until_it_has_run_well() {
    let ws = Workspace::new();
    ws.script("p/t.sh", "[ ! -e $MARKS/$1 ]").file("p/BUILD", "[sh_test(name = n, srcs = ['t.sh'], args = [n], tags = ['manual'] if n == 'm' else []) for n in ['a', 'b', 'c', 'm']]");
    ws.run(4, &["--last-failed"]);
    ["a", "b", "m"].iter().for_each(|name| std::fs::write(ws.mark(name), "").unwrap());
    ws.run(3, &["//p:all", "//p:m"]);
    ws.run(0, &["//p:c"]);
    ws.file("broken/BUILD", "nonsense(");
    assert_eq!(ws.list(&["--last-failed"]), ["//p:a", "//p:b", "//p:m"]);
    ws.take("a");
    assert_eq!(ws.run(3, &["--last-failed", "//p:all"]).has(":a", "passed", "").tests().len(), 2);
    assert_eq!(ws.list(&["--last-failed"]), ["//p:b", "//p:m"]);
}

#[test]
fn changed_since_follows_dependencies_loads_globs_and_links() {
    let ws = Workspace::new();
    ws.file("lib/BUILD", "py_library(name = 'lib', srcs = ['lib.py'])\ngenrule(name = 'g', srcs = ['in.txt'], outs = ['out'], cmd = 'cp $< $@')");
    ws.file("m/BUILD", "")
        .file("m/deep.bzl", "ARGS = []")
        .file("m/m.bzl", "load(':deep.bzl', _A = 'ARGS')\nARGS = _A");
    ws.file("a/BUILD", "py_test(name = 'lib', main = 't.py', srcs = ['t.py'], deps = ['//lib'])\nsh_test(name = 'gen', srcs = ['t.sh'], data = ['//lib:out', 'link', 'folder'])");
    ws.file("b/BUILD", "load('//m:m.bzl', 'ARGS')\n[sh_test(name = s[:-3], srcs = [s], args = ARGS, data = glob(['d/**'])) for s in glob(['*.sh'])]");
    ws.file("c/BUILD", "py_test(name = 'py', srcs = ['py.py'], runner = 'pytest')");
    for path in [
        "lib/lib.py",
        "lib/in.txt",
        "a/t.py",
        "a/t.sh",
        "a/folder/x",
        "b/one.sh",
        "b/two.sh",
        "b/d/x",
        "c/py.py",
        "far.txt",
        "README",
    ] {
        ws.file(path, "");
    }
    std::os::unix::fs::symlink("../far.txt", ws.root.join("a/link")).unwrap();
    // The workspace is a folder of a larger repository.
    ws.tool("git", &["init", "-q", ".."]).is(0);
    git(&ws, &["add", "."]);
    git(&ws, &["commit", "-qm", "first"]);
    let all = ["//a:gen", "//a:lib", "//b:one", "//b:two", "//c:py"];
    let changes: [(&str, &[&str]); 14] = [
        ("echo >>README", &[]),
        ("echo >>lib/lib.py", &["//a:lib"]),
        ("echo >>lib/in.txt", &["//a:gen"]),
        ("echo >>far.txt", &["//a:gen"]),
        ("touch a/folder/new", &["//a:gen"]),
        ("echo >>lib/BUILD", &all[..2]),
        ("echo >>m/deep.bzl", &all[2..4]),
        ("echo >>b/one.sh", &["//b:one"]),
        ("touch b/new.sh", &["//b:new"]),
        ("rm b/d/x", &all[2..4]),
        ("touch b/d/BUILD", &all[2..4]),
        ("touch conftest.py", &["//c:py"]),
        ("echo >>WORKSPACE", &all),
        ("touch rulegen-expectations.toml", &all),
    ];
    for (change, affected) in changes {
        ws.tool("sh", &["-c", change]).is(0);
        assert_eq!(ws.list(&["--changed-since=HEAD"]), affected, "{change}");
        git(&ws, &["stash", "-qu", "--", "."]);
    }
    ws.file("a/t.py", "pass");
    git(&ws, &["commit", "-qam", "second"]);
    let results = ws.run(0, &["--changed-since", "HEAD~1"]);
    assert_eq!(results.has("//a:lib", "passed", "").tests().len(), 1);
    assert_eq!(results.0["revision"], git(&ws, &["rev-parse", "HEAD"]).trim());
    ws.rulegen(&["run", "--changed-since=--output=x"]).is(2).says("there is no revision");

    // What a prebuilt program is made from is not known.
    ws.file("WORKSPACE", "prebuilt(label = '//d:t', path = 'true')")
        .file("d/BUILD", "cc_test(name = 't')")
        .file("kernel.cu", "");
    git(&ws, &["add", "WORKSPACE", "d"]);
    git(&ws, &["commit", "-qm", "third"]);
    assert_eq!(ws.list(&["--changed-since=HEAD"]), ["//d:t"]);
}

#[test]
fn a_filter_and_shards_select_alike_from_definitions_and_from_a_plan() {
    let ws = Workspace::with_gpus(0);
    ws.script("p/t.sh", "").build("p", "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cpu', 'cuda'], params = {'n': list(range(7))})");
    assert_eq!(ws.list(&["--filter", r"n__[12]_.*cpu$"]).len(), 2);
    ws.rulegen(&["list", "--filter=("]).is(2);
    ws.emit("plan", &[]);
    let mut seen = BTreeSet::new();
    for shard in ["--shard=1/3", "--shard=2/3", "--shard=3/3"] {
        let own = ws.list(&[shard]);
        assert_eq!(
            ws.run(0, &["--plan=rulegen-out/plan", shard]).statuses().into_keys().collect::<Vec<_>>(),
            own
        );
        assert!(own.into_iter().all(|label| seen.insert(label)));
    }
    assert_eq!(seen.len(), 14);
    for shard in ["0/3", "4/3", "1", "a/b"] {
        ws.rulegen(&["list", "--shard", shard]).is(2).says("I from 1 to N");
    }
}

#[test]
fn a_dry_run_says_what_would_happen_and_touches_nothing() {
    let ws = Workspace::with_gpus(1);
    ws.script("p/t.sh", "mark ran")
        .build("p", "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cuda', 'hip'])");
    let output =
        ws.rulegen(&["run", "--dry-run"]).is(0).says("WOULD RUN //p:s__t__target_backends__cuda: on gpu0");
    output.says("WOULD SKIP //p:s__t__target_backends__hip: needs 1 hip device").says("1 of 2 would run");
    ws.rulegen(&["run", "--dry-run", "--require=hip"]).is(36);
    ws.rulegen(&["run", "--dry-run", "--filter=hip"]).is(4);
    assert!(ws.take("ran").is_empty() && !ws.root.join("rulegen-out").exists());
}

#[test]
fn clean_removes_only_rulegens_output_and_not_under_a_run() {
    let ws = Workspace::new();
    ws.script("t.sh", "mark began; await go").file("BUILD", "sh_test(name = 't', srcs = ['t.sh'])");
    let results = ws.outside("results.json");
    let run = ws.start(&["run", "--results", results.to_str().unwrap()]);
    ws.wait_for("began");
    ws.rulegen(&["clean"]).is(36).says("a run is using it");
    std::fs::write(ws.mark("go"), "").unwrap();
    finish(run).is(0);
    Results::read(&results).has(":t", "passed", "");
    ws.file("WORKSPACE", "broken(").rulegen(&["clean"]).is(0).says("Removed");
    ws.file("../precious/file", "mine");
    std::os::unix::fs::symlink("../precious", ws.root.join("rulegen-out")).unwrap();
    ws.rulegen(&["clean"]).is(0);
    assert_eq!((ws.read("../precious/file").as_str(), ws.root.join("rulegen-out").exists()), ("mine", false));
    assert!(ws.root.join("t.sh").exists());
}

#[test]
#[ignore = "needs zsh and fish"]
fn shells_complete_labels_flags_and_lanes() {
    let mut ws = Workspace::new();
    ws.file("WORKSPACE", "lane(name = 'h100')").file("ops/t.sh", "").file("other/deep/BUILD", "");
    ws.file(
        "ops/BUILD",
        "[sh_test(name = n, srcs = ['t.sh']) for n in ['conv', 'scan test']]\nfilegroup(name = 'corpus')",
    );
    ws.env.insert(
        "PATH",
        format!("{}:{}", std::path::Path::new(RULEGEN).parent().unwrap().display(), ws.env["PATH"]),
    );
    let bash = |line: &str| {
        let script = "source <(rulegen completions bash); COMP_LINE=$1; COMP_POINT=${#1}; _rulegen rulegen; echo \"${COMPREPLY[*]}\"";
        ws.tool("bash", &["-c", script, "-", line]).is(0).stdout.trim().to_owned()
    };
    assert_eq!(bash("rulegen run //o"), "//ops: //other/");
    assert_eq!(bash("rulegen list //other/"), "//other/... //other/deep:");
    assert_eq!(bash("rulegen explain //ops:"), r"conv scan\ test all");
    assert_eq!(bash("rulegen -C ops run :c"), "conv");
    assert_eq!(bash("rulegen run --lane=h"), "h100");
    assert_eq!(bash("rulegen run --last-f"), "--last-failed");
    assert_eq!(bash("rulegen exp"), "explain");
    let fish = "rulegen completions fish | source; complete -C 'rulegen run //ops:c'";
    assert_eq!(ws.tool("fish", &["-c", fish]).is(0).stdout, "//ops:conv\n");
    // zsh completes only on a terminal, so this types at one.
    let zsh = "zmodload zsh/zpty; zpty z zsh -f; zpty -w z 'autoload compinit; compinit -u -D; source <(rulegen completions zsh)'\n\
               zpty -w z $'rulegen list //op\\tc\\t >listed; exit'; while zpty -r z >/dev/null; do :; done";
    ws.tool("zsh", &["-c", zsh]);
    assert_eq!(ws.read("listed"), "//ops:conv\n");
}

#[test]
fn a_change_behind_a_link_in_a_folder_counts_and_marks_the_revision() {
    let ws = Workspace::new();
    ws.script("p/t.sh", "")
        .file("p/d/plain", "")
        .file("real", "ok")
        .file("other", "")
        .build("p", "sh_test(name = 't', srcs = ['t.sh'], data = ['d'])");
    ws.tool("sh", &["-c", "ln -s real hop && ln -s ../../hop p/d/link"]).is(0);
    for args in [&["init"][..], &["add", "."], &["commit", "-m", "m"]] {
        git(&ws, args);
    }
    ws.rulegen(&["run", "--results=../clean.json"]).is(0);
    for (change, tests) in
        [("echo > other", 0), ("rm real", 1), ("ln -sf other hop", 1), ("echo bad > real", 1)]
    {
        ws.tool("sh", &["-c", &format!("git checkout -q . && {change}")]).is(0);
        assert_eq!(ws.list(&["--changed-since=HEAD"]).len(), tests, "{change}");
    }
    ws.rulegen(&["run", "--results=../dirty.json"]).is(0);
    ws.rulegen(&["report", "../clean.json", "../dirty.json"]).is(3).says("mixed revisions").says("dirty");
}

#[test]
fn the_shards_of_the_last_failures_are_complete_in_one_checkout() {
    let ws = Workspace::new();
    ws.script("p/t.sh", "exit 1")
        .build("p", "[sh_test(name = n, srcs = ['t.sh']) for n in ['a', 'b', 'c']]")
        .run(3, &[]);
    ws.script("p/t.sh", "");
    assert_eq!(
        ["--shard=1/2", "--shard=2/2"].map(|shard| ws.run(0, &["--last-failed", shard]).count("passed")),
        [2, 1]
    );
}
