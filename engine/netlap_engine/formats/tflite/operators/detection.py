"""Decoding and suppressing boxes. The results have a fixed length, and are filled up with zeros."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netlap_engine import ops
from netlap_engine.formats import lowering
from netlap_engine.formats.tflite.context import Context
from netlap_engine.formats.tflite.operators.custom import option
from netlap_engine.formats.tflite.registry import Result, translates
from netlap_engine.ops.checks import require
from netlap_engine.ops.post_process import PostProcess
from netlap_engine.weights import Array, Shape, Weight


@dataclass(frozen=True)
class Selection(ops.HostOp):
    """Of corners and scores: rows of a box's number and its score, and then how many there are.

    With a `sigma`, a chosen box lowers the scores of those that it overlaps less than `overlap`.
    """

    most: int
    overlap: float
    threshold: float
    sigma: float = 0.0

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require(len(inputs[1]) == 1 and inputs[0] == (*inputs[1], 4), "it needs four corners for each score")
        require(self.most >= 1 and self.sigma >= 0, "its count must be positive, and its sigma not negative")
        return (self.most + 1, 2)

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        low, high = np.sort(inputs[0].reshape(-1, 2, 2), 1).swapaxes(0, 1)
        scores, result = np.array(inputs[1]), np.zeros((self.most + 1, 2), np.float32)
        with np.errstate(all="ignore"):
            areas = (high - low).prod(1)
            for row in result[:-1]:
                if not scores[best := scores.argmax()] > self.threshold:
                    break
                row[:], result[-1] = (best, scores[best]), result[-1] + 1
                shared = np.maximum(np.minimum(high, high[best]) - np.maximum(low, low[best]), 0).prod(1)
                overlaps = np.nan_to_num(shared / (areas + areas[best] - shared))
                if self.sigma:
                    scores = np.where(
                        scores > self.threshold, scores * np.exp(-0.5 / self.sigma * overlaps**2), -np.inf
                    )
                scores[overlaps >= self.overlap] = scores[best] = -np.inf
        return result


def _column(node: Context, rows: str, columns: range, shape: Shape) -> str:
    return node.reshape(
        node.graph.add(ops.Slice((range(node.graph.shape(rows)[0] - 1), columns)), rows), shape
    )


def _count(node: Context, rows: str, shape: Shape) -> str:
    last = lowering.cut(node.graph, rows, 0, range(node.graph.shape(rows)[0])[-1:])
    return node.reshape(lowering.cut(node.graph, last, 1, range(1)), shape)


@translates("TFLite_Detection_PostProcess")
def _post_process(node: Context) -> list[Result]:
    op = PostProcess(
        option(node, "num_classes", int),
        option(node, "nms_score_threshold", float),
        option(node, "nms_iou_threshold", float),
        tuple(option(node, f"{axis}_scale", float) for axis in "yxhw"),
        option(node, "max_detections", int),
        option(node, "max_classes_per_detection", int),
        option(node, "detections_per_class", int, 100)
        if option(node, "use_regular_nms", bool, False)
        else None,
    )
    rows, count = node.graph.add(op, *map(node.tensor, range(3))), op.most * op.classes_a_box
    labels, scores = (_column(node, rows, range(index, index + 1), (1, count)) for index in (0, 1))
    return [_column(node, rows, range(2, 6), (1, count, 4)), labels, scores, _count(node, rows, (1,))]


@translates("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _suppression(node: Context) -> list[Result]:
    is_soft = node.operation.type.endswith("5")
    op = Selection(*node.integers(2, 1), *map(node.number, range(3, 5 + is_soft)))
    rows = node.graph.add(op, node.tensor(0), node.tensor(1))
    columns = (_column(node, rows, range(index, index + 1), (op.most,)) for index in range(1 + is_soft))
    return [*columns, _count(node, rows, ())]
