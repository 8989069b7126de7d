"""Folding scales and shifts. Nothing is computed here: the new weights are recipes over the old ones."""

import functools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from netlap_engine import ops
from netlap_engine.graph import Graph, Node
from netlap_engine.passes.rewrite import Rewriter, rewrite, standing_for
from netlap_engine.weights import Computed, Weight

_MOST_FOLDED = 8  # layers in one node: each wraps the recipe again, and reading a recipe recurses
_MODEST = 2.0**8  # weights times a larger or smaller number may not fit fp16


def fold_batch_norm(graph: Graph) -> Graph:
    """Fold per-channel scales into the convolution or dense layer before them; the rest become Affine."""
    return rewrite(graph, _as_affine, fold_affine)


def fold_affine(rewriter: Rewriter, node: Node) -> Node | None:
    """An Affine goes into the weights of the product, or of the Affine, before it."""
    if not isinstance(node.op, ops.Affine) or not (producer := rewriter.private(node.inputs[0])):
        return None
    return _folded(producer, node, node.weights) if _scaled_axis(rewriter, producer) == node.op.axis else None


def fold_numbers(rewriter: Rewriter, node: Node) -> Node | None:
    """So does one scale and shift for all values, and two of those are one."""
    if not (numbers := scale_and_shift(node)) or not (producer := rewriter.private(node.inputs[0])):
        return None
    scale, shift = numbers
    if (before := scale_and_shift(producer)) and len(producer.sources) < _MOST_FOLDED:
        both = ops.Activation("affine", before[0] * scale, before[1] * scale + shift)
        return standing_for(replace(producer, op=both), producer, node)
    if (axis := _scaled_axis(rewriter, producer)) is None:
        return None
    shape = (rewriter.shape(producer.name)[axis],)
    weights = {
        role: Computed(shape, ("all", number), functools.partial(np.full, shape, number))
        for role, number in (("scale", scale), ("bias", shift))
        if number
    }
    return _folded(producer, node, weights)


def scale_and_shift(node: Node) -> tuple[float, float] | None:
    match node.op:
        case ops.Activation("affine", scale, shift) if 1 / _MODEST < abs(scale) < _MODEST > abs(shift):
            return scale, shift
    return None


def _scaled_axis(rewriter: Rewriter, node: Node) -> int | None:
    """The axis along which the node's weights can take in a scale."""
    if len(node.sources) >= _MOST_FOLDED:
        return None
    if node.op.has_filters:
        return node.op.filter_axis(rewriter.shape(node.name))
    return node.op.axis if isinstance(node.op, ops.Affine) else None


def _folded(producer: Node, node: Node, affine: Mapping[str, Weight]) -> Node:
    role, scale, bias = "weight" if producer.op.has_filters else "scale", affine["scale"], affine.get("bias")
    weights = {**producer.weights, role: producer.weights[role].scaled(scale)}
    if "bias" in producer.weights:
        scaled = producer.weights["bias"].scaled(scale)
        bias = Computed(scale.shape, "sum", lambda a, b: a + b, scaled, bias) if bias else scaled
    if bias:
        weights["bias"] = bias
    return standing_for(replace(producer, weights=weights), producer, node)


def _as_affine(rewriter: Rewriter, node: Node) -> Node | None:
    if not isinstance(node.op, ops.BatchNorm):
        return None
    old = node.weights
    shape = old["scale"].shape
    scale = Computed(shape, node.op, node.op.factor, old["scale"], old["variance"])
    parts = [scale, old["mean"], *([old["bias"]] if "bias" in old else [])]
    bias = Computed(shape, "shift", lambda scale, mean, bias=0: bias - scale * mean, *parts)
    return replace(node, op=ops.Affine(node.op.axis), weights={"scale": scale, "bias": bias})
