"""Watches a fork until it imports what was preloaded: a new process would run that import only then.

If the import could have gone differently by then, the fork writes the reason into a file and ends.
Its worker then runs the test again in a new process.
"""

from __future__ import annotations

import builtins
import importlib
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

from rulegen_record import Record

# pytest and its plugin set these for themselves. They count only if an import has read them.
RUNNERS_VARIABLES = ("PYTEST_", "RULEGEN_PYTEST_")


class Watch:
    """`packages` are the top-level names that were preloaded, and `sources` those of the workspace."""

    def __init__(self, note: str, packages: set[str], sources: set[str], record: Record) -> None:
        self.note, self.awaited, self.sources, self.record = note, set(packages), sources, record
        self.cwd, self.environ = os.getcwd(), self.variables()
        self.streams = {"stdout": sys.stdout, "stderr": sys.stderr}
        self.originals = builtins.__import__, importlib.import_module
        self.wrappers = self.watching(builtins.__import__), self.watching(importlib.import_module)
        if self.awaited:
            builtins.__import__, importlib.import_module = self.wrappers
        # Their side effects must not reach a test that does not import them, however that ends.
        if sources:
            self.write(f"the test does not import {min(sources)}")

    def write(self, reason: str) -> None:
        with open(self.note, "w") as file:
            file.write(reason)

    def watching(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def watched(name: str, *arguments: Any, **named: Any) -> Any:
            if self.awaited and (package := name.partition(".")[0]) in self.awaited:
                self.on_import(package)
            return original(name, *arguments, **named)

        return watched

    def on_import(self, package: str) -> None:
        self.awaited.discard(package)
        if difference := self.difference():
            self.give_up(difference, package)
        for name in [name for name, first in self.streams.items() if getattr(sys, name) is not first]:
            self.watch_stream(name, package)
        if package in self.sources:
            self.sources = set()
            os.unlink(self.note)
        if not self.awaited and (builtins.__import__, importlib.import_module) == self.wrappers:
            builtins.__import__, importlib.import_module = self.originals

    def give_up(self, difference: str, package: str) -> None:
        self.write(f"the test {difference} before it imports {package}")
        os._exit(1)

    def watch_stream(self, name: str, package: str) -> None:
        """An import may have kept the first stream, where in a new process it would keep the present one."""
        first: Any = self.streams.pop(name)
        present = getattr(sys, name)

        def watch(stream: Any) -> None:
            write = stream.write

            def checked(data: Any) -> Any:
                if getattr(sys, name) is first:
                    return write(data)
                if not is_same_file(first, present):
                    self.give_up(f"replaces sys.{name}", package)
                count = write(data)
                stream.flush()
                return count

            stream.write = checked

        watch(first)
        watch(first.buffer)

    def difference(self) -> str | None:
        if changed := self.variables().items() ^ self.environ.items():
            return f"sets {min(changed)[0]}"
        if os.getcwd() != self.cwd:
            return "changes its working folder"
        if self.record.warnings and self.minds_warnings():
            return "sets a filter for the imports' warnings"
        return None

    def minds_warnings(self) -> bool:
        """Whether one would be an error, or all are being collected, as by `pytest.warns`."""
        if warnings.filters[:1] == [("always", None, Warning, None, 0)]:
            return True
        # The module that a warning comes from is not known, so any filter on it may match.
        for message, category, *_ in self.record.warnings:
            for action, text, kind, module, _ in warnings.filters:
                if issubclass(category, kind) and (text is None or text.match(str(message))):
                    if action == "error":
                        return True
                    if module is None:
                        break
        return False

    def variables(self) -> dict[str, str]:
        def counts(name: str) -> bool:
            return name in self.record.variables or not name.startswith(RUNNERS_VARIABLES)

        return {name: value for name, value in os.environ.items() if counts(name)}


def is_same_file(first: Any, second: Any) -> bool:
    try:
        return os.path.sameopenfile(first.fileno(), second.fileno())
    except (AttributeError, OSError, ValueError):
        return False
