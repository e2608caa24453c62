"""Random numbers with state: from NumPy's generator, so the values are not TensorFlow's.

Without a seed, they come from one generator for the process. With one, each loaded model has its own sequence.
"""

from __future__ import annotations

import copy
import os
from typing import Any

import numpy as np

from tfrt import dtypes
from tfrt._native import Request
from tfrt.corert.meta import Array, Ints, Meta, common_dtype, require_rank, single_integer
from tfrt.corert.registry import Effect, op
from tfrt.dtypes import DType
from tfrt.errors import Error
from tfrt.ops.shape import sizes

TRUNCATION = 2  # in standard deviations

# For each ancestor of this process and then for itself, how many times it had forked.
_forks = [0]


def _count_fork() -> None:
    _forks[-1] += 1


os.register_at_fork(before=_count_fork, after_in_child=lambda: _forks.append(0))


class _Stream:
    """A forked child moves to a sequence of its own, which is repeatable too if there are seeds."""

    def __init__(self, seeds: Ints | None) -> None:
        self._seeds = seeds
        self._depth = len(_forks)
        self._generator: np.random.Generator | None = None

    def __copy__(self) -> _Stream:
        return copy.deepcopy(self)

    def generator(self) -> np.random.Generator:
        has_forked = self._depth != len(_forks)
        if self._generator is None or has_forked:
            sequence = np.random.SeedSequence(self._seeds, spawn_key=_forks[:-1] if has_forked else ())
            self._generator, self._depth = np.random.default_rng(sequence), len(_forks)
        return self._generator


_unseeded = _Stream(None)


def _generator(request: Request, seed: int, seed2: int) -> np.random.Generator:
    if not seed and not seed2:
        return _unseeded.generator()
    key = f"random/{seed}/{seed2}"
    stream = request.resources.get(key)
    if stream is None:
        stream = _Stream(tuple(value >> shift & 0xFFFFFFFF for value in (seed, seed2) for shift in (0, 32)))
        stream.generator()  # before another thread can see it
        stream = request.resources.setdefault(key, stream)
    return stream.generator()


def floats_metadata(shape: Meta, *_: Meta, dtype: DType, **__: int) -> Meta:
    if dtype.kind != "f":
        raise Error(f"dtype must be a float dtype, but is {dtype}")
    return Meta(dtype, sizes(shape.array, "shape"))


def bounded_metadata(shape: Meta, minval: Meta, maxval: Meta, **_: int) -> Meta:
    if common_dtype(minval, maxval).kind not in "iu" or minval.dtype.size < 4 or minval.rank or maxval.rank:
        raise Error(f"minval and maxval must be integer scalars of 32 or 64 bits, but are {minval} and {maxval}")
    return Meta(minval.dtype, sizes(shape.array, "shape"))


def span(minval: Array, maxval: Array, shape: Array) -> int:
    """How many integers there are to choose from. An empty result needs none."""
    count = int(maxval) - int(minval)
    if count < 1 and shape.all():
        raise Error(f"minval must be less than maxval, but they are {minval} and {maxval}")
    return max(count, 1)


def fraction_bits(dtype: DType) -> int:
    return {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}[dtype.name]


def _working_dtype(dtype: DType) -> Any:
    return np.float64 if dtype is dtypes.FLOAT64 else np.float32


_OPTIONS: dict[str, Any] = {"shape_inputs": ("shape",), "effect": Effect.READS}


@op("RandomUniform", floats_metadata, **_OPTIONS)
def uniform(shape: Array, *, dtype: DType, seed: int = 0, seed2: int = 0, request: Request) -> Array:
    values = _generator(request, seed, seed2).random(shape.tolist(), _working_dtype(dtype))
    if dtype.size > 2:
        return values
    steps = 1 << fraction_bits(dtype)  # rounding to the nearest 16-bit float could give 1
    return np.floor(values * steps) / steps


@op("RandomUniformInt", bounded_metadata, **_OPTIONS)
def uniform_integers(
    shape: Array, minval: Array, maxval: Array, *, seed: int = 0, seed2: int = 0, request: Request
) -> Array:
    low, count = int(minval), span(minval, maxval, shape)
    return _generator(request, seed, seed2).integers(low, low + count, shape.tolist(), minval.dtype)


@op("RandomStandardNormal", floats_metadata, **_OPTIONS)
def normal(shape: Array, *, dtype: DType, seed: int = 0, seed2: int = 0, request: Request) -> Array:
    return _generator(request, seed, seed2).standard_normal(shape.tolist(), _working_dtype(dtype))


@op("TruncatedNormal", floats_metadata, **_OPTIONS)
def truncated_normal(shape: Array, *, dtype: DType, seed: int = 0, seed2: int = 0, request: Request) -> Array:
    generator = _generator(request, seed, seed2)
    values = generator.standard_normal(shape.prod(dtype=np.int64), _working_dtype(dtype))
    rejected = np.flatnonzero(np.abs(values) >= TRUNCATION)
    while len(rejected):
        values[rejected] = generator.standard_normal(len(rejected), values.dtype)
        rejected = rejected[np.abs(values[rejected]) >= TRUNCATION]
    return values.reshape(shape.tolist())


@op("RandomShuffle", lambda value, **_: Meta(value.dtype, value.shape), effect=Effect.READS)
def shuffle(value: Array, *, seed: int = 0, seed2: int = 0, request: Request) -> Array:
    return value[_generator(request, seed, seed2).permutation(len(value))] if value.size > 1 else value


def multinomial_metadata(logits: Meta, num_samples: Meta, *, output_dtype: DType, **_: int) -> Meta:
    require_rank(logits, "logits", 2)
    require_rank(num_samples, "num_samples", 0)
    count = single_integer(num_samples.array, "num_samples")
    if count < 0 or not logits.shape[1]:
        raise Error(f"there must be a class, and 0 or more samples, but logits are {logits} and num_samples is {count}")
    if output_dtype not in (dtypes.INT32, dtypes.INT64):
        raise Error(f"output_dtype must be int32 or int64, but is {output_dtype}")
    return Meta(output_dtype, (logits.shape[0], count))


@op("Multinomial", multinomial_metadata, kinds="f", shape_inputs=("num_samples",), effect=Effect.READS, widens=True)
def multinomial(
    logits: Array,
    num_samples: Array,
    *,
    seed: int = 0,
    seed2: int = 0,
    output_dtype: DType = dtypes.INT64,
    request: Request,
) -> Array:
    return draw_classes(logits, _generator(request, seed, seed2).random((len(logits), int(num_samples))))


def draw_classes(logits: Array, fractions: Array) -> Array:
    """A logit that is not finite is never drawn. A row with no other gives the number of classes."""
    finite = np.where(np.isfinite(logits), logits, -np.inf).astype(np.float64)
    totals = np.exp(finite - finite.max(1, keepdims=True, initial=np.finfo(np.float64).min)).cumsum(1)
    draws = fractions * totals[:, -1:]
    if draws.shape[1] * totals.shape[1] < 2048:
        return (totals[:, None, :] <= draws[:, :, None]).sum(2)
    found = [row.searchsorted(drawn, "right") for row, drawn in zip(totals, draws, strict=True)]
    return np.array(found).reshape(draws.shape)
