"""A GraphDef file as a model: its one signature gives the named tensors from the placeholders that they need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfrt import dtypes, files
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
# Before this version of the format, an empty shape meant an unknown one.
_FIRST_WITH_SCALAR_SHAPES = 22


def import_frozen_graph(path: str, outputs: Sequence[str]) -> ImportedModel:
    graph_def = protos.parse("GraphDef", files.read_bytes(path), f"'{path}'")
    importer = GraphImporter(graph_def)
    if missing := [name for name in outputs if node_of(name) not in importer.nodes]:
        raise Error(f"'{path}' has no node for the outputs {missing}", Code.NOT_FOUND)
    targets = [name for name in outputs if name[0] == "^" or importer.nodes[node_of(name)].op in _WITHOUT_OUTPUTS]
    fetches = list(dict.fromkeys(name for name in outputs if name not in targets))
    inputs = {
        f"{name}:0": _placeholder_spec(node, graph_def.versions.producer)
        for name, node in sorted(reachable(importer.nodes, outputs).items())
        if node.op == "Placeholder"
    }
    # Targets come after the outputs, so that one may shut down the pod that computes them.
    main = importer.import_subgraph(_SYMBOL, list(inputs), fetches, [*fetches, *targets])
    initializer = importer.import_subgraph(graph.INITIALIZER, [], [])
    signature = SignatureSpec(_SYMBOL, inputs, dict.fromkeys(fetches, StoredSpec(None, None)), traced=False)
    return ImportedModel(path, {"serving_default": signature}, [initializer, main, *importer.import_functions()])


def _placeholder_spec(node: Any, producer: int) -> StoredSpec:
    shape = declared_shape(node.attr["shape"].shape) if "shape" in node.attr else None
    is_known = bool(shape) or producer >= _FIRST_WITH_SCALAR_SHAPES
    return StoredSpec(dtypes.from_tf_code(node.attr["dtype"].type), shape if is_known else None)
