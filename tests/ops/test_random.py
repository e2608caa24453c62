"""What a comparison with TensorFlow's rows cannot show: exact bits, distributions, seeds and forks."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from op_cases import FLOATS, i
from support import export, run_op

import tfrt
from tfrt import dtypes

COUNT = 50_000


def draw(name, dtype):
    (values,), _ = run_op(name, [i([COUNT])], {"dtype": dtypes.from_numpy(np.dtype(dtype)), "seed": 1})
    assert values.dtype == dtype
    return values.astype(float)


@pytest.mark.parametrize("dtype", FLOATS)
def test_stateless_uniform_floats_have_tensorflows_bits(dtype):
    ours, theirs = (x.raw_ops.StatelessRandomUniform(shape=[999], seed=[1, 2], dtype=dtype) for x in (tfrt, tf))
    assert ours.numpy().tobytes() == theirs.numpy().tobytes()


@pytest.mark.parametrize("dtype", FLOATS)
def test_distributions(dtype):
    uniform, normal, truncated = (draw(x, dtype) for x in ("RandomUniform", "RandomStandardNormal", "TruncatedNormal"))
    assert uniform.min() >= 0 and uniform.max() < 1 and np.abs(truncated).max() <= 2
    moments = [moment for values in (uniform, normal, truncated) for moment in (values.mean(), values.std())]
    assert moments == pytest.approx([0.5, 12**-0.5, 0, 1, 0, 0.8796], abs=0.015)


def test_integers_classes_and_shuffles():
    (integers,), _ = run_op("RandomUniformInt", [i([COUNT]), i(-1), i(3)], {"seed": 1})
    assert np.bincount(integers + 1) / COUNT == pytest.approx([0.25] * 4, abs=0.01)
    for rows in (1, 500):
        logits = np.log(i([[0.1, 0.6, 0.3]] * rows, np.float32))
        (classes,), _ = run_op("Multinomial", [logits, i(COUNT // rows)], {"seed": 1})
        assert np.bincount(classes.ravel()) / COUNT == pytest.approx([0.1, 0.6, 0.3], abs=0.01)
    pairs = np.arange(100).reshape(50, 2)
    (shuffled,), _ = run_op("RandomShuffle", [pairs], {})
    assert shuffled.tolist() != sorted(shuffled.tolist()) == pairs.tolist()


@pytest.mark.parametrize(("seed", "distinct"), [(0, 4), (-5, 2)])
def test_a_seed_gives_each_loaded_model_the_same_sequence(tmp_path, seed, distinct):
    def noise():
        return tf.raw_ops.RandomUniform(shape=[4], dtype=tf.float32, seed=seed)

    export(tmp_path, lambda x: x + noise() - noise(), ("x", [4]))
    models = [tfrt.load(tmp_path), tfrt.load(tmp_path)]
    runs = [model.run({"x": np.zeros(4, np.float32)})["output_0"] for model in models * 2]
    assert len({run.tobytes() for run in runs}) == distinct and runs[0].any()


FORKS = """
import os, sys, tfrt
def draw():
    return tfrt.raw_ops.RandomUniform(shape=[2], dtype="float64", seed=int(sys.argv[1])).numpy().tolist()
draw()
for _ in range(2):
    if not os.fork():
        print(draw(), flush=True)
        os._exit(0)
    os.wait()
print(draw())
"""


@pytest.mark.parametrize("seed", ["0", "3"])
def test_forked_children_repeat_neither_their_parent_nor_each_other(seed):
    printed = subprocess.run([sys.executable, "-c", FORKS, seed], capture_output=True, check=True, timeout=60).stdout
    assert len(set(printed.splitlines())) == 3
