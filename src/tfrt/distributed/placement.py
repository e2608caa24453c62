"""What `tfrt launch` tells each host, through its environment and one small shared file."""

from __future__ import annotations

import dataclasses
import json
import os
import struct
import time
from dataclasses import dataclass

VARIABLE = "TFRT_POD"
MAX_REPLICAS = 1024
# A row of the roll: when the host left its pod, which it writes, and when it exited, which the launcher does.
_TIME = struct.Struct("d")
LEFT, EXITED = 0, 1


@dataclass(frozen=True, slots=True)
class Placement:
    """The default is a pod within this process."""

    host_id: int = 0
    num_hosts: int = 1
    cores_per_host: int = 1
    cpus: int = 0  # of all hosts together
    master: str = ""  # the address of host 0
    secret: str = dataclasses.field(default="", repr=False)
    roll: int = -1  # a file descriptor
    launcher: int = 0

    @classmethod
    def of_process(cls) -> Placement:
        """A host's own children inherit its environment, but are no hosts."""
        try:
            placement = cls(**json.loads(os.environ.get(VARIABLE, "{}")))
        except (ValueError, TypeError):
            return cls()
        return placement if placement.launcher == os.getppid() else cls()

    def to_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(dataclasses.asdict(self))}

    def stamp(self, event: int, happened: bool = True) -> None:
        if self.roll >= 0:
            os.pwrite(self.roll, _TIME.pack(time.monotonic() * happened), (2 * self.host_id + event) * _TIME.size)

    def times(self, event: int) -> dict[int, float]:
        """For each host to which it has happened."""
        data = os.pread(self.roll, 2 * self.num_hosts * _TIME.size, 0) if self.roll >= 0 else b""
        stamps = [stamp for (stamp,) in _TIME.iter_unpack(data)][event::2]
        return {host: stamp for host, stamp in enumerate(stamps) if stamp}
