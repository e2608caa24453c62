"""A kernel of one's own, for custom_kernel.mlir."""

import numpy as np

import tfrt


@tfrt.extend.register_kernel("demo.norm", "!t.tensor -> f32 {order: i32}")
def norm(tensor, *, order):
    return np.linalg.norm(tensor.ravel(), order)
