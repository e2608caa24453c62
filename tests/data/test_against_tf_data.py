import collections

import numpy as np
import pytest
import tensorflow as tf
from pipelines import listed, random_pipeline
from tensorflow.python.autograph.impl import api as autograph

import tfrt

Point = collections.namedtuple("Point", "x y")


@pytest.fixture(autouse=True)
def without_autograph(monkeypatch):
    """Converting each lambda's source would take most of the time."""
    monkeypatch.setattr(autograph, "tf_convert", lambda function, *_, **__: function)


@pytest.mark.parametrize("seed", range(120))
def test_random_pipelines(seed):
    ours, expected = random_pipeline(tfrt.data, seed), listed(random_pipeline(tf.data, seed))
    assert listed(ours) == expected and ours.cardinality() in (len(expected), tfrt.data.UNKNOWN_CARDINALITY)


@pytest.mark.parametrize("size", [0, 7, None])
def test_cardinality(size):
    def counts(data):
        ds = data.Dataset.range(3).repeat() if size is None else data.Dataset.range(2 * size, 0, -2)
        unknown = ds.filter(lambda n: n > 0)
        made = [ds.batch(3), ds.batch(3, True), ds.padded_batch(2), ds.skip(2), ds.skip(9), ds.take(5), ds.take(9)]
        made += [ds.repeat(), ds.repeat(3), ds.shard(3, 0), ds.shard(3, 2), unknown.take(2), unknown.batch(2)]
        made += [data.Dataset.zip(ds, other) for other in (ds, unknown, data.Dataset.from_tensor_slices([1, 2]))]
        made += [ds.map(abs).map(abs, 2).shuffle(2).cache().prefetch(1), data.Dataset.from_tensors([1, 2])]
        return [int(one.cardinality()) for one in made]

    assert counts(tfrt.data) == counts(tf.data)


def ragged(library):
    def rows():
        return ({"ids": np.arange(n * 2).reshape(n, 2), "text": ["x"] * (4 - n), "n": n} for n in (1, 3, 0, 2, 1))

    spec = library.TensorSpec
    signature = {"ids": spec([None, 2], "int64"), "text": spec([None], "string"), "n": spec([], "float32")}
    return library.data.Dataset.from_generator(rows, output_signature=signature)


CASES = {
    "python values": lambda m: m.data.Dataset.from_tensor_slices(([1, 2], [[0.5], [2]], ["é", b"\0"], [True, False])),
    "named tuple": lambda m: m.data.Dataset.from_tensor_slices(Point([1, 2], {"a": [3, 4]})).map(lambda p: [p.y, 7]),
    "from_tensors": lambda m: m.data.Dataset.from_tensors({"a": [[1, 2]], "b": "text"}).repeat(3).batch(2),
    "range of floats": lambda m: m.data.Dataset.range(9, -2, -4, output_type="float32"),
    "range at the limit": lambda m: m.data.Dataset.range(2**63 - 3, 2**63 - 1),
    "skip all": lambda m: m.data.Dataset.range(5).skip(-1),
    "repeat of nothing": lambda m: m.data.Dataset.range(5).filter(lambda x: x > 9).repeat(),
    "generator": ragged,
    "generator with types": lambda m: m.data.Dataset.from_generator(
        lambda n: ((i, [i, i]) for i in range(n)), ("int64", "float32"), ((), [2]), args=[3]
    ),
    "padded": lambda m: ragged(m).padded_batch(2),
    "padded as told": lambda m: ragged(m).padded_batch(
        2, {"ids": [None, 3], "text": [5], "n": []}, {"ids": np.int64(-1), "text": "-", "n": 0.0}, drop_remainder=True
    ),
    "reshuffled": lambda m: m.data.Dataset.range(3000).shuffle(1500, seed=0),
    "not reshuffled": lambda m: m.data.Dataset.range(30).shuffle(8, seed=3, reshuffle_each_iteration=False),
    "cached shuffle": lambda m: m.data.Dataset.range(30).shuffle(8, seed=3).cache(),
    "reshuffled epochs": lambda m: m.data.Dataset.range(9).shuffle(8, seed=3).batch(2).repeat(2),
    "reshuffled repeats": lambda m: m.data.Dataset.range(9).shuffle(8, seed=3).repeat(2),
}


@pytest.mark.parametrize("case", CASES)
def test_three_passes(case):
    ours, theirs = CASES[case](tfrt), CASES[case](tf)
    for _ in range(3):
        assert listed(ours.as_numpy_iterator()) == listed(theirs)


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_record_files(tmp_path, compression):
    for number, count in enumerate([40, 0, 3, 700]):
        writer = (tf, tfrt)[number % 2].io.TFRecordWriter
        with writer(str(tmp_path / f"{number}.tfrecord"), compression) as file:
            for index in range(count):
                ids = tf.train.Feature(int64_list={"value": [index] * (index % 3)})
                file.write(tf.train.Example(features={"feature": {"ids": ids}}).SerializeToString())

    def pipelines(m):
        names = m.data.Dataset.list_files(str(tmp_path / "*.tfrecord"), seed=4)
        features = {"ids": m.io.VarLenFeature(tf.int64)}
        records = m.data.TFRecordDataset(sorted(map(str, tmp_path.iterdir())), compression)
        yield m.data.TFRecordDataset(names, compression, num_parallel_reads=3)
        yield names.interleave(lambda name: m.data.TFRecordDataset(name, compression), 2, 5)
        yield records.shuffle(99, 1).batch(8).map(lambda batch: m.io.parse_example(batch, features)).unbatch().batch(5)

    assert list(map(listed, pipelines(tfrt))) == list(map(listed, pipelines(tf)))


def test_text_lines(tmp_path):
    names = [str(tmp_path / name) for name in "abc"]
    for name, text in zip(names, [b"one\r\n\r\ntwo", b"", b"three\nfour\n"], strict=True):
        (tmp_path / name).write_bytes(text)
    for reads in (None, 2):
        ours, theirs = (m.data.TextLineDataset(names, num_parallel_reads=reads).skip(1) for m in (tfrt, tf))
        assert listed(ours) == listed(theirs)
