"""Compiling a model only if the cache does not hold it. Whenever in doubt, the cache is left out."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import os
from collections.abc import Mapping
from typing import NamedTuple

from tfrt import files, plugins
from tfrt.bef.model_section import CompiledModel, model_parts, read_model
from tfrt.compiler.cache import toolchain
from tfrt.compiler.cache.digests import FileDigests, digest_of
from tfrt.compiler.cache.store import Cache, default_cache
from tfrt.corert.registry import custom_op_names
from tfrt.errors import Error
from tfrt.host.run_counts import compilation_lookups
from tfrt.model.paths import Kind
from tfrt.model.progress import Progress
from tfrt.model.sources import Source


class Fingerprint(NamedTuple):
    key: bytes
    digests: Mapping[str, bytes]  # by path
    stamps: Mapping[str, tuple[int, ...]]  # these reveal a file that was changed and then changed back


def fingerprint(source: Source, threads: int) -> Fingerprint | None:
    """None if the model cannot be cached. If a file cannot be read, the compiler will say so."""
    try:
        paths = source.paths()
        infos = {path: os.stat(path) for path in paths.values()}
        if "graph" not in paths or _uses_custom_ops(source):
            return None
    except (OSError, Error):
        return None
    with FileDigests({path: info.st_size for path, info in infos.items()}, threads) as pending:
        importlib.import_module("tfrt.model.model")  # needed next, and slow enough to hide the hashing
        tools, digests = toolchain.fingerprint(), pending.finish()
    if tools is None or digests is None:
        return None
    contents = [(name, digests[path]) for name, path in paths.items()]
    key = hashlib.sha256(ascii((tools, source.options(), contents)).encode()).digest()
    return Fingerprint(key, digests, {path: (info.st_ino, info.st_ctime_ns) for path, info in infos.items()})


def find_or_compile(source: Source, threads: int, progress: Progress) -> CompiledModel:
    cache = None if source.kind is Kind.COMPILED else default_cache()
    before = None if cache is None else fingerprint(source, threads)
    if cache is None or before is None:
        return _compile(source, progress)
    if found := _find(cache, before.key, source):
        return found
    progress.stage = "waiting for another compilation of"
    with cache.turn_to_compile(before.key):
        if found := _find(cache, before.key, source):
            return found
        compilation_lookups["miss"] += 1
        with files.recording_reads() as reads:
            compiled = _compile(source, progress)
        progress.stage = "caching"
        # The key must describe the very bytes that were compiled. Those that are read in parts are tensors, which
        # the index ties down with checksums.
        was_compiled_as_hashed = all(
            path in before.digests and (data is None or digest_of(data) == before.digests[path]) for path, data in reads
        )
        if (
            was_compiled_as_hashed
            and fingerprint(source, threads) == before
            and not toolchain.has_changed_since_import()
        ):
            with contextlib.suppress(MemoryError):
                cache.put(before.key, model_parts(compiled))
        return compiled


def _compile(source: Source, progress: Progress) -> CompiledModel:
    from tfrt.model.compiling import compile_model

    return compile_model(source, progress)


def _find(cache: Cache, key: bytes, source: Source) -> CompiledModel | None:
    if (image := cache.get(key)) is None:
        return None
    try:
        compiled = read_model(image, are_weights_checked=True)
        if any(signature.problems for signature in compiled.signatures.values()):
            plugins.load_installed()  # one may have brought the missing op since
            if _uses_custom_ops(source):
                return None
    except Error:
        return None
    compilation_lookups["hit"] += 1
    return compiled


def _uses_custom_ops(source: Source) -> bool:
    """Their definitions steer the compiler, and are code that no key can describe."""
    return source.mentions(custom_op_names())
