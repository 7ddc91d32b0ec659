"""Compiles one MLIR program with IREE, runs it, and checks its results.

The program states its arguments in `// input:` comments, and its results in `// expect:` comments.
"""

from __future__ import annotations

import argparse
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path


def call(tool: str, *arguments: str) -> None:
    # pip puts IREE's tools beside the interpreter, whose folder need not be on PATH.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    print(shlex.join([tool, *arguments]))
    if code := subprocess.call([tool, *arguments], env={**os.environ, "PATH": path}):
        sys.exit(f"{tool} exited with {code}")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--target_backends", required=True)
    parser.add_argument("--program", type=Path, required=True)
    parser.add_argument("--device", required=True)
    parser.add_argument("--compile", action="append", default=[])
    args = parser.parse_args()

    text = args.program.read_text(encoding="utf-8")
    inputs = re.findall(r"^// input: (.+)$", text, re.MULTILINE)
    expected = re.findall(r"^// expect: (.+)$", text, re.MULTILINE)
    if not expected:
        sys.exit(f"{args.program} has no `// expect:` line, so nothing would be checked")

    module = Path(os.environ["TEST_TMPDIR"], "module.vmfb")
    target = f"--iree-hal-target-backends={args.target_backends}"
    call("iree-compile", str(args.program), target, *args.compile, "-o", str(module))
    call(
        "iree-run-module",
        f"--module={module}",
        f"--device={args.device}",
        "--function=main",
        *(f"--input={value}" for value in inputs),
        *(f"--expected_output={value}" for value in expected),
    )


if __name__ == "__main__":
    main()
