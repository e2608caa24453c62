"""Input pipelines, with the names and meanings of tf.data."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfrt.data.dataset import (
        AUTOTUNE,
        INFINITE_CARDINALITY,
        UNKNOWN_CARDINALITY,
        Dataset,
        TextLineDataset,
        TFRecordDataset,
    )
    from tfrt.data.iterator import Iterator

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "Dataset",
    "Iterator",
    "TFRecordDataset",
    "TextLineDataset",
]

if not TYPE_CHECKING:
    # The kernel registry imports this package for its kernels, which should not cost the rest of it.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'tfrt.data' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module("tfrt.data.dataset"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
