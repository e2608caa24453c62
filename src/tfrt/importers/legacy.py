"""Ops that the importer knows by other names: TensorFlow 1's variables, tables and TensorArrays, and those for show."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrt import dtypes
from tfrt.compiler.graph import tensor_attribute
from tfrt.corert.registry import find_op
from tfrt.errors import Code, Error
from tfrt.importers.nodes import FORWARD, Node, Nodes, data_inputs, is_control, node_of
from tfrt.importers.tensors import attribute_value, partial_shape
from tfrt.ir.attributes import Attribute, ShapeAttr, from_python
from tfrt.ir.locations import NameLocation

REF_VARIABLES = ("Variable", "VariableV2")
# The inputs through which an op on ref variables gets a variable, and not its value.
VARIABLE_INPUTS = {"resource", "ref", "var", "accum", "accum_update", "linear", "m", "mg", "mom", "ms", "v", "vhat"}
_ON_REFS = {
    "Assign": "AssignVariableOp",
    "AssignAdd": "AssignAddVariableOp",
    "AssignSub": "AssignSubVariableOp",
    "IsVariableInitialized": "VarIsInitializedOp",
}
_REF_PREFIXES = ("Apply", "SparseApply", "Scatter", "StridedSliceAssign")
_ON_VARIANTS = ("ZerosLike", "AddN", "Shape", "ShapeN", "Size", "Rank")
# The successor, the position and name of its new input, and that input's shape.
_GREW_INPUTS = {
    "SpaceToBatch": ("SpaceToBatchND", 1, "block_size", (2,)),
    "BatchToSpace": ("BatchToSpaceND", 1, "block_size", (2,)),
    "TopK": ("TopKV2", 1, "k", ()),
    "InTopK": ("InTopKV2", 2, "k", ()),
    "ImageProjectiveTransformV2": ("ImageProjectiveTransformV3", 3, "fill_value", ()),
}
_ARRAY_WRITES = ("TensorArrayWriteV3", "TensorArrayScatterV3", "TensorArraySplitV3")
_TABLE_OPS = ("HashTable", "MutableHashTable", "InitializeTable", "LookupTable")


def resource_form(op: str) -> str | None:
    """The op that does the same to a resource variable."""
    if op.startswith(_REF_PREFIXES) and op != "ScatterNd" and find_op(f"Resource{op}"):
        return f"Resource{op}"
    return _ON_REFS.get(op)


def modernise(node: Any) -> list[Any]:
    """The nodes that stand for one. The last has its name."""
    controls, op = list(filter(is_control, node.input)), node.op
    if op in ("PlaceholderWithDefault", "Print"):
        return [Node(node.name, "Identity", data_inputs(node)[:1] + controls)]
    if op in ("PrintV2", "TensorArrayCloseV3"):
        return [Node(node.name, "NoOp", controls)]
    if op in _ON_VARIANTS and "T" in node.attr and node.attr["T"].type == dtypes.VARIANT.tf_code:
        return _on_variants(node, controls)
    if op == "FakeParam":  # what a branch returns in the place of a value that only the other computes
        return [Node(node.name, "OptionalNone", controls)]
    if op == "AccumulateNV2":
        return [Node(node.name, "AddN", list(node.input))]
    if op in _GREW_INPUTS:
        return _with_inputs(node, controls)
    if op == "XlaReplicaId":
        return [Node(node.name, "_ReplicaId", controls)]
    if op == "RefIdentity":
        return [Node(node.name, FORWARD, list(node.input))]
    if op.startswith(_TABLE_OPS) and not op.endswith("V2") and find_op(f"{op}V2"):
        return [Node(node.name, f"{op}V2", list(node.input), node.attr)]
    if op.startswith("TensorArray") and op.endswith("V3"):
        return _tensor_array(node, controls)
    return [node]


def _on_variants(node: Any, controls: list[str]) -> list[Any]:
    """The usual ops take only arrays, and would see every variant as a scalar."""
    if node.op in ("ZerosLike", "AddN"):
        return [Node(node.name, "_VariantSum" if node.op == "AddN" else "_VariantZeros", list(node.input))]
    kept = {key: attribute_value(value) for key, value in node.attr.items() if key == "out_type"}
    made = [
        Node(f"{node.name}/(shape {index})", "_VariantShape", [source, *controls], attributes=kept)
        for index, source in enumerate(data_inputs(node))
    ]
    shapes = [shape.name for shape in made]
    if node.op == "Size":
        made.append(Node(f"{node.name}/(axis)", "Const", [], attributes={"value": tensor_attribute(np.array(0))}))
        shapes.append(made[-1].name)
    return [*made, Node(node.name, {"Size": "Prod", "Rank": "Size"}.get(node.op, FORWARD), shapes)]


def _with_inputs(node: Any, controls: list[str]) -> list[Any]:
    """The successor takes as an input what was an attribute, or was fixed."""
    successor, position, name, shape = _GREW_INPUTS[node.op]
    attr, inputs = dict(node.attr), data_inputs(node)
    is_wide = node.op == "InTopK" and "T" in attr and attr["T"].type == dtypes.INT64.tf_code
    dtype = np.float32 if name == "fill_value" else np.int64 if is_wide else np.int32
    value = tensor_attribute(np.array(np.full(shape, attr.pop(name).i if name in attr else 0), dtype))
    constant = Node(f"{node.name}/{name}", "Const", [], attributes={"value": value})
    return [
        constant,
        Node(node.name, successor, [*inputs[:position], constant.name, *inputs[position:], *controls], attr),
    ]


def require_flows(nodes: Nodes, fetches: Sequence[str]) -> None:
    """A write that is only waited for changes the TensorArray in TensorFlow, but would be lost here."""
    writes = {name for name, node in nodes.items() if node.op in _ARRAY_WRITES}
    if writes and (lost := writes - set(map(node_of, itertools.chain(fetches, *map(data_inputs, nodes.values()))))):
        problem = "a TensorArray's write must be passed on through its flow, but is only a control input"
        raise Error(problem, Code.UNIMPLEMENTED, NameLocation(min(lost)))


def _tensor_array(node: Any, controls: list[str]) -> list[Any]:
    """A TensorArray's ops are put in order by a `flow` value, the last input of each. Here that is the list itself."""
    kind, inputs, made = node.op.removeprefix("TensorArray").removesuffix("V3"), data_inputs(node), list[Any]()

    def add(suffix: str, op: str, operands: list[str], **attributes: Attribute) -> str:
        made.append(Node(node.name + suffix, op, operands + controls, attributes=attributes))
        return f"{node.name}{suffix}"

    def declared(name: str) -> tuple[int, ...] | None:
        return partial_shape(node.attr[name].shape) if name in node.attr else None

    def shape() -> str:
        sizes = declared("element_shape")
        return add("/shape", "Const", [], value=tensor_attribute(np.array(-1 if sizes is None else sizes, np.int64)))

    def dtype() -> Attribute:
        return from_python(dtypes.from_tf_code(node.attr["dtype"].type))

    counts = {"": 1, "Size": 2, "Concat": 2, "Read": 3, "Gather": 3, "Write": 4, "Scatter": 4, "Split": 4}
    if kind not in counts:
        return [node]
    if len(inputs) != counts[kind]:
        raise Error(f"{node.op} '{node.name}' must have {counts[kind]} inputs, but has {len(inputs)}")
    flow = inputs[-1]
    match kind:
        case "":
            op = "_GrowingList" if node.attr["dynamic_size"].b else "TensorListReserve"
            add("", FORWARD, [add("/list", op, [shape(), inputs[0]], element_dtype=dtype())] * 2)
        case "Size":
            add("", "TensorListLength", [flow])
        case "Read" | "Gather":
            add(
                "",
                "TensorListGetItem" if kind == "Read" else "TensorListGather",
                [flow, inputs[1], shape()],
                element_dtype=dtype(),
            )
        case "Write":
            add("", "TensorListSetItem", [flow, *inputs[1:3]])
        case "Scatter":
            add("", "TensorListScatterIntoExistingList", [flow, inputs[2], inputs[1]])
        case "Split":
            add("", "TensorListSplit", [inputs[1], shape(), inputs[2]])
        case _:
            trailing = declared("element_shape_except0")
            add(
                "",
                "TensorListConcat",
                [flow],
                element_dtype=dtype(),
                element_shape=ShapeAttr(None if trailing is None else (-1, *trailing)),
            )
    return made
