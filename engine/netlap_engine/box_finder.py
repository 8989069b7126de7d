"""From a detector's tensors to boxes."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import ModelError, NetlapWarning, UsageError, nearest
from netlap_engine.formats import format_named
from netlap_engine.formats.heads_note import Head, heads_of
from netlap_engine.graph import Graph, format_shape
from netlap_engine.ops import boxes
from netlap_engine.ops.detection import Detection, SsdDetection
from netlap_engine.passes.prune import remove_dead
from netlap_engine.weights import Array

DECODERS = ("yolov5", "yolov8")
_THRESHOLD, _OVERLAP = 0.25, 0.45  # Darknet's
_LIKELY_ENOUGH = 0.5  # its hier_thresh


class BoxFinder:
    """Compile the network with `outputs=finder.tensors`, and hand what a run returns to `find`.

    Darknet's heads and ncnn's or TFLite's detection layers describe themselves. An export that ends in a
    plain table needs `decoder`, one of DECODERS. `threshold` is the least score, and `overlap` the
    intersection over union above which the weaker of two boxes is dropped; a detection layer's own are
    the defaults.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        decoder: str | None = None,
        threshold: float | None = None,
        overlap: float | None = None,
    ) -> None:
        for name, value in (("threshold", threshold), ("overlap", overlap)):
            if value is not None and not 0 <= value <= 1:
                raise UsageError(f"{name} must be from 0 to 1, not {value}")
        self._decoder = decoder
        picture = graph.shape(graph.inputs[0])[
            : -1 if format_named(graph.metadata.get("format")).channels_last else None
        ]
        self._input_size = picture[:-3:-1]  # width and height
        self._threshold = _THRESHOLD if threshold is None else threshold
        self._overlap = _OVERLAP if overlap is None else overlap
        self._layer: Detection | None = None
        self._heads: dict[str, Head] = {}
        layers = [
            (node.op, node.inputs) for node in remove_dead(graph).nodes if isinstance(node.op, Detection)
        ]
        if decoder is not None:
            self.tensors = list(graph.outputs[:1])
            self.classes = _classes_in_table(graph, decoder)
        elif len(layers) == 1:
            ((layer, inputs),) = layers
            self._layer = replace(
                layer,
                threshold=layer.threshold if threshold is None else threshold,
                overlap=layer.overlap if overlap is None else overlap,
            )
            self.tensors = list(inputs)
            self.classes = layer.classes - isinstance(layer, SsdDetection)
        else:
            self._heads = heads_of(graph)
            if not self._heads:
                shapes = ", ".join(format_shape(graph.shape(name)) for name in graph.outputs)
                raise UsageError(
                    f"the network ends in {shapes}, not in YOLO heads or one detection layer; "
                    f"if that is a table of boxes, name its decoder: {' or '.join(DECODERS)}"
                )
            for head in self._heads.values():
                if isinstance(head, ops.YoloHead) and head.undecodable:
                    raise ModelError(f"its boxes cannot be decoded: {head.undecodable}")
            self.tensors = list(self._heads)
            self.classes = max(head.classes for head in self._heads.values())

    def find(self, tensors: Mapping[str, Array]) -> Array:
        """A row for each box, best first: class from 0, score, and left, top, right and bottom as
        fractions of the network's input."""
        with np.errstate(all="ignore"):  # large logits overflow, to the right limits
            if self._layer is not None:
                return self._layer.find([tensors[name] for name in self.tensors])
            if not self._heads:
                return boxes.suppress_in_classes(self._from_table(tensors[self.tensors[0]]), self._overlap)
            rows = np.concatenate(
                [self._from_head(head, tensors[name]) for name, head in self._heads.items()]
            )
        power = getattr(self._heads[self.tensors[-1]], "distance_power", None)  # Darknet asks its last head
        return boxes.suppress_in_classes(rows, self._overlap, power)

    def _from_head(self, head: Head, values: Array) -> Array:
        """As in Darknet, one box may be reported for several classes."""
        if isinstance(head, ops.YoloV1Head):
            return boxes.from_yolo_v1(values, head.classes, head.side, head.squared_sizes, self._threshold)
        fields = values.reshape(len(head.anchors), head.fields, *values.shape[-2:])
        if head.gaussian:
            certainty = 1 - fields[:, 1:8:2].mean(1, keepdims=True)
            fields = np.concatenate([fields[:, 0:8:2], fields[:, 8:9] * certainty, fields[:, 9:]], 1)
        scores = fields[:, 4:5] * (
            _deepest_class(fields[:, 5:], head.parents) if head.parents else fields[:, 5:]
        )
        anchor, kind, row, column = found = np.nonzero(scores > self._threshold)
        anchors = np.divide(head.anchors, values.shape[:-3:-1] if head.anchors_in_cells else self._input_size)
        factors = 4 * fields[:, 2:4] ** 2 if head.new_coords else np.exp(fields[:, 2:4])
        sizes = factors * anchors[:, :, None, None]
        return boxes.from_grid((anchor, row, column), kind, scores[found], fields[:, :2], sizes)

    def _from_table(self, values: Array) -> Array:
        """Centre and size in pixels, then scores. YOLOv5 has objectness between them, and a row a box."""
        table = values.reshape(values.shape[-2:])
        table = table if self._decoder == "yolov5" else table.T
        scores = table[:, 4:5] * table[:, 5:] if self._decoder == "yolov5" else table[:, 4:]
        (kept,) = np.nonzero(scores.max(1) > self._threshold)
        centres, sizes = table[kept, :2] / self._input_size, table[kept, 2:4] / self._input_size
        return boxes.from_centres(scores[kept].argmax(1), scores[kept].max(1), centres, sizes)


def _deepest_class(shares: Array, parents: tuple[int, ...]) -> Array:
    """1 for each box's class: the likeliest root, and then its likeliest child while that is likely."""
    family, chosen = np.array(parents), np.zeros_like(shares)
    for anchor, row, column in np.ndindex(len(shares), *shares.shape[2:]):
        own, kind, chance = shares[anchor, :, row, column], -1, 1.0
        while (children := np.flatnonzero(family == kind)).size:
            best = int(children[own[children].argmax()])
            chance *= own[best]
            if kind >= 0 and not (chance > _LIKELY_ENOUGH and best > kind):
                break
            kind = best
        chosen[anchor, kind, row, column] = 1
    return chosen


def _classes_in_table(graph: Graph, decoder: str) -> int:
    if decoder not in DECODERS:
        raise UsageError(f"unknown decoder {decoder!r}{nearest(decoder, DECODERS)}")
    shape = graph.shape(graph.outputs[0])
    axis, others, layout = (
        (-1, 5, "boxes x (5 + classes)") if decoder == "yolov5" else (-2, 4, "(4 + classes) x boxes")
    )
    if len(shape) < 2 or math.prod(shape[:-2]) > 1 or shape[axis] <= others:
        raise UsageError(f"the {decoder} decoder needs {layout}, but the output is {format_shape(shape)}")
    if shape[axis] > min(shape[-2:]):
        message = f"the {decoder} decoder reads {format_shape(shape)} as {layout}: more classes than boxes"
        warnings.warn(message, NetlapWarning, stacklevel=3)
    return shape[axis] - others
