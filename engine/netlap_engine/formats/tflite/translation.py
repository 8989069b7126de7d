"""Operators as nodes of a graph. One whose inputs are all known is computed at once."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import ModelError
from netlap_engine.formats import custom
from netlap_engine.formats.constants import Budget, Known
from netlap_engine.formats.source import blame
from netlap_engine.formats.tflite import operators, quantization, tensors
from netlap_engine.formats.tflite.context import Context
from netlap_engine.formats.tflite.model import Operation, Subgraph, Tensor
from netlap_engine.formats.tflite.registry import OPERATORS, Operator, Result
from netlap_engine.formats.tflite.values import Computed, Constant, Value, file_order
from netlap_engine.graph import Graph, GraphBuilder
from netlap_engine.ops.checks import require

MAX_STEPS = 200_000  # operators, once loops are unrolled
MAX_DEPTH = 16  # of subgraphs that call others

Values = dict[Tensor, Value]


def operator_for(operation: Operation) -> Operator | None:
    return operators.REGISTERED if custom.is_registered(operation.type) else OPERATORS.get(operation.type)


class _Builder(GraphBuilder):
    def has_just_made(self, name: str) -> bool:
        """Whether the newest node makes this tensor, and belongs to the newest layer."""
        return any((node.name, node.sources) == (name, (self._layer,)) for node in self._nodes[-1:])


class Translation:
    """Of a model at one size. `key` identifies its file."""

    def __init__(self, subgraphs: Sequence[Subgraph], key: Hashable) -> None:
        self._subgraphs = subgraphs
        self._key = key
        self._graph = _Builder(reserved=(tensor.name for tensor in subgraphs[0].tensors))
        self._budget = Budget()
        self._constants: dict[Tensor, Constant] = {}
        self._steps = self._depth = 0

    def graph(self, shapes: dict[Tensor, tuple[int, ...]], metadata: dict[str, object]) -> Graph:
        graph, main, values = self._graph, self._subgraphs[0], Values()
        for tensor, shape in shapes.items():
            with blame(f"input {tensor.name!r}"):
                values[tensor] = Computed(graph.input(tensor.name, shape), file_order(len(shape)))
        for index, operation in enumerate(main.operations):
            with blame(f"operator {index} ({operation.type})"):
                self._add_layer(self._context(operation, values), values)
        for tensor in dict.fromkeys(main.outputs):
            with blame(f"output {tensor.name!r}"):
                if isinstance(self._value(tensor, values), Constant):
                    node = self._context(Operation("CONSTANT", (tensor,), (tensor,), {}, b""), values)
                    graph.begin_layer(tensor.name, node.operation.type, [tensor.name])
                    self._name(node, tensor, node.value(0))
        return graph.finish(list(dict.fromkeys(tensor.name for tensor in main.outputs)), metadata)

    def _add_layer(self, node: Context, values: Values) -> None:
        """Operators have no names, so a layer has that of its first output."""
        outputs = node.operation.outputs
        require(
            len(outputs) == len(set(outputs) - values.keys()) > 0, "it makes no tensor, or one made before"
        )
        if _folds(node):
            values.update(zip(outputs, self._fold(node), strict=True))
            return
        self._graph.begin_layer(outputs[0].name, node.operation.type, [tensor.name for tensor in outputs])
        for tensor, result in zip(outputs, self._translate(node), strict=True):
            values[tensor] = self._name(node, tensor, result)

    def _name(self, node: Context, tensor: Tensor, value: Value) -> Computed:
        """Make the tensor that has the file's name and axis order, in case it is asked for."""
        graph, x = self._graph, node.tensor_of(value)
        is_fresh = len(node.operation.outputs) == 1 and graph.has_just_made(x)
        named = graph.rename_last(tensor.name) if is_fresh else graph.add(ops.Identity(), x, name=tensor.name)
        if isinstance(value, Computed) and value.name != x:
            return value
        return Computed(named, file_order(len(graph.shape(named))))

    def _context(self, operation: Operation, values: Values) -> Context:
        self._steps += 1
        require(
            self._steps <= MAX_STEPS,
            f"with its loops unrolled, it is over the limit of {MAX_STEPS:,} operators",
        )
        inputs = [tensor and self._value(tensor, values) for tensor in operation.inputs]
        return Context(self._graph, operation, inputs, self._budget, self._call)

    def _value(self, tensor: Tensor, values: Values) -> Value:
        if tensor not in values and tensor not in self._constants:
            with blame(f"tensor {tensor.name!r}"):
                self._constants[tensor] = self._read_constant(tensor)
        return values.get(tensor) or self._constants[tensor]

    def _read_constant(self, tensor: Tensor) -> Constant:
        if tensor.is_variable:
            self._budget.spend(tensor.shape)
            return Constant(np.zeros(tensor.shape, np.float32), (self._key, tensor))
        require(bool(tensor.data or tensor.sparsity) or 0 in tensor.shape, "no earlier operator makes it")
        stored = tensors.stored_values(tensor, self._budget)
        return Constant(tensors.coded(tensor, stored) if tensor.is_quantized else stored, (self._key, tensor))

    def _call(self, number: int, arguments: Sequence[Value]) -> list[Value]:
        require(0 < number < len(self._subgraphs), f"there is no subgraph {number} to call")
        require(self._depth < MAX_DEPTH, f"its subgraphs are nested over the limit of {MAX_DEPTH} deep")
        subgraph = self._subgraphs[number]
        require(
            len(arguments) == len(subgraph.inputs), f"subgraph {number} takes {len(subgraph.inputs)} inputs"
        )
        values = dict(zip(subgraph.inputs, arguments, strict=True))
        self._depth += 1
        for index, operation in enumerate(subgraph.operations):
            with blame(f"subgraph {number}, operator {index} ({operation.type})"):
                node = self._context(operation, values)
                results = self._fold(node) if _folds(node) else self._translate(node)
                values.update(zip(operation.outputs, results, strict=True))
        self._depth -= 1
        return [self._value(tensor, values) for tensor in subgraph.outputs]

    def _translate(self, node: Context) -> list[Value]:
        operator, outputs = _operator(node), node.operation.outputs
        returned = operator.translate(node)
        results: Sequence[Result] = returned if isinstance(returned, list) else [returned]  # type: ignore[list-item]
        require(len(results) == len(outputs), f"it has {len(outputs)} outputs instead of {len(results)}")
        return [_finished(node, operator, *pair) for pair in zip(outputs, results, strict=True)]

    def _fold(self, node: Context) -> list[Value]:
        """Its nodes, if it has any, go into a graph of their own, which is run."""
        scratch = GraphBuilder()
        for value in node.inputs:
            if isinstance(value, Computed):  # for its shape
                scratch = self._graph
        results = self._translate(replace(node, graph=scratch))
        if scratch is self._graph or all(isinstance(result, Constant) for result in results):
            return results
        computed = self._run(scratch.finish([]))
        return [
            Constant(computed[each.name].transpose(each.file_shape(file_order(len(each.order)))), object())
            if isinstance(each, Computed)
            else each
            for each in results
        ]

    def _run(self, graph: Graph) -> dict[str, Known]:
        computed: dict[str, Known] = {}
        for step in graph.nodes:
            self._budget.spend(graph.shape(step.name))
            try:
                with np.errstate(all="ignore"):
                    computed[step.name] = step.op.reference([computed[x] for x in step.inputs], step.weights)
            except (ValueError, IndexError, TypeError, OverflowError) as error:  # NumPy's, about the operands
                raise ModelError(f"its constant inputs do not fit: {error}") from None
        return computed


def _operator(node: Context) -> Operator:
    operator = operator_for(node.operation)
    assert operator
    return operator


def _folds(node: Context) -> bool:
    return _operator(node).reads_shapes or not any(isinstance(value, Computed) for value in node.inputs)


def _finished(node: Context, operator: Operator, tensor: Tensor, result: Result) -> Value:
    if isinstance(result, str):
        result = Computed(result, file_order(len(node.graph.shape(result))))
    if not isinstance(result, Computed):
        return result if isinstance(result, Constant) else Constant(result, object())
    if operator.moves and quantization.scale_and_zero(tensor) == quantization.scale_and_zero(
        node.declared(0)
    ):
        return result
    return replace(result, name=quantization.on_grid(node.graph, result.name, tensor))
