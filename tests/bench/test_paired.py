"""The statistics of `ab` and of the report's intervals, on simulated timings."""

from dataclasses import replace

import numpy as np
import pytest

from netlap.results import paired, statistics
from netlap.results.layer_changes import changed_layers
from netlap.results.records import Pairing, Profile, Round, Session, StepTime
from netlap.results.summary import Result
from tests.bench.harness import cell


def side(rounds, turns=(), **fields):
    session = Session("s", "s", "pi", method={"confidence": 0.95})
    pairing = Pairing(0, turns)
    made = (
        Round("s", cell(), i, "ok", samples_ms=tuple(r), pairing=pairing, **fields)
        for i, r in enumerate(rounds)
    )
    return Result(session, tuple(made))


@pytest.mark.parametrize("count", [3, 10, 30])
def test_the_reports_interval_covers_95_in_100(count):
    random = np.random.default_rng(0)
    intervals = [
        side(np.exp(random.normal(0, 0.2, (count, 1))) * [0.99, 1, 1.01]).interval_ms for _ in range(1500)
    ]
    assert 0.93 < np.mean([low < 1 < high for low, high in intervals]) < 0.97


def looks(ratios):
    for count in range(1, len(ratios) + 1):
        yield statistics.stopping_estimate(ratios[:count], 0.95, count == len(ratios))[1] or (0, np.inf)


@pytest.mark.parametrize(("count", "unlucky"), [(4, 0), (7, 0), (9, 0), (9, 0.06), (30, 0.06)])
def test_no_look_misses_the_truth_in_95_comparisons_of_100(count, unlucky):
    random, misses = np.random.default_rng(1), []
    for _ in range(800):
        slow_process = random.choice([-0.12, 0, 0.12], count, p=[unlucky / 2, 1 - unlucky, unlucky / 2])
        ratios = list(1.01 * np.exp(random.normal(0, 0.005, count) + slow_process))
        misses.append(not all(low < 1.01 < high for low, high in looks(ratios)))
    assert 0.005 < np.mean(misses) < 0.055


def test_one_unlucky_process_does_not_cost_the_verdict():
    ratios = [1.003, 0.996, 1.14, 1.001, 0.998, 1.004, 1.0, 0.997, 1.002]
    centre, (low, high) = statistics.stopping_estimate(ratios, 0.95, is_last=True)
    assert 0.99 < low < centre < high < 1.01


def test_rounds_that_are_far_slower_are_not_trimmed_away():
    _, (_, high) = statistics.stopping_estimate([1.0, 1.001] * 4 + [3, 3], 0.95, is_last=True)
    assert high > 1.25


@pytest.mark.parametrize("rounds", [1, 2])
def test_too_few_rounds_pass_nothing_however_well_they_agree(rounds):
    old = side([[1.0]] * rounds)
    old = replace(old, rounds=tuple(replace(each, pairing=Pairing(0, (), True)) for each in old.rounds))
    (change,) = paired.Match(old, old).judge({"median": 0.5})
    assert (change.verdict, change.ratio, change.interval) == ("inconclusive", 1, None)


@pytest.mark.parametrize("runs", [1, 4, 500])
def test_turns_cancel_a_drift(runs):
    random = np.random.default_rng(2)
    speed = np.repeat(np.where(np.arange(80) < 37, 1.0, 1.7), runs).reshape(40, 2, runs)
    times = speed * (1 + random.exponential(0.005, speed.shape)) * [[1], [1.03]]
    old, new = (side([times[:, i].ravel()], (runs,) * 40).rounds[0] for i in (0, 1))
    assert paired.paired_ratio(old, new) == pytest.approx(1.03, abs=0.004)


def test_the_median_sees_a_slowdown_of_most_runs_but_not_of_a_few():
    old, most, few = (
        side([turn * 20], (5,) * 20).rounds[0] for turn in ([1] * 5, [1, 1, 2, 2, 2], [1, 1, 1, 1, 9])
    )
    assert [paired.paired_ratio(old, new) for new in (most, few)] == pytest.approx([2, 1])


def test_layers_are_matched_although_a_new_one_renumbers_them():
    def profiled(digest, slowness, *steps):
        timed = [
            StepTime(f"l{i}", kind, (f"l{i}",), None, (1,), flops, 1, slowness * ms)
            for i, (kind, flops, ms) in enumerate(steps)
        ]
        total = sum(ms for _, _, ms in steps)
        result = side([[total]] * 4, profile=Profile(3, slowness * total, tuple(timed)))
        return replace(
            result, rounds=tuple(replace(r, model=replace(r.model, hash=digest)) for r in result.rounds)
        )

    old = profiled("a", 1.0, ("Conv", 5, 2.0), ("Pool", 1, 1.0), ("Conv", 7, 3.0))
    new = profiled("b", 1.5, ("Conv", 5, 2.0), ("Conv", 9, 4.0), ("Pool", 1, 1.0), ("Conv", 7, 3.5))
    found = [(each.name, each.old_ms, each.new_ms) for each in changed_layers(paired.Match(old, new))]
    assert found == [("l1", 0, pytest.approx(4)), ("l2 -> l3", pytest.approx(3), pytest.approx(3.5))]
