"""Whole networks, against what Darknet computed and against the reference."""

import numpy as np
import pytest

import netlap_engine
from netlap import zoo
from netlap_engine.ops.detection import Detection, YoloDetection
from tests import vulkan_tools
from tests.engine import darknet_oracle as oracle
from tests.engine.graphs import Sketch, assert_close, compile_graph, reference_outputs
from tests.vulkan.checks import MODES

NETWORKS = [
    pytest.param(name, mode, marks=() if (name, mode) == ("cifar", "matrices") else pytest.mark.slow)
    for name in (*oracle.QUICK, *oracle.SLOW)
    for mode in MODES
]


def before_softmax(graph):
    """In fp16 a softmax magnifies the error of its input, which is therefore what is checked."""
    before = {node.name: node.inputs[0] for node in graph.nodes if node.op.type == "Softmax"}
    return [before.get(name, name) for name in graph.outputs]


@pytest.mark.parametrize(("name", "mode"), NETWORKS)
def test_public_networks_match(gpu, monkeypatch, shared, tmp_path, name, mode):
    precision, limits = MODES[mode]
    monkeypatch.setenv("NETLAP_VULKAN_LIMITS", limits)
    net, x, expected = oracle.public_network(shared, name, tmp_path)
    graph = net.graph()
    outputs = before_softmax(graph) if precision == "fp16" else graph.outputs
    with net.compile(gpu, precision=precision, outputs=outputs) as runner:
        assert not runner.settings.fallbacks
        oracle.assert_layers_match(runner.run(x), expected, oracle.TOLERANCE[precision])


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_every_layer_of_a_trained_detector(gpu, monkeypatch, shared, mode):
    precision, limits = MODES[mode]
    monkeypatch.setenv("NETLAP_VULKAN_LIMITS", limits)
    folder = shared / "models/trained/yolo-fastest-1.1"
    net = netlap_engine.load(folder / "yolo-fastest-1.1.cfg", folder / "yolo-fastest-1.1.weights")
    expected = dict(np.load(folder / "expected_darknet.npz"))
    with net.compile(gpu, precision=precision, outputs=oracle.layer_names(expected)) as runner:
        outputs = runner.run(np.load(folder / "input_rgb_u8.npy") / np.float32(255))
    oracle.assert_layers_match(outputs, expected, oracle.TOLERANCE[precision])


@pytest.mark.parametrize("every", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_darknets_layer_rules_under_a_boards_limits(gpu, monkeypatch, shared, tmp_path, every):
    monkeypatch.setenv("NETLAP_VULKAN_LIMITS", vulkan_tools.BOARD)
    cases = list(oracle.micro_cases(shared, tmp_path))
    assert len(cases) >= 57
    for name, net, x, expected in cases[::every]:
        with net.compile(gpu) as runner:
            assert not runner.settings.fallbacks
            (got,) = runner.run(x).values()
        assert_close(got, expected, label=name)


@pytest.mark.slow
@pytest.mark.parametrize("name", zoo.groups()["ncnn"])
def test_the_ncnn_group_matches_the_reference(gpu, name):
    net = netlap_engine.load(zoo.path(name))
    graph = net.graph()
    hosted = [node for node in graph.nodes if isinstance(node.op, Detection)]
    outputs = [name for node in hosted for name in node.inputs] or before_softmax(graph)
    with net.compile("reference", outputs=outputs) as runner:
        inputs = runner.synthetic_inputs()
        expected = runner.run(inputs)
    for precision, tolerance in oracle.TOLERANCE.items():
        with net.compile(gpu, precision=precision, outputs=outputs) as runner:
            assert not runner.settings.fallbacks
            for tensor, got in runner.run(inputs).items():
                assert_close(got, expected[tensor], tolerance, f"{tensor} in {precision}")


def test_boxes_are_decoded_on_the_gpu_and_only_suppressed_on_the_host(gpu):
    graph = Sketch()
    layer = YoloDetection(7, 0.2, 0.45, ((10, 14), (37, 58)), (16,))
    graph = graph.done(graph.add(layer, graph.input("x", (24, 6, 8))))
    inputs = {"x": np.random.default_rng(0).normal(0, 1.5, (24, 6, 8)).astype(np.float32)}
    with compile_graph(graph, gpu) as runner:
        (found,), (fallback,) = runner.run(inputs).values(), runner.settings.fallbacks
    assert "YoloDetection" in fallback
    assert_close(found, *reference_outputs(graph, inputs).values(), 1e-4, "boxes")
