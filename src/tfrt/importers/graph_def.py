"""A GraphDef and its function library to sync functions, whose order keeps every data and control dependency."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from tfrt.compiler import graph
from tfrt.compiler.prune import AWAITED
from tfrt.corert.meta import Meta
from tfrt.corert.registry import find_op
from tfrt.errors import Code, Error
from tfrt.importers import legacy
from tfrt.importers.cases import chain_cases
from tfrt.importers.frames import raise_loops
from tfrt.importers.nodes import (
    FORWARD,
    Node,
    Subgraph,
    by_name,
    canonical,
    data_inputs,
    is_control,
    kind_of,
    node_of,
    reachable,
)
from tfrt.importers.operations import MAX_OUTPUTS, UNSUPPORTED, OperationMaker, output_index
from tfrt.importers.replicated import outline_clusters
from tfrt.importers.switches import raise_branches
from tfrt.importers.tensors import function_symbol
from tfrt.ir import attributes as attrs
from tfrt.ir.core import MAX_NESTING, RETURN, Block, Operation, Value, make_function
from tfrt.ir.locations import NameLocation
from tfrt.ir.types import TENSOR
from tfrt.kernels.model import IF, WHILE


class GraphImporter:
    def __init__(self, graph_def: Any) -> None:
        self.nodes = outline_clusters(by_name(graph_def.node))
        self.maker = OperationMaker({function.signature.name: function for function in graph_def.library.function})

    @property
    def variable_metas(self) -> dict[attrs.Attribute, Meta | None]:
        return self.maker.variable_metas

    def import_subgraph(
        self, symbol: str, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str] = ()
    ) -> Operation:
        """The part of the graph between the fed and the fetched tensors, after running the target nodes in turn."""
        block = _Body(self.maker, Subgraph(self.nodes, feeds, fetches, targets), "").block
        return make_function(symbol, block, [graph.SYNC], NameLocation(symbol))

    def import_functions(self) -> list[Operation]:
        """Every library function that what has been imported refers to, directly or not."""
        imported: dict[str, Operation] = {}
        while self.maker.wanted:
            name, _ = self.maker.wanted.popitem()
            if name in imported:
                continue
            function = self.maker.library[name]
            feeds = [argument.name for argument in function.signature.input_arg]
            fetches = [function.ret.get(output.name, "") for output in function.signature.output_arg]
            part = Subgraph(
                outline_clusters(by_name(function.node_def)), feeds, fetches, sorted(function.control_ret.values())
            )
            imported[name] = make_function(
                function_symbol(name), _Body(self.maker, part, name).block, [graph.SYNC], NameLocation(name)
            )
            imported[name].attributes["sym_visibility"] = attrs.StringAttr(b"private")
        return list(imported.values())


class _Body:
    """One function's or region's operations, made on demand from what its results and targets depend on.

    `scope` is the library function that it belongs to, if any, and `fed_refs` the positions of feeds that are ref
    variables.
    """

    def __init__(
        self, maker: OperationMaker, part: Subgraph, scope: str, fed_refs: Collection[int] = (), depth: int = 0
    ) -> None:
        if depth > MAX_NESTING // 2:
            raise Error(f"branches and loops may nest at most {MAX_NESTING // 2} deep", Code.RESOURCE_EXHAUSTED)
        self._maker, self._scope, self._depth = maker, scope, depth
        self.block = Block(Value(TENSOR) for _ in part.feeds)
        self._fed = dict(zip(map(canonical, part.feeds), self.block.arguments, strict=True))
        self._refs = {self.block.arguments[index] for index in fed_refs}
        self._operations: dict[str, Operation | None] = {}
        roots = [*(f"^{node_of(target)}" for target in part.targets), *part.fetches]
        self._nodes = reachable(part.nodes, roots, part.feeds)
        if not depth:
            legacy.require_flows(self._nodes, part.fetches)
        for kind, raise_all in (("Enter", raise_loops), ("_SwitchN", chain_cases), ("Merge", raise_branches)):
            if any(kind_of(node) == kind for node in self._nodes.values()):
                self._nodes = raise_all(self._nodes)
        self._nodes = by_name(new for node in self._nodes.values() for new in legacy.modernise(node))
        for reference in roots:
            self._require(reference)
        self.block.operations.append(Operation(RETURN, [self._read(self._value(fetch)) for fetch in part.fetches]))

    def _require(self, root: str) -> None:
        """Depth first, without recursion: graphs can be very deep."""
        stack, open_nodes = [(root, False)], set[str]()
        while stack:
            reference, inputs_are_ready = stack.pop()
            name = node_of(reference)
            if inputs_are_ready:
                open_nodes.remove(name)
                self._add(self._nodes[name])
            elif canonical(reference.removeprefix("^")) in self._fed:
                continue
            elif name in open_nodes:
                raise Error("the graph has a cycle that is no loop", location=NameLocation(name))
            elif name not in self._operations:
                if name not in self._nodes:
                    raise Error(f"the graph refers to '{reference}', but has no such node", Code.NOT_FOUND)
                open_nodes.add(name)
                stack += [(reference, True), *((source, False) for source in reversed(self._nodes[name].input))]
                continue
            operation = self._operations[name]
            if is_control(reference) and operation and operation.name.startswith(UNSUPPORTED):
                operation.attributes[AWAITED] = attrs.UnitAttr()

    def _value(self, reference: str) -> Value:
        """`node`, `node:index`, or inside a function `node:output_name:index`."""
        if canonical(reference) in self._fed:
            return self._fed[canonical(reference)]
        name, *output_name, number = canonical(reference).split(":")
        operation = self._operations.get(name)
        if operation is None or not (number.isascii() and number.isdigit() and len(number) < 9):
            raise Error(f"'{reference}' is not a tensor of the graph")
        index = int(number)
        if operation.name.startswith(UNSUPPORTED) and index < MAX_OUTPUTS:
            # We do not know what an unsupported op's outputs are, so it gets whichever are asked for.
            operation.results += [Value(TENSOR, operation) for _ in range(len(operation.results), index + 1)]
        elif output_name:
            index += output_index(self._nodes[name], operation, output_name[0], self._maker.library)
        if index >= len(operation.results):
            raise Error(f"'{reference}' is not among the {len(operation.results)} outputs of its node")
        return operation.results[index]

    def _read(self, value: Value) -> Value:
        """A ref variable is read just before each use."""
        if value not in self._refs:
            return value
        location = value.owner.location if value.owner else NameLocation("a ref variable")
        self.block.operations.append(graph.make_op("ReadVariableOp", [value], location))
        return self.block.operations[-1].results[0]

    def _add(self, node: Any) -> None:
        operation = None
        if node.op != "NoOp":
            try:
                operation = self._convert(node, list(map(self._value, data_inputs(node))))
            except Error as error:
                raise Error(error.message, error.code, error.location or NameLocation(node.name)) from None
            operation.location = NameLocation(node.name)
            self.block.operations.append(operation)
        self._operations[node.name] = operation

    def _forward(self, values: Sequence[Value]) -> Operation:
        operation = Operation("tf.IdentityN", values, [TENSOR] * len(values))
        self._refs.update(
            result for value, result in zip(values, operation.results, strict=True) if value in self._refs
        )
        return operation

    def _convert(self, node: Any, operands: list[Value]) -> Operation:
        if node.op == FORWARD:
            return self._forward(operands)
        if isinstance(node, Node) and node.regions:
            return self._with_regions(node, operands)
        if node.op in legacy.REF_VARIABLES:
            handle = self._maker.make(Node(node.name, "VarHandleOp", [], node.attr), [], self._scope)
            self._refs.update(handle.results)
            return handle
        on_resource = legacy.resource_form(node.op) if operands and operands[0] in self._refs else None
        if on_resource and (definition := find_op(on_resource)):
            roles = zip(operands, [*definition.inputs, *[""] * len(operands)], strict=False)
            inputs = [value if role in legacy.VARIABLE_INPUTS else self._read(value) for value, role in roles]
            kept = {key: value for key, value in node.attr.items() if key not in ("use_locking", "validate_shape")}
            update = self._maker.make(Node(node.name, definition.name, [], kept), inputs, self._scope)
            if definition.outputs or update.name.startswith(UNSUPPORTED):
                return update
            update.location = NameLocation(node.name)
            self.block.operations.append(update)
            return self._forward(operands[:1])
        return self._maker.make(node, list(map(self._read, operands)), self._scope)

    def _with_regions(self, node: Node, operands: list[Value]) -> Operation:
        """A branch or loop gets a ref variable itself, unless it decides by it or carries it."""
        read_count = {IF: 1, WHILE: node.result_count}.get(node.op, len(operands))
        operands = [self._read(value) if index < read_count else value for index, value in enumerate(operands)]
        refs = [index - (node.op == IF) for index, value in enumerate(operands) if value in self._refs]
        regions = [[_Body(self._maker, part, self._scope, refs, self._depth + 1).block] for part in node.regions]
        return Operation(node.op, operands, [TENSOR] * node.result_count, dict(node.attributes), regions)
