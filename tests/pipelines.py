"""Seeded random input pipelines that tfrt.data and tf.data can both build, and comparing their elements."""

import random

import numpy as np


def plain(element):
    """Something that == compares: structure, dtypes, shapes and values."""
    if hasattr(element, "dense_shape"):
        return "sparse", [plain(part) for part in (element.indices, element.values, element.dense_shape)]
    if isinstance(element, dict):
        return {key: plain(value) for key, value in element.items()}
    if isinstance(element, tuple):
        return tuple(map(plain, element))
    array = np.asarray(element, object if isinstance(element, bytes) else None)
    return array.dtype.name, array.shape, array.tolist()


def listed(elements):
    return [plain(element) for element in elements]


def _numbers(data, rng, depth):
    """A finite dataset of int64 scalars."""
    dataset, integer = data.Dataset, rng.randint
    if rng.random() < 0.5:
        ds = dataset.range(integer(-5, 5), rng.choice([0, 7, 40, 40, 1100]), integer(1, 3))
    else:
        ds = dataset.from_tensor_slices(np.array([integer(0, 99) for _ in range(integer(1, 30))]))

    def calls(most=3):
        return rng.choice([None, None, 1, most, data.AUTOTUNE])

    def ragged(ds, k):
        rows = ds.take(40).interleave(lambda x: dataset.range(x % k + 1).batch(9), 1)
        return rows.padded_batch(integer(1, 4), padding_values=np.int64(-1)).unbatch().unbatch()

    steps = [
        lambda ds, k: ds.map(lambda x: x * k + 1, calls()),
        lambda ds, k: ds.filter(lambda x: x % k != 1),
        lambda ds, k: ds.batch(k, rng.random() < 0.5).unbatch(),
        lambda ds, k: ds.batch(k).shuffle(3, seed=k).unbatch(),
        lambda ds, k: ds.shuffle(rng.choice([1, k, 30, 2000]), integer(-3, 2**33), rng.random() < 0.7),
        lambda ds, k: ds.shuffle(4 * k, seed=k).repeat(3),
        lambda ds, k: ds.repeat(rng.choice([1, 2, 2, 3])),
        lambda ds, k: ds.take(99).repeat(k - 1),
        lambda ds, k: ds.repeat().take(11 * k),
        lambda ds, k: ds.skip(k - 1),
        lambda ds, k: ds.take(rng.choice([-1, k, 9 * k])),
        lambda ds, k: ds.shard(k, integer(0, k - 1)),
        lambda ds, k: ds.cache(),
        lambda ds, k: ds.prefetch(rng.choice([k, data.AUTOTUNE])),
        lambda ds, k: ds.take(30).interleave(lambda x: dataset.range(x, x + x % 7), k, integer(1, 3), calls(k)),
        lambda ds, k: ds.take(9).interleave(lambda x: dataset.range(x, x + 9).shuffle(4, k, False), k, 2, calls(k)),
        ragged,
    ]
    if depth:
        steps.append(lambda ds, k: dataset.zip(ds, _numbers(data, rng, depth - 1)).map(lambda a, b: a - b))
    for _ in range(integer(1, 5)):
        ds = rng.choice(steps)(ds, integer(1, 5))
    return ds


def random_pipeline(data, seed):
    """`data` is tfrt.data or tf.data."""
    rng = random.Random(seed)
    ds = _numbers(data, rng, 1)
    if rng.random() < 0.3:
        words = data.Dataset.from_tensor_slices({"word": ["a", "", "ccc"], "pair": np.eye(3, 2, dtype=np.float32)})
        ds = data.Dataset.zip({"n": ds, "rest": (words.repeat(), data.Dataset.range(999))}).shuffle(6, seed=seed)
    elif rng.random() < 0.3:
        ds = ds.map(lambda x: (x, {"twice": 2 * x}))
    return ds.batch(rng.randint(1, 7)) if rng.random() < 0.5 else ds
