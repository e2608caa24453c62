"""Buffer planning: placing a plan's intermediate tensors in one block of memory, by their lifetimes."""

from __future__ import annotations

import bisect

ALIGNMENT = 64


class Arena:
    """Hands out offsets. Best fit keeps the arena small, and with it the part of the cache that a run turns over."""

    def __init__(self) -> None:
        self.size = 0
        self._holes: list[tuple[int, int]] = []  # (start, end), in order
        self._ends: dict[int, int] = {}

    def take(self, size: int) -> int:
        size += -size % ALIGNMENT
        fitting = [hole for hole in self._holes if hole[1] - hole[0] >= size]
        if fitting:
            start, end = hole = min(fitting, key=lambda hole: hole[1] - hole[0])
            index = self._holes.index(hole)
            self._holes[index : index + 1] = [(start + size, end)] if start + size < end else []
        else:
            start = self._holes.pop()[0] if self._holes and self._holes[-1][1] == self.size else self.size
            self.size = start + size
        self._ends[start] = start + size
        return start

    def release(self, start: int) -> None:
        holes, end = self._holes, self._ends.pop(start)
        index = bisect.bisect(holes, (start, end))
        if index < len(holes) and holes[index][0] == end:
            end = holes.pop(index)[1]
        if index and holes[index - 1][1] == start:
            index -= 1
            start = holes.pop(index)[0]
        holes.insert(index, (start, end))
