"""MediaPipe's custom operators that look closer at a part of a picture, such as an eye.

A transform is a 4 x 4 matrix, from the part's pixels to the picture's.
"""

import numpy as np

from netlap_engine import ops
from netlap_engine.formats import lowering
from netlap_engine.formats.tflite.context import Context
from netlap_engine.formats.tflite.operators.custom import option
from netlap_engine.formats.tflite.registry import translates
from netlap_engine.formats.tflite.values import CHANNELS_FIRST, Computed
from netlap_engine.ops.checks import require


def _sampled(node: Context, places: str) -> Computed:
    """The first input at (N, H, W, 2) places, x first. A pixel's centre is a whole number and a half."""
    graph, (_, height, width, _) = node.graph, node.shape(0, 4)
    grid = node.combine("mul", places, lowering.constant(graph, [2 / width, 2 / height]))
    grid = lowering.scaled(graph, grid, 1.0, -1.0)
    return Computed(graph.add(ops.GridSample(), node.tensor(0, CHANNELS_FIRST), grid), CHANNELS_FIRST)


@translates("Resampler")
def _resampler(node: Context) -> Computed:
    return _sampled(node, lowering.scaled(node.graph, node.tensor(1), 1.0, 0.5))


def _transformed(node: Context, points: str) -> str:
    """Rows of x and y, under the transform that is the second input."""
    graph = node.graph
    matrix = node.reshape(node.tensor(1), (4, 4))
    linear, shift = (
        lowering.swap_last_two(graph, graph.add(ops.Slice((range(2), columns)), matrix))
        for columns in (range(2), range(3, 4))
    )
    return node.combine("add", graph.add(ops.MatMul(), points, linear), shift)


def _output_size(node: Context) -> tuple[int, int]:
    width, height = (option(node, f"output_{side}", int) for side in ("width", "height"))
    require(min(width, height) >= 1, f"its output cannot be {width}x{height}")
    return width, height


@translates("TransformTensorBilinear")
def _transform_tensor(node: Context) -> Computed:
    """What lies beyond the outermost pixels' centres is 0."""
    graph, (width, height), (_, rows, columns, _) = node.graph, _output_size(node), node.shape(0, 4)
    node.budget.spend((height, width, 2))
    centres = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)[None] + 0.5
    places = _transformed(node, lowering.constant(graph, centres))
    limits = lowering.constant(graph, [columns - 0.5, rows - 0.5])
    nearest = node.combine("min", node.combine("max", places, lowering.constant(graph, 0.5)), limits)
    inside = node.combine("equal", places, nearest)
    return _sampled(node, graph.add(ops.Where(), inside, places, node.like(places, -2)))


@translates("TransformLandmarks")
def _transform_landmarks(node: Context) -> str:
    """A third coordinate stays as it is."""
    graph, x, coordinates = node.graph, node.tensor(), node.shape(0, 3)[2]
    moved = _transformed(node, lowering.cut(graph, x, 2, range(2)))
    return (
        moved
        if coordinates == 2
        else graph.add(ops.Concat(2), moved, lowering.cut(graph, x, 2, range(2, coordinates)))
    )


@translates("Landmarks2TransformMatrix")
def _transform_of_landmarks(node: Context) -> str:
    """The part is the box around some landmarks, with the line between two turned to a given angle."""
    graph, size = node.graph, np.array(_output_size(node))
    ends = [option(node, f"{side}_rotation_idx", int) for side in ("left", "right")]
    subset = option(node, "subset_idxs", lambda listed: [*map(int, listed)])
    count = node.shape(0, 3)[1]
    require(all(0 <= index < count for index in (*ends, *subset)), f"it names a landmark beyond its {count}")
    points = lowering.cut(graph, node.reshape(node.tensor(), (count, 3)), 1, range(2))
    left, right = (lowering.cut(graph, points, 0, range(index, index + 1)) for index in ends)
    turn = _rotation(
        node, node.combine("sub", right, left), option(node, "target_rotation_radians", float, 0)
    )

    chosen = graph.add(ops.Gather(0), points, lowering.constant(graph, subset, "int32"))
    upright = graph.add(ops.MatMul(), chosen, turn)
    low, high = (graph.add(ops.Reduce(kind, (0,)), upright) for kind in ("min", "max"))
    margins = np.array([option(node, f"scale_{axis}", float) for axis in "xy"])
    extents = node.combine("mul", node.combine("sub", high, low), lowering.constant(graph, margins))
    corner = lowering.scaled(graph, node.combine("sub", node.combine("add", low, high), extents), 0.5)

    linear = node.combine("mul", turn, node.combine("div", extents, lowering.constant(graph, size)))
    shift = graph.add(ops.MatMul(), turn, lowering.swap_last_two(graph, corner))
    rows = graph.add(ops.Concat(1), linear, lowering.constant(graph, np.zeros((2, 1))), shift)
    return node.reshape(graph.add(ops.Concat(0), rows, lowering.constant(graph, np.eye(4)[2:])), (1, 4, 4))


def _rotation(node: Context, line: str, target: float) -> str:
    """The 2 x 2 matrix that turns a column at the `target` angle into the direction of `line`, a row."""
    graph = node.graph
    x, y = (lowering.cut(graph, line, 1, range(axis, axis + 1)) for axis in (0, 1))
    quarter = np.pi / 2
    phases = lowering.constant(graph, np.array([[0, quarter], [-quarter, 0]]) - target)
    return node.apply("cos", node.combine("add", node.combine("atan2", y, x), phases))
