"""NCCL, called directly, so that no call holds the GIL while it waits for other ranks."""

from __future__ import annotations

import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Iterator
from ctypes import Structure, byref, c_int, c_size_t, c_ubyte, c_void_p
from typing import Any

import numpy as np

from tfrt.backends.cuda.context import Context, Memory, Stream
from tfrt.backends.cuda.libraries import Library
from tfrt.corert.drivers import AllReduce

# ncclDataType_t, by NumPy's names, and ncclRedOp_t.
_IN_ORDER = ("int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "bfloat16")
DATA_TYPES = {name: code for code, name in enumerate(_IN_ORDER)}
REDUCTIONS = {"ncclSum": 0, "ncclProd": 1, "ncclMax": 2, "ncclMin": 3, "ncclAvg": 4}


class UniqueId(Structure):
    _fields_ = (("internal", c_ubyte * 128),)


_ELEMENTS, _PLACE = (c_size_t, c_int), (c_void_p, c_void_p)  # a count and a type; a communicator and a stream
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ncclGetUniqueId": (c_void_p,),
    "ncclCommInitRank": (c_void_p, c_int, UniqueId, c_int),
    "ncclCommAbort": (c_void_p,),
    "ncclGroupStart": (),
    "ncclGroupEnd": (),
    "ncclAllGather": (c_void_p, c_void_p, *_ELEMENTS, *_PLACE),
    **dict.fromkeys(("ncclAllReduce", "ncclReduceScatter"), (c_void_p, c_void_p, *_ELEMENTS, c_int, *_PLACE)),
    **dict.fromkeys(("ncclSend", "ncclRecv"), (c_void_p, *_ELEMENTS, c_int, *_PLACE)),
}


@functools.cache
def library() -> Library:
    return Library("nccl", SIGNATURES, "ncclGetErrorString", out_of_memory=-1)  # it has no such status


def unique_id() -> bytes:
    """Names a new group. This process then listens for its ranks, on the interface of NCCL_SOCKET_IFNAME."""
    library()("ncclGetUniqueId", byref(made := UniqueId()))
    return bytes(made)


def _abort(handle: c_void_p, process: int) -> None:
    if os.getpid() == process:
        library()("ncclCommAbort", handle)


class Communicator:
    """One rank of a group, for one thread at a time. Making it waits for all the others."""

    def __init__(self, context: Context, rank: int, size: int, group: bytes) -> None:
        self._context, self._handle = context, c_void_p()
        with context.current():
            library()("ncclCommInitRank", byref(self._handle), size, UniqueId.from_buffer_copy(group), rank)
        # Destroying would wait for work whose other ranks may be gone.
        weakref.finalize(self, _abort, self._handle, os.getpid()).atexit = False

    def call(self, function: str, stream: Stream, *arguments: int) -> None:
        """Any of SIGNATURES that moves data, less its last two arguments."""
        with self._context.current():
            library()(function, *arguments, self._handle, stream.ptr)

    @contextlib.contextmanager
    def grouped(self) -> Iterator[None]:
        """The calls inside start together, so a send does not wait for a receive that comes after it."""
        with self._context.current():
            library()("ncclGroupStart")
            try:
                yield
            finally:
                library()("ncclGroupEnd")


def join_group(context: Context, rank: int, size: int, share: Callable[[bytes], bytes]) -> AllReduce:
    """What a driver's method of this name does."""
    library()  # a rank that lacks it must fail before the others begin to wait for it
    communicator = Communicator(context, rank, size, share(b"" if rank else unique_id()))

    def all_reduce(stream: Stream, target: Memory, source: Memory, dtype: np.dtype[Any], count: int) -> None:
        arguments = source.ptr, target.ptr, count, DATA_TYPES[dtype.name], REDUCTIONS["ncclSum"]
        communicator.call("ncclAllReduce", stream, *arguments)

    return all_reduce
