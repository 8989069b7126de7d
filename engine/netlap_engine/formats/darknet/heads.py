"""The detection sections: [yolo], [region] and [detection]."""

import math
from collections.abc import Sequence
from dataclasses import replace

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.darknet import tree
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
    """Also [Gaussian_yolo]. A slip in what only box decoding reads costs the boxes, and not the timing."""
    section = layer.section
    mask = section.integers("mask") or range(min(section.positive("num", 1), MAX_ANCHORS + 1))
    head = ops.YoloHead(
        section.positive("classes", 20),
        ((1.0, 1.0),) * len(mask),
        scale_xy=section.number("scale_x_y", 1.0),
        new_coords=bool(section.integer("new_coords", 0)),
        gaussian=section.kind != "yolo",
    )
    try:
        head = _with_decoding(layer, head, mask)
    except OptionError as error:
        section.warn(error.key, f"{error}, so the network can be timed but its boxes not decoded")
        head = replace(head, undecodable=f"{section.where(error.key)}: {error}")
    return layer.graph.add(head, layer.previous)


def _with_decoding(layer: Context, head: ops.YoloHead, mask: Sequence[int]) -> ops.YoloHead:
    section, anchors = layer.section, _anchors(layer)
    if not all(0 <= index < len(anchors) for index in mask):
        raise OptionError(
            "mask", f"mask={section.text('mask', '')[:80]} names an anchor beyond num={len(anchors)}"
        )
    if head.gaussian and section.text("yolo_point", "center") != "center":
        raise OptionError("yolo_point", "only yolo_point=center is supported")
    powers = {"greedynms": 0.6, "diounms": section.number("beta_nms", 0.6)}
    power = powers.get(section.text("nms_kind", "default"))
    return replace(head, anchors=tuple(anchors[index] for index in mask), distance_power=power)


def region(layer: Context) -> str:
    """In pjreddie's layout under either fork, so that all heads decode alike."""
    _require_four_coordinates(layer, 4)
    classes = layer.section.positive("classes", 20)
    parents = tree.read_parents(layer.section, classes)
    class_softmax = bool(layer.section.integer("softmax", 0)) and not parents
    head = ops.YoloHead(classes, tuple(_anchors(layer)), True, class_softmax, parents=parents)
    return layer.graph.add(head, _with_tree_softmax(layer, head) if parents else layer.previous)


def _with_tree_softmax(layer: Context, head: ops.YoloHead) -> str:
    graph, shape, anchors = layer.graph, layer.graph.shape(layer.previous), len(head.anchors)
    head.infer([shape], {})
    x = graph.add(
        ops.Transpose((1, 0, 2)),
        graph.add(ops.Reshape((anchors, head.fields, shape[1] * shape[2])), layer.previous),
    )
    x = graph.add(ops.Reshape((head.fields, anchors * shape[1] * shape[2])), x)
    shares = tree.softmax_among_siblings(
        graph, lowering.cut(graph, x, 0, range(5, head.fields)), head.parents
    )
    x = graph.add(ops.Concat(0), lowering.cut(graph, x, 0, range(5)), shares)
    x = graph.add(
        ops.Transpose((1, 0, 2)), graph.add(ops.Reshape((head.fields, anchors, shape[1] * shape[2])), x)
    )
    return graph.add(ops.Reshape(shape), x)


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
