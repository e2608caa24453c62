"""Weights in the order in which the GEMM primitive reads them: panels of columns, each running through all rows."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tfrt import dtypes
from tfrt.backends.cpu import copies
from tfrt.backends.cpu.derived import derive
from tfrt.backends.cpu.plan import Address, PlanBuilder, View
from tfrt.corert.meta import Array, Ints, Meta
from tfrt.host.context import allocate_array, default_host


def pack(plan: PlanBuilder, weights: View, shape: Ints, strides: Ints) -> View:
    """Packs the [groups, rows, columns] matrices that `strides` select: now for a constant, else on every run."""
    groups, rows, columns = shape
    width = plan.instruction_set.panel_columns
    whole, rest = divmod(columns, width)
    meta = Meta(weights.dtype, (groups, whole + bool(rest), rows, width))
    if weights.value is not None:
        steps = [stride * weights.dtype.size for stride in strides]
        return pack_constant(
            plan, weights.value, (shape, strides), lambda array: as_strided(np.ascontiguousarray(array), shape, steps)
        )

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


def pack_constant(plan: PlanBuilder, weights: Array, recipe: Hashable, to_matrices: Callable[[Array], Array]) -> View:
    """Packs the [groups, rows, columns] matrices that `to_matrices` makes. `recipe` stands for that function."""
    width = plan.instruction_set.panel_columns
    return plan.constant(derive(weights, (recipe, width), lambda array: _in_panels(to_matrices(array), width)))


def _in_panels(matrices: Array, width: int) -> Array:
    groups, rows, columns = matrices.shape
    whole, rest = divmod(columns, width)
    packed = allocate_array(default_host(), (groups, whole + bool(rest), rows, width), dtypes.FLOAT32)
    packed[:, :whole] = matrices[..., : whole * width].reshape(groups, rows, whole, width).swapaxes(1, 2)
    if rest:
        packed[:, whole, :, :rest] = matrices[..., whole * width :]
        packed[:, whole, :, rest:] = 0
    return packed


def pad_bias(plan: PlanBuilder, bias: View, groups: int) -> View:
    """Each group's biases, padded to whole panels."""
    columns = bias.size // groups
    pairs = [(0, 0), (0, -columns % plan.instruction_set.panel_columns)]
    if bias.value is not None:
        return plan.constant(np.pad(bias.value.reshape(groups, columns), pairs))
    return copies.padded(plan, bias.reshaped((groups, columns)), pairs)
