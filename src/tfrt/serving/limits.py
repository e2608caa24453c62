"""How large a request may be. docs/serving-api.md states these."""

from __future__ import annotations

from tfrt.errors import Code, Error

MAX_HEADER_BYTES = 1 << 20
MAX_BODY_BYTES = 64 << 20
MAX_TENSOR_BYTES = 256 << 20  # of all of a request's inputs, which can be far more than its own size
MAX_NESTING = 32
MAX_JSON_CONTAINERS = 1 << 22  # an empty list is two bytes of JSON, and thirty times that in memory
MAX_STRINGS = 1 << 21  # in one input; each costs the loop some time, however short it is
MAX_EXAMPLES = 1 << 20
MAX_TASKS = 64


class TooLarge(Error):
    """Unlike overload, which has the same code, this is not worth a retry."""

    def __init__(self, what: str, limit: int, unit: str = "bytes") -> None:
        super().__init__(f"{what} would be over the limit of {limit:,} {unit}", Code.RESOURCE_EXHAUSTED)
