"""Races tfrt and PyTorch with CUDA graphs on ResNet-50 at batch 1, on one GPU.

Both have the same weights, fold batch norm, compute in float32 without TF32, and go from a NumPy array to a NumPy
array. PyTorch tunes cuDNN and runs in both of its layouts, of which the faster counts. They take turns, and the figures
are medians. The exit status is 1 if the outputs disagree with TensorFlow's, or tfrt is the slower.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable

import keras
import models
import numpy as np
import torch
from race import TOLERANCE, difference
from torch.nn import functional

import tfrt

ROUNDS, RUNS = 10, 100
Run = Callable[[np.ndarray], np.ndarray]


def torch_twin(model: keras.Model, device: str, layout: torch.memory_format) -> Callable[[torch.Tensor], torch.Tensor]:
    """Keras's ResNet-50, for a channels-last image."""
    convolutions = {}
    for layer in model.layers:
        if isinstance(layer, keras.layers.Conv2D):
            name = layer.name.removesuffix("_conv")
            norm = model.get_layer(f"{name}_bn")
            (filter, bias), (gamma, beta, mean, variance) = layer.get_weights(), norm.get_weights()
            scale = gamma / np.sqrt(variance + norm.epsilon)
            weight = torch.tensor((filter * scale).transpose(3, 2, 0, 1), device=device).contiguous(
                memory_format=layout
            )
            shift = torch.tensor((bias - mean) * scale + beta, device=device)
            convolutions[name] = weight, shift, layer.strides, len(filter) // 2
    dense, dense_bias = (torch.tensor(array, device=device) for array in model.layers[-1].get_weights())
    blocks = [name.removesuffix("_1") for name in convolutions if name.endswith("_1")]

    def convolve(name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.conv2d(x, *convolutions[name])

    def forward(image: torch.Tensor) -> torch.Tensor:
        x = image.permute(0, 3, 1, 2).contiguous(memory_format=layout)
        x = functional.max_pool2d(convolve("conv1", x).relu_(), 3, 2, 1)
        for block in blocks:
            shortcut = convolve(f"{block}_0", x) if f"{block}_0" in convolutions else x
            x = convolve(f"{block}_2", convolve(f"{block}_1", x).relu_()).relu_()
            x = convolve(f"{block}_3", x).add_(shortcut).relu_()
        return torch.addmm(dense_bias, x.mean((2, 3)), dense)

    return forward


def graphed(forward: Callable[[torch.Tensor], torch.Tensor], example: np.ndarray) -> Run:
    image, stream, graph = torch.tensor(example, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            forward(image)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        logits = forward(image)
    sent, received = (torch.empty(tensor.shape, pin_memory=True) for tensor in (image, logits))

    # The default keeps the weights, to which the graph has only addresses.
    def run(array: np.ndarray, _weights: object = forward) -> np.ndarray:
        np.copyto(sent.numpy(), array)
        image.copy_(sent, non_blocking=True)
        graph.replay()
        received.copy_(logits, non_blocking=True)
        torch.cuda.current_stream().synchronize()
        return received.numpy().copy()

    return run


def main() -> int:
    tfrt.constant(0, device="cuda")  # says what is missing, before the slow export
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    keras.utils.set_random_seed(0)
    source, image = models.BUILDERS["resnet50"](), np.random.default_rng(0).random((1, 224, 224, 3), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        source.export(folder, verbose=False)
        model = tfrt.load(folder, device="cuda")
    signature = model.signatures["serving_default"]
    (input_name,), (output_name,) = signature.inputs, signature.outputs
    runs: dict[str, Run] = {"tfrt": lambda array: model.run({input_name: array})[output_name]}
    for name, layout in {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}.items():
        runs[f"PyTorch, {name}"] = graphed(torch_twin(source, "cuda", layout), image)

    latencies = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            for _ in range(RUNS):
                start = time.perf_counter()
                run(image)
                latencies[name].append(time.perf_counter() - start)
    medians, expected = {name: statistics.median(each) for name, each in latencies.items()}, source(image).numpy()
    errors = {name: difference({"logits": run(image)}, {"logits": expected}) for name, run in runs.items()}
    print(f"| {torch.cuda.get_device_name()} | Latency | Error |\n|---|---|---|")
    for name in runs:
        print(f"| {name} | {medians[name] * 1e3:.3g} ms | {errors[name]:.0e} |")
    ratio = medians.pop("tfrt") / min(medians.values())
    print(f"\ntfrt / PyTorch: {ratio:.2f} (the target is at most 1.0)")
    return 0 if ratio <= 1 and all(error <= TOLERANCE for error in errors.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
