"""The planner for attention."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tfrt import dtypes
from tfrt.backends.cpu import copies, parameters
from tfrt.backends.cpu.plan import Declined, PlanBuilder, View, planner
from tfrt.backends.cpu.strides import broadcast_strides, dense_strides
from tfrt.corert.meta import Ints, Meta
from tfrt.ops.attention import Labels

_RESIDENT_SCORES = 6 * 1024  # floats
_SMALLEST_TASK = 1 << 17  # multiply-adds
_FEWEST_ROWS = 48  # for which it pays to pack the keys once more


def _walk(
    plan: PlanBuilder, view: View, steps: Mapping[str, int], axes: str, sizes: Mapping[str, int]
) -> tuple[View, Ints]:
    """The view, copied if its rows are not contiguous, and its strides along all `axes` but the last."""
    strides = tuple(steps.get(label, 0) for label in axes)
    if strides[-1] != 1 and sizes[axes[-1]] > 1:
        shape = tuple(
            sizes[label] if stride or label == axes[-1] else 1 for label, stride in zip(axes, strides, strict=True)
        )
        view, strides = copies.gathered(plan, view, shape, strides), broadcast_strides(shape, shape)
    return view, strides[:-1]


def _steps(view: Meta, term: str) -> dict[str, int]:
    return dict(zip(term, broadcast_strides(view.shape, (0,) * len(term)), strict=True))


@planner("_Attention", any_dtype=True)
def _attention(
    plan: PlanBuilder,
    result: Meta,
    queries: View,
    keys: View,
    values: View,
    mask: Sequence[View],
    *,
    equation: str,
    scale: float,
    fill: float,
) -> View:
    labels = Labels.of(equation)
    if result.dtype is not dtypes.FLOAT32 or labels is None:
        raise Declined
    inputs = queries, keys, values
    sizes = {" ": 1} | {
        label: size
        for view, term in zip(inputs, labels.inputs, strict=True)
        for label, size in zip(term, view.shape, strict=True)
    }
    batch, (query, key, depth, column) = labels.batch.rjust(2), list(labels.roles)
    walks = [
        _walk(plan, view, _steps(view, term), batch + axes, sizes)
        for view, term, axes in zip(
            (*inputs, *mask),
            (*labels.inputs, labels.scores),
            (query + depth, key + depth, key + column, query + key),
            strict=False,
        )
    ]
    # The primitive writes whole rows, so any other order takes a copy.
    order = labels.result.replace(column, "") + column
    output = plan.temporary(Meta(result.dtype, tuple(sizes[label] for label in order)))
    output_steps = dict(zip(order, dense_strides(output.shape), strict=True))

    outer, heads, rows, length, inner, columns = (sizes[label] for label in batch + labels.roles)
    width, work = plan.instruction_set.panel_columns, outer * heads * rows * length * (inner + columns)
    parts = max(1, min(math.ceil(2 * plan.threads / (outer * heads)), rows // _FEWEST_ROWS)) if plan.threads > 1 else 1
    score_stride = (math.ceil(length / 16) | 1) * 16
    block_rows = parameters.TILE_ROWS * max(2, _RESIDENT_SCORES // score_stride // parameters.TILE_ROWS)
    block_rows = min(block_rows, parameters.MAX_ATTENTION_ROWS)
    floats = (
        math.ceil(length / width) * inner + math.ceil(columns / width) * length
    ) * width + block_rows * score_stride
    slots, scratch = plan.scratch(min(outer * heads * parts, 1 + work // _SMALLEST_TASK), floats)
    block = parameters.Attention(
        *(outer, heads, rows, length, inner, columns),
        *(strides for _, strides in walks),
        *[()] * (not mask),
        tuple(output_steps.get(label, 0) for label in batch + query),
        *(bool(mask) and mask[0].dtype is dtypes.BOOL, parts, block_rows, score_stride, slots, scale, fill),
    )
    operands = [*(view for view, _ in walks), *[None] * (not mask), scratch, output]
    plan.emit("attention", block, operands, 2 * work, output_count=2)
    return copies.transposed(plan, output, list(map(order.index, labels.result)))
