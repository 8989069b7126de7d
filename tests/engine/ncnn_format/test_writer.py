"""What we write, run by stock ncnn."""

from collections import Counter

import numpy as np
import pytest

import netlap_engine
from netlap import zoo
from netlap_engine import UnsupportedError, UsageError, ops, synthetic
from netlap_engine.formats import lowering, save_model
from netlap_engine.formats.ncnn.param import parse
from netlap_engine.formats.ncnn.type_indices import BUILT_IN
from netlap_engine.ops.activation import FUNCTIONS
from netlap_engine.ops.detection import Detection
from netlap_engine.weights import Stored, Unset
from tests.engine.graphs import Sketch, assert_close, reference_outputs, signed_inputs
from tests.engine.ncnn_format.oracle import assert_same_boxes, load_quietly, run_stock, slow_unless
from tests.engine.ncnn_format.test_models import BENCHNCNN, decisive_tensors


def layer_types(param):
    return Counter(entry.type for entry in parse(param.read_bytes(), param.name))


def check(graph, folder, inputs=None, precision="fp32", tolerance=1e-4):
    """Save the graph, and compare ncnn's outputs with the reference's. Returns the layers' types."""
    param, weights = folder / "net.param", folder / "net.bin"
    save_model(graph, param, precision)
    inputs = inputs or signed_inputs(graph)
    batched = graph.metadata.get("format") == "onnx"
    got = run_stock(param, weights, {name: x[0] if batched else x for name, x in inputs.items()})
    assert got.keys() == set(graph.outputs)
    for name, expected in reference_outputs(graph, inputs).items():
        if any(node.name == name and isinstance(node.op, Detection) for node in graph.nodes):
            assert_same_boxes(expected, got[name], share=0.98)
        else:
            assert_close(got[name].squeeze(), expected.squeeze(), tolerance, name)
    weights.unlink()
    assert layer_types(param).keys() <= set(BUILT_IN)
    return layer_types(param)


def picture(graph):
    return {name: synthetic.make_input(graph.shape(name)) for name in graph.inputs}


@pytest.mark.parametrize("name", slow_unless(zoo.groups()["darknet"], "cifar", "resnet18", "yolov2-tiny"))
def test_the_darknet_zoo_gives_the_same_outputs_in_ncnn(tmp_path, name):
    network = netlap_engine.load(zoo.path(name))
    graph = network.graph(outputs=decisive_tensors(network.graph()))
    types = check(graph, tmp_path, picture(graph))
    assert not types["BatchNorm"]


@pytest.mark.parametrize(
    "name", slow_unless(["yolov4-tiny", "yolov4", "yolov7-tiny", "enet-coco"], "enet-coco")
)
def test_alexeyabs_networks_give_the_same_outputs_in_ncnn(shared, tmp_path, name):
    graph = load_quietly(shared / f"models/darknet/{name}.cfg").graph(input_shapes={"data": (3, 96, 128)})
    check(graph, tmp_path, picture(graph))


@pytest.mark.parametrize("name", slow_unless(BENCHNCNN, "shufflenet_v2", "mobilenet_v3", "googlenet"))
def test_benchncnns_networks_are_written_with_no_more_work_than_they_had(shared, tmp_path, name):
    original = shared / f"models/ncnn/{name}.param"
    network = load_quietly(original)
    size = {"vision_transformer": 384, "FastestDet": 352}.get(name)
    graph = network.graph(input_shapes=size and {network.inputs[0]: (3, size, size)})
    ours, theirs = check(graph, tmp_path, picture(graph)), layer_types(original)
    if not theirs["MultiHeadAttention"] and not theirs["DeconvolutionDepthWise"]:
        assert ours.total() - ours["Split"] <= theirs.total() - theirs["Split"], ours - theirs


def test_batch_norm_is_folded_and_activations_are_fused(tmp_path):
    netlap_engine.load(zoo.path("darknet")).save(tmp_path / "net.param")
    expected = {"Input": 1, "Convolution": 7, "Pooling": 7, "InnerProduct": 1, "Softmax": 1}
    assert layer_types(tmp_path / "net.param") == expected


def test_fp16_weights_halve_the_file_and_stay_close(tmp_path):
    graph = netlap_engine.load(zoo.path("cifar")).graph()
    for precision in ("fp32", "fp16"):
        save_model(graph, tmp_path / f"{precision}.param", precision)
    assert 0.5 < (tmp_path / "fp16.bin").stat().st_size / (tmp_path / "fp32.bin").stat().st_size < 0.51
    check(graph, tmp_path, picture(graph), "fp16", 5e-3)


def test_an_odd_number_of_fp16_weights_is_padded(tmp_path):
    net = Sketch()
    check(net.done(net.conv(net.conv(net.input("x", (3, 4, 4)), 3, 3), 5)), tmp_path, None, "fp16", 5e-3)


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_every_activation(tmp_path, kind):
    net = Sketch()
    graph = net.done(net.add(ops.Activation(kind, 0.25, 1.5), net.input("x", (2, 5, 8))))
    x = 3 * signed_inputs(graph)["x"]
    within = {"asin": x / 16, "acos": x / 16, "atanh": x / 16, "acosh": 1 + np.abs(x), "tan": x / 3}
    check(
        graph,
        tmp_path,
        {"x": np.abs(x) if kind in ("log", "log1p", "sqrt", "power") else within.get(kind, x)},
    )


FIVE = (1, 2, 3, 4, 5, 3)
OPERATORS = [
    (ops.Activation("power", 3.0), (1, 4, 5)),
    (ops.Transpose((0, 5, 3, 1, 4, 2)), FIVE),
    (ops.Transpose((1, 0, 2)), (1, 4, 5)),
    (ops.Transpose((0, 2, 3, 1)), (1, 4, 5, 6)),
    (ops.Slice((range(1), range(1, 8, 3), range(0, 5, 2), range(4, 0, -2))), (1, 8, 5, 6)),
    (ops.Slice((range(1), range(2), range(1, 2), range(0, 4, 2), range(5), range(1, 3))), FIVE),
    (ops.Slice((range(1), range(1, 9, 2))), (1, 9)),
    (ops.Pad(((0, 0), (1, 0), (0, 0), (0, 2), (0, 0), (1, 1)), 0.5), FIVE),
    (ops.Pad(((0, 0), (1, 2))), (1, 9)),
    (ops.Concat(0), (1, 4, 5), (1, 4, 5)),
    (ops.Concat(3), FIVE, FIVE),
    (ops.Softmax(2), FIVE),
    (ops.Reduce("sum", (1, 3)), FIVE),
    (ops.Reduce("max", (2, 3)), (1, 4, 5, 6)),
    (ops.Binary("sub"), FIVE, (1, 3, 4, 1, 1)),
    (ops.Binary("mul"), (1, 5, 5, 5), (1, 5)),
    (ops.Binary("div"), (1, 5, 1, 1), (1, 1, 5, 1)),
    (ops.MatMul(), (1, 2, 3, 4, 5), (1, 2, 3, 5, 6)),
    (ops.MatMul(), (1, 2, 1, 4, 5), (1, 1, 3, 5, 6)),
    (ops.MatMul(), (1, 4, 5), (1, 3, 5, 6)),
    (ops.Pool("mean", ops.Window((3, 3), (2, 2), (1, 1, 2, 2))), (1, 2, 6, 7)),
    (ops.Pool("mean", ops.Window((3, 3), (2, 2), (1, 1, 1, 1)), count_padding=True), (1, 2, 6, 7)),
    (ops.Resize((8, 10), "round_down", (0.5, 0.5), (-0.25, -0.25)), (1, 2, 4, 5)),
    (ops.YoloHead(2, ((1, 2), (3, 4)), scale_xy=2.0, new_coords=True), (1, 14, 3, 4)),
]


@pytest.mark.parametrize("case", OPERATORS, ids=lambda case: case[0].type)
def test_operators_on_tensors_with_a_batch_and_any_rank(tmp_path, case):
    op, *shapes = case
    net = Sketch()
    flat = [net.input(f"x{index}", (1, int(np.prod(shape)))) for index, shape in enumerate(shapes)]
    result = net.add(op, *(lowering.reshape(net, x, shape) for x, shape in zip(flat, shapes, strict=True)))
    result = lowering.reshape(net, result, (1, int(np.prod(net.shape(result)))))
    check(net.finish([result], {"format": "onnx"}), tmp_path)


def test_constants_after_a_convolution_fold_into_it(tmp_path):
    net = Sketch()
    x = net.conv(net.input("x", (3, 5, 5)), 4, 3, bias=False)
    for kind in ("mul", "add"):
        x = net.add(ops.Binary(kind), net.add(ops.Constant((4, 1, 1)), weights={"value": Unset((4,))}), x)
    graph = net.done(net.add(ops.Activation("relu"), x))
    assert check(graph, tmp_path) == {"Input": 1, "Convolution": 1}


def test_an_affine_along_an_inner_axis(tmp_path):
    net = Sketch()
    weights = {"scale": Unset((5,)), "bias": Unset((5,))}
    check(net.done(net.add(ops.Affine(1), net.input("x", (5, 5, 5)), weights=weights)), tmp_path)


def test_outputs_that_are_inputs_copies_or_read_again_keep_their_names(tmp_path):
    net = Sketch()
    first = net.conv(net.input("x", (3, 5, 5)), 4)
    copies = [
        net.add(ops.Identity(), source, name=f"copy_of_{index}") for index, source in enumerate(("x", first))
    ]
    check(net.done(first, *copies, net.conv(first, 2)), tmp_path)


def test_a_split_keeps_clear_of_the_models_own_names(tmp_path):
    net = Sketch()
    shared = x = net.add(ops.Activation("tanh"), net.input("x", (4,)), name="a")
    for name in ("a_source", "a_split", "a_split_0"):
        x = net.add(ops.Binary("add"), x, shared, name=name)
    check(net.done(shared, x), tmp_path)


def test_the_empty_bin_of_a_network_without_weights_loads_again(tmp_path):
    net = Sketch()
    graph = net.done(net.add(ops.Activation("tanh"), net.input("x", (4,))))
    save_model(graph, tmp_path / "net.param", "fp32")
    assert netlap_engine.load(tmp_path / "net.param", tmp_path / "net.bin").metadata["weights"] == "file"


def test_awkward_names_become_single_distinct_words(tmp_path):
    net = Sketch()
    x = net.input("my input", (4,))
    for name in ("a b", "a_b", "a\tb", "0=1", "#", "层" * 200, "层" * 201):
        x = net.add(ops.Activation("tanh"), x, name=name)
    graph = net.done(x)
    save_model(graph, tmp_path / "net.param", "fp32")
    inputs = signed_inputs(graph)
    (got,) = run_stock(
        tmp_path / "net.param", tmp_path / "net.bin", {"my_input": inputs["my input"]}
    ).values()
    assert_close(got, reference_outputs(graph, inputs)[x])
    assert len(netlap_engine.load(tmp_path / "net.param").graph().layers) == 7


def test_a_weight_too_large_for_fp16_is_refused_and_leaves_no_file(tmp_path):
    net = Sketch()
    x = net.add(ops.Dense((1,)), net.input("x", (1,)), weights={"weight": Stored(np.full((1, 1), 1e5))})
    with pytest.raises(UnsupportedError, match="too large for fp16"):
        save_model(net.done(x), tmp_path / "net.param", "fp16")
    assert not list(tmp_path.iterdir())


def test_a_custom_layer_is_refused_by_name(shared, tmp_path):
    with pytest.raises(UnsupportedError, match="no standard ncnn layer does DarknetYoloDetection"):
        netlap_engine.load(shared / "models/darknet2ncnn/yolov3-tiny.param").save(tmp_path / "net.param")


def test_existing_weights_are_not_overwritten(tmp_path):
    (tmp_path / "net.bin").write_text("mine")
    with pytest.raises(UsageError, match="already exists"):
        netlap_engine.load(zoo.path("cifar")).save(tmp_path / "net.param")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
