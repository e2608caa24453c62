"""The geometry of sliding windows, shared by convolutions, pooling and their planners."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from tfrt.corert.meta import Array, Ints
from tfrt.errors import Error

T = TypeVar("T")

AXES = (0, 1, 2, 3)
_LARGEST = 1 << 30


class Axis(NamedTuple):
    input: int
    output: int
    taps: int
    stride: int
    dilation: int
    before: int  # padding
    after: int

    def positions(self, tap: int) -> slice:
        """Where in the padded input this tap falls, for every output."""
        return slice(tap * self.dilation, tap * self.dilation + self.output * self.stride, self.stride)


def to_nhwc(values: Sequence[T], data_format: str) -> tuple[T, ...]:
    return tuple(values) if data_format == "NHWC" else (values[0], *values[2:], values[1])


def from_nhwc(values: Sequence[T], data_format: str) -> tuple[T, ...]:
    return tuple(values) if data_format == "NHWC" else (values[0], values[3], *values[1:3])


def spatial_pair(values: Ints, name: str, data_format: str) -> Ints:
    """The height and width entries of an attribute such as `strides`."""
    ordered = to_nhwc(values, data_format) if len(values) == 4 else ()
    if ordered[::3] != (1, 1) or not all(0 < value < _LARGEST for value in values):
        raise Error(f"{name} must be 4 positive numbers with 1 for batch and channels, but is {list(values)}")
    return ordered[1:3]


def _explicit_pairs(padding: str, explicit: Ints, data_format: str) -> Sequence[tuple[int, int]]:
    if padding in ("SAME", "VALID") and not explicit:
        return [(0, 0)] * 2
    pairs = to_nhwc(list(zip(explicit[::2], explicit[1::2], strict=True)), data_format) if len(explicit) == 8 else ()
    if padding != "EXPLICIT" or pairs[::3] != ((0, 0), (0, 0)) or not all(0 <= size < _LARGEST for size in explicit):
        rule = "padding must be SAME, VALID, or EXPLICIT with 8 sizes that pad only height and width"
        raise Error(f"{rule}, but is {padding!r} with {list(explicit)}")
    return pairs[1:3]


def window_axes(
    input_shape: Ints,
    window: Ints,
    strides: Ints,
    padding: str,
    data_format: str,
    explicit_paddings: Ints = (),
    dilations: Ints = (1, 1, 1, 1),
) -> tuple[Axis, Axis]:
    """The height and width axes for an input laid out as `data_format` says."""
    if data_format not in ("NHWC", "NCHW") or len(input_shape) != 4:
        raise Error(f"the input must have rank 4 and be NHWC or NCHW, but is {data_format!r} {list(input_shape)}")
    axes = []
    for size, taps, stride, dilation, (before, after) in zip(
        to_nhwc(input_shape, data_format)[1:3],
        window,
        spatial_pair(strides, "strides", data_format),
        spatial_pair(dilations, "dilations", data_format),
        _explicit_pairs(padding, explicit_paddings, data_format),
        strict=True,
    ):
        reach = (taps - 1) * dilation + 1
        if padding == "SAME":
            total = max(0, (-(-size // stride) - 1) * stride + reach - size)
            before, after = total // 2, total - total // 2
        room = size + before + after - reach + stride
        if room < 0 or taps == 0:
            raise Error(f"a window of {list(window)} must fit an input of shape {list(input_shape)}, but does not")
        axes.append(Axis(size, room // stride, taps, stride, dilation, before, after))
    return axes[0], axes[1]


def pad_image(image: Array, axes: tuple[Axis, Axis], fill: float) -> Array:
    pairs = [(0, 0), *((axis.before, axis.after) for axis in axes), (0, 0)]
    return np.pad(image, pairs, constant_values=fill)


def taps(padded: Array, axes: tuple[Axis, Axis]) -> Iterator[tuple[int, int, Array]]:
    """For each tap, the view of a padded NHWC image that it meets."""
    for i, j in itertools.product(range(axes[0].taps), range(axes[1].taps)):
        yield i, j, padded[:, axes[0].positions(i), axes[1].positions(j)]
