//! `rulegen bundle`

use std::fs;

use crate::workspace::{Results, Workspace};

#[test]
fn a_bundle_runs_moved_and_read_only_with_the_sources_gone() {
    let mut ws = Workspace::with_gpus(0);
    ws.file("p/lib.py", "N = 2").file("p/real.txt", "seed").file("p/unused.txt", "").file("p/other.py", "");
    std::os::unix::fs::symlink(ws.root.join("p/real.txt"), ws.root.join("p/in.txt")).unwrap();
    ws.file("p/t.py", "import lib, os\nassert open('p/made.txt').read() == open('p/in.txt').read() * lib.N\nprint(1.0, file=open(os.environ['TEST_UNDECLARED_OUTPUTS_DIR'] + '/n', 'w'))");
    ws.script("p/up.sh", "").script("p/c.sh", "mark checked");
    ws.build("p", "py_library(name = 'lib', srcs = ['lib.py'])
py_test(name = 'other', srcs = ['other.py'])
genrule(name = 'make', srcs = ['in.txt'], outs = ['made.txt'], cmd = 'cat $< $< > $@')
fixture(name = 'f', src = 'up.sh')
e2e_test_suite(name = 's', srcs = ['t.py'], backends = ['llvm', 'cuda'], deps = [':lib'], data = ['in.txt', 'made.txt'], fixtures = [':f'],
    reference_backend = 'cpu', compare = True, checks = [check.command('c.sh')])");
    let (made, moved, results) = (ws.outside("made"), ws.outside("it's moved"), ws.outside("r.json"));
    ws.rulegen(&["bundle", "//p:s", "--out", made.to_str().unwrap()]).is(0).says("Bundled 2 tests");
    fs::rename(made, &moved).unwrap();
    fs::remove_dir_all(&ws.root).unwrap();
    fs::create_dir(&ws.root).unwrap();
    let (folder, run) = (moved.to_str().unwrap(), moved.join("run").display().to_string());
    ws.tool("chmod", &["-R", "a-w", folder]).is(0);
    let listing = |ws: &Workspace| {
        ws.tool("find", &[folder, "-printf", "%P %T@\n"]).lacks("unused").lacks("other").stdout
    };
    let before = listing(&ws);

    ws.tool(&run, &["--results", results.to_str().unwrap()]).is(0);
    Results::read(&results).has("llvm", "passed", "").has("cuda", "skipped", "cuda device");
    ws.tool(&run, &["--require=cuda"]).is(36);
    ws.devices(serde_json::json!([{"name": "g", "drivers": {"cuda": "0"}}]));
    ws.tool(&run, &["--backend=cuda"]).is(0).says("1 passed");
    assert!(ws.take("checked").len() >= 2);
    assert_eq!(listing(&ws), before);
    ws.tool("chmod", &["-R", "u+w", folder]).is(0);
}

#[test]
fn neither_a_bundle_nor_a_run_replaces_a_file_of_the_users() {
    let ws = Workspace::new();
    ws.script("a.sh", "")
        .script("b.sh", "")
        .build("", "[sh_test(name = n, srcs = [n + '.sh']) for n in ['a', 'b']]");
    ws.rulegen(&["bundle", "--out=dist"]).is(0);
    ws.rulegen(&["bundle", "--out=dist", "//:a"]).is(0);
    assert!(!ws.root.join("dist/files/b.sh").exists());
    ws.file("mine/run", "mine").rulegen(&["bundle", "--out=mine"]).fails();
    ws.file("mine/runs/1/data", "").file("mine/latest", "mine");
    for _ in 0..7 {
        ws.run(0, &["--output-dir=mine", "//:a"]);
    }
    assert_eq!(
        ["run", "runs/1/data", "latest"].map(|path| ws.read(&format!("mine/{path}"))),
        ["mine", "", "mine"]
    );
}
