import numpy as np
import onnx
import pytest

import netlap_engine
from netlap_engine import Runner
from netlap_engine.verify import Candidate, Case, compare
from tests.bench import harness
from tests.onnx_files.models import make_model
from tests.onnx_files.oracle import assert_same_with_batch_axis, run_in_onnxruntime

CONV = "[convolutional]\nfilters=4\nsize=3\npad=1\nactivation={}\n"
NET = "[net]\nwidth=12\nheight=10\nchannels=4\n"
TAIL = "[maxpool]\nsize=2\nstride=2\n[avgpool]\n[softmax]\n"
LAYER_VALUES = 4 + 4 * 4 * 3 * 3


@pytest.fixture
def netlap(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder; gives its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: harness.netlap(capsys, *words)


def write_darknet(path, activations=("leaky", "leaky", "linear"), extra="", nudged=None):
    path.write_text(NET + extra + "".join(map(CONV.format, activations)) + TAIL)
    values = np.random.default_rng(0).normal(0, 0.2, len(activations) * LAYER_VALUES).astype("<f4")
    if nudged is not None:
        values[nudged * LAYER_VALUES + 100] += 0.05
    path.with_suffix(".weights").write_bytes(np.array([0, 1, 0, 0], "<i4").tobytes() + values.tobytes())
    return path


@pytest.fixture
def cfg(tmp_path):
    return write_darknet(tmp_path / "my 网络.cfg")


def test_convert_writes_what_onnxruntime_runs_alike(netlap, cfg, tmp_path):
    status, out, errors = netlap("convert", cfg, "a.onnx", "--size", "8x6", "--outputs", "layer_2")
    assert (status, out, errors) == (0, "a.onnx\n", "")
    network = netlap_engine.load(cfg, cfg.with_suffix(".weights"))
    with network.compile("reference", input_shapes={"data": (4, 6, 8)}, outputs=["layer_2"]) as runner:
        inputs = runner.synthetic_inputs()
        assert_same_with_batch_axis(run_in_onnxruntime(tmp_path / "a.onnx", inputs), runner.run(inputs))


def test_convert_takes_its_outputs_as_a_list_or_one_by_one(netlap, cfg):
    assert netlap("convert", cfg, "a.onnx", "--outputs", "layer_1,layer_0", "--outputs", "layer_2")[0] == 0
    assert netlap_engine.load("a.onnx").graph().outputs == ("layer_1", "layer_0", "layer_2")


def test_convert_says_when_the_weights_are_synthetic(netlap):
    status, out, errors = netlap("convert", "cifar", "a.param", "--precision", "fp16")
    assert (status, out) == (0, "a.param\na.bin\n")
    assert "synthetic" in errors


@pytest.mark.parametrize(("out", "taken"), [("a.onnx", "a.onnx"), ("a.param", "a.bin")])
def test_convert_replaces_nothing(out, taken, netlap, tmp_path):
    (tmp_path / taken).write_text("mine")
    status, _, errors = netlap("convert", "cifar", out)
    assert (status, errors) == (2, f"error: {taken} already exists; remove it or choose another name\n")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(taken, "mine")]


@pytest.mark.parametrize("out", ["a.onnx", "a.param"])
def test_a_converted_model_agrees_with_its_original_both_ways(out, netlap, cfg):
    netlap("convert", cfg, out)
    status, text, _ = netlap("verify", cfg, out)
    assert status == 0
    assert "compared 6 of 6 layers, and the weights of 3\nthey agree" in text
    assert netlap("verify", out, cfg)[0] == 0


def test_fp16_weights_need_a_wider_tolerance(netlap, cfg):
    netlap("convert", cfg, "a.onnx", "--precision", "fp16")
    status, text, _ = netlap("verify", cfg, "a.onnx")
    assert status == 1
    assert "first divergence: layer_0 (convolutional): its weights are off" in text
    assert netlap("verify", cfg, "a.onnx", "--tolerance", "0.003")[0] == 0


def test_verify_names_the_layer_with_a_changed_weight(netlap, cfg, tmp_path):
    changed = write_darknet(tmp_path / "b.cfg", nudged=1).with_suffix(".weights")
    status, text, _ = netlap("verify", cfg, cfg, "--other-weights", changed, "--layers")
    assert status == 1
    assert "first divergence: layer_1 (convolutional): its weights are off" in text
    marked = [line.split()[0] for line in text.splitlines() if line.endswith("differs")]
    assert marked[:2] == ["layer_1", "layer_2"]


def test_verify_names_the_layer_that_computes_otherwise(netlap, cfg, tmp_path):
    status, text, _ = netlap("verify", cfg, write_darknet(tmp_path / "b.cfg", ("leaky", "relu", "linear")))
    assert status == 1
    assert "first divergence: layer_1 (convolutional): its output is off" in text


def test_layers_are_matched_by_their_weights_when_numbers_have_shifted(netlap, cfg, tmp_path):
    assert netlap("verify", cfg, write_darknet(tmp_path / "b.cfg", extra="[dropout]\n"))[0] == 0
    wrong = write_darknet(tmp_path / "c.cfg", ("leaky", "relu", "linear"), extra="[dropout]\n")
    assert "first divergence: layer_1 " in netlap("verify", cfg, wrong)[1]


def test_branches_may_come_in_another_order_under_other_names(netlap, tmp_path):
    weights = {"v": (4, 4, 1, 1), "w": (4, 4, 1, 1)}
    onnx.save(make_model("a = Conv(x, v) b = Conv(x, w) y = Sub(a, b)", **weights), tmp_path / "a.onnx")
    swapped = make_model("p = Conv(x, w) q = Conv(x, v) z = Sub(q, p)", outputs="z", **weights)
    onnx.save(swapped, tmp_path / "b.onnx")
    status, text, _ = netlap("verify", "a.onnx", "b.onnx")
    assert status == 0
    assert "compared 3 of 3 layers" in text


def test_a_model_that_ends_early_does_not_agree(netlap, cfg):
    netlap("convert", cfg, "a.onnx", "--outputs", "layer_1")
    status, text, _ = netlap("verify", cfg, "a.onnx")
    assert status == 1
    assert "no counterpart for the outputs layer_5" in text


def test_models_without_a_layer_have_nothing_in_common(netlap, tmp_path):
    (tmp_path / "a.param").write_text("7767517\n1 1\nInput x 0 1 x 0=8 1=6 2=3\n")
    status, _, errors = netlap("verify", "a.param", "a.param")
    assert (status, "no layer or output in common" in errors) == (2, True)


def test_nan_never_agrees(netlap, tmp_path):
    onnx.save(make_model("n = Neg(x) y = Sqrt(n)"), tmp_path / "a.onnx")
    assert "first divergence: y (Sqrt): its output is off by inf" in netlap("verify", "a.onnx", "a.onnx")[1]


def test_the_cpu_agrees_with_the_reference(netlap, cfg):
    status, text, _ = netlap("verify", cfg)
    assert status == 0
    assert "on cpu in fp32" in text
    assert "compared 6 of 6 layers\nthey agree" in text


def test_a_fault_that_only_fused_steps_have_is_found(cfg, monkeypatch):
    cfg.write_text(NET + CONV.format("leaky") * 2 + "[shortcut]\nfrom=-2\n" + CONV.format("linear"))
    run = Runner.run

    def faulty(runner, inputs):
        outputs = run(runner, inputs)
        if any(len(step.sources) > 1 for step in runner.steps):
            return {name: x * 1.01 if name >= "layer_2" else x for name, x in outputs.items()}
        return outputs

    monkeypatch.setattr(Runner, "run", faulty)
    network = netlap_engine.load(cfg)
    report = compare(network, Case(), Candidate(network, "cpu"), 1e-4)
    assert (report.first_divergence.layer, report.fused) == ("layer_2", True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--device", "reference"], "cannot check itself"),
        (["--precision", "fp8"], "unknown precision 'fp8'"),
        (["--tolerance", "nan"], "--tolerance must be"),
        (["--other-weights", "a.bin"], "needs a second model"),
    ],
)
def test_wrong_usage_of_verify_is_one_line(arguments, message, netlap, cfg):
    status, out, errors = netlap("verify", cfg, *arguments)
    assert (status, out, errors.count("\n")) == (2, "", 1)
    assert message in errors
