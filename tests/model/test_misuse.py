"""What newcomers try first either works, or gives an error that says what to do."""

import pickle

import numpy as np
import pytest
from support import DIGITS, EXAMPLES

import tfrt

IMAGE = np.zeros((1, 8, 8, 1), np.uint8)
ENDLESS = []
ENDLESS.append(ENDLESS)
MISTAKES = {
    r"inputs \['image'\] by name": lambda: tfrt.load(DIGITS)(IMAGE),
    "pass its path": lambda: pickle.dumps(tfrt.load(DIGITS)),
    "on a local disk": lambda: tfrt.load("memory://model"),
    "digits/model' is one": lambda: tfrt.load(DIGITS.parent),
    "variables' is not a SavedModel.*model' is one": lambda: tfrt.load(DIGITS / "variables"),
    "but a host program": lambda: tfrt.load(EXAMPLES / "fib.mlir"),
    "zero byte": lambda: tfrt.load(DIGITS, allow_files=["a\0"]),
    "file system's encoding": lambda: tfrt.load("\ud800"),
    "path must be a string": lambda: tfrt.function(abs).save(None, IMAGE.astype(np.float32)),
    "true_fn must be a function": lambda: tfrt.cond(True, 1, 2),
    "cond must be a function": lambda: tfrt.while_loop(True, abs, [1]),
    "cannot be assigned": lambda: tfrt.constant([1]).__setitem__(0, 2),
    "equally long": lambda: tfrt.constant([["a"], ["b", "c"]], "string"),
    "may nest at most": lambda: tfrt.raw_ops.Neg(x=ENDLESS),
    "attribute 'alpha'": lambda: tfrt.raw_ops.LeakyRelu(features=1.0, alpha=10**400),
    "an op must be a function": lambda: tfrt.extend.register_op("NoFunction")(3),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_explained(message):
    with pytest.raises(tfrt.Error, match=message):
        MISTAKES[message]()


def test_numbers_may_come_as_objects_as_from_a_data_frame():
    model = tfrt.load(DIGITS, threads=np.int64(1))
    np.testing.assert_equal(model(image=IMAGE.astype(object)), model(image=IMAGE))
    assert tfrt.constant(np.array([1, 2.5], object)).numpy().tolist() == [1, 2.5]


def test_a_variable_is_formatted_like_its_value():
    assert f"{tfrt.Variable(0.5):.2f}" == "0.50"
