"""Runs the two TPU programs of the conformance folder that is given, and checks their answers.

The arguments after it are a file for the trained weights, which a later run must match, and the cores of each host.
"""

import sys
from pathlib import Path

import numpy as np

import tfrt

folder = Path(sys.argv[1])
data, model = dict(np.load(folder / "train_step/data.npz")), tfrt.load(folder / "train_step/model")


def train() -> np.ndarray:
    rows = slice(8 * tfrt.distributed.replica_id(), 8 * tfrt.distributed.replica_id() + 8)
    steps = [model.run({"x": x[rows], "y": y[rows]}, "step") for x, y in zip(data["x"], data["y"], strict=True)]
    np.testing.assert_allclose([step["loss"] for step in steps], data["loss"], rtol=1e-5)
    np.testing.assert_allclose(steps[-1]["w2"], data["w2"], rtol=1e-5, atol=1e-6)
    return steps[-1]["w2"]


with tfrt.distributed.initialize(cores_per_host=int(sys.argv[3])) as pod:
    weights = pod.run(train)[0]
if not Path(sys.argv[2]).exists():
    np.save(sys.argv[2], weights)
assert weights.tobytes() == np.load(sys.argv[2]).tobytes()

if pod.num_hosts == 1:
    x = np.arange(16, dtype=np.float32).reshape(8, 2)
    graph = tfrt.load(folder / "replicate/model.pb", outputs=["topology:0", *(f"y{i}:0" for i in range(8))])
    outputs = graph.run({f"x{i}:0": x[i] for i in range(8)})
    assert tfrt.distributed.Topology(outputs["topology:0"].item()).num_cores == 8
    np.testing.assert_array_equal(
        [outputs[f"y{i}:0"] for i in range(8)], [x[i] + 2 * x[i % 2 :: 2].sum(0) for i in range(8)]
    )
print("right")
