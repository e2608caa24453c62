"""Constant folding, with shape inference and the removal of repeated and idle ops, in one sweep."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from tfrt.compiler import graph
from tfrt.compiler.prune import prune
from tfrt.corert.meta import Meta
from tfrt.corert.registry import Effect, OpDef
from tfrt.errors import Error
from tfrt.ir.attributes import Attribute
from tfrt.ir.core import Block, Operation, Value
from tfrt.ops.shape import RESHAPES, SHAPE_READERS

_IDENTITIES = ("Identity", "IdentityN", "StopGradient")
# Given these, a result that looks like the first input is that input.
_IDLE_IF_UNCHANGED = (*RESHAPES, "Cast", "BroadcastTo", "Tile", "Pad", "PadV2", "Slice")
# Folding may not turn small constants into ones with more elements than this.
_LARGEST_GROWTH = 1 << 16

# Shared by a module's functions, so that signatures with the same weights end up with the same folded ones.
Memo = dict[Hashable, Sequence[Attribute]]


def fold_constants(block: Block, memo: Memo, arguments: Sequence[Meta] = ()) -> dict[Value, Meta]:
    """Returns the metadata of every value for which it follows from the constants and from `arguments`, if given.

    An op that would fail is left as it is, to fail when it runs.
    """
    folder = _Folder(memo, dict(zip(block.arguments, arguments, strict=False)))
    for operation in block.operations:
        folder.visit(operation)
    block.operations = folder.operations
    prune(block)
    return folder.metas


def _unchanged_input(name: str, inputs: Sequence[Meta], results: Sequence[Meta]) -> int | None:
    """The position of the input that the op's result is, if the op does nothing."""
    candidates = [0] if name in _IDLE_IF_UNCHANGED else []
    if name == "Mul" and inputs[0].dtype.kind != "c":
        candidates = [
            1 - i for i, factor in enumerate(inputs) if factor.value is not None and (factor.value == 1).all()
        ]
    return next(
        (i for i in candidates if (inputs[i].dtype, inputs[i].shape) == (results[0].dtype, results[0].shape)), None
    )


class _Folder:
    def __init__(self, memo: Memo, metas: dict[Value, Meta]) -> None:
        self.metas = metas
        self.operations: list[Operation] = []
        self._memo = memo
        self._replacements: dict[Value, Value] = {}
        self._seen: dict[Hashable, Sequence[Value]] = {}

    def visit(self, operation: Operation) -> Sequence[Value]:
        operation.operands = [self._replacements.get(operand, operand) for operand in operation.operands]
        definition = graph.definition_of(operation)
        if definition is None or definition.effect is not Effect.NONE:
            self.operations.append(operation)
            return operation.results
        key = operation.name, tuple(operation.operands), tuple(sorted(operation.attributes.items()))
        if key not in self._seen:
            simpler = self._simplify(operation, definition)
            self._seen[key] = simpler or operation.results
            if not simpler:
                self.operations.append(operation)
        self._replacements.update(zip(operation.results, self._seen[key], strict=True))
        return self._seen[key]

    def _simplify(self, operation: Operation, definition: OpDef) -> Sequence[Value] | None:
        """The values, if any, that can stand for the operation's results."""
        if definition.name in _IDENTITIES and len(operation.operands) == len(operation.results):
            return operation.operands
        if not all(operand in self.metas for operand in operation.operands):
            return None
        inputs = [self.metas[operand] for operand in operation.operands]
        try:
            attributes = graph.attributes_of(operation)
            results = definition.infer(inputs, attributes)
            if results is None:
                return None
            self.metas.update(zip(operation.results, results, strict=True))
            if (index := _unchanged_input(definition.name, inputs, results)) is not None:
                return [operation.operands[index]]
            values = self._evaluate(operation, definition, inputs, results)
        except Error:
            return None
        return [self.visit(graph.make_constant(value, operation.location))[0] for value in values or ()]

    def _evaluate(
        self, operation: Operation, definition: OpDef, inputs: Sequence[Meta], results: Sequence[Meta]
    ) -> list[Attribute] | None:
        given = sum(meta.size for meta in inputs if meta.value is not None)
        if not inputs or sum(meta.size for meta in results) > max(_LARGEST_GROWTH, 2 * given):
            return None
        attributes = graph.attributes_of(operation)
        if definition.name in SHAPE_READERS:
            hollow = np.broadcast_to(np.zeros((), inputs[0].dtype.numpy), inputs[0].shape)
            return list(map(graph.tensor_attribute, definition.evaluate([hollow], attributes)))
        if any(meta.value is None for meta in inputs):
            return None
        constants = tuple(map(graph.constant_attribute, operation.operands))
        key = operation.name, constants, tuple(sorted(operation.attributes.items()))
        if key not in self._memo:
            arrays = definition.evaluate([meta.array for meta in inputs], attributes)
            self._memo[key] = list(map(graph.tensor_attribute, arrays))
        return list(self._memo[key])
