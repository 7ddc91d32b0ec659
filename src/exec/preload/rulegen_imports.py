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
import weakref
from typing import Any

from rulegen_record import Record, Stopped
from rulegen_runtimes import started_runtime
from rulegen_sources import Sources
from rulegen_watch import Watch

libc = ctypes.PyDLL(None)


def import_all(modules: list[str], record: Record) -> set[str]:
    """Returns the top-level packages that `modules` bring beside Python's own and pytest's."""
    packages: set[str] = set()
    # pytest comes first, as it does in a new process.
    for module in sorted(modules, key=lambda module: module != "pytest"):
        before = set(sys.modules)
        try:
            importlib.import_module(module)
        except Stopped:
            break
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
                raise RuntimeError(f"cannot preload {module}: {error!r}") from None
            # It may need the test's files or variables.
            record.obstacles.append(f"importing {module} by itself raises {error!r}")
            break
        record.is_on = False
        runtime = started_runtime()
        record.is_on = True
        if runtime:
            raise RuntimeError(
                f"cannot preload {module}: importing it starts a GPU runtime ({runtime}), "
                "so tests could not be kept to their own devices; take it out of preload"
            )
        if module != "pytest":
            packages |= {name for name in sys.modules.keys() - before if "." not in name}
    return packages - sys.stdlib_module_names


class Preloaded:
    """The imports, and what they have done to the state that each test gets anew."""

    def __init__(self, settings: dict[str, Any]) -> None:
        folders: list[str] = [folder.rstrip("/") for folder in settings["folders"]]
        self.first_environ = dict(os.environ)
        given = {os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(":") if path}
        self.own_path = {"", *folders, *given}
        self.record = record = Record(folders)
        sys.path[:] = first_path = [*folders, *filter(None, sys.path)]
        writes_no_bytecode = sys.dont_write_bytecode
        sys.dont_write_bytecode |= bool(folders)
        with record.recording():
            self.packages = import_all(settings["modules"], record)
        sys.dont_write_bytecode = writes_no_bytecode

        seeds = record.seeds
        self.random_state = random.getstate() if seeds and seeds[-1][:1] not in [(), (None,)] else None
        self.path_start = list(itertools.takewhile(lambda path: path not in first_path, sys.path))
        changed = {name for name, _ in os.environ.items() ^ self.first_environ.items()}
        # Whatever copies the environment reads these two.
        self.variables = (record.variables - {"PWD", "PYTHONPATH"}) | changed
        self.modules, self.files = set(sys.modules) - {"__main__"}, open_files()
        self.sources = Sources(folders)

        def is_not_the_tests(path: str) -> bool:
            return record.cwd in path or any(map(record.is_source, path.split(":")))

        added = [path for path in sys.path if path not in first_path] + [
            os.getenv(name, "") for name in changed
        ]
        if path := next(filter(is_not_the_tests, added), None) or self.sources.kept_path(is_not_the_tests):
            record.obstacles.append(f"an import keeps the path {path.replace(record.cwd, '.')}")
        if os.listdir(record.cwd):
            record.obstacles.append("an import writes into the working folder")
        flush([sys.stdout, sys.stderr])
        libc.fflush(None)
        if settings["checks_log"] and (record.warnings or os.path.getsize(settings["log"])):
            record.obstacles.append("an import prints, and the test's log is checked")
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
        record = self.record
        if record.obstacles:
            return record.obstacles[0]
        for name in self.variables & test["env"].keys():
            if test["env"][name] != self.first_environ.get(name):
                return f"an import uses {name}"
        if record.arguments.was_read and test["args"][1:]:
            return "an import reads sys.argv"
        if self.has_python_threads:
            return "an import leaves a thread running"
        if found := next(filter(os.path.lexists, record.relative_paths), None):
            return f"an import looks for {found}"
        for source, is_listed in record.source_paths:
            look = list_names if is_listed else os.path.exists
            if look(source) != look(self.sources.copy_of(source, path) or ""):
                return f"an import looks at {source}, which the test does not declare in full"
        for at, file in self.sources.files:
            if not os.path.exists(os.path.join(path[at], file)):
                return f"the test does not declare {file}"
        sources = {file for _, file in self.sources.files}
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
        self.sources.move(given)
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
        Watch(test["note"], self.packages, self.packages & self.sources.modules.keys(), self.record)


def list_names(folder: str) -> set[str]:
    return set(os.listdir(folder)) - {"__pycache__"} if os.path.isdir(folder) else set()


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
