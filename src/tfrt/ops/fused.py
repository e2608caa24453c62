"""Ops that stand for several others, which the compiler puts in their place. Each is just those others in a row."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from tfrt.corert.meta import Array, Ints, Meta
from tfrt.corert.registry import OpDef, find_op, op
from tfrt.errors import Error
from tfrt.ops import convolution, linalg, normalization
from tfrt.ops.convolution import NO_DILATION

T = TypeVar("T", bound=Meta | Array)
Strings: TypeAlias = tuple[str, ...]
# Each step is an op's name, the numbers of its operands and LeakyRelu's alpha. Inputs are numbered first, then steps.
Program: TypeAlias = tuple[tuple[bytes, Ints, float], ...]

ACTIVATIONS = ("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Sigmoid", "Tanh", "_Swish")
_Apply = Callable[[OpDef, Sequence[Any], Mapping[str, Any]], Sequence[Any] | None]


def _run_program(apply: _Apply, inputs: Sequence[T], program: Program) -> T:
    """`apply` is OpDef.infer or OpDef.evaluate."""
    values = list(inputs)
    for step in program:
        match step:
            case (bytes(name), tuple(operands), float(alpha)) if (
                definition := find_op(name.decode("latin-1"))
            ) and all(isinstance(number, int) and 0 <= number < len(values) for number in operands):
                attributes = definition.bind_attributes({"alpha": alpha} if name == b"LeakyRelu" else {})
                results = apply(definition, [values[number] for number in operands], attributes)
                if results:
                    values.append(results[0])
                    continue
        raise Error(f"{step!r:.80} is not a valid step")
    if not values:
        raise Error("there must be inputs")
    return values[-1]


@op("_FusedElementwise", lambda inputs, program: _run_program(OpDef.infer, inputs, program), kinds="f")
def fused_elementwise(inputs: list[Array], *, program: Program) -> Array:
    return _run_program(OpDef.evaluate, inputs, program)


def split_epilogue(fused_ops: Strings, args: Sequence[T]) -> tuple[T | None, T | None, str | None]:
    """The bias, the residual and the activation's name."""
    names, remaining = list(fused_ops), list(args)
    activation = names.pop() if names and names[-1] in ACTIVATIONS else None
    if names not in ([], ["BiasAdd"], ["Add"], ["BiasAdd", "Add"]) or len(names) != len(args):
        rule = "fused_ops must be some of BiasAdd, Add and an activation, in that order, with an argument for each sum"
        raise Error(f"{rule}, but is {list(fused_ops)} with {len(args)} arguments")
    bias = remaining.pop(0) if "BiasAdd" in names else None
    return bias, remaining[0] if remaining else None, activation


def _epilogue(apply: _Apply, product: T, args: Sequence[T], fused_ops: Strings, alpha: float) -> T:
    _, residual, _ = split_epilogue(fused_ops, args)
    if residual is not None and residual.shape != product.shape:
        raise Error(f"what is added must have the result's shape {list(product.shape)}, but has {list(residual.shape)}")
    steps = []
    for index, name in enumerate(fused_ops):
        operands = (len(args) + index, index) if index < len(args) else (len(args) + index,)
        steps.append((name.encode(), operands, float(alpha)))
    return _run_program(apply, [*args, product], tuple(steps))


def _metadata(producer: Callable[..., Meta]) -> Callable[..., Meta]:
    def metadata(
        a: Meta, b: Meta, args: list[Meta], *, fused_ops: Strings, leakyrelu_alpha: float, **others: Any
    ) -> Meta:
        return _epilogue(OpDef.infer, producer(a, b, **others), args, fused_ops, leakyrelu_alpha)

    return metadata


@op(
    "_FusedMatMul",
    _metadata(linalg.matmul_metadata),
    kinds="if",
    ignored={"num_args": 0, "epsilon": 0.0001},
    widens=True,
)
def fused_matmul(
    a: Array,
    b: Array,
    args: list[Array],
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    fused_ops: Strings = (),
    leakyrelu_alpha: float = 0.2,
) -> Array:
    product = linalg.matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    return _epilogue(OpDef.evaluate, product, args, fused_ops, leakyrelu_alpha)


def _fused_convolution(name: str, metadata: Callable[..., Meta], convolve: Callable[..., Array]) -> None:
    def nhwc_metadata(input: Meta, filter: Meta, **geometry: Any) -> Meta:
        return metadata(input, filter, data_format="NHWC", **geometry)

    @op(name, _metadata(nhwc_metadata), kinds="f", widens=True)
    def compute(
        input: Array,
        filter: Array,
        args: list[Array],
        *,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        dilations: Ints = NO_DILATION,
        fused_ops: Strings = (),
        leakyrelu_alpha: float = 0.2,
    ) -> Array:
        product = convolve(
            input, filter, strides=strides, padding=padding, explicit_paddings=explicit_paddings, dilations=dilations
        )
        return _epilogue(OpDef.evaluate, product, args, fused_ops, leakyrelu_alpha)


_fused_convolution("_FusedConv2D", convolution.conv_metadata, convolution.conv2d)
_fused_convolution("_FusedDepthwiseConv2dNative", convolution.depthwise_metadata, convolution.depthwise_conv2d)


def _batch_norm_steps(side_inputs: Sequence[object], activation_mode: str) -> Strings:
    return ("Add",) * len(side_inputs) + (() if activation_mode == "Identity" else (activation_mode,))


def _batch_norm_metadata(*inputs: Any, activation_mode: str, **attributes: Any) -> list[Meta]:
    y, *others = normalization.batch_norm_metadata(*inputs[:5], **attributes)
    return [_epilogue(OpDef.infer, y, inputs[5], _batch_norm_steps(inputs[5], activation_mode), 0.2), *others]


@op(
    "_FusedBatchNormEx",
    _batch_norm_metadata,
    kinds="f",
    outputs=normalization.BATCH_NORM_OUTPUTS,
    ignored={"num_side_inputs": 0},
    widens=True,
)
def fused_batch_norm(
    x: Array,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    side_input: list[Array],
    *,
    epsilon: float = 0.0001,
    exponential_avg_factor: float = 1.0,
    activation_mode: str = "Identity",
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Array, ...]:
    options: dict[str, Any] = {"epsilon": epsilon, "exponential_avg_factor": exponential_avg_factor}
    y, *others = normalization.fused_batch_norm(
        x, scale, offset, mean, variance, data_format=data_format, is_training=is_training, **options
    )
    return _epilogue(OpDef.evaluate, y, side_input, _batch_norm_steps(side_input, activation_mode), 0.2), *others
