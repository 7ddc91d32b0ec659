//! JUnit XML, Markdown and the HTML page, each read by the real thing.

use crate::workspace::{PROJECT, Results, Workspace};

const SECRET: &str = "hunter2-inherited";
const ODD: &str = "<img src=x onerror=alert(1)> ]]> &amp; `|[a](b) @you";

/// Has run, and written every report.
fn reported() -> Workspace {
    let mut ws = Workspace::with_gpus(2);
    ws.env.extend([("API_TOKEN", SECRET.to_owned()), ("HARMLESS", "value-of-harmless".to_owned())]);
    ws.script("p/odd.sh", r#"printf '</script></pre>]]><b>\x01\x1b[31m\xff\xef\xbf\xbe\n\n# x\n'; env; echo "$API_TOKEN"; exit 1"#);
    ws.script(
        "p/t.sh",
        r#"sleep 0.05; [ "$*" != "--target_backends=cuda --dtype=f16" ] || { echo wrong; exit 1; }"#,
    );
    ws.file("p/cases_test.py", "import pytest\ndef test_good(): pass\ndef test_bad(): assert 1 < 0, 'a & b'\ndef test_shy(): pytest.skip('not here')");
    let build = format!(
        "sh_test(name = {ODD:?}, srcs = ['odd.sh'])\n\
         e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cpu', 'cuda', 'hip'], params = {{'dtype': ['f16', 'f32']}})\n\
         e2e_test_suite(name = 'py', srcs = ['cases_test.py'], backends = ['cpu', 'cuda'], runner = 'pytest', known_failing = ['cuda'])"
    );
    ws.build("p", &build);
    ws.rulegen(&[
        "run",
        "--test_env=API_TOKEN",
        "--results=r.json",
        "--junit=j.xml",
        "--html=h.html",
        "--markdown=m.md",
    ])
    .is(3);
    ws
}

fn check(ws: &Workspace, args: &[&str]) {
    ws.tool("python3", &[&[&*format!("{PROJECT}/tests/data/check_reports.py")], args].concat()).is(0);
}

#[test]
fn junit_validates_and_has_the_tests_own_cases_and_markdown_keeps_text_as_text() {
    let ws = reported();
    check(&ws, &["junit", "j.xml", ODD]);
    check(&ws, &["markdown", "m.md", ODD]);

    // Another machine has only the results file.
    ws.rulegen(&["clean"]).is(0);
    ws.rulegen(&["report", "r.json", "--junit=again.xml"]).is(3);
    assert_eq!(ws.read("again.xml"), ws.read("j.xml"));
}

#[test]
fn nothing_that_is_written_holds_the_value_of_an_inherited_variable() {
    let ws = reported();
    ws.emit("plan", &[]).emit("ninja", &[]).emit("ctest", &[]).rulegen(&["bundle", "--out=packed"]).is(0);
    let written = [
        "r.json",
        "j.xml",
        "h.html",
        "m.md",
        "packed",
        "rulegen-out/plan",
        "rulegen-out/ninja",
        "rulegen-out/ctest",
    ];
    ws.tool("grep", &[&["-rl", "-e", SECRET, "-e", "value-of-harmless"], &written[..]].concat()).is(1);
    assert!(ws.read("r.json").contains("API_TOKEN=$API_TOKEN"));
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_works_in_chromium_by_keyboard_and_in_the_dark() {
    check(&reported(), &["page", "h.html", ODD]);
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_stays_small_at_100000_tests() {
    let ws = Workspace::with_gpus(0);
    ws.script("p/t.sh", "").build("p", "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cuda', 'hip'], params = {'a': list(range(250)), 'b': list(range(200))})");
    ws.rulegen(&["run", "--html=h.html", "--markdown=m.md", "--results=r.json"]).is(4);
    assert_eq!(Results::read(&ws.root.join("r.json")).tests().len(), 100_000);
    assert!(ws.read("h.html").len() < 16 << 20 && ws.read("m.md").len() < 1 << 20);
    check(&ws, &["large_page", "h.html"]);
}

#[test]
fn a_secret_is_taken_out_when_it_is_escaped_shortened_or_the_name_of_a_case() {
    let mut ws = Workspace::new();
    let secrets = [
        ("DB_PASSWORD", "ZZpw$ord\"1\\x'"),
        ("PEM_KEY", "ZZfirst\nZZsecond"),
        ("MY_TOKEN", "ZZtok12345"),
        ("DB_URL", "postgres://u:ZZdb1234@h/d"),
    ];
    ws.env.extend(secrets.map(|(name, value)| (name, value.to_owned())));
    ws.file("p/a_test.py", "import json, os, pytest\n@pytest.mark.parametrize('k', [os.environ['MY_TOKEN']])\ndef test_a(k):\n    \
        print(os.environ, os.environb, json.dumps(dict(os.environ)), os.environ['DB_URL'][:19] + '...')\n    os.system('bash -c \"export -p\"')\n    assert 0");
    ws.build("p", "e2e_test_suite(name = 's', srcs = ['a_test.py'], backends = ['cpu'], runner = 'pytest')");
    let results = ws.run(3, &[]).0.to_string();
    assert!(
        results.contains("test_a[$MY_TOKEN]") && results.contains("declare -x") && !results.contains("ZZ"),
        "{results}"
    );
}

#[test]
fn cases_whose_names_differ_only_in_spaces_keep_them() {
    let ws = Workspace::new();
    ws.file("t.py", "import pytest\n@pytest.mark.parametrize('s', [' ', '  '])\ndef test_a(s): pass");
    ws.file("BUILD", "py_test(name = 't', srcs = ['t.py'], runner = 'pytest')").run(0, &["--junit=r.xml"]);
    assert!(["test_a[ ]", "test_a[  ]"].iter().all(|name| ws.read("r.xml").contains(name)));
}
