"""Writing TFRecord files."""

from __future__ import annotations

import contextlib
import os
import threading
import warnings
import weakref
import zlib
from dataclasses import KW_ONLY, dataclass
from typing import NoReturn, Self

import numpy as np

from tfrt import _native, dtypes
from tfrt.corert.conversion import to_array
from tfrt.eager.operators import Tensor
from tfrt.errors import Code, Error, from_os_error
from tfrt.io import paths, readers, streams


@dataclass(frozen=True, slots=True)
class TFRecordOptions:
    """`compression_type` is None, "", "GZIP" or "ZLIB". The level runs from 0 to 9."""

    compression_type: str | None = None
    _: KW_ONLY
    compression_level: int | None = None

    def __post_init__(self) -> None:
        streams.compression_of(self.compression_type)
        level = self.compression_level
        if level is not None and not (isinstance(level, int) and -1 <= level <= 9):
            raise Error(f"compression_level must be from 0 to 9, but is {level!r:.80}")


class TFRecordWriter:
    """Writes a file that appears, complete, on `close()` or at the end of a `with` block that raised nothing.

    `options` is a `TFRecordOptions`, or just its compression type. Threads may share a writer.
    """

    def __init__(self, path: paths.Path, options: TFRecordOptions | str | None = None) -> None:
        options = options if isinstance(options, TFRecordOptions) else TFRecordOptions(options)
        compression, level = streams.compression_of(options.compression_type), options.compression_level
        self._path = paths.as_path(path)
        self._deflater = None
        if compression:
            self._deflater = zlib.compressobj(-1 if level is None else level, wbits=streams.WINDOW_BITS[compression])
        self._lock = threading.Lock()
        self._failure = ""
        self._stack = contextlib.ExitStack()
        self._file = self._stack.enter_context(paths.replacing(self._path))
        self._abandon = weakref.finalize(self, _abandon, self._stack, self._path)
        _writers.add(self)

    def write(self, record: bytes | str) -> None:
        frame = _native.frame_of(record if type(record) is bytes else self._bytes_of(record))
        if self._deflater and len(frame) - readers.FRAME_BYTES > readers.MAX_RECORD_BYTES:
            rule = f"a compressed record may have at most {readers.MAX_RECORD_BYTES} bytes"
            raise self._error(f"{rule}, but this has {len(frame) - readers.FRAME_BYTES}", Code.RESOURCE_EXHAUSTED)
        with self._lock:
            self._require_open()
            try:
                self._file.write(self._deflater.compress(frame) if self._deflater else frame)
            except BaseException as error:
                self._fail(error)

    def flush(self) -> None:
        """Empties the buffer. The file still appears only when it is closed."""
        with self._lock:
            self._require_open()
            try:
                self._file.flush()
            except BaseException as error:
                self._fail(error)

    def close(self) -> None:
        with self._lock:
            if self._abandon.alive or self._failure:
                self._require_open()
                try:
                    self._file.write(self._deflater.flush() if self._deflater else b"")
                    self._abandon.detach()
                    self._stack.close()
                except BaseException as error:
                    self._fail(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
            return
        with self._lock:
            self._abandon.detach()
            _discard(self._stack)

    def _bytes_of(self, record: object) -> bytes:
        if isinstance(record, bytes | bytearray | memoryview):
            return bytes(record)
        if isinstance(record, str | Tensor | np.ndarray):
            array = to_array(record, dtypes.STRING, "a record")
            if not array.ndim:
                return bytes(array.item())
        raise self._error(f"a record must be one string of bytes, but is a {type(record).__name__}")

    def _error(self, problem: str, code: Code = Code.INVALID_ARGUMENT) -> Error:
        return Error(f"cannot write '{self._path}': {problem}", code)

    def _require_open(self) -> None:
        if not self._abandon.alive:
            raise self._error(self._failure or "the writer is closed", Code.FAILED_PRECONDITION)

    def _fail(self, error: BaseException) -> NoReturn:
        """Part of a record may have been written, so the file must never appear."""
        self._failure = "an earlier write failed"
        self._abandon.detach()
        _discard(self._stack)
        raise from_os_error(error, f"write '{self._path}'") if isinstance(error, OSError) else error

    def _disown(self) -> None:
        """In a forked child, which would otherwise write its copy of the buffer into its parent's file."""
        self._lock = threading.Lock()
        if self._abandon.detach():
            self._failure = "a writer cannot be used in a forked child"
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._file.fileno(), inheritable=False)


def _disown_writers() -> None:
    for writer in _writers:
        writer._disown()


_writers = weakref.WeakSet[TFRecordWriter]()
os.register_at_fork(after_in_child=_disown_writers)


def _discard(stack: contextlib.ExitStack) -> None:
    with contextlib.suppress(Error, OSError), stack:
        raise Error("discarded")


def _abandon(stack: contextlib.ExitStack, path: str) -> None:
    _discard(stack)
    warnings.warn(f"'{path}' was not written, because its TFRecordWriter was never closed", RuntimeWarning, 1)
