"""The choice among placed boxes, which is the part of a detection layer that plain operators cannot spell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netlap_engine.graph import Op
from netlap_engine.ops import boxes
from netlap_engine.ops.detection import Detection
from netlap_engine.weights import Shape, Values, Weight


@dataclass(frozen=True)
class Keep(Op):
    """Of corners (4, box) and scores (box, class): a row for each that no better one hides, best first.

    With one score for each box, a third operand may give their classes. If it is `padded`, zeros follow the
    rows up to the `most`, and then a row that holds their count. Otherwise their number varies.
    """

    layer: Detection
    most: int
    in_classes: bool  # a box hides only those of its class
    takes_equal: bool = False  # a score may be the threshold itself
    tried_in_class: int | None = None  # only one of these two limits
    kept_in_class: int | None = None
    first_label: int = 1
    padded: bool = False

    @property
    def type(self) -> str:
        return self.layer.type

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        return (self.most + self.padded, 6)

    def result_type(self, inputs: Sequence[str]) -> str:
        return "float32"

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        (corners, scores, *classes), overlap = inputs, self.layer.overlap
        likely = (np.greater_equal if self.takes_equal else np.greater)(scores, self.layer.threshold)
        box, column = np.nonzero(likely)
        labels = (classes[0][box] if classes else column) + self.first_label
        rows = np.column_stack([labels, scores[likely], corners.T[box]]).astype(np.float32)
        rows = boxes.best_in_classes(boxes.best_first(rows), self.tried_in_class)
        rows = (boxes.suppress_in_classes if self.in_classes else boxes.suppress)(rows, overlap)
        rows = boxes.best_in_classes(rows, self.kept_in_class)[: self.most]
        if not self.padded:
            return rows
        return np.vstack([rows, np.zeros((self.most - len(rows), 6)), [len(rows)] * 6]).astype(np.float32)
