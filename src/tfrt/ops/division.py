"""Quotients and remainders."""

from __future__ import annotations

import numpy as np

from tfrt.corert.meta import (
    Array,
)
from tfrt.errors import Error
from tfrt.ops.elementwise import NUMBERS, REAL, binary


def _divisor(y: Array, x: Array) -> Array:
    if y.dtype.kind in "iu" and x.size and not y.all():
        raise Error("integer division by zero")
    return y


def _floor_divide(x: Array, y: Array) -> Array:
    # NumPy's rule for floats keeps `x == q * y + r`; TensorFlow's rounds the quotient first.
    return np.floor(x / y) if x.dtype.kind == "f" else np.floor_divide(x, _divisor(y, x))


def _truncated_remainder(x: Array, y: Array) -> Array:
    return np.fmod(x, _divisor(y, x))


def _truncate_divide(x: Array, y: Array) -> Array:
    return np.trunc(x / y) if x.dtype.kind == "f" else np.floor_divide(x - _truncated_remainder(x, y), y)


binary("RealDiv", "fc", np.divide)
binary("Div", NUMBERS, lambda x, y: _truncate_divide(x, y) if x.dtype.kind in "iu" else x / y)
binary("DivNoNan", "fc", lambda x, y: np.where(y == 0, 0, x / y))
binary("Xdivy", "fc", lambda x, y: np.where(x == 0, 0, x / y))
binary("FloorDiv", REAL, _floor_divide)
binary("FloorMod", REAL, lambda x, y: np.mod(x, _divisor(y, x)))
binary("TruncateDiv", REAL, _truncate_divide)
binary("TruncateMod", REAL, _truncated_remainder)
binary("Mod", REAL, _truncated_remainder)
