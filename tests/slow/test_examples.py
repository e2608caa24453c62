"""The examples that train a model or download one."""

import subprocess
import sys

import numpy as np
import pytest
from support import EXAMPLES, tool

pytestmark = pytest.mark.timeout(900)


def run_example(name, *arguments):
    return subprocess.run([sys.executable, EXAMPLES / name, *arguments], stdout=subprocess.PIPE, check=True).stdout


def test_the_digits_model_can_be_trained_again(tmp_path):
    run_example("digits/train.py", "--output", tmp_path)
    tool("tfrt", "run", "model", "--input", "seven.png", "--output", "out.npy", cwd=tmp_path)
    assert np.load(tmp_path / "out.npy").argmax() == 7


def test_the_published_resnet_sees_a_cat(tmp_path):
    assert b" cat" in run_example("resnet50.py", "--model", tmp_path / "model").splitlines()[1]
