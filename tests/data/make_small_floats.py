"""Writes every bit pattern of the given types of ml_dtypes, and the same values as float32.

Each type has three cases, in the folders BACKEND/TYPE-CASE.
"""

import os
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

known = {name for name in dir(ml_dtypes) if name == "bfloat16" or name.startswith("float8_")}
assert known == set(sys.argv[1:]), known
np.seterr(all="ignore")
for name in known:
    dtype = np.dtype(getattr(ml_dtypes, name))
    every = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype).reshape(16, -1)
    exact = every.astype("f4")
    ones = np.ones(3, dtype)
    next_up = (ones.view(f"u{dtype.itemsize}") + np.array([0, 0, 1], f"u{dtype.itemsize}")).view(dtype)
    for case, arrays in {
        "exact": [(every, exact), (exact, every), (np.asfortranarray(every), exact.astype("f8"))],
        "strict": [(next_up, ones)],
        "loose": [(next_up, ones)],
    }.items():
        for backend, side in zip(["llvm", "cpu"], zip(*arrays)):
            folder = Path(os.environ["MARKS"], backend, f"{name}-{case}")
            folder.mkdir(parents=True)
            np.save(folder / "a", side[0])
            np.savez_compressed(folder / "b", *side[1:])
