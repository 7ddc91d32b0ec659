//! Which devices a test can have, and that it sees no others.

use serde_json::json;

use crate::workspace::Workspace;

#[test]
fn hardware_tags_and_attributes_are_matched_against_the_facts() {
    let mut ws = Workspace::new();
    ws.devices(json!([
        {"name": "a100", "drivers": {"cuda": "0", "vulkan": "v0"}, "arch": "sm_80", "memory": "40 GB", "driver_version": "535.104"},
        {"name": "h100", "drivers": {"cuda": "1"}, "arch": "sm_90", "memory": "80g"},
        {"name": "mi300", "drivers": {"rocm": "0"}, "arch": "gfx942", "memory": 1024},
    ]));
    let cases = [
        ("tags = ['requires-gpu-sm90']", Ok("h100")),
        ("tags = ['requires-gpu-sm80-only', 'gpu']", Ok("a100")),
        ("tags = ['requires-gpu-sm80', 'driver=vulkan']", Ok("a100")),
        ("tags = ['requires-gpu-nvidia:2']", Ok("a100,h100")),
        ("tags = ['requires-gpu-cuda', 'multi_gpu']", Ok("a100,h100")),
        ("tags = ['resources:gpu:3']", Ok("a100,h100,mi300")),
        ("tags = ['requires-gpu-cdna3']", Ok("mi300")),
        ("tags = ['requires-gpu-rocm', 'requires-gpu-amd']", Ok("mi300")),
        ("tags = ['multiaccelerator', 'requires-mem:16g', 'requires-net:external']", Ok("")),
        ("tags = ['driver=cpu', 'requires-gpu-intel'], devices = 9", Ok("")),
        ("backend = 'cuda:1'", Ok("a100,h100")),
        ("backend = 'cuda', device_memory = '41GiB'", Ok("h100")),
        ("requires = {'category': 'instinct'}", Ok("mi300")),
        ("backend = 'cuda', requires = {'driver_version': '>=535', 'hip': {'arch': 'gfx90a'}}", Ok("a100")),
        ("tags = ['requires-gpu-intel']", Err("needs vendor intel, but a100 is nvidia")),
        ("tags = ['requires-gpu-sm100']", Err("needs arch >=sm_100, but a100 is sm_80")),
        ("tags = ['driver=hip', 'requires-gpu-gfx1250']", Err("needs arch gfx1250, but mi300 is gfx942")),
        ("tags = ['driver=hip', 'requires-multiple-devices']", Err("needs 2 hip devices, found 1")),
        ("backend = 'cuda', devices = 3", Err("needs 3 cuda devices, found 2")),
    ];
    let test = |(at, (attributes, _))| format!("sh_test(name = 't{at}', srcs = ['t.sh'], {attributes})\n");
    ws.script("t.sh", "mark \"${TEST_TARGET#//:}\" \"$RULEGEN_DEVICES\"");
    ws.file("BUILD", cases.into_iter().enumerate().map(test).collect::<String>());
    let results = ws.run(0, &["-j1"]);
    for (at, (attributes, expected)) in cases.into_iter().enumerate() {
        match expected {
            Ok(devices) => assert_eq!(ws.take(&format!("t{at}")), [devices], "{attributes}"),
            Err(reason) => drop(results.has(&format!(":t{at}"), "skipped", reason)),
        }
    }
}

#[test]
fn the_device_limit_caps_the_count() {
    let mut ws = Workspace::with_gpus(4);
    ws.script("t.sh", "mark used $RULEGEN_DEVICES")
        .build("", "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['cuda', 'cuda:1'])");
    ws.run(0, &["--device-limit=1", "--runs_per_test=3"]).has(
        "cuda_1",
        "skipped",
        "needs 2 cuda devices, found 1",
    );
    assert_eq!(ws.take("used"), ["gpu0"; 3]);
    for (limit, code) in [("0", 4), ("-1", 0), ("", 0)] {
        ws.env.insert("RULEGEN_DEVICE_LIMIT", limit.into());
        assert_eq!(ws.run(code, &[]).count("skipped"), if code == 0 { 0 } else { 2 });
    }
}

/// Field report 5.
#[test]
fn a_software_device_is_no_gpu_and_serves_only_where_there_is_none() {
    let mut ws = Workspace::new();
    let software = json!({"name": "lavapipe", "drivers": {"vulkan": "s"}, "software": true});
    ws.devices(json!([software]));
    ws.script("t.sh", "mark hidden \"$VK_LOADER_DRIVERS_DISABLE\"").file(
        "BUILD",
        "sh_test(name = 'any', srcs = ['t.sh'], tags = ['driver=vulkan'])
sh_test(name = 'gpu', srcs = ['t.sh'], tags = ['driver=vulkan', 'requires-gpu'])
sh_test(name = 'half', srcs = ['t.sh'], tags = ['driver=vulkan'], requires = {'features': ['shaderFloat16']})",
    );
    let results = ws.run(0, &[]);
    results.has(":gpu", "skipped", "lavapipe is a software device").has(
        ":half",
        "skipped",
        "needs feature shaderFloat16",
    );
    assert_eq!(results.test(":any")["software"], true);
    assert!(!ws.take("hidden")[0].contains("lvp"));

    ws.devices(json!([software, {"name": "card", "drivers": {"vulkan": "h"}}]));
    let results = ws.run(0, &["//:any", "--runs_per_test=4"]);
    assert_eq!(
        json!([results.test(":any")["devices"], results.test(":any")["software"]]),
        json!([["card"], false])
    );
    assert!(ws.take("hidden")[0].contains("lvp"));
}

/// Field report 6.
#[test]
fn every_test_gets_exactly_its_own_device_inside_the_callers_mask() {
    let mut ws = Workspace::with_gpus(4);
    ws.script("t.sh", r#"mark seen "$RULEGEN_BACKEND $RULEGEN_DEVICES [$CUDA_VISIBLE_DEVICES] $1 $HIP_VISIBLE_DEVICES"; hold "$RULEGEN_BACKEND$RULEGEN_DEVICES""#);
    ws.build("", "e2e_test_suite(name = 's', backends_to_srcs = {'cuda': ['t.sh'], 'cpu': ['t.sh']}, auto_args = False, args = ['id=$(DEVICE)/$(ARCH)'], env = {'CUDA_VISIBLE_DEVICES': '0'})");
    ws.env.insert("CUDA_VISIBLE_DEVICES", "1,3".into());
    ws.run(0, &["-j8", "--runs_per_test=cuda@8"]);
    let mut seen = ws.take_sorted("seen");
    seen.dedup();
    assert_eq!(seen, ["cpu  [] id=/ -1", "cuda gpu1 [1] id=1/sm_80 -1", "cuda gpu3 [3] id=3/sm_80 -1"]);
    for none in ["", "-1,0"] {
        ws.env.insert("CUDA_VISIBLE_DEVICES", none.into());
        ws.run(0, &[]).has("cuda", "skipped", "CUDA_VISIBLE_DEVICES=");
    }
}

/// Field report 6.
#[test]
fn amds_masks_stack() {
    let mut ws = Workspace::new();
    ws.devices(
        (0..4).map(|at| json!({"name": format!("gpu{at}"), "drivers": {"hip": at.to_string()}})).collect(),
    );
    ws.script("t.sh", r#"mark seen "$RULEGEN_DEVICES rocr=$ROCR_VISIBLE_DEVICES hip=$HIP_VISIBLE_DEVICES""#);
    ws.build("", "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['hip'])");
    ws.env.insert("ROCR_VISIBLE_DEVICES", "3,2".into());
    for second in ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"] {
        ws.env.insert("CUDA_VISIBLE_DEVICES", "0".into());
        ws.env.insert(second, "1".into());
        ws.run(0, &["--runs_per_test=2"]);
        assert_eq!(ws.take("seen"), ["gpu2 rocr=2 hip=0"; 2]);
    }
}

#[test]
fn a_vendors_mask_binds_its_cards_under_vulkan_too() {
    let mut ws = Workspace::new();
    let card = |at: usize| json!({"name": format!("gpu{at}"), "drivers": {"cuda": at.to_string(), "vulkan": format!("v{at}")}, "pci": format!("0000:0{at}:00.0")});
    ws.devices((0..2).map(card).collect());
    ws.script("t.sh", "mark seen \"$RULEGEN_DEVICE_IDS $DRI_PRIME\"")
        .build("", "e2e_test_suite(name = 's', srcs = ['t.sh'], backends = ['vulkan'])");
    ws.env.insert("CUDA_VISIBLE_DEVICES", "1".into());
    ws.run(0, &["--runs_per_test=2"]);
    assert_eq!(ws.take("seen"), ["v1 pci-0000_01_00_0"; 2]);
}

#[test]
fn overrides_change_single_cells_and_can_depend_on_the_device() {
    let ws = Workspace::with_gpus(2);
    let body = r#"mark seen "$(basename "$0") $RULEGEN_BACKEND ${#RULEGEN_DEVICES} $TEST_TIMEOUT ${E-} $*""#;
    ws.script("conv.sh", body).script("add.sh", body).build(
        "",
        r#"e2e_test_suite(name = "s", srcs = ["add.sh", "conv.sh"], backends = ["cpu", "cuda"], auto_args = False, overrides = [
            {"when": {"name": "^con", "backend": "cuda"}, "devices": 2, "tags": ["big"]},
            {"when": "cpu", "timeout": 120, "env": {"E": "e"}},
            {"when": {"src": "add.sh", "arch": "sm_8*"}, "timeout": "long", "args": ["--on=$(ARCH)"]},
            {"when": {"vendor": "amd"}, "args": ["--never"]},
        ])"#,
    );
    assert_eq!(ws.list(&["--test_tag_filters=big"]), ["//:s__conv__target_backends__cuda"]);
    ws.run(0, &[]);
    let expected = [
        "add.sh cpu 0 120 e ",
        "add.sh cuda 4 900  --on=sm_80",
        "conv.sh cpu 0 120 e ",
        "conv.sh cuda 9 300  ",
    ];
    assert_eq!(ws.take_sorted("seen"), expected);
}
