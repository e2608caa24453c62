"""Devices besides the host's CPU: places, found by name, that hold tensors and run ops on them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfrt import _native, tensors
from tfrt.corert.meta import Array, Ints, Meta
from tfrt.errors import Code, Error

if TYPE_CHECKING:
    from tfrt.bef.model_section import CompiledModel
    from tfrt.corert.registry import OpDef

HOST = "cpu"
_HOST_NAMES = re.compile(r"(/device:)?cpu(:0)?", re.IGNORECASE)


class DeviceTensor:
    """A tensor that a device holds, or will hold. Each wait raises the error of the op that was to compute it."""

    device: Device

    def meta(self) -> Meta:
        """It waits only if the dtype and shape were not known in advance."""
        raise NotImplementedError

    def is_ready(self) -> bool:
        raise NotImplementedError

    def to_host(self) -> Array:
        """Waits, and returns a copy."""
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.meta().dtype.numpy

    @property
    def shape(self) -> Ints:
        return self.meta().shape


# What is known of each result in advance. There is an entry for each.
Expected = Sequence[Meta | None]
# Takes the inputs, the expected results, and whether to wait for the end and raise its error.
DeviceFunction = Callable[[Sequence[DeviceTensor], Expected, bool], Sequence[DeviceTensor]]


class Device:
    """Its methods start work and return. Their inputs are on this device, and dropping a tensor frees it."""

    name: str

    def put(self, array: Array) -> DeviceTensor:
        """Nothing will write the array."""
        raise NotImplementedError

    def load_op(self, definition: OpDef, attributes: Mapping[str, Any]) -> DeviceFunction:
        raise NotImplementedError

    def load_function(self, compiled: CompiledModel, name: str) -> DeviceFunction:
        """For a model of one signature."""
        raise NotImplementedError

    def take(self, tensor: Array | DeviceTensor) -> DeviceTensor:
        """The tensor on this device. One from another comes by way of the host."""
        if not isinstance(tensor, DeviceTensor):
            return self.put(tensor)
        return tensor if tensor.device == self else self.put(tensor.to_host())


# Those that can be used now. A device may have several names.
attached: dict[str, Device] = {}
# Until it is set nothing can be placed, and calls do not look.
has_had_any = False


def attach(by_name: Mapping[str, Device]) -> None:
    global has_had_any
    has_had_any = True
    _native.enable_placement()
    attached.update(by_name)


def find_device(name: object) -> Device | None:
    """None is the host."""
    if not isinstance(name, str):
        raise Error(f"a device must be given by its name, but is {name!r:.80}")
    if (device := attached.get(name)) or _HOST_NAMES.fullmatch(name):
        return device
    names = [HOST, *dict.fromkeys(device.name for device in list(attached.values()))]
    known = ", ".join(names[:8]) + ", ..." * (len(names) > 8)
    advice = "; tfrt.distributed.connect adds those of other tasks" * name.startswith("/job:")
    raise Error(f"there is no device {name!r:.200}, only {known}{advice}", Code.NOT_FOUND)


def describe(tensor: tensors.HostTensor | DeviceTensor) -> str:
    if not isinstance(tensor, DeviceTensor):
        return tensors.describe(tensor)
    dtype, shape = tensors.dtype_text(tensor.meta().dtype), list(tensor.shape)
    return f"{type(tensor).__name__} dtype = {dtype}, shape = {shape}, device = {tensor.device.name}"
