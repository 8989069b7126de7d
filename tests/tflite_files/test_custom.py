"""Custom operators: MediaPipe's, the SSD models' post-processing, and users' own."""

import math
import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers
from scipy.ndimage import map_coordinates

import netlap_engine
from netlap_engine.formats import custom
from tests.engine.graphs import assert_close
from tests.tflite_files.models import Model, assert_agrees, assert_same, const, op, run, run_in_litert, w, x

SAME, VALID = 1, 2  # as LiteRT's C interface numbers them


def flex(**values):
    return bytes(flexbuffers.Dumps(values))


def pool_options(padding, size, stride):
    return struct.pack("<10i", padding, *stride[::-1], *size[::-1], *[0] * 5)


def ssd(anchors=700, classes=4, background=1, **changes):
    settings = {"max_detections": 10, "max_classes_per_detection": 1, "num_classes": classes}
    settings |= {"nms_score_threshold": 1e-8, "nms_iou_threshold": 0.5}
    settings |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    operands = (
        x(1, anchors, 6),
        x(1, anchors, classes + background, within=(0, 1)),
        w(anchors, 4, within=(0.3, 0.6)),
    )
    return Model(
        op("TFLite_Detection_PostProcess", *operands, options=flex(**settings | changes), to=[None] * 4)
    )


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"background": 0, "max_classes_per_detection": 3, "nms_iou_threshold": 0.2},
        {"nms_score_threshold": 0.998},
        {"nms_score_threshold": 2.0},
        {"max_detections": 90, "nms_iou_threshold": 0.3},
        {"use_regular_nms": True, "max_detections": 100, "nms_iou_threshold": 0.3},
        {"use_regular_nms": True, "detections_per_class": 2},
    ],
    ids=str,
)
def test_post_processing_finds_litert_s_boxes(changes, device):
    model = ssd(**changes)
    expected = run_in_litert(bytes(model), model.inputs)
    *lists, count = expected.values()
    for values in lists:  # LiteRT may leave the rest unwritten
        values[:, int(count[0]) * changes.get("max_classes_per_detection", 1) :] = 0
    assert_same(run(model, device), expected)


@pytest.mark.parametrize("limits", [(9, 0.3, 0.1), (60, 0.1, 0.5), (9, 0.3, 0.1, 0.0), (30, 0.8, 0.3, 0.25)])
def test_suppression_keeps_litert_s_boxes(limits):
    kinds = ["int32", "float32", "int32"][:: 5 - len(limits)]
    assert_agrees(
        op(f"NON_MAX_SUPPRESSION_V{len(limits) + 1}", x(50, 4), x(50, within=(0, 1)), *limits, to=kinds)
    )


@pytest.mark.parametrize(("padding", "size"), [(SAME, (2, 2)), (SAME, (4, 4)), (VALID, (3, 4))])
def test_mediapipes_transposed_convolution(padding, size):
    operands = x(1, 4, 6, 3), w(5, *size, 3), w(5)
    shape = [
        2 * extent - 2 + (side if padding == VALID else 2) for extent, side in zip((4, 6), size, strict=True)
    ]
    settings = struct.pack("<3i", padding, 2, 2)
    model = Model(op("Convolution2DTransposeBias", *operands, options=settings, to=x(1, *shape, 5)))
    assert_same(run(model), run_in_litert(bytes(model), model.inputs, usual_kernels=True))


def test_pooling_with_places_and_unpooling_leave_each_windows_largest_value():
    settings = pool_options(SAME, (2, 3), (2, 3))
    largest, places = op("MaxPoolingWithArgmax2D", x(1, 4, 6, 2), options=settings, to=[None] * 2)
    model = Model([largest, places, op("MaxUnpooling2D", largest, places, options=settings)])
    (image,), (got_largest, got_places, spread) = model.inputs.values(), run(model).values()
    windows = image.reshape(1, 2, 2, 2, 3, 2).transpose(0, 1, 3, 5, 2, 4).reshape(1, 2, 2, 2, 6)
    np.testing.assert_array_equal(got_largest, windows.max(-1))
    np.testing.assert_array_equal(got_places.astype(int), windows.argmax(-1))
    np.testing.assert_array_equal(spread, np.where(np.isin(image, got_largest), image, 0))


def sampled(image, columns, rows, mode):
    planes = [
        map_coordinates(plane, [rows, columns], order=1, mode=mode) for plane in np.moveaxis(image[0], -1, 0)
    ]
    return np.stack(planes, -1)


def test_the_resampler_reads_between_pixels_and_zeros_beyond_them():
    model = Model(op("Resampler", x(1, 5, 6, 2), x(1, 7, 8, 2, within=(-2, 7))))
    (image, places), (got,) = model.inputs.values(), run(model).values()
    assert_close(got, sampled(image, places[..., 0], places[..., 1], "grid-constant"))


def test_a_transform_moves_landmarks_and_crops_a_tensor():
    matrix = np.eye(4, dtype=np.float32)
    matrix[:2] = [[0.9, -0.4, 0, 1.3], [0.5, 0.8, 0, -0.7]]
    settings = flex(output_width=6, output_height=4)
    crop = op("TransformTensorBilinear", x(1, 5, 6, 2), const(matrix[None]), options=settings)
    model = Model([crop, op("TransformLandmarks", x(1, 9, 3), const(matrix[None]))])
    (image, points), (cropped, moved) = model.inputs.values(), run(model).values()
    assert_close(moved, points @ matrix[:3, :3].T + matrix[:3, 3])
    rows, columns = np.mgrid[:4, :6] + 0.5
    places = (matrix[axis, 0] * columns + matrix[axis, 1] * rows + matrix[axis, 3] - 0.5 for axis in (0, 1))
    assert_close(cropped[0], sampled(image, *places, "constant"))


def test_the_transform_of_landmarks_maps_the_crop_onto_their_turned_box():
    turn = np.array([[math.cos(0.6), -math.sin(0.6)], [math.sin(0.6), math.cos(0.6)]])
    upright = np.array([[1, 2], [1, 5], [7, 3], [3, 6], [90, 90]])  # the second is below the first
    settings = {"left_rotation_idx": 0, "right_rotation_idx": 1, "target_rotation_radians": math.pi / 2}
    settings |= {
        "subset_idxs": [0, 2, 3],
        "output_width": 16,
        "output_height": 8,
        "scale_x": 2.0,
        "scale_y": 1.5,
    }
    model = Model(op("Landmarks2TransformMatrix", x(1, 5, 3), options=flex(**settings)))
    model.inputs["t0"][0, :, :2] = upright @ turn.T
    (matrix,) = run(model).values()
    corners = np.array([[0, 0, 0, 1], [16, 8, 0, 1]]) @ matrix[0].T
    assert_close(corners[:, :2], np.array([[-2, 1], [10, 7]]) @ turn.T)


def test_a_registered_operator_gets_its_options_and_the_files_axis_order(monkeypatch):
    monkeypatch.setattr(custom, "_REGISTERED", {})
    netlap_engine.register_operator("Shift", lambda inputs, given: np.roll(inputs[0], given["by"][1], -1))
    padded = op("PAD", x(1, 2, 2, 3), [[0, 0], [1, 0], [0, 0], [0, 0]])
    model = Model([padded, op("Shift", padded, options=flex(by=[0, 1]))])
    image, shifted = run(model).values()
    np.testing.assert_array_equal(shifted, np.roll(image, 1, -1))
