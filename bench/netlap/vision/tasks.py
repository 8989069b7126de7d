"""Classifying a picture, and finding the objects in it."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from netlap.shapes import format_shape
from netlap.vision.pictures import Box
from netlap.vision.preparation import Array, Prepared
from netlap_engine import Graph, ModelError, UsageError


def picture_input(graph: Graph) -> tuple[int, ...]:
    if len(graph.inputs) != 1:
        raise UsageError(f"the network has {len(graph.inputs)} inputs, but a picture is only one")
    return graph.shape(graph.inputs[0])


def task(graph: Graph) -> str:
    """It is "classify" if the first output is a score for each class, and otherwise "detect"."""
    shape = graph.shape(graph.outputs[0])
    last = next((layer.type for layer in graph.layers if graph.outputs[0] in layer.outputs), "")
    return "detect" if math.prod(shape) not in shape or "detection" in last.lower() else "classify"


def class_count(graph: Graph) -> int:
    """The length of a classifier's first output."""
    shape = graph.shape(graph.outputs[0])
    if task(graph) != "classify":
        raise UsageError(
            f"the network's output is {format_shape(shape)}, not a score for each class; "
            "for a detector, use `netlap detect`"
        )
    return math.prod(shape)


def as_type(pixels: Array, dtype: str) -> Array:
    if np.dtype(dtype).kind not in "iu":
        return pixels
    return np.rint(pixels).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def require_finite(tensors: Mapping[str, Array]) -> None:
    for name, values in tensors.items():
        if not np.isfinite(values).all():
            raise ModelError(f"the output {name} is not finite; check the weights, --mean and --scale")


def best_classes(output: Array, count: int) -> list[tuple[int, float]]:
    """Classes and their probabilities. Scores that are not yet a distribution go through a softmax."""
    scores = output.ravel().astype(np.float64)
    if len(scores) == 1:  # a yes-or-no network, whose softmax would always be 1
        return [(0, float(scores[0]))]
    if scores.min() < 0 or abs(scores.sum() - 1) > 0.01:
        scores = np.exp(scores - scores.max())
        scores /= scores.sum()
    return [(int(index), float(scores[index])) for index in np.argsort(-scores, kind="stable")[:count]]


def placed_boxes(rows: Array, prepared: Prepared, size: tuple[int, int], labels: Sequence[str]) -> list[Box]:
    """The boxes cut to a picture of this width and height. Those wholly outside it are dropped."""
    corners = np.clip(prepared.in_picture(rows[:, 2:]), 0, (*size, *size))
    return [
        Box(
            int(kind), labels[int(kind)], float(score), (round(left), round(top), round(right), round(bottom))
        )
        for (kind, score), (left, top, right, bottom) in zip(rows[:, :2], corners.tolist(), strict=True)
        if left < right and top < bottom
    ]
