"""Local paths and URLs alike: opening, replacing and listing files. URLs go through fsspec."""

from __future__ import annotations

import contextlib
import glob as local_glob
import os
import posixpath
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from tfrt import files
from tfrt.errors import Code, Error, from_os_error

Path = str | bytes | os.PathLike[str]

_URL = re.compile(r"(\w[\w+.-]*::)*[A-Za-z][\w+.-]+://")
_WEB = ("http://", "https://")


def as_path(path: object) -> str:
    try:
        text = os.fsdecode(path)  # type: ignore[arg-type]
    except TypeError:
        raise Error(f"a path must be text, but is a {type(path).__name__}") from None
    if "\0" in text:
        raise Error(f"a path cannot hold a zero byte, but {text!r} does")
    return text.removeprefix("file://")


@contextlib.contextmanager
def translating(action: str) -> Iterator[None]:
    """Each remote file system has exceptions of its own."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except OSError as error:
        if error.errno and not isinstance(error, ConnectionError | TimeoutError) and not error.__cause__:
            raise from_os_error(error, action) from None
        # fsspec reports a server's refusal, or its silence, as a missing file with a cause.
        status = getattr(error.__cause__, "status", None if error.__cause__ else 404)
        if isinstance(error, FileNotFoundError) and status == 404:
            raise Error(f"cannot {action}: No such file or directory", Code.NOT_FOUND) from None
        is_refused = isinstance(error, PermissionError) or status in (401, 403)
        code = Code.PERMISSION_DENIED if is_refused else Code.UNAVAILABLE
        raise Error(f"cannot {action}: {error.__cause__ or error}", code) from error
    except Exception as error:
        code = Code.UNIMPLEMENTED if isinstance(error, NotImplementedError) else Code.UNAVAILABLE
        raise Error(f"cannot {action}: {type(error).__name__}: {error}", code) from error


def _file_system(url: str) -> tuple[Any, str]:
    try:
        import fsspec
    except ImportError:
        raise Error(f"'{url}' needs fsspec: install the `remote` extra of tfrt", Code.FAILED_PRECONDITION) from None
    try:
        system, name = fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise Error(f"there is no file system for '{url}': {error}", Code.UNIMPLEMENTED) from None
    return system, name


def open_file(path: str, from_start: bool = False) -> tuple[BinaryIO, int | None]:
    """The file and its size, which a pipe lacks. One that is only read `from_start` needs no ranges of a server."""
    if not _URL.match(path):
        file = open(path, "rb")  # noqa: SIM115
        status = os.fstat(file.fileno())
        return file, status.st_size if stat.S_ISREG(status.st_mode) else None
    system, name = _file_system(path)
    size = system.size(name)
    if from_start and path.startswith(_WEB):
        return system.open(name, "rb", block_size=0), size
    return system.open(name, "rb"), size


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A file that appears only once it is complete. A remote one is collected on the local disk first."""
    if not _URL.match(path):
        with files.writing(path) as file:
            yield file
        return
    if path.startswith(_WEB):
        raise Error(f"cannot write '{path}': files on a web server can only be read", Code.UNIMPLEMENTED)
    with translating(f"write '{path}'"):
        system, name = _file_system(path)
    with tempfile.TemporaryFile() as file:
        yield file
        with translating(f"write '{path}'"):
            file.seek(0)
            _upload(file, system, name)


def _upload(file: BinaryIO, system: Any, name: str) -> None:
    partial = posixpath.join(posixpath.dirname(name), f".{os.urandom(8).hex()}.partial")
    try:
        with system.open(partial, "wb") as remote:
            shutil.copyfileobj(file, remote)
        system.mv(partial, name)
    except BaseException:
        with contextlib.suppress(Exception):
            system.rm_file(partial)
        raise


def glob(pattern: Path | Iterable[Path]) -> list[str]:
    """The sorted paths that match a pattern, or any of several. `*`, `?` and `[...]` match within a name."""
    patterns = pattern if isinstance(pattern, Iterable) and not isinstance(pattern, str | bytes) else [pattern]
    return sorted({path for one in patterns for path in _matches(as_path(one))})


def _matches(pattern: str) -> list[str]:
    with translating(f"list '{pattern}'"):
        if not _URL.match(pattern):
            return local_glob.glob(pattern) or ([pattern] if os.path.exists(pattern) else [])
        system, name = _file_system(pattern)
        return [system.unstrip_protocol(found) for found in system.glob(name)]
