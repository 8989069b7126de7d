"""Attention as one node, for a back end that need not hold all its scores at once."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from netlap_engine import ops
from netlap_engine.graph import Node, Op
from netlap_engine.passes.fold import scale_and_shift
from netlap_engine.passes.rewrite import Rewriter, standing_for
from netlap_engine.weights import Array, Shape, Weight

Fits = Callable[[int, int, int], bool]  # of a query's and a value's length, and the number of masks
_FEWEST_QUERIES = 4  # they are the lanes of a kernel
_MOST_STEPS = 4  # additions and reshapes between the scores and their softmax


@dataclass(frozen=True)
class Attention(Op):
    """softmax(queries keys * scale + masks) values. The keys are columns; the masks are optional."""

    scale: float

    is_product = on_rows = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        return ops.MatMul().infer([ops.MatMul().infer(inputs[:2], {}), inputs[2]], {})

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return 2 * math.prod(output[:-1]) * inputs[1][-1] * (inputs[0][-1] + output[-1])

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        queries, keys, values, *mask = inputs
        scores = sum(mask, queries @ keys * np.float32(self.scale))
        return ops.Softmax(scores.ndim - 1).reference([scores], {}) @ values


def fuse_attention(rewriter: Rewriter, node: Node, fits: Fits = lambda *_: True) -> Node | None:
    softmax = rewriter.private(node.inputs[0], ops.Softmax) if isinstance(node.op, ops.MatMul) else None
    shape = rewriter.shape(node.inputs[0]) if softmax else ()
    if not softmax or softmax.op != ops.Softmax(len(shape) - 1) or shape[-2] < _FEWEST_QUERIES:
        return None
    for scores, masks, parts in _readings(rewriter, softmax.inputs[0], _MOST_STEPS):
        scores, scale = _unscaled(rewriter, scores, parts)
        product = rewriter.private(scores, ops.MatMul)
        if not product or rewriter.shape(scores) != shape:
            continue
        if not fits(rewriter.shape(product.inputs[0])[-1], rewriter.shape(node.name)[-1], len(masks)):
            continue
        queries, query_scale = _unscaled(rewriter, product.inputs[0], parts)
        keys, key_scale = _unscaled(rewriter, product.inputs[1], parts)
        fused = Node(
            node.name, Attention(scale * query_scale * key_scale), (queries, keys, node.inputs[1], *masks)
        )
        fused = standing_for(fused, product, *parts, softmax, node)
        totals = [rewriter.shape(part.name) for part in parts if isinstance(part.op, ops.Binary)]
        if all(total == shape for total in totals):
            return fused
        if in_windows := _in_windows(rewriter, fused, shape, totals):
            return in_windows
    return None


def _readings(rewriter: Rewriter, name: str, steps: int) -> Iterator[tuple[str, list[str], list[Node]]]:
    """The ways to see a tensor as scores and masks, each with the nodes that add and reshape them."""
    yield name, [], []
    node = rewriter.private(name) if steps else None
    if node and isinstance(node.op, ops.Reshape):
        for scores, masks, parts in _readings(rewriter, node.inputs[0], steps - 1):
            yield scores, masks, [*parts, node]
    elif node and node.op == ops.Binary("add"):
        for earlier, mask in (node.inputs, node.inputs[::-1]):
            for scores, masks, parts in _readings(rewriter, earlier, steps - 1):
                if rewriter.shape(earlier) == rewriter.shape(name):
                    yield scores, [*masks, mask], [*parts, node]


def _in_windows(rewriter: Rewriter, fused: Node, shape: Shape, totals: Sequence[Shape]) -> Node | None:
    """Shifted windows get their mask with the batch split into images and windows. So do all the operands."""
    split = max(totals, key=len)
    batches = {rewriter.shape(name)[:-2] for name in fused.inputs[:3]}
    if batches != {shape[:-2]} or split[-2:] != shape[-2:]:
        return None
    for mask, total in zip(fused.inputs[3:], totals, strict=True):
        rank = len(list(itertools.dropwhile(lambda size: size == 1, rewriter.shape(mask))))
        if len(rewriter.shape(mask)) > len(split) or total[len(total) - rank :] != split[len(split) - rank :]:
            return None
    operands = [
        rewriter.add(Node(name, ops.Reshape((*split[:-2], *rewriter.shape(name)[-2:])), (name,)))
        for name in fused.inputs[:3]
    ]
    result = rewriter.add(replace(fused, inputs=(*operands, *fused.inputs[3:])))
    return Node(fused.name, ops.Reshape(rewriter.shape(fused.name)), (result,))


def _unscaled(rewriter: Rewriter, name: str, parts: list[Node]) -> tuple[str, float]:
    """What the tensor is a multiple of, and the factor. A node that scales it is added to `parts`."""
    node = rewriter.private(name)
    scale, shift = (node and scale_and_shift(node)) or (1.0, math.nan)
    if not node or shift != 0:
        return name, 1.0
    parts.append(node)
    return node.inputs[0], scale
