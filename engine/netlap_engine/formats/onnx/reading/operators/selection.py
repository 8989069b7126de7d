"""Operators whose results' shapes depend on the data. On computed tensors, they begin a model's tail."""

from typing import Any

import numpy as np

from netlap_engine.formats.constants import Known
from netlap_engine.formats.onnx.reading.context import Context, Value
from netlap_engine.formats.onnx.reading.registry import ANY, folds
from netlap_engine.formats.onnx.reading.tensors import widened
from netlap_engine.ops.checks import require


@folds("NonZero")
def _non_zero(node: Context) -> Known:
    node.budget.spend((len(node.shape()), *node.shape()))
    return np.argwhere(node.known(0)).T.astype(np.int64)


@folds("Compress", inputs=2, axis=ANY)
def _compress(node: Context) -> Any:
    node.budget.spend(node.shape())
    return np.compress(node.known(1), node.known(0), node.get("axis"))


@folds("Unique", outputs=4, axis=ANY, sorted=(0, 1))
def _unique(node: Context) -> list[Value]:
    node.budget.spend(node.shape())
    axis = node.get("axis")
    values, first, places, counts = np.unique(node.known(0), True, True, True, axis)
    order = np.arange(len(first)) if node["sorted"] else np.argsort(first)
    indices = first[order], np.argsort(order)[places.ravel()], counts[order]
    return [values.take(order, axis or 0), *(each.astype(np.int64) for each in indices)]


@folds("NonMaxSuppression", inputs=5, center_point_box=(0, 1))
def _suppress(node: Context) -> Known:
    """Rows of image, class and box."""
    boxes, scores = widened(node.known(0)), node.known(1)
    require(
        scores.ndim == 3 and boxes.shape == (len(scores), scores.shape[2], 4),
        "its boxes do not fit its scores",
    )
    first, second = boxes[..., :2], boxes[..., 2:]
    if node["center_point_box"]:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    most, overlap, least = int(node.number(2, 0)), node.number(3, 0), node.number(4, -np.inf)
    rows = []
    for image, kind in np.argwhere((scores > least).any(2)).tolist():
        line = scores[image, kind]
        candidates = np.flatnonzero(line > least)
        ranked = candidates[np.argsort(-line[candidates], kind="stable")]
        rows += [(image, kind, box) for box in _kept(low[image], high[image], ranked, overlap, most)]
    return np.array(rows, np.int64).reshape(-1, 3)


def _kept(low: Known, high: Known, ranked: Known, overlap: float, most: int) -> list[int]:
    kept: list[int] = []
    while ranked.size and len(kept) < most:
        best, rest = ranked[0], ranked[1:]
        kept.append(int(best))
        sides = np.minimum(high[best], high[rest]) - np.maximum(low[best], low[rest])
        shared, areas = np.maximum(sides, 0).prod(1), (high[ranked] - low[ranked]).prod(1)
        ranked = rest[~(shared / (areas[0] + areas[1:] - shared) > np.float32(overlap))]
    return kept
