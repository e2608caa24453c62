"""A GraphDef file as a model: its one signature gives the named tensors from the placeholders that they need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfrt import dtypes
from tfrt.bef.model_section import SignatureSpec, StoredSpec
from tfrt.compiler import graph
from tfrt.errors import Code, Error
from tfrt.importers import protos
from tfrt.importers.graph_def import GraphImporter
from tfrt.importers.imported import ImportedModel
from tfrt.importers.nodes import node_of, reachable
from tfrt.importers.tensors import declared_shape

_SYMBOL = "signature"
_WITHOUT_OUTPUTS = ("NoOp", "ShutdownDistributedTPU")
_NEVER_OUTPUTS = (*_WITHOUT_OUTPUTS, "Const", "Placeholder", "Assert")
# Those that graphs usually end in, and whose `T` is their result's.
_KEEP_DTYPE = (
    "Identity",
    "Softmax",
    "Sigmoid",
    "Tanh",
    "Relu",
    "BiasAdd",
    "Add",
    "AddV2",
    "Mul",
    "MatMul",
    "Reshape",
    "Squeeze",
    "Transpose",
    "ConcatV2",
    "Exit",
)
# Before this version of the format, an empty shape meant an unknown one.
_FIRST_WITH_SCALAR_SHAPES = 22


def import_frozen_graph(path: str, outputs: Sequence[str]) -> ImportedModel:
    graph_def = protos.read("GraphDef", path)
    importer = GraphImporter(graph_def)
    if not importer.nodes:
        raise Error(f"'{path}' is empty or not a GraphDef: it holds no node", Code.DATA_LOSS)
    if not outputs:
        used = {node_of(reference) for node in graph_def.node for reference in node.input}
        ends = [f"{node.name}:0" for node in graph_def.node if node.name not in used and node.op not in _NEVER_OUTPUTS]
        raise Error(f"a GraphDef needs the names of its outputs; '{path}' ends in {', '.join(map(repr, ends[:20]))}")
    if missing := [name for name in outputs if node_of(name) not in importer.nodes]:
        raise Error(f"'{path}' has no node for the outputs {missing}", Code.NOT_FOUND)
    targets = [name for name in outputs if name.startswith("^") or importer.nodes[node_of(name)].op in _WITHOUT_OUTPUTS]
    fetches = list(dict.fromkeys(name for name in outputs if name not in targets))
    inputs = {
        f"{name}:0": _placeholder_spec(node, graph_def.versions.producer)
        for name, node in sorted(reachable(importer.nodes, outputs).items())
        if node.op == "Placeholder"
    }
    # Targets come after the outputs, so that one may shut down the pod that computes them.
    main = importer.import_subgraph(_SYMBOL, list(inputs), fetches, [*fetches, *targets])
    initializer = importer.import_subgraph(graph.INITIALIZER, [], [])
    signature = SignatureSpec(
        _SYMBOL, inputs, {name: _output_spec(importer.nodes[node_of(name)]) for name in fetches}, traced=False
    )
    return ImportedModel(path, {"serving_default": signature}, [initializer, main], importer)


def _placeholder_spec(node: Any, producer: int) -> StoredSpec:
    shape = declared_shape(node.attr["shape"].shape) if "shape" in node.attr else None
    is_known = bool(shape) or producer >= _FIRST_WITH_SCALAR_SHAPES
    return StoredSpec(dtypes.from_tf_code(node.attr["dtype"].type), shape if is_known else None)


def _output_spec(node: Any) -> StoredSpec:
    is_known = node.op in _KEEP_DTYPE and "T" in node.attr
    return StoredSpec(dtypes.from_tf_code(node.attr["T"].type) if is_known else None, None)
