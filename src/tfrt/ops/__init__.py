"""TensorFlow's ops, a file for each family. Importing this package registers them."""

from tfrt.ops import (  # noqa: F401
    assembly,
    collectives,
    convolution,
    elementwise,
    fused,
    gradients,
    image,
    linalg,
    losses,
    normalization,
    reduction,
    shape,
    slicing,
    state,
)
