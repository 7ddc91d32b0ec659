//! What the project ships runs.

use crate::workspace::{PROJECT, Workspace};

fn example(name: &str) -> Workspace {
    let ws = Workspace::empty("example");
    ws.tool("cp", &["-r", &format!("{PROJECT}/examples/{name}/."), "."]).is(0);
    ws
}

#[test]
fn init_makes_a_workspace_that_runs_and_replaces_nothing() {
    let ws = Workspace::empty("new");
    ws.rulegen(&["init"]).is(0);
    let results = ws.run(0, &["//suite:all"]);
    assert_eq!(results.tests().len(), 8);
    results.has("copy_test__target_backends__cpu", "passed", "");
    ws.file("suite/copy_test.py", "mine").rulegen(&["init"]).is(2).says("nothing was written");
    assert_eq!(ws.read("suite/copy_test.py"), "mine");
    Workspace::new().rulegen(&["init"]).is(2).says("a workspace already");
}

#[test]
#[ignore = "needs lavapipe"]
fn the_quickstart_runs_on_vulkan() {
    example("quickstart").run(0, &["//suite:all", "--backend=cpu,vulkan"]);
}

#[test]
fn the_example_workspace_file_loads() {
    let ws = Workspace::new();
    ws.file("WORKSPACE", include_str!("../../WORKSPACE.example"))
        .script("t.sh", "mark seen \"$TEST_WORKSPACE $NPU_VISIBLE_DEVICES\"");
    ws.script("tools/npu_ok.sh", "")
        .script("tools/npus.sh", r#"echo '{"devices": [{"name": "npu0", "drivers": {"npu": "0"}}]}'"#);
    ws.build("", "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['numpy', 'vulkan-spirv', 'npu'])");
    ws.run(0, &["--backend=numpy,npu"]);
    assert_eq!(ws.take_sorted("seen"), ["demo ", "demo 0"]);
    ws.rulegen(&["run", "--lane=h100", "--device-limit=1"]).is(36).says("cuda=2 is required");
}

#[test]
fn iree_checks_a_dozen_programs_on_the_cpu_and_catches_a_wrong_result() {
    let ws = example("iree");
    let results = ws.run(0, &["--device-limit=0"]);
    assert_eq!((results.count("passed"), results.count("skipped")), (48, 72));
    results.has("ops__add__target_backends__cuda", "skipped", "cuda device").has(
        "agree__add__target_backends__rocm",
        "skipped",
        "hip device",
    );
    ws.file("e2e/add.mlir", ws.read("e2e/add.mlir").replace("addf", "subf"));
    ws.rulegen(&["run", "//e2e:ops__add__target_backends__llvm-cpu"]).is(3).says("does not match");
    let planted = "TARGETS = [{'when': 'vmvx', 'args': ['--input=4xf32=0,0,0,0']}, {'when': 'llvm-cpu', 'args': ['--input=4xf32=0,0,1,0']},";
    ws.file("e2e/add.mlir.inputs", "--input=4xf32=1,2,3,4\n")
        .file("e2e/iree_suite.bzl", ws.read("e2e/iree_suite.bzl").replace("TARGETS = [", planted));
    ws.run(3, &["//e2e:agree__add__target_backends__vmvx"]).has(
        "vmvx",
        "failed",
        "[2]: 3.0, and the reference has 2.0",
    );
}

#[test]
#[ignore = "needs lavapipe"]
fn iree_runs_them_on_vulkan() {
    assert_eq!(example("iree").run(0, &["--backend=vulkan-spirv"]).count("passed"), 24);
}

#[test]
fn tvm_kernels_run_over_targets_shapes_and_dtypes() {
    let results = example("tvm").run(0, &[]);
    assert_eq!((results.count("passed"), results.count("skipped")), (20, 4));
}

#[test]
#[ignore = "runs six hundred cases"]
fn onnxs_node_cases_run_as_its_expectations_file_says() {
    let ws = example("onnx");
    ws.rulegen(&["discover", "//node:onnx", "--check"]).is(0);
    let results = ws.run(0, &[]);
    assert!(results.count("passed") > 500);
    assert_eq!(
        results.count("xfailed"),
        ws.read("rulegen-expectations.toml").matches("[[known_failing]]").count()
    );
}

#[test]
fn the_profilers_trace_and_database_are_checked_and_more_so_on_an_instinct_card() {
    let mut ws = example("profiler");
    ws.devices(serde_json::json!([{"name": "mi300", "drivers": {"hip": "0"}, "arch": "gfx942"}]));
    assert_eq!(ws.run(0, &["--backend=cpu,hip"]).count("passed"), 4);
    ws.file("decode/profiler.py", ws.read("decode/profiler.py").replace("if sample else", "if False else"));
    let results = ws.run(3, &["--backend=cpu,hip"]);
    assert_eq!(results.count("passed"), 3);
    results.has("sampling__target_backends__hip", "failed", "Memory Usage").has(
        "sampling__target_backends__hip",
        "failed",
        "it has 0 rows",
    );
}

#[test]
#[ignore = "needs gtest and lavapipe"]
fn gtest_programs_that_cmake_built_run_on_each_backend_also_from_a_moved_folder() {
    let mut ws = example("cmake");
    ws.run(3, &[]).has("Fill__target_backends__scalar", "error", "build/bin/scalar_test");
    ws.tool("cmake", &["-B", "build", "-G", "Ninja", "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"]).is(0);
    ws.tool("cmake", &["--build", "build"]).is(0);
    let built = "--backend=scalar,threads,vulkan";
    assert_eq!(ws.run(0, &[built]).count("passed"), 6);

    // The programs' own library path leads nowhere now.
    let moved = ws.outside("moved");
    std::fs::rename(ws.root.join("build"), &moved).unwrap();
    let root = format!("--prebuilt-root={}", moved.display());
    assert_eq!(ws.run(0, &[built, &root]).count("passed"), 6);
    ws.devices(serde_json::json!([]));
    ws.run(0, &[&root]).has("Copy__target_backends__cuda", "skipped", "");
    ws.devices(serde_json::json!([{"name": "gpu0", "drivers": {"cuda": "0"}}]));
    ws.run(3, &[&root]).has("Copy__target_backends__cuda", "error", "moved/bin/cuda_test");
}
