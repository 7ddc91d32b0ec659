//! A file as people really save it reads like a clean one.

use serde_json::json;

use crate::workspace::{LOAD, Workspace};

const FILES: [(&str, &str); 8] = [
    (
        "WORKSPACE",
        "# Größe\nbackend(name = 'fast', driver = 'cuda')\nlane(name = 'l', devices = 'devices.json')\n",
    ),
    (".bazelignore", "# übrig\nold\n"),
    ("old/BUILD", "broken(\n"),
    ("m.bzl", "# 設定\nWORD = '''é\n日本'''\nSIZE = \\\n    '8GiB'\n"),
    (
        "BUILD",
        "# größe\nload(':m.bzl', 'SIZE', 'WORD')\nLOAD\ne2e_test_suite(\n    name = 's',\n    srcs = ['t.sh'],\n    backends = ['fast'],\n    \
      params = {'p': ['ü', 'x', 'y']},\n    device_memory = SIZE,\n    env = {'WORD': WORD},\n    checks = [check.sqlite('a.db', rules = ['rules.json'])],\n)\n",
    ),
    (
        "devices.json",
        "{\"devices\": [\n{\"name\": \"gpü\", \"drivers\": {\"cuda\": \"0\"}, \"memory\": \"8GiB\"}\n]}\n",
    ),
    ("rules.json", "{\"required_tables\": [\n{\"name\": \"tä\", \"min_rows\": 0}\n]}\n"),
    (
        "rulegen-expectations.toml",
        "# später\n[[exclude]]\nsuite = \"//:s\"\np = \"y\"\nreason = \"zu groß\"\n",
    ),
];

fn check(ws: &Workspace, save: impl Fn(&str) -> Vec<u8>) {
    FILES.iter().for_each(|(path, text)| _ = ws.file(path, save(&text.replace("LOAD\n", LOAD))));
    let database = "python3 -c \"import sqlite3; sqlite3.connect('a.db').execute('create table tä(x)')\"";
    ws.script(
        "t.sh",
        &format!("[ \"$WORD\" = $'é\\n日本' ]; cd \"$TEST_UNDECLARED_OUTPUTS_DIR\"; {database}"),
    );
    let results = ws.run(0, &["--devices=devices.json"]);
    results.has("ü__target_backends__fast", "passed", "").has(
        "y__target_backends__fast",
        "skipped",
        "zu groß",
    );
    assert_eq!(
        (results.tests().len(), &results.test("x__target_backends__fast")["devices"]),
        (3, &json!(["gpü"]))
    );
}

#[test]
fn line_ends_and_byte_order_marks_change_nothing() {
    let ways: [fn(&str) -> Vec<u8>; 6] = [
        |text| text.into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace('\n', "\r").into(),
        |text| text.trim_end().into(),
        |text| format!("\u{feff}{text}").into(),
        |text| {
            format!("\u{feff}{text}")
                .replace('\n', "\r\n")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
    ];
    ways.iter().for_each(|save| check(&Workspace::new(), save));
}

#[test]
fn a_size_reads_however_it_is_spelt() {
    for size in ["8GB", "8 GiB", "8g", "8192 mb", "8589934592"] {
        for file in ["'8GiB'", "\"8GiB\""] {
            check(&Workspace::new(), |text| text.replace(file, &format!("\"{size}\"")).into());
        }
    }
}

#[test]
fn a_workspace_may_have_any_path_and_be_reached_through_a_link() {
    let mut ws = Workspace::empty("my 'work' $pace & ü");
    let link = ws.outside("the link");
    std::os::unix::fs::symlink(std::mem::replace(&mut ws.root, link.clone()), &link).unwrap();
    ws.env.insert("PWD", link.display().to_string());
    ws.env.insert("RULEGEN_DEVICES_FILE", link.join("devices.json").display().to_string());
    check(&ws, |text| text.into());
    let out = format!("--out={}/rulegen-out/ninja", link.display());
    ws.emit("ninja", &["-C", link.to_str().unwrap(), &out]).ninja(&[]).is(0).says("2 passed");
    ws.emit("ctest", &[]).ctest(&[]).is(0).says("2 passed");
}

#[test]
fn a_python_file_in_another_encoding_must_run_its_tests_too() {
    let ws = Workspace::new();
    ws.file("t.py", b"# coding: latin-1\n# \xe9\ndef test_a():\n    assert False\n")
        .file("BUILD", "py_test(name = 't', srcs = ['t.py'])");
    ws.run(3, &[]).has(":t", "error", "never runs them");
}
