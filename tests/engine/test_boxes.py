"""Decoding and suppressing boxes, against Darknet's own results."""

import json

import numpy as np
import pytest

import netlap_engine
from netlap_engine import BoxFinder, UsageError
from netlap_engine.ops import boxes
from tests.engine.darknet_oracle import public_network
from tests.engine.graphs import Sketch


def as_centres(rows):
    return np.column_stack([rows[:, :2], (rows[:, 2:4] + rows[:, 4:]) / 2, rows[:, 4:] - rows[:, 2:4]])


def test_a_trained_detector_gives_darknets_boxes(shared):
    folder = shared / "models/trained/yolo-fastest-1.1"
    network = netlap_engine.load(folder / "yolo-fastest-1.1.cfg", folder / "yolo-fastest-1.1.weights")
    finder = BoxFinder(network.graph())
    with network.compile("reference", outputs=finder.tensors) as runner:
        found = finder.find(runner.run(np.load(folder / "input_rgb_u8.npy") / 255))
    darknet = json.loads((folder / "detections.json").read_text())["darknet"]
    expected = [[row[key] for key in ("class_id", "score", "cx", "cy", "w", "h")] for row in darknet]
    np.testing.assert_allclose(as_centres(found), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["yolov1-tiny", "yolov2-tiny", "yolov3-tiny", "yolov4-tiny", "yolov7-tiny"])
def test_every_kind_of_head_gives_darknets_candidates(shared, tmp_path, name):
    network, x, darknet = public_network(shared, name, tmp_path)
    expected = darknet["candidates"]
    finder = BoxFinder(network.graph(), threshold=min(expected[:, 1].min() - 1e-3, 1), overlap=1)
    with network.compile("reference", outputs=finder.tensors) as runner:
        found = as_centres(finder.find(runner.run(x)))
    assert len(expected) >= 10
    assert all(np.isclose(found, row, rtol=1e-3, atol=1e-4).all(1).any() for row in expected)
    assert abs(found[0, 1] - expected[:, 1].max()) < 1e-4


def plain_greedy_rule(rows, limit, power, in_classes):
    kept = rows[:0]
    for row in boxes.best_first(rows):
        rivals = (kept[kept[:, 0] == row[0]] if in_classes else kept).astype(float)
        starts, ends = rivals[:, 2:4], rivals[:, 4:]
        shared = np.maximum(np.minimum(ends, row[4:]) - np.maximum(starts, row[2:4]), 0).prod(1)
        overlaps = shared / ((ends - starts).prod(1) + np.prod(row[4:] - row[2:4]) - shared)
        if power:
            distances = (((starts + ends - row[2:4] - row[4:]) / 2) ** 2).sum(1)
            diagonals = ((np.maximum(ends, row[4:]) - np.minimum(starts, row[2:4])) ** 2).sum(1)
            overlaps -= (distances / diagonals) ** power
        if not (overlaps > limit).any():
            kept = np.vstack([kept, row])
    return kept


@pytest.mark.parametrize("in_classes", [False, True])
@pytest.mark.parametrize(
    ("limit", "power", "extent"),
    [(0.1, None, 1), (0.45, None, 1), (0.45, 0.6, 1), (0, None, 1), (0.3, None, 9)],
)
def test_suppression_equals_the_plain_greedy_rule(limit, power, extent, in_classes):
    """With more boxes in a class than are settled at once, and at `extent` 9 mostly outside the picture."""
    random, count = np.random.default_rng(0), 1300
    centres, sizes = random.random((count, 2)) - 0.1, np.exp(random.normal(-2, 0.7, (count, 2)))
    rows = boxes.from_centres(
        random.integers(0, 2, count), random.random(count), *extent * np.array([centres, sizes])
    )
    kept = plain_greedy_rule(rows, limit, power, in_classes)
    assert 20 < len(kept) < count - 100
    assert np.array_equal(
        (boxes.suppress_in_classes if in_classes else boxes.suppress)(rows, limit, power), kept
    )


def test_a_hidden_box_hides_nothing_however_long_the_chain():
    steps = np.arange(600)
    centres = np.column_stack([steps / 600, np.full(600, 0.5)])
    rows = boxes.from_centres(np.zeros(600), 1 - steps / 600, centres, np.full((600, 2), 3 / 600))
    assert np.array_equal(boxes.suppress(rows, 0.4), rows[::2])


def test_empty_and_infinite_boxes_neither_hide_nor_are_hidden():
    corners = [[0, 0, 1, 1], [0.5, 0.5, 0.5, 0.5], [-np.inf, 0, np.inf, 1], [np.nan] * 4, [0, 0, 1, 0.9]]
    rows = np.float32(np.column_stack([np.zeros(5), [0.6, 0.9, 0.8, 0.7, 0.5], corners]))
    assert np.array_equal(boxes.suppress(rows, 0.45), rows[[1, 2, 3, 0]], equal_nan=True)


def table_graph(*shape):
    net = Sketch()
    net.input("picture", (1, 3, 100, 200))
    return net.finish([net.input("table", shape)])


@pytest.mark.parametrize("decoder", ["yolov5", "yolov8"])
def test_a_table_of_boxes_in_pixels(decoder):
    table = np.zeros((10, 6), np.float32)
    table[:4] = [
        [50, 50, 20, 40, 0.1, 0.9],
        [51, 50, 20, 40, 0, 0.8],
        [51, 50, 20, 40, 0.6, 0.3],
        [9, 9, 2, 2, 0.2, 0],
    ]
    table = np.insert(table * [1, 1, 1, 1, 2, 2], 4, 0.5, axis=1) if decoder == "yolov5" else table.T
    finder = BoxFinder(table_graph(1, *table.shape), decoder=decoder)
    assert finder.classes == 2
    expected = [[1, 0.9, 0.2, 0.3, 0.3, 0.7], [0, 0.6, 0.205, 0.3, 0.305, 0.7]]
    np.testing.assert_allclose(finder.find({"table": table[None]}), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "decoder", "message"),
    [
        ((1, 84, 8400), None, "ends in 1x84x8400.* name its decoder: yolov5 or yolov8"),
        ((1, 84, 8400), "yolo8", "did you mean 'yolov8'"),
        ((1, 1000), "yolov8", r"needs \(4 \+ classes\) x boxes, but the output is 1x1000"),
    ],
)
def test_a_missing_or_wrong_decoder_is_named(shape, decoder, message):
    with pytest.raises(UsageError, match=message):
        BoxFinder(table_graph(*shape), decoder=decoder)
