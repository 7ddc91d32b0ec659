"""Writes each piece of work for rulegen and for its peers."""

from __future__ import annotations

import json
import random
import shutil
import statistics
import subprocess
import timeit
from pathlib import Path

BACKENDS = ["llvm", "vmvx", "vulkan", "cuda", "hip"]
OWN_MACRO = 'load("//:suite.bzl", "suite")'
OUR_MACRO = 'load("@rulegen//rules:defs.bzl", suite = "e2e_test_suite")'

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
OPERATOR = """
import numpy as np, onnx, onnxruntime
from onnx import helper
x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [SIZE]) for name in "xy")
graph = helper.make_graph([helper.make_node("Abs", ["x"], ["y"])], "g", [x], [y])
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
given = np.random.randn(SIZE).astype("f4")
session = onnxruntime.InferenceSession(model.SerializeToString())
assert (session.run(None, {"x": given})[0] == abs(given)).all()
"""


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def make_matrix(root: Path, load: str, packages: int = 200, sources: int = 100) -> Path:
    write(root / "WORKSPACE", "")
    write(root / "BUILD", "")
    write(root / ".bazelignore", "rulegen-out\ncmake-out\nfloor-out\n")
    write(root / "suite.bzl", MACRO)
    folders = "".join(f"add_subdirectory(p{package})\n" for package in range(packages))
    header = "cmake_minimum_required(VERSION 3.20)\nproject(b NONE)\nenable_testing()\n"
    write(root / "CMakeLists.txt", header + folders)
    call = f'suite(name = "e2e", srcs = glob(["*.py"]), backends = {BACKENDS}, reference_backend = "tf")'
    for package in range(packages):
        write(root / f"p{package}/BUILD", f"{load}\n{call}\n")
        write(root / f"p{package}/CMakeLists.txt", CMAKE)
        for source in range(sources):
            write(root / f"p{package}/op{source}_test.py", "")
    return root


def make_programs(root: Path, count: int) -> Path:
    names = [f"t{number}" for number in range(count)]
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


def make_operators(root: Path, count: int) -> Path:
    names = [f"op{number}.py" for number in range(count)]
    for size, name in enumerate(names, 1):
        write(root / name, OPERATOR.replace("SIZE", str(size)))
    write(root / "WORKSPACE", "")
    modules = ["numpy.random", "onnx", "onnxruntime"]
    call = f'suite(name = "s", srcs = glob(["*.py"]), backends = ["cpu"], preload = {modules})'
    write(root / "BUILD", f"{OUR_MACRO}\n{call}")
    python = shutil.which("python3")
    write(root / "CTestTestfile.cmake", "".join(f"add_test({name} {python} {name})\n" for name in names))
    return root


def make_sleepers(root: Path, seed: int) -> float:
    """60 tests on one, two or four of 4 pretend GPUs. Returns the seconds that no order can beat."""
    choose = random.Random(seed)
    tests = [(choose.choice([1] * 7 + [2, 2, 4]), choose.randint(5, 55) / 100) for _ in range(60)]
    devices = [{"name": f"bench-{seed}-{at}", "drivers": {"cuda": str(at)}} for at in range(4)]
    write(root / "devices.json", json.dumps({"devices": devices}))
    resources = {
        "version": {"major": 1, "minor": 0},
        "local": [{"gpus": [{"id": str(at)} for at in range(4)]}],
    }
    write(root / "resources.json", json.dumps(resources))
    write(root / "WORKSPACE", "")
    write(root / "sleep.sh", '#!/bin/sh\nexec sleep "$1"\n')
    (root / "sleep.sh").chmod(0o755)
    build, ctest = OUR_MACRO + "\n", ""
    for at, (count, seconds) in enumerate(tests):
        needs = f'backends = ["cuda"], devices = {count}, auto_args = False'
        build += f'suite(name = "t{at:02}", srcs = ["sleep.sh"], {needs}, args = ["{seconds}"])\n'
        ctest += f"add_test(t{at:02} {root}/sleep.sh {seconds})\n"
        ctest += f'set_tests_properties(t{at:02} PROPERTIES RESOURCE_GROUPS "{count},gpus:1")\n'
    write(root / "BUILD", build)
    write(root / "CTestTestfile.cmake", ctest)
    # The script takes a few milliseconds more than it sleeps, whoever starts it.
    alone = timeit.repeat(lambda: subprocess.run([root / "sleep.sh", "0.05"], check=True), number=1, repeat=9)
    return sum(count * (seconds + statistics.median(alone) - 0.05) for count, seconds in tests) / 4


def make_remote(root: Path, count: int, seconds: int) -> None:
    write(root / "WORKSPACE", "")
    write(root / ".bazelignore", "rulegen-out\n")
    write(root / "sleep.sh", f"#!/bin/sh\nexec sleep {seconds}\n")
    (root / "sleep.sh").chmod(0o755)
    needs = 'tags = ["driver=" + d], exec_properties = {"gpu-driver": d}'
    rule = f'sh_test(name = d + str(n), srcs = ["sleep.sh"], {needs})'
    write(root / "BUILD", f'[{rule} for n in range({count // 2}) for d in ["cuda", "hip"]]')
