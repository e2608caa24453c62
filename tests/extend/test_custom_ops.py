import asyncio
import contextlib
import ctypes
import gc
import os
import runpy
import shutil
import threading
import traceback
import weakref

import cffi
import numpy as np
import pytest
import tensorflow as tf
import threadpoolctl
from support import EXAMPLES, assert_same, eventually, export, program, randoms, steps_of, tool
from tensorflow.core.protobuf import saved_model_pb2

import tfrt
from tfrt import TensorSpec
from tfrt import raw_ops as ops
from tfrt.extend import register_compiled_op, register_kernel, register_op

FOLDER = EXAMPLES / "custom_ops"
runpy.run_path(FOLDER / "python_op.py")
runpy.run_path(FOLDER / "compiled_op.py")
log, release = [], threading.Event()


@register_op("Fails")
def fails(x):
    raise ValueError("no good")


@register_op("FailsLater", metadata=lambda x: x)
async def fails_later(x):
    raise ValueError("no good")


@register_op("Logs", outputs=(), stateful=True)
def logs(tensors: list, *, tag: str, sizes=(1, 2), dtype=np.int8):
    log.append((tag, sizes, dtype, [tensor.tolist() for tensor in tensors]))


@register_op(
    "Halves",
    outputs=("low", "high"),
    shape_inputs=["at"],
    metadata=lambda x, at: [TensorSpec([at], x.dtype), TensorSpec([x.shape[0] - at], x.dtype)],
)
def halves(x, at):
    return x[:at], x[at:]


@register_op("Positives")
def positives(x):
    return x[x > 0]


@register_op("Stuck", metadata=lambda x: x)
async def stuck(x):
    try:
        while not release.is_set():
            await asyncio.sleep(0.005)
    except asyncio.CancelledError:
        log.append("cancelled")
        raise
    return x


@register_op("Blocks", metadata=lambda x: x)
async def blocks(x):
    return ops.LookUp(keys=x).numpy()


@register_kernel("test.divide_later", "i32, i32 -> i32, i32, !tfrt.chain")
async def divide_later(a, b):
    while not release.is_set():
        await asyncio.sleep(0.005)
    return divmod(a, b)


@pytest.fixture(autouse=True)
def reset():
    log.clear(), release.clear()
    yield
    release.set()


@pytest.mark.parametrize(
    ("script", "output"),
    [("python_op", "[0. 1.]\n[ 9.24 15.23]\n"), ("compiled_op", "[20. 30.]\n"), ("numba_op", "[1. 3. 3.]\n")],
)
def test_example(script, output):
    assert tool("python", FOLDER / f"{script}.py").stdout.decode() == output


USES = [
    ("Softclip", "x", {"limit": 2.0}, lambda x: 2 * np.tanh(x / 2)),
    ("LookUp", "keys", {}, lambda x: x * 10),
    ("Blocks", "x", {}, lambda x: x * 10),
    ("ScaledRoot", "x", {"scale": 3.0}, lambda x: 3 * np.sqrt(x)),
    ("Positives", "x", {}, lambda x: x),
]


@pytest.mark.parametrize(("name", "input", "attributes", "reference"), USES)
def test_one_definition_works_everywhere(name, input, attributes, reference, tmp_path):
    x = np.abs(randoms(5))
    expected = reference(x) + 1

    def call(x):
        return getattr(ops, name)(**{input: x}, **attributes) + 1

    for run in (call, tfrt.function(call)):
        assert_same(run(x).numpy(), expected)
        assert run(x[:0]).numpy().shape == (0,)

    pairs = ", ".join(f"{key} = {value} : f32" for key, value in attributes.items())
    text = f"""func.func @main(%x: !t.tensor) -> !t.tensor {{
      %y = "tf.{name}"(%x) {{{pairs}}} : (!t.tensor) -> !t.tensor
      tfrt.return %y : !t.tensor
    }}"""
    assert_same(program(tmp_path, text)["main"](x), reference(x))

    path = export(tmp_path / "model", lambda x: {"y": tf.sin(x) + 1}, ("x", [None])) / "saved_model.pb"
    saved = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    for function in saved.meta_graphs[0].graph_def.library.function:
        for node in function.node_def:
            if node.op == "Sin":
                node.op = name
                for key, value in attributes.items():
                    node.attr[key].f = value
    path.write_bytes(saved.SerializeToString())
    model = tfrt.load(path)
    for _ in range(3):
        assert_same(model(x=x)["y"], expected)


def test_lists_attributes_and_effects_in_order():
    def run(x):
        ops.Logs(tensors=[x, x + 1], tag="first")
        ops.Logs(tensors=[], tag="second", sizes=[3], dtype="float64")
        return ops.Halves(x=x, at=1).high

    for call in (run, tfrt.function(run)):
        assert call(np.array([1, 2])).numpy().tolist() == [2]
        assert log == [("first", (1, 2), np.int8, [[1, 2], [2, 3]]), ("second", (3,), np.float64, [])]
        log.clear()


@pytest.mark.parametrize("name", ["Fails", "FailsLater"])
@pytest.mark.parametrize("wrap", [lambda call: call, tfrt.function])
def test_an_exception_arrives_with_its_cause_and_traceback(name, wrap):
    with pytest.raises(tfrt.Error, match=f"{name}: ValueError: no good") as raised:
        wrap(lambda x: getattr(ops, name)(x=x))(np.ones(2)).numpy()
    assert isinstance(raised.value.__cause__, ValueError)
    assert 'raise ValueError("no good")' in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("name", "metadata", "body", "message"),
    [
        ("Writes", None, lambda x: x.fill(0), "read-only"),
        ("WrongShape", lambda x: x, lambda x: x[1:], "promised"),
        ("WrongKind", lambda x: TensorSpec(x.shape, np.int32), lambda x: x, "must be int32"),
        ("ReturnsNothing", None, lambda x: None, "NoneType"),
        ("WrongMetadata", lambda x: x.shape, lambda x: x, "must return 1 TensorSpecs"),
    ],
)
def test_an_op_that_breaks_the_rules_is_an_error(name, metadata, body, message):
    register_op(name, metadata=metadata)(body)
    with pytest.raises(tfrt.Error, match=f"{name}: .*{message}"):
        getattr(ops, name)(x=np.ones(2)).numpy()


@pytest.mark.parametrize(
    "register",
    [
        lambda: register_op("Relu")(lambda x: x),
        lambda: register_op("lower")(lambda x: x),
        lambda: register_op(lambda x: x),
        lambda: register_op("Fresh")(lambda *x: x),
        lambda: register_op("Fresh")(lambda name: name),
        lambda: register_op("Fresh", outputs="y")(lambda x: x),
        lambda: register_op("Fresh", shape_inputs=["z"])(lambda x: x),
        lambda: register_compiled_op("Fresh", print, inputs=["x"], metadata=lambda x: x),
    ],
)
def test_a_wrong_registration_is_refused(register):
    with pytest.raises(tfrt.Error):
        register()


def test_a_compiled_op_joins_a_region_and_reports_its_error(tmp_path):
    function = tfrt.function(lambda x: ops.Exp(x=ops.ScaledRoot(x=x, name="root")))
    function.save(tmp_path / "root.bef", TensorSpec([2]))
    model = tfrt.load(tmp_path / "root.bef")
    assert steps_of(model, {"x": [1, 4]}) == ["ScaledRoot", "Exp"]
    with pytest.raises(tfrt.Error, match=r"root at .*element 1 is -4") as raised:
        model(x=[1, -4])
    assert raised.value.code == tfrt.Code.INVALID_ARGUMENT
    with pytest.raises(tfrt.Error, match="must be float32"):
        ops.ScaledRoot(x=[1])


def test_a_compiled_op_from_cffi_has_two_outputs_and_runs_without_the_gil(tmp_path):
    (tmp_path / "op.c").write_text("""#include "tfrt_op.h"
        int PyGILState_Check(void);
        int32_t probe(void* const* data, const TfrtLayout* const* layouts, const double* attributes, char* error) {
          *(int32_t*)data[1] = PyGILState_Check();
          *(int64_t*)data[2] = layouts[0]->shape[layouts[0]->rank - 1] * (layouts[0]->dtype == TFRT_FLOAT64);
          return 0;
        }""")
    command = f"cc -shared -fPIC -I{tfrt.extend.include_folder()} {tmp_path}/op.c -o {tmp_path}/op.so"
    assert os.system(command) == 0
    ffi = cffi.FFI()
    ffi.cdef("int32_t probe(void*, void*, void*, void*);")
    ctypes.CDLL(tmp_path / "op.so")  # keeps it loaded
    specs = [TensorSpec([], np.int32), TensorSpec([], np.int64)]
    pointer = ffi.dlopen(str(tmp_path / "op.so")).probe
    register_compiled_op("Probe", pointer, inputs=["x"], outputs=["has_gil", "width"], metadata=lambda x: specs)
    for call in (lambda x: ops.Probe(x=x), tfrt.function(lambda x: ops.Probe(x=x))):
        assert list(map(int, call(np.ones((2, 7))))) == [0, 7]


def test_an_unresolved_value_is_listed_with_its_kernel(tmp_path):
    text = """func.func @main(%a: i32, %b: i32) -> (i32, i32) {
      %q, %r, %c = "test.divide_later"(%a, %b) : (i32, i32) -> (i32, i32, !tfrt.chain)
      tfrt.return %q, %r : i32, i32
    }"""
    main = program(tmp_path, text)["main"]
    future, handle = main.submit(7, 2), ops.Stuck(x=1)
    eventually(lambda: {value.owed_by for value in tfrt.testing.unresolved_values()} == {"test.divide_later", "Stuck"})
    assert any("program.mlir:2" in (value.location or "") for value in tfrt.testing.unresolved_values())
    release.set()
    assert (future.result(), int(handle)) == ((3, 1), 1)
    eventually(lambda: not tfrt.testing.unresolved_values())
    with pytest.raises(tfrt.Error, match=r"program.mlir:2.*ZeroDivisionError"):
        main(1, 0)


def test_a_deadline_cancels_a_coroutine(tmp_path):
    tfrt.function(lambda x: ops.Stuck(x=x)).save(tmp_path / "stuck.bef", TensorSpec([]))
    assert tfrt.load(tmp_path / "stuck.bef").submit({"x": 1}, timeout=0.3).exception()
    eventually(lambda: log == ["cancelled"] and not tfrt.testing.unresolved_values())


def test_an_installed_package_is_found_beside_a_broken_one(tmp_path):
    site = tmp_path / "site"
    source = shutil.copytree(FOLDER / "plugin", tmp_path / "source")
    tool("python", "-m", "pip", "install", "--no-build-isolation", "--no-index", "--target", site, source)
    (site / "broken-1.dist-info").mkdir()
    (site / "broken-1.dist-info/METADATA").write_text("Name: broken\nVersion: 1\n")
    (site / "broken-1.dist-info/entry_points.txt").write_text("[tfrt.extensions]\nbroken = no_such_module\n")
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = tool("python", "-c", "import tfrt; print(int(tfrt.raw_ops.Cube(x=2)))", env=environment)
    assert done.stdout == b"8\n" and b"skipped the extension 'broken'" in done.stderr
    (tmp_path / "p.mlir").write_text(
        'func.func @main(%x: i32) -> i32 {\n %y = "example.triple"(%x) : (i32) -> i32\n tfrt.return %y : i32\n}'
    )
    assert tool("tfrt", "run", tmp_path / "p.mlir", "--input", "5", env=environment).stdout == b"output_0: 15\n"


@register_op("Naps", metadata=lambda x, rank: x)
async def naps(x, *, rank: int):
    """Ends only when the one of rank 0 has begun."""
    log.append(rank)
    while 0 not in log:
        await asyncio.sleep(0.005)
    return x


def test_async_ops_overlap_in_a_function():
    function = tfrt.function(lambda x: sum([ops.Naps(x=x, rank=rank) for rank in (2, 1, 0)]))
    assert float(function(np.float32(1))) == 3


def test_an_async_op_may_block_on_a_chain_of_others_or_exit():
    @register_op("Chains")
    async def chains(x):
        return ops.LookUp(keys=ops.LookUp(keys=x) + 1).numpy()

    @register_op("Exits", stateful=True)
    async def exits(x):
        raise SystemExit(3)

    assert float(ops.Chains(x=1.0)) == 110
    with pytest.raises(tfrt.Error, match="Exits: SystemExit: 3"):
        ops.Exits(x=1)


def test_an_exception_keeps_no_frame_alive():
    def step(call):
        marker = np.ones(1)
        with contextlib.suppress(tfrt.Error):
            result = call(x=marker)
            result.numpy()
        return weakref.ref(marker)

    markers = [step(call) for call in (ops.Fails, ops.FailsLater, tfrt.function(lambda x: ops.Fails(x=x)))]
    eventually(lambda: gc.collect() >= 0 and not any(marker() is not None for marker in markers))


def test_a_deadline_reaches_what_an_op_has_called(tmp_path):
    @register_op("Spins")
    def spins(x):
        try:
            return tfrt.load_program(EXAMPLES / "fib.mlir")["fib"](90)
        finally:
            log.append("stopped")

    tfrt.function(lambda x: ops.Spins(x=x)).save(tmp_path / "spins.bef", TensorSpec([]))
    assert tfrt.load(tmp_path / "spins.bef").submit({"x": 1}, timeout=0.3).exception()
    eventually(lambda: log == ["stopped"])


def blas_threads():
    return [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if "numpy" in pool["filepath"]]


def test_a_models_cap_on_threads_holds_for_blas_too(tmp_path):
    register_op("CountsBlasThreads")(lambda x: np.array(blas_threads()))
    x, before = np.ones(5000), blas_threads()
    tfrt.function(lambda x: ops.CountsBlasThreads(x=x)).save(tmp_path / "model.bef", x)
    assert tfrt.load(tmp_path / "model.bef", threads=1)(x=x)["output_0"].tolist() == [1] * len(before)
    assert blas_threads() == before
