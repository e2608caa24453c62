"""How time and memory grow when a job is ten times as large: `python benchmarks/scaling.py [JOB...]`.

Each figure comes from a fresh process with the cache off, after a tiny job of the same kind has paid for the imports.
Memory is the rise in the process's peak. Models are loaded and run three times, so that specialising counts too.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tfrt

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
USUAL_SIZES = {"nodes": 1_000, "weights": 10_000_000, "records": 100_000, "trips": 100_000}
WIDTH, LAYERS = 64, 10


def write_model(job: str, size: int, path: Path) -> None:
    """In TensorFlow 1's way, which is much the quicker for a long graph."""
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default(), tf.Session() as session:
        y = x = tf.placeholder(tf.float32, [1, WIDTH])
        if job == "nodes":
            for layer in range(size // 4):
                y = tf.tanh(y @ np.random.default_rng(layer).random((WIDTH, WIDTH), np.float32)) + y
        elif job == "weights":
            hidden = max(1, size // (LAYERS * WIDTH))
            for shape in [(WIDTH, hidden), (hidden, WIDTH)] * (LAYERS // 2):
                y = tf.tanh(y @ tf.Variable(tf.random.uniform(shape)))
        else:
            _, y = tf.while_loop(lambda trip, _: trip < size, lambda trip, y: (trip + 1, tf.tanh(y + x)), (0, x))
        session.run(tf.global_variables_initializer())
        tf.saved_model.simple_save(session, str(path), {"x": x}, {"y": y})


def write_records(size: int, path: Path) -> None:
    import tensorflow as tf

    example = tf.train.Example()
    example.features.feature["x"].float_list.value[:] = range(WIDTH)
    with tfrt.io.TFRecordWriter(path) as writer:
        for record in itertools.repeat(example.SerializeToString(), size):
            writer.write(record)


def run(job: str, path: str) -> None:
    if job == "records":
        features = {"x": tfrt.io.FixedLenFeature([WIDTH], "float32")}
        for batch in tfrt.data.TFRecordDataset(path).shuffle(10_000, seed=1).batch(256):
            tfrt.io.parse_example(batch, features)
        return
    with tfrt.load(path) as model:
        for _ in range(3):
            model(x=np.ones((1, WIDTH), np.float32))


def peak_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def measure(job: str, tiny: str, path: str) -> None:
    """Runs in a process without TensorFlow."""
    run(job, tiny)
    before, start = peak_megabytes(), time.perf_counter()
    run(job, path)
    print(time.perf_counter() - start, peak_megabytes() - before)


def print_row(job: str, folder: Path) -> None:
    sizes = 8, USUAL_SIZES[job], 10 * USUAL_SIZES[job]
    tiny, *paths = (folder / str(size) for size in sizes)
    for size, path in zip(sizes, [tiny, *paths], strict=True):
        write_records(size, path) if job == "records" else write_model(job, size, path)
    command, environment = [sys.executable, __file__, "--measure", job, tiny], os.environ | {"TFRT_CACHE_SIZE": "0"}
    (seconds, memory), (more_seconds, more_memory) = (
        map(float, subprocess.check_output([*command, path], env=environment).split()) for path in paths
    )
    times = f"{seconds:.2f} s | {more_seconds:.2f} s | {more_seconds / seconds:.1f}"
    print(f"| {sizes[1]:,} {job} | {times} | {memory:.0f} MB | {more_memory:.0f} MB |", flush=True)


def main() -> None:
    print("| Job | Time | At ten times the size | Ratio | Memory | At ten times the size |\n|---|---|---|---|---|---|")
    for job in sys.argv[1:] or USUAL_SIZES:
        with tempfile.TemporaryDirectory() as folder:
            print_row(job, Path(folder))


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["--measure"] else main()
