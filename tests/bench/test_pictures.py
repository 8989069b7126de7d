"""`netlap classify` and `netlap detect`."""

import json
import struct

import numpy as np
import pytest
from PIL import Image

from netlap.vision import pictures
from netlap.vision.labels import read_labels
from netlap.vision.preparation import Preprocessing, prepare
from netlap_engine import NetlapWarning, UsageError
from tests.bench import harness

# Its scores are the picture's mean red, green and blue, after preparation.
COLOURS = (
    "7767517\n3 3\nInput x 0 1 x 0=8 1=6 2=3\nPooling p 1 1 x p 0=1 4=1\nInnerProduct y 1 1 p y 0=3 2=9\n"
)


@pytest.fixture
def netlap(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder with a small classifier; returns its status, rows and messages."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "colours.param").write_text(COLOURS)
    (tmp_path / "colours.bin").write_bytes(struct.pack("<I", 0) + np.eye(3, dtype="<f4").tobytes())
    (tmp_path / "names.txt").write_text("bright red\ngreen\nblue\n")
    Image.new("RGB", (40, 30), (250, 120, 10)).save("orange.png")

    def run(*words):
        status, out, err = harness.netlap(capsys, *words)
        header, *lines = out.splitlines() or [""]
        return status, [line.split(None, len(header.split()) - 1) for line in lines], err

    return run


@pytest.fixture
def trained(shared):
    return shared / "models/trained"


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


@pytest.mark.parametrize(
    ("flags", "logits"),
    [
        ([], (np.array([250, 120, 10]) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]),
        (["--scale", "1/100"], np.array([2.5, 1.2, 0.1])),
        (["--scale", "0.01,0.02,0.01", "--mean", "10,0,100", "--bgr"], np.array([0, 2.4, 1.5])),
        (["--mean", "249,120,12", "--fit", "stretch"], np.array([1.0, 0, -2])),
    ],
)
def test_classify_prints_the_best_classes_with_their_labels(netlap, flags, logits):
    status, rows, _ = netlap(
        "classify", "colours.param", "orange.png", "--labels", "names.txt", "--top", 2, *flags
    )
    best = np.argsort(-logits)[:2]
    assert status == 0
    assert [(int(row[0]), row[2]) for row in rows] == [(i, ["bright red", "green", "blue"][i]) for i in best]
    np.testing.assert_allclose([float(row[1]) for row in rows], softmax(logits)[best], atol=1e-4)


def test_probabilities_do_not_go_through_a_second_softmax(netlap, tmp_path):
    _, expected, _ = netlap("classify", "colours.param", "orange.png", "--device", "reference")
    (tmp_path / "colours.param").write_text(COLOURS.replace("3 3", "4 4") + "Softmax s 1 1 y s")
    assert netlap("classify", "colours.param", "orange.png", "--device", "reference")[1] == expected


def test_synthetic_weights_get_a_warning(netlap):
    status, rows, messages = netlap("classify", "cifar", "orange.png", "--device", "reference")
    assert (status, len(rows)) == (0, 5)
    assert "cifar has no weights file" in messages


def detect(netlap, trained, suffix, *flags, picture=None):
    model = trained / f"yolo-fastest-1.1/yolo-fastest-1.1.{suffix}"
    status, rows, _ = netlap(
        "detect", model, picture or trained / "dog.jpg", "--labels", trained / "coco.names", *flags
    )
    assert status == 0
    return [row[-1] for row in rows], np.array([row[1:-1] for row in rows], float)


def test_detect_finds_darknets_objects_and_draws_them(netlap, trained):
    labels, numbers = detect(netlap, trained, "cfg", "--out", "boxes.png")
    darknet = json.loads((trained / "yolo-fastest-1.1/detections.json").read_text())["darknet_from_jpeg"]
    assert labels == [row["name"] for row in darknet]
    np.testing.assert_allclose(numbers[:, 0], [row["score"] for row in darknet], atol=0.01)
    corners = [
        [(r[c] + side * r[s] / 2) * n for side in (-1, 1) for c, s, n in (("cx", "w", 768), ("cy", "h", 576))]
        for r in darknet
    ]
    np.testing.assert_allclose(numbers[:, 1:], corners, atol=2)

    changed = np.asarray(Image.open("boxes.png")) != np.asarray(Image.open(trained / "dog.jpg"))
    left, _, right, bottom = numbers[0, 1:].astype(int)
    assert changed[bottom, left:right].any(1).all()
    assert not changed[530:].any()


def test_an_ncnn_detection_layer_has_its_own_threshold_which_the_flag_replaces(netlap, trained):
    assert detect(netlap, trained, "param", "--device", "reference")[0] == ["car", "dog"]
    assert "bicycle" in detect(netlap, trained, "param", "--device", "reference", "--threshold", 0.3)[0]
    assert detect(netlap, trained, "param", "--device", "reference", "--threshold", 1)[0] == []


def test_letterboxed_and_rotated_pictures_give_boxes_in_the_upright_picture(netlap, trained):
    _, stretched = detect(netlap, trained, "cfg", "--device", "reference")
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned clockwise
    Image.open(trained / "dog.jpg").transpose(Image.Transpose.ROTATE_90).save("turned.png", exif=exif)
    assert np.array_equal(
        detect(netlap, trained, "cfg", "--device", "reference", picture="turned.png")[1], stretched
    )
    labels, boxed = detect(netlap, trained, "cfg", "--device", "reference", "--fit", "letterbox")
    centres = (box[1:].reshape(2, 2).mean(0) for box in (boxed[labels.index("car")], stretched[0]))
    np.testing.assert_allclose(*centres, atol=15)


@pytest.mark.parametrize("sampling", ["centres", "corners", "smooth"])
@pytest.mark.parametrize("fit", ["stretch", "letterbox", "crop"])
@pytest.mark.parametrize("size", [(300, 200), (150, 400)])
def test_a_place_in_the_input_maps_back_to_the_picture(size, fit, sampling):
    picture, (x, y) = Image.new("L", size), (size[0] // 2, size[1] // 2)
    corners = x - 40, y - 10, x + 20, y + 50
    picture.paste(255, corners)
    prepared = prepare(
        picture.convert("RGB"), (1, 3, 96, 128), Preprocessing(fit, sampling=sampling, border=0)
    )
    rows, columns = np.nonzero(prepared.tensor[0, 0] > 0.5)
    seen = np.array(
        [[columns.min() / 128, rows.min() / 96, (columns.max() + 1) / 128, (rows.max() + 1) / 96]]
    )
    np.testing.assert_allclose(prepared.in_picture(seen)[0], corners, atol=3)


def test_inputs_that_are_grey_or_have_their_channels_last():
    picture, how = Image.new("RGB", (9, 7), (255, 0, 51)), Preprocessing("stretch")
    np.testing.assert_allclose(prepare(picture, (1, 5, 6, 3), how).tensor[0, 2, 2], [1, 0, 0.2], atol=1e-6)
    np.testing.assert_allclose(prepare(picture, (1, 5, 6), how).tensor, 82 / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("mode", "colour", "name", "expected"),
    [
        ("L", 77, "a.png", (77, 77, 77)),
        ("I;16", 77 * 257, "a.png", (77, 77, 77)),
        ("1", 1, "a.bmp", (255, 255, 255)),
        ("RGBA", (10, 20, 30, 255), "a.png", (10, 20, 30)),
        ("RGBA", (10, 20, 30, 0), "a.png", (255, 255, 255)),
        ("LA", (0, 128), "a.png", (127, 127, 127)),
        ("P", (10, 20, 30), "a.gif", (10, 20, 30)),
        ("CMYK", (255, 0, 0, 0), "a.tif", (0, 255, 255)),
    ],
)
def test_any_kind_of_picture_becomes_rgb(tmp_path, mode, colour, name, expected):
    Image.new(mode, (3, 2), colour).save(tmp_path / name)
    assert pictures.read(tmp_path / name).getpixel((1, 1)) == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "data",
    [
        "C#\r\n狗 and cat".encode("utf-8-sig"),
        "# mine\n\n C#\t\n狗\tand cat # two\n\n".encode("utf-16"),
        "__background__\nC#\n狗 and cat\n".encode(),
    ],
)
def test_a_labels_file_as_people_have_it(tmp_path, data):
    (tmp_path / "names").write_bytes(data)
    assert read_labels(tmp_path / "names", 2) == ["C#", "狗 and cat"]


def test_too_many_labels_are_a_warning_and_too_few_an_error(tmp_path):
    (tmp_path / "names").write_text("a\nb\nc")
    with pytest.warns(NetlapWarning, match="using the first 2"):
        assert read_labels(tmp_path / "names", 2) == ["a", "b"]
    with pytest.raises(UsageError, match="3 labels, but the network has 4 classes"):
        read_labels(tmp_path / "names", 4)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("classify colours.param none.png", "none.png: No such file"),
        ("classify colours.param names.txt", "names.txt: not a picture"),
        ("classify colours.param cut.png", "cut.png: image file is truncated"),
        ("classify colours.param orange.png --labels colours.bin", "binary file"),
        ("classify colours.param orange.png --mean 1,2", "bad --mean '1,2'"),
        ("classify colours.param orange.png --scale 1/0", "bad --scale '1/0'"),
        ("classify colours.param orange.png --fit squeeze", "choose from stretch, letterbox, crop"),
        ("classify yolov3-tiny orange.png", "use `netlap detect`"),
        ("classify yolov1-tiny orange.png", "use `netlap detect`"),
        ("detect colours.param orange.png", "not in YOLO heads"),
        ("detect yolov3-tiny orange.png --threshold 25", "threshold must be from 0 to 1"),
        ("detect yolov3-tiny orange.png --out orange.png", "also a file to be read"),
        ("detect yolov3-tiny orange.png --out absent/a.png", "there is no folder absent"),
        ("detect yolov3-tiny orange.png --out names.txt", "must end as a picture's does"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(netlap, tmp_path, words, message):
    (tmp_path / "cut.png").write_bytes((tmp_path / "orange.png").read_bytes()[:-40])
    status, rows, messages = netlap(*words.split())
    assert (status, rows, messages.count("\n")) == (2, [], 1)
    assert message in messages


def test_a_number_sign_before_a_digit_is_part_of_a_label(tmp_path):
    (tmp_path / "a.txt").write_text("size #2\ncat # a note\n")
    assert read_labels(tmp_path / "a.txt", 2) == ["size #2", "cat"]


def test_labels_are_drawn_in_their_own_letters_or_with_a_warning(tmp_path):
    def drawn(label):
        box = pictures.Box(0, label, 0.5, (5, 30, 90, 60))
        pictures.write_with_boxes(Image.new("RGB", (200, 80)), [box], tmp_path / "a.png", "PNG")
        return (tmp_path / "a.png").read_bytes()

    assert len({drawn("é"), drawn("ü"), drawn("я"), drawn("ж")}) == 4
    with pytest.warns(NetlapWarning, match="no installed font"):
        drawn("\U000e1234")
