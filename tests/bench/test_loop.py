"""The timing loop, cooling and the warnings about samples, on a scripted clock."""

import gc
import itertools
import random

import pytest

from netlap.measure.driver import advice
from netlap.measure.driver.cooling import cool_down
from netlap.measure.protocol.orders import Method
from netlap.measure.worker.loop import Timer
from netlap.results import statistics
from netlap.results.records import Check, Round
from tests.bench.harness import cell


class Clock:
    """Time passes only in `run`, `sleep`, `between` and when an output is freed."""

    def __init__(self, milliseconds):
        self.ns, self.pauses, self._durations = 0, 0, iter(milliseconds)

    def sleep(self, seconds):
        self.ns += round(seconds * 1e9)

    def between(self):
        self.pauses += 1
        self.ns += 7

    def run(self, inputs):
        assert not gc.isenabled()
        self.ns += round(next(self._durations) * 1e6)
        return Output(self)

    def timer(self, pace=None):
        return Timer(self.run, None, pace, self.between, lambda: self.ns, self.sleep)


class Output:
    def __init__(self, clock):
        self._clock = clock

    def __del__(self):
        self._clock.ns += 3


def measure(milliseconds, pace=None, **method):
    return Clock(milliseconds).timer(pace).measure(Method(**method))


def noisy(share):
    generator = random.Random(1)
    return (generator.lognormvariate(0, share) for _ in itertools.count())


def test_samples_are_the_runs_alone_in_order():
    clock = Clock([300, 100, 200, 400, 500, 600])
    assert clock.timer().measure(Method(loops=5)).samples_ms == (300, 100, 200, 400, 500)
    assert clock.pauses == 1
    assert gc.isenabled()


@pytest.mark.parametrize(
    ("milliseconds", "method", "count"),
    [(100, {}, 10), (5000, {}, 3), (0.01, {}, 1000), (100, {"seconds": 2.5}, 25), (100, {"soak": 60}, 600)],
)
def test_a_time_budget_sets_the_count(milliseconds, method, count):
    assert len(measure(itertools.repeat(milliseconds), **method).samples_ms) == count


def test_until_goes_on_until_the_median_is_known():
    loose, tight = (measure(noisy(0.1), until=until).samples_ms for until in (5, 1))
    assert 10 <= len(loose) < 100 < len(tight) < 2000
    assert statistics.median_uncertainty(tight) <= 0.01
    assert len(measure(itertools.repeat(1), until=1).samples_ms) == 10


def test_until_gives_up_at_its_time_limit_with_a_warning():
    samples = measure(noisy(0.5), until=0.1, seconds=0.2).samples_ms
    assert 200 <= sum(samples) < 220
    assert "unsettled" in kinds(samples, until=0.1)


def test_the_medians_interval_covers_it_95_times_in_100():
    values = noisy(0.2)
    trials = [sorted(itertools.islice(values, 101)) for _ in range(1000)]
    covered = sum(abs(trial[50] - 1) <= statistics.median_uncertainty(trial) * trial[50] for trial in trials)
    assert 930 <= covered <= 990


def test_a_pace_keeps_its_rate_and_does_not_catch_up_after_a_late_run():
    series = measure([5, 5, 250, 5, 5], pace=10, loops=5)
    assert series.samples_ms == (5, 5, 250, 5, 5)
    assert series.starts_s == pytest.approx([0, 0.1, 0.2, 0.45, 0.55], abs=1e-5)


def test_a_slow_pace_still_gives_signs_of_life():
    clock = Clock([1, 1])
    clock.timer(pace=0.1).measure(Method(loops=2))
    assert clock.pauses >= 19


@pytest.mark.parametrize(
    ("milliseconds", "warmup", "count"), [(50, None, 4), (900, None, 1), (50, 0, 0), (50, 9, 9)]
)
def test_warm_up(milliseconds, warmup, count):
    assert (
        len(Clock(itertools.repeat(milliseconds)).timer().warm_up(Method(warmup=warmup)).samples_ms) == count
    )


def test_warm_up_goes_on_while_runs_get_faster():
    """As ncnn's do with Winograd on an H100, where this is 30, 24 and 20 ms in the first three turns."""
    timer = Clock(12 + 22 * 0.95**run for run in itertools.count()).timer()
    timer.warm_up(Method())
    assert max(timer.measure(Method(loops=5)).samples_ms) < 1.1 * 12


def test_warm_up_ends_even_if_runs_never_stop_getting_faster():
    timer = Clock(0.998**run for run in itertools.count()).timer()
    assert len(timer.warm_up(Method()).samples_ms) == 1500


def kinds(samples, pace=None, **method):
    record = Round("s", cell(pace=pace), 0, "ok", samples_ms=tuple(samples), check=Check("right"))
    return [each.kind for each in advice.about_round(record, Method(**method))]


def test_a_step_in_a_soak_is_flagged_and_shows_as_burst_against_sustained():
    samples = [7.0] * 3000 + [30.0] * 1300
    assert kinds(samples, soak=60) == ["drift"]
    assert statistics.burst_and_sustained(samples, statistics.start_times(samples)) == (7, 30)


def test_drift_noise_and_a_missed_pace_are_told_apart_from_a_steady_series():
    assert kinds(itertools.islice(noisy(0.02), 100)) == []
    assert kinds([20] * 20 + [10] * 60) == ["drift"]
    assert kinds([10, 14] * 40) == ["noise"]
    assert kinds([50] * 10, pace=30) == ["pace"]
    assert kinds([0.01] * 1_000_000, seconds=60) == ["cut short"]


@pytest.mark.parametrize(
    ("method", "waited", "warned"),
    [
        ({}, None, False),
        ({"cool": 10}, 10, False),
        ({"cool_to": 60}, 20, False),
        ({"cool_to": 60, "cool": 5}, 5, True),
        ({"cool_to": 30}, 300, True),
    ],
)
def test_cooling_by_time_or_to_a_temperature(method, waited, warned):
    clock = Clock([])

    def seconds():
        return clock.ns / 1e9

    found, problem = cool_down(Method(**method), lambda: max(45, 80 - seconds()), clock.sleep, seconds)
    assert (found, problem is not None) == (waited, warned)
