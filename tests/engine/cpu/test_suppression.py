"""Boxes decoded and suppressed in generated code, against NumPy."""

import numpy as np
import pytest

from netlap_engine import UnsupportedError, bundle, ops
from netlap_engine.ops.detection import (
    DarknetV1Detection,
    DarknetYoloDetection,
    RegionDetection,
    SsdDetection,
    YoloDetection,
)
from netlap_engine.ops.keep import Keep
from netlap_engine.ops.post_process import PostProcess
from tests.engine.cpu.guarded import run_on_cpu
from tests.engine.cpu.test_kernels import ISAS
from tests.engine.graphs import Sketch, assert_close, compile_graph, reference_outputs
from tests.standalone.cores import CORES

ANCHORS = ((10, 14), (23, 27), (37, 58), (81, 82))
HEADS = [(24, 3, 4), (24, 6, 8)]
SCALES = (10.0, 8.0, 5.0, 4.0)


def graph_of(layer, shapes):
    graph = Sketch()
    return graph.done(graph.add(layer, *(graph.input(f"x{i}", shape) for i, shape in enumerate(shapes))))


def found_alike(layer, *arrays):
    """The rows. The runner has seen other inputs before."""
    graph = graph_of(layer, [each.shape for each in arrays])
    inputs = {name: array.astype(np.float32) for name, array in zip(graph.inputs, arrays, strict=True)}
    (expected,) = reference_outputs(graph, inputs).values()
    with compile_graph(graph) as runner:
        runner.run({name: np.flip(array).copy() for name, array in inputs.items()})
        (found,) = runner.run(inputs).values()
        assert not runner.settings.fallbacks
    np.testing.assert_allclose(found, expected, 1e-5, 1e-6)
    return found


@pytest.mark.parametrize("count", [1, 9, 700])
@pytest.mark.parametrize(
    ("overlap", "options"),
    [
        (-1, {"in_classes": False}),
        (0.1, {"in_classes": True, "takes_equal": True}),
        (0.45, {"in_classes": True, "tried_in_class": 40}),
        (0.45, {"in_classes": True, "kept_in_class": 7, "padded": True}),
        (1, {"in_classes": True}),
    ],
    ids=str,
)
def test_the_same_boxes_are_kept_in_the_same_order(count, overlap, options):
    random = np.random.default_rng(count)
    starts = random.random((2, count))
    corners = np.concatenate([starts, starts + random.uniform(-0.02, 0.4, (2, count))])
    corners[2, 5::50], corners[0, 7::50] = np.inf, np.nan
    scores = random.integers(-8, 9, (count, 3 if options["in_classes"] else 1)) / 8  # with many ties
    scores[0], scores[3::40] = 0, np.nan
    rule = Keep(SsdDetection(3, -0.25, overlap, 1, 1), 500, **options)
    rows = found_alike(rule, corners, scores)
    assert len(rows) > count // 100
    graph, inputs = graph_of(rule, [corners.shape, scores.shape]), {"x0": corners, "x1": scores}
    for isa in ISAS:  # between guards
        outputs, _ = run_on_cpu(graph, {name: x.astype(np.float32) for name, x in inputs.items()}, isa)
        np.testing.assert_array_equal(*outputs.values(), rows)


@pytest.mark.parametrize(
    "layer",
    [
        YoloDetection(7, 0.2, 0.45, ANCHORS, (32, 16)),
        RegionDetection(7, 0.2, 0.45, ((1, 2), (3, 2))),
        DarknetYoloDetection(7, 0.2, 0.45, ANCHORS, (96, 128), False),
        DarknetYoloDetection(7, 0.2, 0.45, ANCHORS, (96, 128), True),
    ],
)
def test_yolos_heads(layer):
    heads = [np.random.default_rng(0).normal(0, 1.5, shape) for shape in HEADS]
    heads[0][4:12, 0, 0] = 5  # the first of equal classes wins
    assert len(found_alike(layer, *heads)) > 5
    assert found_alike(layer, *(head - 20 for head in heads)).shape == (0, 6)


@pytest.mark.parametrize("flags", [(True, False), (False, True)])
def test_yolo_v1(flags):
    values = np.random.default_rng(0).random(4 * 4 * (3 + 2 * 5))
    assert len(found_alike(DarknetV1Detection(3, 0.2, 0.4, 4, 2, *flags), values)) > 5


@pytest.mark.parametrize(
    ("classes", "limits", "rows"), [(4, (300, 25), 25), (4, (1, 100), 3), (1, (9, 9), 0)]
)
def test_ssd(classes, limits, rows):
    random = np.random.default_rng(0)
    starts = random.random((90, 2))
    priors = np.stack([np.hstack([starts, starts + 0.3]).ravel(), np.tile([0.1, 0.1, 0.2, 0.2], 90)])
    operands = random.normal(0, 1, 360), random.random((90, classes)), priors
    assert len(found_alike(SsdDetection(classes, 0.3, 0.45, *limits), *operands)) == rows


@pytest.mark.parametrize("threshold", [0.0, 0.99, 2.0])
@pytest.mark.parametrize("counts", [(10, 1, None), (200, 5, None), (10, 2, 3)], ids=str)
def test_tflites_post_processing(threshold, counts):
    random = np.random.default_rng(0)
    operands = random.normal(0, 1, (1, 90, 6)), random.random((1, 90, 4)), random.uniform(0.2, 0.6, (90, 4))
    rows = found_alike(PostProcess(3, threshold, 0.5, SCALES, *counts), *operands)
    assert (rows[-1, 0] > 0) == (threshold < 1)


def test_boxes_that_another_layer_reads_are_a_fallback():
    graph = Sketch()
    boxes = graph.add(RegionDetection(7, 0, 1, ((1, 2), (3, 2))), graph.input("a", HEADS[0]))
    graph = graph.done(graph.add(ops.Activation("relu"), boxes))
    inputs = {"a": np.random.default_rng(0).normal(0, 1.5, HEADS[0]).astype(np.float32)}
    with compile_graph(graph) as runner:
        (found,), (fallback,) = runner.run(inputs).values(), runner.settings.fallbacks
    assert "RegionDetection" in fallback
    assert_close(found, *reference_outputs(graph, inputs).values(), 1e-5, "boxes")


def test_a_bundle_refuses_rows_that_vary(tmp_path):
    graph = graph_of(YoloDetection(7, 0.2, 0.45, ANCHORS, (32, 16)), HEADS)
    with pytest.raises(UnsupportedError, match="a varying number of rows"):
        bundle.write_model(graph, "fp32", CORES["cortex-a53"].target, tmp_path / "model.netlap")
