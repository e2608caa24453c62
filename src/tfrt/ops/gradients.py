"""Gradients of convolution, batch normalisation and Relu."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfrt import dtypes
from tfrt.corert.meta import Array, Ints, Meta, common_dtype
from tfrt.corert.registry import op
from tfrt.errors import Error
from tfrt.ops.convolution import NO_DILATION, conv_metadata
from tfrt.ops.elementwise import along_axis, channel_axis
from tfrt.ops.normalization import channel_vectors
from tfrt.ops.shape import sizes
from tfrt.ops.windows import AXES, from_nhwc, pad_image, taps, to_nhwc, window_axes


def _like_both(gradient: Meta, value: Meta) -> Meta:
    if gradient.shape != value.shape:
        raise Error(f"a gradient must have its value's shape, but they are {gradient} and {value}")
    return Meta(common_dtype(gradient, value), value.shape)


@op("ReluGrad", _like_both, kinds="iuf", widens=True)
def relu_gradient(gradients: Array, features: Array) -> Array:
    return gradients * (features > 0)


def _check_convolution(input: Meta, filter: Meta, out_backprop: Meta, geometry: dict[str, Any]) -> None:
    expected = conv_metadata(input, filter, **geometry)
    if (expected.dtype, expected.shape) != (out_backprop.dtype, out_backprop.shape) or input.dtype.kind not in "if":
        raise Error(f"out_backprop must be a real {expected} for an input of {input}, but is {out_backprop}")


def _input_metadata(input_sizes: Meta, filter: Meta, out_backprop: Meta, **geometry: Any) -> Meta:
    input = Meta(filter.dtype, sizes(input_sizes.array, "input_sizes"))
    _check_convolution(input, filter, out_backprop, geometry)
    return input


def _filter_metadata(input: Meta, filter_sizes: Meta, out_backprop: Meta, **geometry: Any) -> Meta:
    filter = Meta(input.dtype, sizes(filter_sizes.array, "filter_sizes"))
    _check_convolution(input, filter, out_backprop, geometry)
    return filter


def _by_group(image: Array, groups: int) -> Array:
    """An NHWC image as [group, pixel, channel of the group]."""
    return image.reshape(image.size // image.shape[3], groups, image.shape[3] // groups).swapaxes(0, 1)


@op(
    "Conv2DBackpropInput",
    _input_metadata,
    shape_inputs=("input_sizes",),
    ignored={"use_cudnn_on_gpu": True},
    widens=True,
)
def convolution_input_gradient(
    input_sizes: Array,
    filter: Array,
    out_backprop: Array,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
    dilations: Ints = NO_DILATION,
) -> Array:
    shape, (depth, count) = tuple(input_sizes.tolist()), filter.shape[2:]
    height, width = axes = window_axes(
        shape, filter.shape[:2], strides, padding, data_format, explicit_paddings, dilations
    )
    padded = pad_image(np.zeros(to_nhwc(shape, data_format), filter.dtype), axes, 0)
    groups = padded.shape[3] // depth
    gradient = _by_group(out_backprop.transpose(to_nhwc(AXES, data_format)), groups)
    for i, j, view in taps(padded, axes):
        weights = filter[i, j].reshape(depth, groups, count // groups).transpose(1, 2, 0)
        view += (gradient @ weights).swapaxes(0, 1).reshape(view.shape)
    image = padded[:, height.before : height.before + height.input, width.before : width.before + width.input]
    return image.transpose(from_nhwc(AXES, data_format))


@op(
    "Conv2DBackpropFilter",
    _filter_metadata,
    shape_inputs=("filter_sizes",),
    ignored={"use_cudnn_on_gpu": True},
    widens=True,
)
def convolution_filter_gradient(
    input: Array,
    filter_sizes: Array,
    out_backprop: Array,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
    dilations: Ints = NO_DILATION,
) -> Array:
    result = np.empty(filter_sizes.tolist(), input.dtype)
    axes = window_axes(input.shape, result.shape[:2], strides, padding, data_format, explicit_paddings, dilations)
    image, gradient = (array.transpose(to_nhwc(AXES, data_format)) for array in (input, out_backprop))
    groups = image.shape[3] // result.shape[2]
    for i, j, view in taps(pad_image(image, axes, 0), axes):
        result[i, j] = (
            (_by_group(view, groups).mT @ _by_group(gradient, groups)).swapaxes(0, 1).reshape(result.shape[2:])
        )
    return result


def _batch_norm_metadata(y_backprop: Meta, x: Meta, *vectors: Meta, data_format: str, **_: object) -> list[Meta]:
    channels, nothing = channel_vectors(x, vectors[:3], data_format), Meta(dtypes.FLOAT32, (0,))
    return [_like_both(y_backprop, x), channels, channels, nothing, nothing]


@op(
    "FusedBatchNormGradV3",
    _batch_norm_metadata,
    kinds="f",
    outputs=("x_backprop", "scale_backprop", "offset_backprop", "reserve_space_4", "reserve_space_5"),
    own_dtype=("scale", "reserve_space_1", "reserve_space_2", "reserve_space_3"),
    widens=True,
)
def batch_norm_gradient(
    y_backprop: Array,
    x: Array,
    scale: Array,
    reserve_space_1: Array,
    reserve_space_2: Array,
    reserve_space_3: Array,
    *,
    epsilon: float = 0.0001,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Array, ...]:
    """The reserved spaces are the mean and the variance that the forward pass used."""
    axis = channel_axis(data_format, x.ndim)
    others, count = tuple(set(range(x.ndim)) - {axis}), x.size // max(scale.size, 1)
    gain, mean, variance = (along_axis(vector, axis, x.ndim) for vector in (scale, reserve_space_1, reserve_space_2))
    centred, inverse_deviation = x - mean, 1 / np.sqrt(variance + epsilon)
    of_offset, covariance = (
        terms.sum(others, np.float64, keepdims=True).astype(x.dtype) for terms in (y_backprop, y_backprop * centred)
    )
    through_x = y_backprop
    if is_training:  # the statistics then depend on x too
        through_x = y_backprop - of_offset / count - centred * (np.square(inverse_deviation) * (covariance / count))
    of_x, of_scale = gain * inverse_deviation * through_x, covariance * inverse_deviation
    return of_x, of_scale.ravel(), of_offset.ravel(), np.zeros(0), np.zeros(0)


@op("TanhGrad", _like_both, kinds="f", widens=True)
def tanh_gradient(y: Array, dy: Array) -> Array:
    return dy * (1 - y * y)


@op("SigmoidGrad", _like_both, kinds="f", widens=True)
def sigmoid_gradient(y: Array, dy: Array) -> Array:
    return dy * y * (1 - y)


def _bias_metadata(out_backprop: Meta, *, data_format: str) -> Meta:
    if out_backprop.rank < 2:
        raise Error(f"out_backprop must have rank 2 or more, but is {out_backprop}")
    return Meta(out_backprop.dtype, (out_backprop.shape[channel_axis(data_format, out_backprop.rank)],))


@op("BiasAddGrad", _bias_metadata, kinds="iufc", widens=True)
def bias_gradient(out_backprop: Array, *, data_format: str = "NHWC") -> Array:
    others = tuple(set(range(out_backprop.ndim)) - {channel_axis(data_format, out_backprop.ndim)})
    return out_backprop.sum(others, np.float64 if out_backprop.dtype.kind == "f" else None)
