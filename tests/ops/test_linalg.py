"""Factors whose signs are free: they must be orthonormal, multiply back to the input, and have TensorFlow's shapes."""

import numpy as np
import pytest
import tensorflow as tf
from op_cases.linalg import DTYPES, z
from support import assert_same, run_op

pytestmark = pytest.mark.parametrize("dtype", DTYPES)
SHAPES = [(1, 1), (2, 5, 3), (2, 3, 5), (0, 2, 3)]


def factors(name, matrix, **attributes):
    results, _ = run_op(name, [matrix], attributes)
    expected = getattr(tf.raw_ops, name)(input=matrix, **attributes)
    assert [(x.shape, x.dtype) for x in results] == [(x.numpy().shape, x.numpy().dtype) for x in expected]
    return results


def assert_orthonormal(columns):
    products = columns.mT.conj() @ columns
    assert_same(products, np.broadcast_to(np.eye(columns.shape[-1], dtype=columns.dtype), products.shape))


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_qr(shape, full, dtype):
    matrix = z(*shape, dtype=dtype)
    q, r = factors("Qr", matrix, full_matrices=full)
    assert_orthonormal(q)
    assert not np.tril(r, -1).any()
    assert_same(q @ r, matrix)


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_svd(shape, full, dtype):
    matrix, count = z(*shape, dtype=dtype), min(shape[-2:])
    s, u, v = factors("Svd", matrix, full_matrices=full)
    assert_orthonormal(u)
    assert_orthonormal(v)
    assert_same(u[..., :count] * s[..., None, :] @ v[..., :count].mT.conj(), matrix)


def test_eigenvectors_come_from_the_lower_triangle(dtype):
    matrix = z(2, 4, 4, dtype=dtype)
    matrix = matrix + matrix.mT.conj()
    e, v = factors("SelfAdjointEigV2", np.tril(matrix))
    assert_orthonormal(v)
    assert_same(v * e[..., None, :] @ v.mT.conj(), matrix)
