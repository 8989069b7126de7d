"""How far an output lies from the judge's, by the measure that suits its kind."""

import math

import numpy as np

from netlap.measure.check.expected import Output, sample
from netlap.shapes import Array

TWO_STEPS = 1 / 64  # of int8, over the largest value
FEWEST_TO_CENTRE = 8
# Probabilities below these have lost their digits to underflow, and count as equal.
_SMALLEST_PROBABILITY = {"fp16": 1e-4, "int8": 1e-6}
_SMALLEST_FLOAT32_PROBABILITY = 1e-30
_LEAST_LOGIT_SCALE = 0.1  # below it, the rounding of the probabilities would pass for an error
_BOX_FIELDS = 6  # label, score and four edges
_MATCHED_SHARE = 0.75


def size_fits(size: int, output: Output) -> bool:
    if not output.boxes:
        return size == output.size
    return size % _BOX_FIELDS == 0 and abs(size - output.size) <= (1 - _MATCHED_SHARE) * output.size


def is_discrete(output: Output) -> bool:
    """Places, labels or truth values, of which a near miss is no better than any. Bytes are amounts."""
    dtype = output.values.dtype
    return output.scores is None and (dtype.kind in "bU" or (dtype.kind in "iu" and dtype.itemsize > 1))


def error(array: Array, output: Output, precision: str) -> float:
    """The largest difference over the judge's largest value; of discrete values, the share that differ."""
    if not size_fits(array.size, output):
        return math.inf
    if output.boxes:
        return box_error(array, output)
    if is_discrete(output):
        return float(np.mean(array != output.values)) if output.size else 0.0
    ours, theirs = amounts(array, output, precision), amounts(output.values, output, precision)
    with np.errstate(over="ignore", invalid="ignore"):
        found = float(np.abs(ours - theirs).max(initial=0, where=ours != theirs)) / scale(output)
    return math.inf if math.isnan(found) else found


def box_error(array: Array, output: Output) -> float:
    """The error to the nearest row that three quarters of the reference's best stay within.

    Rounding alone can reorder boxes, move one across the threshold, or change which one suppresses another.
    """
    ours, theirs = array.reshape(-1, _BOX_FIELDS), output.values.reshape(-1, _BOX_FIELDS)
    if not len(theirs) or not len(ours):
        return float(len(theirs) != len(ours))
    scales = np.ones_like(theirs)
    scales[:, 2:] = np.abs(theirs[:, 2:]).max(1, keepdims=True, initial=1)
    errors = (np.abs(ours[None] - theirs[:, None]) / scales[:, None]).max(2)
    return float(np.quantile(errors.min(1), _MATCHED_SHARE, method="higher"))


def amounts(values: Array, output: Output, precision: str) -> Array:
    """What can be subtracted. A place stands for its score, so that a tie may fall either way.

    The logarithm of a softmax is its input less a constant. That shows the error before the softmax on the
    very program that is timed, with no second one compiled to show an inner tensor.
    """
    if output.scores is not None:
        outer, count, inner = output.scores.shape
        places = values.astype(np.intp).reshape(outer, -1, inner)
        scores = np.take_along_axis(output.scores, places.clip(0, count - 1), 1)
        repeated = (np.diff(np.sort(places, 1), axis=1) == 0).any(1, keepdims=True)
        return np.where((places < 0) | (places >= count) | repeated, np.nan, scores).ravel()
    if output.is_sampled and values is not output.values:
        values = sample(values)
    if not output.softmax:
        return values if values.dtype.kind == "f" else values.astype(np.float32)
    return np.log(np.maximum(values, smallest_probability(precision)), dtype=np.float64)


def smallest_probability(precision: str) -> float:
    return _SMALLEST_PROBABILITY.get(precision, _SMALLEST_FLOAT32_PROBABILITY)


def scale(output: Output) -> float:
    return max(output.scale, _LEAST_LOGIT_SCALE) if output.softmax else output.scale or 1.0


def cosine(array: Array, output: Output, precision: str) -> float:
    """Before any softmax and about the means, or any two outputs of one sign would be much alike."""
    ours, theirs = (amounts(side, output, precision) for side in (array, output.values))
    ours, theirs = ours[finite := np.isfinite(theirs)], theirs[finite]
    if ours.size > 1 and (output.softmax or ours.size >= FEWEST_TO_CENTRE):
        ours, theirs = (side - side.dtype.type(side.mean(dtype=np.float64)) for side in (ours, theirs))
    lengths = length(ours) * length(theirs)
    if not lengths:  # a constant has no direction
        return float(error(array, output, precision) <= TWO_STEPS)
    return _dot(ours, theirs) / lengths


def length(values: Array) -> float:
    return math.sqrt(_dot(values, values))


def _dot(a: Array, b: Array) -> float:
    return float(np.einsum("i,i", a, b, dtype=np.float64))
