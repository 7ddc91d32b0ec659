#!/usr/bin/env python3
"""Checks rulegen on a machine with a real GPU: `scripts/check_gpu.py PATH_TO_RULEGEN`.

It compares `rulegen probe` with the vendor's own tool, checks that each card is one device for all
of its drivers, and runs real kernels from two runs at once, which must take turns.
"""

from __future__ import annotations

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

Device = dict[str, Any]
WORKSPACE = Path(__file__).with_name("gpu-check")
UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


def output(*argv: str) -> str:
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout


def expect(holds: bool, claim: str) -> None:
    print("ok    " if holds else "FAILED", claim, flush=True)
    if not holds:
        sys.exit(1)


def compare_with_nvidia_smi(devices: list[Device]) -> None:
    query = "--query-gpu=uuid,name,compute_cap,memory.total,driver_version,pci.bus_id"
    lines = output("nvidia-smi", query, "--format=csv,noheader,nounits").splitlines()
    cards = {line.split(", ")[0]: line.split(", ")[1:] for line in lines}
    by_uuid = {device["drivers"]["cuda"]: device for device in devices}
    expect(by_uuid.keys() == cards.keys(), f"nvidia-smi lists the same {len(cards)} UUIDs")
    for uuid, (model, capability, mebibytes, version, address) in cards.items():
        device = by_uuid[uuid]
        theirs = (model, "sm_" + capability.replace(".", ""), version, address.lower()[-12:])
        ours = (device["model"], device["arch"], device["driver_version"], device["pci"])
        expect(ours == theirs, f"rulegen says {ours}, and nvidia-smi {theirs}")
        number = device["memory"].rstrip("KMGiB")
        share = int(number) * UNITS[device["memory"][len(number) :]] / (int(mebibytes) << 20)
        expect(0.95 <= share <= 1, f"{share:.1%} of nvidia-smi's {mebibytes} MiB is open to programs")


def compare_with_rocminfo(devices: list[Device]) -> None:
    theirs = sorted(re.findall(r"^\s+Name:\s+(gfx\w+)\s*$", output("rocminfo"), re.MULTILINE))
    ours = sorted(device["arch"] for device in devices)
    expect(ours == theirs, f"rulegen says {ours}, and rocminfo {theirs}")


def check_merged(devices: list[Device], driver: str, vendor: str) -> None:
    in_vulkan = [d for d in devices if d.get("vendor") == vendor and "vulkan" in d["drivers"]]
    if not in_vulkan:
        print(f"       Vulkan sees no {vendor} card, so there is no second view to merge")
    for device in in_vulkan:
        expect(driver in device["drivers"], f"{device['name']} is one device for {driver} and vulkan")


def check_turns(rulegen: str, driver: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        turns = Path(folder, "turns")
        env = {**os.environ, "RULEGEN": rulegen, "TURNS_FILE": str(turns)}
        workspace = str(shutil.copytree(WORKSPACE, Path(folder, "workspace")))
        argv = [rulegen, "-C", workspace, "run", f"--backend={driver},cpu", f"--require={driver}"]
        runs = [subprocess.Popen(argv, env=env) for _ in range(2)]
        expect([run.wait() for run in runs] == [0, 0], "both runs are green")
        rows = (line.split() for line in turns.read_text().splitlines())
        spans = sorted((device, float(start), float(end)) for device, start, end in rows)
    overlap = any(a[0] == b[0] and b[1] < a[2] for a, b in itertools.combinations(spans, 2))
    expect(len(spans) == 6 and not overlap, f"{len(spans)} kernels ran, no two on one device at once")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    rulegen = str(Path(sys.argv[1]).resolve())
    print(output(rulegen, "probe"), flush=True)
    devices: list[Device] = json.loads(output(rulegen, "probe", "--json"))["devices"]
    expect(any({"cuda", "hip"} & d["drivers"].keys() for d in devices), "there is a CUDA or HIP device")
    for driver, vendor, compare in [
        ("cuda", "nvidia", compare_with_nvidia_smi),
        ("hip", "amd", compare_with_rocminfo),
    ]:
        if seen := [device for device in devices if driver in device["drivers"]]:
            compare(seen)
            check_merged(devices, driver, vendor)
            check_turns(rulegen, driver)


if __name__ == "__main__":
    main()
