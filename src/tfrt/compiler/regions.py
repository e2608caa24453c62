"""Replacing each run of ops that have native plans by one region: a single kernel, with one arena for all of them."""

from __future__ import annotations

from collections.abc import Mapping

from tfrt import _native
from tfrt.backends.cpu.plan import PlanBuilder, View, has_planner
from tfrt.compiler import graph
from tfrt.compiler.prune import prune
from tfrt.corert.meta import Meta
from tfrt.host.kernels import Environment
from tfrt.ir.attributes import IntegerAttr
from tfrt.ir.core import Block, Operation, Value
from tfrt.kernels.model import REGION, profile_label


def form_regions(
    block: Block, metas: Mapping[Value, Meta], environment: Environment, plans: list[_native.Value]
) -> None:
    """Adds to `plans` those that the regions refer to."""
    last_use = {operand: index for index, operation in enumerate(block.operations) for operand in operation.operands}
    operations, region = [], _Region(metas, environment)
    under_way: set[Value] = set()
    for index, operation in enumerate(block.operations):
        if operation.name != graph.CONSTANT:
            # What can be done while a collective is under way goes into a region that does not wait for it.
            waits = not under_way.isdisjoint(operation.operands)
            under_way.difference_update(operation.operands)
            if not waits and region.add(operation):
                continue
            if outputs := [value for value in region.defined if last_use.get(value, -1) >= index]:
                operations.append(region.to_operation(outputs, len(plans)))
                plans.append(
                    region.builder.finish(
                        [region.views[value] for value in outputs], environment.arenas, is_region=True
                    )
                )
                region = _Region(metas, environment)
            if waits and region.add(operation):
                continue
            if (definition := graph.definition_of(operation)) and (definition.is_collective or definition.is_async):
                under_way.update(operation.results)
        operations.append(operation)
    block.operations = operations
    prune(block)


class _Region:
    def __init__(self, metas: Mapping[Value, Meta], environment: Environment) -> None:
        self.builder = PlanBuilder(environment.threads)
        self.views: dict[Value, View] = {}
        self.defined: list[Value] = []
        self._inputs: list[Value] = []
        self._metas = metas

    def add(self, operation: Operation) -> bool:
        definition, metas = graph.definition_of(operation), self._metas
        if not (
            definition
            and has_planner(definition.name)
            and all(v in metas for v in operation.operands + operation.results)
        ):
            return False
        new = {value: self._view_of(metas[value]) for value in operation.operands if value not in self.views}
        inputs = [new.get(value) or self.views[value] for value in operation.operands]
        results, label = (
            [metas[value] for value in operation.results],
            profile_label(definition.name, operation.location),
        )
        views = self.builder.add_op(definition, inputs, graph.attributes_of(operation), results, label)
        if views is None:
            return False
        for value, view in new.items():
            if view.value is None:
                self._inputs.append(value)
                self.builder.declare_input(view)
        self.views |= new | dict(zip(operation.results, views, strict=True))
        self.defined += operation.results
        return True

    def _view_of(self, meta: Meta) -> View:
        return self.builder.temporary(meta) if meta.value is None else self.builder.constant(meta.value)

    def to_operation(self, outputs: list[Value], plan_index: int) -> Operation:
        first = self.defined[0].owner
        assert first is not None
        operation = Operation(REGION, self._inputs, (), {"index": IntegerAttr(plan_index)}, location=first.location)
        operation.results = outputs
        for output in outputs:
            output.owner = operation
        return operation
