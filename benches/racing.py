"""Times commands in turn, and checks that each did the work."""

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
os.environ["PATH"] = f"{PROJECT}/.tools/venv/bin:{os.environ['PATH']}"


def bazel_command(*arguments: str) -> list[str]:
    """Bazel itself, since the script around it would add a third to its shortest times."""
    shown = subprocess.check_output([PROJECT / "scripts/offline-bazel", "--show", *arguments], text=True)
    os.environ["JAVA_HOME"], *argv = shown.splitlines()
    return argv


@dataclass
class Contender:
    name: str
    folder: Path
    argv: list[str]
    # Whether its output, or what it wrote, shows that it did all of the work.
    did_it: Callable[[str], bool]
    # Removed before each round.
    output: str | None = None


def once(contender: Contender, weigh: bool = True) -> tuple[float, int]:
    """Seconds, and with `weigh` the peak memory in MB, which adds a millisecond."""
    if contender.output:
        shutil.rmtree(contender.folder / contender.output, ignore_errors=True)
        # Or else the next contender would wait for what the last one wrote.
        os.sync()
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        # GNU time is small, where a child of this process would start with its memory.
        argv = ["/usr/bin/time", "--format=\n%M"] * weigh + contender.argv
        code = subprocess.call(argv, cwd=contender.folder, stdout=log, stderr=log)
        seconds = time.perf_counter() - start
        log.seek(0)
        text = log.read()
    if code or not contender.did_it(text):
        sys.exit(f"{contender.name} did not do the work:\n{text[-2000:]}")
    return seconds, int(text.split()[-1]) // 1000 if weigh else 0


def race(title: str, *contenders: Contender, rounds: int = 7, warm_up: bool = True) -> None:
    """Prints the median of each, and how many times faster it is than the first."""
    rows = [[once(contender, turn == 0) for contender in contenders] for turn in range(rounds + warm_up)]
    seconds = [statistics.median(row[at][0] for row in rows[warm_up:]) for at in range(len(contenders))]
    print(f"\n{title}")
    for at, contender in enumerate(contenders):
        memory = "" if "bazel" in contender.name else f"{rows[0][at][1]:5} MB"
        print(
            f"  {contender.name:36}{seconds[at]:8.4f} s {seconds[0] / seconds[at]:6.2f}x {memory}", flush=True
        )
