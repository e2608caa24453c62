"""Pruning: dropping the ops that no result and no side effect depends on."""

from __future__ import annotations

from tfrt.compiler.graph import definition_of
from tfrt.corert.registry import Effect
from tfrt.ir.core import Block, Operation, Value
from tfrt.kernels.model import PREFIX

# Marks an unsupported op that something waits for, and that so may have an effect.
AWAITED = "tf.awaited"


def _is_droppable(operation: Operation) -> bool:
    if definition := definition_of(operation):
        return definition.effect is not Effect.WRITES
    return operation.name.startswith(PREFIX) and AWAITED not in operation.attributes


def prune(block: Block) -> None:
    needed: set[Value] = set()
    kept = []
    for operation in reversed(block.operations):
        if not needed.isdisjoint(operation.results) or not _is_droppable(operation):
            kept.append(operation)
            needed.update(operation.operands)
    block.operations = kept[::-1]
