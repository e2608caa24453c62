"""TensorFlow's ops, a file for each family. Importing this package registers them."""

from tfrt.ops import (  # noqa: F401
    assembly,
    convolution,
    elementwise,
    fused,
    gradients,
    image,
    linalg,
    normalization,
    reduction,
    shape,
    slicing,
    state,
)
