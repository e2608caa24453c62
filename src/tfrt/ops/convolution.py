"""Two-dimensional convolution and pooling."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tfrt.corert.meta import Array, Ints, Meta, common_dtype, require_rank
from tfrt.corert.registry import op
from tfrt.errors import Error
from tfrt.ops.windows import AXES, Axis, from_nhwc, pad_image, spatial_pair, taps, to_nhwc, window_axes

NO_DILATION = (1, 1, 1, 1)


def _image_meta(input: Meta, axes: tuple[Axis, Axis], channels: int, data_format: str) -> Meta:
    return Meta(input.dtype, from_nhwc((input.shape[0], axes[0].output, axes[1].output, channels), data_format))


def _filter_geometry(input: Meta, filter: Meta, geometry: dict[str, Any]) -> tuple[tuple[Axis, Axis], int]:
    """The axes, and the input's channels."""
    common_dtype(input, filter)
    require_rank(filter, "filter", 4)
    return window_axes(input.shape, filter.shape[:2], **geometry), to_nhwc(input.shape, geometry["data_format"])[3]


def conv_metadata(input: Meta, filter: Meta, **geometry: Any) -> Meta:
    axes, channels = _filter_geometry(input, filter, geometry)
    depth, count = filter.shape[2:]
    if not (channels and depth and count) or channels % depth or count % (channels // depth):
        raise Error(
            f"the filter's depth must divide the input's channels into even groups, but they are {filter} and {input}"
        )
    return _image_meta(input, axes, count, geometry["data_format"])


def _convolve(input: Array, filter: Array, **geometry: Any) -> Array:
    """A grouped convolution. Depthwise convolution is the case of one channel in a group."""
    axes, data_format = window_axes(input.shape, filter.shape[:2], **geometry), geometry["data_format"]
    image, (depth, count) = input.transpose(to_nhwc(AXES, data_format)), filter.shape[2:]
    groups, pixels = image.shape[3] // depth, (len(image), axes[0].output, axes[1].output)
    total = np.zeros((groups, np.prod(pixels), count // groups), input.dtype)
    for i, j, view in taps(pad_image(image, axes, 0), axes):
        rows = view.reshape(total.shape[1], groups, depth).swapaxes(0, 1)
        total += rows @ filter[i, j].reshape(depth, groups, count // groups).swapaxes(0, 1)
    return total.swapaxes(0, 1).reshape(*pixels, count).transpose(from_nhwc(AXES, data_format))


@op("Conv2D", conv_metadata, kinds="if", ignored={"use_cudnn_on_gpu": True}, widens=True)
def conv2d(
    input: Array,
    filter: Array,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
    dilations: Ints = NO_DILATION,
) -> Array:
    layout = {"explicit_paddings": explicit_paddings, "data_format": data_format}
    return _convolve(input, filter, strides=strides, padding=padding, dilations=dilations, **layout)


def depthwise_metadata(input: Meta, filter: Meta, **geometry: Any) -> Meta:
    axes, channels = _filter_geometry(input, filter, geometry)
    if filter.shape[2] != channels or not filter.size:
        raise Error(f"the filter's depth must equal the input's channels, but they are {filter} and {input}")
    return _image_meta(input, axes, channels * filter.shape[3], geometry["data_format"])


@op("DepthwiseConv2dNative", depthwise_metadata, kinds="f", widens=True)
def depthwise_conv2d(
    input: Array,
    filter: Array,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
    dilations: Ints = NO_DILATION,
) -> Array:
    layout = {"explicit_paddings": explicit_paddings, "data_format": data_format}
    grouped = filter.reshape(*filter.shape[:2], 1, -1)
    return _convolve(input, grouped, strides=strides, padding=padding, dilations=dilations, **layout)


def pool_axes(shape: Ints, *, ksize: Ints, **geometry: Any) -> tuple[Axis, Axis]:
    axes = window_axes(shape, spatial_pair(ksize, "ksize", geometry["data_format"]), **geometry)
    if any(max(axis.before, axis.after) >= axis.taps for axis in axes):
        raise Error(f"the padding must be smaller than the window, but is {list(geometry['explicit_paddings'])}")
    return axes


def _pool_metadata(input: Meta, **geometry: Any) -> Meta:
    axes, data_format = pool_axes(input.shape, **geometry), geometry["data_format"]
    return _image_meta(input, axes, to_nhwc(input.shape, data_format)[3], data_format)


def _pool(image: Array, axes: tuple[Axis, Axis], combine: np.ufunc, fill: float) -> Array:
    return functools.reduce(combine, (view for _, _, view in taps(pad_image(image, axes, fill), axes)))


@op("MaxPool", _pool_metadata, kinds="iuf", widens=True)
def max_pool(
    input: Array, *, ksize: Ints, strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str = "NHWC"
) -> Array:
    layout = {"explicit_paddings": explicit_paddings, "data_format": data_format}
    axes = pool_axes(input.shape, ksize=ksize, strides=strides, padding=padding, **layout)
    lowest = -np.inf if input.dtype.kind == "f" else np.iinfo(input.dtype).min
    pooled = _pool(input.transpose(to_nhwc(AXES, data_format)), axes, np.maximum, lowest)
    return pooled.transpose(from_nhwc(AXES, data_format))


@op("AvgPool", _pool_metadata, kinds="f", widens=True)
def average_pool(value: Array, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC") -> Array:
    axes = pool_axes(value.shape, ksize=ksize, strides=strides, padding=padding, data_format=data_format)
    image = value.transpose(to_nhwc(AXES, data_format))
    counts = _pool(np.ones((1, *image.shape[1:3], 1), image.dtype), axes, np.add, 0)
    return np.divide(_pool(image, axes, np.add, 0), counts).transpose(from_nhwc(AXES, data_format))
