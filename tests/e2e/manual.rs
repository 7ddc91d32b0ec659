//! Every example of the README and of docs/ works as it is written, and every name is documented.

use std::collections::BTreeSet;
use std::fs;

use regex::Regex;
use serde_json::json;

use crate::remote::{REMOTE, cluster};
use crate::workspace::{Bazel, LOAD, PROJECT, RULEGEN, Workspace, finish};

fn read(path: &str) -> String {
    fs::read_to_string(format!("{PROJECT}/{path}")).unwrap()
}

fn pages() -> Vec<String> {
    let names = fs::read_dir(format!("{PROJECT}/docs")).unwrap().map(|entry| entry.unwrap().file_name());
    let paths = names.map(|name| format!("docs/{}", name.display())).filter(|path| path.ends_with(".md"));
    paths.chain(["README.md".to_owned()]).collect()
}

fn all(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

fn blocks(page: &str) -> Vec<String> {
    let unindent = |block: &String| {
        let indent = block.len() - block.trim_start_matches(' ').len();
        block.lines().map(|line| format!("{}\n", line.get(indent..).unwrap_or_default())).collect()
    };
    all(r"(?ms)^ *```\w+\n(.*?)^ *```", &read(page)).iter().map(unindent).collect()
}

/// All of a page's examples, so that a new one fails its page's test.
#[track_caller]
fn examples<const N: usize>(page: &str) -> [String; N] {
    blocks(page).try_into().unwrap()
}

/// With rulegen on PATH, and a test `t.sh` that notes its arguments.
fn workspace(mut ws: Workspace) -> Workspace {
    ws.env.insert("PATH", format!("{}:{}", RULEGEN.strip_suffix("/rulegen").unwrap(), ws.env["PATH"]));
    ws.script("t.sh", "mark ran \"$*\"");
    ws
}

fn shell(ws: &Workspace, script: &str) -> crate::workspace::Output {
    ws.tool("bash", &["-ec", script])
}

#[test]
fn every_page_with_examples_has_a_test() {
    let tests = [include_str!("manual.rs"), include_str!("merge.rs")].concat();
    let mut with_examples = pages().into_iter().filter(|page| !blocks(page).is_empty());
    assert_eq!(with_examples.find(|page| !tests.contains(&format!("{page}\")"))), None);
    // merge.rs runs both.
    examples::<2>("docs/ci.md");
}

#[test]
fn every_flag_attribute_and_setting_is_documented() {
    let page = Workspace::new().rulegen(&["man"]).is(0).stdout;
    assert!(page == read("docs/rulegen.1"), "run: cargo run man >docs/rulegen.1");
    let macros =
        ["e2e_test_suite", "checks", "fixture"].map(|name| read(&format!("rules/{name}.bzl"))).concat();
    let natives = read("src/load/root/settings.rs") + &read("src/load/primitives.rs");
    let signatures =
        all(r"(?s)\n    fn (\w+(?:<'v>)?\(.*?)\) ->", &read("src/load/root/settings.rs")).concat();
    let groups =
        all(r"(?s)const (?:BEYOND_BAZEL|NEEDS):.*?= &\[(.*?)\]", &read("src/graph/schema.rs")).join(",");
    let snake = |name: &String| all("([A-Z][a-z]+)", name).join("_").to_lowercase();
    let own_attributes = all(r"(\w+)", &groups).iter().map(snake).collect();
    let names = [
        all(r"(--[a-z_-]+)", &page.replace("\\-", "-").replace("\\f", " ")),
        all(r#"(?m)^    "(\w+)",$"#, &macros),
        all(r"(?m)^      (\w+): ", macros.replace("  within: ", "").as_str()),
        all(r"(?m)^    fn (\w+)", &natives),
        own_attributes,
        all(r"(\w+): ", &signatures.replace("eval:", "")),
    ];
    assert!(names.iter().all(|names| names.len() > 10));
    let code = all(r"(?s)`+([^`]+)`+", &pages().iter().map(|page| read(page)).collect::<String>()).join(" ");
    let known: BTreeSet<&str> = code.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).collect();
    let missing: BTreeSet<&String> =
        names.iter().flatten().filter(|name| !known.contains(name.as_str())).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn every_link_leads_somewhere() {
    for page in pages() {
        for link in all(r"\]\(([^)]+)\)", &read(&page)).iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                _ => format!("{}{file}", if page == "README.md" { "" } else { "docs/" }),
            };
            assert!(fs::exists(format!("{PROJECT}/{target}")).unwrap(), "{page}: {link}");
            let slug = |title: &String| title.to_lowercase().replace(' ', "-").replace(['`', ',', '\''], "");
            assert!(
                anchor.is_empty()
                    || all(r"(?m)^#+ (.*)", &read(&target)).iter().any(|title| slug(title) == anchor),
                "{page}: {link}"
            );
        }
    }
}

#[test]
#[ignore = "needs groff"]
fn the_man_page_renders() {
    let page = Workspace::new()
        .tool("groff", &["-man", "-ww", "-Tutf8", "-P-cbou", &format!("{PROJECT}/docs/rulegen.1")]);
    page.is(0).says("RULEGEN EMIT").says("--only-runnable").lacks("warning");
}

#[test]
fn readme() {
    let ([commands, suite, ending], ws) = (examples("README.md"), workspace(Workspace::with_gpus(1)));
    ws.tool("cp", &["-r", &format!("{PROJECT}/examples"), "."]).is(0);
    // scripts/check-install runs the ways to install.
    shell(
        &ws,
        &commands
            .lines()
            .next()
            .unwrap()
            .replace("cargo run --release --", "rulegen")
            .replace(" run ", " run --device-limit=0 "),
    )
    .is(0)
    .says("2 passed");
    ws.file("suite/a_test.py", "").file("suite/b_test.py", "").file("suite/BUILD.rulegen", suite);
    let table: String = ending.lines().take(2).map(|line| format!("  {line}\n")).collect();
    ws.rulegen(&["run", "//suite:all"])
        .is(0)
        .says(&table)
        .says("Skipped 2 tests: needs 1 hip device, found 0");
}

#[test]
fn suites() {
    let ([ops, compiled], ws) = (examples("docs/suites.md"), workspace(Workspace::with_gpus(1)));
    let source = "import sys; print(*sys.argv[1:])";
    ws.file("conv_test.py", source).file("scan_test.py", source).file("BUILD", ops);
    assert_eq!(ws.run(0, &[]).count("passed"), 12);
    ws.rulegen(&[
        "run",
        "--test_output=all",
        ":ops__conv_test__dtype__f16__m_n__small__target_backends__cuda",
    ])
    .says("--reference_backend=tf --target_backends=cuda --dtype=f16 --m=2 --n=3");

    ws.file(
        "WORKSPACE",
        "backend(name = 'vmvx', driver = 'cpu', args = ['--device=local-task'])\ndefault_backends(['vmvx'])",
    );
    ws.file("one.mlir", "func.func @main() -> i32 {\n%0 = arith.constant 42 : i32\nreturn %0 : i32\n}")
        .build("", &compiled);
    ws.rulegen(&["run", "--test_output=all"]).is(0).says("i32=42");
}

#[test]
fn running() {
    let ([test], ws) = (examples("docs/running.md"), Workspace::new());
    ws.file(
        "conv_test.py",
        format!("import numpy\nrun_conv = lambda backend, dtype, *shape: numpy.zeros(shape, dtype)\n{test}"),
    );
    ws.build("", "e2e_test_suite(name = 's', srcs = ['conv_test.py'], backends = ['cpu'], runner = 'pytest', params = {'dtype': ['f4'], ('m', 'n'): [(2, 3)]})");
    assert_eq!(ws.run(0, &[]).count("passed"), 1);
}

#[test]
fn bazel_projects() {
    let [list, repository, run, declarations, test_rule] = examples("docs/bazel.md");
    let mut ws = workspace(Workspace::new());
    ws.file("../bazel-skylib/BUILD", "").file(
        "../bazel-skylib/m.bzl",
        "def tests(name):\n    native.sh_test(name = name, srcs = ['//:t.sh'])",
    );
    ws.file("BUILD", "exports_files(['t.sh'])")
        .file("tests/BUILD", "load('@bazel_skylib//:m.bzl', 'tests')\ntests(name = 'plain')");
    shell(&ws, &list).says("local_repository(name = \"bazel_skylib\"");
    shell(ws.file("WORKSPACE.rulegen", &repository), &run).is(0).says("1 passed");

    let attrs = "{'srcs': attr.label_list(), 'tools': attr.label_list(), 'jobs': attr.int(default = 2), '_driver': attr.label(default = '//:t.sh')}";
    ws.file(
        "lit.bzl",
        format!("lit_test = rule(implementation = lambda ctx: None, test = True, attrs = {attrs})"),
    )
    .file("tests/a.mlir", "");
    ws.file(
        "tests/BUILD",
        "load('//:lit.bzl', 'lit_test')\nlit_test(name = 'lit', srcs = ['a.mlir'])\n\
        cc_test(name = 'cc', data = ['@llvm-project//llvm:FileCheck'], tags = ['driver=metal'])",
    );
    ws.script("build/tests/cc", "")
        .script("bin/FileCheck", "")
        .script("bin/lit", "mark ran \"lit $*\"")
        .file("build/lib/a.so", "");
    ws.script("tools/metal_devices.sh", r#"echo '{"devices": [{"name": "m", "drivers": {"metal": "0"}}]}'"#);
    ws.env.insert("PATH", format!("{}/bin:{}", ws.root.display(), ws.env["PATH"]));
    shell(ws.file("WORKSPACE.rulegen", declarations), &run).is(0).says("2 passed");
    ws.file("WORKSPACE.rulegen", test_rule)
        .file("tests/BUILD", ws.read("tests/BUILD").split("cc_test").next().unwrap())
        .run(0, &[]);
    assert_eq!(ws.take("ran"), ["", "lit tests/a.mlir", "--jobs=2 tests/a.mlir"]);
}

#[test]
fn checks() {
    let ([compare, checks, modes], mut ws) = (examples("docs/checks.md"), Workspace::new());
    ws.devices(json!([{"name": "gpu", "drivers": {"cuda": "0", "vulkan": "0"}}]));
    ws.script(
        "t.sh",
        "cd \"$TEST_UNDECLARED_OUTPUTS_DIR\"; [ $RULEGEN_BACKEND = cpu ] && echo 1.0 >x || echo 1.0005 >x",
    );
    ws.build("", &format!("SRCS = ['t.sh']\n{compare}"))
        .run(3, &[])
        .has("cuda", "failed", "1.0005")
        .has("vulkan", "passed", "");

    let trace = json!([{"ph": "X", "name": "main", "ts": 0, "dur": 9}, {"ph": "X", "name": "create", "cat": "api", "ts": 1, "dur": 1}]);
    ws.script("t.sh", "echo decoded 3").file("smi-rules.json", "");
    ws.script("profiler.sh", &format!("mark ran \"$RATE\"; [ \"$1\" != --sample ] || shift; echo '{trace}' >\"$TEST_UNDECLARED_OUTPUTS_DIR/a.pftrace\"; \"$@\""));
    let suite = "sh_binary(name = 'profiler', srcs = ['profiler.sh'])\ne2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cuda'], checks = checks, modes = modes)";
    assert_eq!(ws.file("BUILD", checks + &modes + suite).run(0, &[]).count("passed"), 2);
    assert_eq!(ws.take_sorted("ran"), ["", "100"]);
}

#[test]
fn devices() {
    let ([inventory, driver, lane], ws) = (examples("docs/devices.md"), workspace(Workspace::new()));
    ws.file("ci/h100.json", inventory).file("WORKSPACE", driver + &lane).script("tools/npu_ok.sh", "");
    ws.script("tools/npus.sh", r#"echo '{"devices": [{"name": "npu0", "drivers": {"npu": "7"}}]}'"#)
        .script("t.sh", "mark ran $NPU_VISIBLE_DEVICES");
    ws.build("", "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['npu', 'cuda'])")
        .run(0, &["--backend=npu"]);
    assert_eq!(ws.take("ran"), ["7"]);
    ws.rulegen(&["run", "--lane=h100", "--devices=ci/h100.json"])
        .is(36)
        .says("on gpu0")
        .says("cuda=2 is required");
}

#[test]
#[ignore = "needs Bazel"]
fn emitting() {
    let ([command], ws) = (examples("docs/emit.md"), workspace(Workspace::with_gpus(1)));
    ws.script("t.sh", "")
        .build("", "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cuda', 'hip'])")
        .emit("build", &[]);
    let _server = Bazel(&ws, "rulegen-out/build");
    shell(&ws, &format!("cd rulegen-out/build; {PROJECT}/scripts/offline-{command}"))
        .is(0)
        .says("1 test passes");
}

#[test]
fn expectations() {
    let ([selection, known, file], mut ws) = (examples("docs/expectations.md"), Workspace::new());
    let gpu = |arch| json!([{"name": "gpu", "drivers": {"cuda": "0"}, "arch": arch}]);
    ws.file("WORKSPACE", "backend(name = 'gluon', driver = 'cpu')").script("t.sh", "");
    let params = "{'case': ['test_add', 'test_add_scalar', 'test_conv'], 'operation': ['import', 'export']}";
    ws.build("", &format!("e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['gluon'], params = {params}, {selection})"));
    assert_eq!(ws.run(0, &[]).count("passed"), 2);

    ws.devices(gpu("sm_75"));
    let suite = "e2e_test_suite(name = 'e2e', srcs = ['conv_test.py'], backends = ['cuda'], ";
    ws.file("ops/conv_test.py", "exit('invalid tile')").build("ops", &format!("{suite}{known})"));
    ws.run(0, &["//ops:all"]).has("cuda", "xfailed", "needs tensor cores");

    ws.devices(gpu("sm_90"));
    let [of_a_test, of_a_suite] = [0, 1].map(|at| file.split("\n\n").nth(at).unwrap());
    ws.file("ops/conv_test.py", "import os; os.abort()").build("ops", &format!("{suite})"));
    ws.file("rulegen-expectations.toml", of_a_test).run(0, &["//ops:all"]).has("cuda", "xfailed", "");
    ws.file("rulegen-expectations.toml", of_a_suite)
        .build("ops", &format!("{suite}params = {{'dtype': ['f16']}})"));
    ws.run(4, &["//ops:all"]).has("cuda", "skipped", "too slow");
}

#[test]
fn fixtures() {
    let ([build], ws) = (examples("docs/fixtures.md"), workspace(Workspace::new()));
    ws.file("WORKSPACE", "default_backends(['cpu', 'llvm'])")
        .file("make_golden.py", "")
        .script("drop.sh", "mark dropped $1");
    assert_eq!(ws.file("BUILD", build.replace("SRCS", "['t.sh']")).run(0, &[]).count("passed"), 4);
    assert_eq!(ws.take_sorted("dropped"), ["--dtype=f16", "--dtype=f32"]);
}

#[test]
fn reports() {
    let ([shape], ws) = (examples("docs/reports.md"), workspace(Workspace::new()));
    ws.file("shown.json", Regex::new(r"(?m)(^| )// .*").unwrap().replace_all(&shape, "").as_bytes());
    ws.rulegen(&["report", "shown.json"]).says("1 passed");
    let results = ws.file("BUILD", "sh_test(name = 't', srcs = ['t.sh'])").run(0, &[]).0;
    let keys = all(r#""(\w+)":"#, &results.to_string());
    assert_eq!(keys.iter().find(|key| !shape.contains(&format!("\"{key}\""))), None);
}

#[test]
#[ignore = "needs scripts/reapi-cluster"]
fn fleets() {
    let ([workers, pools, slurm], ws) = (examples("docs/remote.md"), workspace(Workspace::with_gpus(2)));
    ws.file("BUILD", format!("{LOAD}e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cuda', 'hip'], params = {{'n': range(8)}})"));
    ws.file("WORKSPACE", pools)
        .rulegen(&["run", "--dry-run", REMOTE])
        .is(0)
        .says("h100")
        .says("8 of 16 would run");

    // Slurm's part is only to run the text once for each index.
    let sbatch = "sbatch() { for i in 1 2 3 4; do SLURM_ARRAY_TASK_ID=$i sh -c \"${!#}\"; done; }\n";
    shell(&ws, &(sbatch.to_owned() + &slurm.replace("/shared", &ws.outside("shared").display().to_string())))
        .is(0)
        .says("8 passed");

    // With a driver of their own, these workers get no other test's actions.
    let home =
        std::env::var("REAPI_HOME").unwrap_or(format!("{}/reapi-cluster", std::env::temp_dir().display()));
    let workers = workers
        .replace("HOST:PORT", "127.0.0.1:50151")
        .replace("casd.sock", &format!("{home}/run/casd.sock"))
        .replace("=cuda", "=manual");
    ws.file(
        "WORKSPACE",
        "remote_pool(name = 'p', drivers = ['cuda'], properties = {'gpu-driver': 'manual'})",
    )
    .script("t.sh", "[[ $CUDA_VISIBLE_DEVICES = [0-3] ]]");
    let _turn = cluster();
    let script = format!(
        "PATH={home}/bin:$PATH\n{workers}trap 'kill $(jobs -p); wait' EXIT\nrulegen run {REMOTE} --backend=cuda"
    );
    finish(ws.command("bash", &["-c", &script]).spawn().unwrap()).is(0).says("8 passed");
}
