"""Once this package is installed, every tfrt program and command knows these, without importing it."""

import tfrt


@tfrt.extend.register_op("Cube", metadata=lambda x: x)
def cube(x):
    return x**3


@tfrt.extend.register_kernel("example.triple", "i32 -> i32")
def triple(number):
    return 3 * number
