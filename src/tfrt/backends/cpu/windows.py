"""Planners for depthwise convolution and pooling."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tfrt.backends.cpu import copies, parameters
from tfrt.backends.cpu.gemm import Epilogue, filter_geometry
from tfrt.backends.cpu.plan import Declined, PlanBuilder, View, planner
from tfrt.corert.meta import Meta
from tfrt.ops.convolution import pool_axes
from tfrt.ops.windows import Axis


def _slide(
    primitive: str,
    plan: PlanBuilder,
    result: Meta,
    input: View,
    weights: View | None,
    axes: tuple[Axis, Axis],
    epilogue: Epilogue,
) -> View:
    (batch, height, width, channels), taps = result.shape, axes[0].taps * axes[1].taps
    task_rows = plan.task_size(batch * height, width * channels * taps / 2)
    block = parameters.Window(batch, axes[0][:6], axes[1][:6], channels, task_rows, epilogue.activation)
    output, flops = plan.temporary(result), result.size * taps * (2 if weights else 1)
    plan.emit(primitive, block, [input, weights, epilogue.bias, epilogue.residual, output], flops)
    return output


@planner("DepthwiseConv2dNative", "_FusedDepthwiseConv2dNative")
def _depthwise(
    plan: PlanBuilder, result: Meta, input: View, filter: View, args: Sequence[View] = (), **attributes: Any
) -> View:
    axes, epilogue = filter_geometry(input, filter, args, **attributes)
    # Repeating each channel turns a depth multiplier into more channels.
    repeated = copies.gathered(plan, input, (input.size, filter.shape[3]), (1, 0))
    return _slide("depthwise", plan, result, repeated, filter, axes, epilogue)


def _pool(primitive: str, plan: PlanBuilder, result: Meta, input: View, **attributes: Any) -> View:
    if attributes["data_format"] != "NHWC" or attributes["ksize"][3] > 1:
        raise Declined
    return _slide(primitive, plan, result, input, None, pool_axes(input.shape, **attributes), Epilogue.of())


planner("MaxPool")(functools.partial(_pool, "max_pool"))
planner("AvgPool")(functools.partial(_pool, "average_pool"))
