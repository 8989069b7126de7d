"""The tuner, and serving from the CPU meanwhile."""

import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest

import netlap_engine
from netlap.results.reader import read_records
from netlap_engine import DeviceError, NetlapWarning, UnsupportedError, UsageError, ops
from netlap_engine.backends.vulkan.plan import costs
from netlap_engine.backends.vulkan.plan.builder import Builder
from tests import vulkan_tools
from tests.vulkan.checks import MODES, Drawing, assert_right, kernels

CFG = "[net]\nwidth=6\nheight=6\nchannels=4\n[maxpool]\nsize=2\nstride=2\n"


@pytest.fixture(autouse=True)
def nothing_tuned_yet(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("NETLAP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NETLAP_VULKAN_LIMITS", vulkan_tools.BOARD)


@pytest.fixture
def network(tmp_path):
    (tmp_path / "pool.cfg").write_text(CFG)
    return netlap_engine.load(tmp_path / "pool.cfg")


@pytest.fixture
def rivals_win(monkeypatch):
    """Each shape takes the last rival that was timed."""
    monkeypatch.setattr("netlap_engine.backends.vulkan.tuner._fastest", lambda times: [*times][-1])


def compile_drawing(network, graph, gpu, **options):
    network.graph = lambda **_: graph
    return network.compile(gpu, **options)


@pytest.mark.parametrize(
    ("mode", "rivals"), [pytest.param("board", 5, marks=pytest.mark.slow), ("matrices", 2)]
)
def test_tuned_tiles_are_right_and_remembered(gpu, monkeypatch, network, rivals_win, mode, rivals):
    """The rivals are two other tilings and, for the portable shader, all three reading through images."""
    precision, limits = MODES[mode]
    monkeypatch.setenv("NETLAP_VULKAN_LIMITS", limits)
    monkeypatch.setattr(costs, "_RANKS_TO_TUNE", (1, 9))
    g = Drawing()
    g.conv(g.conv(g.input("x", (24, 5, 3)), 24, 3), 24, 3)
    graph, reports = g.leaves(), []
    options = {"precision": precision, "tune": lambda *count: reports.append(count)}
    with compile_drawing(network, graph, gpu, **options) as runner:
        assert_right(runner, graph, precision)
    wanted = {"tuned": True, "tuned_shapes": 1, "tuned_now": 1, "tuning_rejected": 0}
    assert wanted.items() <= runner.settings.details.items()
    assert reports == sorted(reports) and reports[-1] == (3 * rivals, 3 * rivals)

    reports.clear()
    with compile_drawing(network, graph, gpu, **options) as again:
        assert (again.settings.details["tuned_now"], reports, kernels(again)) == (0, [], kernels(runner))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["board", "portable"])
def test_every_variant_of_the_other_shaders_agrees(gpu, network, rivals_win, mode):
    g = Drawing()
    x = g.input("x", (12, 5, 14))
    g.conv(x, 12, 3, groups=12)
    g.conv(x, 18, 3, groups=3)
    g.add(ops.Pool("max", ops.Window((2, 2))), x)
    g.add(ops.Pool("mean", ops.Window((5, 14))), x)
    g.add(ops.Softmax(1), g.linear(g.input("token", (1, 70)), 45))
    graph, precision = g.leaves(), MODES[mode][0]
    with compile_drawing(network, graph, gpu, precision=precision, tune=True) as runner:
        assert_right(runner, graph, precision)
    assert runner.settings.details["tuning_rejected"] == 0
    assert ["_threads" in kernel for kernel in kernels(runner)] == [True] * 6


def test_a_variant_with_a_wrong_output_is_never_chosen(gpu, monkeypatch, network, rivals_win):
    variants = Builder._variants

    def broken(*arguments):
        for each in variants(*arguments):
            yield replace(each, constants={**each.constants, "LARGEST": False})

    monkeypatch.setattr(Builder, "_variants", broken)
    with pytest.warns(NetlapWarning, match="output was wrong: pool_threads128, pool_threads64"):
        runner = network.compile(gpu, tune=True)
    with runner:
        assert (kernels(runner), runner.settings.details["tuning_rejected"]) == (["pool"], 2)


def test_the_fastest_wins_unless_its_gain_could_be_noise(gpu):
    from netlap_engine.backends.vulkan.tuner import _fastest

    assert _fastest({None: 1.0, "good": 0.9, "best": 0.8, "bad": 2.0}) == "best"
    assert _fastest({None: 1.0, "much the same": 0.99}) is None


def test_cancelling_keeps_the_shapes_that_were_finished(gpu, monkeypatch, network):
    monkeypatch.setattr("netlap_engine.backends.vulkan.tuner._BATCH", 1)
    g = Drawing()
    g.add(
        ops.Pool("max", ops.Window((2, 2))),
        g.add(ops.Pool("max", ops.Window((3, 3))), g.input("x", (4, 6, 6))),
    )

    def cancel(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compile_drawing(network, g.leaves(), gpu, tune=cancel)
    with compile_drawing(network, g.leaves(), gpu, tune=True) as runner:
        assert {"tuned_shapes": 2, "tuned_now": 1}.items() <= runner.settings.details.items()


def test_what_cannot_be_tuned_is_refused(gpu, monkeypatch, network):
    with pytest.raises(UsageError, match="tuning needs a Vulkan device"):
        network.compile("cpu", tune=True)
    with pytest.raises(UsageError, match="background=True needs a Vulkan device"):
        network.compile("cpu", background=True)
    with pytest.raises(UsageError, match="tune must be True, False or a function"):
        network.compile(gpu, tune="yes")
    monkeypatch.setenv("NETLAP_VULKAN_LIMITS", "timestamp_bits=0")
    with pytest.raises(UnsupportedError, match="no timestamps"):
        network.compile(gpu, tune=True)


def test_the_cpu_serves_until_the_gpu_is_ready(gpu, network):
    go_on = threading.Event()
    with network.compile(gpu, threads=1, background=True, tune=lambda *_: go_on.wait(60)) as runner:
        inputs = runner.synthetic_inputs()
        early = runner.run(inputs)
        assert runner.settings.device == "cpu"
        assert runner.settings.fallbacks == (f"everything runs on the CPU until {gpu} is ready",)
        go_on.set()
        runner.wait()
        assert (runner.settings.device, runner.settings.fallbacks) == (gpu, ())
        assert kernels(runner)[0].startswith("pool")
        np.testing.assert_equal(runner.run(inputs), early)
    assert runner.settings.details["tuned"]


def test_closing_ends_the_tuning_in_the_background(gpu, network):
    closed, reports = threading.Event(), []
    network.compile(
        gpu, threads=1, background=True, tune=lambda *count: (reports.append(count), closed.wait(60))
    ).close()
    closed.set()
    for thread in threading.enumerate():
        if thread.name == "netlap-standby":
            thread.join()
    assert len(reports) <= 1


def test_a_gpu_that_fails_in_the_background_does_not_become_the_cpu(gpu, network):
    with network.compile("vulkan:99", threads=1, background=True) as runner:
        for call in (runner.wait, lambda: runner.run(runner.synthetic_inputs())):
            with pytest.raises(DeviceError, match="no vulkan:99"):
                call()


def test_the_commands_tune_and_say_so(gpu, network, tmp_path):
    def netlap(command, *options):
        start = [sys.executable, "-m", "netlap"]
        arguments = [command, tmp_path / "pool.cfg", "--device", gpu, "--tune", "--loops", "3", *options]
        return subprocess.run([*start, *arguments], capture_output=True, text=True, check=True)

    assert ": tuning\n" in netlap("run", "--rounds", "1", "--out", tmp_path / "tuned.jsonl").stderr
    records = read_records(tmp_path / "tuned.jsonl")
    assert [session.method["tune"] for session in records.sessions.values()] == [True]
    assert {"tuned": True, "tuned_now": 1}.items() <= records.rounds[0].effective.details.items()
    profiled = netlap("profile")
    assert "fp32, tuned" in profiled.stdout and "tuning" not in profiled.stderr
