"""Adding ops, kernels and devices. A package that does so names itself under the entry point `tfrt.extensions`."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from tfrt.errors import Code, Error
from tfrt.host.python_kernels import kernel
from tfrt.ir import registry
from tfrt.ir.signatures import parse_signature

__all__ = [
    "Driver",
    "Op",
    "include_folder",
    "register_compiled_op",
    "register_device",
    "register_kernel",
    "register_op",
]

_F = TypeVar("_F", bound=Callable[..., Any])

if TYPE_CHECKING:
    from tfrt.corert.drivers import Driver, Op, register_device
    from tfrt.extend.compiled_ops import register_compiled_op
    from tfrt.extend.python_ops import register_op
else:
    # Kernels need no NumPy.
    _HOMES = {"register_op": "extend.python_ops", "register_compiled_op": "extend.compiled_ops"}
    _HOMES |= dict.fromkeys(("Driver", "Op", "register_device"), "corert.drivers")

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'tfrt.extend' has no attribute {name!r}")
        return getattr(importlib.import_module(f"tfrt.{_HOMES[name]}"), name)


def register_kernel(name: str, signature: str) -> Callable[[_F], _F]:
    """Makes the decorated function, which may be `async`, a kernel that programs can use in MLIR's generic form.

    `signature` reads like `"i32, !t.tensor -> f32 {scale: f32}"`. The function takes the operands as arguments and the
    attributes as keywords, and returns the results. Chains are left out on both sides.
    """
    parse_signature(signature)
    if registry.find(name, in_plugins=False) is not None:
        raise Error(f"a kernel named '{name}' is registered already", Code.ALREADY_EXISTS)
    return kernel(name, signature)


def include_folder() -> str:
    """Where `tfrt_op.h` is, for a compiler's `-I`."""
    return os.path.join(os.path.dirname(os.path.dirname(__file__)), "include")
