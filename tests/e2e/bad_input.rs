//! Each fault gives its place, the calls that led there, and the nearest name.

use crate::workspace::{LOAD, Workspace};

/// Puts `call` on line 4 of a macro that line 3 of a BUILD file calls, and expects each of `parts`.
#[track_caller]
fn refused(call: &str, parts: &[&str]) {
    let ws = Workspace::new();
    ws.file("p/good_test.py", "")
        .file("p/t.sh", "")
        .file("lib/BUILD", "py_library(name = 'helpers')")
        .file("lib/x.txt", "");
    ws.file("p/m.bzl", format!("{LOAD}\ndef outer():\n    {call}\n"));
    ws.file("p/BUILD", "load(':m.bzl', 'outer')\n\nouter()\n");
    let mut output = ws.rulegen(&["emit", "--format", "plan", "//p:all"]).is(1);
    for part in ["p/m.bzl:4", "p/BUILD:3"].iter().chain(parts) {
        output = output.says(part);
    }
    assert!(!ws.root.join("rulegen-out").exists());
}

fn suite(more: &str) -> String {
    format!("e2e_test_suite(name = 's', srcs = ['good_test.py'], backends = ['cuda'], {more})")
}

fn test(more: &str) -> String {
    format!("native.sh_test(name = 't', srcs = ['t.sh'], {more})")
}

#[test]
fn misspelt_names_get_a_suggestion() {
    refused(
        "native.py_test(name = 't', srcs = ['god_test.py'])",
        &["//p:god_test.py", "did you mean \"good_test.py\""],
    );
    refused(
        "native.py_test(name = 'god_test', srcs = ['good_test.py'])",
        &["main", "did you mean \"good_test.py\""],
    );
    refused(&test("tgas = []"), &["no attribute \"tgas\"", "did you mean \"tags\""]);
    refused(&test("size = 'smal'"), &["did you mean \"small\""]);
    refused(&test("timeout = 'lnog'"), &["did you mean \"long\""]);
    refused(&test("data = ['//lib:helper']"), &["did you mean \"helpers\""]);
    refused(&test("data = ['//lbi:helpers']"), &["no such package", "did you mean //lib"]);
    refused(&test("args = ['$(BAKEND)']"), &["did you mean \"BACKEND\""]);
    refused(&suite("runner = 'pytset'"), &["did you mean \"pytest\""]);
    refused(&suite("reference_backnd = 'tf'"), &["did you mean \"reference_backend\""]);
    refused(&suite("reference_backend = 'tflte'"), &["did you mean \"tflite\""]);
    refused(&suite("exclude = [{'src': 'god_test.py'}]"), &["in exclude", "did you mean \"good_test.py\""]);
    refused(
        &suite("params = {'t': ['float16']}, include = [{'t': 'flaot16'}]"),
        &["did you mean \"float16\""],
    );
    refused(&suite("known_failing = [{'raeson': ''}]"), &["did you mean \"reason\""]);
    refused(&suite("requires = {'features': ['fp61']}"), &["did you mean \"fp16\""]);
    let fixture = "fixture(name = 'golden', src = 't.sh', params = ['dtype']); ";
    refused(
        &(fixture.to_owned() + &suite("fixtures = [':golden'], params = {'dtpye': [1]}")),
        &["did you mean \"dtpye\""],
    );
    refused(
        &(fixture.to_owned()
            + &suite("fixtures = [':golden'], params = {'dtype': [1]}, args = ['$(FIXTURE glden)']")),
        &["did you mean \"golden\""],
    );
    refused("native.py_tset(name = 't')", &["py_test"]);
}

/// Field report 4.
#[test]
fn a_typo_never_becomes_a_test_that_is_skipped_for_ever() {
    let vulkan = &["vulkna", "did you mean \"vulkan\""];
    refused("e2e_test_suite(name = 's', srcs = ['good_test.py'], backends = ['vulkna'])", vulkan);
    refused(&test("tags = ['driver=vulkna']"), vulkan);
    refused(&test("tags = ['requires-gpu-vulkna']"), vulkan);
    refused(&suite("requires = {'vulkna': {}}"), vulkan);
    refused(&suite("requires = {'vendor': 'nvida'}"), &["did you mean \"nvidia\""]);
    refused(&suite("requires = {'arch': '>=sm80'}"), &["did you mean \"sm_80\""]);
    refused(&suite("requires = {'category': 'instict'}"), &["did you mean \"instinct\""]);
    refused(&suite("requires = {'features': ['shaderFlaot16']}"), &["did you mean \"shaderFloat16\""]);
    refused(&suite("overrides = [{'when': 'cdua', 'devices': 2}]"), &["did you mean \"cuda\""]);
    refused(&suite("overrides = [{'when': {'vender': 'amd'}}]"), &["did you mean \"vendor\""]);

    let ws = Workspace::new();
    ws.script("t.sh", "mark ran").file("BUILD", "sh_test(name = 't', srcs = ['t.sh'], tags = ['vulkna'])");
    ws.rulegen(&["run", "--backend", "vulkna"]).is(2).says(vulkan[1]);
    ws.rulegen(&["run", "--require", "vulkna"]).is(2).says(vulkan[1]);
    ws.file("d.json", r#"{"devices": [{"name": "a", "drivers": {"vulkna": "0"}}]}"#);
    ws.rulegen(&["run", "--devices", "d.json"]).is(2).says("d.json").says(vulkan[1]);
    assert!(ws.take("ran").is_empty());
    ws.run(0, &[]);
    ws.file("WORKSPACE", "\nbackend(name = 'b', driver = 'vulkna')");
    ws.rulegen(&["list"]).is(1).says("WORKSPACE:2").says(vulkan[1]);
}

#[test]
fn wrong_definitions_say_what_is_wrong() {
    refused(&format!("[{} for _ in 'ab'.elems()]", test("")), &["duplicate target //p:t", "first declared"]);
    refused(&test("helper = True"), &["must be tagged"]);
    refused(&test("compare = True"), &["needs a \"reference\""]);
    refused(&test("tags = 'slow'"), &["\"tags\"", "expected a list"]);
    refused(&test("data = ['//lib:x.txt']"), &["exports_files([\"x.txt\"])"]);
    refused(&test("data = ['../lib/x.txt']"), &["invalid target name"]);
    refused(&test("data = [':t']"), &["dependency cycle: //p:t -> //p:t"]);
    refused(&test("args = ['$(location //lib:helpers)']"), &["is not in this target's srcs, deps or data"]);
    refused(&test("args = [\"it's\"]"), &["never closed"]);
    refused(&suite("device_memory = 'lots'"), &["\"lots\" is not a size"]);
    refused(&suite("params = {'x': [1, '1']}"), &["two cells have the name", "x 1", "x \"1\""]);

    refused(&suite("known_failing = [{'stage': 'compile'}]"), &["has no compile step"]);
    refused(&suite("known_failing = [{'message': '('}]"), &["\"message\"", "unclosed group"]);
    refused(&suite("args = ['$(COMPILED)']"), &["needs a \"compile\" step"]);
    refused(&suite("compile = ['cc', '$(DEVICE)']"), &["cannot use $(DEVICE)"]);
    refused(&suite("fixtures = ['//lib:helpers']"), &["takes fixtures"]);
    refused(&suite("env = ['A']"), &["env must be a dict"]);
    refused(&test("tags = ['gpu'], requires = {'cuda': {'arch': 'sm_90'}}"), &["this test names none"]);
    let fixtures = "fixture(name = 'a', src = 't.sh'); fixture(name = 'b', src = 't.sh', cache = True, fixtures = [':a']); ";
    refused(&(fixtures.to_owned() + &suite("fixtures = [':b']")), &["needs cache = True too"]);
    refused(&suite("overrides = [{'when': {'arch': 'sm_80'}, 'devices': 2}]"), &["decides which device"]);
    refused(
        "e2e_test_suite(name = 's', srcs = native.glob(['*.none']), backends = ['cpu'])",
        &["has no tests"],
    );
    refused("native.test_suite(name = 's', tests = ['//lib:helpers'])", &["no test or test_suite"]);
}

#[test]
fn faults_in_loading_name_the_chain_of_loads() {
    let ws = Workspace::new();
    ws.file("BUILD", "\nload(':a.bzl', 'a')").file("a.bzl", "load(':b.bzl', 'b')\na = 1");
    ws.file("b.bzl", "\n\nload(':a.bzl', 'a')\nb = 1");
    let cycle = "load cycle: //:a.bzl -> //:b.bzl -> //:a.bzl";
    ws.rulegen(&["list"]).is(1).says(cycle).says("b.bzl:3").says("a.bzl:1").says("BUILD:2");
    ws.file("b.bzl", "b = 1\nc = = 2");
    ws.rulegen(&["list"]).is(1).says("b.bzl:2").says("a.bzl:1").says("BUILD:2");
    ws.file("b.bzl", b"b = 1\n# caf\xe9\n");
    ws.rulegen(&["list"]).is(1).says("b.bzl:2: not valid UTF-8");
    ws.file("BUILD", "e2e_test_suite(name = 's')").rulegen(&["list"]).is(1).says("add load(");
    ws.file("BUILD", "load('@rulegen//rules:defs.bzl', 'e2e_test_siute')")
        .rulegen(&["list"])
        .is(1)
        .says("did you mean");
    ws.file("BUILD", "load(':aa.bzl', 'a')");
    ws.rulegen(&["list"]).is(1).says("BUILD:1").says("did you mean \"a.bzl\"");
}

#[test]
fn wrong_command_lines_are_refused_before_anything_runs() {
    let ws = Workspace::new();
    ws.file("suite/t.sh", "").file("suite/BUILD", "sh_test(name = 'conv', srcs = ['t.sh'])");
    ws.rulegen(&["run", "//suite:cnov"]).is(1).says("did you mean \"conv\"");
    ws.rulegen(&["run", "//siute:all"]).is(1).says("did you mean //suite");
    ws.rulegen(&["run", "//siute/..."]).is(1).says("did you mean //suite");
    ws.rulegen(&["run", "--test_size_filters=smal"]).is(2).says("did you mean \"small\"");
    ws.rulegen(&["run", "--lane", "x"]).is(2).says("unknown lane");
    ws.rulegen(&["run", "-j0"]).is(2);
    ws.rulegen(&["run", "--results", "suite/BUILD"]).is(2).says("would replace a definition");
    ws.rulegen(&["run", "--results", ":conv"]).is(2).says("that is a pattern");
    ws.file(
        "d.json",
        r#"{"devices": [{"name": "a", "drivers": {"cuda": "0"}}, {"name": "b", "drivers": {"cuda": "0"}}]}"#,
    );
    ws.rulegen(&["run", "--devices=d.json"]).is(2).says("two devices have the cuda id \"0\"");
    Workspace::empty("nothing").rulegen(&["list"]).is(1).says("rulegen init");
}
