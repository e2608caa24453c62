"""A loaded model."""

from __future__ import annotations

import ctypes
import functools
import gc
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Never, Self

import numpy as np

from tfrt import _native
from tfrt.bef.layout import corrupt
from tfrt.bef.model_section import CompiledModel, SignatureSpec
from tfrt.bef.reader import BefFile
from tfrt.compiler.graph import INITIALIZER, definition_of
from tfrt.compiler.lowering import lift
from tfrt.compiler.pipeline import specialize
from tfrt.corert.conversion import to_array
from tfrt.corert.devices import Device, DeviceTensor
from tfrt.corert.meta import Array, Meta
from tfrt.corert.registry import Effect
from tfrt.corert.spec import TensorSpec, shape_fits, shape_text
from tfrt.dtypes import DType
from tfrt.errors import Code, Error, from_memory_error
from tfrt.host.context import default_host
from tfrt.host.file_access import RESOURCE_NAME, FileAccess
from tfrt.host.kernels import Environment
from tfrt.host.loader import load_bef
from tfrt.host.run_counts import counts_for
from tfrt.ir.core import Operation, functions_of
from tfrt.model.forms import Forms, Runnable, Shapes
from tfrt.model.futures import Future
from tfrt.model.replicas import Launcher, Mirrors

DEFAULT_SIGNATURE = "serving_default"
_MakeForm = Callable[[Operation, Sequence[Meta], Environment], Runnable]
_WAIT = _native.Wait.FOR_RESULTS_OR_CANCELLATION
_LARGEST_GUESSED_INPUT = 1 << 28
_BYTES_WORTH_COLLECTING = 16 << 20
_EXAMPLE_PARSERS = {
    f"tf.Parse{kind}"
    for kind in (
        "Example",
        "ExampleV2",
        "SingleExample",
        "SequenceExample",
        "SequenceExampleV2",
        "SingleSequenceExample",
    )
}


@dataclass(frozen=True, slots=True)
class Signature:
    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]


def choose_signature(names: Sequence[str], wanted: str | None) -> str:
    if wanted is None and (DEFAULT_SIGNATURE in names or len(names) == 1):
        return DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in names else names[0]
    if not isinstance(wanted, str) or wanted not in names:
        problem = "no default signature" if wanted is None else f"no signature {wanted!r}"
        raise Error(f"the model has {problem}; choose one of {', '.join(map(repr, names))}", Code.NOT_FOUND)
    return wanted


class _Runner:
    """Calls one signature."""

    def __init__(self, model_name: str, name: str, spec: SignatureSpec, forms: Forms, function: Operation) -> None:
        self.writes_state = _writes_state(function)
        self.parses_examples = any(operation.name in _EXAMPLE_PARSERS for operation in function.walk())
        self.counts = counts_for(model_name, name)
        self._name = name
        self.spec = spec
        self.forms = forms
        self.function = function
        self._inputs = [(key, tensor.known_dtype, f"input '{key}'") for key, tensor in spec.inputs.items()]
        self._accepted_shapes: Shapes | None = None

    def prepare_likeliest_shapes(self) -> None:
        """A batch of one, if the batch is all that is unknown."""
        declared = [tensor.shape for tensor in self.spec.inputs.values()]
        if all(shape is not None and None not in shape[1:] for shape in declared):
            shapes = tuple(tuple(1 if size is None else size for size in shape or ()) for shape in declared)
            if all(math.prod(filter(None, shape)) < _LARGEST_GUESSED_INPUT and len(shape) < 32 for shape in shapes):
                self.forms.add(shapes)

    def convert(self, inputs: Mapping[str, object]) -> list[Array]:
        if not (type(inputs) is dict or isinstance(inputs, Mapping)) or inputs.keys() != self.spec.inputs.keys():
            raise self._wrong_names(inputs)
        return [to_array(inputs[key], dtype, what) for key, dtype, what in self._inputs]

    def copy(self, inputs: Mapping[str, object]) -> dict[str, Array]:
        arrays = self.convert(inputs)
        self._check_traced_shapes(tuple([array.shape for array in arrays]))
        return {
            key: array if isinstance(array, DeviceTensor) else array.copy()
            for key, array in zip(self.spec.inputs, arrays, strict=True)
        }

    def run(self, inputs: Mapping[str, object], request: _native.Request) -> dict[str, Array]:
        arrays = self.convert(inputs)
        shapes = tuple([array.shape for array in arrays])
        if shapes != self._accepted_shapes:
            self._check_traced_shapes(shapes)
        results = self.forms.choose(shapes).call(request, arrays, _WAIT)
        if len(results) > len(self.spec.outputs):
            raise results[0]  # a function without results gives its error
        outputs: dict[str, Any] = {}
        for key, result in zip(self.spec.outputs, results, strict=True):
            if type(result) is not np.ndarray:
                if isinstance(result, DeviceTensor):
                    outputs[key] = result
                    continue
                raise self._failure(result, key, shapes)
            # The runtime hands over read-only whatever it shares with the inputs, the weights or another output.
            outputs[key] = result if result.flags.writeable and not result.dtype.hasobject else result.copy()
        return outputs

    def _wrong_names(self, inputs: object) -> Error:
        expected = f"signature '{self._name}' takes the inputs {list(self.spec.inputs)}"
        given = list(inputs) if isinstance(inputs, Mapping) else f"a {type(inputs).__name__} in place of a dict of them"
        return Error(f"{expected}, but was given {given}")

    def _mismatch(self, shapes: Shapes) -> str | None:
        for (key, tensor), shape in zip(self.spec.inputs.items(), shapes, strict=True):
            if not shape_fits(shape, tensor.shape):
                return f"input '{key}' must have shape {shape_text(tensor.shape)}, but has {shape_text(shape)}"
        return None

    def _check_traced_shapes(self, shapes: Shapes) -> None:
        """Signatures can misreport shapes, so the ops decide. Only our own traces are sure to have theirs built in."""
        if self.spec.traced and (problem := self._mismatch(shapes)):
            raise Error(problem)
        self._accepted_shapes = shapes

    def _failure(self, result: object, key: str, shapes: Shapes) -> Error:
        if not isinstance(result, Error):
            return Error(f"output '{key}' is not a tensor")
        if problem := self._mismatch(shapes):
            return Error(f"{problem}, and the run failed: {result}", result.code)
        return result


class _DeviceRunner(_Runner):
    """An input may be on the device already."""

    def convert(self, inputs: Mapping[str, object]) -> list[Any]:
        if not isinstance(inputs, Mapping) or inputs.keys() != self.spec.inputs.keys():
            raise self._wrong_names(inputs)
        return [_placed_or_array(inputs[key], dtype, what) for key, dtype, what in self._inputs]


def _placed_or_array(value: object, dtype: DType, what: str) -> Array | DeviceTensor:
    if not isinstance(placed := _native.placed_tensor(value) or value, DeviceTensor):
        return to_array(value, dtype, what)
    return placed if placed.meta().dtype is dtype else to_array(placed.to_host(), dtype, what)


class Model:
    """A model that `tfrt.load` has opened. Any number of threads may run it at once."""

    def __init__(
        self,
        compiled: CompiledModel,
        threads: int,
        name: str,
        resources: _native.Resources | None = None,
        access: FileAccess | None = None,
        device: Device | None = None,
        keeps_results: bool = False,
    ) -> None:
        self._device = device
        self._name = name
        self._weight_bytes = sum(weight.nbytes for weight in compiled.weights)
        bef, environment = BefFile(compiled.program), Environment(compiled.weights, threads=threads)
        functions = {function.name: function for function in load_bef(bef, environment)}
        _check_functions(bef, compiled.signatures)
        self._threads = threads
        self._launcher = Launcher(bef)
        self._resources = resources or _native.Resources()
        self._mirrors: Mirrors | None = None
        if access:
            self._resources.setdefault(RESOURCE_NAME, access)
        for outcome in functions[INITIALIZER].call(self._new_request(), [], _WAIT):
            if isinstance(outcome, Error):
                raise outcome

        if access and len(self._resources.items()) > 1:
            self._mirrors = Mirrors(self._resources)
        make_form: _MakeForm = specialize
        if device:
            from tfrt.model.on_device import PlacedForm

            make_form = functools.partial(PlacedForm, device, keeps_results)
        sources = functions_of(lift(bef, compiled.weights))
        self._runners: dict[str | None, _Runner] = {}
        self._refusals = {name: spec for name, spec in compiled.signatures.items() if spec.problems}
        for name, spec in compiled.signatures.items():
            if spec.problems:
                continue
            specializer = functools.partial(_specialize, make_form, sources[spec.function], spec, environment)
            self._runners[name] = (_DeviceRunner if device else _Runner)(
                self._name,
                name,
                spec,
                Forms(None if device else functions[spec.function], specializer),
                sources[spec.function],
            )
        if DEFAULT_SIGNATURE in self._runners or len(self._runners) == len(compiled.signatures) == 1:
            self._runners[None] = self._runners[choose_signature(list(compiled.signatures), None)]
            self._runners[None].prepare_likeliest_shapes()
        self._specs = compiled.signatures
        self._signatures = MappingProxyType({name: _public(spec) for name, spec in compiled.signatures.items()})

    @property
    def signatures(self) -> Mapping[str, Signature]:
        return self._signatures

    def _new_request(self, runner: _Runner | None = None) -> _native.Request:
        return _native.Request(
            default_host(),
            self._mirrors.current(runner.writes_state) if self._mirrors and runner else self._resources,
            self._threads,
        )

    def _runner(self, signature: str | None) -> _Runner:
        runner = self._runners.get(signature) if signature is None or isinstance(signature, str) else None
        if runner is None:
            if (name := choose_signature(list(self._signatures), signature)) in self._refusals:
                raise self._refusals[name].refusal(name)
            raise Error("the model is closed", Code.FAILED_PRECONDITION)
        return runner

    def run(self, inputs: Mapping[str, object], signature: str | None = None) -> dict[str, Array]:
        """Runs a signature, by default `serving_default` or the only one. The inputs are never written."""
        runner = self._runner(signature)
        return self._launcher.run(runner.counts, runner.run, inputs, self._new_request(runner))

    def submit(
        self, inputs: Mapping[str, object], signature: str | None = None, *, timeout: float | None = None
    ) -> Future[dict[str, Array]]:
        """Starts a run on a copy of the inputs. After `timeout` seconds it is stopped, with DEADLINE_EXCEEDED."""
        runner = self._runner(signature)
        request = self._new_request(runner)
        try:
            copies = runner.copy(inputs)
        except MemoryError as error:
            raise from_memory_error(error) from None
        return self._launcher.submit(runner.counts, runner.run, copies, request, timeout)

    def __call__(self, /, *unnamed: Never, **inputs: object) -> dict[str, Array]:
        if unnamed:
            names = list(self._runner(None).spec.inputs)
            raise Error(f"a model takes its inputs {names} by name, as in model(name=value) or model.run(a_dict)")
        return self.run(inputs)

    def __repr__(self) -> str:
        return f"<tfrt.Model {self._name!r}, with the signatures {list(self._signatures)}>"

    def __reduce__(self) -> Never:
        raise Error("a model cannot be pickled or copied; pass its path, and load that in the other process")

    def _profile(self, inputs: Mapping[str, object], signature: str | None) -> list[tuple[str, float, float]]:
        """The label, arithmetic and seconds of each step of one run."""
        request = self._new_request()
        request.start_profile()
        self._runner(signature).run(inputs, request)
        return request.take_profile()

    def close(self) -> None:
        """Frees the model's memory, once the runs that have begun are over."""
        self._runners, self._resources, self._mirrors = {}, _native.Resources(), None
        weight_bytes, self._weight_bytes = self._weight_bytes, 0
        if weight_bytes >= _BYTES_WORTH_COLLECTING:
            _return_memory()
        else:
            _native.free_kept_blocks()
        if self._device:
            gc.collect()
            self._device.trim()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _return_memory() -> None:
    gc.collect()  # the IR holds the weights, and is full of cycles
    _native.free_kept_blocks()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps what is freed amid its heap
        trim(ctypes.c_size_t(0))


def _specialize(
    make: _MakeForm, function: Operation, spec: SignatureSpec, environment: Environment, shapes: Shapes
) -> Runnable:
    arguments = [Meta(tensor.known_dtype, shape) for tensor, shape in zip(spec.inputs.values(), shapes, strict=True)]
    return make(function, arguments, environment)


def _writes_state(function: Operation) -> bool:
    definitions = filter(None, map(definition_of, function.walk()))
    return any(op.effect is Effect.WRITES and not op.is_collective and op.name != "Assert" for op in definitions)


def _public(spec: SignatureSpec) -> Signature:
    inputs, outputs = (
        MappingProxyType({name: TensorSpec._of_stored(tensor.shape, tensor.dtype) for name, tensor in side.items()})
        for side in (spec.inputs, spec.outputs)
    )
    return Signature(inputs, outputs)


def _check_functions(bef: BefFile, signatures: Mapping[str, SignatureSpec]) -> None:
    counts = {
        function.name: (len(function.type.inputs), len(function.type.results))
        for function in bef.functions
        if function.name
    }
    expected = {
        spec.function: (len(spec.inputs), len(spec.outputs)) for spec in signatures.values() if not spec.problems
    }
    if not bef.has_optional_sections or counts.get(INITIALIZER, (1,))[0] or expected.items() - counts.items():
        raise corrupt("the model's program does not have the functions that its signatures name")
