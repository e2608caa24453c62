"""tfrt.function: traced, it does what the same Python does eagerly."""

import copy
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, program, randoms, steps_of, tool

import tfrt
from tfrt import TensorSpec
from tfrt import raw_ops as ops

WEIGHTS, BIAS = randoms(5, 7), randoms(7)


def dense(x):
    return ops.Relu(features=ops.BiasAdd(value=x @ WEIGHTS, bias=BIAS))


def test_it_is_traced_once_for_each_kind_of_arguments():
    traces = []

    @tfrt.function
    def scale(x, factor=2):
        """Multiplies."""
        traces.append((x.shape, factor))
        return x * factor

    for x, factor in ((randoms(2), 2), (tfrt.constant(randoms(2, seed=1)), 2), (randoms(3), 2), (randoms(2), 3)):
        assert_same(scale(x, factor=factor).numpy(), np.asarray(x) * factor)
    assert traces == [((2,), 2), ((3,), 2), ((2,), 3)]
    assert (scale.__name__, scale.__doc__) == ("scale", "Multiplies.")


def test_nested_arguments_and_results_and_methods():
    class Layer:
        def __init__(self, offset):
            self.offset = offset

        @tfrt.function
        def __call__(self, pair, named):
            return {"sum": [pair[0] + pair[1] + self.offset, None], "same": (named["x"], named["x"], 3)}

    for offset in (1, 2):
        result = Layer(offset)((np.float32(1), np.float32(2)), named={"x": np.array([b"a"], object)})
        assert (float(result["sum"][0]), result["sum"][1]) == (3 + offset, None)
        assert [item.numpy().tolist() for item in result["same"]] == [[b"a"], [b"a"], 3]


def test_a_saved_function_is_a_model_with_a_models_fusions(tmp_path):
    function = tfrt.function(dense, input_signature=[TensorSpec([None, 5])])
    function.save(tmp_path / "dense.bef")
    model = tfrt.load(tmp_path / "dense.bef")
    signature = model.signatures["serving_default"]
    assert (signature.inputs["x"], signature.outputs["output_0"].dtype) == (TensorSpec([None, 5]), np.float32)
    for x in (randoms(1, 5), randoms(9, 5)):
        assert_same(model(x=x)["output_0"], np.maximum(x @ WEIGHTS + BIAS, 0))
        assert_same(function(x.tolist()).numpy(), np.maximum(x @ WEIGHTS + BIAS, 0))
    assert steps_of(model, {"x": x}) == ["_FusedMatMul"]
    with pytest.raises(tfrt.Error, match=r"must have shape \[\?, 5\]"):
        function(randoms(2, 4))


def collatz(n):
    def step(n, count):
        return tfrt.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return tfrt.while_loop(lambda n, _: n != 1, step, (n, 0))[1]


def test_control_flow_eagerly_traced_as_text_and_saved(tmp_path):
    function = tfrt.function(collatz)
    assert [int(run(np.int32(n))) for n in (1, 27) for run in (collatz, function)] == [0, 0, 111, 111]
    assert "tfrt_model.while" in function.mlir() and "tfrt_model.if" in function.mlir()
    assert program(tmp_path, function.mlir())["main"](np.int32(27)) == 111
    function.save(tmp_path / "collatz.bef")
    assert tfrt.load(tmp_path / "collatz.bef")(n=27)["output_0"] == 111
    assert b"tfrt_model.while" in tool("tfrt_translate", "--bef-to-mlir", tmp_path / "collatz.bef").stdout


def test_a_loop_may_change_shapes_and_its_body_is_fused(tmp_path):
    @tfrt.function
    def grow(x, turns):
        def body(i, rows, state):
            state = ops.Tanh(x=state @ WEIGHTS @ WEIGHTS.T)
            return i + 1, ops.ConcatV2(values=[rows, state], axis=0), state

        return tfrt.while_loop(lambda i, *_: i < turns, body, [0, x, x])[1]

    rows = [randoms(1, 5)]
    for turns in range(4):
        assert_same(grow(rows[0], np.int32(turns)).numpy(), np.concatenate(rows), 1e-4)
        rows.append(np.tanh(rows[-1] @ WEIGHTS @ WEIGHTS.T))
    grow.save(tmp_path / "grow.bef")
    assert "_FusedMatMul" in steps_of(tfrt.load(tmp_path / "grow.bef"), {"x": rows[0], "turns": 2})


EXPRESSIONS = st.recursive(
    st.integers(0, 5),
    lambda inner: st.tuples(st.sampled_from(["add", "cond", "while", "count", "swap"]), inner, inner, inner),
    max_leaves=14,
)


@settings(max_examples=150)
@given(EXPRESSIONS)
def test_random_programs_match_eager_execution(expression):
    counter = tfrt.Variable(0.0)

    def evaluate(node, scope):
        if isinstance(node, int):
            return scope[node] if node < len(scope) else tfrt.constant(float(node))
        kind, a, b, c = node
        if kind == "cond":
            return tfrt.cond(evaluate(a, scope) > 3, lambda: evaluate(b, scope), lambda: evaluate(c, scope))
        if kind == "count":
            counter.assign_add(evaluate(a, scope))
            return evaluate(b, scope) - counter
        if kind == "add":
            return evaluate(a, scope) + evaluate(b, scope) * 0.5

        def body(i, p, q):
            return i + 1, *((q, p) if kind == "swap" else (evaluate(c, [p, q, *scope]), q))

        return tfrt.while_loop(lambda i, *_: i < 3, body, (0, evaluate(a, scope), evaluate(b, scope)))[1]

    def run(x, y):
        return evaluate(expression, [x, y])

    traced = tfrt.function(run)
    for x, y in ((1.0, 7.0), (5.0, 2.0)):
        outcomes = []
        for call in (run, traced):
            counter.assign(0)
            outcomes.append((float(call(tfrt.constant(x), tfrt.constant(y))), float(counter.numpy())))
        assert outcomes[0] == pytest.approx(outcomes[1])


def test_variables_are_shared_with_eager_code_and_saved_with_their_values(tmp_path):
    total = tfrt.Variable([0.0, 0])

    @tfrt.function
    def add(x):
        before = total.read_value()
        total.assign_add(x)
        return {"before": before}

    add(np.ones(2, np.float32))
    total.assign(total * 10)
    assert add(np.ones(2, np.float32))["before"].numpy().tolist() == [10, 10]
    add.save(tmp_path / "add.bef")
    model = tfrt.load(tmp_path / "add.bef")
    assert [model(x=[1, 2])["before"].tolist() for _ in range(2)] == [[11, 11], [12, 13]]
    assert total.numpy().tolist() == [11, 11]


def test_each_variable_argument_has_its_own_trace():
    bump, a, b = tfrt.function(lambda variable: variable.assign_add(1)), tfrt.Variable(0), tfrt.Variable(10)
    assert bump(a) is bump(b) is bump(a) is None
    assert (a.numpy(), b.numpy()) == (2, 11)


def test_errors_point_at_the_users_line():
    line = sys._getframe().f_lineno

    def divide(x, y):
        z = ops.FloorDiv(x=x, y=y, name="ratio")
        ops.Assert(condition=z[0] > 0, data=["negative"])

    function, one = tfrt.function(divide), np.ones(2, np.int32)
    for y, offset, message in ((one[[0] * 3], 3, "broadcast"), (0 * one, 3, "by zero"), (-one, 4, "negative")):
        with pytest.raises(tfrt.Error, match=f"test_function.py:{line + offset}: .*{message}"):
            function(one, y)


def leak(x):
    kept = []
    tfrt.cond(x > 0, lambda: kept.append(x + 1), lambda: None)
    return kept[0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: x if x > 0 else -x, "tfrt.cond"),
        (lambda x: np.sqrt(x), "no value"),
        (lambda x: tfrt.Variable(1.0), "outside tfrt.function"),
        (lambda x: tfrt.cond(x > 0, lambda: 1, lambda: 1.0), "one dtype"),
        (lambda x: tfrt.cond(x > 0, lambda: 1, lambda: (1, 1)), "one structure"),
        (lambda x: tfrt.cond([True, True], lambda: 1, lambda: 1), "scalar"),
        (lambda x: tfrt.while_loop(lambda x: x < 1, lambda x: (x, x), [x]), r"must return \(tensor,\)"),
        (lambda x: object(), "object"),
        (lambda x, y: x, "missing"),
        (leak, "outside the function, branch or loop"),
    ],
)
def test_misuse(body, message):
    with pytest.raises(tfrt.Error, match=message):
        tfrt.function(body)(np.float32(1))
    assert float(ops.Neg(x=1.0)) == -1


def test_dicts_keep_their_order_and_any_array_is_data():
    class Mutable:
        value = 1.0

        def __array__(self, dtype=None, copy=None):
            return np.array([self.value], np.float32)

    join, b = tfrt.function(lambda **parts: {"z": ops.ConcatV2(values=list(parts.values()), axis=0), "a": 0}), Mutable()
    for b.value in (1, 3):
        result = join(b=b, a=np.float32([2]))
        assert (list(result), result["z"].numpy().tolist()) == (["z", "a"], [b.value, 2])


@pytest.mark.parametrize(
    "body",
    [
        lambda x, n: x[n] / 2,
        lambda x, n: ops.Range(start=0, limit=n, delta=1) / 2,
        lambda x, n: ops.Reshape(tensor=x, shape=[n, -1]) / 2,
        lambda x, n: tfrt.constant(x) + tfrt.function(lambda y: y * 2, input_signature=[TensorSpec([], np.int32)])(3),
    ],
)
def test_a_trace_knows_the_dtypes_that_eager_code_does(body):
    arguments = tfrt.constant([1, 3]), tfrt.constant(1)
    assert_same(tfrt.function(body)(*arguments).numpy(), body(*arguments).numpy())


def test_a_copied_object_has_its_own_traces():
    class Scaler:
        @tfrt.function
        def apply(self, x):
            return x * self.factor

    original = Scaler()
    original.factor = tfrt.Variable(2.0)
    original.apply(1.0)
    for other in (copy.copy(original), copy.deepcopy(original)):
        other.factor = tfrt.Variable(10.0)
        assert (float(other.apply(1.0)), float(original.apply(1.0))) == (10, 2)
