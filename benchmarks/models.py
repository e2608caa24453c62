"""Exports a benchmark model as a SavedModel: `python benchmarks/models.py NAME FOLDER`. The weights are random."""

import sys

import keras
import numpy as np
from keras import layers


def mlp() -> keras.Model:
    return keras.Sequential([keras.Input((64,)), *(layers.Dense(128, "relu") for _ in range(4)), layers.Dense(10)])


def gelu(x: keras.KerasTensor) -> keras.KerasTensor:
    """Keras's own uses Erfc, which the converter to ONNX lacks."""
    return 0.5 * x * (1 + keras.ops.erf(x * 0.5**0.5))


def encoder() -> keras.Model:
    x = tokens = keras.Input((128, 384))
    for _ in range(6):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(12, 32)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(384)(layers.Dense(1536, gelu)(x)))
    return keras.Model(tokens, x)


def calibrated(model: keras.Model) -> keras.Model:
    """Sets batch norm's statistics from a batch. With the initial ones, activations vanish and any answer is close."""
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(np.random.default_rng(1).random((4, *model.input_shape[1:]), np.float32), training=True)
    return model


BUILDERS = {
    "resnet50": lambda: calibrated(keras.applications.ResNet50(weights=None, classifier_activation=None)),
    "mobilenet_v2": lambda: calibrated(keras.applications.MobileNetV2(weights=None, classifier_activation=None)),
    "encoder": encoder,
    "mlp": mlp,
}

if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    BUILDERS[sys.argv[1]]().export(sys.argv[2], verbose=False)
