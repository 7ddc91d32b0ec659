"""Watches a fork until it imports what was preloaded: a new process would run that import only then.

If the import could have gone differently by then, the fork writes the reason into a file and ends.
Its worker then runs the test again in a new process.
"""

from __future__ import annotations

import builtins
import importlib
import os
import warnings
from collections.abc import Callable
from typing import Any

# pytest and its plugin set these for themselves.
RUNNERS_VARIABLES = ("PYTEST_", "RULEGEN_PYTEST_")


class Watch:
    """`packages` are the top-level names that were preloaded, and `sources` those of the workspace."""

    def __init__(
        self, note: str, packages: set[str], sources: set[str], given: list[tuple[Any, ...]]
    ) -> None:
        self.note, self.awaited, self.sources, self.warnings = note, set(packages), sources, given
        self.cwd, self.environ = os.getcwd(), variables()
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
            self.write(f"the test {difference} before it imports {package}")
            os._exit(1)
        if package in self.sources:
            self.sources = set()
            os.unlink(self.note)
        if not self.awaited and (builtins.__import__, importlib.import_module) == self.wrappers:
            builtins.__import__, importlib.import_module = self.originals

    def difference(self) -> str | None:
        if changed := variables().items() ^ self.environ.items():
            return f"sets {min(changed)[0]}"
        if os.getcwd() != self.cwd:
            return "changes its working folder"
        if self.warnings and self.minds_warnings():
            return "sets a filter for the imports' warnings"
        return None

    def minds_warnings(self) -> bool:
        """Whether one would be an error, or all are being collected, as by `pytest.warns`."""
        if warnings.filters[:1] == [("always", None, Warning, None, 0)]:
            return True
        # The module that a warning comes from is not known, so any filter on it may match.
        for message, category, *_ in self.warnings:
            for action, text, kind, module, _ in warnings.filters:
                if issubclass(category, kind) and (text is None or text.match(str(message))):
                    if action == "error":
                        return True
                    if module is None:
                        break
        return False


def variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(RUNNERS_VARIABLES)}
