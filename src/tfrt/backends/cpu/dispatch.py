"""Running one op: by a cached native plan where there is one, and otherwise by its NumPy implementation."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from tfrt import _native, dtypes
from tfrt.backends.cpu.collectives import plan_collective
from tfrt.backends.cpu.direct import choose_kernel
from tfrt.backends.cpu.plan import MetaRow, PlanBuilder, bakes_constants, has_planner, meta_row
from tfrt.corert.meta import Meta
from tfrt.corert.registry import OpDef, all_ops
from tfrt.host.kernels import Environment
from tfrt.ops.shape import SHAPE_READERS

# Past these, an op takes about 100 us, ten times what it costs to hand it to another thread.
_COSTLY_PLAN = 4_000_000
_COSTLY_ELEMENTS = 100_000
_UNSHARED_PLANS = 32
_INPUT_SHAPES = 256  # about how many a model keeps its plans for


def _plan_cache(definition: OpDef, attributes: Mapping[str, Any], environment: Environment) -> _native.PlanCache:
    """A model's layers repeat their shapes, so a new input shape needs few new plans if they share them."""
    if not (environment.weights and definition.is_builtin and has_planner(definition.name)):
        return _native.PlanCache(_UNSHARED_PLANS, 0)
    cache = _native.PlanCache(_INPUT_SHAPES, _INPUT_SHAPES if bakes_constants(definition.name) else _INPUT_SHAPES // 4)
    return environment.plan_caches.setdefault(f"{definition.name} {attributes}", cache)


class _OpSite:
    """One use of an op. The native dispatcher caches what `describe` returns."""

    def __init__(self, definition: OpDef, attributes: Mapping[str, Any], environment: Environment, label: str) -> None:
        self._definition = definition
        self._attributes = attributes
        self._environment = environment
        self._label = label
        self.plans = _plan_cache(definition, attributes, environment)

    def describe(self, given: Sequence[tuple[Any, ...]]) -> tuple[_native.Value | None, list[MetaRow], bool]:
        """The plan, the results' metadata and whether the op is costly. An input is (value,) or (dtype code, shape)."""
        definition = self._definition
        metas = [Meta.of(*row) if len(row) == 1 else Meta(dtypes.BY_BEF_CODE[row[0]], row[1]) for row in given]
        results = definition.infer(metas, self._attributes) or []
        rows = list(map(meta_row, results))
        if definition.is_collective:
            return plan_collective(definition.name, metas, self._attributes, results[0]), rows, False
        if results and has_planner(definition.name) and all(meta.dtype in dtypes.DENSE for meta in metas):
            builder = PlanBuilder(self._environment.threads)
            if views := builder.add_op(
                definition, list(map(builder.input, metas)), self._attributes, results, self._label
            ):
                is_costly = definition.is_costly or builder.cost() > _COSTLY_PLAN
                return builder.finish(views, self._environment.arenas), rows, is_costly
        size = sum(meta.size for meta in (*metas, *results)) if definition.name not in SHAPE_READERS else 0
        return None, rows, definition.is_costly or size > _COSTLY_ELEMENTS

    def evaluate(self, inputs: Sequence[Any], request: _native.Request) -> list[Any]:
        return self._definition.evaluate(inputs, self._attributes, request)


def make_dispatcher(
    definition: OpDef, attributes: Mapping[str, Any], input_count: int, environment: Environment, label: str
) -> _native.Value:
    """`attributes` have been bound."""
    label = label.encode(errors="replace").decode()
    site = _OpSite(definition, attributes, environment, label)
    return _native.build_dispatcher(
        site,
        site.plans,
        definition.shape_input_indices(input_count, attributes),
        bakes_constants(definition.name),
        label,
        "NumPy" if definition.is_builtin else "Python",
        *choose_kernel(definition.name, attributes),
    )


@functools.lru_cache(maxsize=16)
def shared_environment(threads: int) -> Environment:
    return Environment(threads=threads)


@functools.lru_cache(maxsize=1024)
def _shared_dispatcher(
    name: str, given: tuple[tuple[str, Any], ...], inputs: int, threads: int
) -> tuple[_native.Value, int]:
    definition = all_ops()[name]
    attributes = definition.bind_attributes(dict(given))
    dispatcher = make_dispatcher(definition, attributes, inputs, shared_environment(threads), name)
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
