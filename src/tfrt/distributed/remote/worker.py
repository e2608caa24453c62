"""`tfrt worker`: a task that serves until it is told to stop."""

from __future__ import annotations

import signal
import threading

from tfrt.corert.handlers import CpuOpHandler, OpHandler, handler_key
from tfrt.distributed.credentials import Credentials
from tfrt.distributed.remote.server import TaskServer
from tfrt.host.context import default_host


def serve(address: str, idle_seconds: float) -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    default_host().shared.setdefault(handler_key(b"cpu"), CpuOpHandler(OpHandler()))
    server = TaskServer(address, Credentials.from_environment(), idle_seconds)
    try:
        print(f"listening on {server.address}", flush=True)
        stop.wait()
    finally:
        server.close()
