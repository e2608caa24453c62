"""Running the REST API on uvicorn."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import Iterator
from typing import Any, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tfrt.serving import limits
from tfrt.serving.catalog import Catalog
from tfrt.serving.listening import Access, Listener
from tfrt.serving.rest import METRICS_PATH, Application

_IDLE_SECONDS = 620  # longer than load balancers keep a connection, so that it is they who close it


class _JoiningTransport:
    """uvicorn writes a reply's head and body apart, and a second packet costs a tenth of a small request."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""

    def write(self, data: bytes) -> None:
        head, self._head = self._head, b""
        if head:
            self._transport.writelines((head, data))
        elif data.startswith(b"HTTP/1.1 200 "):  # such a reply of ours always has a body
            self._head = data
        else:
            self._transport.write(data)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._transport, name)
        setattr(self, name, value)
        return value


class _Protocol(HttpToolsProtocol):
    """httptools alone would gather headers without end."""

    _bytes_without_progress = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _JoiningTransport(transport)))

    def data_received(self, data: bytes) -> None:
        self._bytes_without_progress += len(data)
        super().data_received(data)
        if self._bytes_without_progress > limits.MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"the request's headers are over the limit of {limits.MAX_HEADER_BYTES:,} bytes")

    def on_body(self, body: bytes) -> None:
        self._bytes_without_progress = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._bytes_without_progress = 0
        super().on_message_complete()


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the command's


async def serve_application(application: Any, access: Access, port: int) -> Listener:
    config = uvicorn.Config(
        application,
        interface="asgi3",
        http=_Protocol,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
    )
    config.load()
    config.ssl = access.tls_context()
    try:
        family = socket.AF_INET6 if ":" in access.host else socket.AF_INET
        listening = socket.create_server((access.host, port), family=family, backlog=config.backlog)
    except OSError as error:
        raise access.cannot_listen(port, error.strerror) from None
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listening]))

    async def drain(seconds: float) -> None:
        config.timeout_graceful_shutdown = seconds  # type: ignore[assignment]
        server.should_exit = True
        await serving

    return Listener(access.address(listening.getsockname()[1]), drain)


async def start_rest(
    catalog: Catalog, access: Access, port: int, timeout: float = 30.0, metrics_path: str = METRICS_PATH
) -> Listener:
    """Port 0 takes a free one. `timeout` is the seconds that a request may take, from its headers to its answer."""
    return await serve_application(Application(catalog, access, timeout, metrics_path), access, port)
