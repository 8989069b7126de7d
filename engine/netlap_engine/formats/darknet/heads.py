"""The detection sections: [yolo], [region] and [detection]."""

import math

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.darknet.cfg import OptionError
from netlap_engine.formats.darknet.context import Context

MAX_ANCHORS = 10_000


def _anchors(layer: Context) -> list[tuple[float, float]]:
    count = layer.section.positive("num", 1)
    if count > MAX_ANCHORS:
        raise OptionError("num", f"num is {count}, over the limit of {MAX_ANCHORS:,} anchors")
    given = layer.section.numbers("anchors")
    if 0 < len(given) < 2 * count:
        layer.section.warn(
            "anchors",
            f"num={count} needs {2 * count} numbers, not {len(given)}; as in Darknet, the rest are 0.5",
        )
    values = (given + [0.5] * 2 * count)[: 2 * count]
    return list(zip(values[::2], values[1::2], strict=True))


def _require_four_coordinates(layer: Context, default: int) -> None:
    if (coords := layer.section.integer("coords", default)) != 4:
        raise OptionError("coords", f"coords={coords} is not supported; a box has 4", UnsupportedError)


def yolo(layer: Context) -> str:
    section = layer.section
    anchors = _anchors(layer)
    mask = section.integers("mask") or list(range(len(anchors)))
    if not all(0 <= index < len(anchors) for index in mask):
        raise OptionError(
            "mask", f"mask={section.text('mask', '')} names an anchor beyond num={len(anchors)}"
        )
    distance_powers = {"greedynms": 0.6, "diounms": section.number("beta_nms", 0.6)}
    head = ops.YoloHead(
        section.positive("classes", 20),
        tuple(anchors[index] for index in mask),
        scale_xy=section.number("scale_x_y", 1.0),
        new_coords=bool(section.integer("new_coords", 0)),
        distance_power=distance_powers.get(section.text("nms_kind", "default")),
    )
    return layer.graph.add(head, layer.previous)


def region(layer: Context) -> str:
    """In pjreddie's layout under either fork, so that all heads decode alike."""
    _require_four_coordinates(layer, 4)
    head = ops.YoloHead(
        layer.section.positive("classes", 20),
        tuple(_anchors(layer)),
        anchors_in_cells=True,
        class_softmax=bool(layer.section.integer("softmax", 0)),
    )
    return layer.graph.add(head, layer.previous)


def detection(layer: Context) -> str:
    graph, section = layer.graph, layer.section
    _require_four_coordinates(layer, 1)
    classes, side = section.positive("classes", 1), section.positive("side", 7)
    head = ops.YoloV1Head(classes, side, section.positive("num", 1), bool(section.integer("sqrt", 0)))
    shape = (math.prod(graph.shape(layer.previous)), 1, 1)
    head.infer([shape], {})  # a wrong size is told as such, before a slice fails on it
    x = lowering.reshape(graph, layer.previous, shape)
    if section.integer("softmax", 0):
        count = side * side * classes
        scores = lowering.cut(graph, x, 0, range(count))
        scores = graph.add(ops.Softmax(1), graph.add(ops.Reshape((side * side, classes)), scores))
        scores = graph.add(ops.Reshape((count, 1, 1)), scores)
        x = graph.add(ops.Concat(0), scores, lowering.cut(graph, x, 0, range(count, shape[0])))
    return graph.add(head, x)
