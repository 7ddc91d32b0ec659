"""Imports modules once, and forks a process for each test that is as like a new one as can be.

The server forks once for each worker of the run. That child becomes `rulegen worker`, after it has
forked a zygote for itself. So every test descends from its own worker, which can adopt and end it.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import ctypes
import fcntl
import gc
import importlib
import importlib.machinery
import io
import itertools
import json
import os
import random
import re
import runpy
import signal
import socket
import sys
import threading
import traceback
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

PR_SET_PDEATHSIG = 1
DEVICE_FILE = re.compile(r"/dev/(nvidia|kfd|dri/|dxg)")
VULKAN_DRIVER = re.compile(r"/(libvulkan_\w+|libGLX_nvidia|amdvlk\d*)\.so")
# For each runtime: a call that starts nothing, and what that returns until something else has.
RUNTIMES = {
    "libcuda": ("cuDeviceGetCount", (), (3, 34)),
    "libhsa-runtime64": ("hsa_system_get_info", (0,), (0x100B,)),
}

libc = ctypes.PyDLL(None)


def started_runtime() -> str | None:
    """What shows that this process has chosen its GPUs already."""
    for name in os.listdir("/proc/self/fd"):
        if DEVICE_FILE.match(path := os.path.realpath(f"/proc/self/fd/{name}")):
            return path
    with open("/proc/self/maps", errors="replace") as maps:
        paths = {line[line.index("/") :].strip() for line in maps if ".so" in line and "/" in line}
    loaded = {os.path.basename(path).partition(".so")[0]: path for path in paths}
    for library, (function, arguments, untouched) in RUNTIMES.items():
        if library in loaded:
            ask = getattr(ctypes.CDLL(loaded[library]), function, None)
            if not ask or ask(*arguments, ctypes.byref(ctypes.c_uint64())) not in untouched:
                return loaded[library]
    # HIP can be asked only through the runtime below it.
    if "libamdhip64" in loaded and "libhsa-runtime64" not in loaded:
        return loaded["libamdhip64"]
    return next((path for path in paths if VULKAN_DRIVER.search(path)), None)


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


def fork_twice(then: Callable[[int], object]) -> bool:
    """Returns True in a process that the nearest subreaper adopts. `then` gets its id before that."""
    if middle := os.fork():
        os.waitpid(middle, 0)
        return False
    if not (child := os.fork()):
        return True
    try:
        then(child)
    finally:
        os._exit(0)


def serve(control: socket.socket, program: str, environ: dict[str, str]) -> socket.socket:
    """Starts workers until the run ends. Returns only in a zygote, with its way to its worker."""
    while True:
        _, fds, _, _ = socket.recv_fds(control, 1, 3)
        if not fds:
            os._exit(0)
        to_run, for_pid, stdout = fds
        if fork_twice(lambda pid, pipe=for_pid: os.write(pipe, pid.to_bytes(4, sys.byteorder))):  # type: ignore[misc]
            break
        for fd in fds:
            os.close(fd)
    control.close()
    os.close(for_pid)
    os.dup2(stdout, 1)
    os.close(stdout)
    os.setpgid(0, 0)
    to_worker, to_zygote = socket.socketpair()
    if zygote := os.fork():
        os.dup2(to_run, 0)
        to_zygote.set_inheritable(True)
        os.execve(program, ["rulegen", "worker", str(to_zygote.fileno()), str(zygote)], environ)
    os.close(to_run)
    to_zygote.close()
    return to_worker


def await_test(worker: socket.socket, preloaded: Preloaded) -> list[str]:
    """Forks tests until the worker ends. Returns only in a test, with the arguments for Python."""
    while True:
        length, fds, _, _ = socket.recv_fds(worker, 4, 253)
        if not fds:
            os._exit(0)
        test = json.loads(worker.recv(int.from_bytes(length, sys.byteorder), socket.MSG_WAITALL))
        adopted, while_not_adopted = os.pipe()

        def announce(pid: int) -> None:
            os.setpgid(pid, pid)
            worker.sendall(pid.to_bytes(4, sys.byteorder))

        if fork_twice(announce):
            break
        for fd in [*fds, adopted, while_not_adopted]:
            os.close(fd)
        worker.sendall(b".")
    worker.close()
    os.close(while_not_adopted)
    os.read(adopted, 1)
    os.close(adopted)
    output, *leases = fds
    for lease in leases:
        os.set_inheritable(lease, True)
    if leases:
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    preloaded.become(test, output)
    return list(test["args"])


def run(arguments: list[str]) -> int:
    """Does what the interpreter does with its arguments. Returns the exit code, or minus a signal."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    sys.orig_argv = [sys.executable, *arguments]
    try:
        if arguments[0] == "-m":
            sys.argv[:] = arguments[1:]
            runpy._run_module_as_main(arguments[1])  # type: ignore[attr-defined]
        else:
            sys.argv[:], path = arguments, arguments[0]
            loader = importlib.machinery.SourceFileLoader("__main__", path)
            vars(main).update(__file__=path, __cached__=None, __loader__=loader)
            exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))
    except SystemExit as ending:
        if ending.code is None or isinstance(ending.code, int):
            return (ending.code or 0) & 0xFF
        print(ending.code, file=sys.stderr)
        return 1
    except BaseException as error:
        below = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(below), below)
        return -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def end(code: int, preloaded: Preloaded) -> None:
    """Ends as the interpreter does, but leaves the preloaded modules be: freeing them would copy them."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    own = [sys.modules.pop(name) for name in list(sys.modules) if name not in preloaded.modules]
    spaces = (vars(module) for module in own if isinstance(module, types.ModuleType))
    watched = [
        weakref.ref(space.setdefault("__rulegen__", set()))
        for space in spaces
        if str(space.get("__file__")).startswith(preloaded.home)
    ]
    # The collector may close a file before the buffer above it.
    flush(open_files())
    own.clear()
    gc.collect()
    flush([*preloaded.files, *open_files(), sys.stderr])
    if sys.stdout is not None and not getattr(sys.stdout, "closed", False) and not flush([sys.stdout]):
        code = 120
    if code < 0:
        signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    # Something preloaded holds on to the test's globals, so all has to go.
    if any(alive() is not None for alive in watched):
        gc.unfreeze()
        sys.exit(code)
    libc.exit(code)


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


def main(settings: dict[str, Any]) -> None:
    control = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    # The streams began as pipes, and remember that they cannot seek.
    with open(settings["log"], "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    signal.alarm(settings["timeout_s"])
    try:
        preloaded = Preloaded(settings["modules"], settings["folders"])
    except RuntimeError as refusal:
        with open(settings["refusal"], "w") as file:
            file.write(str(refusal))
        os._exit(1)
    signal.alarm(0)
    libc.fflush(None)
    # The collector would otherwise write to, and so copy, every page of what was imported.
    gc.freeze()
    end(run(await_test(serve(control, settings["program"], preloaded.first_environ), preloaded)), preloaded)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
