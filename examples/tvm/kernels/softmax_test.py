import numpy as np
from launch import launch
from tvm import te


def test_softmax(backend, m, n, dtype, reference):
    a = te.placeholder((m, n), dtype)
    k = te.reduce_axis((0, n))
    powers = te.compute((m, n), lambda i, j: te.exp(a[i, j]), name="powers")
    sums = te.compute((m,), lambda i: te.sum(powers[i, k], axis=k), name="sums")
    softmax = te.compute((m, n), lambda i, j: powers[i, j] / sums[i], name="softmax")
    result = launch(backend, [a, softmax], reference["a"])
    np.testing.assert_allclose(result, reference["softmax"], rtol=1e-5, strict=True)
