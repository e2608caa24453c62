"""Trains the model in this folder, and saves a digit that it has not seen as seven.png.

    pip install ".[examples]" && python examples/digits/train.py

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository,
CC BY 4.0), as scikit-learn ships it: 1,797 labelled images of 8 x 8 pixels.
"""

import argparse
import shutil
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from PIL import Image
from sklearn.datasets import load_digits

HELD_OUT = 300


def build() -> keras.Model:
    image = keras.Input((8, 8, 1), name="image")
    x = layers.Rescaling(1 / 255)(image)
    for filters in (16, 32):
        x = layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
        x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
    x = layers.Dropout(0.3)(layers.Flatten()(layers.MaxPooling2D()(x)))
    return keras.Model(image, layers.Dense(10, activation="softmax")(x))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent, help="the folder for both files")
    folder = parser.parse_args().output
    keras.utils.set_random_seed(0)
    digits = load_digits()
    images, labels = np.round(digits.images * 255 / 16).astype(np.uint8)[..., None], digits.target
    model = build()
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(images[:-HELD_OUT], labels[:-HELD_OUT], epochs=30, verbose=0)
    _, accuracy = model.evaluate(images[-HELD_OUT:], labels[-HELD_OUT:], verbose=0)
    print(f"accuracy on {HELD_OUT} held-out digits: {accuracy:.1%}")

    archive = keras.export.ExportArchive()
    archive.track(model)
    spec = tf.TensorSpec((None, 8, 8, 1), tf.float32, "image")
    archive.add_endpoint("serving_default", lambda image: {"probabilities": model(image, training=False)}, [spec])
    shutil.rmtree(folder / "model", ignore_errors=True)
    archive.write_out(str(folder / "model"), verbose=False)
    Image.fromarray(images[-HELD_OUT:][labels[-HELD_OUT:] == 7][0, ..., 0]).save(folder / "seven.png")


if __name__ == "__main__":
    main()
