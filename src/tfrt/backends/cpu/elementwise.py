"""Planners for element-wise ops and chains of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from tfrt.backends.cpu import parameters
from tfrt.backends.cpu.parameters import Function, Opcode
from tfrt.backends.cpu.plan import Declined, PlanBuilder, View, planner
from tfrt.backends.cpu.strides import broadcast_strides, collapse
from tfrt.corert.meta import Meta
from tfrt.ops.elementwise import SELU_ALPHA, SELU_SCALE, channel_axis
from tfrt.ops.fused import Program

_BLOCK = 512  # the primitive works on this many elements at a time
_FUNCTIONS: dict[str | None, tuple[float, ...]] = {
    None: (Opcode.CLAMP, -math.inf, math.inf),
    "Relu": (Opcode.CLAMP, 0, math.inf),
    "Relu6": (Opcode.CLAMP, 0, 6),
    "LeakyRelu": (Opcode.LEAKY_RELU,),
    "Elu": (Opcode.ELU, 1, 1),
    "Selu": (Opcode.ELU, SELU_SCALE * SELU_ALPHA, SELU_SCALE),
    "Neg": (Opcode.NEGATE,),
    "Abs": (Opcode.ABS,),
    "Square": (Opcode.SQUARE,),
    "Sqrt": (Opcode.SQRT,),
    "Rsqrt": (Opcode.RSQRT,),
    "Reciprocal": (Opcode.RECIPROCAL,),
    "Exp": (Opcode.EXP,),
    "Log": (Opcode.LOG,),
    "Sigmoid": (Opcode.SIGMOID,),
    "_Swish": (Opcode.SWISH,),
    "Tanh": (Opcode.TANH,),
    "Erf": (Opcode.ERF,),
    "Erfc": (Opcode.ERFC,),
    "Add": (Opcode.ADD,),
    "AddV2": (Opcode.ADD,),
    "Sub": (Opcode.SUBTRACT,),
    "Mul": (Opcode.MULTIPLY,),
    "RealDiv": (Opcode.DIVIDE,),
    "Maximum": (Opcode.MAXIMUM,),
    "Minimum": (Opcode.MINIMUM,),
    "SquaredDifference": (Opcode.SQUARED_DIFFERENCE,),
}
NATIVE_OPS = frozenset(filter(None, _FUNCTIONS))


def function_of(name: str | None, alpha: float = 0) -> Function:
    """None is the identity."""
    if name not in _FUNCTIONS:
        raise Declined
    return Function(Opcode.LEAKY_RELU, alpha) if name == "LeakyRelu" else Function(*_FUNCTIONS[name])


def _assign_registers(program: Program, input_count: int) -> list[parameters.Instruction]:
    last_use = {number: index for index, (_, operands, _) in enumerate(program) for number in operands}
    registers, free = list(range(input_count)), list(range(parameters.MAX_REGISTERS - 1, input_count - 1, -1))
    instructions = []
    for index, (name, operands, alpha) in enumerate(program):
        free += [registers[number] for number in set(operands) if number >= input_count and last_use[number] == index]
        if not free:
            raise Declined
        registers.append(free.pop())
        sources = registers[operands[0]], registers[operands[-1]]
        instructions.append(parameters.Instruction(function_of(name.decode(), alpha), registers[-1], *sources))
    return instructions


@planner("_FusedElementwise")
def run_program(plan: PlanBuilder, result: Meta, inputs: Sequence[View], *, program: Program) -> View:
    if len(inputs) > parameters.MAX_INPUTS or not 0 < len(program) <= parameters.MAX_INSTRUCTIONS:
        raise Declined
    read = {number for _, operands, _ in program for number in operands}
    if len(read) != len(inputs) + len(program) - 1:
        raise Declined  # something does not lead to the result, and so may not broadcast to it
    shape, strides = collapse(result.shape, [broadcast_strides(view.shape, result.shape) for view in inputs])
    block = parameters.Elementwise(
        rank=len(shape),
        shape=shape,
        input_count=len(inputs),
        strides=tuple(strides),
        instruction_count=len(program),
        instructions=tuple(_assign_registers(program, len(inputs))),
        task_elements=_BLOCK * plan.task_size(-(-result.size // _BLOCK), _BLOCK * len(program)),
    )
    output = plan.temporary(result)
    whole = [view for view in inputs if view.size == result.size]
    plan.emit("elementwise", block, [*inputs, output], result.size * len(program), may_overwrite=whole)
    return output


def _single_op(name: str, plan: PlanBuilder, result: Meta, *inputs: View, alpha: float = 0) -> View:
    return run_program(plan, result, inputs, program=((name.encode(), tuple(range(len(inputs))), alpha),))


for _name in NATIVE_OPS:
    planner(_name)(functools.partial(_single_op, _name))


@planner("BiasAdd")
def _bias_add(plan: PlanBuilder, result: Meta, value: View, bias: View, *, data_format: str) -> View:
    trailing = result.rank - 1 - channel_axis(data_format, result.rank)
    return _single_op("AddV2", plan, result, value, bias.reshaped(bias.shape + (1,) * trailing))


@planner("AddN")
def _add_n(plan: PlanBuilder, result: Meta, inputs: list[View]) -> View:
    return functools.reduce(functools.partial(_single_op, "AddV2", plan, result), inputs)
