"""How inputs and outputs cross, and how much work a submit gets."""

import gc
import itertools
import os
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import netlap_engine
from netlap_engine import ops
from tests.engine.graphs import assert_close, compile_graph, reference_outputs, signed_inputs
from tests.vulkan.checks import Drawing, assert_right, check


def doubling(side):
    g = Drawing()
    g.add(ops.Activation("affine", 2), g.input("x", (4, side, side)))
    return g.leaves()


def filled(runner, value):
    (output,) = runner.run(np.full(runner.input_shapes["x"], value, np.float32)).values()
    return output


def test_large_outputs_are_the_callers_own_however_many_it_keeps(gpu):
    with compile_graph(doubling(160), gpu) as runner:
        assert runner.settings.details["outputs"] == "direct"
        corners = [filled(runner, value)[1:, 3].T for value in range(4)]
        place = corners[0].base.ctypes.data
        assert [set(each.ravel()) for each in corners] == [{0}, {2}, {4}, {6}]
        del corners[0]
        last = filled(runner, 5)
        assert last.ctypes.data == place and last.flags.writeable
    gc.collect()
    assert (last == 10).all() and (corners[0] == 2).all()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_fork_outputs_are_copied(gpu):
    with compile_graph(doubling(160), gpu) as runner:
        before = filled(runner, 1)
        if not (child := os.fork()):
            os._exit(int(not (before == 2).all()))
        assert os.waitpid(child, 0)[1] == 0
        after = filled(runner, 3)
        assert after.flags.owndata and (after == 6).all()


@pytest.mark.parametrize("device", ["gpu", "cpu"])
def test_a_caller_fills_and_reads_the_runners_buffers_which_outlive_it(gpu, device):
    graph = doubling(9)
    with compile_graph(graph, gpu if device == "gpu" else device) as runner:
        inputs, outputs = runner.buffers()
        (output,) = outputs.values()
        assert output.flags.owndata == (device == "cpu")
        for seed in (1, 2):
            given = signed_inputs(graph, seed)
            inputs["x"][...] = given["x"]
            runner.run_in_place()
            assert_close(output, *reference_outputs(graph, given).values())
        row = output[2]
    del runner, inputs, outputs, output
    gc.collect()
    assert_close(row, 2 * given["x"][2])


def test_an_output_whose_size_varies_is_never_stretched_over_its_buffer():
    text = '<ir_version: 8, opset_import: ["" : 17]> net (float[3] x) => (int64[1,n] y) { y = NonZero(x) }'
    with netlap_engine.load(onnx.parser.parse_model(text).SerializeToString()).compile() as runner:
        runner.buffers().inputs["x"][1] = 1
        with pytest.raises(netlap_engine.UsageError, match="'y', whose size varies"):
            runner.run_in_place()


def test_a_large_input_crosses_as_halves_unless_the_caller_fills_the_buffer(gpu, monkeypatch):
    monkeypatch.setenv("NETLAP_VULKAN_LIMITS", "half_inputs=1")
    g = Drawing()
    g.add(ops.Transpose((1, 0, 2)), g.input("x", (3, 111, 101)))
    graph = g.leaves()
    given = signed_inputs(graph)
    expected = given["x"].astype(np.float16).astype(np.float32).swapaxes(0, 1)
    with compile_graph(graph, gpu, precision="fp16") as runner:
        assert runner.settings.details["inputs"] == "halves"
        assert np.array_equal(*runner.run(given).values(), expected)
        inputs, outputs = runner.buffers()
        inputs["x"][...] = 2 * given["x"]
        runner.run_in_place()
        assert_close(*outputs.values(), 2 * expected, 1e-3)


def test_cached_memory_is_preferred_for_reading_even_if_it_is_not_coherent(gpu):
    from netlap_engine.backends.vulkan.memory import Use, suitable_types

    local, visible, coherent, cached = 1, 2, 4, 8
    mali = [local | visible | coherent, local | visible | cached]
    assert suitable_types(mali, 0b11, Use.HOST_READS.value) == [1, 0]
    assert suitable_types(mali, 0b11, Use.HOST_WRITES.value) == [0]
    assert suitable_types([*mali, visible | coherent | cached], 0b111, Use.HOST_READS.value)[0] == 2


def test_memory_that_is_not_coherent_is_flushed_and_invalidated(gpu, monkeypatch):
    from netlap_engine.backends.vulkan import memory

    called, call = [], memory.call
    monkeypatch.setattr(memory, "call", lambda name, *given: (called.append(name), call(name, *given))[1])
    g = Drawing()
    g.conv(g.input("x", (3, 5, 5)), 7, 3)
    for limits, wanted in (("", []), ("coherent=0", ["Flush", "Invalidate", "Invalidate"])):
        called.clear()
        check(g.leaves(), gpu, monkeypatch, "board", limits)
        assert [name[2:].removesuffix("MappedMemoryRanges") for name in called if "Ranges" in name][
            -3:
        ] == wanted


@pytest.mark.parametrize(("seconds", "fewest", "most"), [(0.001, 1, 1), (0.06, 3, 8), (0.24, 12, 50)])
def test_submits_are_sized_by_the_time_of_the_first(gpu, monkeypatch, seconds, fewest, most):
    from netlap_engine.backends.vulkan import device, pacing

    clock, opened = itertools.count(0, seconds), device.Device.__init__

    def with_a_small_first_submit(self, *given):
        opened(self, *given)
        self.limits = replace(self.limits, submit_mflop=8)

    monkeypatch.setattr(pacing, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    monkeypatch.setattr(device.Device, "__init__", with_a_small_first_submit)
    g = Drawing()
    g.conv(g.input("x", (64, 28, 28)), 64, window=ops.Window((2, 2)))
    graph = g.leaves()
    with compile_graph(graph, gpu, precision="fp16") as runner:
        assert fewest <= runner.settings.details["submits"] <= most
        assert_right(runner, graph, "fp16")
