"""Writes seeded pairs of arrays into two folders, and prints the names of those that numpy tells apart."""

import sys
from pathlib import Path

import numpy as np

ATOL, RTOL = 1e-3, 1e-2
FLOATS = ["f2", "f4", "f8", "g", "c8", "c16"]
OTHERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
rng = np.random.default_rng(5)


def pair(kind):
    shape = tuple(rng.choice([0, 1, 2, 7, 70], p=[0.02, 0.18, 0.3, 0.3, 0.2], size=rng.integers(0, 4)))
    if kind in OTHERS:
        top = 1 if kind == "?" else np.iinfo(kind).max
        wanted = np.array(top - rng.integers(0, 2, shape).astype("u8")).astype(kind)
    else:
        wanted = np.array(rng.normal(size=shape) * 10.0 ** rng.integers(-4, 3)).astype(kind)
        wanted *= 1 + 0.5j if kind[0] == "c" else 1
    actual = wanted.copy()
    for at in rng.integers(0, max(wanted.size, 1), rng.integers(0, 3) if wanted.size else 0):
        if kind in OTHERS:
            actual.flat[at] = (not actual.flat[at]) if kind == "?" else actual.flat[at] - 1
        elif rng.random() < 0.3:
            specials = [np.nan, np.inf, -np.inf, 1.0]
            wanted.flat[at] = rng.choice(specials)
            actual.flat[at] = wanted.flat[at] if rng.random() < 0.5 else rng.choice(specials)
        else:
            # Exactly at the limit, long doubles and complex numbers may round otherwise than in numpy.
            factor = rng.choice([-1.1, 0.9, 0.99, 1.01, -1 if kind[0] == "f" else -0.999])
            actual.flat[at] += (ATOL + RTOL * abs(wanted.flat[at])) * factor
    return actual, wanted


def save(folder, name, array):
    stored = array.astype(array.dtype.newbyteorder(rng.choice(["<", ">"])), order=rng.choice(["C", "F"]))
    (np.save if name.endswith("npy") else rng.choice([np.savez, np.savez_compressed]))(folder / name, stored)


folders = [Path(path) for path in sys.argv[1:]]
np.seterr(all="ignore")
for number in range(900):
    kind = (FLOATS * 3 + OTHERS)[number % 27]
    name, arrays = f"{number}.{rng.choice(['npy', 'npz'])}", pair(kind)
    for folder, array in zip(folders, arrays):
        (folder / str(number % 30)).mkdir(parents=True, exist_ok=True)
        save(folder / str(number % 30), name, array)
    try:
        if kind in OTHERS:
            np.testing.assert_array_equal(*arrays)
        else:
            np.testing.assert_allclose(*arrays, atol=ATOL, rtol=RTOL)
    except AssertionError:
        print(name)
