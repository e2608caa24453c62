"""parse_example and parse_single_example, against tf.io's."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from record_files import example
from support import assert_same

import tfrt
from tfrt import io

EXAMPLES = st.fixed_dictionaries(
    {"x": st.lists(st.floats(-9, 9, width=32), min_size=4, max_size=4)},
    optional={
        "id": st.integers(-(2**63), 2**63 - 1),
        "names": st.lists(st.binary(max_size=3), min_size=2, max_size=2),
        "tags": st.lists(st.binary(max_size=3), max_size=3),
        "counts": st.lists(st.integers(0, 9), max_size=3),
        "steps": st.integers(0, 3).map(lambda count: [0.5, 1.5] * count),
        "words": st.lists(st.binary(max_size=3), max_size=3),
    },
).map(lambda features: example(**features))


def features_of(module):
    return {
        "x": module.FixedLenFeature([2, 2], np.float32),
        "id": module.FixedLenFeature([], tf.int64, -1),
        "names": module.FixedLenFeature([1, 2], "string", ["a", "é"]),
        "tags": module.VarLenFeature(tf.string),
        "counts": module.VarLenFeature(np.int64),
        "steps": module.FixedLenSequenceFeature([2], np.float32, True, -1.0),
        "words": module.FixedLenSequenceFeature([], tf.string, allow_missing=True),
    }


def assert_parsed_alike(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        if isinstance(value, tf.SparseTensor):
            for part in io.SparseTensor._fields:
                assert_same(getattr(actual[name], part).numpy(), getattr(value, part).numpy(), 0)
        else:
            assert_same(actual[name].numpy(), value.numpy(), 0)


def parse_batch(records):
    return io.parse_example(records, features_of(io))


def parse_one(record):
    return io.parse_single_example(record, features_of(io))


TRACED_BATCH = tfrt.function(parse_batch, input_signature=[tfrt.TensorSpec([None], "string")])
TRACED_ONE = tfrt.function(parse_one)


@settings(max_examples=40)
@given(st.lists(EXAMPLES, max_size=4))
def test_results_are_tensorflows_eager_and_traced(records):
    expected = tf.io.parse_example(tf.constant(records, tf.string), features_of(tf.io))
    for parsed in (parse_batch(records), parse_batch(tfrt.constant(records, "string")), TRACED_BATCH(records)):
        assert_parsed_alike(parsed, expected)
    for record in records[:1]:
        expected = tf.io.parse_single_example(record, features_of(tf.io))
        for parsed in (parse_one(record), TRACED_ONE(tfrt.constant(record))):
            assert_parsed_alike(parsed, expected)


def test_traced_results_have_dtypes_and_shapes_to_compute_with():
    @tfrt.function(input_signature=[tfrt.TensorSpec([None], "string")])
    def scaled(records):
        parsed = parse_batch(records)
        assert (parsed["x"].shape, parsed["steps"].shape) == ((None, 2, 2), (None, None, 2))
        assert parsed["counts"].values.dtype == np.int64
        return parsed["x"][:, 1] / 2, parsed["id"] + 1

    for _ in range(3):
        halves, ids = scaled([example(x=[1.0, 2.0, 3.0, 4.0], id=2**40)] * 3000)
        assert (halves.numpy().tolist(), ids.numpy().tolist()) == ([[1.5, 2]] * 3000, [2**40 + 1] * 3000)


@pytest.mark.parametrize(
    ("serialized", "feature", "message"),
    [
        ([example(x=1), example()], io.FixedLenFeature([], np.int64), "record 1: feature 'x' is required"),
        ([example(x=1)], io.FixedLenFeature([2], np.int64), "must have 2 values, but has 1"),
        ([example(x=1)], io.VarLenFeature(np.float32), "must be of type float32, but is of type int64"),
        ([b"\xff"], io.VarLenFeature(np.int64), "not a well-formed example"),
        ([[b""]], io.VarLenFeature(np.int64), r"a vector of records, but has shape \[1, 1\]"),
        ([1], io.VarLenFeature(np.int64), "must be string"),
        ([b""], io.FixedLenFeature([], np.float64), "dtype"),
        ([b""], io.FixedLenFeature([None], np.int64), "must be known"),
        ([b""], io.FixedLenFeature([2**62, 4], np.int64), "beyond the limits"),
        ([b""], io.FixedLenFeature([2], np.int64, 0), "must have 2 values, but has 1"),
        ([b""], io.FixedLenFeature([], np.int64, 0.5), "default of feature 'x' must be int64"),
        ([b""], io.FixedLenSequenceFeature([], np.int64), "allow_missing=True"),
        ([b""], np.int64, "must map names to"),
    ],
)
def test_mistakes(serialized, feature, message):
    with pytest.raises(tfrt.Error, match=f"parse_example: .*{message}"):
        io.parse_example(serialized, {"x": feature})


def test_a_batch_is_not_a_single_example():
    with pytest.raises(tfrt.Error, match="must be one record"):
        parse_one([b""])
