"""The limits that a device is given agree with the check on this machine."""

from dataclasses import replace

import numpy as np

from netlap.measure.check.bounds import bounds_of
from netlap.measure.check.expected import Expected

NOISE = np.random.default_rng(0).standard_normal((2, 1000)).astype(np.float32)


def test_a_constant_is_too_far_from_an_output_with_a_large_mean():
    values = 50 + NOISE[0]
    (bound,), unchecked = bounds_of(
        replace(Expected.by("a judge", {"y": values}), rounds_inside=True), "int8"
    )
    assert unchecked is None and 0 < bound.most_distance < np.linalg.norm(values - 50) / 2


def test_an_output_that_is_mostly_rounding_is_unchecked_and_may_be_rounded_otherwise():
    real, rounded = (Expected.by("a judge", {"y": values}) for values in (NOISE[0], NOISE[0] + NOISE[1]))
    (bound,), unchecked = bounds_of(replace(real, quantized=rounded), "int8")
    assert "mostly the noise of int8" in unchecked and bound.most_distance > 1.5 * np.linalg.norm(NOISE[1])
