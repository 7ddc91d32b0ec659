"""Notices that an import has started a GPU runtime."""

from __future__ import annotations

import ctypes
import os
import re

DEVICE_FILE = re.compile(r"/dev/(nvidia|kfd|dri/|dxg)")
VULKAN_DRIVER = re.compile(r"/(libvulkan_\w+|libGLX_nvidia|amdvlk\d*)\.so")
# For each runtime: a call that starts nothing, and what that returns until something else has.
RUNTIMES = {
    "libcuda": ("cuDeviceGetCount", (), (3, 34)),
    "libhsa-runtime64": ("hsa_system_get_info", (0,), (0x100B,)),
}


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
