"""ncnn's and darknet2ncnn's detection layers, which decode and suppress boxes."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netlap_engine.graph import Op
from netlap_engine.ops import boxes
from netlap_engine.ops.activation import Activation
from netlap_engine.ops.checks import image, require
from netlap_engine.ops.heads import YoloV1Head
from netlap_engine.ops.reduction import Softmax
from netlap_engine.weights import Array, Shape, Weight

Anchors = tuple[tuple[float, float], ...]  # width and height


@dataclass(frozen=True)
class Detection(Op):
    """Gives a row for each box, best first: label, score, left, top, right, bottom. Label 0 is background.

    `infer` gives the most rows that there can be; only an output that nothing reads may have fewer.
    """

    classes: int
    threshold: float
    overlap: float

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        with np.errstate(all="ignore"):  # large logits overflow, to the right limits
            rows = self.find(inputs)
        rows[:, 0] += 1
        return rows

    @abstractmethod
    def find(self, inputs: Sequence[Array]) -> Array:
        """The rows, with the first class of object numbered 0."""


@dataclass(frozen=True)
class SsdDetection(Detection):
    """Reads offsets, class scores (background first), and priors with their variances."""

    most_in_class: int
    most: int

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        priors = math.prod(inputs[0]) // 4
        require(
            [math.prod(shape) for shape in inputs] == [4 * priors, self.classes * priors, 8 * priors],
            f"its offsets, scores of {self.classes} classes and priors are not for the same number of boxes",
        )
        return (min(self.most, self.classes * priors), 6)

    def find(self, inputs: Sequence[Array]) -> Array:
        scores = inputs[1].reshape(-1, self.classes)
        likely = scores > self.threshold
        likely[:, 0] = False
        box, label = np.divmod(np.flatnonzero(likely), self.classes)
        priors, variances = inputs[2].reshape(2, -1, 4).take(box, 1)
        offsets, sizes = inputs[0].reshape(-1, 4).take(box, 0) * variances, priors[:, 2:] - priors[:, :2]
        centres = (priors[:, :2] + priors[:, 2:]) / 2 + offsets[:, :2] * sizes
        rows = boxes.from_centres(label - 1, scores[box, label], centres, np.exp(offsets[:, 2:]) * sizes)
        return boxes.suppress_in_classes(rows, self.overlap, most=self.most_in_class)[: self.most]


@dataclass(frozen=True)
class GridDetection(Detection):
    """Reads raw YOLO heads, and reports the best class of each box."""

    anchors: Anchors

    def anchors_of(self, head: int, heads: int) -> Anchors:
        count = len(self.anchors) // heads
        return self.anchors[head * count : (head + 1) * count]

    def anchor_unit(self, head: int, rows: int, columns: int) -> tuple[int, int]:
        """The height and width of the network's input, in the unit of the anchors."""
        return rows, columns

    def anchor_sizes(self, head: int, heads: int, shape: Shape) -> Array:
        """As fractions of the input, by (anchor, x or y, 1, 1)."""
        unit = self.anchor_unit(head, *shape[-2:])
        return np.asarray(np.array(self.anchors_of(head, heads)) / unit[::-1])[:, :, None, None]

    @abstractmethod
    def score(self, objectness: Array, classes: Array) -> Array:
        """The best class's, from logits of shapes (anchor, H, W) and (anchor, class, H, W)."""

    def suppress(self, rows: Array) -> Array:
        return boxes.suppress(rows, self.overlap)

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        for head, shape in enumerate(inputs):
            count, channels = len(self.anchors_of(head, len(inputs))), image(shape)[0]
            require(
                channels == count * (self.classes + 5),
                f"{count} anchors of {self.classes} classes need {count * (self.classes + 5)} channels, "
                f"but its input has {channels}",
            )
        return (sum(map(math.prod, inputs)) // (self.classes + 5), 6)

    def find(self, inputs: Sequence[Array]) -> Array:
        found = []
        for head, values in enumerate(inputs):
            fields = values.reshape(-1, self.classes + 5, *values.shape[-2:])
            scores = self.score(fields[:, 4], fields[:, 5:])
            anchor, row, column = places = np.nonzero(scores >= self.threshold)
            sizes = np.exp(fields[:, 2:4]) * self.anchor_sizes(head, len(inputs), values.shape)
            best = fields[anchor, 5:, row, column].argmax(1)
            found.append(boxes.from_grid(places, best, scores[places], _sigmoid(fields[:, :2]), sizes))
        return self.suppress(np.concatenate(found))


@dataclass(frozen=True)
class RegionDetection(GridDetection):
    """YoloDetectionOutput, for YOLOv2. Every head has all the anchors, which are in cells."""

    def anchors_of(self, head: int, heads: int) -> Anchors:
        return self.anchors

    def score(self, objectness: Array, classes: Array) -> Array:
        return _sigmoid(objectness) * _best_share(classes)


@dataclass(frozen=True)
class YoloDetection(GridDetection):
    """Yolov3DetectionOutput. Anchors are in pixels, head after head."""

    strides: tuple[float, ...]

    def anchor_unit(self, head: int, rows: int, columns: int) -> tuple[int, int]:
        stride = np.float32(self.strides[head])  # ncnn truncates a float32 product
        height, width = np.minimum(stride * np.array([rows, columns], np.float32), 2**30)
        return int(height), int(width)

    def score(self, objectness: Array, classes: Array) -> Array:
        """ncnn's formula, which is not the product of two sigmoids."""
        return np.asarray(1 / (1 + np.exp(-objectness) * (1 + np.exp(-classes.max(1)))), np.float32)


@dataclass(frozen=True)
class DarknetYoloDetection(GridDetection):
    """darknet2ncnn's Yolov3Detection. Anchors are in pixels of `input_size`, or in cells without it."""

    input_size: tuple[int, int] | None
    class_softmax: bool

    def anchor_unit(self, head: int, rows: int, columns: int) -> tuple[int, int]:
        return self.input_size or (rows, columns)

    def score(self, objectness: Array, classes: Array) -> Array:
        best = _best_share(classes) if self.class_softmax else _sigmoid(classes.max(1))
        return _sigmoid(objectness) * best

    def suppress(self, rows: Array) -> Array:
        return boxes.suppress_in_classes(rows, self.overlap)


@dataclass(frozen=True)
class DarknetV1Detection(Detection):
    """darknet2ncnn's Yolov1Detection."""

    side: int
    boxes: int
    squared_sizes: bool
    class_softmax: bool

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        YoloV1Head(self.classes, self.side, self.boxes, self.squared_sizes).infer(inputs, weights)
        return (self.side**2 * self.boxes * self.classes, 6)

    def find(self, inputs: Sequence[Array]) -> Array:
        values = inputs[0].flatten()
        if self.class_softmax:
            shares = values[: self.side**2 * self.classes].reshape(-1, self.classes)
            shares[...] = Softmax(1).reference([shares], {})
        rows = boxes.from_yolo_v1(values, self.classes, self.side, self.squared_sizes, self.threshold)
        return boxes.suppress_in_classes(rows, self.overlap)


def _sigmoid(x: Array) -> Array:
    return Activation("sigmoid").reference([x], {})


def _best_share(classes: Array) -> Array:
    return np.asarray(Softmax(1).reference([classes], {}).max(1), np.float32)
