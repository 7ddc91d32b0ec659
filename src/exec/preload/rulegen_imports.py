"""Imports the modules, and undoes in each fork what that has done to the state of a new process."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import gc
import importlib
import io
import itertools
import os
import random
import sys
import threading
import traceback
import types
import weakref
from collections.abc import Iterator
from typing import Any

from rulegen_runtimes import started_runtime

libc = ctypes.PyDLL(None)


class Arguments(list[str]):
    """`sys.argv`, which notes whether anything but the program's name is read."""

    was_read = False

    def __getitem__(self, at: Any) -> Any:
        self.was_read |= at != 0
        return super().__getitem__(at)

    def __iter__(self) -> Iterator[str]:
        self.was_read = True
        return super().__iter__()

    def __contains__(self, word: object) -> bool:
        return any(word == own for own in self)


@contextlib.contextmanager
def noting(owner: Any, name: str, calls: list[tuple[Any, ...]]) -> Iterator[None]:
    """Adds the arguments of each call of a function to `calls`."""
    original = getattr(owner, name)

    def noted(*arguments: Any, **named: Any) -> Any:
        calls.append((*arguments, *named.values()))
        return original(*arguments, **named)

    setattr(owner, name, noted)
    yield
    setattr(owner, name, original)


def import_all(modules: list[str]) -> None:
    for module in modules:
        try:
            importlib.import_module(module)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            raise RuntimeError(f"cannot preload {module}: {error!r}") from None
        if runtime := started_runtime():
            raise RuntimeError(
                f"cannot preload {module}: importing it starts a GPU runtime ({runtime}), "
                "so tests could not be kept to their own devices; take it out of preload"
            )


class Preloaded:
    """The imports, and what they have done to the state that each test gets anew."""

    def __init__(self, modules: list[str], folders: list[str]) -> None:
        self.first_environ = dict(os.environ)
        given = {os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(":") if path}
        self.own_path = {"", *folders, *given}
        sys.path[:] = first_path = [*folders, *filter(None, sys.path)]
        sys.argv = arguments = Arguments(sys.argv[:1])
        writes_no_bytecode = sys.dont_write_bytecode
        sys.dont_write_bytecode |= bool(folders)
        seeds: list[tuple[Any, ...]] = []
        reads: list[tuple[Any, ...]] = []
        with noting(random, "seed", seeds), noting(type(os.environ), "__getitem__", reads):
            import_all(modules)
        sys.dont_write_bytecode = writes_no_bytecode

        self.random_state = random.getstate() if seeds and seeds[-1][:1] not in [(), (None,)] else None
        self.path_start = list(itertools.takewhile(lambda path: path not in first_path, sys.path))
        # Whatever copies the environment reads these two.
        self.variables = {os.fsdecode(name) for _, name in reads} - {"PWD", "PYTHONPATH"}
        self.variables |= {name for name, _ in os.environ.items() ^ self.first_environ.items()}
        self.reads_arguments = arguments.was_read
        self.modules, self.files = set(sys.modules) - {"__main__"}, open_files()
        self.sources = [
            (at, os.path.relpath(file, folder))
            for name, module in list(sys.modules.items())
            for at, folder in enumerate(folders)
            if (file := isinstance(module, types.ModuleType) and vars(module).get("__file__"))
            and file.startswith(os.path.join(folder, *name.split(".")))
        ]
        flush(self.files)
        # The first test to end would remove an import's temporary folder.
        for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
            finalizer.atexit = False
        self.has_python_threads = threading.active_count() > 1
        # A thread pool that knows of forks ends at the first.
        os.waitpid(os.fork() or os._exit(0), 0)
        self.has_threads = len(os.listdir("/proc/self/task")) > 1

    def objection(self, test: dict[str, Any], path: list[str]) -> str | None:
        """Why a fork would differ from a new process for this test, whose module path is `path`."""
        for name in self.variables & test["env"].keys():
            if test["env"][name] != self.first_environ.get(name):
                return f"an import uses {name}"
        if self.reads_arguments and test["args"][1:]:
            return "an import reads sys.argv"
        if self.has_python_threads:
            return "an import leaves a thread running"
        for at, file in self.sources:
            if not os.path.exists(os.path.join(path[at], file)):
                return f"the test does not declare {file}"
        sources = {file for _, file in self.sources}
        for folder in filter(lambda folder: folder.startswith(test["cwd"]) and os.path.isdir(folder), path):
            for name in os.listdir(folder):
                module, file = name.removesuffix(".py"), name if "." in name else f"{name}/__init__.py"
                if module in self.modules and file not in sources and os.path.exists(f"{folder}/{file}"):
                    return f"the test has its own {file}"
        return None

    def become(self, test: dict[str, Any], output: int) -> None:
        for target in (1, 2):
            os.dup2(output, target)
        os.close(output)
        os.chdir(test["cwd"])
        self.home: str = os.path.dirname(test["cwd"])
        given = [os.path.abspath(path) for path in test["env"]["PYTHONPATH"].split(":")]
        if objection := self.objection(test, given):
            os.write(2, f"rulegen: preload is not used, since {objection}\n".encode())
            environ = {
                name: value for name, value in (self.first_environ | test["env"]).items() if value is not None
            }
            os.execve(sys.executable, [sys.executable, *test["args"]], environ)
        for name, value in test["env"].items():
            if name not in self.variables:
                os.environ.pop(name, None) if value is None else os.environ.update({name: value})
        rest = (path for path in sys.path if path not in self.own_path)
        sys.path[:] = dict.fromkeys([*self.path_start, *given, *rest])
        renew_files()
        if self.has_threads:
            # The imports' exit handlers would wait for threads that a fork lacks. These come before them.
            libc.on_exit(libc._exit, None)
            libc["__cxa_atexit"](libc.fflush, None, None)
        # `random` seeds itself afresh in a fork, and numpy does not. A seed that an import chose stays.
        if self.random_state:
            random.setstate(self.random_state)
        numpy = sys.modules.get("numpy.random.mtrand")
        if numpy and numpy._rand._bit_generator._seed_seq is not None:
            numpy.seed()


def renew_files() -> None:
    """Gives this process its own place in each file that it reads."""
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            is_read = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            # A lease is inheritable, and belongs to the open file.
            if is_read and not os.get_inheritable(fd) and os.path.isfile(path := f"/proc/self/fd/{fd}"):
                with open(path, "rb", buffering=0) as again:
                    again.seek(os.lseek(fd, 0, os.SEEK_CUR))
                    os.dup2(again.fileno(), fd, inheritable=False)


def flush(streams: list[Any]) -> bool:
    """Returns whether that worked for all."""
    flushed = 0
    for stream in streams:
        with contextlib.suppress(Exception):
            stream.flush()
            flushed += 1
    return flushed == len(streams)


def open_files() -> list[io.IOBase]:
    """Those that the collector has not been told to leave alone."""
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    return [found for found in gc.get_objects() if issubclass(type(found), kinds)]
