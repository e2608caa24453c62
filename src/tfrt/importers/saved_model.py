"""A SavedModel folder to a module: a function for each signature, and an initializer that restores the variables."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tfrt import dtypes, files
from tfrt.bef.model_section import SignatureSpec, StoredSpec
from tfrt.compiler import graph
from tfrt.compiler.prune import prune
from tfrt.errors import Code, Error
from tfrt.importers import protos
from tfrt.importers.checkpoint import Checkpoint
from tfrt.importers.graph_def import GraphImporter
from tfrt.importers.imported import RESTORE, ImportedModel
from tfrt.importers.tensors import declared_shape
from tfrt.ir.core import Operation, Value, functions_of, make_function, substitute

_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


class ImportedSavedModel(ImportedModel):
    """The graph is read at once, and the checkpoint only by `restore`."""

    def __init__(self, folder: str, tags: Collection[str] | None) -> None:
        path = os.path.join(folder, "saved_model.pb")
        meta_graph = _choose_meta_graph(protos.parse("SavedModel", files.read_bytes(path), f"'{path}'"), tags, path)
        importer = GraphImporter(meta_graph.graph_def)
        signatures: dict[str, SignatureSpec] = {}
        functions = [_import_initializer(importer, meta_graph)]
        for name, signature in sorted(meta_graph.signature_def.items()):
            if name.startswith("__saved_model_"):
                continue
            inputs, outputs = dict(sorted(signature.inputs.items())), dict(sorted(signature.outputs.items()))
            symbol, traced = f"signature.{name!a}".replace("'", ""), meta_graph.HasField("object_graph_def")
            signatures[name] = SignatureSpec(symbol, _specs(inputs, name), _specs(outputs, name), traced)
            feeds, fetches = ([info.name for info in side.values()] for side in (inputs, outputs))
            functions.append(importer.import_subgraph(symbol, feeds, fetches))
        if not signatures:
            raise Error(
                f"'{path}' has no signatures; export it with model.export() or with signatures=", Code.NOT_FOUND
            )
        super().__init__(folder, signatures, functions + importer.import_functions())

    def restore(self) -> None:
        """Puts the checkpoint's tensors in the place of the ops that would read them."""
        body = functions_of(self.module)[graph.INITIALIZER].body
        restores = [operation for operation in body.operations if operation.name == RESTORE]
        if not restores:
            return
        checkpoint, users = Checkpoint(os.path.join(self.path, "variables", "variables")), graph.users_of(body)
        edits: dict[Operation, Sequence[Operation]] = {}
        replacements: dict[Value, Value] = {}
        for restore in restores:
            constants = {
                result: graph.make_constant(checkpoint.read(key), restore.location)
                for result, key in zip(restore.results, _keys(restore), strict=False)
                if result in users
            }
            edits[restore] = list(constants.values())
            replacements |= {result: constant.results[0] for result, constant in constants.items()}
        graph.splice(body, edits)
        substitute(body, replacements)
        prune(body)


def _keys(restore: Operation) -> list[bytes]:
    constants = [graph.constant_of(operand) for operand in restore.operands[1:]]
    lists = [array.tolist() for array in constants if array is not None and array.dtype.kind == "O" and array.ndim == 1]
    if len(lists) != 2 or len(lists[0]) < len(restore.results):
        raise Error("RestoreV2: each tensor must have a constant name", location=restore.location)
    if any(lists[1]):
        raise Error("RestoreV2: restoring slices of tensors is not supported", Code.UNIMPLEMENTED, restore.location)
    return list(lists[0])


def _choose_meta_graph(saved_model: Any, tags: Collection[str] | None, path: str) -> Any:
    """The one with exactly these tags. By default, the one tagged `serve`, or else the only one."""
    meta_graphs = saved_model.meta_graphs
    if not meta_graphs:
        raise Error(f"'{path}' is empty or not a SavedModel: it holds no graph", Code.DATA_LOSS)
    wanted = {"serve"} if tags is None else set(tags)
    for meta_graph in meta_graphs:
        if set(meta_graph.meta_info_def.tags) == wanted or (tags is None and len(meta_graphs) == 1):
            return meta_graph
    present = " and ".join(str(sorted(meta_graph.meta_info_def.tags)) for meta_graph in meta_graphs)
    raise Error(f"'{path}' has no graph with the tags {sorted(wanted)}, only with {present}", Code.NOT_FOUND)


def _specs(infos: Mapping[str, Any], signature: str) -> dict[str, StoredSpec]:
    specs = {}
    for name, info in infos.items():
        dtype, shape = dtypes.from_tf_code(info.dtype) if info.name else None, declared_shape(info.tensor_shape)
        if dtype is None or dtype.kind in "Oq":
            raise Error(
                f"'{name}' of signature '{signature}' is not a dense tensor, which is not supported", Code.UNIMPLEMENTED
            )
        specs[name] = StoredSpec(dtype, shape)
    return specs


def _import_initializer(importer: GraphImporter, meta_graph: Any) -> Operation:
    """The saver's restore op, then the init op."""
    saver = meta_graph.saver_def
    targets = [saver.restore_op_name] if saver.restore_op_name else []
    if _INIT_SIGNATURE in meta_graph.signature_def:
        targets += [info.name for info in meta_graph.signature_def[_INIT_SIGNATURE].outputs.values()]
    else:
        listed = (meta_graph.collection_def[name] for name in _INIT_COLLECTIONS if name in meta_graph.collection_def)
        targets += next((collection.node_list.value for collection in listed), [])
    body = importer.import_subgraph(graph.INITIALIZER, [saver.filename_tensor_name], [], targets).body
    # Only the model's own checkpoint is ever read, whatever name the graph asks for.
    filename = graph.make_constant(np.array(b"variables", object), body.operations[-1].location)
    substitute(body, {body.arguments.pop(): filename.results[0]})
    body.operations.insert(0, filename)
    return make_function(graph.INITIALIZER, body, [graph.SYNC])
