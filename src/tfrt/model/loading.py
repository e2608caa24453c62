"""Opening a model: recognising what a path holds, and compiling it if it is not compiled yet."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from tfrt import files
from tfrt.bef import layout
from tfrt.bef.model_section import CompiledModel, read_image, read_model
from tfrt.bef.reader import BefFile
from tfrt.compiler.lowering import lower
from tfrt.compiler.pipeline import optimize
from tfrt.errors import Code, Error
from tfrt.host.context import cpu_count
from tfrt.model.model import Model

if TYPE_CHECKING:
    from tfrt.importers.imported import ImportedModel

_GRAPH_FILE = "saved_model.pb"


def load(
    path: files.StrPath,
    tags: Collection[str] | str | None = None,
    outputs: Sequence[str] | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Model:
    """Opens a SavedModel's folder, or a `.bef` file from `tfrt compile`.

    `tags` chooses among a SavedModel's graphs; the default is the one tagged `serve`, or the only one. `threads` caps
    how many threads one run uses.
    """
    if device != "cpu":
        raise Error(f"there is no device {device!r}; the only one is 'cpu'", Code.NOT_FOUND)
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise Error(f"threads must be a positive integer or None, but is {threads!r}")
    return Model(compile_model(path, tags, outputs), min(threads or cpu_count(), cpu_count()), os.fspath(path))


def _saved_model_folder(path: files.StrPath) -> str | None:
    """The folder, if the path is a SavedModel or its graph file. None if it is some other file."""
    if not isinstance(path, str | os.PathLike):
        raise Error(f"path must be a string or a path, but is of type {type(path).__name__}")
    path = os.fspath(path)
    if not os.path.isdir(path):
        return os.path.dirname(path) if os.path.basename(path) == _GRAPH_FILE else None
    if not os.path.exists(os.path.join(path, _GRAPH_FILE)):
        raise Error(f"'{path}' is not a SavedModel: it has no {_GRAPH_FILE}", Code.NOT_FOUND)
    return path


def import_model(
    path: files.StrPath, tags: Collection[str] | str | None, outputs: Sequence[str] | None = None
) -> ImportedModel | None:
    """None if the path is neither a SavedModel nor, with `outputs`, a GraphDef."""
    tags = tags.split(",") if isinstance(tags, str) else tags
    if tags is not None and not (isinstance(tags, Collection) and all(isinstance(tag, str) for tag in tags)):
        raise Error(f"tags must be strings, but is {tags!r}")
    folder = _saved_model_folder(path)
    if outputs is not None:
        if (
            folder is not None
            or isinstance(outputs, str)
            or not outputs
            or not all(name and isinstance(name, str) for name in outputs)
        ):
            raise Error(
                f"outputs= is a list of tensors' names, for a GraphDef file, but is {outputs!r:.80} for '{path}'"
            )
        from tfrt.importers.frozen_graph import import_frozen_graph

        return import_frozen_graph(os.fspath(path), outputs)
    if folder is None:
        return None
    # Imported here, so that opening a compiled model never loads protobuf.
    from tfrt.importers.saved_model import ImportedSavedModel

    return ImportedSavedModel(folder, tags)


def compile_imported(imported: ImportedModel) -> CompiledModel:
    if unsupported := imported.unsupported():
        lines = "\n  ".join(unsupported)
        raise Error(f"'{imported.path}' uses ops that tfrt does not support:\n  {lines}", Code.UNIMPLEMENTED)
    imported.restore()
    optimize(imported.module)
    return CompiledModel(*lower(imported.module), imported.signatures)


def compile_model(
    path: files.StrPath, tags: Collection[str] | str | None = None, outputs: Sequence[str] | None = None
) -> CompiledModel:
    imported = import_model(path, tags, outputs)
    return _read_compiled(os.fspath(path)) if imported is None else compile_imported(imported)


def _read_compiled(path: str) -> CompiledModel:
    with files.reading(path) as file:
        if file.read(2) != layout.MAGIC:
            raise Error(f"'{path}' is not a model: expected a SavedModel's folder, or a .bef file from `tfrt compile`")
        file.seek(0)
        image = read_image(file)
    try:
        return read_model(image, BefFile(image))
    except Error as error:
        raise Error(f"cannot load '{path}': {error.message}", error.code) from None
