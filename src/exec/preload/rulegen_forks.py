"""Imports modules once, and forks a process for each test that is as like a new one as can be.

The server forks once for each worker of the run. That child becomes `rulegen worker`, after it has
forked a zygote for itself. So every test descends from its own worker, which can adopt and end it.
"""

from __future__ import annotations

import gc
import json
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any

from rulegen_imports import Preloaded, libc
from rulegen_interpreter import end, run

PR_SET_PDEATHSIG = 1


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


def main(settings: dict[str, Any]) -> None:
    control = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    # The streams began as pipes, and remember that they cannot seek.
    with open(settings["log"], "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    signal.alarm(settings["timeout_s"])
    # An import that prints without end then fails, and its tests are started as new processes.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    if limits[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_FSIZE, (settings["log_limit"], limits[1]))
    try:
        preloaded = Preloaded(settings)
    except RuntimeError as refusal:
        with open(settings["refusal"], "w") as file:
            file.write(str(refusal))
        os._exit(1)
    signal.alarm(0)
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    libc.fflush(None)
    # The collector would otherwise write to, and so copy, every page of what was imported.
    gc.freeze()
    end(run(await_test(serve(control, settings["program"], preloaded.first_environ), preloaded)), preloaded)
