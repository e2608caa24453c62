import collections
import json
import random
import re
import struct

import google_crc32c
import numpy as np
import pytest
from fixtures.make_cache_file import dataset as cached_dataset
from fixtures.make_iterator_state import pipeline as fixture_pipeline
from pipelines import listed, random_pipeline
from support import FIXTURES, ROOT, tool

import tfrt
from tfrt.data import Dataset

Pair = collections.namedtuple("Pair", "key value")
STATE = (FIXTURES / "iterator_v1.state").read_bytes()


def restored(dataset, state):
    iterator = iter(dataset)
    iterator.restore(state)
    return iterator


def test_random_pipelines_go_on_in_another_process(tmp_path):
    expected = []
    for seed in range(120):
        whole, iterator = listed(random_pipeline(tfrt.data, seed)), iter(random_pipeline(tfrt.data, seed))
        taken = random.Random(seed).randint(0, len(whole))
        for _ in range(taken):
            next(iterator)
        (tmp_path / str(seed)).write_bytes(iterator.save())
        assert listed(iterator) == whole[taken:], seed
        expected.append(repr(whole[taken:]))
    script = f"""
import tfrt, pipelines
for seed in range(120):
    iterator = iter(pipelines.random_pipeline(tfrt.data, seed))
    iterator.restore(open(f"{tmp_path}/{{seed}}", "rb").read())
    print(pipelines.listed(iterator))
"""
    assert tool("python", "-c", script, cwd=ROOT / "tests").stdout.decode().splitlines() == expected


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_files_and_a_shuffle_without_a_seed(tmp_path, compression):
    for name in "abc":
        with tfrt.io.TFRecordWriter(tmp_path / name, compression) as writer:
            for index in range(300):
                writer.write(f"{name}{index}".encode().ljust(2000))

    def pipeline():
        names = Dataset.list_files(tmp_path / "?")
        return tfrt.data.TFRecordDataset(names, compression, num_parallel_reads=2).shuffle(50).repeat(3).batch(100)

    iterator = iter(pipeline())
    states = [(iterator.save(), None), *((iterator.save(), batch) for batch in iterator)]
    batches = [batch for _, batch in states[1:]]
    for taken in (0, 1, 4, 9, 20, 27):
        assert listed(restored(pipeline(), states[taken][0])) == listed(batches[taken:])


def test_every_kind_of_element_and_error_survives():
    def element(n):
        sparse = tfrt.io.SparseTensor([[1]], ["x"], [n + 2])
        return Pair(b"\0" * n, {1: np.full([n, 0], 1j), 2: None, 3: sparse, 4: np.float16(1 / (int(n) - 2))})

    def pipeline():
        return Dataset.from_generator(lambda: range(6)).map(element, 4)

    iterator = iter(pipeline())
    next(iterator)
    again = restored(pipeline(), iterator.save())
    assert type(second := next(again)) is Pair and listed([second]) == listed([next(iterator)])
    for one in (again, iterator):
        with pytest.raises(tfrt.Error, match="ZeroDivisionError"):
            next(one)
    assert listed(again) == listed(iterator) != []


def test_version_1_stays_readable():
    assert listed(restored(fixture_pipeline(), STATE)) == listed(fixture_pipeline())[5:] != []


def test_version_1_of_a_cache_file_stays_readable_and_later_ones_are_refused(tmp_path):
    stored = (FIXTURES / "cache_v1.data").read_bytes()
    (tmp_path / "old").write_bytes(stored), (tmp_path / "new").write_bytes(stored[:8] + b"\2" + stored[9:])
    assert listed(Dataset.range(0).cache(tmp_path / "old")) == listed(cached_dataset()) != []
    with pytest.raises(tfrt.Error, match=r"cannot read the cache '.*new' at offset 0: its version is 2"):
        list(Dataset.range(0).cache(tmp_path / "new"))


@pytest.mark.parametrize("stage", [Dataset.skip, Dataset.take, Dataset.repeat, lambda ds, n: ds.shard(n + 1, 0)])
def test_a_count_beyond_its_stages_own_is_refused(stage):
    text = iter(ds := stage(Dataset.range(9).repeat(), 5)).save()[32:]
    text = re.sub(rb'"left":[05]', b'"left":%d' % 2**62, text)
    with pytest.raises(tfrt.Error, match="'left' must be from 0 to 5"):
        restored(ds, STATE[:12] + struct.pack("<IQQ", google_crc32c.value(text), len(text), 0) + text)


@pytest.mark.parametrize(
    "other", [Dataset.from_tensor_slices([1, 2, 4]).batch(2), Dataset.from_tensor_slices([1, 2, 3]).batch(3)]
)
def test_a_state_fits_only_its_own_dataset(other):
    iterator = iter(other)
    with pytest.raises(tfrt.Error, match=r"the state is of from_tensor_slices.*batch\(2") as raised:
        iterator.restore(iter(Dataset.from_tensor_slices([1, 2, 3]).batch(2)).save())
    assert raised.value.code == tfrt.Code.FAILED_PRECONDITION
    assert listed(iterator) == listed(other)


def test_damaged_states_are_refused():
    iterator = iter(fixture_pipeline())
    for at in [*range(40), *range(40, len(STATE), 37)]:
        for data in (STATE[:at], STATE[:at] + bytes([STATE[at] ^ 4]) + STATE[at + 1 :]):
            with pytest.raises(tfrt.Error, match="cannot restore"):
                iterator.restore(data)
    with pytest.raises(tfrt.Error, match="version is 2"):
        iterator.restore(STATE[:8] + b"\2" + STATE[9:])


def test_rows_without_data_are_bounded():
    ds = Dataset.from_tensor_slices(np.zeros((9, 0))).shuffle(4)
    next(iterator := iter(ds))
    state = iterator.save()
    assert len(list(restored(ds, state))) == 8
    text = state[32:].replace(b'"rows":3', b'"rows":%d' % 2**40).replace(b"[3,0]", b"[%d,0]" % 2**40)
    with pytest.raises(tfrt.Error, match="rows without data"):
        restored(ds, state[:12] + struct.pack("<IQQ", google_crc32c.value(text), len(text), 0) + text)


def test_a_generator_that_has_become_shorter_is_noticed():
    items = [1, 2, 3]
    iterator = iter(ds := Dataset.from_generator(lambda: items))
    next(iterator), next(iterator)
    del items[1:]
    with pytest.raises(tfrt.Error, match="had yielded 2 elements when it was saved, but now has 1"):
        next(restored(ds, iterator.save()))


def test_wrong_fields_under_a_right_checksum_raise_only_our_errors():
    size = int.from_bytes(STATE[16:24], "little")
    rng, payload, refused = random.Random(0), STATE[32 + size :], 0
    for _ in range(400):
        node = manifest = json.loads(STATE[32 : 32 + size])
        while True:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not isinstance(node[key], dict | list) or not node[key] or rng.random() < 0.1:
                break
            node = node[key]
        node[key] = rng.choice([None, -1, 0, 3, 2**70, "x", [], {}, True, [None]])
        text = json.dumps(manifest).encode()
        head = STATE[:12] + struct.pack("<IQQ", google_crc32c.value(text + payload), len(text), len(payload))
        try:
            list(restored(fixture_pipeline(), head + text + payload))
        except tfrt.Error:
            refused += 1
    assert refused > 300


def test_a_cache_in_a_file(tmp_path):
    calls = []

    def pipeline():
        return Dataset.range(5).map(lambda n: calls.append(n) or {"n": n, "text": b"x" * n}).cache(tmp_path / "kept")

    with iter(pipeline()) as partial:
        next(partial)
        with pytest.raises(tfrt.Error, match="still being written"):
            partial.save()
        assert next(partial)["n"] == 1
    assert not list(tmp_path.iterdir())
    whole, iterator = listed(pipeline()), iter(pipeline())
    next(iterator)
    assert listed(restored(pipeline(), iterator.save())) == whole[1:] and len(calls) == 7
    (tmp_path / "kept").write_bytes((tmp_path / "kept").read_bytes()[:-46])
    with pytest.raises(tfrt.Error, match="kept' at offset") as raised:
        list(pipeline())
    assert raised.value.code == tfrt.Code.DATA_LOSS
