"""Collectives on a pod in this process, against NumPy."""

import contextlib
import threading

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, eventually, export, program

import tfrt
from tfrt import raw_ops as ops
from tfrt.distributed import all_gather, all_reduce, broadcast, initialize, replica_id

SUMMED = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.int32, np.uint32]
PAIRS = [[0, 1], [2, 3]]


@pytest.fixture
def pod():
    with initialize(cores_per_host=4) as started:
        yield started


def on_replicas(inputs, function):
    with initialize(cores_per_host=len(inputs)) as pod:
        return pod.run(lambda: function(inputs[replica_id()]).numpy())


@st.composite
def assignments(draw):
    size = draw(st.integers(1, 8))
    order = draw(st.permutations(range(size * draw(st.integers(1, 8 // size)))))
    return np.reshape(order, (-1, size))


def tensors(count, shape, dtype):
    """Any bits at all for narrow types: NaNs, subnormals and sums that overflow."""
    rng, dtype = np.random.default_rng([count, *shape]), np.dtype(dtype)
    if dtype in (np.float32, np.float64):
        return (rng.standard_normal((count, *shape)) * 10.0 ** rng.integers(-42, 9, (count, *shape))).astype(dtype)
    return (
        rng.integers(0, 256, count * int(np.prod(shape)) * dtype.itemsize, np.uint8).view(dtype).reshape(count, *shape)
    )


def group_of(groups, replica):
    return groups[np.argwhere(groups == replica)[0, 0]]


def reduced(members, reduction):
    dtype = members.dtype
    wide = np.float32 if dtype.itemsize == 2 else object if dtype.kind in "iu" and reduction == "mean" else dtype
    total, *others = np.split(members.astype(wide), len(members))
    for other in others:
        total = {"min": np.minimum, "max": np.maximum}.get(reduction, np.add)(total, other)
    if reduction == "mean":
        total = np.sign(total) * (abs(total) // len(members)) if wide is object else total / len(members)
    return total.astype(dtype).reshape(members.shape[1:])


SHAPES = st.sampled_from([(), (0,), (3, 0), (1,), (3,), (5, 7), (8193,), (70_001,)])


@settings(max_examples=150)
@given(
    assignments(), SHAPES, st.sampled_from([*SUMMED, np.int64]), st.sampled_from(["sum", "sum", "min", "max", "mean"])
)
@np.errstate(all="ignore")
def test_all_members_get_the_same_bits_summed_in_order_and_rounded_once(groups, shape, dtype, reduction):
    inputs = tensors(groups.size, shape, dtype)
    if reduction == "sum" and dtype is not np.int64:
        results = on_replicas(inputs, lambda x: ops.CrossReplicaSum(input=x, group_assignment=groups))
    else:
        results = on_replicas(inputs, lambda x: all_reduce(x, reduction=reduction, groups=groups))
    for group in groups:
        expected, first = reduced(inputs[group], reduction), results[group[0]]
        assert (first.dtype, first.shape) == (expected.dtype, shape)
        np.testing.assert_array_equal(*(x.astype(np.float32) if x.itemsize == 2 else x for x in (first, expected)))
        assert {results[member].tobytes() for member in group} == {first.tobytes()}


@pytest.mark.parametrize("dtype", SUMMED[:2])
def test_every_16_bit_value_in_every_instruction_set(dtype, instruction_set):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    inputs = np.stack([every, np.roll(every, 1000)])
    with np.errstate(all="ignore"):
        expected = reduced(inputs, "sum").astype(np.float32)
    # Each instruction set needs a plan of its own.
    result = on_replicas(inputs, tfrt.function(all_reduce))[0]
    np.testing.assert_array_equal(result.astype(np.float32), expected)


@settings(max_examples=60)
@given(assignments(), st.lists(st.sampled_from([0, 1, 2, 3, 45]), min_size=1, max_size=3), st.data())
def test_moving_collectives(groups, sizes, data):
    members, (split, concat) = groups.shape[1], (data.draw(st.integers(0, len(sizes) - 1)) for _ in range(2))
    sizes[split] *= members
    inputs, source = (
        tensors(groups.size, sizes, data.draw(st.sampled_from([np.uint8, np.int32]))),
        data.draw(st.integers(0, members - 1)),
    )
    targets = data.draw(st.permutations(range(groups.size)))
    pairs = np.reshape(list(enumerate(targets))[data.draw(st.integers(0, 2)) :], (-1, 2)).astype(int)
    axes = {"split_dimension": split, "concat_dimension": concat, "split_count": members}

    def check():
        me = replica_id()
        x, group = inputs[me], group_of(groups, me)
        results = [
            ops.AllToAll(input=x, group_assignment=groups, **axes),
            all_gather(x, axis=concat - len(sizes), groups=groups),
            broadcast(x, source=source, groups=groups),
            ops.CollectivePermute(input=x, source_target_pairs=pairs),
        ]
        blocks = [np.split(inputs[member], members, split)[group.tolist().index(me)] for member in group]
        senders = [inputs[sender] for sender, target in pairs if target == me] or [0 * x]
        expected = [
            np.concatenate(blocks, concat),
            np.concatenate(inputs[group], concat),
            inputs[group[source]],
            senders[0],
        ]
        for result, wanted in zip(results, expected, strict=True):
            assert_same(result.numpy(), wanted)

    with initialize(cores_per_host=groups.size) as pod:
        pod.run(check)


def test_tensorflows_keyed_collectives(pod):
    def run():
        x, keys = np.float32([replica_id()]), {"group_size": 4, "group_key": 1, "instance_key": 7}
        mean = ops.CollectiveReduceV2(input=x, ordering_token=[], merge_op="Add", final_op="Div", **keys)
        gathered = ops.CollectiveGatherV2(input=x, ordering_token=[], **keys)
        is_sender = replica_id() == 2
        sent = (
            ops.CollectiveBcastSendV2(input=x, **keys)
            if is_sender
            else ops.CollectiveBcastRecvV2(shape=[1], T="float32", **keys)
        )
        return [result.numpy().tolist() for result in (mean, gathered, sent, all_gather(replica_id()))]

    assert pod.run(run) == [[[1.5], [0, 1, 2, 3], [2], [0, 1, 2, 3]]] * 4


@pytest.mark.parametrize("attributes", ["", "attributes {tfrt.sync}"])
def test_in_mlir(pod, tmp_path, attributes):
    sums = "\n".join(f'%{x}s = "tf.CrossReplicaSum"(%{x}, %g) : (!t.tensor, !t.tensor) -> !t.tensor' for x in "ab")
    main = program(
        tmp_path,
        f"""func.func @main(%a: !t.tensor, %b: !t.tensor) -> (!t.tensor, !t.tensor) {attributes} {{
          %g = "tf.Const"() {{value = dense<{PAIRS}> : tensor<2x2xi32>}} : () -> !t.tensor
          {sums}
          tfrt.return %as, %bs : !t.tensor, !t.tensor
        }}""",
    )["main"]
    results = pod.run(lambda: {tuple(map(int, main(np.int32(replica_id()), np.int32(10)))) for _ in range(300)})
    assert results == [{(1, 20)}] * 2 + [{(5, 20)}] * 2


def test_each_core_has_its_own_copy_of_a_models_variables(pod, tmp_path):
    total = tf.Variable(100.0)

    def add(x):
        return {"total": total.assign_add(tf.raw_ops.CrossReplicaSum(input=x, group_assignment=PAIRS))}

    model = tfrt.load(export(tmp_path, add, ("x", []), variables=[total]))
    assert pod.run(lambda: [float(model(x=replica_id())["total"]) for _ in range(3)][-1]) == [103, 103, 115, 115]
    futures = pod.run(lambda: [model.submit({"x": step}) for step in range(30)])
    assert [float(own[-1].result()["total"]) for own in futures] == [973, 973, 985, 985]


@tfrt.extend.register_op("Signals", stateful=True)
def signals(x):
    reached.set()
    return x


reached = threading.Event()


@pytest.mark.parametrize("wrap", [lambda call: call, tfrt.function])
def test_work_goes_on_while_a_collective_waits(wrap):
    reached.clear()
    step = wrap(lambda x: all_reduce(x) + ops.Signals(x=x))

    def run():
        assert replica_id() == 0 or reached.wait(60)
        return float(step(np.float32(1)))

    with initialize(cores_per_host=2) as pod:
        assert pod.run(run) == [3, 3]


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([[0, 1], [1, 2]], "replica 1 is repeated"),
        ([[0, 1], [2, 4]], "replica 3 is not named"),
        ([[-1, 0, 1, 2]], "replica 3 is not named"),
        ([[0, 1]], "hold 2 replicas, but the pod has 4"),
        ([[0, 1], [2]], "not an array"),
        ([0, 1, 2, 3], "rank 2"),
        (np.zeros((2, 0), int), "empty"),
    ],
)
def test_a_bad_assignment_is_refused_by_a_replica_alone(pod, groups, message):
    def run():
        if replica_id() == 0:
            with pytest.raises(tfrt.Error, match=message) as raised:
                ops.CrossReplicaSum(input=1.0, group_assignment=groups)
            assert raised.value.code == tfrt.Code.INVALID_ARGUMENT
        return float(all_reduce(1.0))

    assert pod.run(run) == [4] * 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.CrossReplicaSum(input=np.int64(1), group_assignment=PAIRS), "dtypes"),
        (lambda: broadcast("text"), "dtypes"),
        (lambda: broadcast(1, source=4), "member 4"),
        (lambda: all_reduce(1, reduction="product"), "one of"),
        (lambda: ops.CollectivePermute(input=1, source_target_pairs=[[0, 1], [2, 1]]), "Target 1 appears more"),
        (lambda: ops.CollectivePermute(input=1, source_target_pairs=[[0, 4]]), "names replica 4"),
        (
            lambda: ops.AllToAll(
                input=[1, 2, 3], group_assignment=PAIRS, concat_dimension=0, split_dimension=0, split_count=2
            ),
            "not divisible",
        ),
    ],
)
def test_other_bad_arguments(pod, call, message):
    with pytest.raises(tfrt.Error, match=message):
        pod.run(call)


@pytest.mark.parametrize(
    ("call", "sides"),
    [
        (lambda odd: all_reduce(np.ones(2 + odd, np.float32)), ["float32[2]", "float32[3]"]),
        (lambda odd: all_reduce(np.ones(1 + 99_999 * odd, np.float32)), ["[1]", "[100000]"]),
        (lambda odd: all_reduce(1 if odd else 1.0), ["int32", "float32"]),
        (lambda odd: broadcast(1) if odd else all_reduce(1), ["Broadcast", "AllReduce"]),
        (lambda odd: all_reduce(1, reduction="max" if odd else "sum"), ["max", "sum"]),
        (lambda odd: all_reduce(1, groups=[[0, 2], [1, 3]] if odd else PAIRS), ["[[0, 2], [1, 3]]", str(PAIRS)]),
    ],
)
def test_members_that_disagree_all_raise_with_both_sides_and_stay_in_step(pod, call, sides):
    def run():
        with pytest.raises(tfrt.Error) as raised:
            call(replica_id() == 3).numpy()
        assert all(side in str(raised.value) for side in sides) and raised.value.code == tfrt.Code.INVALID_ARGUMENT
        return int(all_reduce(1))

    assert pod.run(run) == [4] * 4


def test_groups_may_differ_in_shape(pod):
    sizes = [1, 1, 99_999, 99_999]
    totals = pod.run(lambda: [all_reduce(np.ones(sizes[replica_id()]), groups=PAIRS).numpy().sum() for _ in range(20)])
    assert totals == [[2 * size] * 20 for size in sizes]


def test_a_core_that_raises_or_returns_frees_the_others_and_the_pod_recovers(pod):
    with pytest.raises(ZeroDivisionError):
        pod.run(lambda: all_reduce(1 / (replica_id() - 2)).numpy())
    with pytest.raises(tfrt.Error, match="replica 1 returned without"):
        pod.run(lambda: replica_id() == 1 or all_reduce(1).numpy())
    pod.barrier()
    assert pod.run(lambda: pod.barrier() or int(all_reduce(replica_id()))) == [6] * 4


def test_a_time_out_lists_who_arrived():
    over = threading.Event()

    def run():
        try:
            return over.wait(60) if replica_id() == 1 else all_reduce(1).numpy()
        finally:
            over.set()

    with initialize(0.2, cores_per_host=3) as pod, pytest.raises(tfrt.Error) as raised:
        pod.run(run)
    assert raised.value.code == tfrt.Code.DEADLINE_EXCEEDED
    assert "replicas [0, 2] arrived, and replicas [1], of hosts [0], did not" in str(raised.value)


@pytest.mark.parametrize("closes", [None, True, False])
def test_whether_cancellation_closes_chips(closes, tmp_path):
    tfrt.function(lambda x: all_reduce(all_reduce(x))).save(tmp_path / "twice.bef", tfrt.TensorSpec([]))
    model, cancelled = tfrt.load(tmp_path / "twice.bef"), threading.Event()

    def run():
        if replica_id() == 0:
            future = model.submit({"x": 1})
            eventually(future.running)
            return future.cancel() and cancelled.set()
        assert cancelled.wait(60)
        return float(model(x=1)["output_0"])

    with initialize(cores_per_host=2, tpu_cancellation_closes_chips=closes) as pod:
        if closes is False:
            assert pod.run(run) == [None, 4]
            assert pod.run(lambda: float(model.submit({"x": 2}).result()["output_0"])) == [8, 8]
            return
        for call in (run, replica_id):
            with pytest.raises(tfrt.Error, match="closed the chips of host 0"):
                pod.run(call)


def test_without_a_replica(pod):
    for call in (replica_id, lambda: all_reduce(1), lambda: pod.run(lambda: pod.run(int))):
        with pytest.raises(tfrt.Error) as raised:
            call()
        assert raised.value.code == tfrt.Code.FAILED_PRECONDITION
    with initialize():
        assert (replica_id(), int(all_reduce(5))) == (0, 5)
    for call in (pod.barrier, lambda: all_gather(1), lambda: all_reduce(1)):
        with pytest.raises(tfrt.Error):
            call()


def test_a_failed_input_does_not_put_replicas_out_of_step(pod):
    def run():
        with contextlib.suppress(tfrt.Error):
            return float(all_reduce(ops.GatherV2(params=[1.0], indices=replica_id() // 3, axis=0)))
        return float(all_reduce(10.0))

    with pytest.raises(tfrt.Error, match="replica 3, on host 0, failed"):
        pod.run(run)


def test_a_run_waits_for_the_submitted_ones_and_a_trace_knows_its_replica(pod, tmp_path):
    tfrt.function(lambda x: sum(all_reduce(x + replica_id()) for _ in range(8))).save(tmp_path / "m.bef", np.int32(0))
    model = tfrt.load(tmp_path / "m.bef")

    def run():
        future = model.submit({"x": 1})
        return int(model(x=100)["output_0"]), int(future.result()["output_0"])

    assert pod.run(run) == [(8 * 406, 8 * 10)] * 4


def test_a_write_outside_the_pod_reaches_every_core(pod, tmp_path):
    total = tf.Variable(0.0)
    model = tfrt.load(export(tmp_path, lambda x: {"total": total.assign_add(x)}, ("x", []), variables=[total]))
    pod.run(lambda: model(x=1))
    model(x=10)
    assert pod.run(lambda: float(model(x=0)["total"])) == [11] * 4
