import collections

import numpy as np
import onnx
import pytest

import netlap_engine
from netlap import zoo
from netlap_engine import UnsupportedError, UsageError, formats, ops
from netlap_engine.formats.onnx.writing import writer
from netlap_engine.passes.quantize import is_quantized
from netlap_engine.weights import Stored, Unset
from tests.engine.examples import each_example, graph_and_inputs
from tests.engine.graphs import Sketch, assert_close, reference_outputs, signed_inputs
from tests.engine.ncnn_format.oracle import slow_unless
from tests.onnx_files.oracle import assert_same_with_batch_axis, run_in_onnxruntime

Window = ops.Window
IMAGE = (6, 9, 11)
QUICK = ("cifar", "darknet", "resnet18", "yolov2-tiny", "yolov3-tiny")


def single(op, shapes, weights):
    sketch = Sketch()
    inputs = [sketch.input(f"x{index}", shape) for index, shape in enumerate(shapes)]
    return sketch.done(sketch.add(op, *inputs, weights={r: Unset(s) for r, s in weights.items()}, name="y"))


def operators_in(path):
    return collections.Counter(node.op_type for node in onnx.load(path).graph.node)


@each_example()
def test_each_operator_means_the_same_to_onnxruntime(example, tmp_path):
    graph, inputs = graph_and_inputs(example)
    if "projection" in graph.nodes[0].weights:
        pytest.skip("ONNX has no such LSTM")
    formats.save_model(graph, tmp_path / "a.onnx", "int8" if is_quantized(graph) else "fp32")
    onnx.checker.check_model(tmp_path / "a.onnx", full_check=True)
    got = run_in_onnxruntime(tmp_path / "a.onnx", inputs)
    assert_same_with_batch_axis(got, reference_outputs(graph, inputs))


@pytest.mark.parametrize("name", slow_unless(zoo.groups()["darknet"], *QUICK))
def test_a_converted_zoo_network_gives_the_same_outputs_in_onnxruntime(name, tmp_path):
    network = netlap_engine.load(zoo.path(name))
    graph = network.graph()
    logits = [node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.Softmax)]
    outputs = [*graph.outputs, *logits]
    path = tmp_path / "a.onnx"
    network.save(path, outputs=outputs)
    with network.compile("reference", outputs=outputs) as runner:
        inputs = runner.synthetic_inputs()
        assert_same_with_batch_axis(run_in_onnxruntime(path, inputs), runner.run(inputs))
    path.unlink()


def test_a_classifier_is_written_with_no_needless_nodes(tmp_path):
    netlap_engine.load(zoo.path("darknet/darknet")).save(tmp_path / "a.onnx")
    assert operators_in(tmp_path / "a.onnx") == {
        "Conv": 8,
        "LeakyRelu": 7,
        "MaxPool": 6,
        "GlobalAveragePool": 1,
        "Softmax": 1,
        "Reshape": 2,
    }
    pools = [node for node in onnx.load(tmp_path / "a.onnx").graph.node if node.op_type == "MaxPool"]
    assert all(onnx.helper.get_node_attr_value(pool, "pads") == [0, 0, 0, 0] for pool in pools)


def test_dense_layers_follow_each_other_without_reshapes(tmp_path):
    sketch = Sketch()
    x = sketch.add(ops.Activation("relu"), sketch.dense(sketch.input("x", IMAGE), 7))
    formats.save_model(sketch.done(sketch.dense(x, 3)), tmp_path / "a.onnx", "fp32")
    assert operators_in(tmp_path / "a.onnx") == {"Reshape": 2, "Gemm": 2, "Relu": 1}


def test_the_size_outputs_and_precision_can_be_chosen(tmp_path):
    network = netlap_engine.load(zoo.path("cifar"))
    choices = {"input_shapes": {"data": (3, 20, 36)}, "outputs": ["layer_5", "layer_1"]}
    network.save(tmp_path / "full.onnx", **choices)
    network.save(tmp_path / "half.onnx", precision="fp16", **choices)
    assert (tmp_path / "half.onnx").stat().st_size < 0.51 * (tmp_path / "full.onnx").stat().st_size
    with network.compile("reference", **choices) as runner:
        inputs = runner.synthetic_inputs()
        expected = runner.run(inputs)
    assert_same_with_batch_axis(run_in_onnxruntime(tmp_path / "full.onnx", inputs), expected)
    assert_same_with_batch_axis(run_in_onnxruntime(tmp_path / "half.onnx", inputs), expected, 3e-3)


def test_weights_past_the_size_limit_go_into_a_file_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_EMBEDDED_BYTES", 100)
    graph = single(ops.Dense((5, 1, 1)), [IMAGE], {"weight": (5, 594), "bias": (5,)})
    formats.save_model(graph, tmp_path / "a.onnx", "fp32")
    assert (tmp_path / "a.onnx").stat().st_size < 1000 < (tmp_path / "a.onnx.data").stat().st_size
    inputs = signed_inputs(graph)
    got = run_in_onnxruntime(tmp_path / "a.onnx", inputs)
    assert_close(got["y"][0], reference_outputs(graph, inputs)["y"])


def test_an_existing_file_is_kept(tmp_path):
    (tmp_path / "a.onnx").write_text("mine")
    with pytest.raises(UsageError, match="already exists"):
        netlap_engine.load(zoo.path("cifar")).save(tmp_path / "a.onnx")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.onnx", "mine")]


def test_a_weight_beyond_fp16_is_refused_and_leaves_no_file(tmp_path):
    sketch = Sketch()
    weights = {"weight": Stored(np.full((1, 2), 1e6, np.float32))}
    graph = sketch.done(sketch.add(ops.Dense((1,)), sketch.input("x", (2,)), weights=weights, name="fc"))
    with pytest.raises(UnsupportedError, match="fc has a weight too large for fp16"):
        formats.save_model(graph, tmp_path / "a.onnx", "fp16")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "precision", "message"),
    [("a.pb", "fp32", "must end in"), ("a.onnx", "int4", "int4"), ("no/a.onnx", "fp32", "no folder")],
)
def test_a_wrong_destination_or_precision_is_named(name, precision, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        netlap_engine.load(zoo.path("cifar")).save(tmp_path / name, precision=precision)
