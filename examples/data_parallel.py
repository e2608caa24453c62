"""Trains a small classifier with each replica on its own share of the data.

    tfrt launch -n 2 --cores-per-host 2 examples/data_parallel.py

Any number of hosts and cores that divides the batch gives the same model, as does plain `python`.
"""

import numpy as np

import tfrt
from tfrt import raw_ops as ops

BATCH, CLASSES, WIDTH, STEPS, RATE = 240, 3, 32, 600, 0.5


def spirals() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    labels, radii = rng.integers(CLASSES, size=BATCH), rng.uniform(0.1, 1, BATCH)
    angles = 2 * np.pi * labels / CLASSES + 3 * radii
    return np.stack([radii * np.cos(angles), radii * np.sin(angles)], 1).astype(np.float32), labels


@tfrt.function
def step(weights, x, labels):
    w1, b1, w2 = weights
    hidden = ops.Tanh(x=x @ w1 + b1)
    losses, of_logits = ops.SparseSoftmaxCrossEntropyWithLogits(features=hidden @ w2, labels=labels)
    of_hidden = ops.TanhGrad(y=hidden, dy=ops.MatMul(a=of_logits, b=w2, transpose_b=True))
    gradients = [
        ops.MatMul(a=x, b=of_hidden, transpose_a=True),
        ops.BiasAddGrad(out_backprop=of_hidden),
        ops.MatMul(a=hidden, b=of_logits, transpose_a=True),
    ]
    totals = [ops.CrossReplicaSum(input=gradient, group_assignment=everyone) for gradient in gradients]
    for weight, total in zip(weights, totals, strict=True):
        weight.assign_sub(total * (RATE / BATCH))
    return tfrt.distributed.all_reduce(ops.Mean(input=losses, axis=0), reduction="mean")


def train() -> float:
    rng = np.random.default_rng(1)
    weights = [tfrt.Variable(rng.normal(size=shape), np.float32) for shape in ((2, WIDTH), (WIDTH,), (WIDTH, CLASSES))]
    x, labels = (array[tfrt.distributed.replica_id() :: pod.num_replicas] for array in spirals())
    for _ in range(STEPS):
        loss = step(weights, x, labels)
    return float(loss)


with tfrt.distributed.initialize() as pod:
    everyone = [list(range(pod.num_replicas))]
    losses = pod.run(train)
    if pod.host_id == 0:
        print(f"{pod.num_replicas} replicas reached a loss of {losses[0]:.3f}")
