"""Moves work before the operators that only rearrange or enlarge its operand.

There it has fewer values to go through, or a product to fuse with.
"""

import math
from dataclasses import replace

import numpy as np

from netlap_engine import ops
from netlap_engine.graph import Node
from netlap_engine.passes.rewrite import Rewriter
from netlap_engine.weights import Computed, Shape

_FARTHEST = 8  # nodes between a product and what moves up to it


def hoist_pointwise(rewriter: Rewriter, node: Node) -> Node | None:
    """An activation or an Affine, as after a deconvolution or a change of layout."""
    if not isinstance(node.op, ops.Activation | ops.Affine) or not (move := rewriter.private(node.inputs[0])):
        return None
    repeats = _enlarges(rewriter, move) and move.op.keeps_grid
    if not (repeats or (move.op.is_view and _follows_product(rewriter, move))):
        return None
    early = _affine_before(rewriter, node, node.op.axis, move) if isinstance(node.op, ops.Affine) else node
    return early and _swapped(rewriter, early, move)


def hoist_projection(rewriter: Rewriter, node: Node) -> Node | None:
    """A 1x1 convolution commutes with resizing, since the shares of a pixel's sources add up to one."""
    if not isinstance(node.op, ops.Conv) or node.op.window != ops.Window((1, 1)):
        return None
    move = rewriter.private(node.inputs[0])
    if move and _enlarges(rewriter, move) and node.op.filters <= rewriter.shape(move.name)[-3]:
        return _swapped(rewriter, node, move)
    return None


def hoist_residual(rewriter: Rewriter, node: Node) -> Node | None:
    """An addition to a product that has been transposed, as where a block returns to channels first."""
    if node.op != ops.Binary("add") or len(set(map(rewriter.shape, node.inputs))) > 1:
        return None
    if any(rewriter.private(name, ops.Linear) for name in node.inputs):
        return None
    for name, other in (node.inputs, node.inputs[::-1]):
        move = rewriter.private(name)
        if move and isinstance(move.op, ops.Transpose) and rewriter.private(move.inputs[0], ops.Linear):
            back = ops.Transpose(tuple(map(move.op.order.index, range(len(move.op.order)))))
            addend = rewriter.add(Node(other, back, (other,)))
            return replace(move, inputs=(rewriter.add(replace(node, inputs=(*move.inputs, addend))),))
    return None


def _swapped(rewriter: Rewriter, node: Node, move: Node) -> Node:
    return replace(move, inputs=(rewriter.add(replace(node, inputs=move.inputs)),))


def _growth(rewriter: Rewriter, move: Node) -> float:
    return math.prod(rewriter.shape(move.name)) / math.prod(rewriter.shape(move.inputs[0]))


def _enlarges(rewriter: Rewriter, move: Node) -> bool:
    return isinstance(move.op, ops.Upsample | ops.Resize) and _growth(rewriter, move) > 1


def _follows_product(rewriter: Rewriter, view: Node) -> bool:
    """Through views that keep most values, and activations."""
    node: Node | None = view
    for _ in range(_FARTHEST):
        if not node or not (node.op.is_view or isinstance(node.op, ops.Activation)):
            break
        node = rewriter.private(node.inputs[0]) if _growth(rewriter, node) > 0.5 else None
    return node is not None and node.op.has_filters


def _affine_before(rewriter: Rewriter, node: Node, axis: int, move: Node) -> Node | None:
    before, after = rewriter.shape(move.inputs[0]), rewriter.shape(move.name)
    match move.op:
        case ops.Transpose(order):
            return replace(node, op=ops.Affine(order[axis]))
        case ops.Reshape():
            return _affine_reshaped(node, axis, before, after)
        case ops.Resize() if axis >= len(after) - 2:
            return None
        case ops.Slice(ranges) if ranges[axis] != range(before[axis]):
            return None
    return node if len(before) == len(after) and before[axis] == after[axis] else None


def _affine_reshaped(node: Node, axis: int, before: Shape, after: Shape) -> Node | None:
    """If the axis was part of one axis before, its weights repeat along that."""
    for whole in range(len(before)):
        outer, ragged_outer = divmod(math.prod(after[:axis]), math.prod(before[:whole]))
        inner, ragged_inner = divmod(math.prod(after[axis + 1 :]), math.prod(before[whole + 1 :]))
        if not (ragged_outer or ragged_inner):
            break
    else:
        return None
    weights = {
        role: Computed((before[whole],), ("spread", inner), lambda v: np.tile(v.repeat(inner), outer), weight)
        for role, weight in node.weights.items()
    }
    return replace(node, op=ops.Affine(whole), weights=weights)
