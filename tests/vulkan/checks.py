"""Comparison of a graph on the GPU with the reference."""

import numpy as np
import pytest

from netlap_engine import ops, synthetic
from netlap_engine.backends.vulkan.plan.layout import Region
from netlap_engine.weights import Unset
from tests import vulkan_tools
from tests.engine.graphs import Sketch, assert_close, compile_graph, reference_outputs, signed_inputs
from tests.prerequisites import missing

TOLERANCE = {"fp32": 1e-5, "fp16": 5e-3}  # tighter than for whole networks: these graphs are shallow

# Precision, and limits. "portable" is fp16 storage on a device that has no fp16 of its own.
MODES = {
    "board": ("fp32", vulkan_tools.BOARD),
    "portable": ("fp16", vulkan_tools.BOARD),
    "matrices": ("fp16", ""),
}
each_mode = pytest.mark.parametrize("mode", MODES)
_SLOW_PORTABLE = pytest.param("portable", marks=pytest.mark.slow)  # where other tests cover its fp16 build
each_path = pytest.mark.parametrize("mode", ["board", _SLOW_PORTABLE, "matrices"])
each_precision_when_slow = pytest.mark.parametrize("mode", ["board", _SLOW_PORTABLE])
each_precision = pytest.mark.parametrize("mode", ["board", "portable"])


class Drawing(Sketch):
    def weighted(self, op, x, **shapes):
        return self.add(op, x, weights={role: Unset(shape) for role, shape in shapes.items()})

    def linear(self, x, outputs):
        return self.weighted(ops.Linear(outputs), x, weight=(outputs, self.shape(x)[-1]), bias=(outputs,))

    def constant(self, shape):
        return self.add(ops.Constant(shape), weights={"value": Unset((int(np.prod(shape)),))})

    def relu(self, x):
        return self.add(ops.Activation("relu"), x)

    def leaves(self):
        """The graph whose outputs are all that nothing reads."""
        graph = self.finish([])
        read = graph.readers()
        return synthetic.fill(self.finish([node.name for node in graph.nodes if node.name not in read]))


def open_in_mode(graph, gpu, monkeypatch, mode, limits=""):
    precision, base = MODES[mode]
    monkeypatch.setenv("NETLAP_VULKAN_LIMITS", f"{base},{limits}")
    runner = compile_graph(graph, gpu, precision=precision)
    if mode == "matrices" and runner.settings.details["convolution"] != "matrices":
        runner.close()
        missing("this Vulkan device has no cooperative matrices; scripts/install-vulkan provides one")
    return runner


def check(graph, gpu, monkeypatch, mode, limits="", inputs=None):
    """Returns the closed runner, for its steps and settings.

    A first run on NaN poisons the arena, so that a value or padding that is not written shows.
    """
    inputs = inputs or signed_inputs(graph)
    expected = reference_outputs(graph, inputs)
    with open_in_mode(graph, gpu, monkeypatch, mode, limits) as runner:
        runner.run(
            {
                name: np.full_like(array, np.nan if array.dtype.kind == "f" else 0)
                for name, array in inputs.items()
            }
        )
        got = runner.run(inputs)
    assert list(got) == list(expected)
    kinds = {node.name: node.op for node in graph.nodes}
    for name in expected:
        assert_close(got[name], expected[name], TOLERANCE[MODES[mode][0]], f"{name} {kinds.get(name)}")
    return runner


def assert_right(runner, graph, precision="fp32"):
    inputs = signed_inputs(graph)
    got = runner.run(inputs)
    for name, expected in reference_outputs(graph, inputs).items():
        assert_close(got[name], expected, TOLERANCE[precision], name)


def kernels(runner):
    return [step.kernel for step in runner.steps]


def arena_blocks(dispatch):
    return {binding.block for binding in dispatch.bindings if binding.block.region is Region.ARENA}
