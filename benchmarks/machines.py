"""Pods across machines, and large ones: `python benchmarks/machines.py`. Making the machines takes root.

A float32 all-reduce between two network namespaces races a bare MPI_Allreduce in the same processes, in turns. Then a
pod of 32 hosts comes up on this machine, under each launcher.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

BIN = Path(sys.executable).parent
TWO_MACHINES = [sys.executable, Path(__file__).parent.parent / "tests" / "machines.py"]
SIZES = {"4 B": 4, "64 KiB": 64 << 10} | {f"{count} MiB": count << 20 for count in (1, 2, 4, 8, 16, 64)}
LARGE_POD = "32"


def race(turns: str) -> None:
    import tfrt

    pod = tfrt.distributed.initialize()
    from mpi4py import MPI

    groups = tfrt.constant([list(range(pod.num_hosts))])
    for name, size in SIZES.items():
        array = np.ones(size // 4, np.float32)
        x, result = tfrt.constant(array), np.empty_like(array)
        calls = (
            lambda x=x: np.asarray(tfrt.raw_ops.CrossReplicaSum(input=x, group_assignment=groups)),
            lambda array=array, result=result: MPI.COMM_WORLD.Allreduce(array, result) or result,
        )
        times, count = {call: [] for call in calls}, max(1, min(20, (16 << 20) // size))
        for _ in range(int(turns)):
            for call, listed in times.items():
                assert call()[-1] == pod.num_hosts
                start = time.perf_counter()
                for _ in range(count):
                    call()
                listed.append((time.perf_counter() - start) / count)
        ours, bare = map(statistics.median, times.values())
        if pod.host_id == 0:
            cells = f"{ours * 1e6:,.0f} us | {bare * 1e6:,.0f} us | {ours / bare:.2f}"
            print(f"| 2 x {pod.num_hosts // 2} | {name} | {cells} |")


def come_up(launched: str) -> None:
    import tfrt

    pod = tfrt.distributed.initialize(300)
    assert int(tfrt.distributed.all_reduce(1)) == pod.num_hosts
    first = time.time()
    tfrt.distributed.initialize(300)
    if pod.host_id == 0:
        print(f"{first - float(launched):.1f} s from the launch, and {time.time() - first:.2f} s to initialise again")


def main() -> None:
    print("| Machines x hosts | Size | tfrt | MPI_Allreduce | Ratio |\n" + "|---" * 5 + "|", flush=True)
    for hosts, turns in (("2", "15"), ("4", "3")):
        launch = [BIN / "tfrt", "launch", "--hosts", "10.77.0.1,10.77.0.2", "-n", hosts]
        output = subprocess.check_output([*TWO_MACHINES, *launch, __file__, "race", turns], text=True)
        print(output.replace("[0] ", ""), end="", flush=True)
    for launcher in ([BIN / "tfrt", "launch", "-n", LARGE_POD], [BIN / "mpiexec", "-n", LARGE_POD, sys.executable]):
        command = [*launcher, __file__, "come_up", str(time.time())]
        output = subprocess.check_output(command, text=True, env=os.environ | {"UCX_TLS": "self,sm"})
        print(f"{LARGE_POD} hosts under {launcher[0].name}: {output.removeprefix('[0] ')}", end="")


if __name__ == "__main__":
    {"race": race, "come_up": come_up}[sys.argv[1]](sys.argv[2]) if sys.argv[1:] else main()
