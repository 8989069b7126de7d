"""The check as plain numbers for each output, for a device that has only C to apply them with."""

import math
from dataclasses import dataclass, replace

import numpy as np

from netlap.measure.check import checking, distances
from netlap.measure.check.expected import Expected, Output
from netlap.shapes import Array
from netlap_engine.internal import verify


@dataclass(frozen=True)
class Bound:
    """With no limit, only a value that is not finite is wrong."""

    values: Array  # float32
    floor: float = 0.0  # if above 0, `values` are the logarithms of no less than this
    most_difference: float = math.inf
    most_distance: float = math.inf  # Euclidean
    most_unequal: float = math.inf
    scale: float = 1.0  # the error is the largest difference over this
    tolerance: float = math.nan
    scores: Array | None = None  # as in Output: a place stands for its score, which is what `values` hold
    blind: str | None = None  # why passing shows nothing

    @property
    def tells(self) -> bool:
        return (
            self.blind is None and min(self.most_difference, self.most_distance, self.most_unequal) < math.inf
        )


def bounds_of(expected: Expected, precision: str) -> tuple[list[Bound], str | None]:
    """With why they cannot tell right from wrong, if they cannot. `expected` must be whole."""
    if expected.halves and precision == "fp32":
        precision = "fp16"
    if precision != "int8" or expected.tolerance is not None:
        expected = replace(expected, quantized=None)
    exact = (expected.quantized or expected).outputs
    bounds = [_bound(*pair, expected, precision) for pair in zip(expected.outputs, exact, strict=True)]
    itself = checking.check({each.name: each.values for each in exact}, expected, precision)
    if itself.verdict == "unchecked":
        return bounds, itself.message
    if not any(bound.tells for bound in bounds):
        return bounds, f"on this input, its output {bounds[0].blind}; give real data with --input"
    return bounds, None


def _bound(real: Output, exact: Output, expected: Expected, precision: str) -> Bound:
    rounded = precision == "int8" or expected.rounds_inside
    if distances.is_discrete(real):
        share = (
            checking.INT8_TOLERANCE
            if rounded
            else 0.0
            if precision == "fp32"
            else verify.TOLERANCES[precision]
        )
        share = share if expected.tolerance is None else expected.tolerance
        return Bound(real.values.astype(np.float32), most_unequal=share * real.size, tolerance=share)

    values, unrounded = (
        distances.amounts(each.values, real, precision)
        for each in (real if real.scores is not None else exact, real)
    )
    floor, scale = distances.smallest_probability(precision) * real.softmax, distances.scale(real)
    bound = Bound(values.astype(np.float32), floor, scale=scale, scores=real.scores)
    if expected.tolerance is not None:
        return replace(bound, most_difference=expected.tolerance * scale, tolerance=expected.tolerance)
    tolerance = checking.INT8_TOLERANCE if rounded else verify.TOLERANCES[precision]
    near_zero = 0.0 if real.softmax else checking.FLOOR * tolerance
    if rounded and real.scores is None:
        if scale <= near_zero:
            return replace(bound, blind="is too near zero to judge")
        finite = np.isfinite(unrounded)
        return _by_distance(bound, values[finite], unrounded[finite] if expected.quantized else None)
    if (explained := checking.NOISE_MULTIPLE * real.noise) > max(checking.WIDEST, tolerance):
        return replace(bound, blind="changes as much when only the input and sums are rounded")
    tolerance = max(tolerance, explained)
    return replace(bound, most_difference=max(tolerance * scale, near_zero), tolerance=tolerance)


def _by_distance(bound: Bound, values: Array, unrounded: Array | None) -> Bound:
    """Without a float form, the distance that turns the values by as much as the least cosine allows."""
    is_centred = bound.floor or (unrounded is None and values.size >= distances.FEWEST_TO_CENTRE)
    signal = distances.length(values - values.mean() if is_centred else values)
    if unrounded is None:
        return replace(bound, most_distance=signal * math.tan(math.acos(checking.LEAST_COSINE)))
    noise = distances.length(values - unrounded)
    allowed = checking.int8_allowance(noise, signal, bound.scale)
    if noise <= checking.MOST_OF_SIGNAL * signal:
        return replace(bound, most_distance=allowed)
    widest = max(allowed, checking.INT8_NOISE_MULTIPLE * noise)
    return replace(bound, most_distance=widest, blind="is mostly the noise of int8")
