"""Decoding connectionist temporal classification."""

from __future__ import annotations

import numpy as np

from tfrt.corert.meta import Array, Meta, integers
from tfrt.corert.registry import op
from tfrt.errors import Error


@op(
    "CTCGreedyDecoder",
    None,
    outputs=("decoded_indices", "decoded_values", "decoded_shape", "log_probability"),
    own_dtype=("sequence_length",),
)
def greedy_decoder(
    inputs: Array, sequence_length: Array, *, merge_repeated: bool = False, blank_index: int = -1
) -> tuple[Array, ...]:
    if inputs.ndim != 3 or inputs.dtype not in (np.float32, np.float64) or not inputs.size:
        raise Error(f"inputs must be float32 or float64 [time, batch, classes], not empty, but is {Meta.of(inputs)}")
    (steps, batch, classes), lengths = inputs.shape, integers(sequence_length, "sequence_length")
    if len(lengths) != batch or max(lengths) > steps:
        raise Error(f"sequence_length must be {batch} numbers of at most {steps}, but is {lengths!s:.200}")
    if not -classes <= blank_index < classes:
        raise Error(f"blank_index must be in [{-classes}, {classes}), but is {blank_index}")
    best, is_live = inputs.argmax(2).T, np.arange(steps) < sequence_length[:, None]
    cost = -inputs[np.arange(steps), np.arange(batch)[:, None], best].sum(1, where=is_live, keepdims=True)
    is_kept = is_live & (best != blank_index % classes)
    if merge_repeated:
        is_kept[:, 1:] &= best[:, 1:] != best[:, :-1]
    counts = is_kept.sum(1)
    longest = counts.max()
    return np.argwhere(np.arange(longest) < counts[:, None]), best[is_kept], np.array([batch, longest]), cost
