"""The device's ops. Each function runs once for a set of shapes, and declines or returns what enqueues the work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.cltypes import make_int2

from tfrt.extend import Op
from tfrt_opencl.driver import OpenCL
from tfrt_opencl.source import FUNCTIONS, MAX_INPUTS, MAX_VALUES, OPCODES

Launch = Callable[[cl.CommandQueue, Sequence[cl.Buffer], Sequence[cl.Buffer]], None]


def _require_supported(op: Op) -> None:
    tensors = [*op.inputs, *op.outputs]
    op.require(all(tensor.dtype == np.float32 for tensor in tensors), "only float32 is supported")
    op.require(all(tensor.size <= 1 << 30 for tensor in tensors), "a tensor may have at most 2**30 elements")
    op.require(op.attributes.get("data_format", "NHWC") == "NHWC", "only NHWC is supported")


def _product(driver: OpenCL, op: Op, kernel: str, geometry: Sequence[Any]) -> Launch:
    """A fused product has some of a bias, a residual and an activation, in that order."""
    fused = op.attributes.get("fused_ops", ())
    activation = next((name for name in fused if name not in ("BiasAdd", "Add")), "Identity")
    op.require(activation in OPCODES, f"{activation} is not supported")
    scalars = [np.int32(OPCODES[activation]), np.float32(op.attributes.get("leakyrelu_alpha", 0)), *geometry]
    count = op.outputs[0].size

    def launch(stream: cl.CommandQueue, inputs: Sequence[cl.Buffer], outputs: Sequence[cl.Buffer]) -> None:
        sums = dict(zip(fused, inputs[2:], strict=False))
        driver.enqueue(stream, kernel, count, [*outputs, *inputs[:2], sums.get("BiasAdd"), sums.get("Add"), *scalars])

    return launch


@OpenCL.op("MatMul", "_FusedMatMul")
def multiply(driver: OpenCL, op: Op) -> Launch:
    _require_supported(op)
    rows, columns = op.outputs[0].shape
    depth = op.inputs[0].size // rows
    a_strides = make_int2(1, rows) if op.attributes["transpose_a"] else make_int2(depth, 1)
    b_strides = make_int2(1, depth) if op.attributes["transpose_b"] else make_int2(columns, 1)
    return _product(driver, op, "multiply", [np.int32(columns), np.int32(depth), a_strides, b_strides])


@OpenCL.op("Conv2D", "_FusedConv2D", "DepthwiseConv2dNative", "_FusedDepthwiseConv2dNative")
def convolve(driver: OpenCL, op: Op) -> Launch:
    _require_supported(op)
    (_, *size, channels), (*window, depth, _) = op.inputs[0].shape, op.inputs[1].shape
    _, *out_size, filters = op.outputs[0].shape
    strides, dilations = op.attributes["strides"][1:3], op.attributes["dilations"][1:3]
    padding = op.attributes["explicit_paddings"][2:6:2] or (0, 0)
    if op.attributes["padding"] == "SAME":
        reach = np.subtract(out_size, 1) * strides + np.subtract(window, 1) * dilations + 1
        padding = np.maximum(reach - size, 0) // 2
    counts = channels, 1 if "Depthwise" in op.name else depth, filters
    pairs = size, out_size, window, strides, dilations, padding
    return _product(driver, op, "convolve", [*map(np.int32, counts), *(make_int2(*pair) for pair in pairs)])


def _broadcast_strides(shape: Sequence[int], rank: int) -> np.ndarray:
    """In elements, with the last axis first."""
    sizes = np.array([*shape[::-1], *[1] * (rank - len(shape))], int)
    return np.cumprod(sizes) // sizes * (sizes > 1)


@OpenCL.op(*FUNCTIONS.keys() - {"Identity"}, "BiasAdd", "_FusedElementwise")
def elementwise(driver: OpenCL, op: Op) -> Launch:
    """A single op is a program of one step. A step is a name, its operands' numbers and LeakyRelu's alpha."""
    _require_supported(op)
    input_count, result = len(op.inputs), op.outputs[0]
    only_step = op.name.removeprefix("Bias").encode(), range(input_count), op.attributes.get("alpha", 0)
    steps = []
    for name, operands, alpha in op.attributes.get("program", [only_step]):
        op.require(name.decode() in OPCODES, f"{name.decode()} is not supported")
        steps.append([OPCODES[name.decode()], operands[0], operands[-1], np.float32(alpha).view(np.int32)])
    op.require(steps and input_count <= MAX_INPUTS and input_count + len(steps) <= MAX_VALUES, "the program is too big")
    shape = result.shape or (1,)
    axes = np.column_stack([shape[::-1], *(_broadcast_strides(tensor.shape, len(shape)) for tensor in op.inputs)])
    tables = [op.constant(np.array(table, np.int32)) for table in (axes, steps)]
    counts = [np.int32(count) for count in (input_count, len(shape), len(steps))]

    def launch(stream: cl.CommandQueue, inputs: Sequence[cl.Buffer], outputs: Sequence[cl.Buffer]) -> None:
        padded = [*inputs[:input_count], *[None] * (MAX_INPUTS - input_count)]
        driver.enqueue(stream, "elementwise", result.size, [*outputs, *counts, *(inputs[i] for i in tables), *padded])

    return launch
