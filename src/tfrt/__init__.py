"""Run TensorFlow models and TFRT programs without TensorFlow."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from tfrt.errors import Code, Error

if TYPE_CHECKING:
    from tfrt.model.loading import load
    from tfrt.model.model import Model
    from tfrt.model.program import Program, load_program

__all__ = ["Code", "Error", "Model", "Program", "load", "load_program"]

# Imported on first use, so that the command-line tools and `import tfrt` start quickly.
_HOMES = {
    "Model": "tfrt.model.model",
    "Program": "tfrt.model.program",
    "load": "tfrt.model.loading",
    "load_program": "tfrt.model.program",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'tfrt' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return value


def __dir__() -> list[str]:
    return __all__
