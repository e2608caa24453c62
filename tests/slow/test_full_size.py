"""Full-size models against TensorFlow. They take minutes, so only `make test-slow` runs them."""

import numpy as np
import pytest
from support import ROOT, assert_runs_like_tensorflow, tool

import tfrt

pytestmark = pytest.mark.timeout(900)

NAMES = [
    "resnet50",
    "mobilenet_v2",
    "efficientnet_b0",
    "convnext_tiny",
    "inception_v3",
    "bert_base",
    "unet",
    "lstm",
    "encoder_any_length",
]


@pytest.mark.parametrize("name", NAMES)
def test_it_gives_tensorflows_answers(name):
    folder, rng = ROOT / "build" / "models" / name, np.random.default_rng(0)
    if not (folder / "saved_model.pb").exists():
        tool("python", ROOT / "benchmarks" / "models.py", name, folder)
    with tfrt.load(folder) as model:
        specs = model.signatures["serving_default"].inputs
    for batch in (1, 3):
        inputs = {}
        for key, spec in specs.items():
            scale = {"ids": 30000, "mask": 8}.get(key, 1)  # an eighth of the tokens are masked
            inputs[key] = (rng.random((batch, *(size or 77 for size in spec.shape[1:]))) * scale).astype(spec.dtype)
        assert_runs_like_tensorflow(folder, inputs, tolerance=1e-4).close()
