"""Boxes decoded and suppressed in generated code, against NumPy."""

import numpy as np
import pytest

from netlap_engine.backends.cpu.suppression import _CompiledSurvivors
from netlap_engine.ops.detection import DarknetYoloDetection, RegionDetection, YoloDetection
from netlap_engine.ops.suppression import survivors
from tests.engine.graphs import Sketch, assert_close, compile_graph, reference_outputs

ANCHORS = ((10, 14), (23, 27), (37, 58), (81, 82))


@pytest.mark.parametrize("count", [0, 1, 9, 700])
@pytest.mark.parametrize("overlap", [-1, 0.1, 0.45, 1])
def test_the_same_boxes_survive(count, overlap):
    random = np.random.default_rng(count)
    starts = random.random((2, count), np.float32)
    corners = np.concatenate([starts, starts + random.uniform(-0.02, 0.4, (2, count)).astype(np.float32)])
    corners[2, 5::50], corners[0, 7::50] = np.inf, np.nan
    groups = np.sort(random.integers(0, 3, count)).astype(np.float32)
    expected = survivors(corners, groups, overlap, None)
    assert np.array_equal(_CompiledSurvivors()(corners, groups, overlap, None), expected)
    assert count < 700 or overlap == 1 or 0 < expected.sum() < count


@pytest.mark.parametrize(
    "layer",
    [
        YoloDetection(7, 0.2, 0.45, ANCHORS, (32, 16)),
        RegionDetection(7, 0.2, 0.45, ((1, 2), (3, 2))),
        DarknetYoloDetection(7, 0.2, 0.45, ANCHORS, (96, 128), False),
        DarknetYoloDetection(7, 0.2, 0.45, ANCHORS, (96, 128), True),
    ],
)
def test_heads_are_decoded_in_kernels(layer):
    graph, random = Sketch(), np.random.default_rng(0)
    graph = graph.done(graph.add(layer, graph.input("a", (24, 3, 4)), graph.input("b", (24, 6, 8))))
    inputs = {name: random.normal(0, 1.5, graph.shape(name)).astype(np.float32) for name in "ab"}
    inputs["a"][4:12, 0, 0] = 5  # the first of equal classes wins
    (expected,) = reference_outputs(graph, inputs).values()
    with compile_graph(graph) as runner:
        (found,) = runner.run(inputs).values()
        assert any("reduce_max" in step.kernel for step in runner.steps)
    assert len(expected) > 5
    assert_close(found, expected, 1e-5, "boxes")
