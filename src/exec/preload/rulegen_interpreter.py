"""Starts and ends a test in a fork as the interpreter would in a new process."""

from __future__ import annotations

import atexit
import builtins
import gc
import importlib.machinery
import os
import runpy
import signal
import sys
import threading
import types
import weakref

from rulegen_imports import Preloaded, flush, libc, open_files


def run(arguments: list[str]) -> int:
    """Does what the interpreter does with its arguments. Returns the exit code, or minus a signal."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    sys.orig_argv = [sys.executable, *arguments]
    # An import may have kept the list that noted its reads. A test gets a plain one, which can be pickled.
    sys.argv[:] = arguments[1:] if arguments[0] == "-m" else arguments
    sys.argv = list(sys.argv)
    try:
        if arguments[0] == "-m":
            runpy._run_module_as_main(arguments[1])  # type: ignore[attr-defined]
        else:
            path = arguments[0]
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
