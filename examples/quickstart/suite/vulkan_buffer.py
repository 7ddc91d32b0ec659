"""Memory of the Vulkan device that rulegen has given to this test."""

from __future__ import annotations

import ctypes
import os
import struct
from ctypes import byref, c_uint32, c_uint64, c_void_p
from typing import Any

# Values of VkStructureType.
APPLICATION, INSTANCE, QUEUE, DEVICE, ALLOCATION = 0, 1, 2, 3, 5
PROPERTIES, ID_PROPERTIES = 1000059001, 1000071004
VULKAN_1_1 = 1 << 22 | 1 << 12
VISIBLE_AND_COHERENT = 0x2 | 0x4


def packed(layout: str, *fields: Any) -> ctypes.Array[ctypes.c_char]:
    """A C structure, with room for whatever fields follow the given ones."""
    values = [ctypes.addressof(f) if isinstance(f, ctypes.Array) else f for f in fields]
    return ctypes.create_string_buffer(struct.pack(layout, *values), 2048)


class VulkanBuffer:
    def __init__(self, size: int) -> None:
        self.vk, self.size = ctypes.CDLL("libvulkan.so.1"), size
        gpu, device, memory = self.own_gpu(), c_void_p(), c_uint64()
        priority = packed("f", 1.0)
        queue = packed("iPIIIP", QUEUE, 0, 0, 0, 1, priority)
        self.call("vkCreateDevice", gpu, packed("iPIIP", DEVICE, 0, 0, 1, queue), None, byref(device))
        heaps = packed("")
        self.vk.vkGetPhysicalDeviceMemoryProperties(gpu, heaps)
        flags = struct.unpack_from("4x" + "I4x" * 32, heaps)
        kind = [f & VISIBLE_AND_COHERENT for f in flags].index(VISIBLE_AND_COHERENT)
        self.call("vkAllocateMemory", device, packed("iPQI", ALLOCATION, 0, size, kind), None, byref(memory))
        mapped = c_void_p()
        self.call("vkMapMemory", device, memory, c_uint64(0), c_uint64(size), 0, byref(mapped))
        self.address = mapped.value or 0

    def own_gpu(self) -> c_void_p:
        """Vulkan has no device mask, so a test finds its device by the id that it is given."""
        instance, gpus, count = c_void_p(), (c_void_p * 64)(), c_uint32(64)
        application = packed("iPPIPII", APPLICATION, 0, 0, 0, 0, 0, VULKAN_1_1)
        self.call("vkCreateInstance", packed("iPIP", INSTANCE, 0, 0, application), None, byref(instance))
        self.call("vkEnumeratePhysicalDevices", instance, byref(count), gpus)
        for gpu in map(c_void_p, gpus[: count.value]):
            ids = packed("i", ID_PROPERTIES)
            self.vk.vkGetPhysicalDeviceProperties2(gpu, packed("iP", PROPERTIES, ids))
            if f"GPU-{ids.raw[16:32].hex()}" == os.environ["RULEGEN_DEVICE_IDS"]:
                return gpu
        raise RuntimeError(f"no Vulkan device is {os.environ['RULEGEN_DEVICE_IDS']}")

    def call(self, name: str, *arguments: Any) -> None:
        if code := self.vk[name](*arguments):
            raise RuntimeError(f"{name} returned {code}")

    def write(self, offset: int, data: bytes) -> None:
        ctypes.memmove(self.address + offset, data, len(data))

    def read(self) -> bytes:
        return ctypes.string_at(self.address, self.size)
