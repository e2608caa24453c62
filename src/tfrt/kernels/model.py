"""The kernels that models are made of: every op as `tf.Name`, weights, and specialised regions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfrt import _native
from tfrt.backends.cpu.plan import PlanBuilder, has_planner
from tfrt.corert.meta import Array, Meta
from tfrt.corert.registry import OpDef, find_op
from tfrt.errors import Error
from tfrt.host.kernels import Binding, Environment, Kernel, Site, define
from tfrt.ir import registry
from tfrt.ir.attributes import to_python
from tfrt.ir.locations import Location, debug_name

PREFIX = "tf."
WEIGHT = "tfrt_model.weight"
REGION = "tfrt_model.region"


def profile_label(op_name: str, location: Location) -> str:
    return f"{op_name} {debug_name(location) or ''}"


class OpSite:
    """One use of an op. The native dispatcher caches what `plan` returns, so a repeated call never comes back here."""

    def __init__(self, definition: OpDef, attributes: dict[str, Any], environment: Environment, label: str) -> None:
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
        views = results and builder.add_op(
            definition, list(map(builder.input, metas)), self._attributes, results, self._label
        )
        return builder.finish(views, self._environment.arenas) if views else None

    def evaluate(self, inputs: Sequence[Any], resources: _native.Resources) -> list[Any]:
        return self._definition.evaluate(inputs, self._attributes, resources)


def _declare_op(name: str) -> Kernel | None:
    definition = find_op(name.removeprefix(PREFIX))
    if definition is None:
        return None

    def bind(site: Site) -> Binding:
        attributes = definition.bind_attributes({key: to_python(value) for key, value in site.attributes.items()})
        definition.group(site.argument_types)
        expected = definition.result_count(attributes, len(site.argument_types))
        if expected != len(site.result_types):
            raise Error(f"expects {expected} results, but has {len(site.result_types)}")
        if definition.name == "Const":
            return "constant", [_native.constant_tensor(attributes["value"])]
        label = profile_label(definition.name, site.locations(site.location_offset)).encode(errors="replace").decode()
        op_site = OpSite(definition, attributes, site.environment, label)
        shape_inputs = definition.shape_input_indices(len(site.argument_types))
        return "dispatch", [_native.build_dispatcher(op_site, shape_inputs, f"{label} (NumPy)")]

    return Kernel(name, "*!t.tensor -> *!t.tensor {*: any}", bind=bind)


def _numbered(items: Sequence[Any], site: Site) -> Any:
    index = to_python(site.attributes["index"])
    if not 0 <= index < len(items):
        raise Error(f"refers to number {index} of {len(items)}; a compiled model is opened with tfrt.load")
    return items[index]


registry.declare_family("tf", _declare_op)
# `type` is only there to be read in a disassembly.
define(
    WEIGHT,
    "-> !t.tensor {index: i64, type: string?}",
    lambda site: ("constant", [_native.constant_tensor(_numbered(site.environment.weights, site))]),
)
# Only the specialiser's own programs have plans, so a file can never supply a parameter block.
define(
    REGION, "*!t.tensor -> *!t.tensor {index: i64}", lambda site: ("plan", [_numbered(site.environment.plans, site)])
)
