"""A model that has been read, and not yet optimised."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tfrt.bef.model_section import SignatureSpec
from tfrt.compiler import graph
from tfrt.compiler.pipeline import flatten
from tfrt.compiler.variables import assume_shapes, drop_unused_variables
from tfrt.importers.graph_def import GraphImporter
from tfrt.importers.operations import UNSUPPORTED
from tfrt.ir import attributes as attrs
from tfrt.ir.core import Operation, functions_of, make_module
from tfrt.ir.verifier import referenced_functions

RESTORE = UNSUPPORTED + "RestoreV2"


class ImportedModel:
    """A signature that cannot run has its problems in its spec, and no function."""

    def __init__(
        self,
        path: str,
        signatures: Mapping[str, SignatureSpec],
        functions: Sequence[Operation],
        importer: GraphImporter,
    ) -> None:
        self.path = path
        self.module = make_module([*functions, *importer.import_functions()])
        flatten(self.module)
        defined = functions_of(self.module)
        self.initializer_problems = _unsupported(graph.INITIALIZER, defined)
        self.signatures = {
            name: spec._replace(problems=spec.problems or _unsupported(spec.function, defined))
            for name, spec in signatures.items()
        }
        kept = {graph.INITIALIZER, *(spec.function for spec in self.signatures.values() if not spec.problems)}
        if kept != defined.keys():
            self.module.body.operations = [function for name, function in defined.items() if name in kept]
            drop_unused_variables(self.module)
        assume_shapes(self.module, importer.variable_metas)

    def can_run(self) -> bool:
        return not self.initializer_problems and not all(spec.problems for spec in self.signatures.values())

    def restore(self) -> None:
        """Reads whatever lies in other files than the graph's."""


def _unsupported(start: str, functions: Mapping[str, Operation]) -> tuple[str, ...]:
    """A line for each op that we cannot run, in a function or in those that its unsupported ops refer to."""
    nodes: dict[str, dict[object, None]] = {}
    names = [start]
    for name in names:
        for operation in functions[name].walk():
            if operation.name == graph.CALL:
                op = "a recursive or too deeply nested function call"
            elif operation.name.startswith(UNSUPPORTED) and (name, operation.name) != (graph.INITIALIZER, RESTORE):
                reason = attrs.to_python(operation.attributes["reason"]).decode(errors="replace")
                op = operation.name.removeprefix(UNSUPPORTED) + (f" ({reason})" if reason else "")
                names += [
                    callee for callee in referenced_functions(operation.attributes["functions"]) if callee not in names
                ]
            else:
                continue
            nodes.setdefault(op, {})[operation.location] = None
    return tuple(
        f"{op}: {len(places)} node{'s' * (len(places) > 1)}, such as {str(next(iter(places)))!r}"
        for op, places in sorted(nodes.items())
    )
