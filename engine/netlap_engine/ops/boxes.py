"""Boxes as rows of class, score, left, top, right, bottom: decoding YOLO's grids, and suppression.

Corners are fractions of the network's input.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netlap_engine.ops.suppression import survivors
from netlap_engine.weights import Array


def from_centres(classes: ArrayLike, scores: ArrayLike, centres: ArrayLike, sizes: ArrayLike) -> Array:
    """`centres` and `sizes` have a row of x and y for each box."""
    halves = np.divide(sizes, 2)
    columns = [classes, scores, np.subtract(centres, halves), np.add(centres, halves)]
    return np.asarray(np.column_stack(columns), np.float32)


def from_grid(
    places: tuple[NDArray[np.intp], ...], classes: ArrayLike, scores: ArrayLike, offsets: Array, sizes: Array
) -> Array:
    """Boxes at (anchor, row, column) `places`; `offsets` in cells and `sizes` are (anchor, 2, H, W)."""
    anchor, row, column = places
    cells = np.column_stack([column, row]) + offsets[anchor, :, row, column]
    return from_centres(classes, scores, cells / offsets.shape[:1:-1], sizes[anchor, :, row, column])


def from_yolo_v1(values: Array, classes: int, side: int, squared: bool, threshold: float) -> Array:
    """Every class of every box that scores above the threshold, from YOLOv1's flat vector."""
    shares, rest = np.split(values.ravel(), [side * side * classes])
    confidences, shapes = np.split(rest, [len(rest) // 5])
    scores = confidences.reshape(side, side, -1, 1) * shares.reshape(side, side, 1, classes)
    row, column, box, kind = found = np.nonzero(scores > threshold)
    shapes = shapes.reshape(side, side, -1, 4)[row, column, box]
    centres = (np.column_stack([column, row]) + shapes[:, :2]) / side
    return from_centres(kind, scores[found], centres, shapes[:, 2:] ** (2 if squared else 1))


def best_first(rows: Array) -> Array:
    return rows.take(np.argsort(-rows[:, 1], kind="stable"), 0)


def best_in_classes(rows: Array, most: int | None) -> Array:
    """Of rows that come best first, the `most` best of each class, in the same order."""
    if most is None:
        return rows
    by_class = np.argsort(rows[:, 0], kind="stable")
    rank = np.arange(len(rows)) - np.searchsorted(rows[by_class, 0], rows[by_class, 0])
    return rows.take(np.sort(by_class[rank < most]), 0)


def suppress(rows: Array, overlap: float, distance_power: float | None = None) -> Array:
    """Best first, without each box whose intersection over union with a better, kept one exceeds `overlap`.

    With `distance_power`, that power of (centres' distance / enclosing diagonal)^2 is subtracted first.
    """
    return _surviving(best_first(rows), np.zeros(len(rows), np.float32), overlap, distance_power)


def suppress_in_classes(
    rows: Array, overlap: float, distance_power: float | None = None, most: int | None = None
) -> Array:
    """The same, where a box hides only those of its class, and only the `most` best of a class take part."""
    rows = best_in_classes(rows.take(np.lexsort((-rows[:, 1], rows[:, 0])), 0), most)
    return best_first(_surviving(rows, rows[:, 0], overlap, distance_power))


def _surviving(rows: Array, groups: Array, overlap: float, distance_power: float | None) -> Array:
    return rows.compress(survivors(np.ascontiguousarray(rows[:, 2:].T), groups, overlap, distance_power), 0)
