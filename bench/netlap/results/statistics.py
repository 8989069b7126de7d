"""The statistics of samples and rounds. docs/method.md gives the reasons."""

import itertools
import math
from collections.abc import Sequence
from statistics import fmean, median, quantiles, variance

CONFIDENCE = 0.95
_Z = 1.96  # of the normal distribution, for that confidence
_BURST_SECONDS = 5.0


def median_uncertainty(samples: Sequence[float]) -> float:
    """Half the width of the median's interval from order statistics, as a share of the median."""
    count = len(samples)
    low = math.floor((count - _Z * math.sqrt(count)) / 2)
    if low < 1:
        return math.inf
    ordered = sorted(samples)
    return (ordered[count - low] - ordered[low - 1]) / (2 * median(ordered))


def percentile(samples: Sequence[float], rank: int) -> float | None:
    """Interpolated, as NumPy's is. None unless a whole sample lies beyond it: p99 needs a hundred."""
    if len(samples) * (100 - rank) < 100:
        return None
    return quantiles(samples, n=100, method="inclusive")[rank - 1]


def spread(samples: Sequence[float]) -> float:
    """The interquartile range as a share of the median."""
    ordered = sorted(samples)
    quarter = len(ordered) // 4
    return (ordered[-1 - quarter] - ordered[quarter]) / median(ordered)


def start_times(samples_ms: Sequence[float], starts_s: Sequence[float] | None = None) -> list[float]:
    """The second at which each sample began, counted from the first."""
    if starts_s is not None and len(starts_s) == len(samples_ms):
        return list(starts_s)
    return [total / 1e3 for total in itertools.accumulate(samples_ms, initial=0.0)][:-1]


def burst_and_sustained(samples_ms: Sequence[float], starts: Sequence[float]) -> tuple[float, float]:
    """The median of the first tenth of the time (five seconds at most), and that of the last quarter."""
    timed = list(zip(starts, samples_ms, strict=True))
    burst_end = min(starts[-1] / 10, _BURST_SECONDS)
    burst = [sample for start, sample in timed if start <= burst_end]
    sustained = [sample for start, sample in timed if start >= starts[-1] * 0.75]
    return median(burst or samples_ms), median(sustained or samples_ms)


def uncertainty_factor(round_medians: Sequence[float]) -> float | None:
    """Divide and multiply a cell's time by this for its interval. One round gives none."""
    count = len(round_medians)
    if count < 2:
        return None
    error = math.sqrt(variance(map(math.log, round_medians)) / count)
    return _bounded_exp(_student(CONFIDENCE, count - 1) * error)


def ratio_interval(old: Sequence[float], new: Sequence[float], confidence: float) -> tuple[float, float]:
    """Welch's interval for new over old, on the logarithms of two or more round medians a side."""
    sides = [[math.log(value) for value in side] for side in (old, new)]
    errors = [variance(side) / len(side) for side in sides]
    difference = fmean(sides[1]) - fmean(sides[0])
    margin = 0.0
    if total := sum(errors):
        freedom = 1 / sum((e / total) ** 2 / (len(side) - 1) for e, side in zip(errors, sides, strict=True))
        margin = _student(confidence, freedom) * math.sqrt(total)
    return _bounded_exp(difference - margin), _bounded_exp(difference + margin)


def _student(confidence: float, freedom: float) -> float:
    from scipy.special import stdtrit  # slow to import, and workers use this module too

    return float(stdtrit(freedom, (1 + confidence) / 2))


def _bounded_exp(power: float) -> float:
    return math.exp(min(power, 700.0))
