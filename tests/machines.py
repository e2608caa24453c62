"""Machines made of namespaces, with one cable between the two and nothing else in common but files.

`python tests/machines.py COMMAND...` runs a command on the first, with mpiexec set up to reach both.
"""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ADDRESSES = ("10.77.0.1", "10.77.0.2")
# Stands in for ssh. Each machine has its own name, processes, shared memory and half of the CPUs.
_SHELL = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
machine=${{1##*.}}; shift
[ $machine = 1 ] && cpus={cpus[0]} || cpus={cpus[1]}
exec taskset -c $cpus ip netns exec {prefix}-$machine unshare --ipc --uts --pid --mount-proc --fork --kill-child \\
  sh -c "hostname machine$machine; mount -t tmpfs none /dev/shm; $*"
"""


class Unavailable(Exception):
    pass


def _ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


class Machines(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        prefix = f"tfrt-{secrets.token_hex(4)}"
        self._names = [f"{prefix}-{number}" for number in (1, 2)]
        try:
            for name in self._names:
                _ip("netns", "add", name)
                self.callback(self._remove, name)
            _ip("-n", self._names[0], "link", "add", "eth0", "type", "veth", "peer", "eth0", "netns", self._names[1])
            for name, address in zip(self._names, ADDRESSES, strict=True):
                _ip("-n", name, "address", "add", f"{address}/24", "dev", "eth0")
                for device in ("lo", "eth0"):
                    _ip("-n", name, "link", "set", device, "up")
            # The kernel may take a second to see the cable, and until then MPI passes over the interface.
            for _ in range(250):
                if all("state UP" in _ip("-n", name, "link", "show", "eth0") for name in self._names):
                    break
                time.sleep(0.02)
        except (OSError, subprocess.CalledProcessError) as error:
            self.close()
            raise Unavailable(f"cannot make network namespaces: {getattr(error, 'stderr', error)}") from None
        shell = Path(self.enter_context(tempfile.TemporaryDirectory())) / "shell"
        cpus = list(map(str, sorted(os.sched_getaffinity(0))))
        halves = [",".join(half or cpus) for half in (cpus[: len(cpus) // 2], cpus[len(cpus) // 2 :])]
        shell.write_text(_SHELL.format(prefix=prefix, cpus=halves))
        shell.chmod(0o755)
        self._settings = {"HYDRA_LAUNCHER": "ssh", "HYDRA_LAUNCHER_EXEC": shell, "HYDRA_IFACE": "eth0"}
        self._settings["UCX_TLS"] = "self,sm,tcp"

    def _remove(self, name):
        for process in _ip("netns", "pids", name).split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(process), signal.SIGKILL)
        _ip("netns", "delete", name)

    def command(self, *words):
        """To run on the first machine."""
        settings = [f"{name}={value}" for name, value in self._settings.items()]
        return ["ip", "netns", "exec", self._names[0], "env", *settings, *map(str, words)]

    def processes(self):
        return [process for name in self._names for process in _ip("netns", "pids", name).split()]

    def cut(self):
        """Packets vanish from now on, and neither side is told."""
        for name, other in zip(self._names, reversed(ADDRESSES), strict=True):
            _ip("-n", name, "neighbour", "replace", other, "lladdr", "02:00:00:00:00:00", "dev", "eth0")


if __name__ == "__main__":
    try:
        with Machines() as machines:
            sys.exit(subprocess.call(machines.command(*sys.argv[1:])))
    except Unavailable as reason:
        print(f"skipped: {reason}")
