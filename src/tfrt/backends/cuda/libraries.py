"""Loading NVIDIA's libraries on first use, and turning their failures into errors."""

from __future__ import annotations

import ctypes
import functools
import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from tfrt.errors import Code, Error

_INSTALL = "install it with: pip install 'tfrt[cuda]'"
# The runtime and the driver share these numbers.
OUT_OF_MEMORY, _NO_DEVICE = 2, 100
_CODES = {1: Code.INVALID_ARGUMENT, OUT_OF_MEMORY: Code.RESOURCE_EXHAUSTED, 500: Code.NOT_FOUND}


@functools.cache
def module(name: str) -> Any:
    """One of the Python modules that the extra brings."""
    try:
        return importlib.import_module(name)
    except (ImportError, OSError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise Error(f"CUDA needs {name}, which cannot be imported ({reason}); {_INSTALL}", Code.UNAVAILABLE) from error


def cupy() -> Any:
    return module("cupy")


def device_count() -> int:
    """At least one. Otherwise the error says what is missing."""
    runtime = cupy().cuda.runtime
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        advice = "install NVIDIA's driver, version 580 or later"
        if error.status == _NO_DEVICE:
            advice = "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        raise Error(f"CUDA finds no GPU ({error}); {advice}", Code.UNAVAILABLE) from None


def as_error(exception: BaseException) -> Error | None:
    """None unless it is a failure that CuPy reports."""
    cuda = cupy().cuda
    if isinstance(exception, cuda.memory.OutOfMemoryError):
        return Error(f"the GPU is out of memory: {exception}", Code.RESOURCE_EXHAUSTED)
    if isinstance(exception, cuda.runtime.CUDARuntimeError | cuda.driver.CUDADriverError):
        return Error(f"CUDA failed: {exception}", _CODES.get(exception.status, Code.INTERNAL))
    return None


def load(name: str) -> ctypes.CDLL:
    """From wherever it is installed. After this, other libraries find it by its name."""
    try:
        return ctypes.CDLL(module("cuda.pathfinder").load_nvidia_dynamic_lib(name).abs_path)
    except (OSError, RuntimeError) as error:
        raise Error(f"CUDA needs lib{name}, which cannot be loaded; {_INSTALL}", Code.UNAVAILABLE) from error


class Library:
    """A C library whose functions return a status, which is zero for success."""

    def __init__(self, name: str, signatures: Mapping[str, Sequence[Any]], describer: str, out_of_memory: int) -> None:
        library = load(name)
        self._out_of_memory = out_of_memory
        self._describe = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_int)((describer, library))
        self._functions = {
            function: ctypes.CFUNCTYPE(ctypes.c_int, *types)((function, library))
            for function, types in signatures.items()
        }

    def __call__(self, function: str, *arguments: Any) -> None:
        if status := self._functions[function](*arguments):
            code = Code.RESOURCE_EXHAUSTED if status == self._out_of_memory else Code.INTERNAL
            raise Error(f"{function} failed: {self._describe(status).decode()}", code)
