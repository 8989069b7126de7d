"""Decoding and suppressing boxes. The results have a fixed length, and are filled up with zeros."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netlap_engine import ops
from netlap_engine.formats import lowering
from netlap_engine.formats.tflite.context import Context
from netlap_engine.formats.tflite.operators.custom import option
from netlap_engine.formats.tflite.registry import Result, translates
from netlap_engine.ops import boxes
from netlap_engine.ops.checks import require
from netlap_engine.ops.detection import Detection
from netlap_engine.weights import Array, Shape, Values, Weight

_FIRST_TRY = 256  # candidates


@dataclass(frozen=True)
class PostProcess(Detection):
    """Of offsets, scores and anchors: rows of class, score, top, left, bottom and right, then their count.

    A box hides any other, and is reported for its `classes_a_box` best classes; with `most_in_class`, it
    takes part once for each class, and hides only those of that class.
    """

    scales: tuple[float, ...]  # of y, x, height and width
    most: int
    classes_a_box: int
    most_in_class: int | None

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        offsets, scores, anchors = inputs
        require(
            len(offsets) == len(scores) == 3
            and offsets[:2] == scores[:2] == (1, *anchors[:1])
            and offsets[2] >= 4
            and anchors[1:] == (4,)
            and scores[2] - self.classes in (0, 1),
            f"its offsets, scores of {self.classes} classes and anchors are not for one picture's boxes",
        )
        counts = (
            self.classes,
            self.most,
            self.classes_a_box,
            1 if self.most_in_class is None else self.most_in_class,
        )
        require(
            min(counts) >= 1 and 0 < self.overlap <= 1, "its counts must be positive, and its overlap in 0..1"
        )
        return (self.most * self.classes_a_box + 1, 6)

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        offsets, scores, anchors = inputs[0][0, :, :4], inputs[1][0, :, -self.classes :], inputs[2]

        def rows_of(box: Values, labels: Values, score: Values) -> Array:
            moved, sizes = offsets[box] / np.array(self.scales, np.float32), anchors[box, 2:]
            return boxes.from_centres(
                labels, score, anchors[box, :2] + moved[:, :2] * sizes, np.exp(moved[:, 2:]) * sizes
            )

        result = np.zeros((self.most * self.classes_a_box + 1, 6), np.float32)
        with np.errstate(all="ignore"):
            found = self._by_class(scores, rows_of) if self.most_in_class else self._by_box(scores, rows_of)
        places = result[:-1].reshape(self.most, -1, 6) if self.most_in_class is None else result[:-1, None]
        places[: len(found), : found.shape[1]] = found
        result[-1] = len(found)
        return result

    def _by_box(self, scores: Array, rows_of: Callable[..., Array]) -> Array:
        best = scores.max(1)
        kept = self._best(best, lambda box: boxes.suppress(rows_of(box, box, best[box]), self.overlap))
        of_kept = scores[kept[:, 0].astype(np.intp)]
        labels = np.argsort(-of_kept, 1, kind="stable")[:, : self.classes_a_box]
        rows = kept[:, None].repeat(labels.shape[1], 1)
        rows[..., 0], rows[..., 1] = labels, np.take_along_axis(of_kept, labels, 1)
        return rows

    def _by_class(self, scores: Array, rows_of: Callable[..., Array]) -> Array:
        flat = scores.ravel()

        def survivors(places: Values) -> Array:
            rows = boxes.suppress_in_classes(
                rows_of(*np.divmod(places, self.classes), flat[places]), self.overlap
            )
            by_class = np.argsort(rows[:, 0], kind="stable")
            rank = np.arange(len(rows)) - np.searchsorted(rows[by_class, 0], rows[by_class, 0])
            return rows.take(np.sort(by_class[rank < (self.most_in_class or 0)]), 0)

        return self._best(flat, survivors)[:, None]

    def find(self, inputs: Sequence[Array]) -> Array:
        rows = self.reference(inputs, {})[: self.most * self.classes_a_box]
        return rows.compress(rows[:, 1] > 0, 0)[:, [0, 1, 3, 2, 5, 4]]

    def _best(self, scores: Array, survivors: Callable[[Values], Array]) -> Array:
        """Thresholds are often near 0. Only better boxes hide a box, so try with the best few first."""
        count = _FIRST_TRY
        while True:
            least = np.partition(scores, -count)[-count] if count < len(scores) else self.threshold
            rows = survivors(np.flatnonzero(scores >= np.fmax(least, self.threshold)))
            if len(rows) >= self.most or not least > self.threshold:
                return rows[: self.most]
            count *= 8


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
