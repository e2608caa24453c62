"""Adding kernels of your own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tfrt.errors import Code, Error
from tfrt.host.python_kernels import kernel
from tfrt.ir import registry
from tfrt.ir.signatures import parse_signature

__all__ = ["register_kernel"]

_F = TypeVar("_F", bound=Callable[..., Any])


def register_kernel(name: str, signature: str) -> Callable[[_F], _F]:
    """Makes the decorated function a kernel that programs can use, in MLIR's generic form.

    `signature` reads like `"i32, !t.tensor -> f32 {scale: f32}"`. The function takes the operands as arguments and the
    attributes as keywords, and returns the results. Chains are left out on both sides.
    """
    parse_signature(signature)
    if registry.find(name) is not None:
        raise Error(f"a kernel named '{name}' is registered already", Code.ALREADY_EXISTS)
    return kernel(name, signature)
