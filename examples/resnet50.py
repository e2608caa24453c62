"""Builds ResNet-50 as a SavedModel from published weights, and classifies a photograph with tfrt.

    pip install ".[examples]" && python examples/resnet50.py [PHOTO]

The weights are microsoft/resnet-50 from Hugging Face. Without a photograph, it uses scikit-image's picture of a cat.
TensorFlow builds the model, and then runs it too: the exit status is 1 unless its top five are tfrt's.
"""

import argparse
import json
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from huggingface_hub import hf_hub_download
from keras import layers
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import tfrt

REPOSITORY = "microsoft/resnet-50"
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]) * 255, np.array([0.229, 0.224, 0.225]) * 255


def build(weights: dict[str, np.ndarray], depths: list[int]) -> keras.Model:
    def convolve(x: keras.KerasTensor, name: str, stride: int = 1) -> keras.KerasTensor:
        kernel = weights[f"{name}.convolution.weight"].transpose(2, 3, 1, 0)
        if len(kernel) > 1:
            x = layers.ZeroPadding2D(len(kernel) // 2)(x)
        convolution = layers.Conv2D(kernel.shape[3], len(kernel), stride, use_bias=False)
        normalization = layers.BatchNormalization(epsilon=1e-5)
        x = normalization(convolution(x))
        convolution.set_weights([kernel])
        parts = ("weight", "bias", "running_mean", "running_var")
        normalization.set_weights([weights[f"{name}.normalization.{part}"] for part in parts])
        return x

    image = keras.Input((224, 224, 3), name="image")
    x = layers.Normalization(mean=MEAN, variance=DEVIATION**2)(image)
    x = layers.ReLU()(convolve(x, "resnet.embedder.embedder", 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage, depth in enumerate(depths):
        for block in range(depth):
            name, stride = f"resnet.encoder.stages.{stage}.layers.{block}", 2 if stage and not block else 1
            shortcut = x if block else convolve(x, f"{name}.shortcut", stride)
            x = layers.ReLU()(convolve(x, f"{name}.layer.0"))
            x = layers.ReLU()(convolve(x, f"{name}.layer.1", stride))
            x = layers.ReLU()(convolve(x, f"{name}.layer.2") + shortcut)
    classifier = layers.Dense(1000, activation="softmax")
    probabilities = classifier(layers.GlobalAveragePooling2D()(x))
    classifier.set_weights([weights["classifier.1.weight"].T, weights["classifier.1.bias"]])
    return keras.Model(image, probabilities)


def read_photograph(path: Path | None) -> np.ndarray:
    if path is None:
        from skimage.data import chelsea

        photograph = Image.fromarray(chelsea())
    else:
        photograph = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    return np.asarray(ImageOps.fit(photograph, (256, 256)).crop((16, 16, 240, 240)), np.float32)[None]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo", nargs="?", type=Path)
    parser.add_argument("--model", type=Path, default=Path("build/models/resnet50_published"), help="where to save it")
    options = parser.parse_args()
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
    if not (options.model / "saved_model.pb").exists():
        weights = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
        build(weights, config["depths"]).export(options.model, verbose=False)

    image = read_photograph(options.photo)
    ours = tfrt.load(options.model)(image=image)["output_0"][0]
    reference = tf.saved_model.load(str(options.model))
    theirs = reference.signatures["serving_default"](image=tf.constant(image))["output_0"].numpy()[0]
    top, their_top = np.argsort(-ours)[:5], np.argsort(-theirs)[:5]
    print("    tfrt  TensorFlow")
    for index in top:
        print(f"{ours[index]:8.4%}  {theirs[index]:10.4%}  {config['id2label'][str(index)]}")
    return 0 if list(top) == list(their_top) else 1


if __name__ == "__main__":
    sys.exit(main())
