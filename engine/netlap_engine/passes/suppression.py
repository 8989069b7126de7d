"""Spells a detection layer as plain operators that place its boxes, and a `Keep` that chooses among them.

Corners need float32, so this is for the CPU's part of a graph.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from netlap_engine import ops
from netlap_engine.graph import Graph, Node, Op
from netlap_engine.ops.detection import DarknetV1Detection, DarknetYoloDetection, Detection, SsdDetection
from netlap_engine.ops.keep import Keep
from netlap_engine.ops.post_process import PostProcess
from netlap_engine.passes.boxes import Decoded
from netlap_engine.passes.prune import remove_dead
from netlap_engine.passes.rewrite import Rewriter, rewrite
from netlap_engine.passes.spelling import Spelling

_MOST_BOXES = 2**24  # that float32 can count
Last = tuple[Op, tuple[str, ...]]  # of the nodes that stand for a layer, with its operands


def keep_in_kernels(graph: Graph, *, rows_may_vary: bool) -> Graph:
    """Only an output that nothing reads can have fewer rows than its shape says."""
    if not any(isinstance(node.op, Detection) for node in graph.nodes):
        return graph
    graph = remove_dead(graph)
    readers = graph.readers()

    def spell(rewriter: Rewriter, node: Node) -> Node | None:
        spelling, may_vary = Spelling(rewriter, node), rows_may_vary and not readers[node.name]
        last: Last
        match node.op:
            case PostProcess() if graph.shape(node.inputs[2])[0] <= _MOST_BOXES:
                last = _post_process(spelling, node.op, *node.inputs)
            case SsdDetection() if may_vary:
                last = _ssd(spelling, node.op, *node.inputs)
            case Decoded() if may_vary:
                last = _grids(spelling, node.op, node.inputs)
            case DarknetV1Detection() if may_vary:
                last = _yolo_v1(spelling, node.op, *node.inputs)
            case _:
                return None
        return replace(node, op=last[0], inputs=last[1])

    return rewrite(graph, spell)


def _corners(spelling: Spelling, centres: str, sizes: str) -> str:
    """Of two tensors of (axis, box)."""
    reach = spelling.combine(sizes, "mul", spelling.constant([[[-0.5]], [[0.5]]]))
    return spelling.reshape(spelling.combine(centres, "add", reach), (4, -1))


def _from_anchors(spelling: Spelling, moves: str, centres: str, sizes: str) -> str:
    """`moves` is (4, box): shifts as shares of each anchor's size, then the logarithms of its growth."""
    shifts = spelling.combine(spelling.part(moves, 0, 0, 2), "mul", sizes)
    grown = spelling.combine(spelling.apply(spelling.part(moves, 0, 2, 4), "exp"), "mul", sizes)
    return _corners(spelling, spelling.combine(centres, "add", shifts), grown)


def _ssd(spelling: Spelling, layer: SsdDetection, offsets: str, scores: str, priors: str) -> Last:
    def by_field(x: str) -> str:
        return spelling.transpose(spelling.reshape(x, (-1, 4)), 1, 0)

    priors = spelling.reshape(priors, (2, -1))
    priors, variances = (by_field(spelling.part(priors, 0, half, half + 1)) for half in (0, 1))
    low, high = spelling.part(priors, 0, 0, 2), spelling.part(priors, 0, 2, 4)
    corners = _from_anchors(
        spelling,
        moves=spelling.combine(by_field(offsets), "mul", variances),
        centres=spelling.apply(spelling.combine(low, "add", high), "affine", 0.5, 0),
        sizes=spelling.combine(high, "sub", low),
    )
    scores, count = spelling.reshape(scores, (-1, layer.classes)), spelling.shape(corners)[1]
    if layer.classes == 1:  # there is only the background
        scores = spelling.constant([[np.nan]] * count)
    else:
        scores = spelling.part(scores, 1, 1, layer.classes)
    most = min(layer.most, layer.classes * count)
    return Keep(layer, most, in_classes=True, tried_in_class=layer.most_in_class), (corners, scores)


def _grids(spelling: Spelling, decoded: Decoded, heads: Sequence[str]) -> Last:
    layer, tables = decoded.layer, []
    for number, head in enumerate(heads):
        shape = spelling.shape(head)
        rows, columns = shape[-2:]
        fields = spelling.transpose(head, 1, 0, 2, 3)
        cells = spelling.constant(np.indices((rows, columns))[::-1, None])
        centres = spelling.combine(spelling.part(fields, 0, 2, 4), "add", cells)
        centres = spelling.combine(
            centres, "div", spelling.constant(np.reshape([columns, rows], (2, 1, 1, 1)))
        )
        anchors = spelling.constant(layer.anchor_sizes(number, len(heads), shape).swapaxes(0, 1))
        sizes = spelling.combine(spelling.part(fields, 0, 4, 6), "mul", anchors)
        tables.append(
            spelling.reshape(spelling.join(0, spelling.part(fields, 0, 0, 2), centres, sizes), (6, -1))
        )
    table = spelling.join(1, *tables)
    corners = _corners(spelling, spelling.part(table, 0, 2, 4), spelling.part(table, 0, 4, 6))
    scores = spelling.reshape(spelling.part(table, 0, 0, 1), (-1, 1))
    classes = spelling.add(ops.Cast("int32"), spelling.reshape(spelling.part(table, 0, 1, 2), (-1,)))
    keep = Keep(layer, spelling.shape(table)[1], isinstance(layer, DarknetYoloDetection), takes_equal=True)
    return keep, (corners, scores, classes)


def _yolo_v1(spelling: Spelling, layer: DarknetV1Detection, values: str) -> Last:
    values, cells = spelling.reshape(values, (-1,)), layer.side**2
    ends = np.cumsum([0, layer.classes, layer.boxes, 4 * layer.boxes]) * cells
    shares, confidences, shapes = (spelling.part(values, 0, *span) for span in pairwise(ends.tolist()))
    shares = spelling.reshape(shares, (cells, 1, -1))
    shares = spelling.add(ops.Softmax(2), shares) if layer.class_softmax else shares
    scores = spelling.combine(spelling.reshape(confidences, (cells, -1, 1)), "mul", shares)
    shapes = spelling.transpose(spelling.reshape(shapes, (-1, 4)), 1, 0)
    origins = spelling.constant(np.indices((layer.side, layer.side, layer.boxes))[1::-1].reshape(2, -1))
    centres, sizes = (
        spelling.combine(spelling.part(shapes, 0, 0, 2), "add", origins),
        spelling.part(shapes, 0, 2, 4),
    )
    corners = _corners(
        spelling,
        spelling.combine(centres, "div", spelling.constant([layer.side])),
        spelling.combine(sizes, "mul", sizes) if layer.squared_sizes else sizes,
    )
    keep = Keep(layer, cells * layer.boxes * layer.classes, in_classes=True)
    return keep, (corners, spelling.reshape(scores, (-1, layer.classes)))


def _post_process(spelling: Spelling, layer: PostProcess, offsets: str, scores: str, anchors: str) -> Last:
    _, count, columns = spelling.shape(scores)
    scores = spelling.part(spelling.reshape(scores, (count, -1)), 1, columns - layer.classes, columns)
    offsets = spelling.part(spelling.transpose(spelling.reshape(offsets, (count, -1)), 1, 0), 0, 0, 4)
    moves = spelling.combine(offsets, "div", spelling.constant(np.reshape(layer.scales, (4, 1))))
    anchors = spelling.transpose(anchors, 1, 0)
    corners = _from_anchors(spelling, moves, spelling.part(anchors, 0, 0, 2), spelling.part(anchors, 0, 2, 4))
    keep = Keep(layer, layer.most, in_classes=False, takes_equal=True, first_label=0, padded=True)
    if layer.most_in_class:
        kept = spelling.add(
            replace(keep, in_classes=True, kept_in_class=layer.most_in_class), corners, scores
        )
        spare = layer.most * (layer.classes_a_box - 1)
        rows = spelling.add(ops.Pad(((0, spare), (0, 0))), spelling.part(kept, 0, 0, layer.most))
    else:
        best, numbers = (
            spelling.add(ops.Reduce("max", (1,)), scores),
            spelling.constant(range(count), "int32"),
        )
        kept = spelling.add(keep, corners, best, numbers)
        rows = _for_best_classes(spelling, layer, kept, scores)
    return ops.Concat(0), (rows, spelling.part(kept, 0, layer.most, layer.most + 1))


def _for_best_classes(spelling: Spelling, layer: PostProcess, kept: str, scores: str) -> str:
    """In `kept`, a label is the number of the box."""
    most, each = layer.most, min(layer.classes_a_box, layer.classes)
    rows, count = spelling.part(kept, 0, 0, most), spelling.part(kept, 0, most, most + 1)
    numbers = spelling.add(ops.Cast("int32"), spelling.reshape(spelling.part(rows, 1, 0, 1), (most,)))
    scores = spelling.add(ops.Gather(0), scores, numbers)
    places = spelling.add(ops.TopK(1, each), scores)
    fields = spelling.add(ops.Cast("float32"), places), spelling.add(ops.GatherElements(1), scores, places)
    corners = spelling.reshape(spelling.part(rows, 1, 2, 6), (most, 1, 4))
    corners = spelling.add(ops.Broadcast((most, each, 4)), corners)
    rows = spelling.join(2, *(spelling.reshape(field, (most, each, 1)) for field in fields), corners)
    is_found = spelling.combine(spelling.constant(np.arange(most).reshape(-1, 1, 1)), "less", count)
    rows = spelling.add(ops.Where(), is_found, rows, spelling.constant([0]))
    spare = layer.classes_a_box - each
    return spelling.reshape(spelling.add(ops.Pad(((0, 0), (0, spare), (0, 0))), rows), (-1, 6))
