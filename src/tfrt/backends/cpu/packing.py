"""Weights in the order in which the GEMM primitive reads them: panels of columns, each running through all rows."""

from __future__ import annotations

import weakref
from collections.abc import Hashable

import numpy as np

from tfrt.backends.cpu import copies
from tfrt.backends.cpu.plan import Address, PlanBuilder, View
from tfrt.corert.meta import Array, Ints, Meta
from tfrt.host.context import allocate_array, default_host

# Every form of a model shares one packed copy. An entry lives as long as a plan uses it, and keeps its source alive,
# so that the address in its key cannot come to mean other weights.
_packed: dict[Hashable, tuple[weakref.ref[Array], Array]] = {}


def pack(plan: PlanBuilder, weights: View, shape: Ints, strides: Ints) -> View:
    """Packs the [groups, rows, columns] matrices that `strides` select: now for a constant, else on every run."""
    groups, rows, columns = shape
    width = plan.instruction_set.panel_columns
    whole, rest = divmod(columns, width)
    meta = Meta(weights.dtype, (groups, whole + bool(rest), rows, width))
    if weights.value is not None:
        return plan.constant(_pack_constant(weights.value, shape, strides, meta))

    packed, group_size = plan.temporary(meta), meta.size // groups
    source, target = (strides[0], strides[2] * width, *strides[1:]), (group_size, rows * width, width, 1)
    copies.copy(plan, (groups, whole, rows, width), Address(weights, 0), source, Address(packed, 0), target)
    if rest:
        last, zero = whole * rows * width, Address(plan.constant(np.zeros((), np.float32)), 0)
        copies.copy(
            plan, (groups, 1, rows, rest), Address(weights, whole * source[1]), source, Address(packed, last), target
        )
        copies.copy(plan, (groups, 1, rows, width - rest), zero, (0,) * 4, Address(packed, last + rest), target)
    return packed


def _pack_constant(array: Array, shape: Ints, strides: Ints, meta: Meta) -> Array:
    array = np.ascontiguousarray(array)
    key = array.__array_interface__["data"][0], shape, strides, meta.shape
    if (entry := _packed.get(key)) and (packed := entry[0]()) is not None:
        return packed
    matrices = np.lib.stride_tricks.as_strided(array, shape, [stride * array.itemsize for stride in strides])
    packed, width = allocate_array(default_host(), meta.shape, meta.dtype), meta.shape[3]
    whole, rest = divmod(shape[2], width)
    packed[:, :whole] = matrices[..., : whole * width].reshape(*shape[:2], whole, width).swapaxes(1, 2)
    if rest:
        packed[:, whole, :, :rest] = matrices[..., whole * width :]
        packed[:, whole, :, rest:] = 0
    _packed[key] = weakref.ref(packed, lambda _: _packed.pop(key, None)), array
    return packed


def pad_bias(plan: PlanBuilder, bias: View, groups: int) -> View:
    """Each group's biases, padded to whole panels."""
    columns = bias.size // groups
    pairs = [(0, 0), (0, -columns % plan.instruction_set.panel_columns)]
    if bias.value is not None:
        return plan.constant(np.pad(bias.value.reshape(groups, columns), pairs))
    return copies.padded(plan, bias.reshaped((groups, columns)), pairs)
