"""Holding NumPy's BLAS, which has a pool of its own, to a run's share of the cores."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.Lock()
_shares: list[int] = []  # of the ops under way
_original: list[int] = []  # each library's setting before the first of them


def _restore_in_child() -> None:
    if _shares:
        _shares.clear()
        _apply()
    _lock.release()


os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_restore_in_child)


@functools.cache
def _libraries() -> list[Any]:
    import threadpoolctl  # type: ignore[import-untyped]

    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


def _apply() -> None:
    for library, original in zip(_libraries(), _original, strict=True):
        library.set_num_threads(min([original, *_shares]))


@contextlib.contextmanager
def limited_to(threads: int) -> Iterator[None]:
    """The setting is the whole process's, so the smallest share holds until its op ends."""
    with _lock:
        if not _shares:
            _original[:] = (library.num_threads for library in _libraries())
        _shares.append(threads)
        _apply()
    try:
        yield
    finally:
        with _lock, contextlib.suppress(ValueError):  # the op may have forked
            _shares.remove(threads)
            _apply()
