"""Imports modules once, and forks a process for each test that is as like a new one as can be.

The server forks once for each worker of the run. That child becomes `rulegen worker`, after it has
forked a zygote for itself. So every test descends from its own worker, which can adopt and end it.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import ctypes
import gc
import importlib
import importlib.machinery
import io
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
from collections.abc import Callable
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


class Preloaded:
    """The imports, and what they have done to the state that each test gets anew."""

    def __init__(self, modules: list[str], folders: list[str]) -> None:
        self.first_environ = dict(os.environ)
        given = {os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(":") if path}
        self.own_path = {"", *folders, *given}
        self.random_state: tuple[Any, ...] | None = None
        seed, seeded = random.seed, []

        def noting_seed(*arguments: Any, **named: Any) -> None:
            seeded.append(any(value is not None for value in [*arguments[:1], named.get("a")]))
            seed(*arguments, **named)

        writes_bytecode, sys.dont_write_bytecode = (
            not sys.dont_write_bytecode,
            bool(folders) or sys.dont_write_bytecode,
        )
        sys.path[:] = [*folders, *filter(None, sys.path)]
        random.seed = noting_seed  # type: ignore[assignment]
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
        random.seed, sys.dont_write_bytecode = seed, not writes_bytecode
        if seeded and seeded[-1]:
            self.random_state = random.getstate()
        self.environ = dict(os.environ.items() - self.first_environ.items())
        self.modules, self.files = set(sys.modules) - {"__main__"}, open_files()
        for stream in self.files:
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        # A thread pool that knows of forks ends at the first.
        os.waitpid(os.fork() or os._exit(0), 0)
        self.has_threads = len(os.listdir("/proc/self/task")) > 1

    def become(self, test: dict[str, Any], output: int) -> None:
        for target in (1, 2):
            os.dup2(output, target)
        os.close(output)
        os.chdir(test["cwd"])
        if self.has_threads:
            # The imports' exit handlers would wait for threads that a fork lacks. These come before them.
            libc.on_exit(libc._exit, None)
            libc["__cxa_atexit"](libc.fflush, None, None)
        for name in [name for name, value in test["env"].items() if value is None]:
            os.environ.pop(name, None)
        os.environ.update(
            {name: value for name, value in test["env"].items() if value is not None} | self.environ
        )
        given = [os.path.abspath(path) for path in test["env"]["PYTHONPATH"].split(":")]
        sys.path[:] = dict.fromkeys([*given, *(path for path in sys.path if path not in self.own_path)])
        # `random` seeds itself afresh in a fork, and numpy does not. A seed that an import chose stays.
        if self.random_state:
            random.setstate(self.random_state)
        numpy = sys.modules.get("numpy.random.mtrand")
        if numpy and numpy._rand._bit_generator._seed_seq is not None:
            numpy.seed()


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
    own.clear()
    gc.collect()
    for stream in [*preloaded.files, *open_files()]:
        try:
            stream.flush()
        except (OSError, ValueError):
            code = 120 if stream is sys.stdout and not stream.closed else code
    if code < 0:
        signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    libc.exit(code)


def open_files() -> list[io.IOBase]:
    """Those that the collector has not been told to leave alone."""
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    return [found for found in gc.get_objects() if issubclass(type(found), kinds)]


def main(settings: dict[str, Any]) -> None:
    control = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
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
