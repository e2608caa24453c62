"""The resources that bring-up keeps for the compilation cache and the embedding engine."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfrt.distributed.system import TpuSystem


def configure_master(system: TpuSystem, epoch: str, whole_mesh: bool) -> str | None:
    """The address of the cache's server, or None if no host needs one."""
    return None


def initialize_host(system: TpuSystem, epoch: str, cache_address: str | None, whole_mesh: bool) -> None:
    """Call it once the op's inputs have been checked."""


def shut_down(system: TpuSystem) -> None:
    """Every host deletes all that it has."""


@contextlib.contextmanager
def keeping_programs() -> Iterator[None]:
    """Around the shutdown with which a re-initialisation begins."""
    yield


def forget_in_child() -> None:
    """A forked child is no host, and must not touch its parent's connections."""
