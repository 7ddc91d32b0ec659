"""A buffer in a backend's own memory, through each driver's C API. It needs no SDK."""

from __future__ import annotations

import argparse
import ctypes
from typing import Any, Protocol

from vulkan_buffer import VulkanBuffer


class Buffer(Protocol):
    def write(self, offset: int, data: bytes) -> None: ...
    def read(self) -> bytes: ...


class HostBuffer:
    def __init__(self, size: int) -> None:
        self.memory = bytearray(size)

    def write(self, offset: int, data: bytes) -> None:
        self.memory[offset : offset + len(data)] = data

    def read(self) -> bytes:
        return bytes(self.memory)


class DriverBuffer:
    """CUDA's driver API and HIP differ here only in their names."""

    def __init__(self, size: int, library: ctypes.CDLL, allocate: str, to: str, back: str) -> None:
        self.size, self.to_device, self.to_host = size, library[to], library[back]
        self.address = ctypes.c_uint64()
        check(library[allocate], ctypes.byref(self.address), ctypes.c_size_t(size))

    def write(self, offset: int, data: bytes) -> None:
        place = ctypes.c_uint64(self.address.value + offset)
        check(self.to_device, place, data, ctypes.c_size_t(len(data)))

    def read(self) -> bytes:
        data = ctypes.create_string_buffer(self.size)
        check(self.to_host, data, self.address, ctypes.c_size_t(self.size))
        return data.raw


def check(function: Any, *arguments: Any) -> None:
    if code := function(*arguments):
        raise RuntimeError(f"{function.__name__} returned {code}")


def cuda_buffer(size: int) -> Buffer:
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    check(cuda.cuInit, 0)
    # rulegen has hidden every other device, so the test's own is number 0.
    check(cuda.cuDevicePrimaryCtxRetain, ctypes.byref(context), 0)
    check(cuda.cuCtxSetCurrent, context)
    return DriverBuffer(size, cuda, "cuMemAlloc_v2", "cuMemcpyHtoD_v2", "cuMemcpyDtoH_v2")


def hip_buffer(size: int) -> Buffer:
    for folder in ("", "/opt/rocm/lib/"):
        for version in (".7", ".6", ".5", ""):
            try:
                hip = ctypes.CDLL(f"{folder}libamdhip64.so{version}")
            except OSError:
                continue
            return DriverBuffer(size, hip, "hipMalloc", "hipMemcpyHtoD", "hipMemcpyDtoH")
    raise RuntimeError("libamdhip64 is not on the library path")


def on_target_backend(size: int) -> Buffer:
    parser = argparse.ArgumentParser()
    parser.add_argument("--target_backends", required=True)
    backend = parser.parse_args().target_backends
    if backend == "vulkan":
        return VulkanBuffer(size)
    if backend == "cpu":
        return HostBuffer(size)
    return {"cuda": cuda_buffer, "hip": hip_buffer}[backend](size)
