"""Stateless random numbers: from the Philox 4x32 generator, with the same values as TensorFlow's on a CPU."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfrt import dtypes
from tfrt.corert.meta import Array, Meta, require_rank, single_integer
from tfrt.corert.registry import Effect, op
from tfrt.dtypes import DType
from tfrt.errors import Code, Error
from tfrt.ops.random import (
    TRUNCATION,
    bounded_metadata,
    draw_classes,
    floats_metadata,
    fraction_bits,
    multinomial_metadata,
    span,
)
from tfrt.ops.shape import sizes
from tfrt.ops.state import as_variable

_PHILOX, _THREEFRY, _AUTOMATIC = 1, 2, 3
_MULTIPLIERS = np.array([[0xD2511F53], [0xCD9E8D57]], np.uint64)
_KEY_STEPS = np.arange(10, dtype=np.uint32)[:, None, None] * np.array([[0x9E3779B9], [0xBB67AE85]], np.uint32)
_SEED_KEY = 0x02461E29_3EC8F720
_WORDS_RESERVED = 256  # for each value that may take any number of draws
_BLOCKS_AT_ONCE = 8192  # so that the rounds work in the cache


class _Philox(NamedTuple):
    key: int
    low: int  # the halves of the 128-bit counter
    high: int

    def blocks(self, offsets: Array) -> Array:
        """Four 32-bit words for each of the counts that lie these offsets ahead."""
        counters = np.empty((len(offsets), 2), np.uint64)
        counters[:, 0] = offsets + np.uint64(self.low)
        counters[:, 1] = (counters[:, 0] < offsets) + np.uint64(self.high)
        words = counters.view(np.uint32)
        keys = _KEY_STEPS + np.array([self.key], np.uint64).view(np.uint32)[:, None]
        for start in range(0, len(words), _BLOCKS_AT_ONCE):
            part = words[start : start + _BLOCKS_AT_ONCE].T
            even, odd = part[::2].copy(), part[1::2]
            for key in keys:
                halves = (even * _MULTIPLIERS).view(np.uint32)[::-1]
                np.bitwise_xor(halves[:, 1::2], odd, out=even)
                even ^= key
                odd = halves[:, ::2]
            part[::2], part[1::2] = even, odd
        return words

    def words(self, count: int) -> Array:
        return self.blocks(np.arange((count + 3) // 4, dtype=np.uint64)).ravel()[:count]


def _from_seed(seed: Array) -> _Philox:
    if seed.shape != (2,) or seed.dtype.kind != "i" or seed.itemsize < 4:
        raise Error(f"seed must be two signed integers of 32 or 64 bits, but is {Meta.of(seed)}")
    key, high = _Philox(_SEED_KEY, *seed.astype(np.uint64).tolist()).words(4).view(np.uint64).tolist()
    return _Philox(key, 0, high)


def _require_philox(alg: Array) -> None:
    require_rank(Meta.of(alg), "alg", 0)
    if (number := single_integer(alg, "alg")) not in (_PHILOX, _AUTOMATIC):
        code = Code.UNIMPLEMENTED if number == _THREEFRY else Code.INVALID_ARGUMENT
        raise Error(f"alg must be 1 (Philox) or 3 (automatic), but is {number}", code)


def _from_key(key: Array, counter: Array, alg: Array) -> _Philox:
    _require_philox(alg)
    if key.shape != (1,) or counter.ndim != 1 or len(counter) < 2 or not key.dtype == counter.dtype == np.uint64:
        raise Error(f"key must be uint64[1] and counter uint64[2], but they are {Meta.of(key)} and {Meta.of(counter)}")
    return _Philox(key.item(), *counter[:2].tolist())


def _words_each(dtype: DType) -> int:
    return 2 if dtype.size == 8 else 1


def _fractions(words: Array, dtype: DType) -> Array:
    """Values in [0, 1) from the words' low bits. A double takes two words, the more significant first."""
    bits = fraction_bits(dtype)
    if dtype is dtypes.FLOAT64:
        return ((words[..., ::2] & 0xFFFFF) * 2.0**32 + words[..., 1::2]) * 2.0**-bits
    return (words & (1 << bits) - 1).astype(np.float32) * 2.0**-bits


def _box_muller(words: Array, dtype: DType) -> Array:
    values = _fractions(words, dtypes.FLOAT64 if dtype is dtypes.FLOAT64 else dtypes.FLOAT32)
    radii, angles = np.sqrt(-2 * np.log(np.maximum(values[..., ::2], 1e-7))), values[..., 1::2] * (2 * math.pi)
    values[..., ::2], values[..., 1::2] = radii * np.sin(angles), radii * np.cos(angles)
    return values


def _uniform(philox: _Philox, count: int, dtype: DType) -> Array:
    return _fractions(philox.words(count * _words_each(dtype)), dtype)


def _normal(philox: _Philox, count: int, dtype: DType) -> Array:
    return _box_muller(philox.words((count + count % 2) * _words_each(dtype)), dtype)[:count]


def _truncated_normal(philox: _Philox, count: int, dtype: DType) -> Array:
    """Each group of values is the first to be accepted from its own stretch of the stream."""
    group = 4 // _words_each(dtype)
    values = np.empty((-(-count // group), group), np.float64 if dtype is dtypes.FLOAT64 else np.float32)
    pending, blocks = np.arange(len(values), dtype=np.uint64), 2
    while len(pending):
        offsets = pending[:, None] * (group * _WORDS_RESERVED // 4) + np.arange(blocks, dtype=np.uint64)
        candidates = _box_muller(philox.blocks(offsets.ravel()).reshape(len(pending), -1), dtype)
        accepted = np.abs(candidates) < TRUNCATION
        totals = accepted.cumsum(1)
        is_full = totals[:, -1] >= group
        values[pending[is_full]] = candidates[accepted & (totals <= group) & is_full[:, None]].reshape(-1, group)
        pending, blocks = pending[~is_full], blocks * 2
    return values.ravel()[:count]


def _integers(philox: _Philox, count: int, dtype: DType) -> Array:
    return philox.words(count * _words_each(dtype)).view(dtype.numpy)


def _integers_metadata(shape: Meta, *_: Meta, dtype: DType) -> Meta:
    if dtype.kind not in "iu" or dtype.size < 4:
        raise Error(f"dtype must be an integer dtype of 32 or 64 bits, but is {dtype}")
    return Meta(dtype, sizes(shape.array, "shape"))


_SEEDED: dict[str, Any] = {"shape_inputs": ("shape",), "own_dtype": ("seed",)}
_KEYED: dict[str, Any] = {"shape_inputs": ("shape",), "own_dtype": ("key", "counter", "alg")}


def _distribution(
    name: str, sample: Callable[[_Philox, int, DType], Array], metadata: Callable[..., Meta], default: DType
) -> None:
    @op(name, metadata, **_SEEDED)
    def seeded(shape: Array, seed: Array, *, dtype: DType = default) -> Array:
        return sample(_from_seed(seed), math.prod(shape.tolist()), dtype).reshape(shape.tolist())

    @op(f"{name}V2", metadata, **_KEYED)
    def keyed(shape: Array, key: Array, counter: Array, alg: Array, *, dtype: DType = default) -> Array:
        return sample(_from_key(key, counter, alg), math.prod(shape.tolist()), dtype).reshape(shape.tolist())


_distribution("StatelessRandomUniform", _uniform, floats_metadata, dtypes.FLOAT32)
_distribution("StatelessRandomNormal", _normal, floats_metadata, dtypes.FLOAT32)
_distribution("StatelessTruncatedNormal", _truncated_normal, floats_metadata, dtypes.FLOAT32)
_distribution("StatelessRandomUniformFullInt", _integers, _integers_metadata, dtypes.UINT64)


def _bounded(philox: _Philox, shape: Array, minval: Array, maxval: Array) -> Array:
    unsigned = dtypes.UINT64 if minval.itemsize == 8 else dtypes.UINT32
    offsets = _integers(philox, math.prod(shape.tolist()), unsigned) % span(minval, maxval, shape)
    return (offsets.view(minval.dtype) + minval).reshape(shape.tolist())


def _bounded_metadata(shape: Meta, *others: Meta) -> Meta:
    return bounded_metadata(shape, *others[-2:])


@op("StatelessRandomUniformInt", _bounded_metadata, **_SEEDED)
def seeded_integers(shape: Array, seed: Array, minval: Array, maxval: Array) -> Array:
    return _bounded(_from_seed(seed), shape, minval, maxval)


@op("StatelessRandomUniformIntV2", _bounded_metadata, **_KEYED)
def keyed_integers(shape: Array, key: Array, counter: Array, alg: Array, minval: Array, maxval: Array) -> Array:
    return _bounded(_from_key(key, counter, alg), shape, minval, maxval)


def _key_counter_metadata(seed: Meta) -> list[Meta]:
    return [Meta(dtypes.UINT64, (1,)), Meta(dtypes.UINT64, (2,))]


@op("StatelessRandomGetKeyCounter", _key_counter_metadata, kinds="i", outputs=("key", "counter"))
def key_and_counter(seed: Array) -> tuple[Array, Array]:
    state = np.array(_from_seed(seed), np.uint64)
    return state[:1], state[1:]


@op("StatelessRandomGetAlg", lambda: Meta(dtypes.INT32, ()), outputs=("alg",))
def algorithm() -> Array:
    return np.array(_PHILOX)


@op("RngReadAndSkip", None, outputs=("value",), own_dtype=("alg",), effect=Effect.WRITES)
def read_and_skip(resource: Any, alg: Array, delta: Array) -> Array:
    """The variable holds the counter's two halves and then the key."""
    _require_philox(alg)
    if Meta.of(delta).dtype.kind not in "iu" or delta.ndim:
        raise Error(f"delta must be an integer scalar, but is {Meta.of(delta)}")
    variable = as_variable(resource)
    with variable.lock:
        state = variable.writable()
        if state.dtype != np.int64 or state.ndim != 1 or len(state) < 3:
            raise Error(f"the state must be a vector of 3 or more int64, but is {Meta.of(state)}")
        before, halves = state[:3].copy(), state.view(np.uint64)
        carry, halves[0] = divmod(int(halves[0]) + int(delta) * _WORDS_RESERVED % 2**64, 2**64)
        halves[1:2] += carry
    return before


def _multinomial_metadata(logits: Meta, num_samples: Meta, seed: Meta, **attributes: Any) -> Meta:
    return multinomial_metadata(logits, num_samples, **attributes)


@op(
    "StatelessMultinomial",
    _multinomial_metadata,
    kinds="f",
    shape_inputs=("num_samples",),
    own_dtype=("seed",),
    widens=True,
)
def multinomial(logits: Array, num_samples: Array, seed: Array, *, output_dtype: DType = dtypes.INT64) -> Array:
    shape = len(logits), int(num_samples)
    return draw_classes(logits, _uniform(_from_seed(seed), math.prod(shape), dtypes.FLOAT64).reshape(shape))


@op("StatelessShuffle", lambda value, *_: Meta(value.dtype, value.shape), own_dtype=("key", "counter", "alg"))
def shuffle(value: Array, key: Array, counter: Array, alg: Array) -> Array:
    philox = _from_key(key, counter, alg)
    if value.size < 2:
        return value
    order = list(range(len(value)))
    for place, word in enumerate(philox.words(len(value) - 1).tolist()):
        other = place + word % (len(value) - place)
        order[place], order[other] = order[other], order[place]
    return value[order]
