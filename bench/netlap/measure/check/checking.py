"""The verdict on an engine's outputs. docs/method.md has the measurements behind the limits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from netlap.measure.check import distances
from netlap.measure.check.expected import Expected, Output, flat
from netlap.results.records import Check
from netlap.shapes import Array
from netlap_engine.internal import verify

LEAST_COSINE = 0.98  # for int8 whose grids no reference knows
INT8_TOLERANCE = 1e-1  # in its place for boxes and places, whose cosine is near 1 whatever they are
INT8_NOISE_MULTIPLE = 2.0  # two independent roundings of one network lie sqrt(2) times its noise apart
MOST_OF_SIGNAL = 0.5  # however noisy the model
NOISE_MULTIPLE = 4.0  # every layer rounds, not only the input
WIDEST = 1e-2  # a limit that noise has widened beyond this proves nothing
FLOOR = 1e-2  # of the tolerance: engines' sigmoids and sums differ by this much however small the result
_SAMPLES_MARGIN = 20  # samples have shown as little as a thirteenth of an error
_TRY_DATA = "give real data with --input"


@dataclass(frozen=True)
class _Finding:
    """Of one output."""

    problem: str | None = None
    blind: str | None = None  # why the input cannot tell right from wrong
    error: float = 0.0
    tolerance: float | None = None
    cosine: float | None = None
    int8_distance: float | None = None


def check(outputs: Mapping[str, Array], expected: Expected | None, precision: str) -> Check:
    """Outputs are matched by position. Without `expected`, only a value that is not finite is wrong."""
    arrays = [flat(array) for array in outputs.values()]
    if expected is None:
        spoilt = [name for name, array in zip(outputs, arrays, strict=True) if not _is_finite(array)]
        return Check("wrong", message=f"output {spoilt[0]!r} holds NaN or infinity") if spoilt else Check()
    if len(arrays) != len(expected.outputs):
        return Check("wrong", message=f"it gave {len(arrays)} outputs, and the judge {len(expected.outputs)}")
    if expected.halves and precision == "fp32":
        precision = "fp16"
    if precision != "int8" or expected.tolerance is not None:
        expected = replace(expected, quantized=None)
    findings = {
        output.name: _judge(arrays, i, expected, precision) for i, output in enumerate(expected.outputs)
    }
    against = "int8 reference" if expected.quantized else "samples" if expected.is_sampled else expected.judge
    wrong = {name: each for name, each in findings.items() if each.problem}
    seen = list(
        (wrong or {name: each for name, each in findings.items() if not each.blind} or findings).values()
    )
    worst = max(seen, key=lambda each: each.error)
    result = Check(
        "right",
        against,
        worst.error,
        worst.tolerance,
        min((each.cosine for each in seen if each.cosine is not None), default=None),
        int8_distance=max(
            (each.int8_distance for each in seen if each.int8_distance is not None), default=None
        ),
    )
    name = next(name for name, each in findings.items() if each is worst)
    if worst.problem:
        return replace(result, verdict="wrong", message=f"output {name!r} {worst.problem}")
    if worst.blind:
        return replace(
            result, verdict="unchecked", message=f"on this input, output {name!r} {worst.blind}; {_TRY_DATA}"
        )
    return result


def is_borderline(result: Check) -> bool:
    """Whether the whole reference might refuse what its samples have passed."""
    near = (result.error or 0.0) * _SAMPLES_MARGIN > (result.tolerance or math.inf)
    return result.against == "samples" and near


def may_be_noise(result: Check, expected: Expected) -> bool:
    """Whether the noise that `expected` has learnt of could change that verdict."""
    return any((result.error or math.inf) <= NOISE_MULTIPLE * output.noise for output in expected.outputs)


def with_int8_cosines(expected: Expected, int8: Expected) -> Expected:
    outputs = (
        replace(real, int8_cosine=distances.cosine(rounded.values, real, "int8"))
        if real.size == rounded.size > 1 and not (real.boxes or distances.is_discrete(real))
        else real
        for real, rounded in zip(expected.outputs, int8.outputs, strict=True)
    )
    return replace(expected, outputs=tuple(outputs))


def least_cosine(output: Output) -> float:
    """Where the model itself suffers from int8, a peer may lose twice what the reference does."""
    return min(LEAST_COSINE, max(MOST_OF_SIGNAL, 1 - INT8_NOISE_MULTIPLE * (1 - output.int8_cosine)))


def _judge(arrays: Sequence[Array], index: int, expected: Expected, precision: str) -> _Finding:
    array, output = arrays[index], expected.outputs[index]
    exact = expected.quantized.outputs[index] if expected.quantized else None
    if output.values.dtype.kind == "f" and np.isnan(output.values).any():
        return _Finding(blind="is not a number even for the judge", error=math.inf)
    if not _is_finite(array) and _is_finite(output.values):
        return _Finding("holds NaN or infinity", error=math.inf)
    rounded = precision == "int8" or expected.rounds_inside
    tolerance = INT8_TOLERANCE if rounded else verify.TOLERANCES[precision]
    error = distances.error(array, output, precision)
    is_plain = not (output.boxes or distances.is_discrete(output) or output.scores is not None)
    has_cosine = is_plain and array.size == output.size > 0 and error < math.inf
    found = _Finding(error=error, cosine=distances.cosine(array, output, precision) if has_cosine else None)
    if not distances.size_fits(array.size, exact or output):
        found = replace(found, problem=f"holds {array.size} values, but the judge's {(exact or output).size}")
    elif expected.tolerance is not None:
        return _held_to(expected.tolerance, "--tolerance", found)
    elif exact is not None and (is_plain or output.boxes) and exact.size * output.size:
        found = _held_to_quantized(found, array, exact, output)
    elif rounded and found.cosine is not None and output.size > 1:
        if not found.cosine >= (least := least_cosine(output)):
            found = replace(
                found, problem=f"has a cosine similarity of {found.cosine:.3f}, below {least:.3g}"
            )
    else:
        if distances.is_discrete(output) and precision == "fp32" and not rounded:
            tolerance = 0.0
        found = _held_to(tolerance, f"{precision}'s", found)
    if found.problem:
        return _excused(found, arrays, index, expected, tolerance)
    return replace(found, blind=found.blind or _why_blind(output, min(tolerance, WIDEST)))


def _held_to(tolerance: float, whose: str, found: _Finding) -> _Finding:
    problem = f"is off by {found.error:.2g}, over {whose} {tolerance:g}" if found.error > tolerance else None
    return replace(found, tolerance=tolerance, problem=problem)


def _held_to_quantized(found: _Finding, array: Array, exact: Output, real: Output) -> _Finding:
    """One rounding that falls the other way spreads until it is as large as the quantisation's own noise.

    So that noise, the distance between the two references, is the measure of what is allowed.
    """
    if exact.boxes:
        distance, noise = distances.box_error(array, exact), distances.box_error(exact.values, real)
        signal = scale = 1.0
    elif exact.size != real.size:
        return replace(found, blind="changes its shape in int8")
    else:
        ours, theirs, unrounded = (
            distances.amounts(v, real, "int8") for v in (array, exact.values, real.values)
        )
        ours, theirs, unrounded = (side[np.isfinite(unrounded)] for side in (ours, theirs, unrounded))
        distance, noise, signal = map(distances.length, (ours - theirs, theirs - unrounded, theirs))
        if real.softmax:
            signal = distances.length(theirs - theirs.mean())
        scale = distances.scale(real)
    share = distance / int8_allowance(noise, signal, scale)
    found = replace(found, int8_distance=math.inf if math.isnan(share) else share)
    if share <= 1:
        return found
    if distance <= INT8_NOISE_MULTIPLE * noise and noise > MOST_OF_SIGNAL * signal:
        return replace(found, blind="is mostly the noise of int8")
    return replace(found, problem=f"is {share:.2g} times as far from the int8 reference as rounding explains")


def int8_allowance(noise: float, signal: float, scale: float) -> float:
    by_chance = distances.TWO_STEPS * scale  # the noise of a few values can be near zero
    return min(INT8_NOISE_MULTIPLE * noise, MOST_OF_SIGNAL * signal) + by_chance


def _excused(
    found: _Finding, arrays: Sequence[Array], index: int, expected: Expected, tolerance: float
) -> _Finding:
    """An output beyond its limit is not wrong where a right engine could have given it."""
    array, output = arrays[index], expected.outputs[index]
    cleared, explained = replace(found, problem=None), NOISE_MULTIPLE * output.noise
    if found.error <= explained:
        if explained <= WIDEST:
            return replace(cleared, tolerance=explained)
        return replace(cleared, blind="changes as much when only the input and sums are rounded")
    if array.size != output.size or output.boxes or output.scores is not None:
        return found
    if distances.is_discrete(output):
        differ = array != output.values
        if any(_are_tied(each.values, differ) for each in expected.outputs if each.size == output.size):
            return replace(cleared, blind="differs only among ties")
    elif not output.softmax and found.error * distances.scale(output) <= FLOOR * tolerance:
        return replace(cleared, blind=f"is at most {output.scale:.1g}, too near zero to judge")
    return found


def _are_tied(scores: Array, chosen: Array) -> bool:
    """Whether these could be the sorted scores of places, and each chosen one equals its neighbour."""
    if scores.dtype.kind != "f":
        return False
    same = np.isclose(scores[1:], scores[:-1], rtol=1e-5, atol=0)
    return bool((np.append(same, False) | np.append(False, same))[chosen].all())


def _why_blind(output: Output, tolerance: float) -> str | None:
    """An output that a constant would match shows nothing: one that is empty, all alike, or at 0 or 1."""
    values = output.values if output.scores is None else output.scores
    if not values.size:
        return "is empty"
    if output.boxes or (distances.is_discrete(output) and values.size == 1):
        return None
    if distances.is_discrete(output):
        return "is the same everywhere" if (values == values[0]).all() else None
    low, high = float(values.min()), float(values.max())
    limit = tolerance * max(abs(low), abs(high))
    if any(high - limit <= end <= low + limit < math.inf for end in (-1, 0, 1)):
        return f"is saturated at {round(high)}"
    return None


def _is_finite(array: Array) -> bool:
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())
