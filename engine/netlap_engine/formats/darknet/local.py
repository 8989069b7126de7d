"""[local]: a convolution with filters of its own at each place."""

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.constants import MAX_PIECES
from netlap_engine.formats.darknet.activations import activate
from netlap_engine.formats.darknet.context import Context
from netlap_engine.ops.checks import require


def local(layer: Context) -> str:
    """Its `pad` is a number of pixels, but the output's size is worked out as if that kept the input's."""
    graph, section, (channels, height, width) = layer.graph, layer.section, layer.image()
    filters, size, stride = (section.positive(key, 1) for key in ("filters", "size", "stride"))
    pad = section.at_least(0, "pad", 0)
    if pad and size != 2 * pad + 1:
        raise UnsupportedError(f"with pad={pad}, Darknet reads past its buffers unless size is {2 * pad + 1}")
    rows, columns = ((extent + 2 * pad - size) // stride + 1 for extent in (height, width))
    require(min(rows, columns) >= 1, f"a size of {size} does not fit its {height}x{width} input")
    if rows * columns > MAX_PIECES:
        raise UnsupportedError(f"its {rows * columns:,} places are over the limit of {MAX_PIECES:,}")
    bias = layer.take((filters, rows, columns))
    x = graph.add(ops.Pad(((0, 0), (pad, pad), (pad, pad))), layer.previous) if pad else layer.previous
    places = []
    for top in range(0, rows * stride, stride):
        for left in range(0, columns * stride, stride):
            patch = graph.add(
                ops.Slice((range(channels), range(top, top + size), range(left, left + size))), x
            )
            weights = {"weight": layer.take((filters, channels * size * size))}
            places.append(graph.add(ops.Dense((filters, 1, 1)), patch, weights=weights))
    sums = lowering.reshape(graph, graph.add(ops.Concat(2), *places), bias.shape)
    biases = graph.add(ops.Constant(bias.shape), weights={"value": bias})
    return activate(layer, lowering.combine(graph, "add", sums, biases), "logistic")
