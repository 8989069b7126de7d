"""Darknet's rarer layers, against its equations written out, and detectors after a conversion."""

import struct

import numpy as np
import pytest

import netlap_engine
from netlap_engine import BoxFinder, ModelError, NetlapWarning
from tests.engine.graphs import assert_close
from tests.engine.ncnn_format.oracle import run_stock

RANDOM = np.random.default_rng(0)
PARENTS = [-1, -1, 0, 0, 0, 1, 1, 4]
GROUPS = [slice(0, 2), slice(2, 5), slice(5, 7), slice(7, 8)]


def load(folder, shape, layers, *weights):
    (cfg := folder / "net.cfg").write_text(
        "[net]\nchannels={}\nheight={}\nwidth={}\n".format(*shape) + layers
    )
    if not weights:
        return netlap_engine.load(cfg)
    values = b"".join(each.astype("<f4").tobytes() for each in weights)
    (file := folder / "net.weights").write_bytes(struct.pack("<3iq", 0, 2, 0, 0) + values)
    return netlap_engine.load(cfg, file)


def run(network, x, device="cpu"):
    with network.compile(device) as runner:
        return runner.run(x.reshape(*runner.input_shapes.values()))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def shares(x):
    return np.concatenate([np.exp(x[group]) / np.exp(x[group]).sum(0) for group in GROUPS])


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/kinds.tree").write_text("".join(f"n{i} {each}\n" for i, each in enumerate(PARENTS)))
    return "tree=data/kinds.tree\n"


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize(("pad", "stride", "size"), [(1, 1, (5, 6)), (0, 2, (2, 2)), (1, 2, (3, 3))])
def test_a_local_layer_has_filters_of_its_own_at_each_place(tmp_path, device, pad, stride, size):
    x, bias, filters = (RANDOM.standard_normal(each) for each in ((2, 5, 6), (4, *size), (*size, 4, 2, 3, 3)))
    layer = f"[local]\nfilters=4\nsize=3\nstride={stride}\npad={pad}\nactivation=linear\n"
    padded = np.pad(x, ((0, 0), (pad, pad), (pad, pad)))
    patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::stride, ::stride]
    (got,) = run(load(tmp_path, x.shape, layer, bias, filters), x, device).values()
    assert_close(got, np.einsum("chwij,hwfcij->fhw", patches, filters) + bias)


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_a_gaussian_heads_uncertainties_lower_its_scores(tmp_path, device):
    x = RANDOM.standard_normal((11, 1, 1))
    network = load(tmp_path, x.shape, "[Gaussian_yolo]\nclasses=2\nanchors=0.2,0.3\nscale_x_y=1.2\n")
    outputs, expected = run(network, x, device), sigmoid(x)
    expected[[0, 2]], expected[[4, 6]] = 1.2 * expected[[0, 2]] - 0.1, x[[4, 6]]
    assert_close(outputs["layer_0"], expected)
    best, values = BoxFinder(network.graph(), threshold=0).find(outputs)[0], expected.ravel()
    assert best[1] == pytest.approx(values[8] * values[9:].max() * (1 - values[1:8:2].mean()), rel=1e-5)
    assert best[4] - best[2] == pytest.approx(0.2 * np.exp(values[4]), rel=1e-5)


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_siblings_of_a_tree_share_a_softmax(tmp_path, tree, device):
    x = RANDOM.standard_normal((8, 1, 1)) + np.repeat([0, -200, 60, 0], [2, 3, 2, 1])[:, None, None]
    assert_close(run(load(tmp_path, x.shape, "[softmax]\n" + tree), x, device)["layer_0"], shares(x))
    x = RANDOM.standard_normal((2, 13, 3, 4))
    got = run(load(tmp_path, (26, 3, 4), "[region]\nclasses=8\nnum=2\nsoftmax=1\n" + tree), x, device)
    expected = [[*sigmoid(each[:2]), *each[2:4], sigmoid(each[4]), *shares(each[5:])] for each in x]
    assert_close(got["layer_0"], np.reshape(expected, (26, 3, 4)))


@pytest.mark.parametrize(("children", "kind"), [((0, 0, 9), 7), ((0, 0.1, 0), 0)])
def test_a_box_gets_the_deepest_class_that_is_likely(tmp_path, tree, children, kind):
    network = load(tmp_path, (13, 1, 1), "[region]\nclasses=8\n" + tree)
    rows = BoxFinder(network.graph()).find(run(network, np.array([0, 0, 0, 0, 5, 9, 0, *children, 0, 0, 0])))
    assert rows[:, 0].tolist() == [kind]


def test_a_missing_or_short_tree_is_named(tmp_path, tree):
    with pytest.raises(ModelError, match=r"net.cfg:6: .*no tree file other.tree"):
        load(tmp_path, (8, 1, 1), "[softmax]\ntree=other.tree\n")
    with pytest.raises(ModelError, match="has 8 classes, but the layer 9"):
        load(tmp_path, (9, 1, 1), "[softmax]\n" + tree)


@pytest.mark.parametrize("slip", ["mask=16,17\nnum=16", "mask=0,1\nnum=0", "mask=0,1\nnum=2\nanchors=1e99"])
def test_a_slip_in_what_only_decoding_reads_costs_only_the_boxes(tmp_path, slip):
    with pytest.warns(NetlapWarning, match="can be timed"):
        network = load(tmp_path, (12, 2, 2), f"[yolo]\nclasses=1\n{slip}\n")
    assert run(network, np.zeros(48))["layer_0"].max() == 0.5
    with pytest.raises(ModelError, match=r"cannot be decoded: .*net.cfg:\d"):
        BoxFinder(network.graph())


def test_a_quoted_number_is_named_as_the_cause(tmp_path):
    with (
        pytest.warns(NetlapWarning),
        pytest.raises(ModelError, match='channels is written "3", which Darknet'),
    ):
        load(tmp_path, ('"3"', 4, 4), "[avgpool]\n")


@pytest.mark.parametrize("suffixes", [[".onnx"], [".param"], [".onnx", ".param"]])
@pytest.mark.parametrize(
    "head",
    ["[yolo]\nclasses=2\nnum=3\nmask=1,2\nanchors=1,1,2,3,4,2", "[region]\nclasses=2\nnum=2\nsoftmax=1"],
)
def test_a_converted_detector_finds_the_same_boxes(tmp_path, head, suffixes):
    network = load(tmp_path, (3, 6, 8), f"[convolutional]\nfilters=14\nstride=2\nactivation=linear\n{head}\n")
    x = RANDOM.random((3, 6, 8), np.float32)
    expected = BoxFinder(network.graph(), threshold=0.1).find(run(network, x))
    for suffix in suffixes:
        network.save(path := tmp_path / f"copy{suffix}")
        network = netlap_engine.load(path, path.with_suffix(".bin") if suffix == ".param" else None)
    assert len(expected) and network.metadata["letterbox"]
    assert_close(BoxFinder(network.graph(), threshold=0.1).find(run(network, x)), expected)
    if path.suffix == ".param":
        assert_close(
            run_stock(path, path.with_suffix(".bin"), {"data": x})["layer_1"], run(network, x)["layer_1"]
        )
