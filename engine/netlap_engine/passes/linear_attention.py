"""Linear attention as one node. Its sums over all tokens are beyond fp16's range until they are divided."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netlap_engine import ops
from netlap_engine.graph import Node, Op
from netlap_engine.passes.rewrite import Rewriter, standing_for
from netlap_engine.weights import Array, Shape, Weight

WIDEST = 32  # of a query and of a value: all their products are held at once


@dataclass(frozen=True)
class LinearAttention(Op):
    """q (k' v) / (q sum(k) + epsilon), with `feature` applied to q and k. Tokens are rows in all three."""

    feature: ops.Activation | None
    epsilon: float

    is_product = on_rows = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        return (*inputs[0][:-1], inputs[2][-1])

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return 2 * (math.prod(inputs[0]) + math.prod(inputs[1])) * (output[-1] + 1)

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        queries, keys = (self.feature.reference([x], {}) if self.feature else x for x in inputs[:2])
        keys = keys.swapaxes(-1, -2)
        total = queries @ keys.sum(-1, keepdims=True) + np.float32(self.epsilon)
        return np.asarray(queries @ (keys @ inputs[2]) / total)


def fuse_linear_attention(rewriter: Rewriter, node: Node) -> Node | None:
    """As EfficientViT spells it: the values get a further one, so that the last result is the divisor."""
    rank = len(rewriter.shape(node.name))
    if node.op != ops.Binary("div") or rank < 2:
        return None
    match rewriter.maker(node.inputs[1]):
        case Node(op=ops.Activation("affine", 1, epsilon)) as shifted:
            head, tail = (rewriter.maker(name, ops.Slice) for name in (node.inputs[0], *shifted.inputs))
        case _:
            return None
    mixed = (
        rewriter.maker(head.inputs[0], ops.MatMul) if head and tail and head.inputs == tail.inputs else None
    )
    if not (head and tail and mixed):
        return None
    shape, swap = rewriter.shape(mixed.name), ops.Transpose((*range(rank - 2), rank - 1, rank - 2))
    for axis, step in ((rank - 1, 1), (rank - 2, -1)):  # with tokens as rows, and as columns
        ends = range(shape[axis] - 1), range(shape[axis] - 1, shape[axis])
        queries, name = mixed.inputs[::step]
        summed = rewriter.maker(name, ops.MatMul)
        if [head.op, tail.op] != [ops.Slice.along(shape, axis, each) for each in ends] or not summed:
            continue
        turned, padded = (rewriter.maker(each) for each in summed.inputs[::step])
        ones = ops.Pad(tuple((0, int(each == axis)) for each in range(rank)), 1.0)
        if not (turned and padded and turned.op == swap and padded.op == ones):
            continue
        parts, operands = (
            [node, shifted, head, tail, mixed, summed, turned, padded],
            [queries, *turned.inputs],
        )
        first, second = (rewriter.private(each) for each in operands)
        feature = first.op if first and second and first.op == second.op and first is not second else None
        if first and second and isinstance(feature, ops.Activation):
            parts, operands = [*parts, first, second], [*first.inputs, *second.inputs]
        else:
            feature = None
        operands += padded.inputs
        shapes = [rewriter.shape(each) for each in operands]
        if any(each[:-2] != shape[:-2] or len(each) != rank or each[axis] > WIDEST for each in shapes):
            continue
        if step < 0:
            operands = [rewriter.add(Node(each, swap, (each,))) for each in operands]
        fused = standing_for(
            Node(node.name, LinearAttention(feature, epsilon), tuple(operands)), *parts[::-1]
        )
        return fused if step > 0 else Node(node.name, swap, (rewriter.add(fused),))
    return None
