"""Running one op: by a cached native plan where there is one, and otherwise by its NumPy implementation."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from tfrt import _native
from tfrt.backends.cpu.plan import PlanBuilder, has_planner
from tfrt.corert.meta import Array, Meta
from tfrt.corert.registry import OpDef, all_ops
from tfrt.host.kernels import Environment


class _OpSite:
    """One use of an op. The native dispatcher caches what `plan` returns, so a repeated call never comes back here."""

    def __init__(self, definition: OpDef, attributes: Mapping[str, Any], environment: Environment, label: str) -> None:
        self._definition = definition
        self._attributes = attributes
        self._environment = environment
        self._label = label

    def plan(self, arrays: Sequence[Array], is_constant: Sequence[bool]) -> _native.Value | None:
        definition = self._definition
        if not has_planner(definition.name):
            return None
        metas, keyed = list(map(Meta.of, arrays)), definition.shape_input_indices(len(arrays))
        for index, meta in enumerate(metas):
            if not is_constant[index] and index not in keyed:
                meta.value = None
        results, builder = definition.infer(metas, self._attributes), PlanBuilder(self._environment.threads)
        inputs = list(map(builder.input, metas))
        views = builder.add_op(definition, inputs, self._attributes, results, self._label) if results else None
        return builder.finish(views, self._environment.arenas) if views else None

    def evaluate(self, inputs: Sequence[Any], resources: _native.Resources) -> list[Any]:
        return self._definition.evaluate(inputs, self._attributes, resources)


def make_dispatcher(
    definition: OpDef, attributes: Mapping[str, Any], input_count: int, environment: Environment, label: str
) -> _native.Value:
    """`attributes` have been bound."""
    label = label.encode(errors="replace").decode()
    site = _OpSite(definition, attributes, environment, label)
    return _native.build_dispatcher(site, definition.shape_input_indices(input_count), f"{label} (NumPy)")


@functools.lru_cache(maxsize=16)
def _shared_environment(threads: int) -> Environment:
    return Environment(threads=threads)


@functools.lru_cache(maxsize=1024)
def _shared_dispatcher(
    name: str, given: tuple[tuple[str, Any], ...], inputs: int, threads: int
) -> tuple[_native.Value, int]:
    definition = all_ops()[name]
    attributes = definition.bind_attributes(dict(given))
    dispatcher = make_dispatcher(definition, attributes, inputs, _shared_environment(threads), name)
    return dispatcher, definition.result_count(attributes, inputs)


def run_op(
    request: _native.Request,
    name: str,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
    spare: Sequence[bool] = (),
) -> list[Any]:
    """Runs an op whose attributes are hashable. A result may take the memory of an input that is marked as spare."""
    dispatcher, count = _shared_dispatcher(name, tuple(attributes.items()), len(inputs), request.threads)
    return _native.run_op(dispatcher, request, inputs, spare, count)
