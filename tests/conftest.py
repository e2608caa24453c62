import os

import hypothesis
import pytest

from tfrt.backends.cpu import instruction_sets

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# oneDNN's kernels drop NaNs and skip checks that TensorFlow's own make, so the plain ones are the oracle.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(params=list(instruction_sets.SUPPORTED))
def instruction_set(request, monkeypatch):
    monkeypatch.setenv(instruction_sets.VARIABLE, request.param)
