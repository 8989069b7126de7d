"""`netlap compare`: its statistics on simulated sweeps, and its words and exit statuses."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from netlap.results.compare import compare, set_up_differences
from netlap.results.records import Effective
from netlap.results.statistics import ratio_interval
from netlap.results.summary import Result
from tests.bench.harness import cell, netlap, save, sweep_records

STEADY = [10.0, 10.1, 9.9, 10.05, 9.95]
TRIALS = 300


def simulate(generator, shared_offset, slowdown=1.0, cells=20, rounds=10):
    """2% of noise between processes, and 1% between sweeps: for all cells together, or for each."""
    offsets = generator.normal(0, 0.01, (1 if shared_offset else cells, 1))
    times = np.exp(offsets + generator.normal(0, 0.02, (cells, rounds)))
    times[0] *= slowdown
    session, *found = sweep_records({cell(str(i)): row for i, row in enumerate(times.tolist())})
    return [Result(session, tuple(found[i * rounds : (i + 1) * rounds])) for i in range(cells)]


@pytest.mark.parametrize("shared_offset", [True, False])
def test_false_alarms_are_rare_and_a_cell_slowed_by_a_tenth_is_found(shared_offset):
    generator = np.random.default_rng(4)
    alarms = found = 0
    for _ in range(TRIALS):
        old, same, slowed = (simulate(generator, shared_offset, slowdown) for slowdown in (1, 1, 1.1))
        alarms += any(change.verdict != "no detectable change" for change in compare(old, same))
        found += compare(old, slowed)[0].verdict == "slower"
    print(f"false alarms {alarms / TRIALS:.1%}, found {found / TRIALS:.1%}")
    assert alarms <= 0.05 * TRIALS
    assert found >= 0.9 * TRIALS


def test_the_interval_is_welchs():
    old, new = [10, 11, 10.5], [12, 15, 13, 12.2, 14]
    expected = stats.ttest_ind(np.log(new), np.log(old), equal_var=False).confidence_interval(0.99)
    assert ratio_interval(old, new, 0.99) == pytest.approx(np.exp(expected))


@pytest.fixture
def command(tmp_path, capsys):
    def command(old, new, *options, **new_session):
        files = (
            save(tmp_path / "old", sweep_records(old)),
            save(tmp_path / "new", sweep_records(new, **new_session)),
        )
        status, out, errors = netlap(capsys, "compare", *files, *options)
        return status, {line.split()[0]: line for line in out.splitlines() if line}, out + errors

    return command


def times(factor):
    return [factor * value for value in STEADY]


def test_every_verdict(command):
    pairs = {
        "same": (STEADY, times(1.02), "no detectable change"),
        "slow": (STEADY, times(1.2), "slower"),
        "fast": (STEADY, times(0.5), "faster"),
        "few": ([[10.0] * 1000] * 2, [[20.0] * 1000] * 2, "too few rounds"),
        "broke": (STEADY, [10.0, "wrong output"], "stopped working"),
        "fixed": (["timeout"], STEADY, "now works"),
        "never": (["crashed"], ["crashed"], "fails in both"),
        "gone": (STEADY, [], "only in old"),
        "added": ([], STEADY, "only in new"),
    }
    status, rows, text = command(
        *({cell(name): pair[side] for name, pair in pairs.items()} for side in (0, 1))
    )
    assert status == 0
    assert all(rows[name].endswith(pair[2]) for name, pair in pairs.items())
    assert "1.200" in rows["slow"]
    assert "too few rounds to judge 1 of the cells" in text
    assert "3% noise floor" in text


@pytest.mark.parametrize(
    ("new", "options", "status"),
    [
        (times(1.1), ["--fail-above", "5%"], 1),
        (times(1.1), ["--fail-above", "15"], 0),
        (times(1.1), ["--fail-above", "5%", "--noise-floor", "12%"], 0),
        (times(1.025), ["--fail-above", "1%", "--noise-floor", "0"], 1),
        (times(0.5), ["--fail-above", "5%"], 0),
        ([5.0, 11.0, 30.0], ["--fail-above", "5%"], 0),
        (["out of memory"], ["--fail-above", "5%"], 1),
        ([20.0], ["--fail-above", "5%"], 2),
        (STEADY, ["--fail-above", "0.05"], 2),
        (STEADY, ["--fail-above", "much"], 2),
    ],
)
def test_the_gate(command, new, options, status):
    assert command({cell(): STEADY}, {cell(): new}, *options)[0] == status


def test_two_machines_are_matched_and_their_set_ups_listed(command):
    new = {cell(cpus="4-5"): times(0.5)}
    _, rows, text = command({cell(): STEADY}, new, host="rock5", versions={"llvmlite": "0.51"})
    assert rows["net"].endswith("faster")
    assert all(line in text for line in ("host: pi -> rock5", "cpus: 0 -> 4-5", "llvmlite: none -> 0.51"))


def test_a_time_among_the_engines_details_is_no_difference_of_set_up():
    def side(**details):
        session, first = sweep_records({cell(): [1.0]})
        return [Result(session, (replace(first, effective=Effective(details=details)),))]

    changes = compare(side(isa="avx2", calibration_ms=6.5), side(isa="sse", calibration_ms=7.2))
    assert set_up_differences(changes) == ["isa: avx2 -> sse"]


def test_files_without_a_common_cell_are_refused(command):
    status, _, text = command({cell(): STEADY}, {cell(pace=30.0): STEADY})
    assert status == 2 and "no cell in common" in text and "netlap report" in text


@pytest.mark.parametrize(("outcome", "status"), [(STEADY, 1), (["timeout"], 0)])
def test_the_gate_trips_on_a_working_cell_that_is_gone(command, outcome, status):
    found, _, text = command({cell(): STEADY, cell("gone"): outcome}, {cell(): STEADY}, "--fail-above", "5%")
    assert (found, "failed: gone" in text) == (status, bool(status))


@pytest.mark.parametrize("others", [{}, {cell(): STEADY}])
def test_the_gate_trips_on_a_gpu_that_is_no_longer_found(command, others):
    old = {**others, cell("gpu", device="vulkan:0", threads=None): STEADY}
    new = {**others, cell("gpu", device="vulkan", threads=None): ["unavailable"]}
    status, rows, _ = command(old, new, "--fail-above", "5%")
    assert (status, rows["gpu"].endswith("stopped working")) == (1, True)
