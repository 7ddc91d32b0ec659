#!/usr/bin/env python3
"""Runs many tests in two runs at once, while killing tests, workers and runs at random.

It fails if a result is lost or untrue, a device has two tests at once, or a process is left.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Whatever is left of a test holds the lock on its device, so the next one would find that taken.
TEST = """#!/bin/bash
for device in ${RULEGEN_DEVICES//,/ }; do
  exec {lock}>"$STRESS/$device"
  flock -n "$lock" || echo "$TEST_TARGET on $device" >>"$STRESS/double-booked"
done
case $1 in
  helper) setsid sleep 600 & ;;
  slow) sleep 0.05 ;;
  crash) kill -SEGV $$ ;;
  fail) exit 1 ;;
esac
echo "$TEST_TARGET" >>"$STRESS/ended-$STRESS_RUN"
"""
KINDS = {"pass": 80, "helper": 5, "slow": 5, "crash": 5, "fail": 5}
BATCH = 500


class Run:
    def __init__(self, rulegen: str, root: Path, number: int, labels: list[str]) -> None:
        self.labels, self.results = labels, root / f"results-{number}.json"
        self.ended = root / f"ended-{number}"
        own = {"STRESS": str(root), "STRESS_RUN": str(number), "RULEGEN_LEASE_DIR": str(root / "leases")}
        argv = [rulegen, "run", "-j4", "--devices=devices.json", f"--results={self.results}", *labels]
        self.process = subprocess.Popen(argv, cwd=root, env=os.environ | own, stdout=subprocess.DEVNULL)
        self.signalled = self.harmed = False

    def statuses(self, kinds: dict[str, str]) -> dict[str, str]:
        """Those of the tests that came to an end. Exits if one is missing or untrue."""
        code = self.process.returncode
        if self.signalled and code < 0:
            return {}
        require(code in ([0, 3, 8] if self.signalled else [0, 3]), f"a run exited with {code}")
        tests = json.loads(self.results.read_text())["tests"]
        if code != 8 or tests:
            require(sorted(test["label"] for test in tests) == sorted(self.labels), "a result is lost")
        ended = collections.Counter(self.ended.read_text().split() if self.ended.exists() else [])
        for test in tests:
            label, status = test["label"], test["status"]
            expected = "failed" if kinds[label] in ["crash", "fail"] else "passed"
            is_excused = (status == "cancelled" and self.signalled) or (self.harmed and status != "passed")
            require(status == expected or is_excused, f"{label} is {status}: {test['reason']}")
            require(
                status != "passed" or ended[label] == 1, f"{label} passed, and ended {ended[label]} times"
            )
        require((code == 0) <= all(test["status"] == "passed" for test in tests), "a run is wrongly green")
        return {test["label"]: test["status"] for test in tests if test["status"] != "cancelled"}

    def harm(self, choose: random.Random) -> str:
        victim = choose.choices(["test", "worker", "interrupt", "run"], [10, 10, 1, 1])[0]
        pids = [self.process.pid]
        for _ in range({"worker": 1, "test": 2}.get(victim, 0)):
            pids = [child for pid in pids for child in children(pid)]
        if not pids:
            return "nothing"
        self.signalled |= victim in ["interrupt", "run"]
        self.harmed |= victim in ["test", "worker"]
        with contextlib.suppress(ProcessLookupError):
            os.kill(choose.choice(pids), signal.SIGINT if victim == "interrupt" else signal.SIGKILL)
        return victim


def require(holds: bool, problem: str) -> None:
    if not holds:
        sys.exit(problem)


def processes(file: str) -> dict[int, bytes]:
    found = {}
    for path in Path("/proc").glob(f"[0-9]*/{file}"):
        with contextlib.suppress(OSError):
            found[int(path.parent.name)] = path.read_bytes()
    return found


def children(parent: int) -> list[int]:
    return [pid for pid, stat in processes("stat").items() if int(stat.rsplit(b")")[-1].split()[1]) == parent]


def make_workspace(root: Path, count: int, choose: random.Random) -> dict[str, str]:
    kinds = choose.choices(list(KINDS), list(KINDS.values()), k=count)
    needs = ['backend = "cpu"', 'backend = "cuda"', 'backend = "cuda", devices = 2']
    rules = (
        f'sh_test(name = "t{at}", srcs = ["t.sh"], args = ["{kind}"], {choose.choice(needs)})\n'
        for at, kind in enumerate(kinds)
    )
    devices = [{"name": f"gpu{at}", "drivers": {"cuda": str(at)}} for at in range(4)]
    files = {"WORKSPACE": "", "BUILD": "".join(rules), "t.sh": TEST}
    for name, text in (files | {"devices.json": json.dumps({"devices": devices})}).items():
        (root / name).write_text(text)
    return {f"//:t{at}": kind for at, kind in enumerate(kinds)}


def stress(rulegen: str, root: Path, count: int, choose: random.Random) -> None:
    kinds = make_workspace(root, count, choose)
    waiting, started = list(kinds), 0
    runs: list[Run] = []
    statuses: dict[str, str] = {}
    kills: collections.Counter[str] = collections.Counter()
    while waiting or runs:
        if waiting and len(runs) < 2:
            started += 1
            runs.append(Run(rulegen, root, started, waiting[:BATCH]))
            del waiting[:BATCH]
        time.sleep(choose.uniform(0, 0.4))
        if (run := choose.choice(runs)).process.poll() is None:
            kills[run.harm(choose)] += 1
        else:
            statuses |= run.statuses(kinds)
            waiting += [label for label in run.labels if label not in statuses]
            runs.remove(run)

    def strays() -> list[int]:
        return [pid for pid, env in processes("environ").items() if f"STRESS={root}\0".encode() in env]

    # The workers of a killed run may still be tidying up.
    deadline = time.monotonic() + 10
    while strays() and time.monotonic() < deadline:
        time.sleep(0.05)
    require(not strays(), f"stray processes: {strays()}")
    clashes = root / "double-booked"
    require(not clashes.exists(), f"double-booked: {clashes.exists() and clashes.read_text()}")
    print(f"{len(statuses)} tests in {started} runs: {dict(collections.Counter(statuses.values()))}")
    print(f"killed: {dict(kills)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rulegen", type=os.path.abspath)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tests", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        stress(options.rulegen, Path(folder), options.tests, random.Random(options.seed))
