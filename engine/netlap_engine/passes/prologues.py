"""Work that a product does to each row of its operand as it fetches it, instead of in a pass of its own.

Cutting an image into windows, shifting them and joining them again only change the order of rows.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from netlap_engine import ops
from netlap_engine.graph import Graph, Node
from netlap_engine.passes.rewrite import Rewriter, rewrite, standing_for
from netlap_engine.weights import Array, Quantized, Shape, Values, Weight

NORM_ROLES = {"norm_scale": "scale", "norm_bias": "bias"}  # a product's names for its norm's weights
_MOST_MOVES = 16  # nodes; a shift along two axes and a cut into windows take 9


@dataclass(frozen=True)
class PreparedLinear(ops.Linear):
    """Its operand's rows are taken in `order`, go through `norm`, and count as the axes `leading`."""

    leading: Shape
    order: tuple[int, ...] | None = None
    norm: ops.LayerNorm | None = None

    @property
    def type(self) -> str:
        return "Linear"

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        return (*self.leading, self.outputs)

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        rows = inputs[0].reshape(-1, inputs[0].shape[-1])
        rows = rows if self.order is None else rows[list(self.order)]
        if self.norm:
            rows = self.norm.reference(
                [rows], {NORM_ROLES[r]: weights[r] for r in weights.keys() & NORM_ROLES}
            )
        return super().reference([rows], weights).reshape(*self.leading, self.outputs)


@dataclass(frozen=True)
class GatedConv(ops.Conv):
    """A 1x1 convolution of `before`(image * gate), where the gate has a value for each channel."""

    before: ops.Activation | None = None

    @property
    def type(self) -> str:
        return "Conv"

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        gated = inputs[0] * inputs[1]
        return super().reference([self.before.reference([gated], {}) if self.before else gated], weights)


def reorder_before_product(rewriter: Rewriter, node: Node) -> Node | None:
    """Where a product's rows are reordered and then added to, it takes them in that order, and so can add."""
    if node.op != ops.Binary("add") or any(rewriter.private(name, ops.Linear) for name in node.inputs):
        return None
    for name, other in (node.inputs, node.inputs[::-1]):
        source, order, moves = _traced(rewriter, name)
        product = rewriter.maker(source)
        if order and product and _is_plain(product) and rewriter.are_private([*moves, product]):
            op = PreparedLinear(rewriter.shape(name)[-1], rewriter.shape(name)[:-1], order)
            early = rewriter.add(standing_for(replace(product, op=op), product, *moves))
            return replace(node, inputs=(early, other))
    return None


def fuse_prologues(graph: Graph) -> Graph:
    """Of a graph with its epilogues fused and its siblings joined, which leaves a norm with one reader."""
    return rewrite(graph, _prepare_rows)


def fuse_gates(graph: Graph) -> Graph:
    """The end of a squeeze-and-excite block goes into the projection after it."""
    return rewrite(graph, _gate)


def _is_plain(node: Node) -> bool:
    return type(node.op) is ops.Linear and not isinstance(node.weights["weight"], Quantized)


def _prepare_rows(rewriter: Rewriter, node: Node) -> Node | None:
    if not _is_plain(node):
        return None
    source, order, parts = _traced(rewriter, node.inputs[0])
    *leading, outputs = rewriter.shape(node.name)
    op, weights, norm = (
        PreparedLinear(outputs, tuple(leading), order),
        dict(node.weights),
        rewriter.maker(source),
    )
    if norm and isinstance(norm.op, ops.LayerNorm) and rewriter.are_private([*parts, norm]):
        weights |= {role: norm.weights[own] for role, own in NORM_ROLES.items() if own in norm.weights}
        op, source, parts = replace(op, norm=norm.op), norm.inputs[0], [*parts, norm]
    elif not order:
        return None
    return standing_for(replace(node, op=op, inputs=(source,), weights=weights), *parts[::-1], node)


def _traced(rewriter: Rewriter, name: str) -> tuple[str, tuple[int, ...] | None, list[Node]]:
    """The earliest tensor whose rows are this one's, their order if it differs, and the nodes between."""
    source, moves, tried, reads = name, list[Node](), list[Node](), {name}
    while len(tried) < _MOST_MOVES:
        latest = max(reads, key=lambda each: rewriter.positions.get(each, -1))
        if not _moves_rows(rewriter, latest):
            break
        tried.append(rewriter.nodes[latest])
        reads = reads - {latest} | set(tried[-1].inputs)
        if len(reads) == 1 and rewriter.are_private(tried):
            source, moves = min(reads), list(tried)
    if all(isinstance(move.op, ops.Reshape) for move in moves):
        return source, None, moves
    count = math.prod(rewriter.shape(source)[:-1])
    numbers = {source: np.arange(count).reshape(*rewriter.shape(source)[:-1], 1)}
    for move in reversed(moves):
        numbers[move.name] = _moved(move, [numbers[each] for each in move.inputs])
    order = numbers[name].ravel()
    if len(order) != count:  # a slice is a view as it stands, and repeated rows would be normalised again
        return name, None, []
    return source, None if np.array_equal(order, np.arange(count)) else tuple(order.tolist()), moves


def _moves_rows(rewriter: Rewriter, name: str) -> bool:
    if not (node := rewriter.maker(name)) or not (shape := rewriter.shape(name)):
        return False
    last, before = len(shape) - 1, rewriter.shape(node.inputs[0]) if node.inputs else ()
    match node.op:
        case ops.Reshape():
            return before[-1:] == shape[-1:]
        case ops.Transpose(order):
            return order[-1] == last
        case ops.Slice(ranges):
            return ranges[-1] == range(before[-1])
        case ops.Concat(axis):
            return axis != last
    return False


def _moved(node: Node, numbers: list[Values]) -> Values:
    """The node's work, on rows that are one number long."""
    op = node.op
    if isinstance(op, ops.Reshape):
        op = ops.Reshape((*op.shape[:-1], 1))
    elif isinstance(op, ops.Slice):
        op = ops.Slice((*op.ranges[:-1], range(1)))
    return op.reference(numbers, {})


def _gate(rewriter: Rewriter, node: Node) -> Node | None:
    op = node.op
    if type(op) is not ops.Conv or (op.window, op.groups) != (ops.Window((1, 1)), 1):
        return None
    product, shape = rewriter.private(node.inputs[0]), rewriter.shape(node.inputs[0])
    if not product or product.op != ops.Binary("mul") or product.epilogue.final or math.prod(shape[-2:]) == 1:
        return None
    image, gate = sorted(product.inputs, key=lambda name: rewriter.shape(name) != shape)
    if rewriter.shape(image) != shape or rewriter.shape(gate)[-3:] != (shape[-3], 1, 1):
        return None
    before = product.epilogue.activation
    assert isinstance(before, ops.Activation | None)
    gated = replace(node, op=GatedConv(op.filters, op.window, before=before), inputs=(image, gate))
    return standing_for(gated, product, node)
