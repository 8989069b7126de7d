"""Element-wise operators in a row, made into one pass over memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from netlap_engine import ops
from netlap_engine.graph import Epilogue, Graph, Node, Op
from netlap_engine.passes.merge import merge_pairs
from netlap_engine.weights import Array, Shape, Weight

MOST_OPERANDS = 8  # each has a pointer in a register
_COMMUTATIVE = ("add", "mul")

Steps = tuple[ops.Activation | str, ...]


@dataclass(frozen=True)
class Chain(Op):
    """Starts from operand 0. Each step is an activation, or a kind of Binary with the next operand."""

    steps: Steps

    is_elementwise = keeps_axes = True

    @property
    def type(self) -> str:
        return "Binary"

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        return np.broadcast_shapes(*inputs)

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return (len(inputs) - 1) * int(np.prod(output))

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        result, *others = inputs
        for step in self.steps:
            op, operands = (ops.Binary(step), [others.pop(0)]) if isinstance(step, str) else (step, [])
            result = op.reference([result, *operands], {})
        return result


def fused_activations(node: Node) -> list[ops.Activation]:
    return [
        each for each in (node.epilogue.activation, node.epilogue.final) if isinstance(each, ops.Activation)
    ]


def steps_of(node: Node) -> Steps:
    """Of a Binary or a Chain, with its epilogue; nothing for another node."""
    if isinstance(node.op, ops.Binary):
        return node.op.kind, *fused_activations(node)
    return node.op.steps if isinstance(node.op, Chain) else ()


def fuse_chains(graph: Graph, stored: Mapping[str, ops.Grid]) -> Graph:
    """A tensor that is `stored` on a grid is rounded there, so it ends a chain."""

    def fuse(producer: Node, node: Node) -> Node | None:
        before, after = steps_of(producer), steps_of(node)
        if not (before and after) or producer.name in stored or len(producer.inputs) == MOST_OPERANDS:
            return None
        leads = node.inputs[0] == producer.name or after[0] in _COMMUTATIVE
        if not leads or graph.shape(producer.name) != graph.shape(node.name):
            return None
        (other,) = (name for name in node.inputs if name != producer.name)
        return replace(
            producer, op=Chain((*before, *after)), inputs=(*producer.inputs, other), epilogue=Epilogue()
        )

    return merge_pairs(graph, fuse)
