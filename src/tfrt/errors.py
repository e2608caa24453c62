"""The one family of exceptions that tfrt raises."""

from __future__ import annotations

import enum
import types
from collections.abc import Iterator


class Code(enum.IntEnum):
    """What kind of failure an error is, with gRPC's names and numbers."""

    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class Error(Exception):
    """The root of every error.

    `message` says what is wrong, `code` what kind of failure it is, and `location`, unless None, where: a place in a
    file or a node of a model.
    """

    def __init__(self, message: str, code: Code = Code.INVALID_ARGUMENT, location: object = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.location = location
        self._origin: object = None

    def __str__(self) -> str:
        return self.message if self.location is None else f"{self.location}: {self.message}"

    def __reduce__(self) -> tuple[type[Error], tuple[str, Code, str | None]]:
        # Worker processes send exceptions to their parent; the runtime's objects cannot go with them.
        return Error, (self.message, self.code, None if self.location is None else str(self.location))


def from_os_error(error: OSError, action: str) -> Error:
    codes = {FileNotFoundError: Code.NOT_FOUND, PermissionError: Code.PERMISSION_DENIED}
    return Error(f"cannot {action}: {error.strerror or error}", codes.get(type(error), Code.FAILED_PRECONDITION))


def from_memory_error(error: MemoryError) -> Error:
    return Error(f"the inputs or outputs do not fit in memory: {error}", Code.RESOURCE_EXHAUSTED)


def _placeholder() -> Iterator[None]:
    yield


def detach_frames(first: BaseException | None) -> None:
    """Leaves the same text in each traceback, but no variables and no callers.

    Those could hold the error value itself, and the collector cannot see a cycle that runs through the runtime.
    """
    pending, seen = [first], set()
    while pending:
        if not isinstance(exception := pending.pop(), Exception) or id(exception) in seen:
            continue
        seen.add(id(exception))
        pending += [exception.__cause__, exception.__context__]
        pending += exception.exceptions if isinstance(exception, ExceptionGroup) else ()
        entries, entry = [], exception.__traceback__
        while entry:
            entries.append(entry)
            entry = entry.tb_next
        for old in reversed(entries):
            code, line = old.tb_frame.f_code, old.tb_lineno or 1
            hollow = _placeholder.__code__.replace(
                co_filename=code.co_filename, co_name=code.co_name, co_firstlineno=line
            )
            entry = types.TracebackType(entry, types.FunctionType(hollow, {})().gi_frame, -1, line)
        exception.__traceback__ = entry


def for_runtime(exception: BaseException) -> tuple[int, bytes, BaseException | None]:
    """The code, message and cause with which the native runtime carries an exception as a value."""
    detach_frames(exception.__cause__ if isinstance(exception, Error) else exception)
    if isinstance(exception, Error):
        return int(exception.code), exception.message.encode(errors="backslashreplace"), exception.__cause__
    code = Code.RESOURCE_EXHAUSTED if isinstance(exception, MemoryError) else Code.UNKNOWN
    return int(code), f"{type(exception).__name__}: {exception}".encode(errors="backslashreplace"), exception


def from_runtime(code: int, message: bytes, location: object, cause: BaseException | None, origin: object) -> Error:
    """The exception for an error value of the native runtime."""
    error = Error(message.decode(errors="replace"), Code(code), location)
    error.__cause__ = cause
    error._origin = origin
    return error
