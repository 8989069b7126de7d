import numpy as np
import pytest

import netlap_engine
from netlap_engine import ModelError, UnsupportedError, UsageError, register_operator
from netlap_engine.formats import custom
from tests.engine.graphs import assert_close
from tests.onnx_files.models import make_model

NET = "[net]\nwidth=5\nheight=4\nchannels=2\n"
X = np.random.default_rng(0).standard_normal((2, 4, 5), np.float32)
on_devices = pytest.mark.parametrize("device", ["reference", "cpu"])


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(custom, "_REGISTERED", {})


def run(network, device="reference", x=X):
    with network.compile(device) as runner:
        return list(runner.run(x).values())


def darknet(tmp_path, layers, values=None):
    (tmp_path / "a.cfg").write_text(NET + layers)
    if values is None:
        return netlap_engine.load(tmp_path / "a.cfg")
    (tmp_path / "a.weights").write_bytes(bytes(16) + np.array(values, "<f4").tobytes())
    return netlap_engine.load(tmp_path / "a.cfg", tmp_path / "a.weights")


def register_extremes():
    register_operator(
        "Extremes",
        lambda inputs, _: [inputs[0].min(-1), inputs[0].max(-2)],
        output_shapes=lambda shapes, _: [shapes[0][:-1], (*shapes[0][:-2], shapes[0][-1])],
    )


@on_devices
def test_a_darknet_section_gets_its_options_inputs_and_weights(device, tmp_path):
    def blend(inputs, options):
        assert dict(options) == {"from": 0, "gain": 0.5, "taps": [1, 2], "mode": "soft"}
        previous, earlier, shares = inputs
        return options["gain"] * (shares[:, None, None] * previous + earlier)

    register_operator("blend", blend, weight_shapes=lambda shapes, _: [shapes[0][:1]])
    layers = "[activation]\nactivation=relu\n[activation]\nactivation=tanh\n"
    layers += "[blend]\nfrom=0\ngain=.5\ntaps=1,2\nmode=soft\n[activation]\nactivation=relu\n"
    (got,) = run(darknet(tmp_path, layers, [3, -4]), device)
    relu = np.maximum(X, 0)
    assert_close(got, np.maximum(0.5 * (np.array([3, -4])[:, None, None] * np.tanh(relu) + relu), 0))


@on_devices
def test_an_onnx_node_may_have_constants_and_several_outputs(device):
    register_extremes()
    register_operator("my::Shift", lambda inputs, attributes: inputs[0] + attributes["by"] * inputs[1])
    body = "s = my.Shift<by=2>(x, k) low, high = my.Extremes(s) y = Relu(high)"
    model = make_model(body, "1,2,4,5", outputs="y low", k=[1, 2, 3, 4, 5])
    high, low = run(netlap_engine.load(model.SerializeToString()), device, X[None])
    shifted = X[None] + 2 * np.arange(1, 6)
    assert_close(low, shifted.min(-1))
    assert_close(high, np.maximum(shifted.max(-2), 0))


@on_devices
def test_an_ncnn_layer_may_have_parameters_weights_and_several_outputs(device):
    register_extremes()
    register_operator(
        "Shift", lambda inputs, ids: inputs[0] + ids[0] * inputs[1], weight_shapes=lambda _, ids: [(ids[1],)]
    )
    param = "7767517\n3 4\nInput in 0 1 x 0=5 1=4 2=2\nShift s 1 1 x s 0=0.5 1=5\nExtremes e 1 2 s low high\n"
    low, high = run(netlap_engine.load(param.encode(), np.arange(5, dtype="<f4").tobytes()), device)
    assert_close(low, (X + 0.5 * np.arange(5)).min(-1))
    assert_close(high, (X + 0.5 * np.arange(5)).max(-2))


def test_without_a_shape_rule_every_output_has_the_first_inputs_shape():
    register_operator("Both", lambda inputs, _: [-inputs[0], 2 * inputs[0]])
    param = "7767517\n3 4\nInput x 0 1 x 0=3\nBoth both 1 2 x a b\nReLU relu 1 1 b c"
    outputs = run(netlap_engine.load(param.encode()), x=[2, -2, 1])
    assert [values.tolist() for values in outputs] == [[-2, 2, -1], [4, 0, 2]]


def test_the_step_has_the_operators_name_and_is_listed_as_a_fallback(tmp_path):
    register_operator("twice", lambda inputs, _: 2 * inputs[0])
    with darknet(tmp_path, "[twice]\n[maxpool]\n").compile("cpu") as runner:
        assert "twice" in [step.type for step in runner.steps]
        assert any("layer_0 (twice)" in reason for reason in runner.settings.fallbacks)


@pytest.mark.filterwarnings("error")
def test_an_option_like_one_of_darknets_is_not_taken_for_a_misspelling(tmp_path):
    register_operator("gain", lambda inputs, options: options["form"] * inputs[0])
    assert np.array_equal(run(darknet(tmp_path, "[gain]\nform=2\n"))[0], 2 * X)


@pytest.mark.parametrize("section", ["[crop]", "[reorg]", "[sam]\nfrom=1", "[shortcut]\nfrom=0"])
def test_a_darknet_layer_that_needs_an_image_refuses_a_vector(section, tmp_path):
    register_operator("flat", lambda inputs, _: inputs[0].ravel(), output_shapes=lambda *_: [(40,)])
    with pytest.raises(ModelError, match=r"a\.cfg:7: layer_2 .* 40$"):
        darknet(tmp_path, f"[dropout]\n[flat]\n{section}\n")


def test_weights_are_synthetic_without_a_file(tmp_path):
    register_operator("own", lambda inputs, _: inputs[1], weight_shapes=lambda shapes, _: shapes)
    assert run(darknet(tmp_path, "[own]\n"))[0].std() > 0


@pytest.mark.parametrize("kind", ["maxpool", "lstm"])
def test_a_registered_operator_replaces_a_built_in_or_refused_one(kind, tmp_path):
    register_operator(kind, lambda inputs, _: -inputs[0])
    assert np.array_equal(run(darknet(tmp_path, f"[{kind}]\n"))[0], -X)


@pytest.mark.parametrize(
    ("compute", "error", "message"),
    [
        (lambda inputs, _: inputs[0][:1], UsageError, "odd returned 1x4x5, but should give 2x4x5"),
        (lambda inputs, _: None, UsageError, "must return arrays of real numbers"),
        (lambda inputs, _: np.negative(inputs[0], out=inputs[0]), ValueError, "read-only"),
    ],
)
def test_a_wrong_result_never_reaches_the_next_layer(compute, error, message, tmp_path):
    register_operator("odd", compute)
    with pytest.raises(error, match=message):
        run(darknet(tmp_path, "[odd]\n[maxpool]\n"))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [((2, 4, 5), "a list of shapes"), ([(0, 3)], "empty shape"), ([(1,), (1,)], "output_shapes gives 2")],
)
def test_a_wrong_shape_rule_is_blamed_on_its_layer(shapes, message, tmp_path):
    register_operator("odd", lambda inputs, _: inputs[0], output_shapes=lambda *_: shapes)
    with pytest.raises(ModelError, match=f"a.cfg:5: layer_0 .*{message}"):
        darknet(tmp_path, "[odd]\n")


@pytest.mark.parametrize("name", ["a.onnx", "a.param"])
def test_it_cannot_be_saved_as_standard_layers(name, tmp_path):
    register_operator("twice", lambda inputs, _: 2 * inputs[0])
    with pytest.raises(UnsupportedError, match="twice"):
        darknet(tmp_path, "[twice]\n").save(tmp_path / name)


@pytest.mark.parametrize("arguments", [("", abs), ("name", None), (abs, "name")])
def test_registering_checks_its_arguments(arguments):
    with pytest.raises(UsageError):
        register_operator(*arguments)
