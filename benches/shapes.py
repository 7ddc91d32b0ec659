#!/usr/bin/env python3
"""Times commands on workspaces of many shapes, at one size and at ten times that.

`benches/shapes.py PATH_TO_RULEGEN [SHAPE...]`
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from racing import Contender, once
from workloads import BACKENDS, OUR_MACRO, make_matrix, make_programs, write

READERS = ["list", "emit --format=ninja", "emit --format=build", "audit"]
LANE = 'lane(name = "all", require = ["cuda", "hip", "vulkan"])'
ONE_TEST = "//p0:e2e__op0_test__target_backends__llvm"


def suite(root: Path, arguments: str, package: str = "p") -> None:
    write(root / package / "t.sh", "#!/bin/sh\n")
    (root / package / "t.sh").chmod(0o755)
    write(root / package / "BUILD", f'{OUR_MACRO}\nsuite(name = "s", srcs = ["t.sh"], {arguments})')


def commit_and_change(root: Path, path: str) -> None:
    write(root / "WORKSPACE", LANE)
    commit = "git init -q && git add . && git -c user.name=b -c user.email=b@example.com commit -qm b"
    subprocess.run(f"{commit} && echo >{path}", shell=True, cwd=root, check=True)


def matrix(root: Path, scale: int) -> list[str]:
    make_matrix(root, OUR_MACRO, 20 * scale)
    commit_and_change(root, "p0/op0_test.py")
    skipping = "run --test_tag_filters=driver=hip --results=../r.json"
    reports = "report ../r.json --html=../r.html --junit=../r.xml --markdown=../r.md"
    one = [f"explain {ONE_TEST}", f"run {ONE_TEST}"]
    return [
        "audit",
        *one,
        "list --changed-since=HEAD",
        "bundle --out=../bundle",
        "run --dry-run",
        skipping,
        reports,
    ]


def one_package(root: Path, scale: int) -> list[str]:
    make_matrix(root, OUR_MACRO, 1, 2000 * scale)
    return [*READERS, f"explain {ONE_TEST}"]


def tiny_packages(root: Path, scale: int) -> list[str]:
    for package in range(1000 * scale):
        suite(root, 'backends = ["cpu"]', f"p{package}")
    return READERS


def load_chain(root: Path, scale: int) -> list[str]:
    write(root / "BUILD", "")
    write(root / "m0.bzl", "v0 = [1]")
    for at in range(1, 20 * scale + 1):
        write(root / f"m{at}.bzl", f'load(":m{at - 1}.bzl", "v{at - 1}")\nv{at} = v{at - 1}')
    for package in range(100):
        write(root / f"p{package}/t.sh", "")
        write(
            root / f"p{package}/BUILD", f'load("//:m{at}.bzl", "v{at}")\nsh_test(name = "t", srcs = ["t.sh"])'
        )
    return ["list"]


def libraries(root: Path, scale: int) -> list[str]:
    """Each has five tests, and uses the one before it and one further down."""
    for at in range(300 * scale):
        deps = sorted({f"//p{used}:l" for used in [at - 1, at // 2] if at})
        write(root / f"p{at}/l.py", "")
        write(root / f"p{at}/t.py", "")
        write(
            root / f"p{at}/BUILD",
            f'{OUR_MACRO}\npy_library(name = "l", srcs = ["l.py"], deps = {deps})\n'
            f'suite(name = "s", srcs = ["t.py"], backends = {BACKENDS}, deps = [":l"])',
        )
    commit_and_change(root, "p0/l.py")
    return [
        *READERS,
        "list --changed-since=HEAD",
        "list --output=dot",
        "run --dry-run",
        "bundle --out=../bundle",
    ]


def tagged_suites(root: Path, scale: int) -> list[str]:
    each = f"for n in range({2000 * scale})"
    write(root / "t.sh", "")
    write(
        root / "BUILD",
        f'[sh_test(name = "t%d" % n, srcs = ["t.sh"], tags = ["g%d" % n]) {each}]\n'
        f'[test_suite(name = "s%d" % n, tags = ["g%d" % n]) {each}]',
    )
    return [*READERS, "list --output=dot"]


def patterns(root: Path, scale: int) -> list[str]:
    tiny_packages(root, scale)
    forms = ["//p{}:all", "//p{}/...", "//p{}:s__t__target_backends__cpu"]
    given = " ".join(forms[at % 3].format(at) for at in range(1000 * scale))
    return [
        "emit --format=plan",
        f"list {given}",
        f"audit {given}",
        f"run --dry-run --plan=rulegen-out/plan {given}",
    ]


def many_changes(root: Path, scale: int) -> list[str]:
    for at in range(1000 * scale):
        write(root / f"p{at}/t.sh", "")
        write(root / f"p{at}/BUILD", 'sh_test(name = "t", srcs = ["t.sh"], data = glob(["*.txt"]))')
    commit_and_change(root, "p0/t.sh")
    for at in range(1000 * scale):
        write(root / f"p{at}/new.md", "")
    return ["list --changed-since=HEAD"]


def selects(root: Path, scale: int) -> list[str]:
    write(root / "t.sh", "")
    write(root / "c/BUILD", 'config_setting(name = "c", define_values = {"a": "b"})')
    args = 'select({"//c": ["x"], "//conditions:default": [str(n)]})'
    write(
        root / "BUILD",
        f'[sh_test(name = str(n), srcs = ["t.sh"], args = {args}) for n in range({10_000 * scale})]',
    )
    return READERS


def globs(root: Path, scale: int) -> list[str]:
    """Each test has a glob of its own."""
    for at in range(1000 * scale):
        write(root / f"cases/{at}/in", "")
        write(root / f"{at}.sh", "")
    test = 'sh_test(name = "t%d" % n, srcs = glob(["%d.*" % n]), data = glob(["cases/%d/**" % n]))'
    write(root / "BUILD", f"[{test} for n in range({1000 * scale})]")
    return ["list"]


def shared_files(root: Path, scale: int) -> list[str]:
    """All tests have the same 1,000 sources, and the outputs of as many genrules as there are tests."""
    each = f"for n in range({1000 * scale})"
    for at in range(1000):
        write(root / f"p/data/{at}", "")
    suite(root, f'backends = ["cpu"], params = {{"n": [n {each}]}}, data = glob(["data/*"]) + ["//g"]')
    write(
        root / "g/BUILD",
        f'[genrule(name = "g%d" % n, outs = ["o%d" % n], cmd = "touch $@") {each}]\n'
        f'filegroup(name = "g", srcs = ["o%d" % n {each}])',
    )
    return ["list", "emit --format=ninja", "run --dry-run"]


def many_inputs(root: Path, scale: int) -> list[str]:
    """Tests with many data files take turns with tests that have none."""
    for at in range(2000 * scale):
        write(root / f"data/{at}", str(at))
    write(root / "t.sh", "")
    test = 'sh_test(name = "t%d" % n, srcs = ["t.sh"], data = [":data"] * (n % 2), tags = [str(n % 2)])'
    write(root / "BUILD", f'filegroup(name = "data", srcs = glob(["data/*"]))\n[{test} for n in range(40)]')
    return ["run --test_tag_filters=1", "run --test_tag_filters=0", "run"]


def axes(root: Path, scale: int) -> list[str]:
    params = {f"a{at}": [0, 1] for at in range(10)} | {"n": list(range(5 * scale))}
    suite(root, f'backends = ["cpu", "cuda"], params = {params}')
    return READERS


def entries(root: Path, scale: int) -> list[str]:
    count = 1000 * scale
    excluded, failing = ([{"n": at, "backend": "cuda"} for at in range(start, count, 4)] for start in (0, 1))
    suite(
        root,
        f'backends = ["cpu", "cuda"], params = {{"n": list(range({count}))}}, '
        f"exclude = {excluded}, known_failing = {failing}",
    )
    lines = (f'[[known_failing]]\nsuite = "//p:s"\nn = {at}\n' for at in range(2, count, 4))
    write(root / "rulegen-expectations.toml", "".join(lines))
    return READERS


def one_gpu(root: Path, scale: int) -> list[str]:
    suite(root, f'backends = ["cuda"], params = {{"n": list(range({300 * scale}))}}')
    return ["run"]


def checks(root: Path, scale: int) -> list[str]:
    params = f'{{"n": list(range({50 * scale}))}}'
    suite(root, f'backends = ["llvm"], reference_backend = "cpu", compare = True, params = {params}')
    write(root / "p/t.sh", '#!/bin/sh\necho 1.5 >"$TEST_UNDECLARED_OUTPUTS_DIR/n.txt"\n')
    return ["run"]


def cached(root: Path, scale: int) -> list[str]:
    make_programs(root, 300 * scale)
    return ["run --cache"]


Shape = Callable[[Path, int], list[str]]
SHAPES = [
    matrix,
    one_package,
    tiny_packages,
    load_chain,
    libraries,
    tagged_suites,
    patterns,
    many_changes,
    selects,
    globs,
    shared_files,
    many_inputs,
    axes,
    entries,
    one_gpu,
    checks,
    cached,
]


def measure(rulegen: str, shape: Shape, scale: int) -> dict[str, tuple[float, int]]:
    """The better of two runs of each command. Exit code 4 is that of a run that skips all."""
    with tempfile.TemporaryDirectory() as scratch:
        root, inventory = Path(scratch, "ws"), Path(scratch, "ws/gpu.json")
        write(
            inventory, json.dumps({"devices": [{"name": "bench", "drivers": {"cuda": "0", "vulkan": "0"}}]})
        )
        commands = shape(root, scale)
        write(root / "WORKSPACE", LANE)
        start = ["env", f"RULEGEN_DEVICES_FILE={inventory}", "sh", "-c", '"$0" "$@" || [ $? = 4 ]', rulegen]
        contenders = [
            Contender(command[:28], root, start + command.split(), lambda _: True) for command in commands
        ]
        return {contender.name: min(once(contender), once(contender)) for contender in contenders}


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for shape in [shape for shape in SHAPES if shape.__name__ in sys.argv[2:]] or SHAPES:
        small, large = (measure(str(Path(sys.argv[1]).resolve()), shape, scale) for scale in (1, 10))
        for command, (seconds, memory) in large.items():
            figures = f"{small[command][0]:7.3f} s {seconds:7.3f} s {memory:5} MB"
            print(
                f"{shape.__name__:14}{command:30}{figures} {seconds / small[command][0]:5.1f}x",
                flush=True,
            )
