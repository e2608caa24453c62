"""Activations that graphs spell as several ops. As one op each, they are cheaper, and can end a producer's epilogue."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Mapping, Sequence

from tfrt.compiler import graph
from tfrt.compiler.prune import prune
from tfrt.compiler.rewriting import Edits, Metas, Replacement, is_float32, scalar_of
from tfrt.ir.core import Block, Operation, Value

# In x and in one function of x: the coefficient of each pair of powers.
_Polynomial = dict[tuple[int, int], float]

_POWERS = {2: "Square", 3: "_Cube"}
_ARITHMETIC = ("tf.Add", "tf.AddV2", "tf.Sub", "tf.Mul", "tf.RealDiv", "tf.Neg", "tf.Square", "tf._Cube")
_DEEPEST = 6
_HALF, _TANH_SCALE = math.sqrt(0.5), math.sqrt(2 / math.pi)
# A function -> its argument, the activation in terms of it, and the op that is that activation.
_ACTIVATIONS: dict[str, tuple[_Polynomial, _Polynomial, str]] = {
    "tf.Sigmoid": ({(1, 0): 1}, {(1, 1): 1}, "_Swish"),
    "tf.Erf": ({(1, 0): _HALF}, {(1, 0): 0.5, (1, 1): 0.5}, "_Gelu"),
    "tf.Erfc": ({(1, 0): -_HALF}, {(1, 1): 0.5}, "_Gelu"),
    "tf.Tanh": ({(1, 0): _TANH_SCALE, (3, 0): 0.044715 * _TANH_SCALE}, {(1, 0): 0.5, (1, 1): 0.5}, "_TanhGelu"),
}


def expand_powers(block: Block, metas: Metas) -> None:
    edits = Edits()
    for power in block.operations:
        if power.name == "tf.Pow" and is_float32(power, metas):
            exponent, new = scalar_of(power.operands[1], metas), Replacement(metas, power.location)
            if exponent in _POWERS:
                new.add(_POWERS[int(exponent)], power.operands[0])
                edits[power] = new.in_place_of(power)
    graph.splice(block, edits)


def _product(a: _Polynomial, b: _Polynomial) -> _Polynomial:
    product = collections.defaultdict[tuple[int, int], float](float)
    for (i, j), first in a.items():
        for (k, n), second in b.items():
            product[i + k, j + n] += first * second
    return product


def _expand(value: Value, atoms: Mapping[Value, _Polynomial], metas: Metas, depth: int = 0) -> _Polynomial:
    """LookupError unless it is a polynomial in the atoms, of a low degree."""
    if value in atoms:
        return atoms[value]
    if (constant := scalar_of(value, metas)) is not None:
        return {(0, 0): constant}
    if value.owner is None or value.owner.name not in _ARITHMETIC or depth == _DEEPEST:
        raise LookupError
    a, *others = (_expand(operand, atoms, metas, depth + 1) for operand in value.owner.operands)
    b, name = others[0] if others else a, value.owner.name.removeprefix("tf.")
    if len(a) + len(b) > _DEEPEST or (name == "RealDiv" and (len(b) > 1 or not b.get((0, 0)))):
        raise LookupError
    if name in ("Add", "AddV2", "Sub"):
        return {powers: a.get(powers, 0) + (-1 if name == "Sub" else 1) * b.get(powers, 0) for powers in a | b}
    if name in ("Neg", "RealDiv"):
        return _product(a, {(0, 0): -1 if name == "Neg" else 1 / b[0, 0]})
    return _product(a, _product(a, a) if name == "_Cube" else b)


def _equals(value: Value, wanted: _Polynomial, atoms: Mapping[Value, _Polynomial], metas: Metas) -> bool:
    """Up to the rounding of the constants to float32."""
    try:
        found = _expand(value, atoms, metas)
    except LookupError:
        return False
    return found.keys() == wanted.keys() and all(math.isclose(found[k], wanted[k], rel_tol=3e-7) for k in wanted)


def _sources(value: Value, metas: Metas) -> Iterator[Value]:
    """The value, and what leads to it through arithmetic."""
    for _ in range(_DEEPEST):
        yield value
        operands = value.owner.operands if value.owner and value.owner.name in _ARITHMETIC else ()
        if not (varying := [operand for operand in operands if operand in metas and metas[operand].value is None]):
            return
        value = varying[0]


def _followers(operation: Operation, users: Mapping[Value, Sequence[Operation]]) -> Iterator[Operation]:
    for _ in range(_DEEPEST):
        user = graph.sole_user(operation.results[0], users)
        if user is None or user.name not in _ARITHMETIC:
            return
        yield (operation := user)


def fuse_activations(block: Block, metas: Metas) -> None:
    """However an activation is spelt, multiplying it out gives the same polynomial."""
    users, edits = graph.users_of(block), Edits()
    for function in block.operations:
        if function.name not in _ACTIVATIONS or not is_float32(function, metas):
            continue
        argument, whole, name = _ACTIVATIONS[function.name]
        for x in _sources(function.operands[0], metas):
            atoms = {x: {(1, 0): 1.0}, function.results[0]: {(0, 1): 1.0}}
            if not _equals(function.operands[0], argument, atoms, metas):
                continue
            for last in _followers(function, users):
                if last not in edits and is_float32(last, metas) and _equals(last.results[0], whole, atoms, metas):
                    new = Replacement(metas, last.location)
                    new.add(name, x)
                    edits[last] = new.in_place_of(last)
                    break
    graph.splice(block, edits)
    prune(block)
