"""Prefetching to a device."""

import numpy as np
import pytest
from real_devices import GPU, OPENCL, require
from support import assert_same, eventually, randoms

import tfrt
from tfrt.data import Dataset


@pytest.fixture(params=["cpu", OPENCL, GPU])
def device(request):
    return require(request.param)


@pytest.mark.parametrize("batch", [0, 3])
def test_numbers_move_and_strings_stay(device, batch):
    columns = {"x": randoms(7, 5), "n": (np.arange(7), np.zeros((7, 0), bool)), "s": [b"%d" % n for n in range(7)]}
    dataset = Dataset.from_tensor_slices(columns)
    dataset = dataset.batch(batch) if batch else dataset
    for found, expected in zip(list(dataset.prefetch_to_device(device, 2)), dataset, strict=True):
        for handle, array in zip((found["x"], *found["n"]), (expected["x"], *expected["n"]), strict=True):
            assert handle.device == device
            assert_same(handle.numpy(), array, 0)
        assert (type(found["s"]), list(found["s"])) == (type(expected["s"]), list(expected["s"]))


def test_it_works_ahead_by_its_buffer_and_survives_errors(device):
    seen = []
    iterator = iter(Dataset.range(99).map(lambda n: seen.append(n) or 6 // (1 - int(n))).prefetch_to_device(device, 3))
    assert int(next(iterator)) == 6
    eventually(lambda: len(seen) == 4)
    iterator.save()  # brings it to rest
    assert len(seen) == 4
    with pytest.raises(tfrt.Error, match="ZeroDivisionError"):
        next(iterator)
    assert int(next(iterator)) == -6


@pytest.mark.parametrize("taken", [0, 1, 8, 9])
def test_a_position_saved_on_the_cpu_or_the_device_serves_both(device, taken):
    dataset = Dataset.range(9).shuffle(4, seed=1, reshuffle_each_iteration=False)
    for saving, restoring in [(device, "cpu"), ("cpu", device)]:
        first, second = (iter(dataset.prefetch_to_device(name, 3)) for name in (saving, restoring))
        head = [int(next(first)) for _ in range(taken)]
        second.restore(first.save())
        rest = list(second)
        assert all(handle.device == restoring for handle in rest)
        assert head + list(map(int, rest)) == head + list(map(int, first)) == list(dataset)


def test_misuse_is_refused():
    placed = Dataset.range(3).prefetch_to_device("cpu")
    for build in [lambda: placed.batch(2), lambda: Dataset.zip(placed, placed)]:
        with pytest.raises(tfrt.Error, match="prefetch_to_device must be the last stage"):
            build()
    with pytest.raises(tfrt.Error, match="no device 'abacus'"):
        Dataset.range(3).prefetch_to_device("abacus")
    with pytest.raises(tfrt.Error, match="at least 1, but is 0"):
        Dataset.range(3).prefetch_to_device("cpu", 0)
