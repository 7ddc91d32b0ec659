//! The probes, against stand-in libraries and real ones.

use serde_json::{Value, json};

use crate::workspace::{PROJECT, Workspace};

const CUDA: (&str, &str, &str) = ("cuda", "libcuda.c", "libcuda.so.1");
const HIP: (&str, &str, &str) = ("hip", "libamdhip64.c", "libamdhip64.so.6");

fn with((_, source, library): (&str, &str, &str), defines: &[&str]) -> Workspace {
    let mut ws = Workspace::new();
    ws.stand_in(source, library, defines);
    ws.script("t.sh", "mark ids \"$RULEGEN_DEVICE_IDS\"");
    ws.build("", "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cpu', 'cuda', 'hip'])");
    ws
}

fn devices_of(ws: &Workspace, driver: &str) -> Vec<Value> {
    let mut inventory = ws.rulegen(&["probe", "--json"]).is(0).json();
    let devices = inventory["devices"].as_array_mut().unwrap().drain(..);
    devices.filter(|device| device["drivers"].get(driver).is_some()).collect()
}

#[test]
fn cuda_devices_are_described_and_selected_by_uuid() {
    let mut ws = with(CUDA, &["-DMODE=TWO"]);
    let second = json!({
        "name": "nvidia-3b:00.0", "drivers": {"cuda": "GPU-a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1"}, "model": "Stand-in 1",
        "vendor": "nvidia", "arch": "sm_90", "memory": "8GiB", "categories": [], "features": [], "software": false,
        "driver_version": "12.4", "uuid": "a1".repeat(16), "pci": "0000:3b:00.0",
    });
    let devices = devices_of(&ws, "cuda");
    assert_eq!((devices.len(), &devices[1]), (2, &second));
    ws.env.insert("CUDA_VISIBLE_DEVICES", "1".into());
    ws.run(0, &["--backend=cuda"]);
    assert_eq!(ws.take("ids"), [second["drivers"]["cuda"].as_str().unwrap()]);
}

#[test]
fn the_toolkits_stub_is_no_driver_and_does_not_hide_one() {
    let mut ws = with(("cuda", "libcuda.c", "libcuda.so"), &["-DMODE=STUB"]);
    ws.stand_in("libcuda.c", "libcuda.so.1", &["-DMODE=STUB"]);
    ws.rulegen(&["probe"]).is(0).says("only the toolkit's stub");
    ws.stand_in("libcuda.c", "libcuda.so.1", &["-DMODE=TWO"]);
    assert_eq!(devices_of(&ws, "cuda").len(), 2);
}

#[test]
fn hip_devices_are_described_in_both_layouts() {
    for layout in ["-DROCM5", "-DROCM6"] {
        let mut ws = with(HIP, &["-DMODE=TWO", layout]);
        let facts = |d: &Value| {
            json!([d["name"], d["drivers"]["hip"], d["arch"], d["categories"], d["driver_version"]])
        };
        let radeon = json!(["amd-c1:00.0", "1", "gfx1100", ["radeon"], "6.3.42131"]);
        let found: Vec<Value> = devices_of(&ws, "hip").iter().map(facts).collect();
        assert_eq!(found, [json!(["amd-c0:00.0", "0", "gfx942", ["instinct"], "6.3.42131"]), radeon.clone()]);
        ws.env.insert("ROCR_VISIBLE_DEVICES", "GPU-fedcba9876543210".into());
        assert_eq!(devices_of(&ws, "hip").iter().map(facts).collect::<Vec<_>>(), [radeon]);
    }
}

#[test]
fn a_driver_with_no_device_is_absent() {
    for library @ (driver, ..) in [CUDA, HIP] {
        let ws = with(library, &["-DMODE=NONE"]);
        assert_eq!(ws.rulegen(&["probe", "--json"]).is(0).json()["drivers"][driver]["status"], "absent");
        ws.rulegen(&["probe", "--test_tag_filters"]).says(&format!("-driver={driver}"));
        ws.run(0, &[]).has(driver, "skipped", "finds no device");
    }
}

/// Field report 2.
#[test]
fn a_driver_that_fails_hangs_or_crashes_is_broken_and_not_absent() {
    for library @ (driver, ..) in [CUDA, HIP] {
        for (defines, reason) in [
            (&["-DMODE=ERROR"][..], "returned"),
            (&["-DMODE=HANG"], "timed out"),
            (&["-DMODE=CRASH"], "SIGABRT"),
            (&["-DMODE=INCOMPLETE", "-DWITHOUT_COUNT"], "Count"),
        ] {
            let mut ws = with(library, defines);
            if reason == "timed out" {
                ws.env.insert("RULEGEN_PROBE_TIMEOUT", "1".into());
            }
            let state = ws.rulegen(&["probe", "--json"]).is(36).json()["drivers"][driver].take();
            assert!(
                state["status"] == "broken" && state["reason"].as_str().unwrap().contains(reason),
                "{state}"
            );
            let results = ws.run(36, &[&format!("--test_tag_filters=driver=cpu,driver={driver}")]);
            results.has(driver, "error", reason).has("cpu", "passed", "");
        }
    }
}

#[test]
fn a_library_that_cannot_be_loaded_is_broken() {
    let ws = with(CUDA, &["-DMODE=TWO"]);
    std::fs::write(ws.outside("lib/libcuda.so.1"), "not a library").unwrap();
    ws.rulegen(&["probe", "--test_tag_filters"]).is(36).lacks("-driver=cuda");
}

#[test]
fn only_the_drivers_of_the_selected_tests_are_asked() {
    let ws = with(CUDA, &["-DMODE=TWO"]);
    ws.run(0, &["--test_tag_filters=-driver=cuda"]);
    ws.emit("ninja", &[]).ninja(&["backend/cpu"]).is(0);
    assert!(!ws.mark("cuda-was-asked").exists());
    ws.run(0, &[]);
    assert!(ws.mark("cuda-was-asked").exists());
}

#[test]
fn declared_drivers_are_probed_side_by_side_and_their_views_merge() {
    let ws = Workspace::new();
    let probe = |mine, other, device: Value| {
        format!("mark {mine}; await {other}; echo '{}'", json!({"devices": [device]}))
    };
    let uuid = "0123456789abcdef0123456789abcdef";
    let cuda = json!({"name": "a", "drivers": {"cuda": "GPU-01234567-89ab-cdef-0123-456789abcdef"}, "arch": "sm_90"});
    let vulkan = json!({"name": "b", "drivers": {"vulkan": "v"}, "vendor": "nvidia", "uuid": uuid, "features": ["shaderFloat16"]});
    ws.script("cuda.sh", &probe("cuda", "vulkan", cuda))
        .script("tools/vulkan.sh", &probe("vulkan", "cuda", vulkan));
    ws.file(
        "WORKSPACE",
        "driver(name = 'cuda', probe = ['cuda.sh'])\ndriver(name = 'vulkan', probe = ['tools/vulkan.sh'])",
    );
    let devices = devices_of(&ws, "vulkan");
    assert_eq!(
        json!([devices.len(), devices[0]["arch"], devices[0]["features"]]),
        json!([1, "sm_90", ["shaderFloat16"]])
    );

    ws.script("t.sh", "hold card").build("", "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cuda', 'vulkan'], requires = {'arch': 'sm_90', 'features': ['fp16']})");
    assert_eq!(ws.run(0, &["-j4", "--runs_per_test=3"]).count("passed"), 2);
    ws.run(0, &["--backend=vulkan"]);
}

#[test]
fn what_a_real_h100_gave_reads_back_as_an_inventory() {
    let mut ws = Workspace::new();
    ws.env.insert("RULEGEN_DEVICES_FILE", format!("{PROJECT}/tests/data/h100.json"));
    ws.script("t.sh", "hold \"$RULEGEN_DEVICES\"").build(
        "",
        "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cuda', 'vulkan', 'hip'], tags = ['requires-gpu-sm90-only'],
            requires = {'features': ['fp16', 'VK_KHR_cooperative_matrix'], 'driver_version': '>=580'})",
    );
    let results = ws.run(0, &["--require=cuda,vulkan"]);
    assert_eq!(results.count("passed"), 2);
    assert_eq!(results.test("cuda")["devices"], results.test("vulkan")["devices"]);
}

#[test]
#[ignore = "needs lavapipe"]
fn lavapipe_is_a_software_vulkan_device() {
    let mut ws = Workspace::new();
    ws.env.insert("VK_LOADER_DRIVERS_SELECT", "*lvp*".into());
    let devices = devices_of(&ws, "vulkan");
    assert_eq!(
        json!([devices.len(), devices[0]["name"], devices[0]["software"]]),
        json!([1, "llvmpipe", true])
    );
    for feature in ["shaderInt64", "storageBuffer16BitAccess", "VK_KHR_maintenance1"] {
        assert!(devices[0]["features"].as_array().unwrap().contains(&json!(feature)), "{feature}");
    }
    let id = devices[0]["drivers"]["vulkan"].as_str().unwrap();
    ws.rulegen(&["ask-driver", "vulkan", "--check", id]).is(0);
    ws.rulegen(&["ask-driver", "vulkan", "--check", "GPU-other"]).fails();
    ws.env.insert("VK_ICD_FILENAMES", "/nowhere.json".into());
    ws.rulegen(&["probe"]).is(0).says("no Vulkan driver finds a device");
}

#[test]
#[ignore = "needs Debian's HIP library, on a machine with no AMD GPU"]
fn the_real_hip_library_finds_no_device_here() {
    Workspace::new().rulegen(&["probe"]).is(0).says("the HIP runtime finds no device");
}

#[test]
fn under_a_mask_a_broken_vendor_driver_does_not_move_vulkan_tests_to_software() {
    let mut ws = Workspace::new();
    let devices = json!([{"name": "card", "drivers": {"vulkan": "h"}, "vendor": "nvidia"}, {"name": "soft", "drivers": {"vulkan": "s"}, "software": true}]);
    ws.script("vulkan.sh", &format!("echo '{}'", json!({ "devices": devices }))).script("t.sh", "");
    ws.file(
        "WORKSPACE",
        "driver(name = 'cuda', probe = ['false'])\ndriver(name = 'vulkan', probe = ['vulkan.sh'])",
    );
    ws.file("BUILD", "sh_test(name = 't', srcs = ['t.sh'], backend = 'vulkan')").run(0, &[]);
    ws.env.insert("CUDA_VISIBLE_DEVICES", "0".into());
    ws.run(36, &[]).has(":t", "error", "only cuda can tell");
}

#[test]
fn declared_drivers_can_share_a_variable_and_a_device_name() {
    let mut ws = Workspace::new();
    ws.script("list.sh", r#"echo '{"devices": [{"name": "d0", "drivers": {"'$1'": "0"}}, {"name": "d1", "drivers": {"'$1'": "1"}, "arch": "'$1'"}]}'"#);
    ws.file("WORKSPACE", "[driver(name = d, probe = ['list.sh', d], select_env = 'CUDA_VISIBLE_DEVICES') for d in ['opencl', 'sycl']]");
    ws.script("t.sh", "mark seen \"$CUDA_VISIBLE_DEVICES $2\"").build(
        "",
        "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['opencl', 'sycl'], args = ['$(ARCH)'])",
    );
    ws.env.insert("CUDA_VISIBLE_DEVICES", "1".into());
    ws.run(0, &[]);
    assert_eq!(ws.take_sorted("seen"), ["1 opencl", "1 sycl"]);
}
