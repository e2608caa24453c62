"""A model that has been read, and not yet optimised."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tfrt.bef.model_section import SignatureSpec
from tfrt.compiler import graph
from tfrt.compiler.pipeline import flatten
from tfrt.importers.graph_def import UNSUPPORTED
from tfrt.ir.attributes import to_python
from tfrt.ir.core import Operation, functions_of, make_module

RESTORE = UNSUPPORTED + "RestoreV2"


class ImportedModel:
    def __init__(self, path: str, signatures: Mapping[str, SignatureSpec], functions: Sequence[Operation]) -> None:
        self.path = path
        self.signatures = signatures
        self.module = make_module(functions)
        flatten(self.module)

    def unsupported(self) -> list[str]:
        """A line for each op that we cannot run. A node that several signatures share counts once."""
        nodes: dict[str, dict[object, None]] = {}
        for name, function in functions_of(self.module).items():
            for operation in function.walk():
                if operation.name == graph.CALL:
                    op = "a recursive or too deeply nested function call"
                elif operation.name.startswith(UNSUPPORTED) and (name, operation.name) != (graph.INITIALIZER, RESTORE):
                    reason = to_python(operation.attributes["reason"]).decode(errors="replace")
                    op = operation.name.removeprefix(UNSUPPORTED) + (f" ({reason})" if reason else "")
                else:
                    continue
                nodes.setdefault(op, {})[operation.location] = None
        return [
            f"{op}: {len(places)} node{'s' * (len(places) > 1)}, such as {str(next(iter(places)))!r}"
            for op, places in sorted(nodes.items())
        ]

    def restore(self) -> None:
        """Reads whatever lies in other files than the graph's."""
