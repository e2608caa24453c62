"""Tracing: nested, named scopes on each thread, at three levels of detail, and the sinks that show them."""

from __future__ import annotations

import collections
import contextlib
import enum
import sys
from collections.abc import Iterator
from typing import NamedTuple

from tfrt import _native


class Level(enum.IntEnum):
    NONE = 0
    DEFAULT = 1  # functions and ops
    VERBOSE = 2  # and the stages of each op
    DEBUG = 3  # and every kernel


class Event(NamedTuple):
    begins: bool  # otherwise it ends the thread's innermost scope
    name: str
    thread: int
    nanoseconds: int


_UNTRACED = contextlib.nullcontext()


@contextlib.contextmanager
def _recorded(name: str) -> Iterator[None]:
    _native.record_trace(True, name.encode(errors="replace"))
    try:
        yield
    finally:
        _native.record_trace(False, b"")


def scope(level: Level, name: str) -> contextlib.AbstractContextManager[None]:
    return _recorded(name) if level <= _native.trace_level() else _UNTRACED


class Sink:
    """Pairs each beginning with its end."""

    def __init__(self) -> None:
        self._open: dict[int, list[Event]] = collections.defaultdict(list)

    def drain(self) -> None:
        events, dropped = _native.take_trace()
        for begins, name, thread, nanoseconds in events:
            self.event(Event(begins, name.decode(errors="replace"), thread, nanoseconds))
        if dropped:
            print(f"warning: the trace had no room for {dropped} scopes", file=sys.stderr)

    def event(self, event: Event) -> None:
        if event.begins:
            self._open[event.thread].append(event)
        elif self._open[event.thread]:
            start = self._open[event.thread].pop()
            self.span(start, event.nanoseconds - start.nanoseconds)

    def span(self, start: Event, nanoseconds: int) -> None:
        raise NotImplementedError

    def close(self) -> None:
        self.drain()


class DebugSink(Sink):
    def event(self, event: Event) -> None:
        print(f"Scope:{event.name}" if event.begins else "End Scope")


class SimpleSink(Sink):
    """The count and total time of each name, on standard error."""

    def __init__(self) -> None:
        super().__init__()
        self._counts = collections.Counter[str]()
        self._times = collections.Counter[str]()

    def span(self, start: Event, nanoseconds: int) -> None:
        self._counts[start.name] += 1
        self._times[start.name] += nanoseconds

    def close(self) -> None:
        super().close()
        sys.stdout.flush()
        for name, nanoseconds in self._times.most_common():
            print(f"{nanoseconds / 1e6:12.3f} ms {self._counts[name]:9} x  {name}", file=sys.stderr)


class ChromeSink(Sink):
    """One line of JSON, last on standard output, in the format that Perfetto and chrome://tracing open."""

    def __init__(self) -> None:
        super().__init__()
        self._spans: list[dict[str, object]] = []

    def span(self, start: Event, nanoseconds: int) -> None:
        times = {"ts": start.nanoseconds / 1e3, "dur": nanoseconds / 1e3}
        self._spans.append({"ph": "X", "name": start.name, "pid": 0, "tid": start.thread, **times})

    def close(self) -> None:
        import json

        super().close()
        print(json.dumps({"traceEvents": self._spans}))


SINKS: dict[str, type[Sink]] = {"simple": SimpleSink, "debug": DebugSink, "chrome": ChromeSink}


@contextlib.contextmanager
def tracing(sink: Sink, level: Level) -> Iterator[None]:
    before = _native.trace_level()
    _native.set_trace_level(level)
    try:
        yield
    finally:
        _native.set_trace_level(before)
    sink.close()
