"""Operators as nodes of a graph. One whose inputs are all known is computed at once."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.constants import Budget, Known
from netlap_engine.formats.source import as_constant, blame
from netlap_engine.formats.tflite import quantization, tensors
from netlap_engine.formats.tflite.context import Context
from netlap_engine.formats.tflite.model import Operation, Subgraph, Tensor
from netlap_engine.formats.tflite.operators import operator_for
from netlap_engine.formats.tflite.registry import Operator, Result
from netlap_engine.formats.tflite.values import Computed, Constant, Value, file_order, inverse
from netlap_engine.graph import Graph, GraphBuilder
from netlap_engine.graph import Tensor as GraphTensor
from netlap_engine.ops.checks import require
from netlap_engine.weights import Shape

MAX_STEPS = 100_000  # operators, once loops are unrolled
MAX_DEPTH = 16  # of subgraphs that call others

Scope = dict[Tensor, Value]


class _Builder(GraphBuilder):
    def has_just_made(self, name: str) -> bool:
        """Whether the newest node makes this tensor, and belongs to the newest layer."""
        return any((node.name, node.sources) == (name, (self._layer,)) for node in self._nodes[-1:])


class Translation:
    """Of a model at one size. `key` identifies its file."""

    def __init__(self, subgraphs: Sequence[Subgraph], key: Hashable) -> None:
        self._subgraphs = subgraphs
        self._outputs = dict.fromkeys(subgraphs[0].outputs)
        self._key = key
        self._graph = _Builder(reserved=(tensor.name for tensor in subgraphs[0].tensors))
        self._budget = Budget()
        self._constants: dict[Tensor, Constant] = {}
        self._steps = self._depth = 0

    def graph(
        self, shapes: Mapping[Tensor, Shape], constants: Mapping[str, Known], metadata: Mapping[str, object]
    ) -> Graph:
        """`constants` fixes some of the inputs."""
        scope = Scope()
        for tensor, shape in shapes.items():
            with blame(f"input {tensor.name!r}"):
                scope[tensor] = self._input(tensor, shape, constants.get(tensor.name))
        for index, operation in enumerate(self._subgraphs[0].operations):
            with blame(f"operator {index} ({operation.type})"):
                self._add_layer(operation, scope)
        for tensor in self._outputs:
            with blame(f"output {tensor.name!r}"):
                if "complex" in tensor.type:
                    raise UnsupportedError("complex outputs are not supported")
                if isinstance(value := self._value(tensor, scope), Constant):
                    self._graph.begin_layer(tensor.name, "CONSTANT", [tensor.name])
                    self._name(self._context(Operation("", (), (tensor,), {}, b""), scope), tensor, value)
        return self._graph.finish([tensor.name for tensor in self._outputs], metadata)

    def _input(self, tensor: Tensor, shape: Shape, fixed: Known | None) -> Value:
        graph, dtype = self._graph, quantization.stored_type(tensor)
        if "complex" in tensor.type:
            raise UnsupportedError("complex inputs are not supported")
        if fixed is not None:
            return tensors.constant(
                tensor, as_constant(tensor.name, fixed, GraphTensor(shape, dtype)), object()
            )
        x = graph.input(tensor.name, shape, dtype)
        if tensor.is_quantized:
            graph.begin_layer(f"{x}:codes", "DEQUANTIZE", [])
            x = quantization.on_grid(graph, quantization.from_codes(graph, x, tensor), tensor)
        return Computed(x, file_order(len(shape)))

    def _add_layer(self, operation: Operation, scope: Scope) -> None:
        """Operators have no names, so a layer has that of its first output."""
        node, outputs = self._context(operation, scope), operation.outputs
        new = {tensor for tensor in outputs if tensor not in scope}
        require(0 < len(outputs) == len(new), "it makes no tensor, or one made before")
        if not _folds(node):
            named = [tensor.name for tensor in outputs if "complex" not in tensor.type]
            self._graph.begin_layer(outputs[0].name, operation.type, named)
        for tensor, result in zip(outputs, self._results(node), strict=True):
            is_named = isinstance(result, Computed) and not result.imaginary
            scope[tensor] = self._name(node, tensor, result) if is_named else result

    def _name(self, node: Context, tensor: Tensor, value: Value) -> Value:
        """Make the tensor that has the file's name and axis order, in case it is asked for."""
        graph, x = self._graph, node.tensor_of(value)
        if tensor in self._outputs:
            x = quantization.to_codes(graph, x, tensor)
        if len(node.operation.outputs) == 1 and graph.has_just_made(x):
            graph.rename_last(tensor.name)
        else:
            graph.add(ops.Identity(), x, name=tensor.name)
        return replace(value, name=tensor.name) if isinstance(value, Computed) and value.name == x else value

    def _context(self, operation: Operation, scope: Scope) -> Context:
        self._count_step()
        inputs = [self._value(tensor, scope) if tensor else None for tensor in operation.inputs]
        return Context(self._graph, operation, inputs, self._budget, self._call)

    def _count_step(self) -> None:
        self._steps += 1
        require(
            self._steps <= MAX_STEPS, f"with loops unrolled, it is over the limit of {MAX_STEPS:,} operators"
        )

    def _value(self, tensor: Tensor, scope: Scope) -> Value:
        if tensor not in scope and tensor not in self._constants:
            with blame(f"tensor {tensor.name!r}"):
                self._constants[tensor] = tensors.read(tensor, (self._key, tensor), self._budget)
        return scope.get(tensor) or self._constants[tensor]

    def _call(self, number: int, arguments: Sequence[Value]) -> list[Value]:
        require(0 < number < len(self._subgraphs), f"there is no subgraph {number} to call")
        require(self._depth < MAX_DEPTH, f"its subgraphs are nested over the limit of {MAX_DEPTH} deep")
        called = self._subgraphs[number]
        require(len(arguments) == len(called.inputs), f"subgraph {number} takes {len(called.inputs)} inputs")
        scope = dict(zip(called.inputs, arguments, strict=True))
        self._count_step()
        self._depth += 1
        for index, operation in enumerate(called.operations):
            with blame(f"subgraph {number}, operator {index} ({operation.type})"):
                scope.update(
                    zip(operation.outputs, self._results(self._context(operation, scope)), strict=True)
                )
        self._depth -= 1
        return [self._value(tensor, scope) for tensor in called.outputs]

    def _results(self, node: Context) -> list[Value]:
        """If it folds, its nodes go into a graph of their own, which is run."""
        if not _folds(node) or _operator(node).reads_shapes:
            return _translate(node)
        scratch = GraphBuilder()
        results = _translate(replace(node, graph=scratch))
        if any(isinstance(each, Computed) and each.imaginary for each in results):
            raise UnsupportedError("complex constants are not supported")
        computed = self._run(scratch.finish([]))
        return [
            Constant(np.transpose(computed[each.name], inverse(each.order)), object())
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


def _translate(node: Context) -> list[Value]:
    operator, outputs = _operator(node), node.operation.outputs
    first = node.inputs[0] if node.count else None
    if operator.moves and isinstance(first, Computed) and first.imaginary:
        parts = (replace(first, imaginary=None), replace(first, name=first.imaginary, imaginary=None))
        real, imaginary = (_translate(replace(node, inputs=[part, *node.inputs[1:]])) for part in parts)
        return [
            replace(a, imaginary=b.name) if isinstance(a, Computed) and isinstance(b, Computed) else a
            for a, b in zip(real, imaginary, strict=True)
        ]
    returned = operator.translate(node)
    results: Sequence[Result] = returned if isinstance(returned, list) else [returned]
    require(len(results) == len(outputs), f"it has {len(outputs)} outputs instead of {len(results)}")
    return [_as_declared(node, *pair) for pair in zip(outputs, results, strict=True)]


def _as_declared(node: Context, tensor: Tensor, result: Result) -> Value:
    """In the tensor's type, and on its grid."""
    graph = node.graph
    if isinstance(result, np.ndarray):
        return Constant(result, object())
    if isinstance(result, Constant):
        return result
    if isinstance(result, str):
        result = Computed(result, file_order(len(graph.shape(result))))
    x, grid = (
        lowering.cast(graph, result.name, quantization.graph_type(tensor)),
        quantization.scale_and_zero(tensor),
    )
    stays = _operator(node).moves and grid == quantization.scale_and_zero(node.declared(0))
    return replace(result, name=x if stays else quantization.on_grid(graph, x, tensor))
