#!/usr/bin/env python3
"""Times rulegen beside Bazel, CMake, CTest, ninja and numpy: `benches/compare.py PATH_TO_RULEGEN`.

It needs the tools that .ci/run puts in .tools/. Each figure is the median of interleaved runs.
"""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
BAZEL = str(PROJECT / "scripts/offline-bazel")
BACKENDS = ["llvm", "vmvx", "vulkan", "cuda", "hip"]
PACKAGES, SOURCES, PROGRAMS, ROUNDS = 200, 100, 2000, 7
TESTS = PACKAGES * SOURCES * len(BACKENDS)

MACRO = """
def suite(name, srcs, backends, reference_backend):
    tests = []
    for backend in backends:
        for src in srcs:
            tests.append("{}__{}__target_backends__{}".format(name, src[:-3], backend))
            flags = ["--reference_backend=" + reference_backend, "--target_backends=" + backend]
            tags = ["driver=" + backend]
            native.py_test(name = tests[-1], main = src, srcs = [src], args = flags, tags = tags)
    native.test_suite(name = name, tests = tests)
"""
CMAKE = f"""
file(GLOB sources RELATIVE ${{CMAKE_CURRENT_SOURCE_DIR}} *.py)
foreach(backend {" ".join(BACKENDS)})
  foreach(source ${{sources}})
    add_test(NAME ${{source}}_${{backend}} COMMAND python3 ${{source}} --target_backends=${{backend}})
    set_tests_properties(${{source}}_${{backend}} PROPERTIES LABELS driver=${{backend}})
  endforeach()
endforeach()
"""
MAKE_ARRAYS = """
import numpy as np
wanted = np.random.default_rng(0).random(250_000_000, "f4")
np.save("cpu.npy", wanted)
np.save("llvm.npy", wanted * np.float32(1.000001))
"""
NUMPY = """
import numpy as np
print(np.allclose(np.load("llvm.npy"), np.load("cpu.npy"), rtol=1e-5, atol=0, equal_nan=True))
"""
COMPARE = """
load("@rulegen//rules:defs.bzl", "e2e_test_suite")
e2e_test_suite(
    name = "s", srcs = ["deliver.sh"], backends = ["llvm"],
    reference_backend = "cpu", compare = {"rtol": 1e-5}
)
"""


@dataclass
class Contender:
    name: str
    folder: Path
    argv: list[str]
    # Whether its output, or what it wrote, shows that it did all of the work.
    did_it: Callable[[str], bool]
    # Removed before each round.
    output: str | None = None


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def make_matrix(root: Path, load: str) -> Path:
    write(root / "WORKSPACE", "")
    write(root / "BUILD", "")
    write(root / ".bazelignore", "rulegen-out\ncmake-out\n")
    write(root / "suite.bzl", MACRO)
    folders = "".join(f"add_subdirectory(p{package})\n" for package in range(PACKAGES))
    header = "cmake_minimum_required(VERSION 3.20)\nproject(b NONE)\nenable_testing()\n"
    write(root / "CMakeLists.txt", header + folders)
    call = f'suite(name = "e2e", srcs = glob(["*.py"]), backends = {BACKENDS}, reference_backend = "tf")'
    for package in range(PACKAGES):
        write(root / f"p{package}/BUILD", f"{load}\n{call}\n")
        write(root / f"p{package}/CMakeLists.txt", CMAKE)
        for source in range(SOURCES):
            write(root / f"p{package}/op{source}_test.py", "")
    return root


def make_programs(root: Path) -> Path:
    names = [f"t{number}" for number in range(PROGRAMS)]
    write(root / "WORKSPACE", "")
    write(root / "BUILD", '[sh_test(name = "run_" + s, srcs = [s]) for s in glob(["t*"])]')
    edges = "".join(f"build run_{name}: run {name}\n" for name in names)
    write(root / "build.ninja", f"rule run\n  command = ./$in\n{edges}")
    write(root / "CTestTestfile.cmake", "".join(f"add_test({name} {root / name})\n" for name in names))
    for name in names:
        shutil.copy("/bin/true", root / name)
    return root


def make_arrays(root: Path) -> Path:
    write(root / "WORKSPACE", "")
    write(root / "BUILD", COMPARE)
    link = f'ln "{root}/$RULEGEN_BACKEND.npy" "$TEST_UNDECLARED_OUTPUTS_DIR/a.npy"'
    write(root / "deliver.sh", f"#!/bin/sh\n{link}\n")
    (root / "deliver.sh").chmod(0o755)
    subprocess.run(["python3", "-c", MAKE_ARRAYS], cwd=root, check=True)
    return root


def once(contender: Contender) -> tuple[float, int]:
    """Seconds, and peak memory in MB."""
    if contender.output:
        shutil.rmtree(contender.folder / contender.output, ignore_errors=True)
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        # GNU time is small, where a child of this process would start with its memory.
        argv = ["/usr/bin/time", "--format=\n%M", *contender.argv]
        code = subprocess.call(argv, cwd=contender.folder, stdout=log, stderr=log)
        seconds = time.perf_counter() - start
        log.seek(0)
        text = log.read()
    if code or not contender.did_it(text):
        sys.exit(f"{contender.name} did not do the work:\n{text[-2000:]}")
    return seconds, int(text.split()[-1]) // 1000


def race(title: str, peer: Contender, *others: Contender) -> None:
    contenders = [peer, *others]
    rounds = [[once(contender) for contender in contenders] for _ in range(ROUNDS + 1)][1:]
    seconds = [statistics.median(row[at][0] for row in rounds) for at in range(len(contenders))]
    print(f"\n{title}")
    for at, contender in enumerate(contenders):
        memory = "" if contender.argv[0] == BAZEL else f"{max(row[at][1] for row in rounds):5} MB"
        print(
            f"  {contender.name:32}{seconds[at]:7.3f} s {seconds[0] / seconds[at]:6.1f}x {memory}", flush=True
        )


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    rulegen = str(Path(sys.argv[1]).resolve())
    os.environ["PATH"] = f"{PROJECT}/.tools/venv/bin:{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as scratch:
        own = make_matrix(Path(scratch, "own"), 'load("//:suite.bzl", "suite")')
        ours = make_matrix(
            Path(scratch, "ours"), 'load("@rulegen//rules:defs.bzl", suite = "e2e_test_suite")'
        )
        programs = make_programs(Path(scratch, "programs"))

        def lists_all(text: str) -> bool:
            return text.count("__target_backends__") == TESTS

        def emit(format: str) -> Contender:
            argv = [rulegen, "emit", "--format", format]
            return Contender(
                f"rulegen emit --format {format}", ours, argv, lambda t: f" {TESTS} " in t, "rulegen-out"
            )

        def cmake_wrote_all(_: str) -> bool:
            files = own.glob("cmake-out/p*/CTestTestfile.cmake")
            return sum(file.read_text().count("add_test(") for file in files) == TESTS

        try:
            race(
                f"List {TESTS} tests",
                Contender("bazel query, warm", own, [BAZEL, "query", "tests(//...)"], lists_all),
                Contender("rulegen list, a user's macro", own, [rulegen, "list"], lists_all),
                Contender("rulegen list, e2e_test_suite", ours, [rulegen, "list"], lists_all),
            )
            argv = [BAZEL, "query", "--output=build", "//..."]
            peer = Contender(
                "bazel query --output=build", own, argv, lambda t: t.count("\npy_test(") == TESTS
            )
            race("Write them as BUILD files", peer, emit("build"))
        finally:
            subprocess.run([BAZEL, "clean", "--expunge"], cwd=own, capture_output=True)
        peer = Contender("cmake", own, ["cmake", "-B", "cmake-out"], cmake_wrote_all, "cmake-out")
        race("Write them for a runner", peer, emit("ninja"), emit("ctest"), emit("plan"))
        race(
            f"Run {PROGRAMS} programs that exit at once, two at a time",
            Contender("ninja", programs, ["ninja", "-j2"], lambda t: f"[{PROGRAMS}/{PROGRAMS}]" in t),
            Contender("ctest", programs, ["ctest", "-j2"], lambda t: t.count(" Passed ") == PROGRAMS),
            Contender("rulegen run", programs, [rulegen, "run", "-j2"], lambda t: f"{PROGRAMS} passed" in t),
        )
        arrays = make_arrays(Path(scratch, "arrays"))
        race(
            "Compare two arrays of 1 GB, in which every element is a little off",
            Contender("numpy.load and allclose", arrays, ["python3", "-c", NUMPY], lambda t: "True" in t),
            Contender("rulegen run", arrays, [rulegen, "run"], lambda t: "1 passed" in t),
        )


if __name__ == "__main__":
    main()
