"""TFLite's SSD post-processing, whose result has a fixed length and is filled up with zeros."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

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
            return boxes.best_in_classes(rows, self.most_in_class)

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
