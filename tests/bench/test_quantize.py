"""`netlap quantize`, and a trained detector in each precision."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import netlap_engine
from netlap_engine.passes.grids import known_grids
from tests.bench import harness
from tests.engine.ncnn_format.oracle import run_stock

CLASSIFIER = """7767517
5 5
Input x 0 1 x 0=8 1=6 2=3
Convolution a 1 1 x a 0=8 1=3 6=216 9=1
Convolution b 1 1 a b 0=8 1=1 6=64
Pooling p 1 1 b p 0=1 4=1
InnerProduct y 1 1 p y 0=5 2=40
"""
CAR, DOG, BICYCLE = 2, 16, 1


@pytest.fixture
def netlap(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder with a small classifier and three pictures."""
    monkeypatch.chdir(tmp_path)
    netlap_engine.load(CLASSIFIER.encode()).save("small.param")
    Path("pictures/more").mkdir(parents=True)
    for name, level in (("a.png", 40), ("B.JPG", 100), ("more/c.bmp", 200)):
        Image.new("RGB", (20, 15), (level, level // 2, 10)).save(f"pictures/{name}")
    return lambda *words: harness.netlap(capsys, *words)


def test_the_ranges_come_from_all_the_prepared_pictures(netlap):
    Path("pictures/labels.txt").write_text("cat")
    Path("pictures/._a.png").write_text("what macOS leaves")
    status, out, err = netlap(
        "quantize", "small.param", "q.param", "--images", "pictures", "--scale", "1/100"
    )
    assert (status, out.splitlines()[:2]) == (0, ["q.param", "q.bin"])
    assert "calibrating on 3 pictures" in err and "passed over 1 of the files" in err
    assert re.findall(r" 8=(\d+)", Path("q.param").read_text()) == ["102", "2", "2"]
    graph = netlap_engine.load("q.param", "q.bin").graph()
    assert next(iter(known_grids(graph).values())).scale == 127 / 2
    tensor, mean, least, error = out.splitlines()[-1].split()
    assert tensor == "y" and 0.99 < float(least) <= float(mean) and 0 < float(error) < 0.1


def test_a_poor_result_is_warned_of(netlap):
    Image.new("RGB", (20, 15), (255, 255, 255)).save("pictures/white.png")
    for name in ("a.png", "B.JPG", "more/c.bmp"):  # these lie within one step of the grid
        Image.new("RGB", (20, 15), (1, 0, 1)).save(f"pictures/{name}")
    status, _, err = netlap("quantize", "small.param", "q.param", "--images", "pictures", "--mean", "0.5")
    assert status == 0 and "changes this model's answers much" in err


def test_convert_keeps_a_model_quantised_unless_told(netlap):
    assert netlap("quantize", "small.param", "q.onnx", "--images", "pictures", "--percentile", "99.9")[0] == 0
    assert netlap("convert", "q.onnx", "kept.param")[0] == 0
    assert netlap("convert", "kept.param", "float.param", "--precision", "fp32")[0] == 0
    assert [Path(name).read_text().count(" 8=") for name in ("kept.param", "float.param")] == [3, 0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("q.param --images empty", "empty: it holds no picture"),
        ("q.param --images nowhere", "nowhere: No such file"),
        ("q.param --images pictures/a.png", "a.png: Not a directory"),
        ("q.param --images broken", "cut.png: "),
        ("small.param --images pictures", "small.param already exists"),
        ("taken.param --images pictures", "taken.bin already exists"),
        ("dangling.onnx --images pictures", "dangling.onnx already exists"),
        ("nowhere/q.param --images pictures", "there is no folder nowhere"),
        ("q.tflite --images pictures", "must end in .param or .onnx"),
        ("q.param --images pictures --percentile 0.999", "from 50 to 100"),
        ("q.param --images pictures --mean red", "bad --mean"),
    ],
)
def test_bad_input_is_named_before_any_calibration(netlap, words, message):
    Path("empty").mkdir()
    Path("broken").mkdir()
    Path("broken/cut.png").write_bytes(Path("pictures/a.png").read_bytes()[:50])
    Path("taken.bin").write_text("mine")
    Path("dangling.onnx").symlink_to("nothing")
    before = sorted(Path().iterdir())
    status, out, err = netlap("quantize", "small.param", *words.split())
    assert (status, out) == (2, "") and message in err and "calibrating" not in err
    assert sorted(Path().iterdir()) == before


@pytest.fixture
def yolo(shared):
    return shared / "models/trained/yolo-fastest-1.1/yolo-fastest-1.1"


def assert_main_objects(yolo, boxes):
    """Rows of class, score and corners as fractions hold Darknet's own car, dog and bicycle."""
    expected = json.loads(yolo.with_name("detections.json").read_text())["darknet"]
    for kind in (CAR, DOG, BICYCLE):
        best = next(box for box in expected if box["class_id"] == kind)
        centre, size = np.array([[best["cx"], best["cy"]], [best["w"], best["h"]]])
        corners = boxes[boxes[:, 0] == kind, 2:]
        sides = np.minimum(corners[:, 2:], centre + size / 2) - np.maximum(corners[:, :2], centre - size / 2)
        common = sides.clip(0).prod(1)
        union = (corners[:, 2:] - corners[:, :2]).prod(1) + size.prod() - common
        assert (common / union).max(initial=0) > 0.65, best["name"]
    assert boxes[0, 0] == CAR and len(boxes) <= len(expected) + 2


def detected(netlap, yolo, model, *words):
    status, out, err = netlap("detect", model, yolo.parents[1] / "dog.jpg", "--threshold", "0.25", *words)
    assert status == 0, err
    return np.array([line.split()[:6] for line in out.splitlines()[1:]], float) / (1, 1, 768, 576, 768, 576)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16", pytest.param("int8", marks=pytest.mark.slow)])
def test_yolo_fastest_finds_the_main_objects_in_each_precision(netlap, yolo, precision):
    assert_main_objects(yolo, detected(netlap, yolo, f"{yolo}.cfg", "--precision", precision))


def calibrated_on_other_views(netlap, yolo, suffix):
    """Of the one photograph at hand, so that the input that is judged is not among the samples."""
    Path("views").mkdir()
    with Image.open(yolo.parents[1] / "dog.jpg") as dog:
        ImageOps.mirror(dog).save("views/mirrored.bmp")
        dog.crop((60, 150, 560, 560)).save("views/near.bmp")
    assert netlap("quantize", f"{yolo}{suffix}", "q.param", "--images", "views")[0] == 0
    return {"data": np.load(yolo.with_name("input_rgb_u8.npy")) / 255}


def test_yolo_fastest_quantised_from_ncnn_finds_them_here_and_in_ncnn(netlap, yolo):
    inputs = calibrated_on_other_views(netlap, yolo, ".param")
    assert_main_objects(yolo, detected(netlap, yolo, "q.param"))
    Path("lower.param").write_text(Path("q.param").read_text().replace(" 2=0.55", " 2=0.25"))
    (boxes,) = run_stock("lower.param", "q.bin", inputs).values()
    assert_main_objects(yolo, boxes - (1, 0, 0, 0, 0, 0))


def test_yolo_fastest_quantised_from_darknet_finds_them_here_and_in_ncnn(netlap, yolo):
    inputs = calibrated_on_other_views(netlap, yolo, ".cfg")
    finder = netlap_engine.BoxFinder(netlap_engine.load(f"{yolo}.cfg").graph())
    assert_main_objects(yolo, finder.find(run_stock("q.param", "q.bin", inputs)))
    with netlap_engine.load("q.param", "q.bin").compile("reference") as runner:
        assert_main_objects(yolo, finder.find(runner.run(inputs)))
