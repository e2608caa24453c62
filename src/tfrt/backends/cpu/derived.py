"""Arrays that are made from a constant, such as packed weights. Every form of a model shares one copy of each."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable

from tfrt.bef.images import release_pages
from tfrt.corert.meta import Array

# An entry lives as long as a plan uses it, and keeps its source alive, so that the address in its key cannot come to
# mean other weights.
_derived: dict[Hashable, tuple[weakref.ref[Array], Array]] = {}


def derive(source: Array, recipe: Hashable, make: Callable[[Array], Array]) -> Array:
    """`recipe` stands for all that `make` depends on besides the source. What it makes must be a new array."""
    key = source.__array_interface__["data"][0], source.shape, source.strides, source.dtype, recipe
    if (entry := _derived.get(key)) is None or (made := entry[0]()) is None:
        made = make(source)
        release_pages(source)
        _derived[key] = weakref.ref(made, lambda _: _derived.pop(key, None)), source
    return made
