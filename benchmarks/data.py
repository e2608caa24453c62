"""Times input pipelines against tf.data, and watches their memory: `python benchmarks/data.py [rates] [memory]`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from eager import resident_megabytes

import tfrt

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
RECORDS, ROUNDS, EPOCHS = 200_000, 5, 50


def write_examples(path: Path) -> None:
    import tensorflow as tf

    example = tf.train.Example()
    with tfrt.io.TFRecordWriter(path) as writer:
        for number, row in enumerate(np.random.default_rng(0).random((RECORDS, 32)).tolist()):
            example.features.feature["x"].float_list.value[:] = row
            example.features.feature["id"].int64_list.value[:] = [number]
            writer.write(example.SerializeToString())


def pipeline(library, path: Path, is_tuned: bool):
    features = {"x": library.io.FixedLenFeature([32], "float32"), "id": library.io.FixedLenFeature([], "int64")}
    batches = library.data.TFRecordDataset(str(path)).shuffle(10_000, seed=1).batch(256)
    calls = library.data.AUTOTUNE if is_tuned else None
    parsed = batches.map(lambda batch: library.io.parse_example(batch, features), num_parallel_calls=calls)
    return parsed.prefetch(calls) if is_tuned else parsed


def rates(path: Path) -> None:
    """The median of interleaved rounds. Each round's ids must be the same, in the same order, in all four."""
    import tensorflow as tf

    datasets = {
        f"{name}{', AUTOTUNE and prefetch' * is_tuned}": pipeline(library, path, is_tuned)
        for name, library in (("tf.data", tf), ("tfrt", tfrt))
        for is_tuned in (False, True)
    }
    times = {name: [] for name in datasets}
    for _ in range(ROUNDS):
        orders = []
        for name, dataset in datasets.items():
            start = time.perf_counter()
            ids = [batch["id"] for batch in dataset.as_numpy_iterator()]
            times[name].append(time.perf_counter() - start)
            orders.append(np.concatenate(ids))
        assert len(orders[0]) == RECORDS and (np.array(orders) == orders[0]).all()
    found = {name: RECORDS / statistics.median(listed) for name, listed in times.items()}
    best = max(rate for name, rate in found.items() if name.startswith("tf.data"))
    for name, rate in found.items():
        print(f"{name}: {rate:,.0f} records/s, {rate / best:.1f} times tf.data's best")


def watch(path: str, epochs: str) -> None:
    """Runs in a process without TensorFlow."""
    dataset, peaks = pipeline(tfrt, Path(path), is_tuned=True), []
    for _ in range(int(epochs)):
        peaks.append(max(resident_megabytes() for index, _ in enumerate(dataset) if index % 16 == 0))
    readings = ", ".join(f"{peaks[n - 1]:.1f} MB in epoch {n}" for n in (1, 2, 10, EPOCHS) if n <= len(peaks))
    print(f"a file of {os.path.getsize(path) / 1e6:.0f} MB: at most {readings}")


def memory(path: Path) -> None:
    large = path.with_name("large")
    with large.open("wb") as file:
        file.writelines([path.read_bytes()] * 20)
    for file, epochs in ((path, EPOCHS), (large, 1)):
        subprocess.run([sys.executable, __file__, "watch", file, str(epochs)], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["watch"]:
        sys.exit(watch(*sys.argv[2:]))
    with tempfile.TemporaryDirectory() as folder:
        write_examples(examples := Path(folder) / "examples")
        for part in sys.argv[1:] or ("rates", "memory"):
            {"rates": rates, "memory": memory}[part](examples)
