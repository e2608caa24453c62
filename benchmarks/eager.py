"""Times op-by-op execution: `python benchmarks/eager.py`. Each figure is the median of interleaved rounds."""

import os
import statistics
import subprocess
import sys
import time

import numpy as np

import tfrt

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
CHAIN = 5000


def additions() -> dict[str, float]:
    """Seconds for each add of 4 x 4 tensors, in a chain whose end is read."""
    import tensorflow as tf
    import torch

    def by_keyword(add, x):
        y = x
        for _ in range(CHAIN):
            y = add(x=y, y=x)
        return np.asarray(y)

    def by_position(add, x):
        y = x
        for _ in range(CHAIN):
            y = add(y, x)
        return np.asarray(y)

    ones = np.ones((4, 4), np.float32)
    chains = {
        "tfrt": (by_keyword, tfrt.raw_ops.AddV2, tfrt.constant(ones)),
        "PyTorch": (by_position, torch.add, torch.tensor(ones)),
        "TensorFlow": (by_keyword, tf.raw_ops.AddV2, tf.constant(ones)),
        "NumPy": (by_position, np.add, ones),
    }
    times = {name: [] for name in chains}
    for _ in range(30):
        for name, (chain, add, x) in chains.items():
            start = time.perf_counter()
            total = chain(add, x)
            times[name].append((time.perf_counter() - start) / CHAIN)
            assert (total == CHAIN + 1).all()
    return {name: statistics.median(listed) for name, listed in times.items()}


def imports() -> dict[str, float]:
    first_op = "import tfrt; tfrt.raw_ops.AddV2(x=1.0, y=2.0).numpy()"
    times = {code: [] for code in ("import numpy", "import tfrt", first_op)}
    for _ in range(20):
        for code, listed in times.items():
            start = time.perf_counter()
            subprocess.run([sys.executable, "-c", code], check=True)
            listed.append(time.perf_counter() - start)
    return {code: statistics.median(listed) for code, listed in times.items()}


def resident_megabytes() -> float:
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def million_ops() -> str:
    """Every thousandth op is costly, so that those after it wait for it."""
    small, large = tfrt.constant(np.ones((4, 4), np.float32)), tfrt.constant(np.eye(256, dtype=np.float32))
    total, readings = small, []
    for index in range(1_100_000):
        total = tfrt.raw_ops.AddV2(x=total, y=small)
        if index % 1000 == 0:
            total += (large @ large)[0, 1]
        if index % 100_000 == 99_999:
            readings.append(resident_megabytes())
    assert (total.numpy() == 1_100_001).all()
    time.sleep(0.1)  # the last task may still be letting go of its inputs
    return f"{readings[-1] - readings[0]:+.1f} MB, {tfrt.testing.live_async_values()} async values alive"


if __name__ == "__main__":
    started = imports()
    for code, seconds in started.items():
        print(f"{code}: {seconds * 1e3:.0f} ms, {seconds / started['import numpy']:.2f} of NumPy's")
    print(f"a million ops: {million_ops()}")
    added = additions()
    for name, seconds in added.items():
        print(f"{name} adds in {seconds * 1e6:.2f} us, {seconds / added['PyTorch']:.2f} of PyTorch's time")
