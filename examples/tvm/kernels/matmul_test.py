import numpy as np
from launch import launch
from tvm import te


def test_matmul(backend, m, n, dtype, reference):
    a, b = te.placeholder((m, n), dtype), te.placeholder((n, m), dtype)
    k = te.reduce_axis((0, n))
    c = te.compute((m, m), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
    result = launch(backend, [a, b, c], reference["a"], reference["b"])
    np.testing.assert_allclose(result, reference["matmul"], rtol=1e-5, strict=True)
