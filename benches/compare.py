#!/usr/bin/env python3
"""Times rulegen beside its peers: `benches/compare.py PATH_TO_RULEGEN [ROW...]`.

It needs the tools that .ci/run puts in .tools/.
"""

from __future__ import annotations

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import workloads
from racing import PROJECT, Contender, bazel_command, once, race
from workloads import OUR_MACRO, OWN_MACRO, make_matrix, make_programs

DRAWS = 40

# From the server's records of 40 actions, for each worker from the first arrival to the last end.
BUSY = """
with last as (select * from jobs order by create_timestamp desc offset {first} limit 40),
spans as (
  select *,
    lag(worker_completed_timestamp) over (partition by worker_name order by worker_start_timestamp) as free
  from last),
sums as (
  select extract(epoch from max(worker_completed_timestamp) - min(create_timestamp)) as whole,
    extract(epoch from sum(worker_completed_timestamp - worker_start_timestamp)) as busy,
    extract(epoch from sum(greatest(create_timestamp - free, interval '0'))) as starved
  from spans group by worker_name)
select sum(busy) / sum(whole), 1 - sum(starved) / sum(whole) from sums
"""


def counts(part: str, times: int) -> Callable[[str], bool]:
    return lambda text: text.count(part) == times


def passes(tests: int) -> Callable[[str], bool]:
    return lambda text: f" {tests} passed" in text


def lister(rulegen: str, name: str, root: Path, tests: int) -> Contender:
    return Contender(name, root, [rulegen, "list"], counts("__target_backends__", tests))


def emitter(rulegen: str, format: str, root: Path, tests: int = 100_000) -> Contender:
    argv = [rulegen, "emit", "--format", format]
    return Contender(f"rulegen emit {format}, {tests}", root, argv, counts(f" {tests} ", 1), "rulegen-out")


def floor(name: str, folder: Path) -> str:
    program = str(folder / "floor")
    subprocess.run(["cc", "-O2", Path(__file__).with_name(f"floor_{name}.c"), "-o", program], check=True)
    return program


def bazel(rulegen: str, scratch: Path) -> None:
    build = ["cargo", "build", "--release", "--bench=floor_list", "--message-format=json"]
    artifacts = subprocess.check_output(build, cwd=PROJECT, text=True).splitlines()
    program = next(
        line["executable"]
        for line in map(json.loads, artifacts)
        if "floor_list" in str(line.get("executable"))
    )
    starlark = Contender(
        "the floor, with the starlark crate", scratch, [program], counts("__target_backends__", 100)
    )
    # Bazel goes on getting faster for a hundred small queries.
    for packages, sources, rounds in [(200, 100, 7), (1, 20, 301)]:
        tests = packages * sources * 5
        own = make_matrix(scratch / f"own{tests}", OWN_MACRO, packages, sources)
        ours = make_matrix(scratch / f"ours{tests}", OUR_MACRO, packages, sources)
        try:
            argv = bazel_command("query", "tests(//...)")
            race(
                f"List {tests} tests",
                Contender("bazel query, warm", own, argv, counts("__target_backends__", tests)),
                lister(rulegen, "rulegen list, a user's macro", own, tests),
                lister(rulegen, "rulegen list, e2e_test_suite", ours, tests),
                *([starlark] if tests == 100 else []),
                rounds=rounds,
            )
            argv = bazel_command("query", "--output=build", "//...")
            peer = Contender("bazel query --output=build", own, argv, counts("\npy_test(", tests))
            again = emitter(rulegen, "build", ours, tests)
            again.name, again.output = "the same, over its earlier output", None
            subprocess.run(again.argv, cwd=ours, check=True, capture_output=True)
            size = (ours / "rulegen-out/build/p0/BUILD.bazel").stat().st_size
            argv = [floor("build", scratch), *map(str, [packages, sources, size])]
            least = Contender("their floor, with no loading", ours, argv, counts("done", 1), "floor-out")
            race("Write them as BUILD files", peer, emitter(rulegen, "build", ours, tests), again, least)
        finally:
            subprocess.run(bazel_command("clean", "--expunge"), cwd=own, capture_output=True)


def emit(rulegen: str, scratch: Path) -> None:
    root = make_matrix(scratch, OUR_MACRO)

    def wrote_all(_: str) -> bool:
        files = root.glob("cmake-out/p*/CTestTestfile.cmake")
        return sum(file.read_text().count("add_test(") for file in files) == 100_000

    peer = Contender("cmake", root, ["cmake", "-B", "cmake-out"], wrote_all, "cmake-out")
    ours = [emitter(rulegen, format, root) for format in ["plan", "ctest", "ninja"]]
    race("Write 100000 tests for a runner", peer, *ours)


def step(rulegen: str, scratch: Path) -> None:
    root = make_matrix(scratch, OUR_MACRO)
    workloads.write(root / "z/BUILD", 'sh_test(name = "true", srcs = ["program"])')
    (root / "z/program").symlink_to("/bin/true")
    subprocess.run([rulegen, "emit", "--format=ninja"], cwd=root, check=True, capture_output=True)
    folder = root / "rulegen-out/ninja"
    listed = subprocess.check_output(["ninja", "-t", "commands", "//z:true"], cwd=folder, text=True)
    begin, attempt, _ = ([rulegen, *re.findall(r"\S+", line)[1:]] for line in listed.splitlines())
    subprocess.run(begin, cwd=folder, check=True)
    alone = Contender("the test's program", folder, ["/bin/true"], counts("PASS", 0))
    race(
        "One step of ninja's, among 100000",
        alone,
        Contender("rulegen exec", folder, attempt, counts("PASS", 1)),
        rounds=101,
    )


def run(rulegen: str, scratch: Path) -> None:
    root = make_programs(scratch, 2000)
    race(
        "Run 2000 programs that exit at once, two at a time",
        Contender("ninja", root, ["ninja", "-j2"], counts("[2000/2000]", 1)),
        Contender("ctest", root, ["ctest", "-j2"], counts(" Passed ", 2000)),
        Contender("rulegen run", root, [rulegen, "run"], passes(2000)),
        Contender("the floor, in C", root, [floor("run", root), "2000"], counts("PASS", 2000)),
    )


def python(rulegen: str, scratch: Path) -> None:
    root = workloads.make_operators(scratch, 100)
    race(
        "Run 100 Python tests that import numpy, onnx and onnxruntime",
        Contender("ctest", root, ["ctest", "-j2"], counts(" Passed ", 100)),
        Contender("rulegen run", root, [rulegen, "run"], passes(100)),
        rounds=3,
        warm_up=False,
    )


def gpus(rulegen: str, scratch: Path) -> None:
    """In a first run it is luck which tests start last, so it takes many draws. They sleep side by side."""

    def draw(seed: int) -> list[float]:
        root = scratch / str(seed)
        bound = workloads.make_sleepers(root, seed)
        argv = ["ctest", "-j8", "--resource-spec-file", str(root / "resources.json")]
        ctest = Contender("ctest", root, argv, counts(" Passed ", 60))
        ours = Contender("rulegen run", root, [rulegen, "run", "--devices=devices.json"], passes(60))
        return [once(contender, weigh=False)[0] / bound - 1 for contender in [ctest, ours] * 2]

    with ThreadPoolExecutor(4) as pool:
        columns = list(zip(*pool.map(draw, range(DRAWS)), strict=True))
    for when, pair in [("first run", columns[:2]), ("with known durations", columns[2:])]:
        print(f"\n60 sleeping tests on 4 GPUs, {when}: time over the bound in {DRAWS} draws")
        for name, times in zip(["ctest", "rulegen run"], pair, strict=True):
            print(f"  {name:36}mean {statistics.mean(times):.2%}, worst {max(times):.2%}")
        gaps = [ours - theirs for theirs, ours in zip(*pair, strict=True)]
        error = statistics.stdev(gaps) / DRAWS**0.5
        print(f"  rulegen less ctest: {statistics.mean(gaps):+.2%}, with a standard error of {error:.2%}")


def remote(rulegen: str, scratch: Path) -> None:
    """Needs a started scripts/reapi-cluster."""
    url = "grpc://127.0.0.1:50151"
    argv = bazel_command(
        "test",
        "//...",
        f"--remote_executor={url}",
        "--jobs=40",
        "--nocache_test_results",
        "--noremote_accept_cached",
    )
    # Or else Bazel would run a second action for each test, to write its XML report.
    argv.append("--noexperimental_split_xml_generation")
    workloads.make_remote(scratch, 2, 0)
    try:
        subprocess.run(argv, cwd=scratch, check=True, capture_output=True)
        for tests, seconds in [(200, 0), (40, 1)]:
            workloads.make_remote(scratch, tests, seconds)
            peer = Contender("bazel test, warm", scratch, argv, counts(f"{tests} tests pass", 1))
            ours = Contender("rulegen run", scratch, [rulegen, "run", f"--remote={url}"], passes(tests))
            race(f"{tests} remote tests of {seconds} s on two workers", peer, ours, rounds=1, warm_up=False)
    finally:
        subprocess.run(bazel_command("clean", "--expunge"), cwd=scratch, capture_output=True)
    database = Path(os.environ.get("REAPI_HOME", Path(tempfile.gettempdir(), "reapi-cluster")), "run/pg")
    for name, first in [("bazel", 40), ("rulegen", 0)]:
        psql = ["psql", "-h", str(database), "-U", "postgres", "-Atc", BUSY.format(first=first)]
        busy, supplied = map(float, subprocess.check_output(psql, text=True).split("|"))
        print(f"  {name}: a worker held an action {busy:.1%} of the time, and had one to take {supplied:.1%}")


def growth(rulegen: str, scratch: Path) -> None:
    sizes = {
        packages * 500: make_matrix(scratch / str(packages), OUR_MACRO, packages) for packages in [2000, 200]
    }
    listers = [lister(rulegen, f"rulegen list, {tests}", root, tests) for tests, root in sizes.items()]
    race("Ten times the tests", *listers, rounds=3)
    race(
        "The same for ninja",
        *(emitter(rulegen, "ninja", root, tests) for tests, root in sizes.items()),
        rounds=3,
    )
    roots = {count: make_programs(scratch / f"programs{count}", count) for count in [20_000, 2000]}
    runners = [
        Contender(f"rulegen run, {count}", root, [rulegen, "run"], passes(count))
        for count, root in roots.items()
    ]
    race("Ten times the runs", *runners, rounds=1)


def arrays(rulegen: str, scratch: Path) -> None:
    root = workloads.make_arrays(scratch)
    race(
        "Compare two arrays of 1 GB, in which every element is a little off",
        Contender("numpy.load and allclose", root, ["python3", "-c", workloads.NUMPY], counts("True", 1)),
        Contender("rulegen run", root, [rulegen, "run"], passes(1)),
    )


ROWS = {row.__name__: row for row in [bazel, emit, step, run, python, gpus, remote, growth, arrays]}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(ROWS):
        sys.exit(f"{__doc__}The rows are: {' '.join(ROWS)}")
    for name in sys.argv[2:] or ROWS:
        with tempfile.TemporaryDirectory() as folder:
            ROWS[name](str(Path(sys.argv[1]).resolve()), Path(folder))
