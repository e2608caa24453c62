"""`tfrt show`: a model's signatures and ops, or a program's functions."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping

from tfrt import files
from tfrt.backends.cpu.plan import has_planner
from tfrt.bef.model_section import SignatureSpec
from tfrt.bef.reader import BefFile
from tfrt.cli.summary import plain
from tfrt.compiler import graph
from tfrt.corert.registry import find_op
from tfrt.corert.spec import shape_text
from tfrt.kernels.model import PREFIX
from tfrt.model.loading import compile_imported, compile_model, import_model


def _print_signatures(signatures: Mapping[str, SignatureSpec]) -> None:
    for name, signature in signatures.items():
        print(f"signature {plain(name)}")
        for role, specs in (("input ", signature.inputs), ("output", signature.outputs)):
            for key, spec in specs.items():
                print(f"  {role} {plain(key)}: {spec.dtype} {shape_text(spec.shape)}")


def _print_ops(kernels: Iterable[str]) -> None:
    counts = collections.Counter(name.removeprefix(PREFIX) for name in kernels if name != graph.CONSTANT)
    for title, is_native in (("native for float32", True), ("in NumPy", False)):
        if listed := [f"{op} {n}" for op, n in sorted(counts.items()) if find_op(op) and has_planner(op) == is_native]:
            print(f"  ops {title}: {', '.join(listed)}")


def show_model(path: files.StrPath, tags: str | None) -> int:
    """The exit status is 1 if the model cannot run."""
    imported = import_model(path, tags)
    if imported is not None and (unsupported := imported.unsupported()):
        _print_signatures(imported.signatures)
        print("unsupported ops", *(f"  {plain(line)}" for line in unsupported), sep="\n")
        return 1
    compiled = compile_model(path) if imported is None else compile_imported(imported)
    kernels = {function.name: function.kernels for function in BefFile(compiled.program).functions}
    for name, signature in compiled.signatures.items():
        _print_signatures({name: signature})
        _print_ops(kernel.name for kernel in kernels.get(signature.function, ()))
    size = sum(weight.nbytes for weight in compiled.weights)
    print(f"{len(compiled.weights)} weights, {size:,} bytes; every op is supported")
    return 0
