"""TensorFlow Serving's gRPC services, and gRPC's health service."""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from tfrt import files
from tfrt.errors import Code, Error
from tfrt.serving import limits, messages, predictions
from tfrt.serving.catalog import Catalog
from tfrt.serving.conversions import as_error, convert, message_of
from tfrt.serving.listening import REFUSAL, Access, Listener

_PREDICTION, _MODEL = "tensorflow.serving.PredictionService", "tensorflow.serving.ModelService"
# Its name in the metrics, its request, and what answers it, unless that is the catalog.
_METHODS: dict[str, tuple[str, str, Callable[..., Awaitable[Any]] | None]] = {
    f"/{_PREDICTION}/Predict": ("predict", "PredictRequest", predictions.predict),
    f"/{_PREDICTION}/Classify": ("classify", "ExampleRequest", predictions.classify),
    f"/{_PREDICTION}/Regress": ("regress", "ExampleRequest", predictions.regress),
    f"/{_PREDICTION}/MultiInference": ("multi_inference", "MultiInferenceRequest", predictions.multi_inference),
    f"/{_PREDICTION}/GetModelMetadata": ("metadata", "GetModelMetadataRequest", predictions.metadata),
    f"/{_MODEL}/GetModelStatus": ("status", "GetModelStatusRequest", None),
}
_MOST_CALLS = 4096
_HEALTH_SECONDS = 0.25


def _wanted(request: Any) -> tuple[str, int | None, str | None]:
    if hasattr(request, "tasks"):
        request = request.tasks[0] if request.tasks else messages.new("InferenceTask")
    spec = request.model_spec
    return spec.name, spec.version.value if spec.HasField("version") else None, spec.version_label or None


class _Services(grpc.GenericRpcHandler):
    def __init__(self, catalog: Catalog, access: Access) -> None:
        self._catalog = catalog
        self._access = access
        self._handlers: dict[str, Any] = {
            path: grpc.unary_unary_rpc_method_handler(functools.partial(self._call, path)) for path in _METHODS
        }

    def service(self, details: Any) -> Any:
        if (handler := self._handlers.get(details.method)) and self._access.token is not None:
            given = dict(details.invocation_metadata or ()).get("authorization", "")
            if not self._access.admits(given.encode(errors="replace")):
                return grpc.stream_unary_rpc_method_handler(_refuse)  # as a stream, whose message is never read
        return handler

    async def _call(self, path: str, data: bytes, context: Any) -> bytes:
        method, message_name, answer = _METHODS[path]
        start, name, code = time.monotonic(), "", Code.CANCELLED
        deadline = None if (seconds := context.time_remaining()) is None else start + seconds
        try:
            request = await convert(len(data), messages.parse, message_name, data)
            name, version, label = _wanted(request)
            if not name:
                raise Error("the request's model_spec must name a model")
            if answer:
                with self._catalog.find(name, version, label) as servable:
                    response = await answer(servable, request, len(data), deadline)
            else:
                response = messages.new("GetModelStatusResponse")
                for found in self._catalog.statuses(name, version, label):
                    status = {"error_code": found.code, "error_message": message_of(found.message)}
                    response.model_version_status.add(version=found.version, state=found.state, status=status)
            reply: bytes = response.SerializeToString()
            code = Code.OK
        except Exception as exception:
            error = as_error(exception)
            reply, code = b"", error.code
            context.set_code(grpc.StatusCode[code.name])
            context.set_details(message_of(error))
        finally:
            self._catalog.count_request(name, "grpc", method, code, time.monotonic() - start)
        return reply


async def _refuse(_: object, context: Any) -> None:
    await context.abort(grpc.StatusCode.UNAUTHENTICATED, REFUSAL)


class _Health(health.aio.HealthServicer):  # type: ignore[misc]
    def __init__(self, catalog: Catalog) -> None:
        super().__init__()
        self._catalog = catalog
        self._was_ready: bool | None = None

    async def _update(self) -> None:
        if (is_ready := self._catalog.is_ready) != self._was_ready:
            self._was_ready, statuses = is_ready, health_pb2.HealthCheckResponse
            for service in ("", _PREDICTION, _MODEL):
                await self.set(service, statuses.SERVING if is_ready else statuses.NOT_SERVING)

    async def follow(self) -> None:
        while True:
            await self._update()
            await asyncio.sleep(_HEALTH_SECONDS)

    async def Check(self, request: Any, context: Any) -> Any:
        await self._update()
        return await super().Check(request, context)


async def start_grpc(catalog: Catalog, access: Access, port: int) -> Listener:
    """Port 0 takes a free one."""
    options = [("grpc.max_receive_message_length", limits.MAX_BODY_BYTES), ("grpc.so_reuseport", 0)]
    server = grpc.aio.server(
        handlers=[_Services(catalog, access)], options=options, maximum_concurrent_rpcs=_MOST_CALLS
    )
    health_pb2_grpc.add_HealthServicer_to_server(servicer := _Health(catalog), server)
    try:
        if access.tls_context() and access.certificate:  # which says what is wrong with the files, as gRPC does not
            pair = files.read_bytes(access.key or access.certificate), files.read_bytes(access.certificate)
            port = server.add_secure_port(access.address(port), grpc.ssl_server_credentials([pair]))
        else:
            port = server.add_insecure_port(access.address(port))
    except RuntimeError:
        raise access.cannot_listen(port, "the port is taken, or the address is not this machine's") from None
    following = asyncio.create_task(servicer.follow())
    await server.start()

    async def drain(seconds: float) -> None:
        following.cancel()
        await servicer.enter_graceful_shutdown()
        await server.stop(seconds)

    return Listener(access.address(port), drain)
