#!/usr/bin/env python3
"""Compares `rulegen list --include-manual` on public workspaces with what Bazel lists for them.

ANSWERS is a folder of NAME.tsv files, each line a test's label, a tab, and its distinct tags,
sorted and joined by commas. Its jax-repos/ stands in for the repositories that JAX generates.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

# For each answer: the pattern, and whether it needs @bazel_skylib.
WORKSPACES = {
    "iree-2020": ("//integrations/tensorflow/e2e/...", False),
    "iree-2026": ("//tests/e2e/...", True),
    "jax": ("//tests/...", True),
    "abseil-py": ("//absl/...", False),
}


def listed(rulegen: str, checkout: Path, pattern: str, repositories: dict[str, Path]) -> set[str]:
    flags = [f"--override_repository={name}={path.resolve()}" for name, path in repositories.items()]
    command = [rulegen, "-C", str(checkout), "list", "--include-manual", "--output=json", *flags, pattern]
    tests = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["tests"]
    return {test["label"] + "\t" + ",".join(sorted(set(test["tags"]))) for test in tests}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rulegen")
    parser.add_argument("answers", type=Path)
    parser.add_argument("--skylib", type=Path, metavar="CHECKOUT", help="bazel-skylib")
    for name in WORKSPACES:
        parser.add_argument(f"--{name}", dest=name, type=Path, metavar="CHECKOUT")
    args = vars(parser.parse_args())
    given = [name for name in WORKSPACES if args[name]]
    if not given:
        parser.error("give at least one checkout")

    differences = 0
    for name in given:
        pattern, needs_skylib = WORKSPACES[name]
        if needs_skylib and not args["skylib"]:
            parser.error(f"--{name} needs --skylib")
        repositories = {"bazel_skylib": args["skylib"]} if needs_skylib else {}
        repositories |= {path.name: path for path in args["answers"].glob(f"{name}-repos/*")}
        ours = listed(args["rulegen"], args[name], pattern, repositories)
        theirs = set((args["answers"] / f"{name}.tsv").read_text().splitlines())
        for line in sorted(ours ^ theirs):
            print("only rulegen:" if line in ours else "only Bazel:  ", line)
        print(
            f"{name}: {len(ours & theirs)} of Bazel's {len(theirs)} tests agree, "
            f"{len(ours ^ theirs)} lines differ"
        )
        differences += len(ours ^ theirs)
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
