"""Runs that go on while their caller does something else."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import math
import numbers
import os
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from tfrt import _native
from tfrt.errors import Code, Error
from tfrt.host.context import cpu_count, default_host
from tfrt.host.deadlines import clock

T = TypeVar("T")

# Each running call has a thread and an arena, so further ones wait their turn.
_LEAST_AT_ONCE = 16


class _TimedOut(Error, TimeoutError):
    """What code that waits for any future expects, too."""


class _Cancelled(Error, concurrent.futures.CancelledError):
    """Likewise."""


def _checked_seconds(timeout: float | None) -> float | None:
    if timeout is not None and (not isinstance(timeout, numbers.Real) or math.isnan(timeout)):
        raise Error(f"timeout must be a number of seconds or None, but is {timeout!r:.80}")
    return None if timeout is None or timeout > threading.TIMEOUT_MAX else float(timeout)


class Future(concurrent.futures.Future[T]):
    """The result of a run that has been submitted. It can be awaited, and cancelled even while it is running."""

    def __init__(self, request: _native.Request | None) -> None:
        super().__init__()
        self._request = request
        self._has_started = False
        self._process = os.getpid()
        self._is_decided = threading.Lock()  # taken for good by the first of the run, its deadline and `cancel`

    def _require_own(self) -> None:
        if self._process != os.getpid():
            raise Error("a future cannot be used in a forked child; submit the run again", Code.FAILED_PRECONDITION)

    def _decide(self, outcome: T | BaseException) -> None:
        if self._is_decided.acquire(blocking=False):
            self.set_exception(outcome) if isinstance(outcome, BaseException) else self.set_result(outcome)

    def cancel(self) -> bool:
        """Wakes all that wait and stops the run at its next op. False if it was over already."""
        self._require_own()
        if not self._is_decided.acquire(blocking=False):
            return self.cancelled()
        if self._request:
            self._request.cancel()
        super().cancel()
        self.set_running_or_notify_cancel()
        return True

    def running(self) -> bool:
        return self._has_started and not self.done()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._require_own()
        try:
            return super().exception(_checked_seconds(timeout))
        except TimeoutError:
            raise _TimedOut(f"the run is not over after {timeout} s, and goes on", Code.DEADLINE_EXCEEDED) from None
        except concurrent.futures.CancelledError:
            raise _Cancelled("the run was cancelled", Code.CANCELLED) from None

    def result(self, timeout: float | None = None) -> T:
        """Waits for at most `timeout` seconds. Running out of them does not stop the run."""
        self.exception(timeout)
        return super().result()

    def add_done_callback(self, fn: Callable[[concurrent.futures.Future[T]], object]) -> None:
        self._require_own()
        super().add_done_callback(fn)

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        loop, over = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # the loop may have closed
                loop.call_soon_threadsafe(over.set)

        self.add_done_callback(wake)
        try:
            yield from over.wait().__await__()
        except asyncio.CancelledError:
            self.cancel()
            raise
        return self.result()


class Submitter:
    """Starts runs on the blocking pool, in order, a bounded number at a time."""

    def __init__(self, at_once: int = 0) -> None:
        self._at_once = at_once or max(_LEAST_AT_ONCE, cpu_count())
        self._process = os.getpid()
        self._lock = threading.Condition()
        self._workers: set[int] = set()
        self._waiting = collections.deque[tuple[Future[Any], Callable[[], Any]]]()
        self._running = 0

    def submit(self, run: Callable[[], T], request: _native.Request | None, timeout: float | None) -> Future[T]:
        """Cancelling the future cancels `request`. Without one, the run takes place all the same."""
        if self._process != os.getpid():
            Submitter.__init__(self, self._at_once)
        future = Future[T](request)
        if (seconds := _checked_seconds(timeout)) is not None:
            late = _TimedOut(f"the run did not end within its deadline of {timeout} s", Code.DEADLINE_EXCEEDED)

            def expire() -> None:
                if request:
                    request.cancel(late)
                # Its callbacks may block, and the clock must not.
                default_host().enqueue(lambda: future._decide(late), at_once=True)

            if seconds > 0:
                alarm = clock.set(seconds, expire)
                future.add_done_callback(lambda _: clock.clear(alarm))
            else:
                future._decide(late)
                expire()
        with self._lock:
            self._waiting.append((future, run))
            if self._running >= self._at_once:
                return future
            self._running += 1
        default_host().enqueue(self._work)
        return future

    def wait_until_idle(self) -> None:
        """One of its own runs does not wait for itself."""
        with self._lock:
            self._lock.wait_for(lambda: not self._running or threading.get_ident() in self._workers)

    def _work(self) -> None:
        self._workers.add(threading.get_ident())
        while True:
            with self._lock:
                if not self._waiting:
                    self._running -= 1
                    self._workers.remove(threading.get_ident())
                    self._lock.notify_all()
                    return
                future, run = self._waiting.popleft()
            try:
                if not (future.done() and future._request):
                    future._has_started = True
                    future._decide(run())
            except BaseException as error:
                future._decide(error)
