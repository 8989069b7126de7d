"""Submits, fallbacks, caches, failures and closing."""

import itertools
import subprocess
import sys
import threading
from dataclasses import dataclass, replace

import numpy as np
import pytest

from netlap_engine import (
    DeviceError,
    DeviceLostError,
    DeviceMemoryError,
    UnsupportedError,
    UsageError,
    cache,
    ops,
)
from netlap_engine.backends.vulkan.plan import schedule
from netlap_engine.passes.partition import partition
from tests import vulkan_tools
from tests.engine.graphs import compile_graph, reference_outputs, signed_inputs
from tests.vulkan.checks import Drawing, assert_right, check, open_in_mode


@dataclass(frozen=True)
class Sorted(ops.HostOp):
    def infer(self, inputs, weights):
        return inputs[0]

    def reference(self, inputs, weights):
        return np.sort(inputs[0], axis=-1)


def small():
    g = Drawing()
    g.add(ops.Softmax(0), g.dense(g.input("x", (8,)), 5))
    return g.leaves()


class Faulty:
    """The raw Vulkan functions, of which some are replaced."""

    def __init__(self, real):
        self.real = real

    def __getattr__(self, name):
        return getattr(self.real, name)


@pytest.fixture
def driver(gpu, monkeypatch):
    from netlap_engine.backends.vulkan import api, commands

    faulty = Faulty(api.lib)
    monkeypatch.setattr(api, "lib", faulty)
    monkeypatch.setattr(commands, "lib", faulty)
    return faulty


def test_validation_notices_a_missing_barrier(gpu, monkeypatch, capfd):
    """Without this, the other tests' silence could mean that the layer was not loaded."""
    vulkan_tools.require_tools("the validation layer")
    planned = schedule.submits
    monkeypatch.setattr(
        schedule,
        "submits",
        lambda *given: [[replace(each, after_barrier=False) for each in planned(*given)[0]]],
    )
    compile_graph(small(), gpu).close()
    assert any("HAZARD" in text for text in vulkan_tools.validation_messages("".join(capfd.readouterr())))


def test_work_is_cut_into_short_submits_and_narrow_dispatches(gpu, monkeypatch):
    g = Drawing()
    g.add(ops.Pool("max", ops.Window((2, 2))), g.conv(g.input("x", (16, 30, 30)), 32, 3))
    graph = g.leaves()
    runner = check(graph, gpu, monkeypatch, "board", "submit_mflop=2,groups=5")
    assert runner.settings.details["submits"] >= 5
    with open_in_mode(graph, gpu, monkeypatch, "board", "submit_mflop=2,groups=5") as runner:
        timing = runner.profile(runner.synthetic_inputs())
    assert len(timing.steps_ms) == len(runner.steps) == 2
    assert min(*timing.steps_ms, timing.upload_ms, timing.download_ms, timing.unattributed_ms) > 0


def test_step_times_follow_the_devices_period(gpu):
    with compile_graph(small(), gpu) as runner:
        runner.profile(runner.synthetic_inputs())
        program = runner._program
        ordinary = list(program._timed[0].read().values())
        physical = program._device.physical
        slow_clock = replace(physical.gpu, timestamp_period_ns=52.0833 * physical.gpu.timestamp_period_ns)
        program._device.physical = replace(physical, gpu=slow_clock)
        assert list(program._timed[0].read().values()) == pytest.approx([52.0833 * ms for ms in ordinary])


def test_without_timestamps_profiling_is_an_error_and_running_is_not(gpu, monkeypatch):
    graph = small()
    with open_in_mode(graph, gpu, monkeypatch, "board", "timestamp_bits=0") as runner:
        with pytest.raises(UnsupportedError, match="no timestamps"):
            runner.profile(runner.synthetic_inputs())
        assert_right(runner, graph)


def with_host_operators():
    g = Drawing()
    x = g.relu(g.input("x", (3, 4, 5)))
    offset = g.constant((5,))
    left = g.add(Sorted(), g.add(ops.Binary("add"), x, offset), name="left")
    right = g.add(Sorted(), offset, name="right")
    joined = g.add(ops.Binary("sub"), g.add(ops.Binary("mul"), left, right), x)
    return g.done(joined, "x", left)


def test_parallel_host_operators_share_one_crossing():
    segments = partition(with_host_operators(), {"left", "right"})
    assert [segment.on_host for segment in segments] == [False, True, False]
    assert [node.op.type for node in segments[1].graph.nodes] == ["Constant", "Sorted", "Sorted"]


def test_an_operator_without_a_shader_runs_on_the_cpu_and_is_listed(gpu, monkeypatch):
    graph = with_host_operators()
    runner = check(graph, gpu, monkeypatch, "board")
    assert runner.settings.device == gpu
    assert runner.settings.fallbacks == tuple(
        f"{name} (Sorted) runs on the CPU: it has no shader" for name in ("left", "right")
    )


def test_host_operators_run_beside_cpu_kernels():
    graph = with_host_operators()
    with compile_graph(graph, "cpu") as runner:
        assert_right(runner, graph)
        assert len(runner.profile(signed_inputs(graph)).steps_ms) == len(runner.steps)
        assert runner.settings.device == "cpu" and len(runner.settings.fallbacks) == 2


def test_a_tensor_too_large_to_bind_is_computed_on_the_cpu(gpu, monkeypatch):
    g = Drawing()
    large = g.add(ops.Upsample((8, 8)), g.relu(g.input("x", (8, 4, 4))))
    g.relu(g.add(ops.Pool("mean", ops.Window((8, 8), (8, 8))), large))
    fallbacks = check(g.leaves(), gpu, monkeypatch, "board", "binding_bytes=8192").settings.fallbacks
    assert len(fallbacks) == 2 and all("8x32x32 tensor is over the 8,192 bytes" in text for text in fallbacks)


@pytest.mark.parametrize(
    ("device", "precision", "error", "message"),
    [
        ("vulkan:99", "fp32", DeviceError, "there is no vulkan:99"),
        ("vulkan:-1", "fp32", UsageError, "unknown device"),
        ("vulkan:", "fp32", UsageError, "unknown device"),
        ("vulkan:0", "bf16", UnsupportedError, "fp16 or int8, not bf16"),
    ],
)
def test_what_cannot_be_had_is_an_error(gpu, device, precision, error, message):
    with pytest.raises(error, match=message):
        compile_graph(small(), device, precision=precision)


def test_plain_vulkan_never_means_software(gpu):
    vulkan_tools.require_tools("a machine whose only device is software")
    with pytest.raises(DeviceError, match="no hardware GPU"):
        compile_graph(small(), "vulkan")
    with compile_graph(small(), gpu) as runner:
        assert "(software)" in runner.settings.description


def test_the_pipeline_cache_persists_and_survives_damage(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("NETLAP_CACHE_DIR", str(tmp_path))
    graph = small()

    def cache_state():
        with compile_graph(graph, gpu) as runner:
            assert_right(runner, graph)
            return runner.settings.details["pipeline_cache"]

    assert [cache_state(), cache_state()] == ["cold", "warm"]
    (entry,) = (cache.cache_folder() / "vulkan").iterdir()
    entry.write_bytes(entry.read_bytes()[:-3])
    assert [cache_state(), cache_state()] == ["cold", "warm"]


def test_runners_share_weights_and_close_in_any_order(gpu):
    from netlap_engine.backends.vulkan import memory

    graph, upload, copies = small(), memory.upload, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory, "upload", lambda *given: (copies.extend(given[2]), upload(*given)))
        for order in itertools.permutations(range(3)):
            runners = [compile_graph(graph, gpu) for _ in order]
            for index in order:
                assert_right(runners[index], graph)
                runners[index].close()
                runners[index].close()
    assert sum(block.key is not None for block in copies) == 2 * 6  # a weight and a bias, once for each trio
    with pytest.raises(UsageError, match="closed"):
        runners[0].run(signed_inputs(graph))


def test_runners_on_different_threads_do_not_disturb_each_other(gpu):
    graph, right = small(), []

    def work(seed):
        inputs = signed_inputs(graph, seed)
        ((name, expected),) = reference_outputs(graph, inputs).items()
        with compile_graph(graph, gpu) as runner:
            right.extend(np.allclose(runner.run(inputs)[name], expected, atol=1e-5) for _ in range(20))

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 60


@pytest.mark.parametrize("failing_allocation", range(6))
def test_running_out_of_memory_is_typed_and_leaks_nothing(gpu, driver, failing_allocation):
    """A leak would make the validation layer speak when the device is destroyed."""
    count = itertools.count()

    def allocate(*arguments):
        if next(count) >= failing_allocation:
            return driver.VK_ERROR_OUT_OF_DEVICE_MEMORY
        return driver.real.vkAllocateMemory(*arguments)

    driver.vkAllocateMemory = allocate
    with pytest.raises(DeviceMemoryError, match=r"cannot allocate .* out of memory"):
        compile_graph(small(), gpu)


def test_a_shader_that_the_driver_rejects_is_named_with_its_layer(gpu, driver):
    driver.vkCreateComputePipelines = lambda *_: driver.VK_ERROR_UNKNOWN
    with pytest.raises(DeviceError, match=r"cannot compile \w+ for .*VK_ERROR_UNKNOWN"):
        compile_graph(small(), gpu)


def test_a_lost_device_fails_its_runners_and_a_new_one_starts_afresh(gpu, driver):
    graph = small()
    with compile_graph(graph, gpu) as first, compile_graph(graph, gpu) as second:
        driver.vkQueueSubmit = lambda *_: driver.VK_ERROR_DEVICE_LOST
        with pytest.raises(DeviceLostError, match="submit_mflop"):
            first.run(signed_inputs(graph))
        del driver.vkQueueSubmit
        with pytest.raises(DeviceLostError):
            second.run(signed_inputs(graph))
        with compile_graph(graph, gpu) as third:
            assert_right(third, graph)


def test_a_gpu_that_never_finishes_times_out_and_still_closes(gpu, driver, monkeypatch):
    graph = small()
    runner = open_in_mode(graph, gpu, monkeypatch, "board", "timeout_ms=1500")
    driver.vkQueueSubmit = lambda *_: driver.VK_SUCCESS  # and so the fence is never signalled
    driver.vkWaitForFences = lambda *_: driver.VK_TIMEOUT
    with pytest.raises(DeviceLostError, match=r"did not finish within 1\.5 s"):
        runner.run(signed_inputs(graph))
    runner.close()


def test_a_run_can_follow_an_interrupted_one(gpu, driver):
    def interrupt(*_):
        raise KeyboardInterrupt

    graph = small()
    with compile_graph(graph, gpu) as runner:
        driver.vkWaitForFences = driver.vkGetFenceStatus = interrupt
        with pytest.raises(KeyboardInterrupt):
            runner.run(signed_inputs(graph, seed=1))
        del driver.vkWaitForFences, driver.vkGetFenceStatus
        assert_right(runner, graph)


def test_exiting_with_runners_open_is_clean_even_after_a_fork(gpu):
    script = f"""
import os, sys
from netlap_engine import UsageError
from netlap_engine.backends import build_program
from netlap_engine.backends.base import BuildOptions
from netlap_engine.backends.vulkan.probe import _small_network
from netlap_engine.runner import Runner
graph = _small_network()
runners = [Runner(graph, build_program(graph, BuildOptions({gpu!r}))) for _ in range(2)]
runners.append(runners)
if not os.fork():
    try:
        runners[0].run(runners[0].synthetic_inputs())
    except UsageError as error:
        print(error, flush=True)
    runners[0].close()
    os._exit(0)
print("child", os.wait()[1], runners[1].run(runners[1].synthetic_inputs()).popitem()[1].shape)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert "does not survive a fork" in done.stdout and "child 0 (24, 8, 8)" in done.stdout
    assert not vulkan_tools.validation_messages(done.stdout + done.stderr)
