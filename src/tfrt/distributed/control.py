"""The steps of a bring-up, over gRPC. In each, all hosts send the master a value, and get what it makes of them."""

from __future__ import annotations

import concurrent.futures
import hmac
import json
import threading
import time
from collections.abc import Callable
from typing import Any

from tfrt.distributed.placement import EXITED, Placement
from tfrt.errors import Code, Error

try:
    import grpc
except ImportError:
    raise Error(
        "a pod of several hosts needs gRPC: pip install 'tfrt[distributed]'", Code.FAILED_PRECONDITION
    ) from None

_SERVICE, _METHOD, _SECRET_KEY = "tfrt.Pod", "Step", "tfrt-secret"
_POLL_SECONDS = 0.05
_REPLY_SECONDS = 2  # what the master has, past a deadline, to say who was missing
# A master that is not up yet is tried again quickly, and never through a proxy.
_CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
)


class Master:
    """Host 0. A value is anything that JSON holds."""

    def __init__(self, placement: Placement, timeout: float) -> None:
        self._placement, self._timeout, self._deadline = placement, timeout, time.monotonic() + timeout
        self._changed = threading.Condition()
        self._values: dict[int, Any] = {}  # those of the step that is under way
        self._results: list[Any] = []
        self._failure: Error | None = None
        self._threads = concurrent.futures.ThreadPoolExecutor(placement.num_hosts + 2, "tfrt control")
        handler = grpc.method_handlers_generic_handler(
            _SERVICE, {_METHOD: grpc.unary_unary_rpc_method_handler(self._serve)}
        )
        # The launcher holds the port meanwhile, with SO_REUSEPORT, which lets only its own user bind it as well.
        self._server = grpc.server(self._threads, [handler], options=[("grpc.so_reuseport", 1)])
        try:
            self._server.add_insecure_port(placement.master)
        except RuntimeError as error:
            raise Error(f"host 0 cannot listen on {placement.master}: {error}", Code.UNAVAILABLE) from None
        self._server.start()

    def step(self, value: Any, combine: Callable[[list[Any]], Any]) -> Any:
        hosts = range(self._placement.num_hosts)
        with self._changed:
            self._values[0] = value
            self._wait(lambda: len(self._values) == len(hosts), self._deadline, self._timeout)
            values = [self._values[host] for host in hosts]
        result = combine(values)
        with self._changed:
            self._values = {}
            self._results.append(result)
            self._changed.notify_all()
        return result

    def _wait(self, done: Callable[[], bool], deadline: float, timeout: float) -> None:
        while not done():
            if self._failure:
                raise Error(self._failure.message, self._failure.code)
            if exited := sorted(self._placement.times(EXITED)):
                self.fail(Error(f"host {exited[0]} exited while the pod was starting", Code.UNAVAILABLE))
            elif time.monotonic() > deadline:
                missing = sorted(set(range(1, self._placement.num_hosts)) - self._values.keys())
                attendance = f"hosts {sorted({0, *self._values})} arrived, and hosts {missing} did not"
                self.fail(Error(f"the pod did not start within {timeout:g} s: {attendance}", Code.DEADLINE_EXCEEDED))
            else:
                self._changed.wait(_POLL_SECONDS)

    def fail(self, error: Error) -> None:
        with self._changed:
            self._failure = self._failure or error
            self._changed.notify_all()

    def _serve(self, request: bytes, context: Any) -> bytes:
        secret = dict(context.invocation_metadata()).get(_SECRET_KEY, "")
        if not hmac.compare_digest(secret.encode(), self._placement.secret.encode()):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "this is another job's pod")
        message = json.loads(request)
        step, host = message.get("step"), message["host"]
        with self._changed:
            if "error" in message:
                self.fail(Error(f"host {host}: {message['error']}", Code(message["code"])))
                return b"{}"
            # A host may be starting its next pod while this server is still stopping.
            if step != len(self._results) or host in self._values:
                return json.dumps({"again": True}).encode()
            self._values[host] = message["value"]
            self._changed.notify_all()
            try:
                self._wait(lambda: len(self._results) > step, time.monotonic() + message["left"], message["timeout"])
            except Error as error:
                return json.dumps({"error": error.message, "code": error.code}).encode()
            return json.dumps({"value": self._results[step]}).encode()

    def close(self) -> None:
        self.fail(Error("host 0 has stopped starting the pod", Code.ABORTED))
        self._server.stop(grace=_REPLY_SECONDS).wait()
        self._threads.shutdown()


class Worker:
    """Any other host."""

    def __init__(self, placement: Placement, timeout: float) -> None:
        self._placement, self._timeout, self._deadline = placement, timeout, time.monotonic() + timeout
        self._channel = grpc.insecure_channel(placement.master, _CHANNEL_OPTIONS)
        self._method: Any = self._channel.unary_unary(f"/{_SERVICE}/{_METHOD}")
        self._step = 0
        self._master_knows = False

    def _send(self, message: dict[str, Any], seconds: float, wait_for_master: bool) -> Any:
        data = json.dumps(message | {"host": self._placement.host_id}).encode()
        metadata = [(_SECRET_KEY, self._placement.secret)]
        call = self._method.future(data, timeout=seconds, metadata=metadata, wait_for_ready=wait_for_master)
        over = threading.Event()
        call.add_done_callback(lambda _: over.set())
        try:
            while not over.wait(_POLL_SECONDS):
                # The master's answer, which says more, may be on its way.
                if (exited := self._placement.times(EXITED)) and not over.wait(10 * _POLL_SECONDS):
                    raise Error(
                        f"host {min(exited, key=exited.__getitem__)} exited while the pod was starting",
                        Code.UNAVAILABLE,
                    )
            return json.loads(call.result())
        finally:
            call.cancel()

    def step(self, value: Any, combine: object) -> Any:
        self._master_knows = True
        while (left := self._deadline - time.monotonic()) > 0:
            message = {"step": self._step, "value": value, "left": left, "timeout": self._timeout}
            try:
                reply = self._send(message, left + _REPLY_SECONDS, wait_for_master=self._step == 0)
            except grpc.RpcError as error:
                code = Code[error.code().name]
                if code == Code.DEADLINE_EXCEEDED:
                    break
                if self._step or code not in (Code.UNAVAILABLE, Code.CANCELLED):
                    raise Error(f"host 0, at {self._placement.master}, failed: {error.details()}", code) from None
                reply = {}
            if "error" in reply:
                raise Error(reply["error"], Code(reply["code"]))
            if "value" in reply:
                self._step, self._master_knows = self._step + 1, False
                return reply["value"]
            time.sleep(_POLL_SECONDS)
        attendance = f"host {self._placement.host_id} arrived, and host 0, at {self._placement.master}, did not"
        raise Error(f"the pod did not start within {self._timeout:g} s: {attendance}", Code.DEADLINE_EXCEEDED)

    def fail(self, error: Error) -> None:
        if not self._master_knows:
            try:
                self._send({"error": error.message, "code": error.code}, _REPLY_SECONDS, wait_for_master=False)
            except (grpc.RpcError, Error):
                return  # it has failed by itself

    def close(self) -> None:
        self._channel.close()
