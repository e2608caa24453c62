"""Resource variables and assertions."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from tfrt._native import Request
from tfrt.corert.meta import Array, Meta
from tfrt.corert.registry import REQUIRED, Effect, op
from tfrt.errors import Code, Error
from tfrt.ops.slicing import gather


class Variable:
    """An assignment replaces the array and never writes into it, so an earlier read keeps its value."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.array: Array | None = None
        self.lock = threading.Lock()

    def __copy__(self) -> Variable:
        twin = Variable(self.name)
        twin.array = self.array
        return twin

    def read(self) -> Array:
        if self.array is None:
            raise Error(f"variable '{self.name}' has no value yet", Code.FAILED_PRECONDITION)
        return self.array


def resource_key(shared_name: str, container: str = "") -> str:
    return f"variable/{container!a}/{shared_name!a}"


def _variable(resource: Any) -> Variable:
    if not isinstance(resource, Variable):
        raise Error(f"resource must be a variable, but is {Meta.of(resource)}")
    return resource


@op(
    "VarHandleOp",
    None,
    ignored={"dtype": REQUIRED, "shape": REQUIRED, "debug_name": "", "allowed_devices": ()},
    effect=Effect.READS,
)
def variable_handle(*, container: str = "", shared_name: str = "", request: Request) -> Any:
    """Without a `shared_name`, each call makes a new variable."""
    variable = Variable(shared_name)
    return request.resources.setdefault(resource_key(shared_name, container), variable) if shared_name else variable


@op("ReadVariableOp", None, ignored={"dtype": REQUIRED}, effect=Effect.READS)
def read_variable(resource: Any) -> Array:
    return _variable(resource).read()


@op(
    "ResourceGather",
    None,
    own_dtype=("indices",),
    ignored={"dtype": REQUIRED, "validate_indices": True},
    effect=Effect.READS,
)
def resource_gather(resource: Any, indices: Array, *, batch_dims: int = 0) -> Array:
    return gather(_variable(resource).read(), indices, np.array(batch_dims), batch_dims=batch_dims)


def _require_like(variable: Variable, value: Array) -> Array:
    current = variable.read()
    if (current.dtype, current.shape) != (value.dtype, value.shape):
        raise Error(f"variable '{variable.name}' is {Meta.of(current)}, but the value is {Meta.of(value)}")
    return current


@op("AssignVariableOp", None, outputs=(), effect=Effect.WRITES)
def assign_variable(resource: Any, value: Array, *, validate_shape: bool = False) -> None:
    variable = _variable(resource)
    with variable.lock:
        if validate_shape and variable.array is not None:
            _require_like(variable, value)
        variable.array = value.copy()  # the value may be a caller's input


def _update(name: str, combine: np.ufunc) -> None:
    @op(name, None, outputs=(), effect=Effect.WRITES)
    def compute(resource: Any, value: Array) -> None:
        variable = _variable(resource)
        with variable.lock:
            variable.array = np.asarray(combine(_require_like(variable, value), value))


_update("AssignAddVariableOp", np.add)
_update("AssignSubVariableOp", np.subtract)


@op("Assert", None, outputs=(), own_dtype=("condition", "data"), effect=Effect.WRITES)
def assert_true(condition: Array, data: list[Array], *, summarize: int = 3) -> None:
    if condition.shape != () or condition.dtype != bool:
        raise Error(f"condition must be a bool scalar, but is {Meta.of(condition)}")
    if not condition:
        shown = [tensor.ravel()[: summarize if summarize >= 0 else None].tolist() for tensor in data]
        texts = (" ".join(x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in row) for row in shown)
        raise Error(f"assertion failed: {' '.join(f'[{text}]' for text in texts)}")
