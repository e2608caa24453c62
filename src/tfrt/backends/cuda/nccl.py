"""NCCL, called directly, so that no call holds the GIL while it waits for other ranks."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Iterator
from ctypes import Structure, byref, c_int, c_size_t, c_ubyte, c_void_p
from typing import Any

import numpy as np

from tfrt.backends.cuda import nvrtc, raw
from tfrt.backends.cuda.context import Context, Memory, Stream
from tfrt.backends.cuda.libraries import Library
from tfrt.corert.drivers import AllReduce, Share
from tfrt.errors import Error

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
    "ncclCommDestroy": (c_void_p,),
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


def _destroy(handle: c_void_p, process: int) -> None:
    """On a thread of its own, since it waits for work whose other ranks may be gone. Aborting would spoil results."""

    def destroy() -> None:
        with contextlib.suppress(Error):
            library()("ncclCommDestroy", handle)

    if os.getpid() == process:
        threading.Thread(target=destroy, name="tfrt NCCL", daemon=True).start()


class Communicator:
    """One rank of a group, for one thread at a time. Making it waits for all the others."""

    def __init__(self, context: Context, rank: int, size: int, group: bytes) -> None:
        self._context, self._handle = context, c_void_p()
        with context.current():
            library()("ncclCommInitRank", byref(self._handle), size, UniqueId.from_buffer_copy(group), rank)
        weakref.finalize(self, _destroy, self._handle, os.getpid()).atexit = False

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


# Without headers, which NVRTC does not have. Both conversions to 16 bits round to the nearest even number.
CASTS = r"""
#define EACH(name, From, To, statement) \
  extern "C" __global__ void name(const From* source, To* target, unsigned long long count) { \
    unsigned long long i = blockIdx.x * 256ull + threadIdx.x; \
    if (i < count) { From x = source[i]; To y; statement; target[i] = y; } \
  }
typedef unsigned short Half;
EACH(from_float16, Half, float, asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)))
EACH(to_float16, float, Half, asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)))
EACH(from_bfloat16, Half, unsigned, y = (unsigned)x << 16)
EACH(to_bfloat16, unsigned, Half, y = (x & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : (x + 0x7fff + (x >> 16 & 1)) >> 16)
"""
_CAST_THREADS = 256


def join_group(context: Context, rank: int, size: int, share: Share) -> AllReduce | None:
    """What a driver's method of this name does."""
    # What can fail on one rank alone comes before the others begin to wait for it inside NCCL.
    library()
    casts = context.load_module(nvrtc.compile_source(CASTS, context.architecture))
    all_differ = len(set(share(raw.uuid(context)))) == size  # NCCL refuses two ranks on one GPU
    group = share(unique_id() if all_differ and not rank else b"")[0]
    if not all_differ:
        return None
    communicator = Communicator(context, rank, size, group)

    def add(stream: Stream, target: Memory, source: Memory, type: str, count: int) -> None:
        communicator.call(
            "ncclAllReduce", stream, source.ptr, target.ptr, count, DATA_TYPES[type], REDUCTIONS["ncclSum"]
        )

    def cast(stream: Stream, target: Memory, source: Memory, name: str, count: int) -> None:
        arguments, blocks = list(map(np.uint64, (source.ptr, target.ptr, count))), -(-count // _CAST_THREADS)
        context.launch(casts.get_function(name), (blocks,), (_CAST_THREADS,), arguments, stream)

    def all_reduce(stream: Stream, target: Memory, source: Memory, dtype: np.dtype[Any], count: int) -> None:
        if dtype.itemsize > 2:
            return add(stream, target, source, dtype.name, count)
        wide = context.allocate(4 * count, stream)  # only this stream can have it next, so it may be dropped early
        cast(stream, wide, source, f"from_{dtype.name}", count)
        add(stream, wide, wide, "float32", count)
        return cast(stream, target, wide, f"to_{dtype.name}", count)

    return all_reduce
