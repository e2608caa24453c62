"""Reading and writing whole files, with errors that name them."""

from __future__ import annotations

import codecs
import contextlib
import contextvars
import errno
import os
import shutil
from collections.abc import Iterator
from typing import BinaryIO

from tfrt.errors import Code, Error, from_os_error

StrPath = str | os.PathLike[str]
Reads = list[tuple[str, bytes | None]]

_reads: contextvars.ContextVar[Reads | None] = contextvars.ContextVar("reads", default=None)


@contextlib.contextmanager
def recording_reads() -> Iterator[Reads]:
    """Lists each file that this thread opens, and again with its bytes if it is read whole."""
    reads: Reads = []
    token = _reads.set(reads)
    try:
        yield reads
    finally:
        _reads.reset(token)


def _record(path: StrPath, data: bytes | None) -> None:
    if (reads := _reads.get()) is not None:
        reads.append((os.fspath(path), data))


def path_text(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"path must be a string or a path, but is of type {type(path).__name__}")
    text = os.fsdecode(path)
    try:
        has_zero = b"\0" in os.fsencode(text)
    except UnicodeEncodeError:
        raise Error(f"the path {text!r} cannot be spelt in the file system's encoding") from None
    if has_zero:
        raise Error(f"a path cannot hold a zero byte, but {text!r} does")
    return text


def refuse_special(path: str) -> None:
    """Opening a pipe can wait for ever, and a device can have no end."""
    if os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path):
        raise Error(
            f"cannot read '{path}': it must be a regular file, but is a pipe or device", Code.FAILED_PRECONDITION
        )


@contextlib.contextmanager
def reading(path: StrPath) -> Iterator[BinaryIO]:
    path = path_text(path)
    _record(path, None)
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise from_os_error(error, f"read '{path}'") from None


def read_bytes(path: StrPath) -> bytes:
    with reading(path) as file:
        data = file.read()
    _record(path, data)
    return data


def decode_text(data: bytes) -> str:
    """Text as editors save it: UTF-8 or UTF-16, with or without a mark, and any line ending.

    Bytes that are not UTF-8 are kept, as surrogates.
    """
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    else:
        text = data.decode("utf-8-sig", "surrogateescape")
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextlib.contextmanager
def writing(path: StrPath) -> Iterator[BinaryIO]:
    """A file that replaces `path` only once it is complete, with its mode. A device or pipe is written directly."""
    path = path_text(path)
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as file:
                yield file
            return
        target = os.path.realpath(path)
        if os.path.exists(target) and not os.access(target, os.W_OK):  # renaming over it would succeed
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        with _replacing(target) as file:
            with contextlib.suppress(OSError):  # there may be no old file, or no modes
                os.fchmod(file.fileno(), os.stat(target).st_mode & 0o777)
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise from_os_error(error, f"write '{path}'") from None


def _open_unnamed(folder: str) -> BinaryIO | None:
    """One that vanishes however its process ends, if the system has such files and can name them later."""
    with contextlib.suppress(OSError, AttributeError):
        if os.path.isdir("/proc/self/fd"):
            return open(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b")
    return None


def _give_name(file: BinaryIO, path: str) -> None:
    try:
        # Only with a folder's descriptor, which an absolute path ignores, does Python follow the link.
        os.link(f"/proc/self/fd/{file.fileno()}", path, src_dir_fd=file.fileno())
    except OSError:
        with open(path, "xb") as copy:
            os.fchmod(copy.fileno(), os.fstat(file.fileno()).st_mode & 0o777)
            file.seek(0)
            shutil.copyfileobj(file, copy)
            copy.flush()
            os.fsync(copy.fileno())


@contextlib.contextmanager
def _replacing(target: str) -> Iterator[BinaryIO]:
    folder, process = os.path.dirname(target), os.getpid()
    partial, unnamed = os.path.join(folder, f".{os.urandom(8).hex()}.partial"), _open_unnamed(folder)
    try:
        with unnamed or open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if unnamed:
                _give_name(file, partial)
        os.replace(partial, target)
    finally:
        if os.getpid() == process:  # a forked child ends here too
            with contextlib.suppress(FileNotFoundError):
                os.unlink(partial)
