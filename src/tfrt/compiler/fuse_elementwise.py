"""Fusing connected element-wise ops into one program, which passes over memory once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tfrt import dtypes
from tfrt.backends.cpu.elementwise import NATIVE_OPS
from tfrt.backends.cpu.parameters import MAX_INPUTS, MAX_REGISTERS
from tfrt.compiler import graph
from tfrt.corert.meta import Meta
from tfrt.ir.core import Block, Operation, Value

# With at most this many steps, a program cannot run out of registers.
_MOST_STEPS = MAX_REGISTERS - MAX_INPUTS


def _step_name(operation: Operation, metas: Mapping[Value, Meta]) -> str | None:
    name = operation.name.removeprefix("tf.")
    if name == "BiasAdd" and graph.attributes_of(operation)["data_format"] == "NHWC":
        name = "AddV2"
    result = metas.get(operation.results[0]) if name in NATIVE_OPS else None
    return name if result is not None and result.dtype is dtypes.FLOAT32 else None


def _inputs(group: Sequence[Operation]) -> list[Value]:
    return list(dict.fromkeys(operand for member in group for operand in member.operands if operand.owner not in group))


def fuse_elementwise(block: Block, metas: Mapping[Value, Meta]) -> None:
    users, edits = graph.users_of(block), dict[Operation, Sequence[Operation]]()
    positions = {operation: index for index, operation in enumerate(block.operations)}

    def can_join(value: Value, group: list[Operation]) -> bool:
        # An op on a smaller tensor stays outside, where it is not repeated for every place it is broadcast to.
        return (
            value.owner is not None
            and _step_name(value.owner, metas) is not None
            and metas[value].shape == metas[group[-1].results[0]].shape
            and all(user in group for user in users[value])
            and len(_inputs([value.owner, *group])) <= MAX_INPUTS
        )

    for root in reversed(block.operations):
        if root in edits or _step_name(root, metas) is None:
            continue
        # An op joins only after all its users, so putting it first keeps the group in a valid order.
        group = [root]
        while len(group) < _MOST_STEPS and (
            joiners := [v.owner for v in _inputs(group) if v.owner and can_join(v, group)]
        ):
            group.insert(0, max(joiners, key=positions.__getitem__))
        if len(group) == 1:
            continue
        inputs = _inputs(group)
        numbers = {value: number for number, value in enumerate(inputs + [member.results[0] for member in group])}
        program = [
            (
                _step_name(member, metas),
                [numbers[v] for v in member.operands],
                float(graph.attributes_of(member).get("alpha", 0)),
            )
            for member in group
        ]
        fused = graph.make_op("_FusedElementwise", inputs, root.location, program=program)
        edits |= {**dict.fromkeys(group, ()), root: [graph.take_results(fused, root)]}
    graph.splice(block, edits)
