"""Computing a node with NumPy: as the model is read if its inputs are known, or in each run of its tail."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import ModelError, UnsupportedError, UsageError
from netlap_engine.formats.constants import Budget, Known
from netlap_engine.formats.onnx.reading.context import Context, Value
from netlap_engine.formats.onnx.reading.registry import NEEDED_INPUTS, Operator
from netlap_engine.formats.onnx.reading.tensors import held_as
from netlap_engine.graph import GraphBuilder
from netlap_engine.weights import Shape, Weight

_TOO_HEAVY = ("Attention", "Conv", "ConvInteger", "ConvTranspose", "GRU", "If", "Loop", "LSTM", "RNN", "Scan")


def results_of(node: Context, operator: Operator) -> Sequence[Value]:
    results = operator.translate(node)
    return results if isinstance(results, list) else [results]  # type: ignore[list-item]


def fold(node: Context, operator: Operator) -> list[Known]:
    """If it is translated into nodes, they go into a graph of their own and run."""
    scratch = GraphBuilder()
    if node.operation.type not in NEEDED_INPUTS:
        node = replace(node, graph=scratch)
    computed: dict[str, Known] = {}
    try:
        with np.errstate(all="ignore"):
            results = results_of(node, operator)
            graph = scratch.finish([])
            for step in graph.nodes:
                node.budget.spend(graph.shape(step.name))
                computed[step.name] = step.op.reference([computed[x] for x in step.inputs], step.weights)
    except (ValueError, IndexError, TypeError, OverflowError) as error:  # NumPy's, about the operands
        raise ModelError(f"its constant inputs do not fit: {error}") from None
    return [np.asarray(computed[result] if isinstance(result, str) else result) for result in results]


@dataclass(frozen=True, eq=False)
class Deferred(ops.HostOp):
    """One result of a node whose shapes depend on the data. `largest` is what they are at most."""

    node: Context  # with the values of its known inputs alone
    operator: Operator
    computed: tuple[str, ...]  # its other inputs
    output: int
    largest: Shape
    dtype: str

    @property
    def type(self) -> str:
        return self.node.operation.type

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        return self.largest

    def result_type(self, inputs: Sequence[str]) -> str:
        return self.dtype

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return 0

    def reference(self, inputs: Sequence[Known], weights: Mapping[str, Weight]) -> Known:
        try:
            results = _with(self.node, self.operator, dict(zip(self.computed, inputs, strict=True)))
        except (ModelError, UnsupportedError) as error:
            raise UsageError(f"{self.node.operation.name}: on these inputs, {error}") from None
        return results[self.output].astype(self.dtype, copy=False)


def defer(node: Context, operator: Operator, samples: dict[str, Known]) -> list[str]:
    """`samples` stand for the tail's tensors, at their largest. This adds those of the node's results."""
    operation = node.operation
    if operation.type in _TOO_HEAVY:
        raise UnsupportedError(
            "it follows an operator whose result's shape depends on the data, which only a model's tail may; "
            "end the model before that"
        )
    values = {name: node.values[name] for name in operation.reads}
    computed = {name: value for name, value in values.items() if isinstance(value, str)}
    bare = replace(node, values={name: value for name, value in values.items() if name not in computed})
    trial = {
        name: samples[name] if name in samples else np.ones(node.graph.shape(x), node.graph.dtype(x))
        for name, x in computed.items()
    }
    results = _with(bare, operator, trial)
    if operation.type == "NonMaxSuppression":  # of boxes that are all alike, it keeps one
        batch, classes, count = np.shape(trial.get(operation.inputs[1], values[operation.inputs[1]]))
        most = min(count, max(int(node.known(2).item()), 0)) if node.has(2) and node.is_known(2) else count
        results = [np.zeros((batch * classes * most, 3), np.int64)]
    made = []
    for index, (name, sample) in enumerate(zip(operation.outputs, results, strict=False)):
        samples[name], largest = sample, tuple(size or 1 for size in sample.shape)
        op = Deferred(bare, operator, tuple(computed), index, largest, held_as(sample.dtype))
        made.append(name and node.graph.add(op, *computed.values(), name=name))
    return made


def _with(node: Context, operator: Operator, given: Mapping[str, Known]) -> list[Known]:
    return fold(replace(node, values={**node.values, **given}, budget=Budget()), operator)
