"""An ONNX model as a graph for any input size. Whatever does not depend on the inputs' values is folded."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import ModelError, UsageError
from netlap_engine.formats.files import map_file
from netlap_engine.formats.onnx.reading import patterns
from netlap_engine.formats.onnx.reading.codes import Codes
from netlap_engine.formats.onnx.reading.context import Budget, Context, Value, Values, add_constant
from netlap_engine.formats.onnx.reading.model import parse
from netlap_engine.formats.onnx.reading.operators.quantization import follow_codes, warn_of_float_products
from netlap_engine.formats.onnx.reading.registry import NEEDED_INPUTS, Operator
from netlap_engine.formats.onnx.reading.support import choose_operators
from netlap_engine.formats.onnx.reading.tensors import Known
from netlap_engine.formats.source import blame
from netlap_engine.graph import Graph, GraphBuilder, format_shape
from netlap_engine.weights import Array, Shape


class OnnxSource:
    def __init__(self, model: Path | bytes) -> None:
        if isinstance(model, Path):
            mapped, key = map_file(model)
            self._label, data, folder = str(model), memoryview(mapped), model.parent
        else:
            self._label, data, folder, key = "the ONNX model", memoryview(model), None, object()
        with blame(self._label):
            self._model = parse(data, folder)
            self._operators = choose_operators(self._model)
        self._key = (key, self._model.data_keys)
        self.inputs = tuple(self._model.inputs)
        self.metadata = {"format": "onnx", "weights": "file", "opset": self._model.opset}
        # So that loading reports every fault that it can.
        self._as_written = self._build({}) if all(map(self._fixed_shape, self.inputs)) else None

    def build(self, input_shapes: Mapping[str, Shape]) -> Graph:
        if self._as_written and all(shape == self._fixed_shape(name) for name, shape in input_shapes.items()):
            return self._as_written
        return self._build(input_shapes)

    def _fixed_shape(self, name: str) -> Shape | None:
        """The shape in the file, with an open batch as 1; None if anything else is open."""
        declared = self._model.inputs[name]
        if declared is None or any(isinstance(size, str) for size in declared[1:]):
            return None
        return tuple(1 if isinstance(size, str) else size for size in declared)

    def _shape(self, name: str, given: Shape | None) -> Shape:
        declared = self._model.inputs[name]
        written = "no shape" if declared is None else f"the shape [{', '.join(map(str, declared))}]"
        shape = self._fixed_shape(name) if given is None else given
        if shape is None:
            raise UsageError(f"{self._label}: input {name!r} has {written}; give --size or input_shapes")
        if min(shape, default=1) < 1 or (declared is not None and len(shape) != len(declared)):
            raise UsageError(f"{self._label}: input {name!r} has {written}, so not {format_shape(shape)}")
        return shape

    def _build(self, input_shapes: Mapping[str, Shape]) -> Graph:
        model, budget, codes = self._model, Budget(), Codes()
        made = (name for operation in model.operations for name in operation.outputs)
        graph = GraphBuilder(reserved={*model.inputs, *model.initializers, *made})
        shapes = tuple(self._shape(name, input_shapes.get(name)) for name in self.inputs)
        values = Values(model.initializers, codes, budget)
        follows_size = set(self.inputs)

        def key_of(name: str) -> Hashable:
            return self._key, name, shapes if name in follows_size else None

        for name, shape in zip(self.inputs, shapes, strict=True):
            with blame(f"{self._label}: input {name!r}"):
                values[name] = graph.input(name, shape)
        for operation, (operator, folds) in zip(model.operations, self._operators, strict=True):
            if not follows_size.isdisjoint(operation.inputs):
                follows_size.update(filter(None, operation.outputs))
            node = Context(graph, operation, model.opset, values, key_of, budget, codes)
            with blame(f"{self._label}: node {operation.name!r} ({operation.full_type})"):
                results = _fold(node, operator) if folds else _translate(node, operator)
            values.update(zip(operation.outputs, results, strict=False))
        for name in model.outputs:
            if not isinstance(value := values[name], str):
                with blame(f"{self._label}: output {name!r}"):
                    graph.begin_layer(f"{name}:constant", "Constant", [name])
                    add_constant(graph, value, key_of(name), name)
        finished = patterns.recognise(graph.finish(model.outputs, self.metadata))
        warn_of_float_products(finished, model.operations, self._label)
        return finished


def _results(node: Context, operator: Operator) -> Sequence[Value]:
    results = operator.translate(node)
    return results if isinstance(results, list) else [results]  # type: ignore[list-item]


def _translate(node: Context, operator: Operator) -> Sequence[Value]:
    """Add the node's layer, and give its results the names they have in the file."""
    graph, operation = node.graph, node.operation
    made = [name for name in operation.outputs[: operator.outputs] if name]
    follow_codes(node)
    graph.begin_layer(operation.name, operation.full_type, made)
    results = _results(node, operator)

    def named(name: str, result: Value) -> Value:
        if not name or not isinstance(result, str):
            return result
        if len(results) == 1 and result not in operation.inputs:
            return graph.rename_last(name)
        return graph.add(ops.Identity(), result, name=name)

    return list(map(named, operation.outputs, results))


def _fold(node: Context, operator: Operator) -> Sequence[Known]:
    """Compute the node now. If it is translated into nodes, they go into a graph of their own and run."""
    scratch = GraphBuilder()
    if node.operation.type not in NEEDED_INPUTS:
        node = replace(node, graph=scratch)
    computed: dict[str, Array] = {}
    try:
        with np.errstate(all="ignore"):
            results = _results(node, operator)
            graph = scratch.finish([])
            for step in graph.nodes:
                node.budget.spend(graph.shape(step.name))
                computed[step.name] = step.op.reference([computed[x] for x in step.inputs], step.weights)
    except (ValueError, IndexError, TypeError, OverflowError) as error:  # NumPy's, about the operands
        raise ModelError(f"its constant inputs do not fit: {error}") from None
    return [np.asarray(computed[result] if isinstance(result, str) else result) for result in results]
