"""Spells the decoding of YOLO's heads in plain operators, which any back end has kernels for.

The host is left with six numbers for each box, to sort and to suppress.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from netlap_engine import ops
from netlap_engine.graph import Graph, Node, Op
from netlap_engine.ops import boxes
from netlap_engine.ops.detection import DarknetYoloDetection, Detection, GridDetection, YoloDetection
from netlap_engine.passes.rewrite import Rewriter, rewrite
from netlap_engine.weights import Array, Shape, Stored, Weight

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
        return replace(self.layer, find_survivors=self.find_survivors).suppress(np.concatenate(found))


def decode_in_kernels(graph: Graph) -> Graph:
    return rewrite(graph, _decode)


def _decode(rewriter: Rewriter, node: Node) -> Node | None:
    layer = node.op
    if not isinstance(layer, GridDetection) or not 0 < layer.classes <= _MOST_CLASSES:
        return None
    heads = tuple(_Head(rewriter, node, layer, name).decoded() for name in node.inputs)
    return replace(node, op=Decoded(layer.classes, layer.threshold, layer.overlap, layer), inputs=heads)


class _Head:
    def __init__(self, rewriter: Rewriter, node: Node, layer: GridDetection, name: str) -> None:
        self._rewriter, self._node, self._layer = rewriter, node, layer
        *_, channels, rows, columns = rewriter.shape(name)
        self._shape = (channels // (layer.classes + 5), layer.classes + 5, rows, columns)
        self._fields = self._add(ops.Reshape(self._shape), name)

    def decoded(self) -> str:
        count = self._layer.classes
        classes = self._part(5, 5 + count)
        best = self._add(ops.Reduce("max", (1,)), classes)
        matches = self._rewriter.add(
            replace(self._node, op=ops.Binary("equal"), inputs=(classes, best)), "bool"
        )
        countdown = np.arange(count, 0, -1, dtype=np.float32).reshape(count, 1, 1)
        is_best = self._add(ops.Cast("float32"), matches)
        marks = self._add(
            ops.Binary("mul"), is_best, self._add(ops.Constant(countdown.shape), value=Stored(countdown))
        )
        label = self._apply(self._add(ops.Reduce("max", (1,)), marks), "affine", -1, count)
        box = self._apply(self._part(0, 2), "sigmoid"), self._apply(self._part(2, 4), "exp")
        return self._add(ops.Concat(1), self._score(self._part(4, 5), classes, best), label, *box)

    def _score(self, objectness: str, classes: str, best: str) -> str:
        """As the layer's own `score`."""
        layer = self._layer
        if isinstance(layer, YoloDetection):
            odds, against = (self._apply(self._apply(x, "affine", -1, 0), "exp") for x in (objectness, best))
            both = self._add(ops.Binary("mul"), odds, self._apply(against, "affine", 1, 1))
            return self._apply(self._apply(both, "affine", 1, 1), "power", -1)
        if isinstance(layer, DarknetYoloDetection) and not layer.class_softmax:
            share = self._apply(best, "sigmoid")
        else:
            share = self._add(ops.Reduce("max", (1,)), self._add(ops.Softmax(1), classes))
        return self._add(ops.Binary("mul"), self._apply(objectness, "sigmoid"), share)

    def _part(self, start: int, stop: int) -> str:
        return self._add(ops.Slice.along(self._shape, 1, range(start, stop)), self._fields)

    def _apply(self, x: str, kind: str, *numbers: float) -> str:
        return self._add(ops.Activation(kind, *numbers), x)

    def _add(self, op: Op, *inputs: str, **weights: Weight) -> str:
        return self._rewriter.add(Node(self._node.name, op, inputs, weights, self._node.sources))
