"""Spells the decoding of YOLO's heads in plain operators, which any back end has kernels for.

That leaves six numbers for each box, which fp16 holds well enough, for the CPU to place and to suppress.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from netlap_engine import ops
from netlap_engine.graph import Graph, Node
from netlap_engine.ops import boxes
from netlap_engine.ops.detection import DarknetYoloDetection, Detection, GridDetection, YoloDetection
from netlap_engine.passes.rewrite import Rewriter, rewrite
from netlap_engine.passes.spelling import Spelling
from netlap_engine.weights import Array, Shape

_MOST_CLASSES = 2048  # that fp16 can count


@dataclass(frozen=True)
class Decoded(Detection):
    """Reads heads of (anchor, field, H, W): score, class, the centre within its cell, and its growth."""

    layer: GridDetection

    @property
    def type(self) -> str:
        return self.layer.type

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        return (sum(map(math.prod, inputs)) // 6, 6)

    def find(self, inputs: Sequence[Array]) -> Array:
        found = []
        for head, values in enumerate(inputs):
            anchor, row, column = places = np.nonzero(values[:, 0] >= self.threshold)
            sizes = values[:, 4:] * self.layer.anchor_sizes(head, len(inputs), values.shape)
            labels = values[anchor, 1, row, column]
            found.append(boxes.from_grid(places, labels, values[:, 0][places], values[:, 2:4], sizes))
        return self.layer.suppress(np.concatenate(found))


def decode_in_kernels(graph: Graph) -> Graph:
    return (
        rewrite(graph, _decode) if any(isinstance(each.op, GridDetection) for each in graph.nodes) else graph
    )


def _decode(rewriter: Rewriter, node: Node) -> Node | None:
    layer = node.op
    if not isinstance(layer, GridDetection) or not 0 < layer.classes <= _MOST_CLASSES:
        return None
    heads = tuple(_decoded(Spelling(rewriter, node), layer, name) for name in node.inputs)
    return replace(node, op=Decoded(layer.classes, layer.threshold, layer.overlap, layer), inputs=heads)


def _decoded(spelling: Spelling, layer: GridDetection, head: str) -> str:
    count = layer.classes
    fields = spelling.reshape(head, (-1, 5 + count, *spelling.shape(head)[-2:]))
    classes = spelling.part(fields, 1, 5, 5 + count)
    best = spelling.add(ops.Reduce("max", (1,)), classes)
    is_best = spelling.add(ops.Cast("float32"), spelling.combine(classes, "equal", best))
    marks = spelling.combine(is_best, "mul", spelling.constant(np.arange(count, 0, -1).reshape(count, 1, 1)))
    label = spelling.apply(spelling.add(ops.Reduce("max", (1,)), marks), "affine", -1, count)
    centre = spelling.apply(spelling.part(fields, 1, 0, 2), "sigmoid")
    growth = spelling.apply(spelling.part(fields, 1, 2, 4), "exp")
    score = _score(spelling, layer, spelling.part(fields, 1, 4, 5), classes, best)
    return spelling.join(1, score, label, centre, growth)


def _score(spelling: Spelling, layer: GridDetection, objectness: str, classes: str, best: str) -> str:
    """As the layer's own `score`."""
    apply = spelling.apply
    if isinstance(layer, YoloDetection):
        odds, against = (apply(apply(x, "affine", -1, 0), "exp") for x in (objectness, best))
        both = spelling.combine(odds, "mul", apply(against, "affine", 1, 1))
        return apply(apply(both, "affine", 1, 1), "power", -1)
    if isinstance(layer, DarknetYoloDetection) and not layer.class_softmax:
        share = apply(best, "sigmoid")
    else:
        share = spelling.add(ops.Reduce("max", (1,)), spelling.add(ops.Softmax(1), classes))
    return spelling.combine(apply(objectness, "sigmoid"), "mul", share)
