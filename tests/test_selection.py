"""The share of the slow tests that CI runs for a commit."""

import os
import re
import subprocess
import sys
from collections import Counter

import pytest

from tests.bench.harness import CHECKOUT
from tests.selection import SHARES, commit, share

NETWORKS = [f"a.py::test_network[{n}-{device}]" for n in range(2 * SHARES) for device in ("cpu", "vulkan")]
CONVERSIONS = [f"b.py::test_conversion[{n}]" for n in range(SHARES)]
SLOW = [*NETWORKS, *CONVERSIONS, "c.py::test_alone", "c.py::test_another"]
SUITE = f"""
import pytest

def test_quick(): pass

@pytest.mark.arm
def test_arm(): pass

@pytest.mark.slow
@pytest.mark.parametrize("case", range({2 * SHARES}))
def test_slow(case): pass

@pytest.mark.slow(every_share=True)
def test_vital(): pass
"""


def test_every_slow_test_is_in_exactly_one_share():
    assert Counter(name for seed in range(SHARES) for name in share(SLOW, seed)) == Counter(SLOW)


def test_every_share_has_its_part_of_each_function():
    for seed in range(SHARES):
        chosen = share(SLOW, seed)
        assert (len(chosen & set(NETWORKS)), len(chosen & set(CONVERSIONS))) == (4, 1)


def test_shares_mix_the_devices():
    devices = [{name.endswith("-cpu]") for name in share(NETWORKS, seed)} for seed in range(SHARES)]
    assert devices.count({True, False}) > SHARES / 2


def test_a_short_hash_picks_what_the_full_one_does():
    assert share(SLOW, commit("8f4b098")) == share(SLOW, commit("8f4b0981" + "c" * 32))


@pytest.fixture
def run_suite(tmp_path):
    """Runs a small suite, and returns the tests that passed and all that was printed."""
    (tmp_path / "test_suite.py").write_text(SUITE)
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers =\n slow\n arm\n")
    environment = {**os.environ, "PYTHONPATH": str(CHECKOUT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    def run(*options):
        command = [sys.executable, "-m", "pytest", "-p", "tests.selection", "-rp", *options]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return set(re.findall(r"(?m)^PASSED \S+::(\S+)", done.stdout)), done.stdout

    return run


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ([], {"test_quick": 1}),
        (["--arm"], {"test_arm": 1}),
        (["--slow"], {"test_quick": 1, "test_slow": 2 * SHARES, "test_vital": 1}),
        (["--slow-share=0000000"], {"test_quick": 1, "test_slow": 2, "test_vital": 1}),
    ],
)
def test_the_options_choose_the_tests(run_suite, options, counts):
    passed, _ = run_suite(*options)
    assert Counter(name.partition("[")[0] for name in passed) == counts


@pytest.mark.slow(every_share=True)
def test_the_printed_command_repeats_what_parallel_workers_ran(run_suite):
    passed, printed = run_suite("-p", "xdist.plugin", "--numprocesses=2", "--slow-share=08f4b09812")
    options = re.search(r"to repeat it: scripts/test (.*)", printed)[1].split()
    assert run_suite(*options)[0] == passed - {"test_quick"}
    assert run_suite("-m", "slow", "--slow-share=08f4b0a")[0] & passed == {"test_vital"}
