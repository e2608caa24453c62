"""Pods: replicated programs on processes and CPU cores, with TensorFlow's TPU bring-up and collectives."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfrt.distributed.collectives import all_gather, all_reduce, broadcast
    from tfrt.distributed.device_assignment import DeviceAssignment
    from tfrt.distributed.pod import Pod, initialize, replica_id
    from tfrt.distributed.remote.cluster import Cluster, connect
    from tfrt.distributed.topology import Topology

__all__ = ["DeviceAssignment", "Pod", "Topology", "all_gather", "all_reduce", "broadcast", "initialize", "replica_id"]
__all__ += ["Cluster", "connect"]

# The op registry imports this package for its ops, which should not cost the rest of it.
_HOMES = {
    "DeviceAssignment": "device_assignment",
    "Topology": "topology",
    **dict.fromkeys(("Cluster", "connect"), "remote.cluster"),
    **dict.fromkeys(("Pod", "initialize", "replica_id"), "pod"),
    **dict.fromkeys(("all_gather", "all_reduce", "broadcast"), "collectives"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'tfrt.distributed' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"tfrt.distributed.{_HOMES[name]}"), name)
        return value
