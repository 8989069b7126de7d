"""Models in QDQ form, against ONNX Runtime."""

import random

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import netlap_engine
from netlap_engine import ModelError, NetlapWarning, UnsupportedError
from netlap_engine.passes.grids import known_grids
from netlap_engine.passes.prune import remove_dead
from netlap_engine.weights import Quantized
from tests.engine.graphs import assert_close, cosine
from tests.fuzz.mutations import Outcomes
from tests.onnx_files.models import load, make_model
from tests.onnx_files.oracle import run_in_onnxruntime

pytestmark = pytest.mark.filterwarnings("error::netlap_engine.NetlapWarning")

RANDOM = np.random.default_rng(0)
SAMPLES = RANDOM.standard_normal((4, 1, 4, 6, 8), np.float32)
FLOAT_NETWORK = """
    a = Conv<pads=[1, 1, 1, 1]>(x, w1, b1)  r = Relu(a)
    d = Conv<pads=[1, 1, 1, 1], group=8>(r, w2)  e = Add(d, r)
    p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(e)  g = Conv<group=2>(p, w3)  c = Concat<axis=1>(p, g)
    t = Reshape(c, rows)  m = MatMul(t, w4)  f = Flatten(m)  y = Gemm<transB=1>(f, w5, b5)
"""
FLOAT_WEIGHTS = {"w1": (8, 4, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (4, 4, 1, 1), "rows": [1, 12, 12]}
FLOAT_WEIGHTS |= {"w4": (12, 5), "w5": (7, 60), "b5": (7,)}
CONSTANTS = {
    "s": 0.02,
    "s2": 0.5,
    "u": np.uint8(120),
    "i": np.int8(-3),
    "wide": np.int16(0),
    "none": 0.0,
    "w": RANDOM.integers(-128, 128, (4, 4, 1, 1), np.int8),
    "ws": np.float32([0.01, 0.02, 0.03, 0.04]),
    "wu": RANDOM.integers(0, 256, (4, 4, 1, 1), np.uint8),
    "middle": np.uint8(128),
    "off": np.uint8(9),
    "wf": (4, 4, 1, 1),
    "wz": np.zeros(4, np.int8),
    "b": np.int32([900, -70, 0, 3]),
    "three": (3,),
}
PAIR = "q = QuantizeLinear(x, s, u)  d = DequantizeLinear(q, s, u) "


def qdq(body, opset=19):
    return make_model(body, opset=opset, **CONSTANTS)


def run_as_written(model, x):
    """Unfused, so that each product is exact: ONNX Runtime's AVX2 integer kernels saturate."""
    return run_in_onnxruntime(model.SerializeToString(), {"x": x}, optimise=False)["y"]


def run(network, x, device="reference", **choices):
    with network.compile(device, **choices) as runner:
        return runner.run(x)["y"]


def integer_products(network):
    graph = remove_dead(network.graph())
    grids = known_grids(graph)
    return sum(isinstance(n.weights.get("weight"), Quantized) and n.inputs[0] in grids for n in graph.nodes)


def quantized_by_onnxruntime(folder, activations="QUInt8", **choices):
    class Reader(quantization.CalibrationDataReader):
        feeds = ({"x": x} for x in SAMPLES)

        def get_next(self):
            return next(self.feeds, None)

    model = make_model(FLOAT_NETWORK, **FLOAT_WEIGHTS)
    del model.opset_import[1:]
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, (1, 7)))
    onnx.save(model, folder / "float.onnx")
    kind = quantization.QuantType[activations]
    quantization.quantize_static(
        folder / "float.onnx", folder / "int8.onnx", Reader(), activation_type=kind, **choices
    )
    return onnx.load(folder / "int8.onnx")


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize(
    "choices",
    [
        {"per_channel": True},
        {"activations": "QInt8"},
        {"activations": "QInt8", "per_channel": True, "extra_options": {"ActivationSymmetric": True}},
        {"weight_type": quantization.QuantType.QUInt8, "extra_options": {"WeightSymmetric": True}},
        {"per_channel": True, "extra_options": {"AddQDQPairToWeight": True, "DedicatedQDQPair": True}},
    ],
    ids=["uint8", "int8", "symmetric", "uint8 weights", "float weights"],
)
def test_what_quantize_static_writes_runs_in_integers(tmp_path, choices, device):
    model = quantized_by_onnxruntime(tmp_path, **choices)
    network = load(model)
    assert integer_products(network) == 5
    with network.compile(device) as runner:
        assert runner.settings.precision == "int8"
        got = np.array([runner.run(x)["y"] for x in SAMPLES])
    expected = np.array([run_as_written(model, x) for x in SAMPLES])
    assert_close(got, expected, 0.02)  # two steps of the output's grid
    assert np.isclose(got, expected, 1e-5, 1e-5).mean() >= 0.75


def test_fp32_keeps_the_relu_that_a_zero_point_stood_for(tmp_path):
    model = quantized_by_onnxruntime(tmp_path, per_channel=True)
    assert "Relu" not in {node.op_type for node in model.graph.node}
    expected = run(netlap_engine.load(tmp_path / "float.onnx"), SAMPLES[0])
    assert_close(run(load(model), SAMPLES[0], "cpu", precision="fp32"), expected, 0.03)


@pytest.mark.parametrize(
    ("body", "products"),
    [
        # As PyTorch exports.
        (
            "q = QuantizeLinear(x, s, u)  c = Cast<to=2>(q)  d = DequantizeLinear(c, s, u) "
            "k = DequantizeLinear<axis=0>(w, ws, wz)  bias = DequantizeLinear<axis=0>(b, ws) "
            "y = Conv(d, k, bias)",
            1,
        ),
        (PAIR + "k = DequantizeLinear(wu, s, middle)  y = Conv(d, k)", 1),
        (PAIR + "c = QuantizeLinear(wf, s, i)  k = DequantizeLinear(c, s, i)  y = Mul(d, k)", 0),
        ("q = QuantizeLinear(x, s)  y = DequantizeLinear(q, s)", 0),
        ("q = QuantizeLinear(x, s, u)  y = DequantizeLinear(q, s2, off)", 0),
        ("q = QuantizeLinear(x, s, i)  y = Cast<to=1>(q)", 0),
        (
            "q = QuantizeLinear(x, s, i)  p = MaxPool<kernel_shape=[2, 2]>(q)  d = DequantizeLinear(p, s, i) "
            "k = DequantizeLinear(w, s)  y = Conv(d, k)",
            1,
        ),
    ],
)
def test_other_spellings(body, products):
    network = load(model := qdq(body))
    assert integer_products(network) == products
    assert_close(run(network, SAMPLES[0]), run_as_written(model, SAMPLES[0]))


@pytest.mark.parametrize(
    "body",
    [
        PAIR + "k = DequantizeLinear(wu, s, off)  y = Conv(d, k)",  # more than int8 about its zero
        PAIR + "k = DequantizeLinear<axis=1>(w, ws, wz)  y = Conv(d, k)",
        PAIR + "k = DequantizeLinear(w, s)  y = ConvTranspose(d, k)",
        PAIR + "t = Transpose<perm=[0, 1, 3, 2]>(d)  y = MatMul(t, d)",
        "k = DequantizeLinear(w, s)  y = Conv(x, k)",
    ],
)
def test_a_product_without_an_integer_form_runs_in_float_and_says_so(body):
    with pytest.warns(NetlapWarning, match="1 of its 1 quantised products.*computed in float"):
        network = load(model := qdq(body))
    assert integer_products(network) == 0
    assert_close(run(network, SAMPLES[0]), run_as_written(model, SAMPLES[0]))


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("y = QuantizeLinear(x, none)", ModelError, "its scale is 0"),
        ("y = QuantizeLinear(x, x)", ModelError, "192 scales for an axis of 4"),
        ("y = DequantizeLinear(x, s)", ModelError, "needs integer codes, not float32"),
        ("y = DequantizeLinear(w, three)", ModelError, "3 scales for an axis of 4"),
        ("y = DequantizeLinear(w, s, u)", ModelError, "zero point is uint8, but its codes are int8"),
    ],
)
def test_what_cannot_be_read_is_named(body, error, message):
    with pytest.raises(error, match=message):
        load(qdq(body, opset=21))


def test_a_quantised_network_is_written_as_qdq(tmp_path):
    norm = "n = BatchNormalization(a, b1, b1, b1, ones)  r = Relu(n)"  # some of its factors are negative
    original = make_model(FLOAT_NETWORK.replace("r = Relu(a)", norm), ones=np.ones(8, "f"), **FLOAT_WEIGHTS)
    network = load(original).quantize(SAMPLES)
    network.save(tmp_path / "int8.onnx")
    onnx.checker.check_model(model := onnx.load(tmp_path / "int8.onnx"), full_check=True)
    assert integer_products(load(model)) == 5
    expected = run(network, SAMPLES[0])
    assert_close(run(load(model), SAMPLES[0]), expected, 0.01)
    assert_close(run_as_written(model, SAMPLES[0]), expected, 0.01)
    assert cosine(expected, run(load(original), SAMPLES[0])) > 0.995


def test_zero_points_survive_in_onnx_and_are_refused_by_ncnn(tmp_path):
    network = load(model := quantized_by_onnxruntime(tmp_path))
    network.save(tmp_path / "copy.onnx")
    copy = onnx.load(tmp_path / "copy.onnx")
    assert_close(run_as_written(copy, SAMPLES[0]), run_as_written(model, SAMPLES[0]), 0.02)
    with pytest.raises(UnsupportedError, match=r"no zero points.*netlap quantize"):
        network.save(tmp_path / "copy.param")
    assert not (tmp_path / "copy.bin").exists()
    with pytest.warns(NetlapWarning, match="one weight scale for each group"):
        network.quantize(SAMPLES).save(tmp_path / "copy.param")
    again = netlap_engine.load(tmp_path / "copy.param", tmp_path / "copy.bin")
    assert cosine(run(again, SAMPLES[0, 0]), run(network, SAMPLES[0])) > 0.99


def test_a_symmetric_model_stays_quantised_as_ncnn(tmp_path):
    model = quantized_by_onnxruntime(tmp_path, "QInt8", extra_options={"ActivationSymmetric": True})
    load(model).save(tmp_path / "copy.param")
    copy = netlap_engine.load(tmp_path / "copy.param", tmp_path / "copy.bin")
    assert integer_products(copy) == 5
    assert cosine(run(copy, SAMPLES[0, 0]), run_as_written(model, SAMPLES[0])) > 0.995


@pytest.mark.parametrize("rounds", [150, pytest.param(5000, marks=pytest.mark.slow)])
def test_a_model_with_wrong_operands_runs_or_is_refused_but_never_crashes(rounds):
    body = PAIR + "c = QuantizeLinear<axis=0>(wf, ws, wz)  k = DequantizeLinear<axis=0>(c, ws, wz) "
    body += "bias = DequantizeLinear(b, s)  z = Conv(d, k, bias)  m = DequantizeLinear(flat, s, u) "
    body += "y = MatMul(z, m)"
    constants = CONSTANTS | {"flat": np.full((8, 3), 7, np.uint8), "empty": np.zeros(0, np.float32)}
    constants |= {"nan": np.nan, "huge": 3e38, "minus": -1.0, "flag": np.True_, "double": np.float64(1e300)}
    chance, outcomes = random.Random(rounds), Outcomes()
    for _ in range(rounds):
        model = make_model(body, opset=21)
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(
                np.ones(value, "f") if type(value) is tuple else np.array(value), name
            )
            for name, value in constants.items()
        )
        for node in chance.sample(list(model.graph.node), chance.randint(1, 2)):
            node.input[chance.randrange(len(node.input))] = chance.choice(
                [*constants, "x", "q", "c", "k", ""]
            )
        with outcomes.of([list(node.input) for node in model.graph.node]):
            run(load(model), SAMPLES[0])
    outcomes.assert_mixed()


@pytest.mark.parametrize(
    "body",
    [
        "c = QuantizeLinear(x, ws, wz) y = DequantizeLinear(c, ws, wz)",
        "c = QuantizeLinear(x, s, wide) y = DequantizeLinear(c, s, wide)",
        PAIR + "c = Add(q, q) y = Cast<to=1>(c)",
        PAIR + "t = Transpose(q) c = Cast<to=3>(t) y = Cast<to=1>(c)",
    ],
)
def test_codes_are_integers_to_whatever_computes_on_them(body):
    model = qdq(body, opset=21)
    assert_close(run(load(model), SAMPLES[0]), run_as_written(model, SAMPLES[0]))
