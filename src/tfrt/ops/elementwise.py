"""Element-wise arithmetic, activations, comparisons and casts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from tfrt import dtypes
from tfrt.corert.meta import Array, Meta, broadcast_shapes, common_dtype, require_rank
from tfrt.corert.registry import op
from tfrt.dtypes import DType
from tfrt.errors import Code, Error

REAL, NUMBERS = "iuf", "iufc"
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def same_as_input(x: Meta, **_: object) -> Meta:
    return Meta(x.dtype, x.shape)


def _broadcast(x: Meta, y: Meta) -> Meta:
    return Meta(common_dtype(x, y), broadcast_shapes(x.shape, y.shape))


def _comparison(x: Meta, y: Meta) -> Meta:
    return Meta(dtypes.BOOL, _broadcast(x, y).shape)


def _unary(name: str, kinds: str, function: Callable[[Array], Array]) -> None:
    @op(name, same_as_input, kinds=kinds, widens=True)
    def compute(x: Array) -> Array:
        return function(x)


def _activation(name: str, kinds: str, function: Callable[[Array], Array]) -> None:
    @op(name, same_as_input, kinds=kinds, widens=True)
    def compute(features: Array) -> Array:
        return function(features)


def _binary(
    name: str, kinds: str, function: Callable[[Array, Array], Array], metadata: Callable[..., Meta] = _broadcast
) -> None:
    @op(name, metadata, kinds=kinds, widens=True)
    def compute(x: Array, y: Array) -> Array:
        return function(x, y)


def _sigmoid(x: Array) -> Array:
    return np.reciprocal(1 + np.exp(-x))


def _divisor(y: Array, x: Array) -> Array:
    if y.dtype.kind in "iu" and x.size and not y.all():
        raise Error("integer division by zero")
    return y


def _floor_divide(x: Array, y: Array) -> Array:
    # NumPy's rule for floats keeps `x == q * y + r`; TensorFlow's rounds the quotient first.
    return np.floor(x / y) if x.dtype.kind == "f" else np.floor_divide(x, _divisor(y, x))


def _power(x: Array, y: Array) -> Array:
    if y.dtype.kind == "i" and x.size and (y < 0).any():
        raise Error("integers to negative integer powers are not allowed")
    return np.power(x, y)


def _squared_difference(x: Array, y: Array) -> Array:
    difference = x - y
    return np.multiply(difference, np.conj(difference))


_unary("Neg", "ifc", np.negative)
_unary("Abs", "if", np.abs)
_unary("Sign", "ifc", np.sign)
_unary("Square", NUMBERS, np.square)
_unary("Sqrt", "fc", np.sqrt)
_unary("Rsqrt", "fc", lambda x: 1 / np.sqrt(x))
_unary("Reciprocal", "fc", np.reciprocal)
_unary("Exp", "fc", np.exp)
_unary("Expm1", "fc", np.expm1)
_unary("Log", "fc", np.log)
_unary("Log1p", "fc", np.log1p)
_unary("Sin", "fc", np.sin)
_unary("Cos", "fc", np.cos)
_unary("Tanh", "fc", np.tanh)
_unary("Sigmoid", "fc", _sigmoid)
_unary("Erf", "f", np.vectorize(math.erf, otypes=[float]))
_unary("Erfc", "f", np.vectorize(math.erfc, otypes=[float]))
_unary("Floor", "f", np.floor)
_unary("Ceil", "f", np.ceil)
_unary("Round", "if", np.round)
_unary("LogicalNot", "b", np.logical_not)

_activation("Relu", REAL, lambda x: np.maximum(x, 0))
_activation("Relu6", REAL, lambda x: np.clip(x, 0, 6))
_activation("Elu", "f", lambda x: np.where(x < 0, np.expm1(x), x))
_activation("Selu", "f", lambda x: SELU_SCALE * np.where(x < 0, SELU_ALPHA * np.expm1(x), x))
_activation("Softplus", "f", lambda x: np.logaddexp(x, 0))
_activation("Softsign", "f", lambda x: x / (1 + np.abs(x)))
_activation("_Swish", "f", lambda x: x * _sigmoid(x))

_binary("Add", NUMBERS + "S", np.add)
_binary("AddV2", NUMBERS, np.add)
_binary("Sub", NUMBERS, np.subtract)
_binary("Mul", NUMBERS, np.multiply)
_binary("RealDiv", "fc", np.divide)
_binary("DivNoNan", "fc", lambda x, y: np.where(y == 0, 0, x / y))
_binary("FloorDiv", REAL, _floor_divide)
_binary("FloorMod", REAL, lambda x, y: np.mod(x, _divisor(y, x)))
_binary("Pow", "ifc", _power)
_binary("Maximum", REAL, np.maximum)
_binary("Minimum", REAL, np.minimum)
_binary("SquaredDifference", "ifc", _squared_difference)
_binary("LogicalAnd", "b", np.logical_and)
_binary("LogicalOr", "b", np.logical_or)
_binary("Less", REAL, np.less, _comparison)
_binary("LessEqual", REAL, np.less_equal, _comparison)
_binary("Greater", REAL, np.greater, _comparison)
_binary("GreaterEqual", REAL, np.greater_equal, _comparison)


@op("LeakyRelu", same_as_input, kinds="f", widens=True)
def leaky_relu(features: Array, *, alpha: float = 0.2) -> Array:
    return np.where(features > 0, features, features * float(np.float32(alpha)))


def _equality(x: Meta, y: Meta, *, incompatible_shape_error: bool) -> Meta:
    common_dtype(x, y)
    if incompatible_shape_error or _compatible(x.shape, y.shape):
        return _comparison(x, y)
    return Meta(dtypes.BOOL, ())


def _compatible(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    return all(m == n or 1 in (m, n) for m, n in zip(a[::-1], b[::-1], strict=False))


@op("Equal", _equality, kinds=NUMBERS + "bS", widens=True)
def equal(x: Array, y: Array, *, incompatible_shape_error: bool = True) -> Array:
    return np.asarray(_compatible(x.shape, y.shape) and x == y)


@op("NotEqual", _equality, kinds=NUMBERS + "bS", widens=True)
def not_equal(x: Array, y: Array, *, incompatible_shape_error: bool = True) -> Array:
    return ~equal(x, y)


def _select_metadata(condition: Meta, t: Meta, e: Meta) -> Meta:
    return Meta(common_dtype(t, e), broadcast_shapes(condition.shape, t.shape, e.shape))


@op("SelectV2", _select_metadata, kinds="b", own_dtype=("condition",))
def select(condition: Array, t: Array, e: Array) -> Array:
    return np.where(condition, t, e)


def _add_n_metadata(inputs: list[Meta]) -> Meta:
    if len({tensor.shape for tensor in inputs}) != 1:
        raise Error(f"there must be inputs, all of one shape, but they are ({', '.join(map(str, inputs))})")
    return Meta(common_dtype(*inputs), inputs[0].shape)


@op("AddN", _add_n_metadata, kinds=NUMBERS, widens=True)
def add_n(inputs: list[Array]) -> Array:
    return functools.reduce(np.add, inputs)


def channel_axis(data_format: str, rank: int) -> int:
    if data_format not in ("NHWC", "NCHW", "NDHWC", "NCDHW"):
        raise Error(f"data_format must be NHWC or NCHW, but is {data_format!r}")
    return 1 if data_format[1] == "C" else rank - 1


def along_axis(vector: Array, axis: int, rank: int) -> Array:
    """The vector, shaped to broadcast along one axis."""
    return vector.reshape(vector.shape + (1,) * (rank - 1 - axis))


def bias_add_metadata(value: Meta, bias: Meta, *, data_format: str) -> Meta:
    require_rank(bias, "bias", 1)
    if value.rank < 2 or value.shape[channel_axis(data_format, value.rank)] != bias.size:
        raise Error(f"value must have rank 2 or more and a channel for each bias, but is {value} with a bias of {bias}")
    return Meta(common_dtype(value, bias), value.shape)


@op("BiasAdd", bias_add_metadata, kinds=NUMBERS, widens=True)
def bias_add(value: Array, bias: Array, *, data_format: str = "NHWC") -> Array:
    return np.add(value, along_axis(bias, channel_axis(data_format, value.ndim), value.ndim))


def _cast_metadata(x: Meta, *, DstT: DType, Truncate: bool) -> Meta:
    if DstT is not x.dtype and (DstT not in dtypes.DENSE or x.dtype not in dtypes.DENSE):
        raise Error(f"casting {x.dtype} to {DstT} is not supported", Code.UNIMPLEMENTED)
    if Truncate and DstT.kind in "fc" and DstT.size < x.dtype.size:
        raise Error(f"a truncating cast of {x.dtype} to {DstT} is not supported", Code.UNIMPLEMENTED)
    return Meta(DstT, x.shape)


@op("Cast", _cast_metadata)
def cast(x: Array, *, DstT: DType, Truncate: bool = False) -> Array:
    return (x.real if x.dtype.kind == "c" and DstT.kind != "c" else x).astype(DstT.numpy, copy=False)
