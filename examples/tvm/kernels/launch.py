"""Compiles a tensor expression for a target, and runs it there."""

from __future__ import annotations

from typing import Any

import tvm
from tvm import te


def launch(target: str, tensors: list[Any], *inputs: Any) -> Any:
    """`tensors` are the placeholders for `inputs`, and then the result."""
    module, device = tvm.IRModule({"main": te.create_prim_func(tensors)}), tvm.cpu()
    if target not in ("llvm", "c"):
        with tvm.target.Target(target):
            module, device = tvm.s_tir.transform.DefaultGPUSchedule()(module), tvm.device(target)
    result = tvm.runtime.empty([int(size) for size in tensors[-1].shape], tensors[-1].dtype, device)
    tvm.compile(module, target=target)(*(tvm.runtime.tensor(data, device) for data in inputs), result)
    return result.numpy()
