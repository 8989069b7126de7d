"""Every command on a TFLite file."""

import numpy as np
import pytest
from PIL import Image

from tests.bench.harness import netlap
from tests.tflite_files.cases import conv
from tests.tflite_files.models import Model, const, op, options, run_in_litert, w, x
from tests.tflite_files.test_custom import flex

COLOUR = 255, 0, 51


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (100, 100), COLOUR).save("a.png")

    def run(model, *words):
        (tmp_path / "a.tflite").write_bytes(bytes(model))
        status, out, err = netlap(capsys, *words)
        assert status == 0, err
        return out

    return run


@pytest.mark.parametrize("suffix", [".onnx", ".param"])
def test_convert_and_verify(command, suffix):
    model = Model(op("HARD_SWISH", conv(conv(x(1, 16, 16, 3), w(8, 3, 3, 3)), w(4, 1, 1, 8))))
    assert "1x16x16x3" in command(model, "info", "a.tflite")
    assert "output right" in command(model, "profile", "a.tflite", "--loops", 2)
    command(model, "verify", "a.tflite", "--device", "cpu")
    command(model, "convert", "a.tflite", f"b{suffix}")
    command(model, "verify", "a.tflite", f"b{suffix}")


def test_classify_gives_litert_s_best_class(command):
    features = conv(x(1, 8, 8, 3), w(7, 1, 1, 3))
    model = Model(op("MEAN", features, [1, 2], options=options("Reducer", keep_dims=False)))
    pixels = np.broadcast_to(np.float32(COLOUR) / 127.5 - 1, (1, 8, 8, 3))
    (scores,) = run_in_litert(bytes(model), dict.fromkeys(model.inputs, pixels)).values()
    assert f"class {scores.argmax()}" in command(model, "classify", "a.tflite", "a.png", "--top", 1)


def test_detect_decodes_an_ssd(command):
    """One anchor of 0.2 by 0.4 about (0.5, 0.3), and a score for each colour."""
    mean = op("MEAN", x(1, 8, 8, 3), [1, 2], options=options("Reducer", keep_dims=False))
    operands = (
        const(np.zeros((1, 1, 4), np.float32)),
        op("RESHAPE", mean, [1, 1, 3]),
        const(np.float32([[0.5, 0.3, 0.2, 0.4]])),
    )
    settings = {"max_detections": 4, "max_classes_per_detection": 1, "num_classes": 3}
    settings |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.5}
    settings |= dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale"), 1.0)
    model = Model(op("TFLite_Detection_PostProcess", *operands, options=flex(**settings), to=[None] * 4))
    words = command(model, "detect", "a.tflite", "a.png").splitlines()[-1].split()
    assert words[-6:] == ["10", "40", "50", "60", "class", "0"]
