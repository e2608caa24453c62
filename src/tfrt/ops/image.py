"""Resizing NHWC images. Coordinates are computed in float32, as TensorFlow does, since rounding decides the pixels."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from tfrt import dtypes
from tfrt.corert.meta import Array, Meta, integers, require_rank
from tfrt.corert.registry import op
from tfrt.errors import Error

_HALF = np.float32(0.5)
_CUBIC_STEPS = 1024  # TensorFlow looks its cubic weights up in a table of this many


def _resize_metadata(
    keeps_dtype: bool, images: Meta, size: Meta, *, align_corners: bool, half_pixel_centers: bool
) -> Meta:
    require_rank(images, "images", 4)
    sizes = integers(size.array, "size")
    if len(sizes) != 2 or min(*sizes, *images.shape[1:]) <= 0:
        raise Error(f"size must be two positive numbers and the images not empty, but they are {sizes} and {images}")
    if align_corners and half_pixel_centers:
        raise Error("align_corners and half_pixel_centers cannot both be set")
    return Meta(images.dtype if keeps_dtype else dtypes.FLOAT32, (images.shape[0], *sizes, images.shape[3]))


def _source_positions(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    scale = (
        np.float32(old - 1) / np.float32(new - 1) if align_corners and new > 1 else np.float32(old) / np.float32(new)
    )
    return (np.arange(new, dtype=np.float32) + _HALF * half_pixel_centers) * scale


def _linear_taps(positions: Array, size: int, half_pixel_centers: bool) -> tuple[Array, Array]:
    fraction = positions - np.floor(positions)
    return np.stack([np.floor(positions), np.ceil(positions)]), np.stack([1 - fraction, fraction])


def _cubic_taps(positions: Array, size: int, half_pixel_centers: bool) -> tuple[Array, Array]:
    a, offsets = -0.5 if half_pixel_centers else -0.75, np.arange(-1, 3)[:, None]
    indices = np.floor(positions) + offsets
    x = np.abs(np.rint((positions - np.floor(positions)) * _CUBIC_STEPS) / _CUBIC_STEPS - offsets)
    weights = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, ((x - 5) * x + 8) * x * a - 4 * a)
    if half_pixel_centers:
        weights *= (indices >= 0) & (indices < size)
        weights /= weights.sum(axis=0)
    return indices, weights.astype(np.float32)


def _interpolating_resize(name: str, taps: Callable[[Array, int, bool], tuple[Array, Array]]) -> None:
    @op(name, functools.partial(_resize_metadata, False), kinds="iuf", shape_inputs=("size",))
    def compute(images: Array, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Array:
        result = images.astype(np.float32, copy=False)
        for axis in (2, 1):
            old = result.shape[axis]
            centres = _source_positions(old, int(size[axis - 1]), align_corners, half_pixel_centers)
            indices, weights = taps(centres - _HALF * half_pixel_centers, old, half_pixel_centers)
            terms = zip(np.clip(indices, 0, old - 1).astype(np.intp), weights, strict=True)
            spread = (-1, *[1] * (3 - axis))
            result = functools.reduce(np.add, [result.take(at, axis) * weight.reshape(spread) for at, weight in terms])
        return result


_interpolating_resize("ResizeBilinear", _linear_taps)
_interpolating_resize("ResizeBicubic", _cubic_taps)


@op("ResizeNearestNeighbor", functools.partial(_resize_metadata, True), kinds="iuf", shape_inputs=("size",))
def resize_nearest(
    images: Array, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Array:
    for axis in (1, 2):
        old = images.shape[axis]
        positions = _source_positions(old, int(size[axis - 1]), align_corners, half_pixel_centers)
        nearest = np.floor(positions.astype(np.float64) + 0.5 * align_corners)
        images = images.take(np.minimum(nearest, old - 1).astype(np.intp), axis)
    return images
