"""Opening a model, and compiling it if it is not compiled yet."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from tfrt import files
from tfrt.bef.model_section import CompiledModel, read_image, read_model
from tfrt.bef.reader import BefFile
from tfrt.compiler.lowering import lower
from tfrt.compiler.pipeline import optimize
from tfrt.errors import Code, Error
from tfrt.host.context import cpu_count
from tfrt.host.file_access import FileAccess
from tfrt.model.model import Model
from tfrt.model.paths import Kind, identify

if TYPE_CHECKING:
    from tfrt.importers.imported import ImportedModel

Tags = Collection[str] | str | None


def load(
    path: files.StrPath,
    tags: Tags = None,
    outputs: Sequence[str] | None = None,
    threads: int | None = None,
    device: str = "cpu",
    *,
    allow_files: Sequence[files.StrPath] = (),
) -> Model:
    """Opens a SavedModel, a GraphDef whose `outputs` are named, or a `.bef` file from `tfrt compile`.

    `tags` chooses among a SavedModel's graphs; the default is the one tagged `serve`, or the only one. `threads` caps
    how many threads one run uses. The model may read its own assets, and read and write in the folders `allow_files`.
    """
    if device != "cpu":
        raise Error(f"there is no device {device!r}; the only one is 'cpu'", Code.NOT_FOUND)
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise Error(f"threads must be a positive integer or None, but is {threads!r}")
    if not isinstance(allow_files, list | tuple) or not all(
        isinstance(item, str | os.PathLike) for item in allow_files
    ):
        raise Error(f"allow_files must be a list of folders, but is {allow_files!r:.80}")
    folders = list(map(os.fsdecode, allow_files))
    compiled = compile_model(path, tags, outputs, folders)
    for name, signature in compiled.signatures.items():
        if signature.problems:
            warnings.warn(signature.refusal(name).message, RuntimeWarning, stacklevel=2)
    return Model(compiled, min(threads or cpu_count(), cpu_count()), os.fsdecode(path), access=FileAccess(folders))


def _names(value: object, what: str) -> list[str]:
    if isinstance(value, str) or not isinstance(value, Collection) or not all(isinstance(name, str) for name in value):
        raise Error(f"{what} must be a list of strings, but is {value!r:.80}")
    return list(value)


def import_model(
    path: files.StrPath, tags: Tags, outputs: Sequence[str] | None = None, allowed_folders: Sequence[str] = ()
) -> ImportedModel | None:
    """None if it is compiled already."""
    tags = None if tags is None else _names(tags.split(",") if isinstance(tags, str) else tags, "tags")
    kind, file = identify(path, outputs is not None)
    if outputs is not None and kind is not Kind.GRAPH_DEF:
        raise Error(f"outputs= is for GraphDef files; the signatures of '{file}' name its own")
    # The importers are imported here, so that opening a compiled model never loads protobuf.
    if kind is Kind.GRAPH_DEF:
        from tfrt.importers.frozen_graph import import_frozen_graph

        return import_frozen_graph(file, _names(outputs or (), "outputs"))
    if kind is Kind.SAVED_MODEL:
        from tfrt.importers.saved_model import ImportedSavedModel

        return ImportedSavedModel(file, tags, allowed_folders)
    return None


def compile_imported(imported: ImportedModel) -> CompiledModel:
    if not imported.can_run():
        problems = [
            *imported.initializer_problems,
            *(line for s in imported.signatures.values() for line in s.problems),
        ]
        lines = "\n  ".join(dict.fromkeys(problems))
        raise Error(f"'{imported.path}' uses ops that tfrt does not support:\n  {lines}", Code.UNIMPLEMENTED)
    imported.restore()
    optimize(imported.module)
    return CompiledModel(*lower(imported.module), imported.signatures)


def compile_model(
    path: files.StrPath, tags: Tags = None, outputs: Sequence[str] | None = None, allowed_folders: Sequence[str] = ()
) -> CompiledModel:
    imported = import_model(path, tags, outputs, allowed_folders)
    return _read_compiled(os.fsdecode(path)) if imported is None else compile_imported(imported)


def _read_compiled(path: str) -> CompiledModel:
    with files.reading(path) as file:
        image = read_image(file)
    try:
        return read_model(image, BefFile(image))
    except Error as error:
        raise Error(f"cannot load '{path}': {error.message}", error.code) from None
