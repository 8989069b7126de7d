"""RMS normalisation as one node. Files spell it in five or six, whose squares can exceed fp16's range."""

from dataclasses import dataclass, replace

import numpy as np

from netlap_engine import ops
from netlap_engine.graph import Node
from netlap_engine.passes.rewrite import Rewriter, standing_for
from netlap_engine.weights import Stored


@dataclass(frozen=True)
class RmsNorm(ops.LayerNorm):
    centred = False


def fuse_rms_norm(rewriter: Rewriter, node: Node) -> Node | None:
    """x * (mean(x * x) + epsilon) ^ -1/2, along the last axis."""
    if node.op not in (ops.Binary("div"), ops.Binary("mul")):
        return None
    divides = node.op == ops.Binary("div")
    for x, factor in [node.inputs] if divides else [node.inputs, node.inputs[::-1]]:
        exponent = -1.0 if divides else 1.0
        parts, shape = list[Node](), rewriter.shape(x)
        while (part := rewriter.private(factor)) and (raised := _as_power(rewriter, part)):
            factor, exponent, parts = raised[0], exponent * raised[1], [part, *parts]
        match rewriter.private(factor):
            case Node(op=ops.Activation("affine", 1, epsilon)) as shifted if exponent == -0.5:
                mean = rewriter.private(shifted.inputs[0])
            case _:
                continue
        if not mean or mean.op != ops.Reduce("mean", (len(shape) - 1,)) or rewriter.shape(node.name) != shape:
            continue
        squares = rewriter.private(mean.inputs[0])
        if squares and (squares.op, squares.inputs) == (ops.Binary("mul"), (x, x)):
            ones = Stored(np.ones(shape[-1], np.float32), ("ones", shape[-1]))
            fused = Node(node.name, RmsNorm(epsilon), (x,), {"scale": ones})
            return standing_for(fused, squares, mean, shifted, *parts, node)
    return None


def _as_power(rewriter: Rewriter, node: Node) -> tuple[str, float] | None:
    """The base and the exponent."""
    match node.op:
        case ops.Activation("sqrt"):
            return node.inputs[0], 0.5
        case ops.Activation("power", exponent) if exponent in (-1, -0.5, 0.5):
            return node.inputs[0], exponent
        case ops.Binary("div") if one := rewriter.maker(node.inputs[0], ops.Constant):
            value = one.weights["value"]
            return (node.inputs[1], -1.0) if value.size == 1 and value.load().item() == 1 else None
    return None


def scale_rms_norm(rewriter: Rewriter, node: Node) -> Node | None:
    """The scale that follows becomes its own."""
    if node.op != ops.Affine(len(rewriter.shape(node.name)) - 1):
        return None
    norm = rewriter.private(node.inputs[0], RmsNorm)
    if (
        not norm
        or norm.weights["scale"].key != ("ones", rewriter.shape(node.name)[-1])
        or "bias" in norm.weights
    ):
        return None
    return standing_for(replace(norm, weights=node.weights), norm, node)
