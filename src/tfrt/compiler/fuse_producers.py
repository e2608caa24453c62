"""Fusing padding into the window that follows it, and bias, residual and activation into the op that precedes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tfrt import dtypes
from tfrt.compiler import graph
from tfrt.compiler.prune import prune
from tfrt.corert.meta import Meta
from tfrt.ir.attributes import from_python
from tfrt.ir.core import Block, Operation, Value
from tfrt.ops.fused import ACTIVATIONS

_PRODUCERS = ("tf.Conv2D", "tf.DepthwiseConv2dNative", "tf.MatMul")
_Metas = Mapping[Value, Meta]


def _is_float32_nhwc(operation: Operation, metas: _Metas) -> bool:
    result = metas.get(operation.results[0])
    is_float32 = result is not None and result.dtype is dtypes.FLOAT32
    return is_float32 and graph.attributes_of(operation).get("data_format", "NHWC") == "NHWC"


def fuse_padding(block: Block, metas: _Metas) -> None:
    for operation in block.operations:
        if operation.name not in ("tf.Conv2D", "tf.DepthwiseConv2dNative", "tf.MaxPool"):
            continue
        pad, attributes = operation.operands[0].owner, graph.attributes_of(operation)
        if (
            pad is None
            or pad.name != "tf.Pad"
            or attributes["padding"] != "VALID"
            or not _is_float32_nhwc(operation, metas)
        ):
            continue
        pairs = metas[pad.operands[1]].array
        if pairs[[0, 3]].any() or pairs.max() >> 16:
            continue
        if operation.name == "tf.MaxPool":
            # Pooling ignores its padding, which is the same as zeros only if nothing is negative.
            source = pad.operands[0].owner
            if (
                source is None
                or source.name not in ("tf.Relu", "tf.Relu6")
                or (pairs.max(1) >= attributes["ksize"]).any()
            ):
                continue
        operation.operands[0] = pad.operands[0]
        operation.attributes |= {
            "padding": from_python("EXPLICIT"),
            "explicit_paddings": from_python(pairs.ravel().tolist()),
        }
    prune(block)


def fuse_swish(block: Block, metas: _Metas) -> None:
    """x * sigmoid(x) uses x twice. As one op, it can be a producer's activation."""
    edits = {}
    for operation in block.operations:
        if operation.name != "tf.Mul" or not _is_float32_nhwc(operation, metas):
            continue
        for x, gate in (operation.operands, operation.operands[::-1]):
            if gate.owner and gate.owner.name == "tf.Sigmoid" and gate.owner.operands[0] is x:
                edits[operation] = [graph.take_results(graph.make_op("_Swish", [x], operation.location), operation)]
    graph.splice(block, edits)
    prune(block)


def fuse_epilogues(block: Block, metas: _Metas) -> None:
    users, edits = graph.users_of(block), dict[Operation, Sequence[Operation]]()
    # Backwards, so that of two producers that meet in a sum, the later one takes it.
    for producer in reversed(block.operations):
        if producer.name not in _PRODUCERS or not _is_float32_nhwc(producer, metas):
            continue
        chain, names, extras = [producer], list[str](), list[Value]()
        while (user := graph.sole_user(chain[-1].results[0], users)) and user not in edits:
            others = [operand for operand in user.operands if operand is not chain[-1].results[0]]
            name = _epilogue_step(user, names, metas)
            if name is None or (name == "BiasAdd" and others != user.operands[1:]):
                break
            chain.append(user)
            names.append(name)
            extras += others
        if not names:
            continue
        attributes = graph.attributes_of(producer) | {"fused_ops": names}
        attributes.pop("data_format", None)
        if "LeakyRelu" in names:
            attributes["leakyrelu_alpha"] = float(graph.attributes_of(chain[-1])["alpha"])
        name = "_Fused" + producer.name.removeprefix("tf.")
        fused = graph.make_op(name, [*producer.operands, *extras], producer.location, **attributes)
        edits |= {**dict.fromkeys(chain, ()), chain[-1]: [graph.take_results(fused, chain[-1])]}
    graph.splice(block, edits)


def _epilogue_step(operation: Operation, before: Sequence[str], metas: _Metas) -> str | None:
    """The name under which the operation can follow the steps `before`."""
    name = operation.name.removeprefix("tf.")
    if name not in ("BiasAdd", "Add", "AddV2", *ACTIVATIONS) or not _is_float32_nhwc(operation, metas):
        return None
    if name == "BiasAdd":
        return None if before else name
    if name in ACTIVATIONS:
        return None if before and before[-1] in ACTIVATIONS else name
    same_shapes = metas[operation.operands[0]].shape == metas[operation.operands[1]].shape
    return "Add" if same_shapes and list(before) in ([], ["BiasAdd"]) else None
