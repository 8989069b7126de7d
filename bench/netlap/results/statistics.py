"""The statistics of samples and rounds. docs/method.md gives the reasons."""

import itertools
import math
from collections.abc import Sequence
from statistics import fmean, median, pvariance, quantiles, variance

CONFIDENCE = 0.95
_Z = 1.96  # of the normal distribution, for that confidence
_BURST_SECONDS = 5.0
_FEWEST_TO_TRIM = 7
_LAST_RISK = 0.7  # the share of the risk that the last look gets
_UNLUCKIEST = 1.5  # a round that is further from the others is no accident of layout
_PRIOR_PRECISION = 0.1  # makes a running interval narrowest at five or six rounds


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


def mean_interval(values: Sequence[float], confidence: float = CONFIDENCE) -> tuple[float, float] | None:
    """Student's. One value gives none."""
    if (count := len(values)) < 2:
        return None
    margin = _student(confidence, count - 1) * math.sqrt(variance(values) / count)
    return fmean(values) - margin, fmean(values) + margin


def geometric_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """About their geometric mean."""
    found = mean_interval([math.log(value) for value in values])
    return found and (_bounded_exp(found[0]), _bounded_exp(found[1]))


def stopping_estimate(
    ratios: Sequence[float], confidence: float, is_last: bool, may_trim: bool = True
) -> tuple[float, tuple[float, float] | None]:
    """The centre of ratios that come in until its interval tells enough, or until time is up.

    Their values do not choose that last look, so it may use a fixed sample's interval, which is far
    narrower. It gets most of the risk, and all the others share the rest.
    """
    logarithms, risk = sorted(map(math.log, ratios)), 1 - confidence
    if is_last:
        centre, margin = _trimmed(logarithms, 1 - _LAST_RISK * risk, may_trim)
    else:
        centre, margin = fmean(logarithms), _running_margin(logarithms, 1 - (1 - _LAST_RISK) * risk)
    ends = _bounded_exp(centre - margin), _bounded_exp(centre + margin)
    return math.exp(centre), ends if margin < math.inf else None


def _trimmed(ordered: Sequence[float], confidence: float, may_trim: bool) -> tuple[float, float]:
    """Tukey and McLaughlin's mean and margin: now and then a process is a fifth slower all its life."""
    count = len(ordered)
    is_chance = max(ordered[-1] - median(ordered), median(ordered) - ordered[0]) < math.log(_UNLUCKIEST)
    cut = count // 5 if may_trim and is_chance and count >= _FEWEST_TO_TRIM else 0
    kept = list(ordered[cut : count - cut])
    winsorised = kept[:1] * cut + kept + kept[-1:] * cut
    error = math.sqrt(variance(winsorised) * (count - 1) / (len(kept) * (len(kept) - 1)))
    return fmean(kept), _student(confidence, len(kept) - 1) * error


def _running_margin(values: Sequence[float], confidence: float) -> float:
    """About their mean, and valid however often one looks. It is infinite for the first few.

    This is the confidence sequence of the t-test with a normal prior on mean over deviation: all means whose
    likelihood ratio, a martingale whatever the variance, is below 1 / (1 - confidence).
    """
    weight = len(values) + _PRIOR_PRECISION
    bound = ((1 - confidence) ** 2 * _PRIOR_PRECISION / weight) ** (1 / len(values))
    if bound * weight <= _PRIOR_PRECISION:
        return math.inf
    return math.sqrt(pvariance(values) * weight * (1 - bound) / (bound * weight - _PRIOR_PRECISION))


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
