"""One thread that calls functions when their time comes. It lives only while something is waiting."""

from __future__ import annotations

import atexit
import heapq
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(order=True, slots=True)
class Alarm:
    time: float
    action: Callable[[], object] | None = field(compare=False)


class _Clock:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._alarms: list[Alarm] = []
        self._live = 0
        self._thread: threading.Thread | None = None

    def set(self, seconds: float, action: Callable[[], object]) -> Alarm:
        alarm = Alarm(time.monotonic() + seconds, action)
        with self._changed:
            heapq.heappush(self._alarms, alarm)
            self._live += 1
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="tfrt deadlines", daemon=True)
                self._thread.start()
            elif self._alarms[0] is alarm:
                self._changed.notify()
        return alarm

    def clear(self, alarm: Alarm) -> None:
        with self._changed:
            self._live -= alarm.action is not None
            alarm.action = None
            if len(self._alarms) > 2 * self._live + 64:
                self._alarms = sorted(kept for kept in self._alarms if kept.action)

    def _next_action(self) -> Callable[[], object] | None:
        with self._changed:
            while self._live:
                first = self._alarms[0]
                if first.action and (left := first.time - time.monotonic()) > 0:
                    self._changed.wait(min(left, 1))
                elif action := heapq.heappop(self._alarms).action:
                    self.clear(first)
                    return action
            self._thread = None
            return None

    def _run(self) -> None:
        while action := self._next_action():
            action()

    def stop(self) -> None:
        with self._changed:
            for alarm in self._alarms:
                alarm.action = None
            self._live, thread = 0, self._thread
            self._changed.notify()
        if thread:
            thread.join()


clock = _Clock()
atexit.register(clock.stop)
os.register_at_fork(after_in_child=lambda: _Clock.__init__(clock))
