"""Mirroring the edges of a tensor."""

import tracemalloc

import numpy as np
import pytest
from support import assert_same, randoms, run_op


@pytest.mark.parametrize("mode", ["REFLECT", "SYMMETRIC"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
def test_any_axes_are_mirrored(mode, dtype):
    generator = np.random.default_rng(0)
    for _ in range(40):
        x = (9 * randoms(*generator.integers(1, 7, generator.integers(1, 6)))).astype(dtype)
        pairs = np.array([generator.integers(0, size + (mode == "SYMMETRIC"), 2) for size in x.shape])
        (result,), is_native = run_op("MirrorPad", [x, pairs], {"mode": mode})
        assert is_native
        assert_same(result, np.pad(x, pairs, mode.lower()), 0)


def test_the_plan_for_a_long_signal_is_small():
    signal, pairs = randoms(1, 1 << 20), np.array([[0, 0], [200, 200]])
    tracemalloc.start()
    try:
        (result,), _ = run_op("MirrorPad", [signal, pairs], {"mode": "REFLECT"})
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < signal.nbytes
    assert_same(result, np.pad(signal, pairs, "reflect"), 0)
