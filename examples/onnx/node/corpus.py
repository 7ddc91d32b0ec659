"""Prints the names of ONNX's node cases that hold only arrays of numbers; with --save, writes them out."""

from __future__ import annotations

import os
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from onnx.backend.test.loader import load_model_tests


def is_numeric(value: Any) -> bool:
    return (
        isinstance(value, (np.ndarray, np.generic))
        and value.dtype.isbuiltin == 1
        and value.dtype.kind in "biuf"
    )


def main() -> None:
    # The cases divide by zero and overflow on purpose.
    warnings.simplefilter("ignore")
    for case in load_model_tests(kind="node"):
        inputs, outputs = case.data_sets[0]
        if not all(map(is_numeric, [*inputs, *outputs])):
            continue
        print(case.name)
        if "--save" in sys.argv:
            stem = Path(os.environ["RULEGEN_FIXTURE_OUT"], case.name)
            stem.with_suffix(".onnx").write_bytes(case.model.SerializeToString())
            np.savez(f"{stem}.in.npz", *inputs)
            np.savez(f"{stem}.out.npz", *outputs, rtol=case.rtol, atol=case.atol)


if __name__ == "__main__":
    main()
