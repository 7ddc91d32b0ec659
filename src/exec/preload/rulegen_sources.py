"""The modules that were imported from the workspace, which a test must see at its own copies."""

from __future__ import annotations

import gc
import importlib.machinery
import io
import os
import sys
import types
from collections.abc import Callable
from typing import Any

from rulegen_record import is_below

# What Python itself stores in a module. `Sources.move` changes those that hold paths.
OWN_NAMES = {"__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__"}


class Sources:
    """`folders` are the workspace's on the module path. A test has its copies of them in the same order."""

    def __init__(self, folders: list[str]) -> None:
        self.folders = folders
        self.modules: dict[str, types.ModuleType] = {}
        # For each module's file: the number of its folder, and its path from there.
        self.files: list[tuple[int, str]] = []
        for name, module in list(sys.modules.items()):
            space = vars(module) if isinstance(module, types.ModuleType) else {}
            file = space.get("__file__")
            for at, folder in enumerate(folders):
                place = os.path.join(folder, *name.split("."))
                if file and file.startswith(place):
                    self.files.append((at, os.path.relpath(file, folder)))
                    self.modules[name] = module
                elif not file and "__path__" in space and os.path.isdir(place):
                    self.modules[name] = module

    def copy_of(self, source: str, copies: list[str]) -> str | None:
        for folder, copy in zip(self.folders, copies, strict=False):
            if is_below(source, folder):
                return os.path.normpath(os.path.join(copy, os.path.relpath(source, folder)))
        return None

    def move(self, copies: list[str]) -> None:
        """Makes each module's paths those of a test's copies, from which its submodules then come too."""
        for module in self.modules.values():
            space = vars(module)
            if file := space.get("__file__"):
                space["__file__"] = self.copy_of(file, copies) or file
                if spec := space.get("__spec__"):
                    spec.origin = space["__file__"]
                if isinstance(loader := space.get("__loader__"), importlib.machinery.SourceFileLoader):
                    loader.path = space["__file__"]
                # A namespace package has no file, and works its path out from sys.path.
                if isinstance(path := space.get("__path__"), list):
                    path[:] = [self.copy_of(folder, copies) or folder for folder in path]

    def kept_path(self, is_unwanted: Callable[[str], bool]) -> str | None:
        """A path that the modules' own data holds, such as `HERE = os.path.dirname(__file__)`."""
        spaces = [vars(module) for module in self.modules.values()]
        pending: list[Any] = [
            value for space in spaces for key, value in space.items() if key not in OWN_NAMES
        ]
        seen = {id(space) for space in spaces}
        while pending:
            found = pending.pop()
            if id(found) in seen:
                continue
            seen.add(id(found))
            kind = type(found)
            if kind in (str, bytes) or (
                issubclass(kind, os.PathLike) and kind.__module__.startswith("pathlib")
            ):
                if is_unwanted(text := os.fsdecode(found)):
                    return text
            elif issubclass(kind, dict):
                pending += [*dict.keys(found), *dict.values(found)]
            elif kind is types.FunctionType:
                if found.__module__ in self.modules:
                    pending += [found.__defaults__, found.__kwdefaults__, found.__closure__, vars(found)]
            elif issubclass(kind, type):
                if vars(found).get("__module__") in self.modules:
                    pending += vars(found).values()
            elif not issubclass(kind, (types.ModuleType, types.FrameType, types.CodeType, io.IOBase)):
                pending += gc.get_referents(found)
        return None
