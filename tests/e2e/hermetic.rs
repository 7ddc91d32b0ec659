//! `hermetic = False`

use crate::daily::git;
use crate::workspace::Workspace;

fn workspace() -> Workspace {
    let ws = Workspace::new();
    ws.file("p/helper.py", "N = 1").file("undeclared.txt", "1").file(".gitignore", "__pycache__\nwritten");
    ws.file("p/a_test.py", "import helper, os\ndef test_a():\n    assert helper.N == int(open('undeclared.txt').read()) == int(open(os.environ['MADE']).read())");
    ws.file("p/plain.py", "import helper")
        .script("p/t.sh", r#"[ "$(cat "$1")" = 1 ]; [ -e WORKSPACE ]; mark ran"#)
        .script("p/w.sh", "echo new >written");
    ws.build("p", "genrule(name = 'g', outs = ['made'], cmd = 'echo 1 >$@')\n\
        e2e_test_suite(name = 's', srcs = ['a_test.py'], backends = ['cpu'], runner = 'pytest', hermetic = False, data = ['made'], env = {'MADE': '$(location made)'})\n\
        py_test(name = 'plain', srcs = ['plain.py'], hermetic = False)\n\
        sh_test(name = 'sh', srcs = ['t.sh'], hermetic = False, data = ['made'], args = ['$(location made)'])\n\
        sh_test(name = 'writes', srcs = ['w.sh'], hermetic = False, tags = ['manual'])\nsh_test(name = 'other', srcs = ['w.sh'])");
    ws
}

#[test]
fn such_a_test_runs_in_the_checkout_in_every_way_that_has_one() {
    let ws = workspace();
    assert_eq!(ws.run(0, &[]).count("passed"), 4);
    assert!(!ws.root.join("written").exists());
    ws.run(0, &["//p:writes"]);
    assert_eq!(ws.read("written"), "new\n");
    ws.emit("plan", &[]).run(0, &["--plan=rulegen-out/plan"]);
    ws.emit("ninja", &[]).ninja(&[]).is(0);
    ws.emit("ctest", &[]).ctest(&[]).is(0);
    ws.rulegen(&["bundle", "--out=../bundle"]).is(2).says("hermetic = False");
    ws.rulegen(&["run", "--dry-run", crate::remote::REMOTE]).is(3).says("tag it no-remote");
}

#[test]
fn such_a_test_depends_on_every_file() {
    let ws = workspace();
    let flags = ["run", "--cache", "--results=results.json"];
    ws.rulegen(&flags).is(0).lacks("cached");
    ws.rulegen(&flags).is(0).says("(4 cached)");
    git(&ws, &["init", "-q"]);
    git(&ws, &["add", "."]);
    git(&ws, &["commit", "-qm", "first"]);
    assert!(ws.list(&["--changed-since=HEAD"]).is_empty());
    ws.file("undeclared.txt", "2").run(3, &["--cache"]).has("cpu", "failed", "");
    assert_eq!(
        ws.list(&["--changed-since=HEAD"]),
        ["//p:plain", "//p:s__a_test__target_backends__cpu", "//p:sh"]
    );
}
