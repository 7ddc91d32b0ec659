"""Records what imports read of the state that differs from test to test."""

from __future__ import annotations

import contextlib
import os
import random
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

# The audit events whose first argument is a path that is read, and those whose paths are changed.
READS = {"open", "os.listdir", "os.scandir", "ctypes.dlopen"}
CHANGES = {
    *("os.chmod", "os.chown", "os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink"),
    *("os.truncate", "os.utime", "sqlite3.connect"),
}
STARTS = {"os.exec", "os.posix_spawn", "os.system", "subprocess.Popen"}


class Stopped(BaseException):
    """Stops an import that is about to change a file of the workspace, or that may."""


class Arguments(list[str]):
    """`sys.argv`, which notes whether anything but the program's name is read."""

    was_read = False

    def __getitem__(self, at: Any) -> Any:
        self.was_read |= at != 0
        return super().__getitem__(at)

    def __iter__(self) -> Iterator[str]:
        self.was_read = True
        return super().__iter__()

    def __len__(self) -> int:
        self.was_read |= sys._getframe(1).f_code.co_name == "<module>"
        return super().__len__()

    def __contains__(self, word: object) -> bool:
        return any(word == own for own in self)


def is_below(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


class Record:
    """`workspace` are the folders of the sources. A virtual environment in one is not part of it."""

    def __init__(self, workspace: list[str]) -> None:
        self.workspace, self.cwd = workspace, os.getcwd()
        managed = [sys.prefix, *(path for path in sys.path if path.endswith("-packages"))]
        self.installed = [path for path in managed if not any(is_below(own, path) for own in workspace)]
        self.is_on = False
        self.arguments = Arguments(sys.argv[:1])
        self.variables: set[str] = set()
        self.seeds: list[tuple[Any, ...]] = []
        self.warnings: list[tuple[Any, ...]] = []
        # Paths from the working folder, and paths in the workspace with whether each was listed.
        self.relative_paths: set[str] = set()
        self.source_paths: set[tuple[str, bool]] = set()
        # What rules forks out for every test.
        self.obstacles: list[str] = []

    def is_source(self, path: str) -> bool:
        def is_in(folders: list[str]) -> bool:
            return any(is_below(path, folder) for folder in folders)

        return is_in(self.workspace) and not is_in(self.installed) and not is_below(path, self.cwd)

    def is_called_by_a_source(self) -> bool:
        """Whether the module that is being imported is one of the workspace."""
        frame: types.FrameType | None = sys._getframe()
        while frame and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        return frame is not None and self.is_source(frame.f_code.co_filename)

    def note_path(self, given: Any, is_listed: bool = False, is_changed: bool = False) -> None:
        if not isinstance(given, (str, bytes, os.PathLike)):
            return
        path = os.path.normpath(os.path.join(self.cwd, os.fsdecode(given)))
        if is_changed and self.is_source(path):
            self.obstacles.append(f"an import writes to {path}")
            raise Stopped
        if self.is_source(path):
            self.source_paths.add((path, is_listed))
        elif path == self.cwd:
            if is_listed:
                self.obstacles.append("an import lists the working folder")
        elif is_below(path, self.cwd) or not os.path.isabs(given):
            self.relative_paths.add(os.path.relpath(path, self.cwd))

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self.is_on:
            return
        if event in READS and "importlib._bootstrap" not in sys._getframe(1).f_code.co_filename:
            writes = event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT))
            is_listed = event in ("os.listdir", "os.scandir")
            self.note_path(arguments[0] or ("." if is_listed else None), is_listed, writes)
        elif event in CHANGES:
            for path in arguments[event == "os.symlink" : 2]:
                self.note_path(path, is_changed=True)
        elif event == "os.chdir":
            self.obstacles.append("an import changes the working folder")
        elif event in STARTS and self.is_called_by_a_source():
            self.obstacles.append("an import starts a program")
            raise Stopped

    def note_copy_of_environment(self, *_: Any) -> None:
        if self.is_called_by_a_source():
            self.obstacles.append("an import reads all variables")

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        sys.argv = self.arguments
        sys.addaudithook(self.audit)
        with contextlib.ExitStack() as stack:

            def note(owner: Any, name: str, noting: Callable[..., object]) -> None:
                stack.enter_context(self.noting(owner, name, noting))

            note(random, "seed", lambda *given: self.seeds.append(given))
            note(type(os.environ), "__getitem__", lambda _, name: self.variables.add(os.fsdecode(name)))
            note(type(os.environ), "__iter__", self.note_copy_of_environment)
            # These raise no audit event.
            for name in ("access", "lstat", "stat"):
                note(os, name, lambda path, *_: self.note_path(path))
            stack.enter_context(self.noting_warnings())
            self.is_on = True
            try:
                yield
            finally:
                self.is_on = False

    @contextlib.contextmanager
    def noting(self, owner: Any, name: str, noting: Callable[..., object]) -> Iterator[None]:
        """Calls `noting` with the arguments of each call of a function."""
        original = getattr(owner, name)

        def noted(*arguments: Any, **named: Any) -> Any:
            # A module may have kept this function.
            if self.is_on:
                noting(*arguments, *named.values())
            return original(*arguments, **named)

        # shutil asks these what it can do.
        for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            abilities.update([noted] if original in abilities else [])
        setattr(owner, name, noted)
        try:
            yield
        finally:
            setattr(owner, name, original)

    @contextlib.contextmanager
    def noting_warnings(self) -> Iterator[None]:
        """Notes the warnings that the imports' own filters let through, which a test's would see."""
        filters: Any = warnings.filters
        first_filters, show = list(filters), warnings.showwarning

        def note(message: Any, category: Any, filename: str, lineno: int, *_: Any) -> None:
            self.warnings.append((message, category, filename, lineno))

        warnings.showwarning = note  # type: ignore[assignment]
        # No import adds a filter that is equal to this one.
        warnings.filterwarnings("always", "(?#rulegen)")
        catch_all = filters[0]
        try:
            yield
        finally:
            if warnings.showwarning is note:
                warnings.showwarning = show
            filters = warnings.filters
            filters[:] = [entry for entry in filters if entry != catch_all]
            warnings._filters_mutated()  # type: ignore[attr-defined]
            if self.warnings and any(action == "error" for action, *_ in first_filters):
                self.obstacles.append("an import gives a warning")
