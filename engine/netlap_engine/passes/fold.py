"""Batch-norm folding. Nothing is computed here: the new weights are recipes over the old ones."""

from dataclasses import replace

from netlap_engine import ops
from netlap_engine.graph import Graph, Node
from netlap_engine.passes.merge import merge_pairs
from netlap_engine.weights import Computed, Weight

_MOST_FOLDED = 8  # layers in one node: each wraps the recipe again, and reading a recipe recurses


def fold_batch_norm(graph: Graph) -> Graph:
    """Fold per-channel scales into the convolution or dense layer before them; the rest become Affine."""

    def fold(producer: Node, node: Node) -> Node | None:
        if not isinstance(node.op, ops.Affine) or not _scales_filters(graph, producer, node.op.axis):
            return None
        if len(producer.sources) >= _MOST_FOLDED:
            return None
        scale = node.weights["scale"]
        weights: dict[str, Weight] = {"weight": producer.weights["weight"].scaled(scale)}
        bias = node.weights.get("bias")
        if "bias" in producer.weights:
            scaled = producer.weights["bias"].scaled(scale)
            bias = Computed(scale.shape, "sum", lambda a, b: a + b, scaled, bias) if bias else scaled
        if bias:
            weights["bias"] = bias
        return replace(producer, weights=weights)

    return merge_pairs(graph.with_nodes(map(_as_affine, graph.nodes)), fold)


def _scales_filters(graph: Graph, producer: Node, axis: int) -> bool:
    return producer.op.has_filters and axis == producer.op.filter_axis(graph.shape(producer.name))


def _as_affine(node: Node) -> Node:
    if not isinstance(node.op, ops.BatchNorm):
        return node
    old = node.weights
    shape = old["scale"].shape
    scale = Computed(shape, node.op, node.op.factor, old["scale"], old["variance"])
    parts = [scale, old["mean"], *([old["bias"]] if "bias" in old else [])]
    bias = Computed(shape, "shift", lambda scale, mean, bias=0: bias - scale * mean, *parts)
    return replace(node, op=ops.Affine(node.op.axis), weights={"scale": scale, "bias": bias})
