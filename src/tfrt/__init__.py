"""Run TensorFlow models and TFRT programs without TensorFlow."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from tfrt.errors import Code, Error

if TYPE_CHECKING:
    from tfrt import extend
    from tfrt.bef.btf import read_btf, write_btf
    from tfrt.model.loading import load
    from tfrt.model.model import Model
    from tfrt.model.program import Program, load_program
    from tfrt.tensors import CooTensor

__all__ = ["Code", "CooTensor", "Error", "Model", "Program", "extend", "load", "load_program", "read_btf", "write_btf"]

# Imported on first use, so that the command-line tools and `import tfrt` start quickly.
_SUBPACKAGES = ("extend",)
_HOMES = {
    "CooTensor": "tfrt.tensors",
    "Model": "tfrt.model.model",
    "Program": "tfrt.model.program",
    "load": "tfrt.model.loading",
    "load_program": "tfrt.model.program",
    "read_btf": "tfrt.bef.btf",
    "write_btf": "tfrt.bef.btf",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _SUBPACKAGES:
            return importlib.import_module(f"tfrt.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'tfrt' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return value


def __dir__() -> list[str]:
    return __all__
