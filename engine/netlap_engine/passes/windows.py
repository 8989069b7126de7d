"""Windows that can be made simpler for the image that they slide over."""

from dataclasses import replace

import numpy as np

from netlap_engine import ops
from netlap_engine.graph import Node
from netlap_engine.passes.rewrite import Rewriter
from netlap_engine.weights import Array, Quantized, Weight


def drop_idle_taps(rewriter: Rewriter, node: Node) -> Node | None:
    """On an image smaller than its window, a convolution's outer taps may meet nothing but padding."""
    if not isinstance(node.op, ops.Conv):
        return None
    window, extents, size = node.op.window, *(rewriter.shape(name)[-2:] for name in (*node.inputs, node.name))
    rows, columns = kept = [_useful_taps(window, axis, extents[axis], size[axis]) for axis in (0, 1)]
    before = [window.pads[axis] - kept[axis].start * window.dilation[axis] for axis in (0, 1)]
    if not 0 < len(rows) * len(columns) < window.taps or min(before) < 0:
        return None
    smaller = replace(window, kernel=(len(rows), len(columns)))
    reach = [(size[axis] - 1) * window.stride[axis] + smaller.span[axis] for axis in (0, 1)]
    after = [max(0, reach[axis] - before[axis] - extents[axis]) for axis in (0, 1)]
    op = replace(node.op, window=replace(smaller, pads=(before[0], before[1], after[0], after[1])))
    if op.window.output_size(*extents) != size:
        return None
    return replace(node, op=op, weights={**node.weights, "weight": _taps(node.weights["weight"], *kept)})


def _useful_taps(window: ops.Window, axis: int, extent: int, outputs: int) -> range:
    before, dilation = window.pads[axis], window.dilation[axis]
    first = -(((outputs - 1) * window.stride[axis] - before) // dilation)
    return range(max(0, first), min(window.kernel[axis], (extent - 1 + before) // dilation + 1))


def _taps(weight: Weight, rows: range, columns: range) -> Weight:
    if isinstance(weight, Quantized):
        return Quantized(_taps(weight.codes, rows, columns), weight.steps)
    return _Taps(weight, rows, columns)


class _Taps(Weight):
    def __init__(self, weight: Weight, rows: range, columns: range) -> None:
        super().__init__((*weight.shape[:2], len(rows), len(columns)), ("taps", weight.key, rows, columns))
        self._weight, self._kept = weight, (slice(rows.start, rows.stop), slice(columns.start, columns.stop))

    def rows(self, start: int, stop: int) -> Array:
        return np.ascontiguousarray(self._weight.rows(start, stop)[:, :, self._kept[0], self._kept[1]])


def pool_as_reduction(rewriter: Rewriter, node: Node) -> Node | None:
    """A window over the whole image."""
    if not isinstance(node.op, ops.Pool) or node.op.kind != "mean":
        return None
    shape, window = rewriter.shape(node.inputs[0]), node.op.window
    if window.kernel != shape[-2:] or any(window.pads):
        return None
    return replace(node, op=ops.Reduce("mean", (len(shape) - 2, len(shape) - 1)))
