"""A GraphDef and its function library to sync functions, whose order keeps every data and control dependency."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from tfrt.compiler import graph
from tfrt.compiler.prune import AWAITED
from tfrt.corert.registry import LIST_LENGTHS, OpDef, find_op
from tfrt.errors import Code, Error
from tfrt.importers.nodes import Node, by_name, canonical, node_of
from tfrt.importers.replicated import outline_clusters
from tfrt.importers.tensors import attribute_kind, attribute_value, function_symbol
from tfrt.ir import attributes as attrs
from tfrt.ir.core import RETURN, Block, Operation, Value, make_function
from tfrt.ir.locations import NameLocation
from tfrt.ir.types import TENSOR
from tfrt.kernels.model import PREFIX

# An op that we cannot run gets this before its name, which no registered op has.
UNSUPPORTED = f"{PREFIX}?"
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_MAX_OUTPUTS = 1 << 16


class GraphImporter:
    def __init__(self, graph_def: Any) -> None:
        self.library = {function.signature.name: function for function in graph_def.library.function}
        self.nodes = outline_clusters(by_name(graph_def.node))
        self._wanted: dict[str, None] = {}
        # A node that several signatures share must give them the same constant.
        self._attribute_cache: dict[tuple[str, str], attrs.Attribute] = {}

    def want(self, name: str) -> str:
        """Notes that a library function is needed, and returns its symbol."""
        if name not in self.library:
            raise Error(f"function '{name}' is not in the graph's library", Code.NOT_FOUND)
        self._wanted[name] = None
        return function_symbol(name)

    def import_subgraph(
        self, symbol: str, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str] = ()
    ) -> Operation:
        """The part of the graph between the fed and the fetched tensors, after running the target nodes in turn."""
        body = _Body(self, self.nodes, feeds, self._attribute_cache)
        return make_function(symbol, body.finish(fetches, targets), [graph.SYNC], NameLocation(symbol))

    def import_functions(self) -> list[Operation]:
        """Every library function that what has been imported refers to, directly or not."""
        imported: dict[str, Operation] = {}
        while self._wanted:
            name, _ = self._wanted.popitem()
            if name in imported:
                continue
            function = self.library[name]
            body = _Body(
                self,
                outline_clusters(by_name(function.node_def)),
                [argument.name for argument in function.signature.input_arg],
                {},
            )
            fetches = [function.ret.get(output.name, "") for output in function.signature.output_arg]
            block = body.finish(fetches, sorted(function.control_ret.values()))
            imported[name] = make_function(function_symbol(name), block, [graph.SYNC], NameLocation(name))
            imported[name].attributes["sym_visibility"] = attrs.StringAttr(b"private")
        return list(imported.values())


class _Body:
    """One function's operations, made on demand from what its results and targets depend on."""

    def __init__(
        self,
        importer: GraphImporter,
        nodes: Mapping[str, Any],
        feeds: Sequence[str],
        cache: dict[tuple[str, str], attrs.Attribute],
    ) -> None:
        self._importer = importer
        self._nodes = nodes
        self._cache = cache
        self._block = Block(Value(TENSOR) for _ in feeds)
        self._fed = dict(zip(map(canonical, feeds), self._block.arguments, strict=True))
        self._operations: dict[str, Operation | None] = {}

    def finish(self, fetches: Sequence[str], targets: Sequence[str]) -> Block:
        for reference in [*(f"^{node_of(target)}" for target in targets), *fetches]:
            self._require(reference)
        self._block.operations.append(Operation(RETURN, list(map(self._value, fetches))))
        return self._block

    def _is_fed(self, reference: str) -> bool:
        return canonical(reference.removeprefix("^")) in self._fed

    def _require(self, root: str) -> None:
        """Depth first, without recursion: graphs can be very deep."""
        stack, open_nodes = [(root, False)], set[str]()
        while stack:
            reference, inputs_are_ready = stack.pop()
            name = node_of(reference)
            if inputs_are_ready:
                open_nodes.remove(name)
                self._add(self._nodes[name])
            elif self._is_fed(reference):
                continue
            elif name in open_nodes:
                message = "the graph has a cycle; loops in the style of TensorFlow 1 are not supported"
                raise Error(message, Code.UNIMPLEMENTED, NameLocation(name))
            elif name not in self._operations:
                if name not in self._nodes:
                    raise Error(f"the graph refers to '{reference}', but has no such node", Code.NOT_FOUND)
                open_nodes.add(name)
                stack += [(reference, True), *((source, False) for source in reversed(self._nodes[name].input))]
                continue
            operation = self._operations[name]
            if reference[0:1] == "^" and operation and operation.name.startswith(UNSUPPORTED):
                operation.attributes[AWAITED] = attrs.UnitAttr()

    def _value(self, reference: str) -> Value:
        """`node`, `node:index`, or inside a function `node:output_name:index`."""
        if canonical(reference) in self._fed:
            return self._fed[canonical(reference)]
        name, *output_name, number = canonical(reference).split(":")
        operation = self._operations.get(name)
        if operation is None or not (number.isascii() and number.isdigit() and len(number) < 9):
            raise Error(f"'{reference}' is not a tensor of the graph")
        definition, index = graph.definition_of(operation), int(number)
        if operation.name.startswith(UNSUPPORTED):
            # We do not know what an unsupported op's outputs are, so it gets whichever are asked for.
            if index >= _MAX_OUTPUTS:
                raise Error(f"'{reference}' is beyond the limit of {_MAX_OUTPUTS} outputs")
            operation.results += [Value(TENSOR, operation) for _ in range(len(operation.results), index + 1)]
            return operation.results[index]
        names = definition.outputs if definition else self._output_names(self._nodes[name])
        if output_name and len(names) > 1:
            lengths = (
                definition.output_lengths(graph.attributes_of(operation))
                if definition and definition.output_lengths
                else ()
            )
            starts = list(itertools.accumulate((1 if n is None else n for n in lengths or [1] * len(names)), initial=0))
            index += starts[names.index(output_name[0]) if output_name[0] in names else -1]
        if index >= len(operation.results):
            raise Error(f"'{reference}' is not among the {len(operation.results)} outputs of its node")
        return operation.results[index]

    def _output_names(self, call: Any) -> Sequence[str]:
        return (
            ()
            if call.op not in self._importer.library
            else [output.name for output in self._importer.library[call.op].signature.output_arg]
        )

    def _add(self, node: Any) -> None:
        operation = None
        if node.op != "NoOp":
            try:
                operands = [self._value(reference) for reference in node.input if not reference.startswith("^")]
                operation = self._convert(node, operands)
            except Error as error:
                raise Error(error.message, error.code, NameLocation(node.name)) from None
            operation.location = NameLocation(node.name)
            self._block.operations.append(operation)
        self._operations[node.name] = operation

    def _convert(self, node: Any, operands: list[Value]) -> Operation:
        if isinstance(node, Node) and node.regions:
            bodies = [(_Body(self._importer, part.nodes, part.feeds, self._cache), part) for part in node.regions]
            regions = [[body.finish(part.fetches, part.targets)] for body, part in bodies]
            return Operation(node.op, operands, [TENSOR] * node.result_count, dict(node.attributes), regions)
        if node.op in _CALLS or node.op in self._importer.library:
            name = node.attr["f"].func.name if node.op in _CALLS else node.op
            callee, signature = attrs.SymbolAttr(self._importer.want(name)), self._importer.library[name].signature
            if len(operands) != len(signature.input_arg):
                raise Error(f"function '{name}' takes {len(signature.input_arg)} inputs, but is given {len(operands)}")
            return Operation(graph.CALL, operands, [TENSOR] * len(signature.output_arg), {"callee": callee})
        definition = None if node.op.startswith("_") else find_op(node.op)
        reason = ""
        if definition is not None:
            try:
                return self._known_op(node, definition, operands)
            except Error as error:
                if error.code != Code.UNIMPLEMENTED:
                    raise
                reason = error.message.removeprefix(f"{node.op}: ")
        # Its functions are imported too, so that the unsupported ops inside them are found as well.
        referred = [
            function.name
            for value in node.attr.values()
            for function in (value.func, *value.list.func)
            if function.name
        ]
        attributes = {"functions": [attrs.SymbolAttr(self._importer.want(name)) for name in referred], "reason": reason}
        return Operation(
            UNSUPPORTED + node.op, operands, (), {key: attrs.from_python(value) for key, value in attributes.items()}
        )

    def _known_op(self, node: Any, definition: OpDef, operands: list[Value]) -> Operation:
        attributes = dict(node.attributes) if isinstance(node, Node) else {}
        for name, value in node.attr.items():
            # Types that an op does not declare follow from its inputs. Names with an underscore are hints.
            is_implied = name not in definition.attributes and attribute_kind(value) in ("type", None)
            if not (is_implied or name.startswith("_") or definition.ignores(name)):
                if (node.name, name) not in self._cache:
                    self._cache[node.name, name] = attribute_value(value)
                attributes[name] = self._cache[node.name, name]
        if node.op == "VarHandleOp":
            attributes.setdefault("container", attrs.StringAttr(b""))
            if attributes.get("shared_name", attrs.StringAttr(b"")) == attrs.StringAttr(b""):
                attributes["shared_name"] = attrs.StringAttr.of(node.name)
        if len(definition.list_inputs) > 1:
            lengths = (node.attr[name] for name in definition.length_attributes)
            attributes[LIST_LENGTHS] = attrs.from_python([length.i or len(length.list.type) for length in lengths])
        bound = definition.bind_attributes({name: attrs.to_python(value) for name, value in attributes.items()})
        definition.group(operands, bound)
        count = definition.result_count(bound, len(operands))
        if not 0 <= count <= _MAX_OUTPUTS:
            raise Error(f"{node.op}: the number of outputs must be at most {_MAX_OUTPUTS}, but is {count}")
        return Operation(PREFIX + node.op, operands, [TENSOR] * count, attributes)
