"""An OpenCL device for tfrt. The entry point names this module, and importing it registers the device and its ops."""

from tfrt_opencl import ops
from tfrt_opencl.driver import OpenCL

__all__ = ["OpenCL", "ops"]
