"""The public ncnn models, whole, on every device."""

import numpy as np
import pytest

import netlap_engine
from netlap import zoo
from netlap_engine import synthetic
from netlap_engine.ops.detection import Detection
from tests.engine.graphs import assert_close, reference_outputs
from tests.engine.ncnn_format.oracle import (
    DEVICES,
    assert_same_boxes,
    assert_same_tensors,
    benchncnn_rows,
    input_shapes,
    load_quietly,
    run_stock,
    seeded_weights,
    slow_unless,
)

BENCHNCNN = """
    squeezenet mobilenet mobilenet_v2 mobilenet_v3 shufflenet shufflenet_v2 mnasnet proxylessnasnet
    efficientnet_b0 efficientnetv2_b0 regnety_400m blazeface googlenet resnet18 alexnet vgg16 resnet50
    squeezenet_ssd mobilenet_ssd mobilenet_yolo mobilenetv2_yolov3 yolov4-tiny nanodet_m yolo-fastest-1.1
    yolo-fastestv2 vision_transformer FastestDet
""".split()  # noqa: SIM905
DARKNET2NCNN = [*zoo.groups()["darknet"], "yolov3-tiny-opt"]
TRAINED = {
    "yolo-fastest-1.1": ("yolo-fastest-1.1", lambda rgb: rgb / 255),
    "FastestDet": ("FastestDet", lambda rgb: rgb[::-1] / 255),
    "ultraface-RFB-320": ("RFB-320", lambda rgb: (rgb - 127) / 128),
}


@pytest.fixture(scope="module")
def benchncnn(shared):
    return benchncnn_rows(shared)


def decisive_tensors(graph):
    """The outputs, and what their layers read: a softmax or a threshold can hide an error."""
    feeding = [name for node in graph.nodes if node.name in graph.outputs for name in node.inputs]
    blobs = {name for layer in graph.layers for name in layer.outputs}
    return list(dict.fromkeys([*graph.outputs, *(name for name in feeding if name in blobs)]))


def test_the_lists_name_every_public_file(shared, benchncnn):
    assert [name for name in benchncnn if not name.endswith("_int8")] == BENCHNCNN
    assert {file.stem for file in (shared / "models/darknet2ncnn").glob("*.param")} == set(DARKNET2NCNN)


@pytest.mark.parametrize("name", BENCHNCNN)
def test_the_outputs_have_ncnns_names_and_shapes(shared, benchncnn, name):
    graph = load_quietly(shared / f"models/ncnn/{name}.param").graph(
        input_shapes=input_shapes(benchncnn[name])
    )
    found = {node.name for node in graph.nodes if isinstance(node.op, Detection)}
    shapes = {
        out: "detections" if out in found else "x".join(map(str, graph.shape(out)[::-1]))
        for out in graph.outputs
    }
    assert " ".join(map("=".join, shapes.items())) == benchncnn[name]["outputs_whc"]


@pytest.mark.parametrize("device", DEVICES, indirect=True)
@pytest.mark.parametrize("name", slow_unless(BENCHNCNN, "shufflenet_v2", "squeezenet_ssd", "yolo-fastestv2"))
def test_benchncnns_networks_match_ncnn_with_seeded_weights(shared, benchncnn, tmp_path, name, device):
    param, shapes = shared / f"models/ncnn/{name}.param", input_shapes(benchncnn[name])
    weights = tmp_path / "seeded.bin"
    weights.write_bytes(seeded_weights(param, shapes))
    network = load_quietly(param, weights)
    graph = network.graph(input_shapes=shapes)
    names = decisive_tensors(graph)
    with network.compile(device, input_shapes=shapes, outputs=names) as runner:
        inputs = runner.synthetic_inputs()
        got = runner.run(inputs)
    assert_same_tensors(graph, got, run_stock(param, weights, inputs, names))
    weights.unlink()


@pytest.mark.parametrize("device", DEVICES, indirect=True)
@pytest.mark.parametrize("name", TRAINED)
def test_the_trained_models_match_their_expected_files(shared, name, device):
    folder, (stem, prepare) = shared / "models/trained" / name, TRAINED[name]
    network = netlap_engine.load(folder / f"{stem}.param", folder / f"{stem}.bin")
    x = prepare(np.load(folder / "input_rgb_u8.npy").astype(np.float32))
    expected, shapes = np.load(folder / "expected_ncnn.npz"), {network.inputs[0]: x.shape}
    every_blob = [str(blob) for blob in expected["blob"] if blob not in network.inputs]
    with network.compile(
        device, input_shapes=shapes, outputs=every_blob if device == "reference" else None
    ) as runner:
        got = runner.run(x)
    whole = {key.removeprefix("out_") for key in expected if key.startswith("out_")}
    assert whole >= set(network.graph(input_shapes=shapes).outputs)
    for blob in whole & got.keys():
        assert_close(got[blob], expected[f"out_{blob}"].reshape(got[blob].shape), label=blob)
    for blob, index, values, largest in zip(
        *(expected[key] for key in ("blob", "index", "value", "absmax")), strict=True
    ):
        if blob in got:
            assert np.abs(got[blob].ravel()[index] - values).max() <= 1e-4 * largest, blob


@pytest.mark.parametrize("name", DARKNET2NCNN)
def test_darknet2ncnns_files_have_their_cfgs_convolutions(shared, name):
    def convolutions(graph):
        return [
            (node.weights["weight"].size, graph.flops(node))
            for node in graph.nodes
            if "weight" in node.weights
        ]

    ours = netlap_engine.load(shared / f"models/darknet2ncnn/{name}.param").graph()
    assert convolutions(ours) == convolutions(netlap_engine.load(zoo.path(name.removesuffix("-opt"))).graph())


@pytest.mark.parametrize("device", DEVICES[1:], indirect=True)
@pytest.mark.parametrize("name", slow_unless(DARKNET2NCNN, "cifar"))
def test_darknet2ncnns_files_run_on_every_device(shared, name, device):
    network = netlap_engine.load(shared / f"models/darknet2ncnn/{name}.param")
    graph = network.graph(outputs=decisive_tensors(network.graph()))
    with network.compile(device, outputs=graph.outputs) as runner:
        inputs = runner.synthetic_inputs()
        assert_same_tensors(graph, runner.run(inputs), reference_outputs(graph, inputs))


def darknet_weights_as_ncnn(graph):
    """A Darknet graph's weights, in the order of the .bin that darknet2ncnn makes of them."""
    roles = [
        (node.weights, role)
        for node in graph.nodes
        for role in ("weight", "scale", "mean", "variance", "bias")
    ]
    return b"".join(
        bytes(4 * (role == "weight")) + held[role].load().tobytes() for held, role in roles if role in held
    )


@pytest.mark.parametrize("name", slow_unless(["resnet18", "resnext50", "darknet"], "resnet18"))
def test_darknet2ncnns_classifiers_compute_what_their_cfgs_do(shared, name):
    darknet = netlap_engine.load(zoo.path(name)).graph()
    ours = netlap_engine.load(
        shared / f"models/darknet2ncnn/{name}.param", darknet_weights_as_ncnn(darknet)
    ).graph()
    inputs = {"data": synthetic.make_input(darknet.shape("data"))}
    (got,), (expected,) = (reference_outputs(graph, inputs).values() for graph in (ours, darknet))
    assert_close(got, expected.ravel(), 1e-3)  # the file has the other fork's epsilon


@pytest.mark.parametrize("name", slow_unless(["yolov1-tiny", "yolov2-tiny", "yolov3-tiny"], "yolov3-tiny"))
def test_darknet2ncnns_detectors_find_the_boxes_of_their_cfgs(shared, name):
    darknet = netlap_engine.load(zoo.path(name)).graph()
    text = (shared / f"models/darknet2ncnn/{name}.param").read_bytes().replace(b"=0.25f", b"=0.05f")
    ours = netlap_engine.load(text, darknet_weights_as_ncnn(darknet)).graph()
    inputs = {"data": synthetic.make_input(darknet.shape("data"))}
    (got,) = reference_outputs(ours, inputs).values()
    got[:, 0] -= 1
    finder = netlap_engine.BoxFinder(darknet, threshold=0.04, overlap=1)
    candidates = finder.find(reference_outputs(darknet, inputs))
    assert len(got) >= 5
    assert all(np.isclose(candidates, row, rtol=1e-2, atol=1e-3).all(1).any() for row in got[:50])
    assert_same_boxes(got[:1], candidates[:1])
