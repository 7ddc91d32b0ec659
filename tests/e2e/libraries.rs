//! Tests that reach their files through a graph of libraries.

use std::collections::BTreeSet;

use crate::workspace::Workspace;

const LIBRARIES: usize = 12;

/// The test `tN` uses the library `lN`, and fails unless it sees just the files of those that it reaches.
/// Returns those libraries for each test.
fn graph(seed: u64) -> (Workspace, Vec<BTreeSet<usize>>) {
    let (ws, mut random) = (Workspace::new(), fastrand::Rng::with_seed(seed));
    let (mut build, mut reached) = (String::new(), Vec::<BTreeSet<usize>>::new());
    for at in 0..LIBRARIES {
        let used: Vec<usize> = (0..at).filter(|_| random.u8(..4) == 0).collect();
        reached.push(used.iter().flat_map(|used| reached[*used].clone()).chain([at]).collect());
        let used: Vec<String> =
            used.iter().map(|used| format!("{}{used}", random.choice(['l', 'a']).unwrap())).collect();
        let (own, kind) = (format!("f/{at:02}"), random.choice(["filegroup", "sh_library"]).unwrap());
        ws.file(&format!("in{at}"), "first");
        if random.bool() {
            build += &format!(
                "genrule(name = 'g{at}', srcs = ['in{at}'], outs = ['{own}'], cmd = 'cat $< >$@')\n"
            );
        } else {
            std::fs::create_dir_all(ws.root.join("f")).unwrap();
            std::os::unix::fs::symlink(format!("../in{at}"), ws.root.join(&own)).unwrap();
        }
        let files: Vec<String> = reached[at].iter().map(|at| format!("f/{at:02}")).collect();
        build += &format!(
            "{kind}(name = 'l{at}', srcs = ['{own}'], data = {used:?})\nalias(name = 'a{at}', actual = 'l{at}')
sh_test(name = 't{at}', srcs = ['t.sh'], data = ['l{at}'], args = {files:?})\n"
        );
    }
    ws.script("t.sh", r#"mark ran "${TEST_TARGET#//:t}"; cat f/*; [ "$(echo f/*)" = "$*" ]"#)
        .file("BUILD", build);
    (ws, reached)
}

fn ran(ws: &Workspace) -> Vec<usize> {
    let mut tests: Vec<usize> = ws.take("ran").iter().map(|at| at.parse().unwrap()).collect();
    tests.sort();
    tests
}

#[test]
fn a_test_sees_just_what_it_reaches_however_it_is_run() {
    for seed in 0..4 {
        let (ws, _) = graph(seed);
        let bundle = ws.outside("bundle").display().to_string();
        ws.rulegen(&["bundle", "--out", &bundle]).is(0);
        ws.emit("plan", &[]).emit("ninja", &[]);
        let ways: [&dyn Fn(); 4] = [
            &|| drop(ws.run(0, &["-j1"])),
            &|| drop(ws.run(0, &["--plan=rulegen-out/plan"])),
            &|| drop(ws.ninja(&[]).is(0)),
            &|| drop(ws.tool(&format!("{bundle}/run"), &[]).is(0)),
        ];
        for way in ways {
            way();
            assert_eq!(ran(&ws), Vec::from_iter(0..LIBRARIES), "seed {seed}");
        }
        assert_eq!(ws.read("rulegen-out/plan/plan.json").matches(r#"":"f/00"}"#).count(), 1);
    }
}

#[test]
fn a_change_reruns_just_the_tests_that_reach_it_whatever_was_selected_before() {
    for seed in 0..3 {
        let (ws, reached) = graph(seed);
        ws.run(0, &["--cache", ":t11"]);
        ws.run(0, &["--cache"]);
        assert_eq!(ran(&ws), Vec::from_iter(0..LIBRARIES));
        for changed in [0, 3, 7] {
            ws.file(&format!("in{changed}"), "second").run(0, &["--cache"]);
            let users = (0..LIBRARIES).filter(|at| reached[*at].contains(&changed));
            assert_eq!(ran(&ws), Vec::from_iter(users), "seed {seed}");
        }
    }
}

#[test]
fn a_pass_is_not_kept_if_a_distant_library_changes_during_the_run() {
    let ws = Workspace::new();
    ws.script("t.sh", r#"mark ran 0; [ ! -e "$MARKS/edit" ] || echo second >"$HOME/work space/far""#)
        .file("far", "first\n")
        .file(
            "BUILD",
            "filegroup(name = 'b', srcs = ['far'])\nfilegroup(name = 'a', srcs = ['b'])
sh_test(name = 't', srcs = ['t.sh'], data = ['a'])",
        );
    std::fs::write(ws.mark("edit"), "").unwrap();
    ws.run(0, &["--cache"]);
    ws.take("edit");
    ws.file("far", "first\n").run(0, &["--cache"]);
    ws.run(0, &["--cache"]);
    assert_eq!(ran(&ws), [0, 0]);
}

#[test]
fn a_plan_whose_set_holds_itself_is_refused() {
    let (ws, _) = graph(0);
    let plan = ws.emit("plan", &[]).read("rulegen-out/plan/plan.json");
    ws.file("rulegen-out/plan/plan.json", plan.replace(r#"{"source":"t.sh"}"#, r#"{"set":0}"#));
    ws.rulegen(&["run", "--plan=rulegen-out/plan"]).is(1).says("file set 0 holds what is no earlier set");
}

#[test]
fn the_module_path_follows_each_dependency_to_its_end_before_the_next() {
    let ws = Workspace::new();
    let library = |name, deps| format!("py_library(name = '{name}', imports = ['{name}'], deps = {deps})\n");
    let build =
        [library("a", "['b', 'c']"), library("b", "[]"), library("c", "['b']"), library("d", "['c']")];
    ws.file(
        "t.py",
        "import os\nfound = [os.path.basename(p) for p in os.environ['PYTHONPATH'].split(':')]
assert [name for name in found if len(name) == 1] == list('tabcd'), found",
    );
    ws.file(
        "BUILD",
        build.concat() + "py_test(name = 't', srcs = ['t.py'], imports = ['t'], deps = ['a', 'b', 'd'])",
    );
    ws.run(0, &[]).has(":t", "passed", "");
}

#[test]
fn tests_that_share_a_long_list_each_depend_on_all_of_it() {
    let ws = Workspace::new();
    (0..20).for_each(|at| _ = ws.file(&format!("d/{at}"), ""));
    let build = "filegroup(name = 'g', srcs = ['other'])
DATA = glob(['d/*']) + ['g']
[sh_test(name = name, srcs = ['t.sh'], data = DATA) for name in ['a', 'b']]
sh_test(name = 'lone', srcs = ['t.sh'], args = ['lone'])";
    ws.script("t.sh", r#"[ $# = 1 ] || [ "$(ls d/* other | wc -l)" = 21 ]"#)
        .file("other", "")
        .file("BUILD", build);
    assert_eq!(ws.run(0, &[]).count("passed"), 3);
    let dot = ws.rulegen(&["list", "--output=dot"]).is(0).says(r#""//:b" -> "//:d/7""#).stdout;
    assert_eq!((dot.matches("->").count(), dot.matches("shape=").count()), (2 * 22 + 2, 26));

    for changed in ["d/7", "other"] {
        let commit =
            "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm t";
        ws.tool("sh", &["-c", commit]).is(0);
        assert_eq!(ws.file(changed, "new").list(&["--changed-since=HEAD"]), ["//:a", "//:b"]);
    }
    ws.file("BUILD", build.replace("['g']", "['g', 'absent']"));
    ws.rulegen(&["run"]).is(1).says("no such target or source file //:absent");
}

#[test]
fn a_test_waits_for_every_genrule_of_a_large_library_and_is_told_which_has_failed() {
    let ws = Workspace::new();
    let build = "[genrule(name = 'g%d' % n, outs = ['o/%d' % n], cmd = '[ ! -e $$MARKS/break%d ]; touch $@' % n) for n in range(70)]
filegroup(name = 'made', srcs = ['o/%d' % n for n in range(70)])
[sh_test(name = name, srcs = ['t.sh'], data = ['made']) for name in ['a', 'b']]";
    ws.script("t.sh", r#"[ "$(cat o/* && ls o | wc -l)" = 70 ]"#).file("BUILD", build);
    ws.emit("ninja", &[]).emit("ctest", &[]).emit("plan", &[]);
    assert_eq!(ws.read("rulegen-out/plan/plan.json").matches(r#""after":[70]"#).count(), 2);
    ws.ninja(&[]).is(0);
    ws.ctest(&["-j2"]).is(0);
    for results in [ws.run(0, &["--cache"]), ws.results_of("ninja"), ws.results_of("ctest")] {
        assert_eq!(results.count("passed"), 2);
    }

    std::fs::write(ws.mark("break33"), "").unwrap();
    ws.file("BUILD", build.replace("touch", "touch  "));
    ws.ninja(&[]).fails();
    ws.ctest(&["-j2"]).fails();
    for results in [ws.run(1, &["--cache"]), ws.results_of("ninja")] {
        results.has(":a", "error", "the genrule //:g33 failed");
    }
}

#[test]
fn a_glob_passes_over_a_link_to_a_folder_above_itself() {
    let ws = Workspace::new();
    ws.script("t.sh", "").file("a/near", "").file("a/b/far", "");
    std::os::unix::fs::symlink("..", ws.root.join("a/b/up")).unwrap();
    let test = |pattern| format!("sh_test(name = 't', srcs = ['t.sh'], tags = glob(['{pattern}']))");
    assert_eq!(ws.file("BUILD", test("a/b/**")).tags("//...")["//:t"], ["a/b/far"]);
    assert_eq!(ws.file("BUILD", test("*/*/*/*")).tags("//...")["//:t"], [""; 0]);
}
