"""Softmax and batch normalisation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfrt import dtypes
from tfrt.corert.meta import Array, Meta
from tfrt.corert.registry import op
from tfrt.errors import Error
from tfrt.ops.elementwise import along_axis, channel_axis

BATCH_NORM_OUTPUTS = ("y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3")


def _softmax_metadata(logits: Meta) -> Meta:
    if logits.rank == 0:
        raise Error("logits must have rank 1 or more, but is a scalar")
    return Meta(logits.dtype, logits.shape)


def _shifted(logits: Array) -> Array:
    return np.subtract(logits, logits.max(axis=-1, keepdims=True, initial=-np.inf))


@op("Softmax", _softmax_metadata, kinds="f", widens=True)
def softmax(logits: Array) -> Array:
    powers = np.exp(_shifted(logits))
    return np.divide(powers, powers.sum(axis=-1, keepdims=True))


@op("LogSoftmax", _softmax_metadata, kinds="f", widens=True)
def log_softmax(logits: Array) -> Array:
    shifted = _shifted(logits)
    return np.subtract(shifted, np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def channel_vectors(x: Meta, vectors: Sequence[Meta], data_format: str) -> Meta:
    """Checks that each of batch norm's vectors has a float32 for each channel, and returns what they then are."""
    if x.rank not in (4, 5):
        raise Error(f"x must have rank 4 or 5, but has shape {list(x.shape)}")
    channels = Meta(dtypes.FLOAT32, (x.shape[channel_axis(data_format, x.rank)],))
    if any((vector.dtype, vector.shape) != (channels.dtype, channels.shape) for vector in vectors):
        raise Error(
            f"the per-channel inputs must be {channels} for an x of {x}, but are {', '.join(map(str, vectors))}"
        )
    return channels


def batch_norm_metadata(
    x: Meta, *vectors: Meta, exponential_avg_factor: float, data_format: str, is_training: bool, epsilon: float
) -> list[Meta]:
    # Training with a factor of 1 does not read the running statistics, which may then be empty.
    channels = channel_vectors(x, vectors[: 2 if is_training and exponential_avg_factor == 1 else 4], data_format)
    return [Meta(x.dtype, x.shape), channels, channels, channels, channels, Meta(dtypes.FLOAT32, ())]


@op(
    "FusedBatchNormV3",
    batch_norm_metadata,
    kinds="f",
    outputs=BATCH_NORM_OUTPUTS,
    own_dtype=("scale", "offset", "mean", "variance"),
    widens=True,
)
def fused_batch_norm(
    x: Array,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 0.0001,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Array, ...]:
    axis = channel_axis(data_format, x.ndim)
    used_mean, used_variance = mean, variance
    if is_training:
        others, count = tuple(set(range(x.ndim)) - {axis}), x.size // max(scale.size, 1)
        used_mean = x.sum(others, np.float64) / count
        used_variance = np.square(x - along_axis(used_mean, axis, x.ndim)).sum(others) / count
        unbiased, factor = used_variance * count / max(count - 1, 1), exponential_avg_factor
        mean = used_mean if factor == 1 else (1 - factor) * mean + factor * used_mean
        variance = unbiased if factor == 1 else (1 - factor) * variance + factor * unbiased
    centre, gain, shift = (
        along_axis(vector.astype(x.dtype), axis, x.ndim)
        for vector in (used_mean, scale / np.sqrt(used_variance + epsilon), offset)
    )
    return (x - centre) * gain + shift, mean, variance, used_mean, used_variance, np.zeros(())
