"""Seeded races, for a sanitizer to watch: `stress.py SCENARIO ROUNDS`. Every answer is checked, and nothing may leak.

A seed fixes the work and when it is cancelled, but not how the threads interleave.
"""

import gc
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from support import EXAMPLES, assert_same, eventually, program, randoms

import tfrt
from tfrt import _native
from tfrt import raw_ops as ops

CORES, CALLERS = 4, 4
SIDE = 160  # products of this size are costly enough to be tasks, and to be parallel inside
SHIFT = np.roll(np.eye(SIDE, dtype=np.float32), 1, axis=1)  # x @ SHIFT rolls x, exactly
START = np.arange(SIDE * SIDE, dtype=np.float32).reshape(SIDE, SIDE) % 17


def from_many_threads(work, seed):
    with ThreadPoolExecutor(CALLERS) as pool:
        return list(pool.map(work, np.random.default_rng(seed).spawn(CALLERS)))


def saved(folder, function, *specs):
    tfrt.function(function).save(folder / "model.bef", *specs)
    return tfrt.load(folder / "model.bef")


def random_dataflow(folder, rng):
    """A function whose kernels fan out into tasks, calls and parallel loops, and the value that it gives for 3."""
    later = '"tfrt_test.async_add.i32"(%v{}, %v{}) : (i32, i32) -> i32'
    adds = [later, *["tfrt.add.i32 %v{}, %v{}", "tfrt.call @add(%v{}, %v{}) : (i32, i32) -> i32"] * 7]
    values, lines = [3], []
    for index in range(1, 200):
        a, b = rng.integers(index, size=2)
        lines.append(f"%v{index} = {rng.choice(adds).format(a, b)}")
        lines.append(f"%s{index} = tfrt.add.i32 %s{index - 1}, %v{index}")
        values.append(values[a] + values[b])
    body = "\n".join(lines)
    text = f"""
        func.func @add(%v0: i32, %v1: i32) -> i32 {{
          %twice = tfrt.add.i32 %v0, %v0
          %difference = tfrt.minus.i32 %v1, %v0
          %sum = tfrt.add.i32 %twice, %difference
          tfrt.return %sum : i32
        }}
        func.func @main(%v0: i32) -> (i32, !tfrt.chain) {{
          %s0 = tfrt.constant.i32 0
          %count = tfrt.constant.i32 1500
          %done = tfrt.parallel_for.i32 %s0 to %count fixed %v0 {{
            %unused = tfrt.call @add(%s0, %count) : (i32, i32) -> i32
            tfrt.return %unused : i32
          }}
          {body}
          tfrt.return %s199, %done : i32, !tfrt.chain
        }}"""
    return program(folder, text)["main"], (sum(values[1:]) + 2**31) % 2**32 - 2**31


def stealing_kernels(folder, seed):
    function, expected = random_dataflow(folder, np.random.default_rng(seed))
    answers = from_many_threads(lambda _: [function(3), function.submit(3).result(), function(3)], seed)
    assert answers == [[expected] * 3] * CALLERS


def stealing_ops(folder, seed):
    """Threads build on each other's unfinished ops, and drop them at any time."""
    shift = tfrt.constant(SHIFT)
    shared = [(tfrt.constant(START), START)] * 6

    def work(rng):
        for _ in range(30):
            (x, x_value), (y, y_value) = (shared[index] for index in rng.integers(len(shared), size=2))
            handle, value = ops.Maximum(x=x @ shift + 1, y=y), np.maximum(np.roll(x_value, 1, axis=1) + 1, y_value)
            shared[rng.integers(len(shared))] = handle, value
            if rng.random() < 0.2:
                assert_same(handle.numpy(), value, 0)

    from_many_threads(work, seed)
    for handle, value in shared:
        assert_same(handle.numpy(), value, 0)


def cancelling(folder, seed):
    """A run that is cancelled, or meets its deadline, gives the right answer or that error, and harms no other."""

    def roll(x, turns):
        step = lambda x, turn: (ops.Cumprod(x=x[None] @ SHIFT, axis=0)[0], turn + 1)  # noqa: E731
        return tfrt.while_loop(lambda x, turn: turn < turns, step, [x, 0])[0]

    model = saved(folder, roll, tfrt.TensorSpec([SIDE, SIDE]), tfrt.TensorSpec([], np.int32))
    dataflow, total = random_dataflow(folder, np.random.default_rng(seed))
    fib = tfrt.load_program(EXAMPLES / "fib.mlir")["fib"]
    runs = [  # None is the answer of a run that would never end
        (lambda **options: model.submit({"x": START, "turns": 5}, **options), np.roll(START, 5, axis=1)),
        (lambda **options: model.submit({"x": START, "turns": 2**31 - 1}, **options), None),
        (lambda **options: dataflow.submit(3, **options), total),
        (lambda **options: fib.submit(15, **options), 610),
        (lambda **options: fib.submit(90, **options), None),
    ]

    def work(rng):
        for index in rng.permutation(len(runs)):
            (submit, expected), delay = runs[index], 10 ** rng.uniform(-5, -1.5)
            way = rng.choice(["cancel", "deadline", "leave"][: 2 if expected is None else 3])
            future = submit(timeout=delay if way == "deadline" else None)
            if way == "cancel":
                time.sleep(delay)
                future.cancel()
            try:
                result = future.result()
            except tfrt.Error as error:
                assert error.code == {"cancel": tfrt.Code.CANCELLED, "deadline": tfrt.Code.DEADLINE_EXCEEDED}[way]
            else:
                assert np.array_equal(result["output_0"] if isinstance(result, dict) else result, expected)

    from_many_threads(work, seed)


def sharing_a_model(folder, seed):
    """Threads race to plan, to specialise and to take arenas, on shapes that are new to a model."""
    filters, depthwise = randoms(3, 3, 32, 32) / 17, randoms(3, 3, 32, 1) / 3
    window = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    calls = tfrt.Variable(0)

    def network(image):
        calls.assign_add(1)
        x = ops.Relu(features=ops.Conv2D(input=image, filter=filters, **window))
        x = ops.MaxPool(
            input=ops.DepthwiseConv2dNative(input=x, filter=depthwise, **window), ksize=[1, 2, 2, 1], **window
        )
        x = ops.Reshape(tensor=x, shape=[-1, 256, 32])
        scores = ops.Softmax(logits=ops.BatchMatMulV2(x=x, y=x, adj_y=True) / 32)
        return ops.Mean(input=scores @ x, axis=1)

    images = randoms(4, 16, 16, 32, seed=seed)
    expected = network(tfrt.constant(images)).numpy()
    model = saved(folder, network, tfrt.TensorSpec([None, 16, 16, 32]))
    function = tfrt.function(network, input_signature=[tfrt.TensorSpec([None, 16, 16, 32])])
    ways = [
        lambda image: model(image=image)["output_0"],
        lambda image: model.submit({"image": image}).result()["output_0"],
        lambda image: function(image).numpy(),
    ]

    def work(rng):
        choices = rng.integers(len(ways), size=12)
        for way in choices:
            rows = rng.permutation(len(images))[: rng.integers(1, len(images) + 1)]
            assert_same(ways[way](images[rows]), expected[rows])
        return (choices == 2).sum()

    function_calls = sum(from_many_threads(work, seed))
    assert calls.numpy() == 1 + function_calls


def summing_replicas(folder, seed):
    """Replicas run ahead of each other, with sums of one chunk and of several."""
    sizes = np.random.default_rng(seed).choice([1, 100, 9000, 70_001], 12)

    def replica():
        mine = tfrt.distributed.replica_id() + 1
        sums = [tfrt.distributed.all_reduce(np.arange(size, dtype=np.float32) * mine) for size in sizes]
        for size, total in zip(sizes, sums, strict=True):
            assert_same(total.numpy(), np.arange(size, dtype=np.float32) * 10, 0)

    with tfrt.distributed.initialize(cores_per_host=4) as pod:
        pod.run(replica)


SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (stealing_kernels, stealing_ops, cancelling, sharing_a_model, summing_replicas)
}


def nothing_is_held(scenario):
    gc.collect()
    _, _, allocated, freed = _native.counters()
    keeps_weights = scenario in (stealing_ops, sharing_a_model)  # packed, in the plans of eager ops
    return _native.live_async_values() == 0 and (allocated == freed or keeps_weights)


if __name__ == "__main__":
    os.sched_getaffinity = lambda _: range(CORES)  # so that there are workers to steal from, on any machine
    chosen, rounds = SCENARIOS[sys.argv[1]], int(sys.argv[2])
    for seed in range(rounds):
        print("seed", seed, file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            chosen(Path(folder), seed)
    eventually(lambda: nothing_is_held(chosen))
