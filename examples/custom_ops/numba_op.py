"""An op compiled by Numba. A layout is read as an array: dtype, size, rank, then the shape."""

import numba
from numba.types import CPointer, float32, float64, int32, int64, uint8

import tfrt


@numba.cfunc(int32(CPointer(CPointer(float32)), CPointer(CPointer(int64)), CPointer(float64), CPointer(uint8)))
def running_peak(data, layouts, attributes, error):
    x, y = data[0], data[1]
    for i in range(layouts[0][1]):
        y[i] = max(x[i], y[i - 1]) if i else x[i]
    return 0


def metadata(x):
    if x.dtype != "float32" or len(x.shape) != 1:
        raise tfrt.Error(f"x must be a float32 vector, but is {x}")
    return x


tfrt.extend.register_compiled_op("RunningPeak", running_peak, inputs=["x"], metadata=metadata)

if __name__ == "__main__":
    print(tfrt.raw_ops.RunningPeak(x=[1.0, 3.0, 2.0]).numpy())
