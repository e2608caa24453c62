"""The server's metrics. A label is a configured name or one of a fixed few, and never a client's text."""

from __future__ import annotations

import functools

import prometheus_client
from prometheus_client import Counter, Gauge, Histogram

import tfrt.metrics  # noqa: F401  (it registers the runtime's)
from tfrt.errors import Code
from tfrt.host.run_counts import BOUNDS

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
UNKNOWN_MODEL = "(unknown)"

_ROUTE = ["model", "protocol", "method"]
_requests = Counter("tfrt_serving_requests", "Requests that have been answered.", [*_ROUTE, "code"])
_latency = Histogram("tfrt_serving_request_seconds", "How long requests took.", _ROUTE, buckets=BOUNDS)
queued = Gauge("tfrt_serving_queued_requests", "Requests that are waiting or running.", ["model"])
queue_seconds = Histogram("tfrt_serving_queue_seconds", "How long runs waited for a thread.", ["model"], buckets=BOUNDS)
batch_rows = Histogram("tfrt_serving_batch_rows", "Rows in a batch.", ["model"], buckets=[2**n for n in range(13)])
split_batches = Counter("tfrt_serving_split_batches", "Batches whose requests were run again one by one.", ["model"])
loads = Counter("tfrt_serving_loads", "Attempts to load a version.", ["model", "code"])
load_seconds = Gauge("tfrt_serving_load_seconds", "How long the last version took to load and warm up.", ["model"])
version = Gauge("tfrt_serving_version", "The highest version that is available, or -1.", ["model"])


@functools.lru_cache(maxsize=4096)
def _series(model: str, protocol: str, method: str, code: Code) -> tuple[Counter, Histogram]:
    return _requests.labels(model, protocol, method, code.name), _latency.labels(model, protocol, method)


def count_request(model: str, protocol: str, method: str, code: Code, seconds: float) -> None:
    requests, latency = _series(model, protocol, method, code)
    requests.inc()
    latency.observe(seconds)


def text() -> bytes:
    return prometheus_client.generate_latest()
