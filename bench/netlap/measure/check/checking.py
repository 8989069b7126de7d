"""Judging an engine's outputs by the reference's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from netlap.measure.check.expected import Array, Expected, Output, sample
from netlap.results.records import Check
from netlap_engine.internal import verify

# docs/method.md has the measurements behind these.
LEAST_COSINE = 0.98  # with fp32, for a peer's own int8
_BOX_TOLERANCE = 1e-1  # in its place for detections, whose cosine is near 1 whatever they are
_NOISE_MULTIPLE = 2.0  # two independent roundings of one network lie sqrt(2) times its noise apart
_TWO_STEPS = 1 / 64  # of the largest value: the noise of a few values can be near zero by chance
_MOST_OF_SIGNAL = 0.5  # however noisy the model
_FEWEST_TO_CENTRE = 8
# Probabilities below these have lost their digits to underflow, and count as equal.
_SMALLEST_PROBABILITY = {"fp16": 1e-4, "int8": 1e-6}
_SMALLEST_FLOAT32_PROBABILITY = 1e-30
_LEAST_LOGIT_SCALE = 0.1  # below it, the rounding of the probabilities would pass for an error
_BOX_FIELDS = 6  # label, score and four edges
_MATCHED_SHARE = 0.75


def check(outputs: Mapping[str, Array], expected: Expected | None, precision: str) -> Check:
    """Outputs are matched by position. Without `expected`, only a value that is not finite is wrong."""
    arrays = [np.asarray(array, np.float32).ravel() for array in outputs.values()]
    for name, array in zip(outputs, arrays, strict=True):
        if not np.isfinite(array).all():
            return Check("wrong", message=f"output {name!r} holds NaN or infinity")
    if expected is None:
        return Check()
    quantized = expected.quantized if precision == "int8" else None
    judges = (quantized or expected).outputs
    sizes, found = [output.size for output in judges], [array.size for array in arrays]
    if len(found) != len(sizes) or not all(map(_size_fits, found, judges)):
        return Check("wrong", message=f"the outputs hold {found} values, but the reference's hold {sizes}")

    errors, cosines = {}, []
    for array, output in zip(arrays, expected.outputs, strict=True):
        if output.boxes:
            errors[output.name] = _box_error(array, output)
        else:
            values = sample(array) if output.is_sampled else array
            errors[output.name] = _error(values, output, precision)
            cosines.append(_cosine(values, output, precision))
    against = "samples" if any(output.is_sampled for output in expected.outputs) else "reference"
    result = Check("right", against, max(errors.values()), cosine=min(cosines, default=None, key=_nan_first))
    if quantized is not None:
        return _held_to_quantized(result, arrays, quantized, expected)
    if precision == "int8":
        box_errors = {output.name: errors[output.name] for output in expected.outputs if output.boxes}
        return _held_to_cosine(result, box_errors)
    return _held_to_tolerance(result, errors, precision, verify.TOLERANCES[precision])


def _held_to_tolerance(result: Check, errors: Mapping[str, float], precision: str, tolerance: float) -> Check:
    worst, result = max(errors, key=errors.__getitem__), replace(result, tolerance=tolerance)
    if errors[worst] > tolerance:
        problem = f"is off by {errors[worst]:.2g}, over {precision}'s {tolerance:g}"
        return _wrong(result, f"output {worst!r} {problem}")
    return result


def _held_to_cosine(result: Check, box_errors: Mapping[str, float]) -> Check:
    """For a peer's own int8, whose grids no reference knows."""
    if result.cosine is not None and not result.cosine >= LEAST_COSINE:  # NaN fails too
        return _wrong(result, f"its cosine similarity with fp32 is {result.cosine:.3f}, below {LEAST_COSINE}")
    return _held_to_tolerance(result, box_errors, "int8", _BOX_TOLERANCE) if box_errors else result


def _held_to_quantized(result: Check, arrays: Sequence[Array], quantized: Expected, fp32: Expected) -> Check:
    """One rounding that falls the other way spreads until it is as large as the quantisation's own noise.

    So that noise, the distance between the two references, is the measure of what is allowed.
    """
    shares = {}
    for array, exact, real in zip(arrays, quantized.outputs, fp32.outputs, strict=True):
        if exact.boxes:
            distance, noise = _box_error(array, exact), _box_error(exact.values, real)
            signal = scale = 1.0
        else:
            ours, theirs, unrounded = (_linear(v, real, "int8") for v in (array, exact.values, real.values))
            distance, noise, signal = map(_length, (ours - theirs, theirs - unrounded, theirs))
            if real.softmax:
                signal = _length(theirs - theirs.mean())
            scale = _scale(real)
        allowed = min(_NOISE_MULTIPLE * noise, _MOST_OF_SIGNAL * signal) + _TWO_STEPS * scale
        shares[exact.name] = math.inf if math.isnan(distance / allowed) else distance / allowed
    worst = max(shares, key=shares.__getitem__)
    result = replace(result, against="int8 reference", int8_distance=shares[worst])
    if shares[worst] > 1:
        problem = f"is {shares[worst]:.2g} times as far from the int8 reference as rounding explains"
        return _wrong(result, f"output {worst!r} {problem}")
    return result


def _wrong(result: Check, problem: str) -> Check:
    return replace(result, verdict="wrong", message=problem)


def _nan_first(value: float) -> float:
    return -math.inf if math.isnan(value) else value


def _size_fits(size: int, output: Output) -> bool:
    if not output.boxes:
        return size == output.size
    return size % _BOX_FIELDS == 0 and abs(size - output.size) <= (1 - _MATCHED_SHARE) * output.size


def _box_error(array: Array, output: Output) -> float:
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


def _linear(values: Array, output: Output, precision: str) -> Array:
    """The logarithm of a softmax is its input less a constant.

    That shows the error before the softmax on the very program that is timed, with no second one compiled
    to show an inner tensor.
    """
    if not output.softmax:
        return values
    floor = _SMALLEST_PROBABILITY.get(precision, _SMALLEST_FLOAT32_PROBABILITY)
    return np.log(np.maximum(values, floor), dtype=np.float64)


def _scale(output: Output) -> float:
    return max(output.scale, _LEAST_LOGIT_SCALE) if output.softmax else output.scale or 1.0


def _error(values: Array, output: Output, precision: str) -> float:
    """The largest error over the reference's largest value."""
    with np.errstate(over="ignore", invalid="ignore"):
        difference = _linear(values, output, precision) - _linear(output.values, output, precision)
        error = float(np.abs(difference).max()) / _scale(output)
    return math.inf if math.isnan(error) else error


def _cosine(values: Array, output: Output, precision: str) -> float:
    """Before any softmax and about the means, or any two outputs of one sign would be much alike."""
    ours, theirs = (_linear(side, output, precision) for side in (values, output.values))
    if output.softmax or ours.size >= _FEWEST_TO_CENTRE:
        ours, theirs = (side - side.dtype.type(side.mean(dtype=np.float64)) for side in (ours, theirs))
    lengths = _length(ours) * _length(theirs)
    if not lengths:  # a constant has no direction
        return float(np.allclose(values, output.values, rtol=_TWO_STEPS))
    return _dot(ours, theirs) / lengths


def _dot(a: Array, b: Array) -> float:
    return float(np.einsum("i,i", a, b, dtype=np.float64))


def _length(values: Array) -> float:
    return math.sqrt(_dot(values, values))
