"""Runs a kernel on the one device that it sees, and notes when, for check_gpu.py."""

import ctypes
import os
import time
import uuid
from ctypes import byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p

# out[i] = i * i, for the driver to compile.
PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry squares(.param .u64 out) {
  .reg .b32 %r<3>;
  .reg .b64 %rd<4>;
  ld.param.u64 %rd0, [out];
  cvta.to.global.u64 %rd1, %rd0;
  mov.u32 %r0, %tid.x;
  mul.lo.u32 %r1, %r0, %r0;
  mul.wide.u32 %rd2, %r0, 4;
  add.u64 %rd3, %rd1, %rd2;
  st.global.u32 [%rd3], %r1;
  ret;
}
"""
THREADS = 256

start = time.time()
cuda = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    code = cuda[name](*arguments)
    assert code == 0, f"{name} returned {code}"


count, identity = c_int(), ctypes.create_string_buffer(16)
call("cuInit", 0)
call("cuDeviceGetCount", byref(count))
call("cuDeviceGetUuid_v2", identity, 0)
assert count.value == 1
assert os.environ["RULEGEN_DEVICE_IDS"].endswith(str(uuid.UUID(bytes=identity.raw)))

context, module, kernel, memory = c_void_p(), c_void_p(), c_void_p(), c_uint64()
call("cuDevicePrimaryCtxRetain", byref(context), 0)
call("cuCtxSetCurrent", context)
call("cuModuleLoadData", byref(module), PTX)
call("cuModuleGetFunction", byref(kernel), module, b"squares")
call("cuMemAlloc_v2", byref(memory), c_size_t(4 * THREADS))
parameters = (c_void_p * 1)(ctypes.addressof(memory))
call("cuLaunchKernel", kernel, 1, 1, 1, THREADS, 1, 1, 0, None, parameters, None)
result = (c_uint32 * THREADS)()
call("cuMemcpyDtoH_v2", result, memory, c_size_t(4 * THREADS))
assert list(result) == [i * i for i in range(THREADS)]

with open(os.environ["TURNS_FILE"], "a") as turns:
    print(os.environ["RULEGEN_DEVICES"], start, time.time(), file=turns)
