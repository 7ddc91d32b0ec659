"""Runs one of ONNX's node cases on one backend."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np


def run(backend: str, model: str, inputs: list[Any]) -> list[Any]:
    # Each backend is imported only by its own tests, which is most of their time.
    if backend == "onnxruntime":
        import onnxruntime

        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        names = [value.name for value in session.get_inputs()]
    else:
        from onnx.reference import ReferenceEvaluator

        session = ReferenceEvaluator(model)
        names = session.input_names
    return list(session.run(None, dict(zip(names, inputs))))


def main() -> None:
    parser = argparse.ArgumentParser()
    for flag in ("--target_backends", "--case", "--corpus"):
        parser.add_argument(flag, required=True)
    args = parser.parse_args()

    stem = f"{args.corpus}/{args.case}"
    expected = dict(np.load(f"{stem}.out.npz"))
    rtol, atol = float(expected.pop("rtol")), float(expected.pop("atol"))
    results = run(args.target_backends, f"{stem}.onnx", list(np.load(f"{stem}.in.npz").values()))
    assert len(results) == len(expected)
    for result, wanted in zip(results, expected.values()):
        np.testing.assert_allclose(result, wanted, rtol=rtol, atol=atol, strict=True)


if __name__ == "__main__":
    main()
