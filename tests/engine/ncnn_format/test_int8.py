"""int8 layers and the public int8 models, against stock ncnn."""

import re
import struct
from collections import Counter

import numpy as np
import pytest

import netlap_engine
from netlap_engine import ModelError, NetlapWarning, UnsupportedError, calibration, ops
from netlap_engine.backends.reference import evaluate
from netlap_engine.formats.ncnn import param as syntax
from netlap_engine.passes.grids import known_grids
from netlap_engine.synthetic import make_input
from tests.engine.graphs import assert_close, cosine, signed_inputs
from tests.engine.ncnn_format.cases import as_binary
from tests.engine.ncnn_format.oracle import (
    benchncnn_rows,
    buffers,
    input_shapes,
    run_stock,
    seeded_weights,
    slow_unless,
)

MODELS = "squeezenet mobilenet googlenet resnet18 vgg16 resnet50 squeezenet_ssd mobilenet_ssd".split()  # noqa: SIM905
INT8_TAG = struct.pack("<I", 0x000D4B38)
IMAGE, ROWS = "0=7 1=6 2=8", "0=8 1=5"
POINTWISE = "Convolution 0=8 1=1 5=1 6=64"
DEPTHWISE = "ConvolutionDepthWise 0=8 1=3 4=1 5=1 6=72 7=8"
CHAINS = {
    "3x3": (IMAGE, "Convolution 0=16 1=3 4=1 5=1 6=1152 8=2 9=1"),
    "strided": (IMAGE, "Convolution 0=3 1=3 11=2 3=2 4=-233 6=144 8=1"),
    "dilated": (IMAGE, "Convolution 0=5 1=3 2=2 4=2 6=360 8=2 9=2 10=0.1,"),
    "depthwise": (IMAGE, f"{DEPTHWISE} 8=1"),
    "one scale": (IMAGE, f"{DEPTHWISE} 8=2"),
    "grouped": (IMAGE, "ConvolutionDepthWise 0=6 1=3 5=1 6=216 7=2 8=1"),
    "dense": (IMAGE, "InnerProduct 0=5 1=1 2=1680 8=2 9=1"),
    "dense, which never requantises": (IMAGE, "InnerProduct 0=5 2=1680 8=102"),
    "rows": (ROWS, "InnerProduct 0=3 1=1 2=24 8=2"),
    "requantised": (IMAGE, f"{POINTWISE} 8=102 9=1", f"{DEPTHWISE} 8=101", f"{POINTWISE} 8=2"),
    "after sigmoid": (IMAGE, f"{DEPTHWISE} 8=102 9=4", "InnerProduct 0=5 2=1680 8=2"),
    "batch norm": (IMAGE, f"{DEPTHWISE} 8=1", "Scale 0=8", f"{POINTWISE} 8=2", "Scale 0=8", POINTWISE),
}


def chain(shape, *layers):
    lines = [f"Input b0 0 1 b0 {shape}"]
    for index, layer in enumerate(layers, 1):
        kind, _, values = layer.partition(" ")
        lines.append(f"{kind} b{index} 1 1 b{index - 1} b{index} {values}")
    return "\n".join(["7767517", f"{len(lines)} {len(lines)}", *lines, ""])


def floats(*values):
    return np.hstack(values).astype("<f4").tobytes()


def scale_count(entry):
    if entry.type != "ConvolutionDepthWise":
        return entry.values[0]
    return entry.values[7] if entry.values[8] % 100 == 1 else 1


def requantises(entry):
    return entry.values.get(8, 0) > 100 and entry.type != "InnerProduct"


def random_weights(text, as_codes):
    """Scales are arbitrary, so they saturate some values and differ on the two sides of a blob of bytes."""
    random, parts = np.random.default_rng(2), []
    for entry in syntax.parse(text.encode(), "chain"):
        for _, tagged, count in buffers(entry):
            if tagged and as_codes and 8 in entry.values:
                parts += [INT8_TAG, random.integers(-127, 128, count, np.int8).tobytes(), bytes(-count % 4)]
            else:
                parts += [bytes(4 * tagged), floats(random.uniform(-1, 1, count))]
        if 8 in entry.values:
            scales = random.uniform(100, 200, scale_count(entry))
            scales[1:2] *= entry.type == "ConvolutionDepthWise"  # see the test of a filter of zeros
            parts.append(floats(scales, random.uniform(20, 60, 1 + requantises(entry))))
    return b"".join(parts)


def written(folder, text, weights):
    (folder / "given.param").write_text(text)
    (folder / "given.bin").write_bytes(weights)
    return folder / "given.param", folder / "given.bin"


def run_unpacked(*arguments):
    """On x86, ncnn's packed depthwise kernel is off by up to 4e-4 for each channel."""
    blobs = run_stock(*arguments, packing=False)
    assert all(np.isfinite(values).all() for values in blobs.values())
    return blobs


def run(network, inputs, device="reference", **choices):
    with network.compile(device, **choices) as runner:
        return runner.run(inputs)


@pytest.mark.parametrize(("as_codes", "device"), [(True, "reference"), (False, "reference"), (True, "cpu")])
@pytest.mark.parametrize("name", CHAINS)
def test_int8_layers_match_ncnn(tmp_path, name, as_codes, device):
    text = chain(*CHAINS[name])
    files = written(tmp_path, text, random_weights(text, as_codes))
    network = netlap_engine.load(*files)
    inputs = signed_inputs(network.graph())
    ((blob, expected),) = run_unpacked(*files, inputs).items()
    assert_close(run(network, inputs, device)[blob], expected, 1e-5)


@pytest.mark.parametrize("name", CHAINS)
def test_int8_layers_are_written_again(tmp_path, name):
    text = chain(*CHAINS[name])
    files = written(tmp_path, text, random_weights(text, as_codes=False))
    network = netlap_engine.load(*files)
    network.save(tmp_path / "copy.param")
    copy = (tmp_path / "copy.param").read_text()
    assert copy.count(" 8=") == text.count(" 8=")
    inputs = signed_inputs(network.graph())
    ((blob, expected),) = run_unpacked(*files, inputs).items()
    assert_close(run_unpacked(tmp_path / "copy.param", tmp_path / "copy.bin", inputs)[blob], expected, 1e-5)


def test_a_filter_of_zeros_is_written_with_a_scale_that_ncnn_can_divide_by(tmp_path):
    text = chain("0=5 1=5 2=2", "ConvolutionDepthWise 0=2 1=3 6=18 7=2 8=1")
    netlap_engine.load(text.encode(), bytes(4) + floats(np.ones(18), 0, 10, 10)).save(tmp_path / "m.param")
    got = run_stock(tmp_path / "m.param", tmp_path / "m.bin", {"b0": np.ones((2, 5, 5))})["b1"]
    assert np.allclose(got, [[[0]], [[9]]])


@pytest.mark.parametrize(("last", "count"), [("Sigmoid", 5), ("Convolution 0=3 1=1 6=48 8=2", 4)])
def test_groups_that_ncnn_would_get_wrong_are_written_apart(tmp_path, last, count):
    grouped = "ConvolutionDepthWise 0=16 1=3 4=1 5=1 7=2 8=1 9=1"
    text = chain(IMAGE, f"{POINTWISE} 8=2", f"{grouped} 6=576", f"{grouped} 6=1152", last)
    network = netlap_engine.load(text.encode(), random_weights(text, as_codes=True))
    network.save(tmp_path / "m.param")
    assert (tmp_path / "m.param").read_text().count(" 8=") == count
    inputs = signed_inputs(network.graph())
    got = run_stock(tmp_path / "m.param", tmp_path / "m.bin", inputs)
    assert_close(got["b4"], run(network, inputs)["b4"], 1e-5)


def test_a_binary_param_is_read_alike():
    text = chain(*CHAINS["requantised"])
    weights, x = random_weights(text, as_codes=True), np.linspace(-2, 2, 336).reshape(8, 6, 7)
    results = [run(netlap_engine.load(param, weights), x) for param in (text.encode(), as_binary(text))]
    assert np.array_equal(results[0]["b3"], results[1]["blob_3"])


ONE_FILTER = "Convolution 0=1 1=1 6=1"


def one_filter(*scales):
    return INT8_TAG + bytes([100, 0, 0, 0]) + floats(*scales)


def test_codes_are_rounded_away_from_zero_and_fp32_does_not_round():
    network = netlap_engine.load(chain("0=4 1=1 2=1", f"{ONE_FILTER} 8=2").encode(), one_filter(50, 2))
    x = np.float32([[[0.25, -1.25, 0.2, -100]]])
    assert np.allclose(run(network, x)["b1"], [1, -3, 0, -127])
    assert np.allclose(run(network, x, precision="fp32")["b1"], 2 * x)


def test_an_infinite_weight_scale_is_a_filter_of_zeros():
    network = netlap_engine.load(chain("0=1 1=1 2=1", f"{ONE_FILTER} 8=2").encode(), one_filter(np.inf, 2))
    assert run(network, np.ones((1, 1, 1)))["b1"] == 0


@pytest.mark.parametrize(
    ("layers", "scales", "error", "message"),
    [
        (["8=2"], (1, 0), ModelError, r"b1 \[Convolution\]: its input scale is 0"),
        (["8=2"], (1, np.inf), ModelError, "input scale is inf"),
        (["8=2"], (1, 1e-38), ModelError, "cannot quantise with the scale 1e-38"),
        (["8=102"], (1, 1, -2), ModelError, "output scale is -2"),
        (["8=2"], (np.nan, 1), ModelError, "weight scale of its filter 0 is nan"),
        (["8=2"], (-1, 1), ModelError, "weight scale of its filter 0 is -1"),
        (["8=2"], (1,), ModelError, "cut short"),
        (["8=2"], (1, 1, 1), ModelError, "left over"),
        ([""], (1, 1), UnsupportedError, "no int8 scales"),
        (["8=2 4=1 18=1.0"], (1, 1), UnsupportedError, "padded only with 0"),
        (["8=2 31=8"], (1, 1), UnsupportedError, "switches int8 off"),
        (["8=102", "Sigmoid"], (1, 1, 1), UnsupportedError, "'b1', which is requantised"),
        (["8=102", ONE_FILTER], (1, 1, 1), UnsupportedError, "'b1', which is requantised"),
        (["8=2", "ConvolutionDepthWise 0=1 1=1 6=1 8=3"], (1, 1, 0, 1), UnsupportedError, "int8 mode 3"),
    ],
)
def test_bad_scales_and_unsupported_forms_are_named(layers, scales, error, message):
    text = chain("0=2 1=2 2=1", f"{ONE_FILTER} {layers[0]}", *layers[1:])
    with pytest.raises(error, match=message):
        netlap_engine.load(text.encode(), one_filter(*scales))


def test_a_param_alone_is_calibrated_once_and_only_to_run(monkeypatch):
    calls, ranges = [], calibration._ranges
    monkeypatch.setattr(calibration, "_ranges", lambda *given: calls.append(1) or ranges(*given))
    network = netlap_engine.load(chain(*CHAINS["requantised"]).encode())
    x = make_input(network.graph().shape("b0"))
    exact = run(network, x, precision="fp32")["b3"]
    assert not calls
    rounded = run(network, x)["b3"]
    assert np.array_equal(run(network, x, outputs=["b1", "b3"])["b3"], rounded)
    assert len(calls) == 1
    assert 0.999 < cosine(rounded, exact) < 1 - 1e-6


def test_a_float_model_saved_as_int8_is_for_timing_only(tmp_path):
    network = netlap_engine.load(chain(IMAGE, POINTWISE, "ReLU", DEPTHWISE, "Swish", POINTWISE).encode())
    with pytest.warns(NetlapWarning, match="timing only"):
        network.save(tmp_path / "m.param", precision="int8")
    assert re.findall(r" 8=(\d+)", (tmp_path / "m.param").read_text()) == ["102", "1", "2"]
    inputs = {"b0": make_input((8, 6, 7))}
    got = run_stock(tmp_path / "m.param", tmp_path / "m.bin", inputs)["b5"]
    assert cosine(got, run(network, inputs)["b5"]) > 0.999


def public_model(shared, name):
    return shared / f"models/ncnn/{name}_int8.param", input_shapes(benchncnn_rows(shared)[f"{name}_int8"])


def seeded_int8_weights(param, shapes, inputs, folder):
    """As ncnn's tools make them, from a run of its float layers. The weights stay float."""
    text = param.read_text()
    unscaled = folder / "given.param"
    unscaled.write_text(re.sub(r"(?m)^((?:Conv|Inner).*) 8=\d+", r"\1", text))
    (folder / "given.bin").write_bytes(data := seeded_weights(unscaled, shapes))
    entries = syntax.parse(text.encode(), param.name)
    scaled = [entry for entry in entries if entry.type.startswith(("Conv", "Inner")) and 8 in entry.values]
    blobs = [name for entry in scaled for name in (*entry.inputs, *entry.outputs)]
    seen = run_stock(unscaled, folder / "given.bin", inputs, blobs)
    parts, start = [], 0
    for entry in entries:
        size = sum(4 * (tagged + count) for _, tagged, count in buffers(entry))
        parts.append(data[start : start + size])
        if entry in scaled:
            filters = np.frombuffer(data, "<f4", buffers(entry)[0][2], start + 4)
            ends = (*entry.inputs, *entry.outputs)[: 1 + requantises(entry)]
            largest = np.abs(filters).reshape(scale_count(entry), -1).max(1)
            parts.append(floats(127 / largest, [127 / np.abs(seen[name]).max() for name in ends]))
        start += size
    return b"".join(parts)


def last_products(graph):
    """The results of the layers with weights that no other such layer follows."""
    made = {layer.outputs[0] for layer in graph.layers if layer.type.startswith(("Conv", "Inner"))}
    followed = set()
    for node in reversed(graph.nodes):
        if node.name in made | followed:
            followed.update(node.reads)
    return sorted(made - followed)


def test_the_list_names_every_public_int8_file(shared):
    assert {file.stem for file in shared.glob("models/ncnn/*_int8.param")} == {f"{n}_int8" for n in MODELS}


@pytest.mark.parametrize("name", slow_unless(MODELS, "mobilenet"))
def test_each_layer_of_a_public_model_matches_ncnn(shared, tmp_path, record_property, name):
    """Each gets ncnn's input, since one rounding that falls the other way spreads through all that follow."""
    param, shapes = public_model(shared, name)
    values = {blob: make_input(shape) for blob, shape in shapes.items()}
    files = written(tmp_path, param.read_text(), seeded_int8_weights(param, shapes, values, tmp_path))
    graph = netlap_engine.load(*files).graph(input_shapes=shapes)
    blobs = [
        layer.outputs[0] for layer in graph.layers if layer.type.startswith(("Conv", "Inner", "Pool", "LRN"))
    ]
    stock, grids = run_stock(*files, values, blobs), known_grids(graph)
    errors, flipped = [0.0], [0.0]
    for node in graph.nodes:
        ours = values[node.name] = evaluate(node, values, grids.get(node.inputs[0]) if node.inputs else None)
        if (theirs := stock.get(node.name)) is None:
            continue
        if isinstance(node.op, ops.Quantize):  # ncnn hands out the codes
            off = np.abs(node.op.grid.steps(ours) - theirs)
            assert off.max() <= 1, node.name
            flipped.append(off.mean())
            theirs = theirs / np.float32(node.op.grid.scale)
        else:
            errors.append(np.abs(ours - theirs).max() / np.abs(theirs).max())
        values[node.name] = theirs
    record_property("largest error and share of codes off by one", f"{max(errors):.1e} {max(flipped):.1e}")
    assert max(errors) < 1e-5 and max(flipped) < 3e-3
    files[1].unlink()


@pytest.mark.parametrize("device", slow_unless(["reference", "cpu"], "reference"))
@pytest.mark.parametrize("name", slow_unless(MODELS, "squeezenet"))
def test_a_public_param_alone_runs_and_is_saved_as_it_runs(shared, tmp_path, record_property, name, device):
    param, shapes = public_model(shared, name)
    network, files = netlap_engine.load(param), (tmp_path / "m.param", tmp_path / "m.bin")
    names = last_products(graph := network.graph(input_shapes=shapes))
    with network.compile(device, input_shapes=shapes, outputs=[*graph.outputs, *names]) as runner:
        assert runner.settings.precision == "int8"
        got = runner.run(inputs := runner.synthetic_inputs())
    network.save(files[0], input_shapes=shapes)
    given, saved = (
        Counter(int(mode) > 100 for mode in re.findall(r"(?m)^(?:Conv|Inner).* 8=(\d+)", file.read_text()))
        for file in (param, files[0])
    )
    assert saved.total() == given.total() and saved[True] >= given[True]
    stock = run_stock(*files, inputs, names)
    exact = run(network, inputs, precision="fp32", input_shapes=shapes, outputs=names)
    to_stock, to_float = (min(cosine(got[blob], other[blob]) for blob in names) for other in (stock, exact))
    record_property("least cosine with ncnn and with fp32", f"{to_stock:.5f} {to_float:.5f}")
    assert to_stock > 0.995 and to_float > 0.99
    files[1].unlink()
