"""Input pipelines, with the names and meanings of tf.data."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfrt import lazy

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

# The kernel registry imports this package for its kernels, which should not cost the rest of it.
if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy.exports(__name__, {"data.dataset": __all__, "data.iterator": ("Iterator",)})
