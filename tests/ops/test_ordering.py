"""Cases for which TensorFlow has no CPU kernel."""

import numpy as np
from support import randoms

from tfrt import raw_ops


def test_the_smallest_along_an_inner_axis():
    x = randoms(2, 5, 3)
    values, indices = raw_ops.ApproxTopK(input=x, k=2, reduction_dimension=1, is_max_k=False)
    np.testing.assert_array_equal(values, np.sort(x, 1)[:, :2])
    np.testing.assert_array_equal(indices, x.argsort(1)[:, :2])
