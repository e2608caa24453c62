"""What an op, a function and a large tensor cost on a worker on this machine."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import tfrt

PIPELINED = 1000


def seconds(run, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def pipeline(x):
    for _ in range(PIPELINED):
        x = -x
    x.numpy()


def measure(device):
    x, negate = tfrt.constant([1.0], device=device), tfrt.function(lambda x: -x)
    large = tfrt.constant(np.ones(300_000_000, np.uint8))
    print(f"an op and its result       {seconds(lambda: (-x).numpy(), 200) * 1e3:6.2f} ms")
    print(f"a function and its result  {seconds(lambda: negate(x).numpy(), 200) * 1e3:6.2f} ms")
    print(f"each op of a pipeline      {seconds(lambda: pipeline(x), 5) / PIPELINED * 1e3:6.2f} ms")
    print(f"300 MB there and back      {seconds(lambda: large.to(device).numpy(), 3):6.2f} s")


if __name__ == "__main__":
    with subprocess.Popen(
        [Path(sys.executable).parent / "tfrt", "worker"], stdout=subprocess.PIPE, text=True
    ) as worker:
        try:
            with tfrt.distributed.connect({"worker": [worker.stdout.readline().split()[-1]]}) as cluster:
                measure(cluster.devices[0])
        finally:
            worker.terminate()
