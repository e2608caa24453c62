"""Tensors as text, for messages."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from tfrt import dtypes
from tfrt.corert.meta import Array, Meta
from tfrt.corert.registry import op
from tfrt.dtypes import DType
from tfrt.errors import Error
from tfrt.ops.columns import string_array

_ESCAPED = re.compile(rb"""[\x00-\x1f\x7f"'\\]""")
_LETTERS = {b"\n": b"n", b"\r": b"r", b"\t": b"t", b'"': b'"', b"'": b"'", b"\\": b"\\"}


def _element(value: Any, dtype: DType) -> bytes:
    if dtype.kind == "S":
        return b'"%b"' % _ESCAPED.sub(lambda match: b"\\" + _LETTERS.get(match[0], b"%03o" % match[0][0]), value)
    if dtype.kind != "f":
        return b"%d" % value
    few, all_digits, rounded = (15, 17, np.float64) if dtype is dtypes.FLOAT64 else (6, 9, np.float32)
    short = b"%.*g" % (few, value)
    return short if rounded(float(short)) == value else b"%.*g" % (all_digits, value)


def _summary(array: Array, ends: int, depth: int = 1) -> bytes:
    """With that many items from each end of each axis, or all if it is negative."""
    if not array.ndim:
        return _element(array.item(), dtypes.from_numpy(array.dtype))
    count = len(array)
    shown = [*range(ends), None, *range(count - ends, count)] if 0 <= 2 * ends < count else range(count)
    parts = (b"..." if index is None else _summary(array[index, ...], ends, depth + 1) for index in shown)
    gap = b"\n" * (array.ndim - 1) + b" " * depth if array.ndim > 1 else b" "
    return b"[%b]" % (gap * (count > ends == 0) + gap.join(parts))


def _format_metadata(inputs: list[Meta], *, template: bytes, placeholder: bytes, summarize: int) -> Meta:
    if not placeholder or template.count(placeholder) != len(inputs):
        raise Error(
            f"the template must have {placeholder!r:.80} for each of {len(inputs)} inputs, but is {template!r:.80}"
        )
    if any(input.dtype.kind not in "biufS" for input in inputs):
        raise Error(f"the inputs must be real numbers or strings, but are {', '.join(map(str, inputs))}")
    return Meta(dtypes.STRING, ())


@op("StringFormat", _format_metadata, own_dtype=("inputs",))
def string_format(
    inputs: list[Array], *, template: bytes = b"%s", placeholder: bytes = b"%s", summarize: int = 3
) -> Array:
    first, *rest = template.split(placeholder)
    pieces = (_summary(input, min(summarize, input.size)) + text for input, text in zip(inputs, rest, strict=True))
    return string_array([first + b"".join(pieces)], ())
